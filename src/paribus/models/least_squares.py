"""Least squares and two-stage least squares, from one decomposition of the design."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from paribus.arrays import Floats, Integers
from paribus.covariance.score_model import ResidualOperator
from paribus.design.matrix.design import Design
from paribus.design.matrix.response import WorkingResponse
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.errors import DataError, EstimationError
from paribus.models.cross_products import CrossProducts, compute_cross_products
from paribus.models.demeaning import build_effect_solver, compute_column_means, demean_design
from paribus.models.omitted import describe_omitted_terms
from paribus.models.solution import LeastSquaresSolution
from paribus.models.stages import StageSolution, solve_single_stage, solve_two_stages
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.compensated_arithmetic import compute_residual_gradient
from paribus.numerics.decomposition import Decomposition, decompose
from paribus.numerics.fixed_effects.solver import FixedEffectSolver

# The relative error of a demeaned column, when its effects come from the Schur solver and when they are group means.
_SOLVER_ERROR, _GROUP_MEAN_ERROR = 1e-10, 1e-12
# Past this magnification of the effects' error, the columns are demeaned a second time.
_MAX_ERROR_MAGNIFICATION = 1e4


class AbsorbedDesign(NamedTuple):
    """A design with its effects projected out. See `demean_design`; a field is None until a pass computes it."""

    design: Design
    effect_solver: FixedEffectSolver | None
    cross_products: CrossProducts | None
    column_norms: Floats | None


@dataclass(frozen=True, eq=False)
class FactorizedDesign:
    """A design with its effects projected out and its columns orthonormalized.

    `column_norms` (width,) are those of the centered columns, before any effect is projected out.
    """

    sample: Sample
    design: Design
    effect_solver: FixedEffectSolver | None
    cross_products: CrossProducts
    decomposition: Decomposition
    column_norms: Floats


def fit_least_squares(sample: Sample, design: Design) -> LeastSquaresSolution:
    return solve_least_squares(factorize_design(sample, design))


def factorize_design(sample: Sample, design: Design, column_norms: Floats | None = None) -> FactorizedDesign:
    """Absorb the effects and decompose. Give `column_norms` if group means are already subtracted from `design`."""
    return decompose_design(sample, absorb_effects(sample, design, column_norms))


def absorb_effects(sample: Sample, design: Design, column_norms: Floats | None = None) -> AbsorbedDesign:
    if not design.formula.effects:
        return AbsorbedDesign(design, None, None, column_norms)
    solver, design = build_effect_solver(sample, design)
    design, column_norms, cross_products = demean_design(sample, design, solver)
    return AbsorbedDesign(design, solver, cross_products, column_norms)


def decompose_design(sample: Sample, absorbed: AbsorbedDesign) -> FactorizedDesign:
    design, solver, cross_products, column_norms = absorbed
    factorized = _factorize(sample, design, solver, cross_products, column_norms)
    if solver and _compute_error_magnification(factorized) > _MAX_ERROR_MAGNIFICATION:
        design, _, cross_products = demean_design(sample, design, solver, column_norms)
        factorized = _factorize(sample, design, solver, cross_products, column_norms)
    return factorized


def refactorize_design(
    previous: FactorizedDesign, response: WorkingResponse, tolerance_factor: float = 1.0
) -> FactorizedDesign:
    """Factorize the same columns for another response, starting from the effects of `previous`.

    `tolerance_factor` loosens the tolerance to which the effects are solved.
    """
    sample, design, solver = previous.sample, replace(previous.design, response=response), previous.effect_solver
    if solver is None or design.sparse_width or any(projection.slopes for projection in design.projections):
        # Varying slopes and sparse dummies are projected directly, so earlier tables do not carry over.
        return factorize_design(sample, design)
    cells = sample.get_cell_table(sample.specification.effect_variables)
    solver, column_norms = solver.with_weights(response.compute_cell_weights(cells)), previous.column_norms
    design, _, cross_products = demean_design(sample, design, solver, column_norms, tolerance_factor)
    return _factorize(sample, design, solver, cross_products, column_norms)


def _factorize(
    sample: Sample,
    design: Design,
    solver: FixedEffectSolver | None,
    cross_products: CrossProducts | None,
    column_norms: Floats | None,
) -> FactorizedDesign:
    cross_products = cross_products or compute_cross_products(sample, design)
    relative_error = _SOLVER_ERROR if solver and solver.remaining_components else _GROUP_MEAN_ERROR
    if column_norms is None:
        column_norms, relative_error = cross_products.column_norms, 0.0
    decomposition = _decompose(sample, design, cross_products, column_norms, relative_error)
    return FactorizedDesign(sample, design, solver, cross_products, decomposition, column_norms)


def _decompose(
    sample: Sample, design: Design, cross_products: CrossProducts, column_norms: Floats, relative_error: float
) -> Decomposition:
    terms = design.exogenous + design.instruments
    regressors = design.get_column_indices(terms, intercept=True)
    targets = [*design.get_column_indices(design.endogenous), design.outcome.start]
    if design.constant_index is not None and not design.formula.intercept:
        targets.append(design.constant_index)
    raw_norms = column_norms + np.abs(design.centers) * math.sqrt(sample.n)

    def compute_extended_gram(extension: Floats) -> Floats:
        return compute_cross_products(sample, design, extension).gram

    def decompose_in_order(order: list[int]) -> Decomposition:
        error_bounds = relative_error * column_norms
        return decompose(cross_products.gram, compute_extended_gram, order, targets, raw_norms, error_bounds)

    decomposition = decompose_in_order(regressors)
    if not decomposition.aliased_columns:
        return decomposition
    # Of collinear columns the last is omitted, so explicit reference levels move to the end of their terms.
    intercept = design.get_column_indices((), intercept=True)
    order = intercept + [index for term in terms for index in term.order_references_last()]
    if order == regressors:
        return decomposition
    decomposition = decompose_in_order(order)
    independent = set(decomposition.independent_columns.tolist())
    if decomposition.independent_columns.tolist() == [index for index in regressors if index in independent]:
        return decomposition
    # A reference column that is estimated returns to its level order.
    by_term = (sorted(term.column_indices, key=lambda index: index not in independent) for term in terms)
    return decompose_in_order(intercept + [index for indices in by_term for index in indices])


def _compute_error_magnification(factorized: FactorizedDesign) -> float:
    """Return how much larger an error in the effects is relative to a column's residual than to the column."""
    decomposition = factorized.decomposition
    dense = slice(factorized.design.sparse_width, None)  # A second demeaning refines only these columns.
    regressors, targets = (
        factorized.column_norms[dense] @ np.abs(decomposition.to_original_columns(combinations)[dense])
        for combinations in (decomposition.basis, decomposition.residual_combinations)
    )
    residual_norms = np.sqrt(decomposition.residual_gram.diagonal())
    is_nonzero = residual_norms > 0
    return float(max(regressors.max(initial=0), (targets[is_nonzero] / residual_norms[is_nonzero]).max(initial=0)))


