"""Average marginal effects, and average contrasts between levels."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from paribus.errors import DataError, FormulaError
from paribus.formatting.lists import format_list
from paribus.formula.derivatives import contains, is_step_function
from paribus.formula.node import Node
from paribus.messages import Argument
from paribus.models.result import FitResult
from paribus.postestimation.explanation.wording import SUMS_TO_CONSTANT
from paribus.postestimation.marginal_effects.averages import is_linear
from paribus.postestimation.marginal_effects.estimates import Estimates
from paribus.postestimation.marginal_effects.inputs import InputVariable, InputVariables, Value, find_inputs
from paribus.postestimation.marginal_effects.nonlinear import MeanSlopes, estimate_mean_slopes
from paribus.postestimation.marginal_effects.scenarios import Contrasts, Scenario, compute_average_rows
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
class Slopes(Estimates):
    """Average marginal effects and contrasts, as `Fit.slopes` returns them.

    Attributes
    ----------
    outcome : str
        The dependent variable.
    labels : polars.DataFrame
        A row for each estimate, with its `term` and any columns of `by` and `at`.
    estimates, standard_errors : numpy.ndarray
        In the order of `labels`. An effect that is not estimable is NaN.
    df : numpy.ndarray or float
        The degrees of freedom of the t tests.
    notes : tuple of str
        Reference levels, extrapolation, and the cause of each NaN.

    Examples
    --------
    >>> slopes = pb.regress("wage ~ exper + I(exper^2)", pb.example("wages")).slopes(at={"exper": [5, 30]})
    >>> slopes.tidy()["estimate"].round(2).to_list()
    [0.24, -0.07]
    """

    @property
    def title(self) -> str:
        """The heading of the printed table and of the figure."""
        return f"Average slopes and contrasts of {self.outcome}"


def compute_slopes(
    result: FitResult,
    by: str | Iterable[str] | None = None,
    at: Mapping[str, Any] | None = None,
    variables: str | Iterable[str] | None = None,
) -> Slopes:
    """See `Fit.slopes`."""
    with numerical_context():
        solution, grouping = resolve_groups(result.solution, by)
        inputs = find_inputs(solution)
        settings = resolve_settings(inputs.all, at)
        selected = inputs.all if variables is None else resolve_predictors(inputs.all, variables, Argument("variables"))
        if inputs.all and not selected:
            raise FormulaError(t"{Argument('variables')} is empty.", "Name at least one variable.")
        group_count = grouping.level_count if grouping else 1
        comparisons = [
            (predictor, pair)
            for predictor in selected
            for pair in (predictor.list_comparisons() if predictor.levels else [None])
        ]
        if not comparisons:
            raise FormulaError("The model has no variable that could have a slope.", "Add a term.")
        _check_size(len(comparisons) * math.prod(map(len, settings.values())), group_count, solution.design.width)
        points = [dict(zip(settings, values)) for values in product(*settings.values())]
        scenarios = [
            Scenario(predictor, {predictor: level} if level else {}, point, slope=not level)
            for predictor, pair in comparisons
            for point in points
            for level in (pair[1:] if pair else [None])
        ]
        averages = iter(compute_average_rows(solution, inputs, scenarios, grouping))
        order = grouping.sort_codes() if grouping else [0]
        contrasts, results, names, non_estimable = Contrasts(solution, inputs), [], [], []
        for predictor, pair in comparisons:
            rows = np.vstack([(-next(averages) + next(averages) if pair else next(averages))[order] for _ in points])
            values, orthonormal_contrasts = contrasts.estimate(predictor, rows)
            results.append((values * (np.nan if inputs.is_absorbed(predictor) else 1), orthonormal_contrasts))
            names += [pair[0] if pair else predictor.label] * len(rows)
            if np.isnan(results[-1][0]).any():
                non_estimable.append(predictor)
        values, orthonormal_contrasts = (np.concatenate(arrays) for arrays in zip(*results))
        slopes = MeanSlopes(values, orthonormal_contrasts, result.covariance)
        if not is_linear(solution, result.method):  # The slopes of the linear predictor decide what is estimable.
            levels = [(predictor, pair[1:] if pair else ()) for predictor, pair in comparisons]
            slopes = estimate_mean_slopes(result, solution, inputs, levels, points, grouping)
            values = np.where(np.isnan(values), np.nan, slopes.estimates)
        errors = slopes.covariance.compute_standard_errors(slopes.gradients)
        errors[np.isnan(values) | ~slopes.gradients.any(axis=1)] = np.nan
        df = slopes.covariance.compute_degrees_of_freedom(slopes.gradients)
    labels = build_labels(names, settings, grouping)
    notes = list(_iter_notes(result, inputs, selected, settings, list(dict.fromkeys(non_estimable))))
    if (np.isnan(errors) & ~np.isnan(values) & (values != 0)).any():
        notes.append("Some estimates have no standard error, for the reason in the fit's notes.")
    return Slopes(
        result.outcome, labels, values, errors, df, (*notes, *slopes.notes), slopes.gradients, slopes.covariance
    )


def _check_size(scenario_count: int, group_count: int, width: int) -> None:
    if scenario_count > limits.MAX_SLOPE_SCENARIOS or scenario_count * group_count * width > limits.MAX_SLOPE_VALUES:
        raise DataError(
            f"That is {scenario_count * group_count:,} slopes of a model with {width - 1:,} columns: too many.",
            t"Give fewer values in {Argument('at')}, or a column with fewer groups in {Argument('by')}.",
        )


def _iter_notes(
    result: FitResult,
    inputs: InputVariables,
    selected: Sequence[InputVariable],
    settings: Mapping[Node, list[Value]],
    non_estimable: list[InputVariable],
) -> Iterator[str]:
    if binary := [predictor.label for predictor in selected if predictor.levels and not predictor.factor]:
        yield f"For {format_list(binary)}, the estimate is the difference between 1 and 0."
    dummies = [predictor.factor for predictor in selected if predictor.factor and predictor.factor.coding == "dummy"]
    if references := [f"{factor.label} = {factor.levels[factor.reference]}" for factor in dummies]:
        yield f"Levels are compared with {format_list(references)}."
    steps = [
        step for term in inputs.design.terms for node in term.term for step in node.walk() if is_step_function(step)
    ]
    for predictor in inputs.all:
        if (
            predictor in selected
            and not predictor.levels
            and any(step != predictor.node and contains(step, predictor.node) for step in steps)
        ):
            yield f"The slope of {predictor.label} leaves out any jump at a threshold."
        yield from iter_extrapolation_notes(predictor, settings)
    if absorbed := [predictor.label for predictor in non_estimable if inputs.is_absorbed(predictor)]:
        yield (
            f"There is no estimate for {format_list(absorbed)}: the absorbed effects may hold part of it. "
            "A variable needs a term of its own, and must not be absorbed."
        )
    if others := [predictor.label for predictor in non_estimable if not inputs.is_absorbed(predictor)]:
        cause = "need a term that was omitted, or " if result.omitted else ""
        yield f"The NaN estimates for {format_list(others)} {cause}lie where the model has no finite slope or value."
        if result.solution.has_constant and not (result.solution.effect_solver or inputs.design.formula.intercept):
            yield f"A variable also has none if {SUMS_TO_CONSTANT}"
