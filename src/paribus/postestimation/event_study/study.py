"""From the arguments of `event_study` to its result."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from paribus.covariance.covariance import MAX_DETERMINED_SHARE
from paribus.covariance.sandwich import FEW_CLUSTERS_WARNING
from paribus.covariance.specification import Cluster, DriscollKraay, Vcov
from paribus.data.sources.dispatch import open_source
from paribus.design.sample.sample import build_sample, check_unambiguous, skip_fingerprint_checks
from paribus.design.sample.specification import Condition, Specification, resolve_variable
from paribus.design.sample.time_steps import StepArgument
from paribus.errors import DataError, EstimationError, FormulaError
from paribus.formatting.lists import format_list
from paribus.formatting.numbers import format_count
from paribus.formula.expansion import Effect
from paribus.formula.node import Node
from paribus.formula.parser import parse
from paribus.inference.combination import Combination
from paribus.messages import Argument, Message, Text
from paribus.models.coefficients import compute_critical_value
from paribus.models.fitting import build_specification
from paribus.models.notes import iter_model_notes, iter_standard_error_notes
from paribus.postestimation.event_study.estimates import MethodResult
from paribus.postestimation.event_study.imputation import estimate_by_imputation
from paribus.postestimation.event_study.panel import build_panel
from paribus.postestimation.event_study.pretrend import compute_welch_df
from paribus.postestimation.event_study.regression import estimate_sun_abraham, estimate_twfe
from paribus.postestimation.event_study.result import EventStudy
from paribus.postestimation.event_study.starts import infer_starts, read_cohorts
from paribus.postestimation.event_study.timeline import build_timeline
from paribus.runtime import limits
from paribus.runtime.threads import numerical_context

_METHODS = {"sun_abraham": estimate_sun_abraham, "imputation": estimate_by_imputation, "twfe": estimate_twfe}

type Window = tuple[int | None, int | None]


def run_event_study(
    formula: str,
    data: Any,
    *,
    unit: str,
    time: str,
    treated: str | None,
    cohort: str | None,
    method: str,
    window: Window | None,
    step: StepArgument,
    where: Condition,
    weights: str | None,
    counts: str | None,
    vcov: Vcov | None,
    cluster: Cluster | None,
) -> EventStudy:
    parse(formula)  # First, so that swapped arguments are not reported as a missing file.
    method, bounds = _validate_method(method), _validate_window(window)
    if (treated is None) == (cohort is None):
        raise FormulaError(
            t"An event study takes exactly one of {Argument('treated')} and {Argument('cohort')}.",
            "Give either a 0/1 column, or a column with each unit's first treated time.",
        )
    source, option = open_source(data), "cohort" if treated is None else "treated"
    names = {"unit": unit, "time": time, option: cohort if treated is None else treated}
    unit_node, time_node, treatment = (resolve_variable(*item, source) for item in names.items())
    if len({source.resolve(node.value) for node in (unit_node, time_node, treatment)}) < 3:
        raise FormulaError(
            t"{Argument('unit')}, {Argument('time')} and {Argument(option)} must be different columns.", "Check them."
        )
    if isinstance(vcov, DriscollKraay) and method != "twfe":
        raise EstimationError(
            t"Driscoll-Kraay standard errors do not suit {Argument('method', method)}: each cohort has its own effect "
            t"at each time, so its residuals sum to zero there.",
            t"Cluster by groups of units with {Argument('cluster')}.",
        )
    if cluster is None and (vcov is None or (isinstance(vcov, str) and vcov.lower().startswith("cr"))):
        cluster = unit
    call = build_specification(
        formula,
        source,
        where=where,
        weights=weights,
        counts=counts,
        vcov=vcov,
        cluster=cluster,
        keep_singletons=method == "imputation",  # A unit with one untreated row has an effect to impute from.
        groups=((unit_node,), (time_node,)),
        by=(treatment,),
    )
    specification, covariance = _absorb_effects(call.specification, unit_node, time_node), call.covariance
    if cohort is None:  # A missing cohort means never treated, but a missing treatment drops its row.
        specification = replace(specification, auxiliary_variables=(*covariance.variables, treatment))
    if cohort is None and any(treatment in term for term in specification.formula.terms):
        raise FormulaError(
            f"{treatment.label!r} is the treatment, so it cannot also be a control.",
            "Remove it from the formula, which is y ~ 1 if there are no controls.",
        )

    with numerical_context(), skip_fingerprint_checks():
        sample = build_sample(specification, source).attach_columns([treatment], complete=False)
        check_unambiguous(source, sample.metadata, [time_node, treatment], ())
        cells = sample.get_cell_table(specification.effect_variables)
        units, times = (cells.get_groups((node,))[0] for node in (unit_node, time_node))
        if times.level_count > limits.MAX_EVENT_TIMES:
            raise DataError(
                f"{times.name!r} has {times.level_count:,} times, over the limit of {limits.MAX_EVENT_TIMES:,}.",
                "Use a coarser time, such as months for days.",
            )
        timeline = build_timeline(times.name, times.get_level_values()[0], step)
        with sample.explain_attrition():
            if cohort is None:
                starts = infer_starts(sample, units, timeline, time_node, treatment)
            else:
                starts = read_cohorts(sample, units, timeline, treatment)
            panel = build_panel(sample, timeline, starts, times, needs_never_treated=method == "sun_abraham")
        return _build_result(method, _METHODS[method](panel, covariance), bounds)


def _validate_method(method: object) -> str:
    name = method.lower().replace("-", "_") if isinstance(method, str) else ""
    if name not in _METHODS:
        raise FormulaError(f"There is no event-study method {method!r}.", f"Choose from {format_list(list(_METHODS))}.")
    return name


def _validate_window(window: object) -> tuple[float, float]:
    match (None, None) if window is None else window:
        case [Integral() | None as first, Integral() | None as last]:
            bounds = -np.inf if first is None else int(first), np.inf if last is None else int(last)
            if bounds[0] <= bounds[1]:
                return bounds
    raise FormulaError(
        t"{Argument('window')} takes the first and the last event time, in that order, not {window!r}.",
        "Give two whole numbers, such as -5 and 5.",
    )


def _absorb_effects(specification: Specification, *variables: Node) -> Specification:
    formula = specification.formula
    if formula.endogenous:
        raise FormulaError("An event study takes no instruments.", "Write y ~ controls, or y ~ controls | effects.")
    keys = [effect.key for effect in formula.effects]
    added = (Effect(node.label, (node,)) for node in variables if (node,) not in keys)
    return replace(specification, formula=replace(formula, intercept=False, effects=(*added, *formula.effects)))


def _build_result(method: str, result: MethodResult, bounds: tuple[float, float]) -> EventStudy:
    event_times, panel, step = result.event_times, result.panel, result.panel.timeline.step
    is_reported = np.ones(len(result.estimates), bool)
    is_reported[: len(event_times)] = (bounds[0] <= event_times) & (event_times <= bounds[1])
    if not len(events := np.flatnonzero(is_reported[: len(event_times)])):
        raise DataError(
            t"{Argument('window')} holds no estimate: event times run from {event_times[0]} to {event_times[-1]}, "
            t"and -1 is the reference.",
            "Widen it.",
        )
    df = np.concatenate([contrasts.compute_df() for contrasts in result.contrasts]).astype(np.float64)
    notes = tuple(
        dict.fromkeys(_replace_few_cluster_advice(Message(n), method) for n in _iter_notes(result, is_reported))
    )
    average, cohorts = len(event_times), slice(len(event_times) + 1, None)
    estimate, std_error, average_df = (float(v[average]) for v in (result.estimates, result.standard_errors, df))
    margin = float(compute_critical_value(0.95, average_df)) * std_error
    att_notes = notes
    if not np.isnan(std_error):
        att_notes = tuple(_replace_few_cluster_advice(note, method) for note in result.fit.covariance.notes)
    band_df = df[events]
    if result.fit.covariance.specification.effective_df:
        band_df = np.minimum(band_df, compute_welch_df(panel, event_times[events]))
    statistics = np.stack([result.estimates, result.standard_errors, df])
    statistics.flags.writeable = False
    return EventStudy(
        method,
        Combination("ATT", estimate, std_error, average_df, 0.95, estimate - margin, estimate + margin, att_notes),
        result.pretrend,
        notes,
        str(step) if step.unit else f"{step} in {panel.timeline.scale.name}",
        result.fit,
        event_times[events],
        statistics[:, events],
        result.matrix[np.ix_(events, events)],
        band_df,
        panel.cohort_values.gather(result.cohorts),
        statistics[:, cohorts],
        panel.unit_counts[result.cohorts],
        int(panel.unit_counts[-1]),
    )


def _replace_few_cluster_advice(note: str, method: str) -> str:
    """Remove the advice to call `wild_bootstrap`, a method that `EventStudy` does not have."""
    cause, warning, advice = note.partition(FEW_CLUSTERS_WARNING)
    if "wild_bootstrap" not in advice:
        return note
    if method == "imputation" or "cr2" not in advice:
        return Message(cause + warning)
    return Message(cause + warning, t"Compare {Argument('vcov', 'cr2')}.")


def _iter_notes(result: MethodResult, is_reported: np.ndarray) -> Iterator[Text]:
    panel, fit = result.panel, result.fit
    yield from iter_model_notes(fit.solution, fit.covariance)
    yield from panel.starts.notes
    if count := panel.timeline.count_starts_between_times(panel.starts.coordinates):
        yield (
            f"Treatment starts between two times of the sample in {format_count(count, 'unit')}. "
            "Event time 0 is the first step at or after the start."
        )
    yield from result.notes
    if not np.isinf(panel.timeline.find_start_steps(panel.starts.coordinates)).any():
        yield "No unit is never treated, so the last cohort is the control, and its treated times are dropped."
    if not fit.covariance.error_variance > 0:
        return
    is_nan, start = np.isnan(result.standard_errors), 0
    is_single = (panel.unit_counts[result.cohorts] == 1) & is_nan[-len(result.cohorts) :]
    if labels := [panel.cohort_labels[cohort] for cohort in result.cohorts[is_single]]:
        subject = f"Cohorts {format_list(labels)} each have" if len(labels) > 1 else f"Cohort {labels[0]} has"
        yield f"{subject} one unit, whose effect cannot be separated from its error term, but enters the averages."
    determined: list[str] = []
    for contrasts in result.contrasts:
        span = slice(start, start := start + len(contrasts.labels))
        is_determined = is_reported[span] & is_nan[span] & contrasts.covariance.find_determined(contrasts.orthonormal)
        determined += contrasts.select(is_determined).labels
        others = contrasts.select(is_other := is_reported[span] & ~is_determined)
        yield from iter_standard_error_notes(
            others.labels, others.orthonormal, others.covariance, is_nan[span][is_other]
        )
    if determined:
        subject = "cluster" if fit.covariance.specification.clusters else "observation"
        yield (
            t"There is no standard error for {format_list(determined, 8)}, where over {MAX_DETERMINED_SHARE:.0%} "
            t"of the variance comes from a cohort or time with one {subject}. Compare with placebo estimates that "
            t"treat each control unit in turn, or use {Argument('vcov', 'iid')} if the errors are independent and "
            t"homoskedastic."
        )
    yield from result.pretrend.notes
