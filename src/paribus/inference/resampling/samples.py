"""The data that draws are computed from: sums by cluster, or all rows in memory.

`combinations` is an (E, p) matrix that defines p linear combinations of the design's columns.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from paribus.arrays import Codes, Floats
from paribus.covariance.score_model import ResidualBlock
from paribus.design.matrix.design import FixedEffectProjection
from paribus.design.sample.levels import Grouping
from paribus.errors import DataError
from paribus.inference.resampling.plan import ResamplingPlan
from paribus.messages import Argument, Call
from paribus.models.solution import LeastSquaresSolution
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.factorization import split_range
from paribus.numerics.fixed_effects.components import Effect
from paribus.numerics.fixed_effects.dummies import MAX_DUMMIES, can_expand_dummies
from paribus.numerics.fixed_effects.solver import FixedEffectSolver
from paribus.runtime import limits
from paribus.runtime.threads import raise_if_cancelled

_CHUNK_VALUES = 2**21

# Maps a (p, n) block of columns to the (n,) arrays to sum.
type FeatureFunction = Callable[[Floats], Iterable[Floats]]
type ExtraArrayFunction = Callable[[ResidualBlock], tuple[np.ndarray, ...]]


def build_fit_combinations(solution: LeastSquaresSolution) -> Floats:
    """Return the combinations that give the orthonormal regressors and, last, the residual."""
    return np.column_stack([solution.operator.basis, solution.operator.residual_combination])


def sum_by_cluster(plan: ResamplingPlan, combinations: Floats, features: FeatureFunction, feature_count: int) -> Floats:
    """Return the (feature_count, clusters) weighted sums of `features`, in `plan.cluster_order`."""
    assert plan.grouping is not None
    sums = _sum_by_group(plan.grouping, plan.solution, combinations, features, feature_count)
    for row in sums:  # In place, because the table can be hundreds of megabytes.
        row[:] = row[plan.cluster_order]
    return sums


def _sum_by_group(
    grouping: Grouping, solution: LeastSquaresSolution, combinations: Floats, features: FeatureFunction, width: int
) -> Floats:
    visit = partial(_accumulate_sums, grouping, combinations, features, width)
    return solution.reduce_blocks(visit, width * grouping.level_count)["sums"]


def _accumulate_sums(
    grouping: Grouping,
    combinations: Floats,
    features: FeatureFunction,
    width: int,
    block: ResidualBlock,
    accumulator: Accumulator,
) -> None:
    codes, table = block.get_codes(grouping), accumulator.get_array("sums", width, grouping.level_count)
    # A block that stores a large factor as codes has too many rows to expand at once.
    chunks = split_range(len(codes), _CHUNK_VALUES // combinations.shape[1])
    for rows in chunks:
        matrix = block.matrix if len(chunks) == 1 else block.matrix.take(np.arange(len(codes))[rows])
        low, high = int(codes[rows].min()), int(codes[rows].max()) + 1
        indices = np.subtract(codes[rows], low, dtype=np.intp)
        for sums, feature in zip(table, features(matrix.multiply(combinations))):
            raise_if_cancelled()
            sums[low:high] += np.bincount(indices, feature if block.weights is None else feature * block.weights[rows])


def summarize_crossed_effects(plan: ResamplingPlan, combinations: Floats) -> tuple[Floats, Floats, Codes] | None:
    """Reduce the effects that cross the clusters to cells, or return None if they have too many levels.

    A cell is the rows that share a cluster, every level and every slope. Effects depend only on its weighted means.

    Returns
    -------
    dummies : (d, cells)
        The crossed effects, as orthonormal rows.
    columns : (p, cells)
        The means of the combinations, times the square root of each cell's weight.
    codes : (cells,)
        Each cell's index in `plan.cluster_order`.
    """
    solution, cells = plan.solution, plan.cells
    assert cells is not None and plan.grouping is not None
    key = tuple(dict.fromkeys((*plan.grouping.key, *solution.sample.specification.effect_variables)))
    grouping, factorization = cells.get_groups(key)
    effects, first_rows = [], factorization.first_rows
    for effect in solution.design.formula.effects:
        levels = cells.get_groups(effect.key)[1]
        slopes = tuple(cells.evaluate_numeric(slope)[first_rows] for slope in effect.slopes)
        effects.append(Effect(levels.codes[first_rows], levels.level_count, slopes))
    crossed, nested = plan.split_effects(effects)
    if not can_expand_dummies(crossed, factorization.level_count, MAX_DUMMIES):
        return None
    sums = _sum_by_group(grouping, solution, combinations, _add_constant, combinations.shape[1] + 1)
    sqrt_weights, codes = np.sqrt(sums[0]), cells.get_groups(plan.grouping.key)[1].codes[first_rows]
    dummies = FixedEffectSolver.from_effects(nested, sqrt_weights).build_orthonormal_dummies(crossed)
    return dummies, sums[1:] / sqrt_weights, plan.rank_clusters(codes)


def _add_constant(columns: Floats) -> tuple[Floats, ...]:
    return np.ones(columns.shape[1]), *columns


@dataclass(frozen=True, eq=False)
class MaterializedSample:
    """Every row of a fit, in memory.

    Attributes
    ----------
    columns : (p, n)
        The combinations, multiplied by `sqrt_weights`.
    sqrt_weights : (n,)
        The square root of each row's weight times its count.
    counts : (n,) or None
        Frequency weights.
    codes : (n,) or None
        Each row's index in `ResamplingPlan.cluster_order`.
    """

    columns: Floats
    sqrt_weights: Floats
    counts: Floats | None
    codes: Codes | None
    effects: tuple[Effect, ...]
    extra_arrays: tuple[np.ndarray, ...]
    notes: tuple[str, ...]

    @property
    def row_count(self) -> int:
        return len(self.sqrt_weights)

    def take(self, rows: np.ndarray) -> MaterializedSample:
        counts, codes = (None if values is None else values[rows] for values in (self.counts, self.codes))
        effects = tuple(effect.take(rows) for effect in self.effects)
        extra_arrays = tuple(values[rows] for values in self.extra_arrays)
        columns = self.columns.take(rows, axis=1)
        return MaterializedSample(columns, self.sqrt_weights[rows], counts, codes, effects, extra_arrays, self.notes)

    def build_effect_solver(self) -> FixedEffectSolver:
        """Return a solver for the absorbed effects that threads can share."""
        return FixedEffectSolver.from_effects(self.effects, self.sqrt_weights).prepare_for_threads()

    def expand_counts(self, operation_name: str) -> MaterializedSample:
        """Return the sample with each row repeated by its count."""
        if self.counts is None:
            return self
        max_rows = limits.MAX_RESAMPLED_VALUES // (2 * len(self.columns) + 8)
        if self.counts.sum() > max_rows:
            raise DataError(
                f"{operation_name} must expand the counts to {self.counts.sum():,.0f} observations, "
                f"over the limit of {max_rows:,} for this model.",
                t"Use {Call('bootstrap')} with {Argument('method', 'pairs')}, which takes any counts.",
            )
        scale = self.counts**-0.5
        uncounted = replace(self, columns=self.columns * scale, sqrt_weights=self.sqrt_weights * scale, counts=None)
        return uncounted.take(np.arange(self.row_count).repeat(np.rint(self.counts).astype(np.intp)))


def materialize_sample(
    plan: ResamplingPlan, combinations: Floats, operation_name: str, get_extra_arrays: ExtraArrayFunction | None = None
) -> MaterializedSample:
    solution = plan.solution
    projections, row_count = solution.design.projections, solution.sample.statistics.row_count
    if row_count * combinations.shape[1] > limits.MAX_RESAMPLED_VALUES:
        raise DataError(
            f"{operation_name} needs {combinations.shape[1]:,} columns of {row_count:,} rows at once, "
            f"over the limit of {limits.MAX_RESAMPLED_VALUES:,} values.",
            "Absorb any large factor, or bootstrap by cluster, which keeps no rows.",
        )
    extract = partial(_extract_arrays, combinations, plan.grouping, projections, get_extra_arrays)
    arrays = iter(solution.collect(extract, operation_name))
    columns, sqrt_weights = next(arrays), next(arrays)
    counts = None if solution.design.weighting.counts is None else next(arrays)
    codes = None if plan.grouping is None else plan.rank_clusters(next(arrays))
    effects = tuple(
        Effect(next(arrays), projection.grouping.level_count, tuple(next(arrays) for _ in projection.slopes))
        for projection in projections
    )
    note = f"{operation_name} needs all rows at once, so {len(sqrt_weights):,} rows were loaded into memory."
    notes = () if solution.sample.in_memory else (note,)
    return MaterializedSample(columns, sqrt_weights, counts, codes, effects, tuple(arrays), notes)


def _extract_arrays(
    combinations: Floats,
    grouping: Grouping | None,
    projections: tuple[FixedEffectProjection, ...],
    get_extra_arrays: ExtraArrayFunction | None,
    block: ResidualBlock,
) -> tuple[np.ndarray, ...]:
    sqrt_weights = np.ones(len(block.residuals)) if block.weights is None else np.sqrt(block.weights)
    columns = block.matrix.multiply(combinations)
    columns *= sqrt_weights
    arrays = [columns, sqrt_weights, block.counts, None if grouping is None else block.get_codes(grouping)]
    for projection in projections:
        arrays += [block.get_codes(projection.grouping), *map(block.rows.evaluate_numeric, projection.slopes)]
    return (*(array for array in arrays if array is not None), *(get_extra_arrays(block) if get_extra_arrays else ()))