def solve_least_squares(factorized: FactorizedDesign, outcome_mean: float | None = None) -> LeastSquaresSolution:
    """Give `outcome_mean`, that of the centered outcome under absorbed effects, if it is known."""
    sample, design, decomposition = factorized.sample, factorized.design, factorized.decomposition
    outcome = design.outcome.start
    target = decomposition.targets.index(outcome)
    stage = solve_two_stages(design, decomposition) if design.endogenous else solve_single_stage(decomposition, target)
    constant_direction, tss, null_rss = _compute_null_model(factorized, stage, target, outcome_mean)
    is_centered = design.formula.intercept or factorized.effect_solver
    _check_outcome_varies(factorized, tss if is_centered else _compute_centered_tss(decomposition, target))

    combination = decomposition.to_original_columns(stage.residual_combination)
    coef, rss = -combination[stage.column_indices], stage.rss
    if design.formula.intercept:  # The intercept absorbs the centering constants.
        centers = design.centers[stage.column_indices]
        coef[0] += design.centers[outcome] - centers @ coef
        stage.r_inverse[0] -= centers @ stage.r_inverse
        stage.orthonormal_coef[0] += design.centers[outcome] * decomposition.column_norms[stage.column_indices[0]]
    if decomposition.extension is not None and not (design.projections or design.sparse_width or design.endogenous):
        coef, rss = _refine_coefficients(sample, design, stage.column_indices, coef, stage.r_inverse)
    rounding_error_bound = float(np.abs(combination) @ decomposition.rounding_error_bounds)
    dependencies = decomposition.aliased_columns | stage.aliased_columns
    solution = LeastSquaresSolution(
        sample=sample,
        operator=ResidualOperator(design, decomposition.extension, stage.basis, stage.residual_combination),
        effect_solver=factorized.effect_solver,
        rss=rss if rss > rounding_error_bound**2 and outcome not in decomposition.aliased_columns else 0.0,
        rounding_error_bound=rounding_error_bound,
        cross_products=factorized.cross_products,
        decomposition=decomposition,
        column_indices=stage.column_indices,
        coef=coef + 0.0,
        orthonormal_coef=stage.orthonormal_coef,
        r_inverse=stage.r_inverse,
        constant_direction=constant_direction,
        tss=tss,
        null_rss=null_rss,
        omitted=describe_omitted_terms(design, dependencies, factorized.column_norms, factorized.effect_solver),
        column_norms=factorized.column_norms,
    )
    _check_estimable(solution)
    return solution


