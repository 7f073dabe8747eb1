"""Reduce each cluster to at most `width` rows that have the same cross-products as its observations.

A large cluster is reduced to a factor of its Gram matrix. The rows of small clusters are gathered as they are, and so
are those of any cluster when some columns are sparse.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import pairwise

import numpy as np

from paribus.arrays import Codes, Floats, Integers, Mask
from paribus.covariance.cluster_columns import (
    ColumnBuilder,
    ColumnPlan,
    RowBatch,
    build_column_plan,
    concatenate_batches,
)
from paribus.covariance.cluster_hat import SparseColumns
from paribus.covariance.covariance import Covariance
from paribus.covariance.sandwich import format_cluster_label, get_cluster_cells
from paribus.covariance.score_model import ResidualBlock, ScoreModel
from paribus.covariance.scores import accumulate_scores
from paribus.covariance.specification import CovarianceSpecification
from paribus.data.sources.source import check_loadable
from paribus.design.sample.cell_table import CellTable
from paribus.design.sample.levels import Grouping
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.batched_linalg import compute_gram_factors
from paribus.numerics.factorization import Factorization, split_range
from paribus.runtime import limits
from paribus.runtime.jit import kernel
from paribus.runtime.threads import map_parallel, raise_if_cancelled

_TABLE_VALUES = 2**25
_BATCH_VALUES = 2**17
_MAX_KERNEL_WIDTH = 20
_MIN_SPARSE_WIDTH = 64


@dataclass(frozen=True, eq=False)
class Clusters:
    """One clustering of a sample. `group_counts` and `notes` are passed on to its `Covariance`.

    If `selected` (G,) is given, only those clusters are processed, and `row_count` counts only their rows.
    """

    cells: CellTable
    grouping: Grouping
    factorization: Factorization
    group_counts: dict[str, int]
    notes: tuple[str, ...]
    row_count: int
    selected: Mask | None = None

    @property
    def size(self) -> int:
        return self.grouping.level_count

    def select(self, selected: Mask) -> Clusters:
        return replace(self, row_count=round(self.estimate_sizes()[selected].sum()), selected=selected)

    def estimate_sizes(self) -> Floats:
        """Return the approximate number of rows (G,) in each cluster."""
        sizes: np.ndarray = self.factorization.counts
        if self.cells.cell_count != self.row_count:
            sizes = np.bincount(self.factorization.codes, self.cells.counts)
        sizes = sizes if self.selected is None else sizes * self.selected
        return sizes * (self.row_count / sizes.sum())

    def estimate_depths(self, plan: ColumnPlan) -> Floats:
        """Return the approximate number of rows (G,) that each cluster is reduced to."""
        return self.estimate_sizes() if plan.sparse_width else np.minimum(self.estimate_sizes(), plan.width)

    def estimate_flop_count(self, plan: ColumnPlan) -> float:
        """Return the approximate cost of `plan`, or infinity if its fixed effects are too large to expand."""
        if max(plan.other_width + plan.crossed_width, plan.nested_width) > limits.MAX_DENSE_LEVELS:
            return np.inf
        depths = self.estimate_depths(plan)
        if plan.sparse_width:
            # A Krylov subspace has a few dozen dimensions for each term.
            dimensions = np.minimum(depths, 32 * max(plan.k, 4))
            cluster_flops = depths * (plan.width + dimensions) * (dimensions + 100) + 20 * dimensions**3
            return float(cluster_flops.sum() + plan.other_width**3)
        mean_depth = depths @ depths / depths.sum()
        return float(self.row_count * plan.width * (mean_depth + 100) + 20 * (depths**3).sum() + plan.other_width**3)

    def choose_column_plan(self, model: ScoreModel, oblique: bool) -> ColumnPlan:
        """Return the plan of the columns, with a large crossed effect kept sparse where that is cheaper."""
        plan = build_column_plan(model, self.cells, self.factorization, oblique)
        if oblique or plan.crossed_width < _MIN_SPARSE_WIDTH:
            return plan
        # The sparse form needs all rows in memory, and the dense columns of a whole cluster at once.
        if not model.sample.in_memory and self.can_tabulate(plan.width, in_memory=False):
            return plan
        sparse_plan = replace(plan, crossed_width=0, sparse_width=plan.crossed_width)
        if self.estimate_sizes().max() * (sparse_plan.width + 32 * plan.k) > _TABLE_VALUES:
            return plan
        return min(plan, sparse_plan, key=self.estimate_flop_count)

    def can_tabulate(self, width: int, in_memory: bool) -> bool:
        """Return whether a table of each cluster's Gram matrix is smaller than the rows, and fits in memory."""
        return self.size * width <= self.row_count and self.size * width**2 <= _TABLE_VALUES * (1 if in_memory else 2)

    def build_covariance(
        self, model: ScoreModel, specification: CovarianceSpecification, matrix: Floats, hat_gram: Floats | None
    ) -> Covariance:
        """Return a one-way clustered covariance with G - 1 degrees of freedom."""
        label, counts = format_cluster_label(specification, self.group_counts), self.group_counts
        return Covariance(specification, label, matrix, self.size - 1, model.dispersion, counts, hat_gram, self.notes)


