"""The pairs bootstrap. A draw weights each unit by its frequency, so it is a weighted sum of cross-products."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from math import comb

import numpy as np
from numpy.random import Generator

from paribus.arrays import Floats
from paribus.inference.resampling import random_draws, samples
from paribus.inference.resampling.plan import ResamplingPlan
from paribus.inference.resampling.random_draws import ProgressCallback, Tiles
from paribus.models.solution import LeastSquaresSolution
from paribus.models.stages import count_control_columns
from paribus.numerics.batched_linalg import compute_pseudo_inverses
from paribus.numerics.fixed_effects.dummies import expand_dummies
from paribus.numerics.fixed_effects.solver import FixedEffectSolver
from paribus.numerics.matrix import compute_gram
from paribus.numerics.scatter_gather import sum_block_by_level
from paribus.runtime.threads import map_parallel, raise_if_cancelled

_OPERATION_NAME = "The pairs bootstrap"
# Past these sizes, tabulating every unit's cross-products costs too much memory for the time that it saves.
_MAX_TABLE_VALUES, _MAX_ROW_COLUMNS = 2**26, 40
_MAX_STACK_VALUES = 2**21
# A term is not estimable in a draw if its relative component in the draw's null space exceeds this.
_ESTIMABILITY_TOLERANCE = 1e-7

# Maps a batch of frequencies to its (draws, k) deviations.
type BatchSolver = Callable[[Tiles, ProgressCallback], Floats]


@dataclass(frozen=True, eq=False)
class _NormalEquations:
    """The map from a draw's cross-products to its coefficients.

    Attributes
    ----------
    combinations : (E, p)
        Orthonormal instruments (in OLS, the regressors), then any first-stage residuals, then the residual.
    regressors : (p, k) or None
        In 2SLS, the combinations of those columns that give ``X @ r_inverse``.
    """

    combinations: Floats
    instrument_count: int
    regressors: Floats | None
    r_inverse: Floats

    def solve(self, grams: Floats) -> Floats:
        """Return (draws, k) deviations from (draws, d + p, d + p) cross-products, in which d dummies come first."""
        d = grams.shape[1] - self.combinations.shape[1]
        r = d + self.instrument_count
        matrices, right_sides = grams[:, :r, :r], grams[:, :r, -1:]
        if self.regressors is not None:
            moments = np.concatenate([grams[:, :r, :d], grams[:, :r, d:] @ self.regressors], axis=2)
            first_stage = compute_pseudo_inverses(matrices)[0] @ moments
            matrices, right_sides = first_stage.mT @ moments, first_stage.mT @ right_sides
        inverses, singular, null_vectors = compute_pseudo_inverses(matrices)
        deviations = np.einsum("bij,bj->bi", inverses[:, d:], right_sides[:, :, 0]) @ self.r_inverse.T
        if len(singular):
            null_components = np.linalg.norm(self.r_inverse @ null_vectors[:, d:], axis=2)
            non_estimable = null_components > _ESTIMABILITY_TOLERANCE * np.linalg.norm(self.r_inverse, axis=1)
            deviations[singular] = np.where(non_estimable, np.nan, deviations[singular])
        return deviations


def _build_normal_equations(solution: LeastSquaresSolution) -> _NormalEquations:
    r_inverse, design, decomposition = solution.r_inverse, solution.design, solution.decomposition
    if not design.endogenous:
        return _NormalEquations(samples.build_fit_combinations(solution), len(r_inverse), None, r_inverse)
    column_indices = solution.column_indices
    is_endogenous = np.isin(column_indices, decomposition.targets) & (column_indices != design.constant_index)
    targets = [decomposition.targets.index(index) for index in column_indices[is_endogenous]]
    control_count, rank = count_control_columns(design, decomposition), len(decomposition.independent_columns)
    regressors = np.zeros((rank + len(targets) + 1, len(r_inverse)))
    regressors[:control_count, :control_count] = np.eye(control_count)
    regressors[control_count:rank] = decomposition.coordinates[control_count:, targets] @ r_inverse[is_endogenous]
    regressors[rank:-1] = r_inverse[is_endogenous]
    combinations = np.column_stack(
        [decomposition.basis, decomposition.residual_combinations[:, targets], solution.operator.residual_combination]
    )
    return _NormalEquations(combinations, rank, regressors, r_inverse)


def draw_pairs_deviations(plan: ResamplingPlan, draw_count: int, seed: int) -> tuple[Floats, tuple[str, ...]]:
    """Return each draw's coefficients minus the fit's, as a (draw_count, k) array, and any notes."""
    equations, unit_count = _build_normal_equations(plan.solution), plan.unit_count
    counts: Floats | None = None
    notes: tuple[str, ...] = ()
    if (solve := _build_cluster_solver(equations, plan)) is None:
        sample = samples.materialize_sample(plan, equations.combinations, _OPERATION_NAME)
        if plan.grouping is None:
            sample = expand_small_counts(sample, unit_count)
            unit_count, counts = sample.row_count, sample.counts
        solve, notes = _build_row_solver(equations, plan, sample), sample.notes

    def compute_batch(rng: Generator, batch: range, advance: ProgressCallback) -> Floats:
        return solve(random_draws.draw_frequencies(rng, len(batch), unit_count, counts), advance)

    batch_size = random_draws.choose_batch_size(unit_count)
    return random_draws.run_batches(compute_batch, draw_count, batch_size, seed, "Bootstrap"), notes


def expand_small_counts(sample: samples.MaterializedSample, observation_count: int) -> samples.MaterializedSample:
    """Expanded rows give the same draws as the repeated data. Large counts stay, to be drawn from a multinomial."""
    return sample.expand_counts(_OPERATION_NAME) if observation_count <= max(2 * sample.row_count, 2**16) else sample


def _build_cluster_solver(equations: _NormalEquations, plan: ResamplingPlan) -> BatchSolver | None:
    """Return a solver on a table of each cluster's cross-products, or None if the table would be too large."""
    p, dummy_count, dummy_sums = equations.combinations.shape[1], 0, []
    if plan.grouping is None or comb(p + 1, 2) * plan.unit_count > _MAX_TABLE_VALUES:
        return None
    if not all(plan.is_effect_nested):
        summary = samples.summarize_crossed_effects(plan, equations.combinations)
        if summary is None or comb(p + len(summary[0]) + 1, 2) * plan.unit_count > _MAX_TABLE_VALUES:
            return None
        dummies, columns, codes = summary
        dummy_count, triangle_rows = len(dummies), _iter_triangle_rows(np.vstack([dummies, columns]))
        dummy_sums = [
            sum_block_by_level(codes, plan.unit_count, products) for products in islice(triangle_rows, dummy_count)
        ]
    sums = samples.sum_by_cluster(plan, equations.combinations, _iter_products, comb(p + 1, 2))
    table = np.concatenate([*dummy_sums, sums]) if dummy_sums else sums
    return partial(_solve_from_sums, equations, dummy_count + p, lambda tile: table[:, tile])


