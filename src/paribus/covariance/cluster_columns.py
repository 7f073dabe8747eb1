"""The columns on which a cluster's block of the hat matrix depends.

Z is an orthonormal basis of the whole design: the regressors, then the absorbed effects. Effects nested in the
clusters can be left out of it, since within each cluster everything else is already orthogonal to them.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from paribus.arrays import Codes, Floats
from paribus.covariance.cluster_hat import SparseColumns
from paribus.covariance.score_model import ResidualBlock, ScoreModel
from paribus.design.matrix.design import FixedEffectProjection
from paribus.design.sample.cell_table import CellTable
from paribus.design.sample.levels import Grouping
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.factorization import Factorization, is_nested
from paribus.numerics.fixed_effects.leverage import (
    EffectLeverage,
    EffectLocations,
    build_effect_leverage,
    count_remaining_levels,
)
from paribus.numerics.matrix import BlockMatrix, SparseDummies


@dataclass(frozen=True, eq=False, slots=True)
class RowBatch:
    """The inputs of `ColumnBuilder.build` for some rows, in a form that can be concatenated and indexed."""

    matrix: BlockMatrix
    residuals: Floats
    weights: Floats | None
    counts: Floats | None
    located: EffectLocations

    def take(self, rows: np.ndarray | slice) -> RowBatch:
        def select(values: np.ndarray | None) -> np.ndarray | None:
            return None if values is None else values[rows]

        if isinstance(rows, slice):
            dummies = tuple(
                SparseDummies(part.width, part.index[rows], select(part.values)) for part in self.matrix.dummies
            )
            matrix = BlockMatrix(self.matrix.dense[:, rows], dummies)
        else:
            matrix = self.matrix.take(rows)
        located = [(codes[rows], [*map(select, values)]) for codes, values in self.located]
        return RowBatch(matrix, self.residuals[rows], select(self.weights), select(self.counts), located)


def concatenate_batches(batches: list[RowBatch]) -> RowBatch:
    def join(arrays: tuple | list) -> np.ndarray | None:
        return None if arrays[0] is None else np.concatenate(arrays, axis=-1)

    dummies = tuple(
        SparseDummies(
            parts[0].width, np.concatenate([part.index for part in parts]), join([part.values for part in parts])
        )
        for parts in zip(*(batch.matrix.dummies for batch in batches))
    )
    located = [
        (np.concatenate([codes for codes, _ in parts]), [*map(join, zip(*(values for _, values in parts)))])
        for parts in zip(*(batch.located for batch in batches))
    ]
    return RowBatch(
        BlockMatrix(np.hstack([batch.matrix.dense for batch in batches]), dummies),
        np.concatenate([batch.residuals for batch in batches]),
        join([batch.weights for batch in batches]),
        join([batch.counts for batch in batches]),
        located,
    )


@dataclass(frozen=True, eq=False)
class ColumnPlan:
    """Which fixed effects the columns include. It is cheap to compute, so that limits are checked first.

    Attributes
    ----------
    k : int
        The number of coefficients.
    other_width : int
        The number of levels in Z of the effects other than the largest: all of them, or zero.
    crossed_width : int
        The number of columns in Z of the largest effect: all of them, or zero if it is nested in the clusters.
    oblique : bool
        If True, the columns are [Z, WZ, N, WN, e] on unweighted rows. Otherwise they are sqrt(W) [Z, e].
    slots : (levels,) or None
        Each level's index within its cluster, for N: a nested largest effect whose weights vary within a level.
    nested_width : int
        The number of columns of N.
    sparse_width : int
        Replaces `crossed_width` when those columns are kept apart, as `SparseColumns`.
    """

    k: int
    other_width: int = 0
    crossed_width: int = 0
    oblique: bool = False
    slots: Codes | None = None
    nested_width: int = 0
    sparse_width: int = 0

    @property
    def width(self) -> int:
        return (self.k + self.other_width + self.crossed_width + self.nested_width) * (1 + self.oblique) + 1


def build_column_plan(model: ScoreModel, cells: CellTable, clusters: Factorization, oblique: bool) -> ColumnPlan:
    solver, k = model.effect_solver, model.coefficient_count
    if solver is None:
        return ColumnPlan(k, oblique=oblique)
    effects = [solver.components[j].effect for j in solver.solved_components]
    factorizations = {i: cells.get_groups(model.design.formula.effects[i].key)[1] for i in effects}
    nested = {i: is_nested(levels, clusters) for i, levels in factorizations.items()}
    largest, components = factorizations[effects[0]], len(solver.eliminated_components)
    projection = model.design.projections[effects[0]]
    if not nested[effects[0]]:
        return ColumnPlan(k, count_remaining_levels(solver), largest.level_count * components, oblique)
    if not oblique:
        return ColumnPlan(k, 0 if all(nested.values()) else count_remaining_levels(solver))
    if not _has_varying_weights(model, projection.grouping):
        return ColumnPlan(k, count_remaining_levels(solver), 0, oblique)
    # On a scan this cell table may order the levels differently from the fit's.
    level_clusters = np.empty(largest.level_count, np.int32)
    grouping = cells.get_groups(projection.grouping.key)[0]
    indices = slice(None) if grouping is projection.grouping else projection.grouping.find(grouping.get_level_values())
    level_clusters[indices] = clusters.codes[largest.first_rows]
    order, slots = np.argsort(level_clusters, kind="stable"), np.empty(largest.level_count, np.int32)
    slots[order] = np.arange(largest.level_count) - np.searchsorted(level_clusters[order], level_clusters[order])
    return ColumnPlan(k, count_remaining_levels(solver), 0, oblique, slots, (int(slots.max()) + 1) * components)


def _has_varying_weights(model: ScoreModel, grouping: Grouping) -> bool:
    rows, weights, squares = model.reduce_blocks(partial(_add_weights, grouping), 3 * grouping.level_count)["weights"].T
    return bool((rows * squares > weights**2 * (1 + 1e-14 * np.sqrt(rows))).any())


def _add_weights(grouping: Grouping, block: ResidualBlock, sums: Accumulator) -> None:
    assert block.weights is not None
    weights = block.weights if block.counts is None else block.weights / block.counts
    powers = BlockMatrix(np.stack([np.ones(len(weights)), weights, weights**2]))
    sums.add_by_level("weights", block.get_codes(grouping), grouping.level_count, powers, block.counts)


@dataclass(frozen=True, eq=False)
class ColumnBuilder:
    """Builds the columns of `plan` for any rows. Z has `rank` columns, of which the first k are Q."""

    plan: ColumnPlan
    basis: Floats
    projections: tuple[FixedEffectProjection, ...]
    effects: EffectLeverage | None

    @property
    def rank(self) -> int:
        other_width = self.effects.inverse_factor.shape[1] if self.effects and self.plan.other_width else 0
        return self.plan.k + other_width + self.plan.crossed_width

    @property
    def width(self) -> int:
        return (self.rank + self.plan.nested_width) * (1 + self.plan.oblique) + 1

    def read_block(self, block: ResidualBlock) -> RowBatch:
        located = [projection.locate(block.rows) for projection in self.projections] if self.effects else []
        return RowBatch(block.matrix, block.residuals, block.weights, block.counts, located)

    def build(self, batch: RowBatch) -> Floats:
        """Return the columns as an array of shape (width, n)."""
        plan, p = self.plan, self.rank
        out = np.empty((self.width, len(batch.residuals)))
        if batch.matrix.dummies:
            out[: plan.k] = batch.matrix.multiply(self.basis)
        else:
            np.matmul(self.basis.T, batch.matrix.dense, out=out[: plan.k])
        out[-1] = batch.residuals
        if self.effects and plan.other_width:
            self.effects.fill_orthonormal(batch.located, out[plan.k : p - plan.crossed_width])
        if plan.crossed_width:
            self._fill_largest(batch, None, out[p - plan.crossed_width : p])
        if plan.oblique and batch.weights is not None:
            weights = batch.weights if batch.counts is None else batch.weights / batch.counts
            np.multiply(out[:p], weights, out=out[p : 2 * p])
            if plan.nested_width:
                nested, weighted = np.split(out[2 * p : -1], 2)
                self._fill_largest(batch, plan.slots, nested)
                np.multiply(nested, weights, out=weighted)
        if (multipliers := batch.counts if plan.oblique else batch.weights) is not None:
            out *= np.sqrt(multipliers)
        return out

    def build_sparse(self, batch: RowBatch, cluster_count: int) -> SparseColumns | None:
        """Return the sparse columns, if the plan has any, for the rows of `cluster_count` clusters of equal size."""
        if not self.plan.sparse_width:
            return None
        groups, values = self._normalize_largest(batch)
        if batch.weights is not None:
            values *= np.sqrt(batch.weights)
        levels = groups.reshape(cluster_count, -1)
        return SparseColumns(self.plan.sparse_width // len(values), levels, values.T.reshape(*levels.shape, -1))

    def _normalize_largest(self, batch: RowBatch) -> tuple[Codes, Floats]:
        assert self.effects is not None
        groups, loadings = self.effects.get_eliminated_entries(batch.located)
        return groups, loadings * np.sqrt(self.effects.inverse_norms[:, groups])

    def _fill_largest(self, batch: RowBatch, slots: Codes | None, out: Floats) -> None:
        groups, loadings = self._normalize_largest(batch)
        indices, rows = groups if slots is None else slots[groups], np.arange(len(groups))
        out[:] = 0
        for part, values in zip(np.split(out, len(loadings)), loadings):
            part[indices, rows] = values


def make_column_builder(model: ScoreModel, plan: ColumnPlan) -> ColumnBuilder:
    solver = model.effect_solver
    has_effects = plan.other_width or plan.crossed_width or plan.nested_width or plan.sparse_width
    effects = build_effect_leverage(solver) if solver and has_effects else None
    return ColumnBuilder(plan, model.operator.basis, model.design.projections, effects)