def _compute_null_model(
    factorized: FactorizedDesign, stage: StageSolution, target: int, mean: float | None
) -> tuple[Floats | None, float, float]:
    """Return the solution's `constant_direction`, `tss` and `null_rss`."""
    design, decomposition, solver = factorized.design, factorized.decomposition, factorized.effect_solver
    coordinates, rss = decomposition.coordinates[:, target], float(decomposition.residual_gram[target, target])
    if solver:
        if mean is None:
            mean = float(compute_column_means(design, solver, design.outcome.start - design.sparse_width))
        tss = float(factorized.column_norms[design.outcome.start] ** 2 - factorized.sample.n * mean**2)
        return None, tss, rss + float(coordinates @ coordinates)
    direction = None
    if design.formula.intercept:
        direction, coordinates = np.zeros(len(stage.orthonormal_coef)), coordinates[1:]
        direction[0] = 1
    else:  # The last target is a column of ones, which the regressors may span.
        ones = decomposition.coordinates[:, -1]
        rotated, square = ones if stage.rotation is None else stage.rotation.T @ ones, ones @ ones
        if decomposition.residual_gram[-1, -1] <= 1e-20 * square and rotated @ rotated >= (1 - 1e-12) * square:
            direction = rotated / np.linalg.norm(rotated)
            coordinates = coordinates - ones * (ones @ coordinates) / square
    tss = rss + float(coordinates @ coordinates)
    return direction, tss, tss


def _compute_centered_tss(decomposition: Decomposition, target: int) -> float:
    """Return the outcome's sum of squares about its mean, when the last target is a column of ones."""
    gram = decomposition.residual_gram + decomposition.coordinates.T @ decomposition.coordinates
    return float(gram[target, target] - gram[target, -1] ** 2 / gram[-1, -1])


def _check_outcome_varies(factorized: FactorizedDesign, centered_tss: float) -> None:
    sample, design = factorized.sample, factorized.design
    if design.response.is_linearized or centered_tss > 1e-10 * factorized.column_norms[design.outcome.start] ** 2:
        return
    value = sample.statistics.initial_values.get(design.formula.outcome)
    if centered_tss and (value is None or sample.reduce_blocks(partial(_count_different, design, value))["count"]):
        return
    raise DataError(
        f"The outcome {design.names[design.outcome.start]!r} is {'the same' if value is None else f'{value:g}'} on "
        f"all {sample.n:,} observations, so there is nothing to explain.",
        "Check the column and any condition.",
    )


def _count_different(design: Design, value: float, rows: RowView, sums: Accumulator) -> None:
    sums.add("count", np.count_nonzero(design.evaluate_outcome(rows) != value))


def _check_estimable(solution: LeastSquaresSolution) -> None:
    if solution.effect_solver and (error := solution.effect_solver.rank_error) > 0.01 * max(solution.df_resid, 0):
        raise EstimationError(
            f"The rank of the absorbed effects is known only to within {error:,}, which is over 1% "
            f"of the {solution.df_resid:,} residual degrees of freedom.",
            "Absorb fewer effects or varying slopes.",
        )
    term_count, n = solution.rank + len(solution.omitted), solution.sample.n
    if solution.omitted and not solution.df_resid and term_count > n and not solution.effect_solver:
        raise EstimationError(f"The model has {term_count:,} terms but only {n:,} observations.", "Use fewer terms.")
    if not solution.rank:
        raise EstimationError("Every term is zero on every observation, so there is nothing to estimate.")


def _refine_coefficients(
    sample: Sample, design: Design, column_indices: Integers, coef: Floats, r_inverse: Floats
) -> tuple[Floats, float]:
    """Return the coefficients and RSS after Newton steps whose gradient is in twice the precision, on raw columns."""
    for _ in range(3):
        combination = np.zeros(design.width)
        combination[column_indices], combination[design.outcome.start] = -coef, 1
        sums = sample.reduce_blocks(partial(_add_gradient, design, combination), 8 * design.width)
        gradient = np.array([math.fsum(addends) for addends in np.array(sums["gradient"]).T[column_indices]])
        step = r_inverse.T @ gradient
        correction = r_inverse @ step
        coef, rss = coef + correction, sums["rss"] - step @ step
        if (np.abs(correction) <= 1e-7 * np.abs(coef)).all() or step @ step < 1e-26 * rss:
            break
    return coef, float(rss)


def _add_gradient(design: Design, combination: Floats, rows: RowView, sums: Accumulator) -> None:
    matrix, weights = design.build_weighted_matrix(rows, raw=True)
    leading, remainder, rss = compute_residual_gradient(matrix.dense, combination, weights)
    sums.add("gradient", [leading, remainder])
    sums.add("rss", rss)
