"""Average predictions, and their gradients with respect to the coefficients and the absorbed effects.

The average of g(eta) has the gradient mean(g'(eta) x). The per-row multiplier g'(eta) is None for a linear model.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from paribus.arrays import Codes, Floats, Integers
from paribus.covariance.score_model import ResidualBlock
from paribus.design.matrix.design import Design
from paribus.design.sample.levels import Grouping
from paribus.design.sample.row_view import RowView
from paribus.errors import DataError
from paribus.formula.derivatives import contains
from paribus.formula.node import Node
from paribus.messages import Argument
from paribus.models.estimator import Estimator
from paribus.models.solution import LeastSquaresSolution
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.matrix import BlockMatrix, ScoreTargets
from paribus.numerics.scatter_gather import multiply_optional
from paribus.postestimation.marginal_effects.inputs import InputVariables, Value
from paribus.postestimation.marginal_effects.observations import reduce_input_rows
from paribus.postestimation.marginal_effects.scenarios import (
    Contrasts,
    CounterfactualRows,
    Derivative,
    Scenario,
    compute_average_rows,
)
from paribus.postestimation.prediction.design import (
    PredictionDesign,
    build_linear_predictor,
    build_prediction_design,
    to_centered_columns,
)
from paribus.runtime import limits
lazy from paribus.models.glm.families import Family
lazy from paribus.postestimation.marginal_effects.separated import sum_separated_rows

type Point = Mapping[Node, Value]


@dataclass(frozen=True, eq=False)
class Averages:
    """Average predictions for each point and group, with the group changing fastest.

    Attributes
    ----------
    estimates : (m,)
        NaN where not estimable.
    contrasts : (m, k)
        The gradients with respect to the orthonormal coefficients, with the absorbed effects partialled out.
    effect_gradients : list of (levels, d)
        For each component of the absorbed effects, the distinct gradients with respect to it.
    effect_indices : (m,)
        The column of `effect_gradients` for each estimate.
    """

    estimates: Floats
    contrasts: Floats
    effect_gradients: list[Floats]
    effect_indices: Integers


def is_linear(solution: LeastSquaresSolution, method: Estimator) -> bool:
    """Whether a prediction is a linear function of the columns and the effects alone."""
    return method.family is None and solution.design.formula.offset is None


def average_predictions(
    solution: LeastSquaresSolution,
    method: Estimator,
    inputs: InputVariables,
    points: Sequence[Point],
    grouping: Grouping | None,
) -> Averages:
    """Average the predictions within each group, with every row set to each of `points`, which share their keys."""

    def is_set(expression: Node) -> bool:
        return any(contains(expression, node) for node in points[0])

    sets_effects = any(
        is_set(node) for effect in solution.design.formula.effects for node in (*effect.key, *effect.slopes)
    )
    if sets_effects or not is_linear(solution, method):
        return sum_predictions(solution, method, points, grouping)
    # A linear average is the observed one plus the change in the mean of the affected terms.
    if method.transforms_rows:
        observed, observed_means = sum_predictions(solution, method, [{}], grouping), None
    else:
        observed, observed_means = _average_fitted_values(solution, grouping)
    terms = [term for term in solution.design.terms if term.width and any(map(is_set, term.term))]
    scenarios = [Scenario(None, columns=point, terms=terms) for point in ({}, *points)]
    means = compute_average_rows(solution, inputs, scenarios, grouping, observed_means=observed_means)
    rows = (means[1:] - means[0]).reshape(-1, solution.design.width)
    changes, contrasts = Contrasts(solution, inputs).estimate_terms(terms, rows)
    groups = np.tile(np.arange(len(observed.estimates)), len(points))
    return replace(
        observed,
        estimates=observed.estimates[groups] + changes,
        contrasts=observed.contrasts[groups] + contrasts,
        effect_indices=groups,
    )


def _average_fitted_values(solution: LeastSquaresSolution, grouping: Grouping | None) -> tuple[Averages, Floats]:
    """Return the mean fitted values of a linear model, and the (groups, width) means of its columns, NaN if unknown."""
    design, solver, n = solution.design, solution.effect_solver, solution.sample.n
    components = solver.components if solver else []
    if grouping:
        visit, size = partial(_add_observed_rows, design, grouping), _check_size(solution, 1, grouping)
        sums = solution.reduce_blocks(visit, size, design.is_tiled and solution.operator.extension is None)
        centered = sums["columns"][:, : design.width] / sums["weight"][:, None]
        gradients = [np.ascontiguousarray(sums["effects", j, 0].T / sums["weight"]) for j in range(len(components))]
    else:  # The weights sum to n. Demeaned columns sum to zero, as do varying slopes within each level.
        centered = np.zeros((1, design.width))
        if design.constant_index is not None:
            centered[0] = solution.cross_products.gram[design.constant_index] / n
        gradients = [component.squared_norms[:, None] * (component.values is None) / n for component in components]
    projected = np.zeros_like(centered)
    for gradient, table in zip(gradients, (table for effect in design.projections for table in effect.tables)):
        if table is not None:
            projected[:, design.sparse_width :] += gradient.T @ (
                table if isinstance(table, np.ndarray) else table.dense
            )
            projected[:, : design.sparse_width] = np.nan
    means = centered + projected + design.centers
    centered[:, design.outcome.start] = -projected[:, design.outcome.start]
    coefficients, constant = build_linear_predictor(solution)
    contrasts = centered @ to_centered_columns(solution, solution.r_inverse)
    return Averages(centered @ coefficients + constant, contrasts, gradients, np.arange(len(means))), means


def _add_observed_rows(design: Design, grouping: Grouping, block: ResidualBlock, sums: Accumulator) -> None:
    groups, group_count = block.get_codes(grouping), grouping.level_count
    sums.add("weight", np.bincount(groups, block.weights, group_count))
    sums.add_by_level("columns", groups, group_count, block.matrix, block.weights)
    _add_effect_gradients(design, block.rows, groups, group_count, block.weights, 0, sums)
    block.add_scores(ScoreTargets())  # The pass checks the residuals, which this sums without writing out the matrix.


def _check_size(solution: LeastSquaresSolution, point_count: int, grouping: Grouping | None) -> int:
    """Return the number of sums that the gradients need, unless the absorbed effects make that too large."""
    components = solution.effect_solver.components if solution.effect_solver else []
    count = point_count * (grouping.level_count if grouping else 1)
    size = count * (solution.design.width + sum(component.factorization.level_count for component in components))
    pass_size = point_count * solution.sample.statistics.row_count * solution.design.block_width
    if components and (
        count > limits.MAX_EFFECT_GRADIENTS or size > limits.MAX_SLOPE_VALUES or pass_size > limits.MAX_MARGIN_VALUES
    ):
        raise DataError(
            f"{count:,} margins that depend on different absorbed effects are too many for this model.",
            t"Give fewer values in {Argument('at')}, or a column with fewer groups in {Argument('by')}.",
        )
    return size


def sum_predictions(
    solution: LeastSquaresSolution,
    method: Estimator,
    points: Sequence[Point],
    grouping: Grouping | None,
    derivative: Derivative | None = None,
    with_effects: bool = True,
) -> Averages:
    """Average each row's prediction, or its `derivative`. Without `with_effects`, the effects get no gradients."""
    components = solution.effect_solver.components if solution.effect_solver and with_effects else []
    size = _check_size(solution, len(points), grouping) if with_effects else 0
    prediction_design = build_prediction_design(solution, strict=False)
    predictor = _Predictor(
        prediction_design, *build_linear_predictor(solution), method.family, derivative, with_effects
    )
    sums = reduce_input_rows(solution, partial(_add_predictions, predictor, points, grouping), size)
    separated = np.zeros((2, len(sums["weight"])))
    if "separated" in solution.sample.dropped:
        separated = sum_separated_rows(solution.sample, method, grouping)
    weights = np.tile(sums["weight"] + separated[0], len(points))

    def stack(*name: object) -> Floats:
        return np.concatenate([sums[*name, i] for i in range(len(points))])

    contrasts = stack("columns") @ to_centered_columns(solution, solution.r_inverse) / weights[:, None]
    gradients = [np.ascontiguousarray(stack("effects", j).T / weights) for j in range(len(components))]
    estimates = (stack("prediction") + (0 if derivative else np.tile(separated[1], len(points)))) / weights
    is_finite = np.isfinite(estimates)
    for table in (contrasts.T, *gradients):
        table[:, ~is_finite] = 0
    return Averages(np.where(is_finite, estimates, np.nan), contrasts, gradients, np.arange(len(estimates)))


