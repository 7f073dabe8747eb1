"""The moments of a sample and of its training folds, and the held-out error of each penalty."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from paribus.arrays import Floats
from paribus.design.matrix.design import Design
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.messages import Message
from paribus.models.cross_products import compute_cross_products
from paribus.models.least_squares import absorb_effects
from paribus.numerics.accumulator import Accumulator
from paribus.postestimation.prediction.design import PredictionDesign, make_prediction_design
from paribus.postestimation.validation.closed_form import count_fold_observations
from paribus.postestimation.validation.folds import Folds, with_weighting
from paribus.postestimation.validation.refits import map_folds
from paribus.runtime.progress import show_progress
from paribus.runtime.threads import map_parallel
from paribus.selection.held_out import build_held_out_matrix
from paribus.selection.penalized.problem import ColumnRoles, Moments, PenalizedProblem

# Gives the (penalties, width) coefficients on the centered design.
type PathSolver = Callable[[PenalizedProblem], Floats]
# The errors of the folds that could be fitted, the count of the other folds' rows, and a note on those.
type FoldResults = tuple[list[FoldErrors], Counter[str], tuple[Message, ...]]

# If a fold has more of a column's sum of squares, subtracting it from the total loses digits.
_MAX_SUBTRACTED_SHARE = 0.99
# With fewer columns the solver's time is the interpreter's, which threads cannot share.
_MIN_PARALLEL_WIDTH = 200


@dataclass(frozen=True, eq=False)
class FoldErrors:
    """One fold's sums of squared held-out errors (penalties,), with the weight and count of their observations."""

    rss: Floats
    weight: float
    count: float
    dropped: Counter[str]


def compute_moments(sample: Sample, design: Design) -> tuple[Moments, PredictionDesign]:
    """Return the moments, and the design for new rows, which holds any effects of each column."""
    design = with_weighting(design, sample)
    absorbed, solver, cross_products, column_norms = absorb_effects(sample, design)
    gram = (cross_products or compute_cross_products(sample, absorbed)).gram
    if solver is None or column_norms is None:
        assert design.constant_index is not None
        return Moments.from_gram(gram, design.constant_index), make_prediction_design(design)
    sums = sample.reduce_blocks(partial(_add_totals, design), design.sparse_block_width, is_fused=design.is_tiled)
    null_vector = tuple(solver.draw_null_vector()) if len(solver.components) > 1 else ()
    return Moments(gram, column_norms**2, sums["totals"][0], sample.n), make_prediction_design(absorbed, null_vector)


def _add_totals(design: Design, rows: RowView, sums: Accumulator) -> None:
    sums.add_by_level("totals", np.zeros(len(rows), np.int32), 1, *design.build_weighted_matrix(rows))


def validate_from_grams(
    folds: Folds, roles: ColumnRoles, grams: Floats, total: Floats, rank: int, solve: PathSolver
) -> FoldResults:
    """Solve and test every fold from the (folds, width, width) `grams`, whose sum is `total`.

    `rank` is that of the unpenalized columns. Where a training fold has less, a pass finds the estimable rows.
    """
    design, constant = roles.design, roles.design.constant_index
    assert constant is not None
    weights = grams[:, constant, constant]
    counts = count_fold_observations(folds, weights)

    def build_problem(fold: int) -> PenalizedProblem:
        training = grams[:fold].sum(axis=0) if folds.is_forward else _sum_other_folds(grams, total, fold)
        return PenalizedProblem(Moments.from_gram(training, constant), roles)

    def validate_deficient_fold(fold: int) -> FoldErrors:
        return _compute_held_out_errors(folds, fold, make_prediction_design(design), build_problem(fold), solve)

    def validate_fold(fold: int) -> FoldErrors | None:
        if len((problem := build_problem(fold)).kept_columns) < rank:
            return None
        held_out, combinations = grams[fold], _to_residual_combinations(design, solve(problem))
        used = np.flatnonzero(combinations.any(axis=0))
        combinations = combinations.take(used, 1)
        rss = np.vecdot(combinations @ held_out.take(used, 0).take(used, 1), combinations)
        advance(1)
        return FoldErrors(rss.clip(0), float(weights[fold]), float(counts[fold]), Counter())

    # A random fold of a stream can be empty, or hold every row.
    tested = [fold for fold in folds.tested if 0 < counts[fold] < counts.sum()]
    with show_progress("Cross-validation", len(tested), "folds") as advance:
        is_parallel = design.width >= _MIN_PARALLEL_WIDTH
        results = map_parallel(validate_fold, tested) if is_parallel else list(map(validate_fold, tested))
    deficient = [fold for fold, result in zip(tested, results) if result is None]
    errors, dropped, notes = map_folds(validate_deficient_fold, folds, deficient)
    return [*filter(None, results), *errors], dropped, notes


def _sum_other_folds(grams: Floats, total: Floats, fold: int) -> Floats:
    training = total - grams[fold]
    if len(dominated := np.flatnonzero(grams[fold].diagonal() > _MAX_SUBTRACTED_SHARE * total.diagonal())):
        rows = grams[:fold, dominated].sum(axis=0) + grams[fold + 1 :, dominated].sum(axis=0)
        training[dominated], training[:, dominated] = rows, rows.T
    return training


def _to_residual_combinations(design: Design, coefficients: Floats) -> Floats:
    combinations = -coefficients
    combinations[:, design.outcome.start] = 1
    return combinations


def validate_with_effects(folds: Folds, roles: ColumnRoles, solve: PathSolver) -> FoldResults:
    """Estimate the absorbed effects on each training fold alone, which takes passes of its own."""

    def validate_fold(fold: int) -> FoldErrors:
        moments, prediction_design = compute_moments(folds.build_training_sample(fold), roles.design)
        return _compute_held_out_errors(folds, fold, prediction_design, PenalizedProblem(moments, roles), solve)

    return map_folds(validate_fold, folds, folds.tested)


def _compute_held_out_errors(
    folds: Folds, fold: int, prediction_design: PredictionDesign, problem: PenalizedProblem, solve: PathSolver
) -> FoldErrors:
    """Solve the training `problem`, and predict the rows of `fold` in one pass."""
    design = with_weighting(prediction_design.design, folds.sample)
    prediction_design = problem.attach_aliases(replace(prediction_design, design=design))
    combinations = _to_residual_combinations(design, solve(problem)).T
    visit = partial(_add_held_out_errors, prediction_design, combinations, folds.find_codes, fold)
    sums = folds.sample.reduce_blocks(visit, design.block_width + combinations.shape[1])
    rss = sums.get("rss", np.zeros(combinations.shape[1]))
    return FoldErrors(rss, sums.get("weight", 0.0), sums.get("count", 0.0), sums.get("dropped", Counter()))


def _add_held_out_errors(
    prediction_design: PredictionDesign,
    combinations: Floats,
    find_codes: Callable[[RowView], np.ndarray],
    fold: int,
    rows: RowView,
    sums: Accumulator,
) -> None:
    if held_out := build_held_out_matrix(prediction_design, rows.filter(find_codes(rows) == fold), sums):
        sums.add("rss", np.square(held_out[0].multiply(combinations)) @ held_out[1])
