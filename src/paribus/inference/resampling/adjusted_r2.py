"""Adjusted R-squared in each draw of a pairs bootstrap. The draws are made again from the seed, on request."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from paribus.arrays import Floats, Integers
from paribus.covariance.score_model import ResidualBlock
from paribus.inference.resampling import random_draws, samples
from paribus.inference.resampling.pairs import expand_small_counts
from paribus.inference.resampling.plan import ResamplingPlan
from paribus.numerics.fixed_effects.components import Effect
from paribus.numerics.fixed_effects.solver import FixedEffectSolver
from paribus.numerics.matrix import compute_gram
from paribus.runtime.threads import raise_if_cancelled

OPERATION_NAME = "The bootstrap of adjusted R-squared"
# The regressors are orthonormal in the fit, so an eigenvalue below this is a direction that the draw lacks.
_RANK_TOLERANCE = 1e-10


def draw_adjusted_r2(plan: ResamplingPlan, draw_count: int, seed: int) -> Floats:
    """Return the statistic for each draw that `draw_pairs_deviations` makes, or NaN where it is undefined."""
    combinations = samples.build_fit_combinations(plan.solution)
    sample = samples.materialize_sample(plan, combinations, OPERATION_NAME, _get_outcome)
    unit_count, counts = plan.unit_count, None
    if plan.grouping is None:
        sample = expand_small_counts(sample, unit_count)
        unit_count, counts = sample.row_count, sample.counts

    def compute_batch(rng: Generator, batch: range, _: random_draws.ProgressCallback) -> Floats:
        tiles = random_draws.draw_frequencies(rng, len(batch), unit_count, counts)
        frequencies = np.hstack([values.astype(np.min_scalar_type(int(values.max()))) for _, values in tiles])
        return np.array([_compute_adjusted_r2(plan, *_build_draw(plan, sample, draw)) for draw in frequencies])

    return random_draws.run_batches(
        compute_batch, draw_count, random_draws.choose_batch_size(unit_count), seed, "Bootstrap"
    )


def _get_outcome(block: ResidualBlock) -> tuple[Floats]:
    return (block.evaluate_outcome(),)


def _build_draw(
    plan: ResamplingPlan, sample: samples.MaterializedSample, frequencies: np.ndarray
) -> tuple[samples.MaterializedSample, float]:
    """Return a draw's rows and its number of observations. Each copy of a cluster has its own nested effects."""
    raise_if_cancelled()
    if sample.codes is None:
        rows = np.flatnonzero(frequencies)
        draw, counts = sample.take(rows), frequencies[rows].astype(np.float64)
        scale = np.sqrt(counts if draw.counts is None else counts / draw.counts)
        return replace(draw, columns=draw.columns * scale, sqrt_weights=draw.sqrt_weights * scale), counts.sum()
    repeats = frequencies[sample.codes].astype(np.intp)
    rows = np.arange(sample.row_count).repeat(repeats)
    draw, copy_indices = sample.take(rows), np.arange(len(rows)) - (repeats.cumsum() - repeats)[rows]
    effects = tuple(
        _separate_copies(effect, copy_indices) if is_nested else effect
        for effect, is_nested in zip(draw.effects, plan.is_effect_nested)
    )
    return replace(draw, effects=effects), len(rows) if draw.counts is None else draw.counts.sum()


def _separate_copies(effect: Effect, copy_indices: Integers) -> Effect:
    levels, codes = np.unique(copy_indices * effect.level_count + effect.codes, return_inverse=True)
    return Effect(codes.astype(np.int32), len(levels), effect.slopes)


def _compute_adjusted_r2(plan: ResamplingPlan, draw: samples.MaterializedSample, observation_count: float) -> float:
    columns, outcome, weights, rank = draw.columns, draw.extra_arrays[0], draw.sqrt_weights**2, 0
    if draw.effects:
        solver = FixedEffectSolver.from_effects(draw.effects, draw.sqrt_weights)
        solver.residualize_columns(columns)
        rank = solver.rank
    gram = compute_gram(columns)
    eigenvalues, eigenvectors = np.linalg.eigh(gram[:-1, :-1])
    is_spanned = eigenvalues > _RANK_TOLERANCE
    rss = gram[-1, -1] - np.sum((gram[-1, :-1] @ eigenvectors[:, is_spanned]) ** 2 / eigenvalues[is_spanned])
    has_constant, df_resid = plan.solution.has_constant, observation_count - rank - is_spanned.sum()
    deviations = outcome - np.average(outcome, weights=weights) if has_constant else outcome
    if df_resid <= 0 or not (np.ptp(outcome) if has_constant else outcome.any()):
        return np.nan
    return 1 - max(rss, 0) / df_resid / (weights @ deviations**2) * (observation_count - has_constant)