@dataclass(frozen=True, eq=False)
class _Predictor:
    """The linear predictor is `constant` plus a row of the matrix times `coefficients`."""

    prediction_design: PredictionDesign
    coefficients: Floats
    constant: float
    family: Family | None
    derivative: Derivative | None
    with_effects: bool


def _add_predictions(
    predictor: _Predictor,
    points: Sequence[Point],
    grouping: Grouping | None,
    observed_rows: RowView,
    observed_weights: Floats | None,
    sums: Accumulator,
) -> None:
    """Add by group the weighted predictions, and the columns and effects' dummies times the weight and multiplier."""
    prediction_design, group_count = predictor.prediction_design, grouping.level_count if grouping else 1
    design = prediction_design.design
    groups = observed_rows.get_codes(grouping) if grouping else np.zeros(len(observed_rows), np.int32)
    sums.add("weight", np.bincount(groups, observed_weights, group_count))
    for i, point in enumerate(points):
        rows, is_unknown = observed_rows, None
        if point:
            rows = CounterfactualRows(observed_rows, tuple(point.items()))
            is_unknown = rows.replace_unknown_codes(prediction_design.groupings)
        matrix = prediction_design.build_matrix(rows)
        linear_predictor = matrix.multiply(predictor.coefficients) + predictor.constant + design.evaluate_offset(rows)
        for mask in (is_unknown, prediction_design.find_non_estimable(rows, matrix)) if point else ():
            if mask is not None:
                linear_predictor[mask] = np.nan
        values, multiplier, curvature = linear_predictor, None, np.zeros(())
        if family := predictor.family:
            values, (multiplier, curvature) = family.apply_inverse_link(values), family.differentiate_mean(values)
        if predictor.derivative:  # The slope g'(eta) b'dx has the gradient g'(eta) dx + g''(eta) (b'dx) x.
            columns, offset_slopes = predictor.derivative.evaluate(rows)
            slopes = predictor.coefficients @ columns + offset_slopes + 0 * linear_predictor
            weights = multiply_optional(observed_weights, multiplier)
            sums.add_by_level(("columns", i), groups, group_count, BlockMatrix(columns), weights)
            values, multiplier = slopes if multiplier is None else slopes * multiplier, curvature * slopes
        sums.add(("prediction", i), np.bincount(groups, multiply_optional(values, observed_weights), group_count))
        weights = multiply_optional(observed_weights, multiplier)
        sums.add_by_level(("columns", i), groups, group_count, matrix, weights)
        if predictor.with_effects:
            _add_effect_gradients(design, rows, groups, group_count, weights, i, sums)


def _add_effect_gradients(
    design: Design,
    rows: RowView,
    groups: Codes,
    group_count: int,
    weights: Floats | None,
    point_index: int,
    sums: Accumulator,
) -> None:
    """Add the weighted dummies and varying slopes to a (groups, levels) table for each component of the effects."""
    located = [(projection.grouping.level_count, *projection.locate(rows)) for projection in design.projections]
    components = [(level_count, codes, values) for level_count, codes, all_values in located for values in all_values]
    for j, (level_count, codes, values) in enumerate(components):
        table = sums.get_array(("effects", j, point_index), group_count, level_count)
        addends = multiply_optional(weights, values)
        np.add.at(table.reshape(-1), groups * np.int64(level_count) + codes, 1.0 if addends is None else addends)
