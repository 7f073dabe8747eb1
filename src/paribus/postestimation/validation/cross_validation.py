"""Cross-validation of a fit: in closed form where that equals refitting, and otherwise by refitting."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from paribus.design.sample.row_filter import Weighting
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import skip_fingerprint_checks
from paribus.messages import Message
from paribus.models.result import FitResult
from paribus.numerics.accumulator import Accumulator
from paribus.postestimation.prediction.model import Predictor, build_predictor
from paribus.postestimation.validation.closed_form import sum_fold_errors, sum_leave_one_out_errors
from paribus.postestimation.validation.folds import Folds, assign_folds, resolve_group
from paribus.postestimation.validation.refits import check_predicted, count_training_only, map_folds
from paribus.postestimation.validation.scores import (
    ErrorSums,
    Score,
    build_score,
    compute_fold_std_error,
    sum_prediction_errors,
)
from paribus.runtime import limits
from paribus.runtime.threads import numerical_context

# A wider design with few rows is refitted, which is faster than rotating each fold's Gram matrix, and holds only one.
_MAX_SQUARE_WIDTH, _MIN_ROWS_PER_COLUMN = 1024, 4


def cross_validate_fit(result: FitResult, folds: Any, group: Any, time: Any, seed: Any) -> Score:
    solution, sample = result.solution, result.solution.sample.input_sample
    clusters = result.covariance.specification.clusters
    if "group" in result.method.get_call_arguments():
        clusters += sample.specification.keys[:1]
    is_ols = result.method.is_ols and solution.has_leverage
    is_by_row = (
        isinstance(folds, str) and folds == "loo" and time is None and not resolve_group(sample, group, clusters)
    )
    sample.check_unmodified()
    with numerical_context(), skip_fingerprint_checks():
        if is_ols and is_by_row:
            sums = sum_leave_one_out_errors(solution)
            check_predicted(sums.count, sums.dropped, None)
            description = "leave-one-out cross-validation"
            return build_score(sums, sums.compute_row_std_error(), result.outcome, description, None, ())
        assignment = assign_folds(sample, folds, group=group, time=time, seed=seed, clusters=clusters)
        design, by_fold = solution.design, {}
        is_small = assignment.count * design.width**2 <= limits.MAX_FOLD_VALUES
        is_small &= design.width <= _MAX_SQUARE_WIDTH or sample.n >= _MIN_ROWS_PER_COLUMN * design.width
        if is_ols and is_small and not solution.effect_solver and design.formula.offset is None:
            by_fold = sum_fold_errors(solution, assignment)
        refitted, notes = _refit_folds(result, assignment, [fold for fold in assignment.tested if fold not in by_fold])
        parts = [*by_fold.values(), *refitted]
        sums = sum(parts, ErrorSums())
        check_predicted(sums.count, sums.dropped, assignment)
        sums += ErrorSums(dropped=count_training_only(assignment))
        rss, weights = np.array([(part.rss, part.weight) for part in parts]).T
        std_error = float(compute_fold_std_error(rss / weights, weights))
    return build_score(sums, std_error, result.outcome, assignment.description, assignment.seed, notes)


def _refit_folds(result: FitResult, folds: Folds, selected: list[int]) -> tuple[list[ErrorSums], tuple[Message, ...]]:
    """Fit the model without each of the `selected` folds, with the fit's levels and learned bases, and predict it."""
    design, solve = result.solution.design, result.method.make_solver()
    specification = replace(folds.sample.specification, formula=design.formula)
    folds = replace(folds, sample=replace(folds.sample, specification=specification, variables=design.variables))

    def refit(fold: int) -> ErrorSums:
        predictor = build_predictor(solve(folds.build_training_sample(fold))[0], result.method.family)
        visit = partial(_add_fold_errors, predictor, folds.sample.weighting, folds.find_codes, fold)
        return folds.sample.reduce_blocks(visit, predictor.block_width).get("errors", ErrorSums())

    parts, dropped, notes = map_folds(refit, folds, selected)
    return [*parts, ErrorSums(dropped=dropped)], notes


def _add_fold_errors(
    predictor: Predictor,
    weighting: Weighting,
    find_codes: Callable[[RowView], np.ndarray],
    fold: int,
    rows: RowView,
    sums: Accumulator,
) -> None:
    sums.add("errors", sum_prediction_errors(predictor, weighting, rows.filter(find_codes(rows) == fold)))
