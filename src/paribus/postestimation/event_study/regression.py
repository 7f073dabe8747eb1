"""The methods that are one regression: Sun and Abraham's (2021), and two-way fixed effects."""

from textwrap import shorten

import numpy as np

from paribus.covariance.specification import CovarianceSpecification
from paribus.errors import DataError, EstimationError
from paribus.formatting.lists import format_list
from paribus.messages import Argument, Message
from paribus.models.estimator import Estimator, Within
from paribus.models.result import FitResult
from paribus.postestimation.event_study.absorbed import fit_absorbed_cells
from paribus.postestimation.event_study.dummies import (
    REFERENCE,
    EventDummies,
    build_cell_dummies,
    build_event_time_dummies,
    find_coefficient_indices,
    find_estimated_cells,
    fit_dummies,
)
from paribus.postestimation.event_study.estimates import (
    Contrasts,
    Estimands,
    MethodResult,
    build_contrasts,
    build_estimands,
)
from paribus.postestimation.event_study.panel import Panel, trim_panel
from paribus.postestimation.event_study.pretrend import compute_pretrend_test


class SunAbraham(Within):
    short_name = "Sun-Abraham"
    title = "Sun and Abraham"


class TwoWayFixedEffects(Within):
    short_name = "TWFE"
    title = "two-way fixed effects"


def estimate_sun_abraham(panel: Panel, covariance: CovarianceSpecification) -> MethodResult:
    panel, notes = _drop_cohorts_without_reference(panel)
    dummies = build_cell_dummies(panel, find_estimated_cells(panel))
    estimands = build_estimands(panel, dummies)
    arguments = panel, dummies, estimands, SunAbraham(), covariance
    return _build_result(panel, estimands, *(fit_absorbed_cells(*arguments) or _fit_identified(*arguments)), *notes)


def _drop_cohorts_without_reference(panel: Panel) -> tuple[Panel, list[Message]]:
    """Drop the cohorts that are unobserved at event time -1, whose effects are not identified.

    A reference time at which no unit is observed is an error instead, because `step` may be wrong.
    """
    labels: list[str] = []
    while len(cohorts := np.flatnonzero(~(panel.weights * (panel.event_times == REFERENCE)).any(axis=1)[:-1])):
        if len(in_gap := cohorts[~np.isin(panel.start_steps[cohorts] + REFERENCE, panel.timeline.steps)]):
            names = format_list([panel.cohort_labels[cohort] for cohort in in_gap])
            subject = f"Cohorts {names} have" if len(in_gap) > 1 else f"Cohort {names} has"
            raise _make_reference_error(panel, f"{subject} no observation")
        labels += (panel.cohort_labels[cohort] for cohort in cohorts)
        find_rows = panel.select_cells(np.isin(np.arange(len(panel.weights)), cohorts)[:, None])
        panel = trim_panel(panel.exclude_rows(find_rows, "no reference"), needs_never_treated=True)
    if not labels:
        return panel, []
    subject = f"Cohorts {format_list(labels)} are" if len(labels) > 1 else f"Cohort {labels[0]} is"
    note = Message(
        t"{subject} dropped for lack of an observation at event time -1. "
        t"{Argument('method', 'imputation')} needs no reference time."
    )
    return panel, [note]


def estimate_twfe(panel: Panel, covariance: CovarianceSpecification) -> MethodResult:
    if not panel.weights[panel.event_times == REFERENCE].any():
        raise _make_reference_error(panel, "No cohort has an observation")
    notes = []
    if np.count_nonzero(panel.is_treated.any(axis=1)) > 1:
        notes.append(
            Message(
                t"Treatment is staggered, so these estimates, and those by cohort, assume that all cohorts have the "
                t"same effects. Otherwise they are biased, before treatment too, and can have the wrong sign. "
                t"Compare {Argument('method', 'sun_abraham')}."
            )
        )
    dummies = build_event_time_dummies(panel, find_estimated_cells(panel))
    estimands = build_estimands(panel, dummies)
    fit, contrasts = _fit_identified(panel, dummies, estimands, TwoWayFixedEffects(), covariance)
    return _build_result(panel, estimands, fit, contrasts, *notes)


def _make_reference_error(panel: Panel, subject: str) -> DataError:
    return DataError(
        f"{subject} at the reference time, one step ({panel.timeline.step}) before its treatment starts.",
        t"Use {Argument('method', 'imputation')}, which needs no reference time; or, if the times are unevenly "
        t"spaced, count them with {Argument('step', 'observed')}.",
    )


def _fit_identified(
    panel: Panel, dummies: EventDummies, estimands: Estimands, estimator: Estimator, covariance: CovarianceSpecification
) -> tuple[FitResult, Contrasts]:
    fit = fit_dummies(panel.sample, dummies, estimator, covariance)
    if len(omitted := np.flatnonzero(find_coefficient_indices(fit) < 0)):
        name = dummies.get_names()[omitted[0]]
        cause = shorten(fit.omitted[name], 120, placeholder=" ...")  # It can list every other dummy variable.
        raise EstimationError(
            f"The effect at {name} is not identified, because its dummy variable is collinear ({cause}).",
            t"Remove any control, effect or unit trend that varies with the treatment, or use "
            t"{Argument('method', 'imputation')}, which estimates them from untreated observations.",
        )
    return fit, build_contrasts(fit, estimands.labels, estimands.shares)


def _build_result(
    panel: Panel, estimands: Estimands, fit: FitResult, contrasts: Contrasts, *notes: Message
) -> MethodResult:
    orthonormal, is_lead = contrasts.orthonormal, estimands.event_times < REFERENCE
    return MethodResult(
        panel,
        fit,
        (contrasts,),
        estimands.event_times,
        estimands.cohorts,
        contrasts.estimates,
        contrasts.compute_standard_errors(),
        orthonormal @ fit.covariance.orthonormal_matrix @ orthonormal.T,
        compute_pretrend_test(panel, contrasts.select(is_lead), estimands.event_times[is_lead]),
        notes,
    )
