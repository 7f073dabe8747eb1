"""Held-out errors of least squares that equal those of refitting, and need one pass."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import repeat

import numpy as np

from paribus.arrays import Floats, Mask
from paribus.covariance.leverage import build_leverage_function, compute_leverage_inflation
from paribus.covariance.score_model import ResidualBlock
from paribus.design.sample.levels import Grouping
from paribus.design.sample.row_filter import Weighting
from paribus.design.sample.row_view import RowView
from paribus.messages import Argument, Message
from paribus.models.cross_products import compute_group_grams
from paribus.models.solution import LeastSquaresSolution
from paribus.numerics.accumulator import Accumulator
from paribus.postestimation.validation.folds import Folds, with_weighting
from paribus.postestimation.validation.scores import ErrorSums, sum_errors

# A training fold that keeps less of some direction's sum of squares is refitted, which decides what it can predict.
_MIN_TRAINING_SHARE = 1e-6


def sum_leave_one_out_errors(solution: LeastSquaresSolution) -> ErrorSums:
    """Each error is the residual over one less the leverage."""
    sample, pairs = solution.sample, []
    if solution.effect_solver and not sample.specification.keep_singletons:
        # Without one of a level's two observations the other is a singleton, so a refit does not have that level.
        cells = sample.get_cell_table(sample.specification.effect_variables)
        for projection in solution.design.projections:
            codes = cells.get_groups(projection.grouping.key)[1].codes
            pairs.append((projection.grouping, np.bincount(codes, cells.counts) == 2))
    fix = Message(t"Give a number of {Argument('folds')}.")
    leverage = build_leverage_function(solution, "Leave-one-out cross-validation", fix)
    return solution.reduce_blocks(partial(_add_deleted_residuals, leverage, pairs, sample.weighting))["errors"]


def _add_deleted_residuals(
    leverage: Callable[[ResidualBlock], Floats],
    pairs: list[tuple[Grouping, Mask]],
    weighting: Weighting,
    block: ResidualBlock,
    sums: Accumulator,
) -> None:
    inflation, has_unit_leverage = compute_leverage_inflation(leverage(block))
    is_unknown = np.zeros(len(block.rows), bool)
    for grouping, is_pair in pairs:
        is_unknown |= is_pair.take(block.get_codes(grouping))
    errors = np.where(has_unit_leverage | is_unknown, np.nan, block.residuals * inflation)
    counts = {"unknown level": int(is_unknown.sum()), "not estimable": int((has_unit_leverage & ~is_unknown).sum())}
    block_sums = sum_errors(block.evaluate_outcome(), errors, weighting, block.rows)
    sums.add("errors", replace(block_sums, dropped=+Counter(counts)))


def sum_fold_errors(solution: LeastSquaresSolution, folds: Folds) -> dict[int, ErrorSums]:
    """Return the errors of each fold whose training rows determine every coefficient, for a fit with no effects.

    In orthonormal coordinates, a training fit differs from the full fit by its regression of the full residuals.
    """
    sample, operator, k = folds.sample, solution.operator, solution.coefficient_count
    design = with_weighting(solution.design, sample)
    grams = compute_group_grams(sample, design, folds.find_codes, folds.count, operator.extension)
    constant, outcome = design.constant_index, design.outcome.start
    weights, totals, squares = grams[:, constant, constant], grams[:, constant, outcome], grams[:, outcome, outcome]
    combinations = np.column_stack([operator.basis, operator.residual_combination])
    held_out = combinations.T @ grams @ combinations
    training, is_regular = sum_training_grams(held_out, folds.is_forward)
    shifts = np.linalg.solve(training[is_regular, :k, :k], -training[is_regular, :k, k:])[..., 0]
    shifts = np.column_stack([shifts, np.ones(len(shifts))])
    rss = np.vecdot(np.matvec(held_out[is_regular], shifts), shifts).clip(0)
    counts = count_fold_observations(folds, weights)
    means = totals / np.where(weights > 0, weights, 1)
    columns = (counts, weights, means + design.centers[outcome], squares - totals * means)
    rows = zip(*(column[is_regular].tolist() for column in columns), rss.tolist(), repeat(np.nan))
    return {fold: ErrorSums(*row) for fold, row in zip(np.flatnonzero(is_regular).tolist(), rows)}


def sum_training_grams(held_out: Floats, is_forward: bool) -> tuple[Floats, Mask]:
    """Return the training Gram matrix of each fold, and whether it determines every coefficient.

    `held_out` (folds, k + 1, k + 1) has the folds' own, of k orthonormal regressors and the residual.
    """
    training = (held_out.cumsum(axis=0) if is_forward else held_out.sum(axis=0)) - held_out
    return training, np.linalg.eigvalsh(training[:, :-1, :-1])[:, 0] > _MIN_TRAINING_SHARE


def count_fold_observations(folds: Folds, fold_weights: Floats) -> Floats:
    """Return each fold's number of observations, which is its total weight unless the sample has weights."""
    return sum_fold_counts(folds, folds.sample.weighting) if folds.sample.specification.weights else fold_weights


def sum_fold_counts(folds: Folds, weighting: Weighting) -> Floats:
    """Make one pass, for each fold's rows times the counts of `weighting`."""
    visit = partial(_add_fold_sizes, folds.find_codes, folds.count, weighting)
    return folds.sample.reduce_blocks(visit, accumulator_size=folds.count)["sizes"]


def _add_fold_sizes(
    find_codes: Callable[[RowView], np.ndarray], count: int, weighting: Weighting, rows: RowView, sums: Accumulator
) -> None:
    sums.add("sizes", np.bincount(find_codes(rows), weighting.get_counts(rows), count))
