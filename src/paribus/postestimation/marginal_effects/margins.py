"""Predictive margins: average predictions with some variables set to given values in every observation."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from paribus.covariance.covariance import Covariance
from paribus.covariance.effects import JointCovariance, build_joint_covariance
from paribus.data.sources.source import normalize_name
from paribus.design.matrix.factors import build_factor
from paribus.errors import DataError, FormulaError
from paribus.formatting.lists import format_list
from paribus.formula.derivatives import contains
from paribus.formula.functions import bind_arguments
from paribus.formula.node import Node
from paribus.messages import Argument, Call
from paribus.models.result import FitResult
from paribus.models.solution import LeastSquaresSolution
from paribus.postestimation.marginal_effects.averages import average_predictions
from paribus.postestimation.marginal_effects.estimates import Estimates
from paribus.postestimation.marginal_effects.inputs import InputVariable, InputVariables, Value, find_inputs
from paribus.postestimation.marginal_effects.observations import attach_grouping
from paribus.postestimation.marginal_effects.settings import (
    build_labels,
    iter_extrapolation_notes,
    resolve_groups,
    resolve_predictors,
    resolve_settings,
)
from paribus.runtime import limits
from paribus.runtime.threads import numerical_context


@dataclass(frozen=True, eq=False, repr=False)
class Margins(Estimates):
    """Average predictions, as `Fit.margins` returns them.

    Attributes
    ----------
    outcome : str
        The dependent variable.
    labels : polars.DataFrame
        A row for each estimate, with a column for each factor and each variable of `at` and `by`.
    estimates, standard_errors : numpy.ndarray
        In the order of `labels`. A margin that is not estimable is NaN.
    df : numpy.ndarray or float
        The degrees of freedom of the t tests.
    notes : tuple of str
        Extrapolation, and the cause of each NaN.

    Examples
    --------
    >>> margins = pb.regress("wage ~ educ", pb.example("wages")).margins(at={"educ": [12, 16]})
    >>> margins.tidy()["estimate"].round(2).to_list()
    [5.59, 7.76]
    """

    @property
    def title(self) -> str:
        """The heading of the printed table and of the figure."""
        return f"Average predictions of {self.outcome}"


def compute_margins(
    result: FitResult,
    factors: Sequence[Any] = (),
    by: str | Iterable[str] | None = None,
    at: Mapping[str, Any] | None = None,
) -> Margins:
    """See `Fit.margins`."""
    factors = [name for item in factors for name in (item if isinstance(item, list | tuple) else [item])]
    names = {normalize_name(str(name)) for name in (*factors, *(at if isinstance(at, Mapping) else ()))}

    def is_named(node: Node) -> bool:
        labels = (node.label, f"I({node.label})", f"({node.label})", *node.list_columns())
        return not names.isdisjoint(map(normalize_name, labels))

    with numerical_context():
        solution, grouping = resolve_groups(result.solution, by)
        inputs = find_inputs(solution, only=is_named)
        effect_variables = list(_iter_effect_variables(solution, inputs, names))
        settings = _resolve_margin_settings([*inputs.all, *effect_variables], factors, at)
        point_count, group_count = math.prod(map(len, settings.values())), grouping.level_count if grouping else 1
        count = point_count * group_count
        if point_count > limits.MAX_SLOPE_SCENARIOS or count * solution.design.width > limits.MAX_SLOPE_VALUES:
            raise DataError(
                f"That is {count:,} margins of a model with {solution.design.width - 1:,} columns: too many.",
                t"Give fewer factors or values in {Argument('at')}, or a column with fewer groups in {Argument('by')}.",
            )
        points = [dict(zip(settings, values)) for values in product(*settings.values())]
        averages = average_predictions(solution, result.method, inputs, points, grouping)
        order = (np.arange(point_count)[:, None] * group_count + (grouping.sort_codes() if grouping else 0)).ravel()
        estimates, gradients = averages.estimates[order], averages.contrasts[order]
        covariance: Covariance | JointCovariance = result.covariance
        if solution.effect_solver:
            covariance, effects = build_joint_covariance(
                solution, result.covariance, gradients, averages.effect_gradients
            )
            gradients = np.hstack([gradients, effects[averages.effect_indices[order]]])
        if confounded := _list_confounded(inputs, settings):
            estimates[:] = np.nan
        errors = np.where(np.isnan(estimates), np.nan, covariance.compute_standard_errors(gradients))
        df = covariance.compute_degrees_of_freedom(gradients)

    notes = [note for predictor in inputs.all for note in iter_extrapolation_notes(predictor, settings)]
    if confounded:
        notes.append(
            f"There is no estimate: the absorbed effects may hold part of the effect of {format_list(confounded)}. "
            "A variable needs a term of its own, and must vary within the effects."
        )
    elif np.isnan(estimates).any():
        notes.append(
            "A NaN margin needs an omitted term or a combination of levels that the sample does not identify, "
            "or lies where the model has no finite value."
        )
    if (np.isnan(errors) & ~np.isnan(estimates)).any():
        limitation = covariance.limitation if isinstance(covariance, JointCovariance) else None
        notes.append(limitation or "Some margins have no standard error, for the reason in the fit's notes.")
    has_effects = solution.effect_solver is not None and result.method.family is not None
    if has_effects and np.isnan(errors).all() and not (grouping or effect_variables):
        # Under a nonlinear link the effects never cancel, so differences take them as given, as slopes do.
        gradients, covariance = averages.contrasts[order], result.covariance
        notes.append("The standard errors of pairwise differences take the absorbed effects as given.")
    labels = build_labels(None, settings, grouping)
    return Margins(result.outcome, labels, estimates, errors, df, tuple(notes), gradients, covariance)


def _iter_effect_variables(
    solution: LeastSquaresSolution, inputs: InputVariables, names: set[str]
) -> Iterator[InputVariable]:
    """Yield the variables of the absorbed effects whose normalized names are in `names`."""
    effects, sample = solution.design.formula.effects, solution.sample
    keys = [node for effect in effects for node in effect.key]
    known = {predictor.node for predictor in inputs.all if predictor.factor or predictor.node not in keys}
    for node in dict.fromkeys([*keys, *(node for effect in effects for node in effect.slopes)]):
        label = node.label
        if node.is_call("cut") and normalize_name(label) not in names:
            # Intervals are named after their variable, unless a term uses that: then `at` sets it in the effect too.
            variable = bind_arguments(node)["x"]
            label = label if any(contains(other.node, variable) for other in inputs.all) else variable.label
        if node in known or normalize_name(label) not in names:
            continue
        factor = None
        if node in keys:
            column = sample.source.resolve(node.value) if node.kind == "name" else ""
            value_labels = sample.metadata.value_labels.get(column, {})
            factor = build_factor(node, attach_grouping(solution, (node,))[1], value_labels)
        yield InputVariable(node, label, factor, None)


def _resolve_margin_settings(
    predictors: Sequence[InputVariable], factors: Sequence[Any], at: Mapping[str, Any] | None
) -> dict[Node, list[Value]]:
    """Return the levels of each of `factors`, then the values of `at`, which selects levels if it names a factor."""
    requested, settings = resolve_settings(predictors, at), {}
    for predictor in resolve_predictors(predictors, factors, Call("margins")):
        if not (predictor.levels or predictor.node in requested):
            raise FormulaError(
                f"{predictor.label} is numeric in the model, so it has no levels.",
                t"Give its values in {Argument('at')}, or write factor({predictor.label}) in the formula.",
            )
        settings[predictor.node] = list(predictor.levels)
    return settings | requested


def _list_confounded(inputs: InputVariables, settings: Mapping[Node, list[Value]]) -> list[str]:
    """Return the set variables that the absorbed effects do not name, but of whose effect they may hold a part."""
    nodes = [node for effect in inputs.design.formula.effects for node in (*effect.key, *effect.slopes)]
    return [
        predictor.label
        for predictor in inputs.all
        if predictor.node in settings
        and inputs.is_absorbed(predictor)
        and not any(contains(node, predictor.node) for node in nodes)
    ]