def _build_row_solver(
    equations: _NormalEquations, plan: ResamplingPlan, sample: samples.MaterializedSample
) -> BatchSolver:
    max_dummies, dummies = _MAX_ROW_COLUMNS - len(sample.columns), None
    if sample.codes is None and max_dummies >= 0:
        dummies = expand_dummies(sample.effects, (), sample.sqrt_weights, max_dummies)
    if dummies is None:
        return partial(_solve_each_draw, equations, sample, not all(plan.is_effect_nested))
    columns = np.vstack([dummies, sample.columns]) if len(dummies) else sample.columns
    columns = columns if sample.counts is None else columns / np.sqrt(sample.counts)
    return partial(_solve_from_sums, equations, len(columns), lambda tile: _stack_products(columns[:, tile]))


def _iter_triangle_rows(columns: Floats) -> Iterator[Floats]:
    """Yield the upper triangle of each observation's outer product, one row of the triangle at a time."""
    return (columns[j:] * columns[j] for j in range(len(columns)))


def _stack_products(columns: Floats) -> Floats:
    return np.concatenate(list(_iter_triangle_rows(columns)))


def _iter_products(columns: Floats) -> Iterator[Floats]:
    return (first * second for j, first in enumerate(columns) for second in columns[j:])


def _solve_from_sums(
    equations: _NormalEquations,
    width: int,
    get_products: Callable[[slice], Floats],
    tiles: Tiles,
    advance: ProgressCallback,
) -> Floats:
    indices = np.zeros((width, width), np.intp)
    indices[np.tri(width, dtype=bool).T] = np.arange(comb(width + 1, 2))
    indices = np.maximum(indices, indices.T)
    chunks = [tiles]
    if width > _MAX_ROW_COLUMNS:  # A whole batch of wide matrices would not fit in memory.
        all_tiles, step = list(tiles), max(_MAX_STACK_VALUES // width**2, 1)
        starts = range(0, len(all_tiles[0][1]), step)
        chunks = [iter([(tile, values[start : start + step]) for tile, values in all_tiles]) for start in starts]

    def solve_chunk(chunk: Tiles) -> Floats:
        deviations = equations.solve(random_draws.compute_weighted_sums(chunk, get_products).take(indices, axis=1))
        advance(len(deviations))
        return deviations

    return np.concatenate(map_parallel(solve_chunk, chunks))


def _solve_each_draw(
    equations: _NormalEquations,
    sample: samples.MaterializedSample,
    has_crossed_effects: bool,
    tiles: Tiles,
    advance: ProgressCallback,
) -> Floats:
    """Solve each draw on the rows that it selects. If any effect crosses the units, all effects are absorbed again."""
    unit_frequencies = np.hstack([values.astype(np.min_scalar_type(int(values.max()))) for _, values in tiles])
    counts = sample.counts if sample.codes is None else None

    def solve_draw(frequencies: np.ndarray) -> Floats:
        raise_if_cancelled()
        frequencies = frequencies if sample.codes is None else frequencies.take(sample.codes)
        rows = np.flatnonzero(frequencies > 0)
        scale = np.sqrt(frequencies.take(rows) / (1.0 if counts is None else counts[rows]))
        columns = sample.columns.take(rows, axis=1) * scale
        if has_crossed_effects:
            effects = [effect.take(rows) for effect in sample.effects]
            FixedEffectSolver.from_effects(effects, sample.sqrt_weights[rows] * scale).residualize_columns(columns)
        advance(1)
        return equations.solve(compute_gram(columns)[None])

    return np.concatenate(map_parallel(solve_draw, list(unit_frequencies)))
