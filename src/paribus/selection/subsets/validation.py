"""The training and held-out rows of each fold, as small matrices that serve every subset of the columns."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from paribus.arrays import Floats
from paribus.design.matrix.design import Design
from paribus.design.sample.row_view import RowView
from paribus.errors import EstimationError
from paribus.messages import Argument, Message
from paribus.models.cross_products import compute_group_grams
from paribus.models.least_squares import FactorizedDesign, factorize_design, solve_least_squares
from paribus.numerics.accumulator import Accumulator
from paribus.postestimation.prediction.design import PredictionDesign, build_prediction_design
from paribus.postestimation.validation.closed_form import count_fold_observations, sum_training_grams
from paribus.postestimation.validation.folds import Folds, with_weighting
from paribus.postestimation.validation.refits import check_predicted, check_refit_count, count_training_only, map_folds
from paribus.runtime import limits
from paribus.selection.held_out import build_held_out_matrix
from paribus.selection.subsets.problem import SubsetProblem, build_problem


@dataclass(frozen=True, eq=False)
class Validation:
    """The held-out rows on which all candidates are compared, which are those that the full model can predict."""

    n: int
    weight: float
    dropped: frozendict[str, int]
    description: str
    seed: int | None
    notes: tuple[Message, ...]


@dataclass(frozen=True, eq=False)
class _Fold:
    problem: SubsetProblem
    count: float
    weight: float
    dropped: Counter[str]


def check_fold_size(folds: Folds, design: Design) -> None:
    check_refit_count(len(folds.tested))
    if (value_count := folds.count * design.width**2) > limits.MAX_FOLD_VALUES:
        raise EstimationError(
            f"Selection among {design.width:,} columns in {folds.count:,} folds stores {value_count:,} cross-products, "
            f"over the limit of {limits.MAX_FOLD_VALUES:,}.",
            t"Use fewer {Argument('folds')} or terms, or {Argument('criterion', 'aic')}.",
        )


def build_fold_problems(
    folds: Folds, design: Design, factorized: FactorizedDesign, full: SubsetProblem
) -> tuple[list[SubsetProblem], Validation]:
    """`factorized` and `full` are those of `design` on the whole sample."""
    regular = {} if design.formula.effects else _split_cross_products(folds, factorized, full)
    remaining = [fold for fold in folds.tested if fold not in regular]
    refitted, dropped, notes = map_folds(partial(_refit_fold, folds, design), folds, remaining)
    parts = [*regular.values(), *refitted]
    dropped, count = sum((part.dropped for part in parts), dropped), round(sum(part.count for part in parts))
    check_predicted(count, dropped, folds)
    dropped += count_training_only(folds)
    weight = sum(part.weight for part in parts)
    validation = Validation(count, weight, frozendict(dropped), folds.description, folds.seed, notes)
    return [part.problem for part in parts if part.count], validation


def _split_cross_products(folds: Folds, factorized: FactorizedDesign, full: SubsetProblem) -> dict[int, _Fold]:
    """Return, from one pass, the folds whose training rows determine every coefficient of the full model."""
    decomposition, sample = factorized.decomposition, folds.sample
    design = with_weighting(factorized.design, sample)
    grams = compute_group_grams(sample, design, folds.find_codes, folds.count, decomposition.extension)
    residual_norm = full.training[-1, -1]
    residual = decomposition.residual_combinations[:, 0] * (1 / residual_norm if residual_norm else 0)
    basis = np.column_stack([decomposition.basis, residual])
    training, is_regular = sum_training_grams(held_out := basis.T @ grams @ basis, folds.is_forward)
    weights = grams[:, design.constant_index, design.constant_index]
    counts = count_fold_observations(folds, weights)

    def build_fold(fold: int) -> _Fold:
        matrices = (_compute_square_root(gram[fold]) @ full.training for gram in (training, held_out))
        problem = SubsetProblem(next(matrices), next(matrices), full.thresholds)
        return _Fold(problem, float(counts[fold]), float(weights[fold]), Counter())

    return {fold: build_fold(fold) for fold in np.flatnonzero(is_regular).tolist()}


def _refit_fold(folds: Folds, design: Design, fold: int) -> _Fold:
    """Factorize the training rows alone, so that no held-out row enters the absorbed effects."""
    sample = folds.build_training_sample(fold)
    factorized = factorize_design(sample, with_weighting(design, sample))
    prediction_design = build_prediction_design(solve_least_squares(factorized), strict=False)
    prediction_design = replace(prediction_design, design=with_weighting(prediction_design.design, folds.sample))
    problem, decomposition = build_problem(factorized), factorized.decomposition
    residual = decomposition.to_original_columns(decomposition.residual_combinations[:, 0])
    residual = decomposition.aliased_columns.get(design.outcome.start, residual)
    basis = np.column_stack([decomposition.to_original_columns(decomposition.basis), residual])
    visit = partial(_add_held_out_gram, prediction_design, basis, folds.find_codes, fold)
    sums = folds.sample.reduce_blocks(visit, design.block_width + basis.shape[1], basis.shape[1] ** 2)
    coordinates = problem.training.copy()
    coordinates[-1, -1] = 1  # Here the residual is not normalized, since it may be zero on the training rows alone.
    held_out = _compute_square_root(sums["gram"]) @ coordinates if sums.get("count", 0) else None
    counts = sums.get("count", 0.0), sums.get("weight", 0.0), sums.get("dropped", Counter())
    return _Fold(replace(problem, held_out=held_out), *counts)


def _add_held_out_gram(
    prediction_design: PredictionDesign,
    basis: Floats,
    find_codes: Callable[[RowView], np.ndarray],
    fold: int,
    rows: RowView,
    sums: Accumulator,
) -> None:
    if held_out := build_held_out_matrix(prediction_design, rows.filter(find_codes(rows) == fold), sums):
        columns = held_out[0].multiply(basis) * np.sqrt(held_out[1])
        sums.add("gram", columns @ columns.T)


def _compute_square_root(gram: Floats) -> Floats:
    """Return a square matrix with the cross-products `gram`, which may be singular."""
    norms = np.sqrt(gram.diagonal().clip(0))
    scales = np.reciprocal(np.where(norms > 0, norms, np.inf))
    eigenvalues, eigenvectors = np.linalg.eigh((gram * scales * scales[:, None]).clip(-1, 1))
    return np.sqrt(eigenvalues.clip(0))[:, None] * eigenvectors.T * norms