def build_clusters(model: ScoreModel, specification: CovarianceSpecification) -> Clusters:
    cells, group_counts, notes = get_cluster_cells(model, specification)
    grouping, factorization = cells.get_groups(specification.clusters[0])
    return Clusters(cells, grouping, factorization, group_counts, notes, model.sample.statistics.row_count)


def map_cluster_batches[S](
    model: ScoreModel,
    clusters: Clusters,
    columns: ColumnBuilder,
    function: Callable[[Integers, Floats, SparseColumns | None], S],
) -> tuple[list[S], Floats | None]:
    """Apply `function` to the codes (b,), rows (b, d, width) and sparse columns of each batch of clusters.

    Also return the Gram matrix of the observations with leverage one, as `accumulate_scores` does.
    """
    count, width, sample = clusters.size, columns.width, model.sample
    if clusters.selected is None and not columns.plan.sparse_width and clusters.can_tabulate(width, sample.in_memory):
        visit = partial(_add_products, columns, clusters.grouping)
        sums, unit_leverage_gram = accumulate_scores(model, visit, count * width**2)
        codes, table = np.arange(count), sums["products"]
        batches = split_range(count, max(_BATCH_VALUES // width**2, 1))
        return map_parallel(
            lambda batch: function(codes[batch], compute_gram_factors(table[batch]), None), batches
        ), unit_leverage_gram
    if not sample.in_memory:
        size = 16 * clusters.row_count * (model.design.block_width + 4)
        check_loadable(size, f"Computing leverage in {count:,} clusters, which 'cr1' does not need,")
    sums, unit_leverage_gram = accumulate_scores(
        model, partial(_store_rows, columns, clusters.grouping, clusters.selected)
    )
    all_rows, row_codes = concatenate_batches(sums["batches"]), np.concatenate(sums["codes"])
    del sums
    groups = _group_by_size(row_codes, width)
    results = map_parallel(lambda group: function(group[0], *_gather_rows(columns, all_rows, group[1])), groups)
    return results, unit_leverage_gram


def _store_rows(
    columns: ColumnBuilder, grouping: Grouping, selected: Mask | None, block: ResidualBlock, sums: Accumulator
) -> None:
    batch, codes = columns.read_block(block), block.get_codes(grouping)
    if selected is not None:
        if not len(rows := np.flatnonzero(selected[codes])):
            return
        batch, codes = batch.take(rows), codes[rows]
    sums.add("batches", [batch])
    sums.add("codes", [codes])


def _group_by_size(codes: Codes, width: int) -> list[tuple[Integers, Integers]]:
    """Return batches of clusters of equal size: their codes (b,) and their row indices (b, size)."""
    sizes, order = np.bincount(codes), np.argsort(codes, kind="stable")
    starts, by_size = np.cumsum(sizes) - sizes, np.argsort(sizes, kind="stable")
    by_size = by_size[sizes[by_size] > 0]
    batches = []
    for same_size in np.split(by_size, np.flatnonzero(np.diff(sizes[by_size])) + 1):
        size = int(sizes[same_size[0]])
        for batch in split_range(len(same_size), max(_BATCH_VALUES // (size * width), 1)):
            batches.append((same_size[batch], order[starts[same_size[batch], None] + np.arange(size)]))
    return batches


def _gather_rows(columns: ColumnBuilder, all_rows: RowBatch, indices: Integers) -> tuple[Floats, SparseColumns | None]:
    def build_rows(batch: RowBatch) -> Floats:
        return np.ascontiguousarray(columns.build(batch).T).reshape(len(indices), -1, width)

    size, width = indices.shape[1], columns.width
    if size <= width or columns.plan.sparse_width:
        batch = all_rows.take(indices.ravel())
        return build_rows(batch), columns.build_sparse(batch, len(indices))
    ranges = split_range(size, max(_BATCH_VALUES // width, width))
    parts = (build_rows(all_rows.take(indices[:, part].ravel())) for part in ranges)
    return compute_gram_factors(reduce(np.add, (part.mT @ part for part in parts))), None


def _add_products(columns: ColumnBuilder, grouping: Grouping, block: ResidualBlock, sums: Accumulator) -> None:
    width, batch, codes = columns.width, columns.read_block(block), block.get_codes(grouping)
    table = sums.get_array("products", grouping.level_count, width, width)
    if width <= _MAX_KERNEL_WIDTH:
        for part in split_range(len(codes), _BATCH_VALUES // width):
            _add_outer_products(table.reshape(-1), codes[part], columns.build(batch.take(part)))
        return
    order = np.argsort(codes, kind="stable")
    for part in split_range(len(codes), max(8 * _BATCH_VALUES // width, width)):
        raise_if_cancelled()
        sorted_codes, rows = codes[order[part]], columns.build(batch.take(order[part]))
        edges = [0, *(np.flatnonzero(np.diff(sorted_codes)) + 1).tolist(), len(sorted_codes)]
        for start, stop in pairwise(edges):
            table[sorted_codes[start]] += rows[:, start:stop] @ rows[:, start:stop].T


@kernel
def _add_outer_products(table: Floats, codes: Codes, block: Floats) -> None:
    """Add each row's outer product to the lower triangle of its cluster's matrix in the flattened `table`.

    The loop is unrolled in 2 x 2 tiles, so it also writes some entries above the diagonal.
    """
    w = len(block)
    cluster_stride, row_stride, column_stride = np.uint64(w * w), np.uint64(w), np.uint64(1)
    for start in range(0, len(codes), 256):
        levels = codes[start : start + 256]
        for a in range(0, w, 2):
            top, bottom = block[a, start : start + 256], block[min(a + 1, w - 1), start : start + 256]
            for b in range(0, a + 1, 2):
                first_column, second_column = (
                    block[b, start : start + 256],
                    block[min(b + 1, w - 1), start : start + 256],
                )
                corner = np.uint64(a * w + b)
                if a + 1 < w:
                    for i in range(len(levels)):
                        index = np.uint64(levels[i]) * cluster_stride + corner
                        t, u, x, y = top[i], bottom[i], first_column[i], second_column[i]
                        table[index] += t * x
                        table[index + column_stride] += t * y
                        table[index + row_stride] += u * x
                        table[index + row_stride + column_stride] += u * y
                elif b < a:
                    for i in range(len(levels)):
                        index, t, x, y = (
                            np.uint64(levels[i]) * cluster_stride + corner,
                            top[i],
                            first_column[i],
                            second_column[i],
                        )
                        table[index] += t * x
                        table[index + column_stride] += t * y
                else:
                    for i in range(len(levels)):
                        table[np.uint64(levels[i]) * cluster_stride + corner] += top[i] * top[i]
