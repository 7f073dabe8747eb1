"""Fused passes: one compiled kernel takes rows from the caller's columns to every sum that a pass needs.

The kernel loads `_TILE_ROWS` rows at a time into a tile that stays in cache, and there centers them, subtracts the
fixed effects, computes residuals, and updates the Gram matrix and the sums by level. Arrays reach it as tables of
addresses, so one compiled signature serves any number of columns and effects.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from paribus.arrays import Floats, Integers
from paribus.numerics.matrix import BlockMatrix, LevelTable, ResidualSummary, ScoreTargets
from paribus.numerics.scatter_gather import add_by_level, subtract_by_level
from paribus.runtime.jit import kernel, reduction_kernel
from paribus.runtime.simd import prefetch, view_codes, view_floats

# BLAS is faster on more columns than this.
MAX_TILED_WIDTH = 48
_TILE_ROWS, _GROUP_TILE_ROWS = 256, 128
# The padding keeps the columns of a tile out of each other's cache sets.
_TILE_STRIDE = _TILE_ROWS + 8
_MAX_CACHED_VALUES = 2**15
_NO_TABLES, _NO_MATRIX = np.zeros((0, 5), np.int64), np.zeros((0, 0))
_NO_GROUPS = np.zeros(0, np.uint8), np.zeros((0, 0, 0))


@dataclass(frozen=True, slots=True)
class ColumnBuffers:
    """Where a column's values lie.

    Attributes
    ----------
    arrays : sequence of arrays
        Consecutive parts of the column. Those of type float64 are read in place.
    first_row : int or None
        The row number of the first value, if the matrix's `rows` select among them. None if all are selected.
    """

    arrays: Sequence[np.ndarray]
    first_row: int | None = None


class TiledMatrix(BlockMatrix):
    """A block that is not written out unless `dense` is read: `rows` of the columns, less centers and projections."""

    dummies = ()

    def __init__(
        self,
        rows: range | np.ndarray,
        columns: Sequence[ColumnBuffers],
        centers: Floats,
        projections: Sequence[LevelTable],
    ) -> None:
        self._row_count, self._centers, self._projections = len(rows), centers, projections
        self._arrays: list[np.ndarray] = [
            np.zeros(0, np.int32) if isinstance(rows, range) else np.ascontiguousarray(rows, np.int32)
        ]
        descriptions = []
        buffers: list[tuple[int, int, int, int]] = []
        for column in columns:
            descriptions.append((len(buffers), 0 if column.first_row is None else self._arrays[0].ctypes.data))
            row = column.first_row or 0
            for array in column.arrays:
                is_usable = array.dtype == np.float64 and array.strides[0] >= 0 and array.flags.aligned
                self._arrays.append(values := array if is_usable else array.astype(np.float64, order="C"))
                buffers.append((row, row := row + len(values), values.ctypes.data, values.strides[0] // 8))
        self._columns, self._buffers = np.array(descriptions, np.int64), np.array(buffers, np.int64)

    @classmethod
    def from_dense(cls, dense: Floats) -> TiledMatrix:
        return cls(range(dense.shape[1]), [ColumnBuffers([column]) for column in dense], np.zeros(len(dense)), [])

    @property
    def width(self) -> int:
        return len(self._columns)

    @cached_property
    def dense(self) -> Floats:  # type: ignore[override]
        self._run(out=(dense := np.empty((self.width, self._row_count))))
        return dense

    def multiply(self, weights: Floats) -> Floats:
        if weights.ndim > 1:
            return super().multiply(weights)
        self._run(combination=weights, out=(product := np.empty((1, self._row_count))))
        return product[0]

    def add_moments(self, weights: Floats | None, gram: Floats | None, tables: Sequence[LevelTable] = ()) -> None:
        self._run(weights, gram, tables)

    def add_scores(self, weights: Floats | None, combination: Floats, targets: ScoreTargets) -> ResidualSummary:
        return self._run(weights, targets.meat, targets.tables, combination, targets)

    def add_group_grams(self, grams: Floats, codes: np.ndarray, weights: Floats | None) -> None:
        """Add Z'WZ of the rows with each code to `grams` (groups, width, width), for a few groups."""
        padded_width = -(-self.width // 3) * 3
        upper = np.zeros((len(grams), padded_width, padded_width))
        self._run(weights, groups=(np.ascontiguousarray(codes, np.uint8), upper))
        upper = np.triu(upper[:, : self.width, : self.width])
        grams += upper + np.triu(upper, 1).mT

    def add_product_moments(
        self, weights: Floats | None, pairs: Integers, combination: Floats, targets: ScoreTargets
    ) -> float:
        """Add the weighted products of the (p, 2) `pairs` of columns to `targets`, as if they were the scores.

        Returns the largest value on any row of their (p,) `combination`.
        """
        return -self._run(weights, targets.meat, targets.tables, combination, targets, pairs=pairs).min_magnitude

    def _run(
        self,
        weights: Floats | None = None,
        gram: Floats | None = None,
        tables: Sequence[LevelTable] = (),
        combination: Floats | None = None,
        scores: ScoreTargets = ScoreTargets(),  # noqa: B008
        out: Floats = _NO_MATRIX,
        groups: tuple[np.ndarray, Floats] = _NO_GROUPS,
        pairs: Integers = _NO_TABLES,
    ) -> ResidualSummary:
        keep_alive: list[np.ndarray] = []

        def get_address(array: np.ndarray | None, dtype: type = np.float64) -> int:
            if array is None:
                return 0
            keep_alive.append(np.ascontiguousarray(array, dtype))
            return keep_alive[-1].ctypes.data

        def describe(level_tables: Sequence[LevelTable]) -> Integers:
            rows = [
                (get_address(table), get_address(codes, np.int32), get_address(multipliers), *table.shape)
                for table, codes, multipliers in level_tables
            ]
            return np.array(rows, np.int64) if rows else _NO_TABLES

        padded_width = 0 if gram is None else -(-len(gram) // 3) * 3
        upper = np.zeros((padded_width, padded_width))
        vectors = (self._centers, weights, combination, scores.counts)
        rss, min_residual = _process_tiles.compiled(
            self._row_count,
            self._columns.copy(),
            self._buffers,
            np.array([get_address(vector) for vector in vectors], np.int64),
            describe(self._projections),
            np.array(scores.basis.T, order="C") if scores.traces else _NO_MATRIX,
            describe(scores.traces),
            describe(tables),
            upper,
            out,
            *groups,
            np.ascontiguousarray(pairs, np.int64),
        )
        if gram is not None:
            upper = np.triu(upper[: len(gram), : len(gram)])
            gram += upper + np.triu(upper, 1).T
        return ResidualSummary(rss, min_residual)


@kernel
def _process_tiles(
    row_count: int,
    columns: Integers,
    buffers: Integers,
    vectors: Integers,
    projections: Integers,
    basis: Floats,
    traces: Integers,
    tables: Integers,
    gram: Floats,
    out: Floats,
    group_codes: np.ndarray,
    group_grams: Floats,
    pairs: Integers,
) -> tuple[float, float]:
    """Run every stage on each tile, and return the RSS and the smallest absolute residual.

    A stage is skipped if its array is empty or its address is zero.

    Parameters
    ----------
    columns : (k, 2)
        Each column's first row of `buffers`, and the address of its row indices.
    buffers : (any, 4)
        First row, end row, address and stride.
    vectors : (4,)
        Addresses of the centers, the weights, the residual combination and the counts.
    projections, traces, tables : (any, 5)
        Addresses of the fields of a `LevelTable`, and the shape of its table.
    out : (k, n), (1, n) or empty
        Receives the columns, or their combination if there is one.
    group_codes, group_grams : (n,) and (groups, k, k), or empty
        Each row is moved to a tile of its group, which is added to that group's Gram matrix when it is full.
    pairs : (p, 2) or empty
        The products of these columns replace the scores, and the second result is minus their largest combination.
    """
    k = len(columns)
    centers, combination = view_floats(vectors[0], k), view_floats(vectors[2], len(pairs) if len(pairs) else k)
    tile, scaled = np.zeros((-(-k // 3) * 3, _TILE_STRIDE)), np.zeros((-(-k // 3) * 3, _TILE_STRIDE))
    ones, factors, norms = np.ones(_TILE_ROWS), np.zeros(_TILE_ROWS), np.zeros((1, _TILE_ROWS))
    group_tiles, group_sizes = (
        np.zeros((len(group_grams), len(tile), _GROUP_TILE_ROWS + 8)),
        np.zeros(len(group_grams), np.int64),
    )
    products = np.zeros((-(-len(pairs) // 3) * 3, _TILE_STRIDE))
    rss, min_residual = 0.0, np.inf
    for start in range(0, row_count, _TILE_ROWS):
        n = min(_TILE_ROWS, row_count - start)
        _prefetch_levels(projections, start, n)
        _prefetch_levels(tables, start, n)
        for j in range(k):
            _load_column(tile, j, columns, buffers, start, n, centers[j])
        _apply_level_tables(projections, tile, start, n, ones, True)
        if len(out) and vectors[2]:
            _combine_columns(out[0, start:], tile, combination, n)
            continue
        for j in range(len(out)):
            for i in range(n):
                out[j, np.uint64(start + i)] = tile[j, i]
        weights = view_floats(vectors[1] + 8 * start, n) if vectors[1] else ones
        counts = view_floats(vectors[3] + 8 * start, n) if vectors[3] else ones
        if len(pairs):
            _multiply_pairs(products, tile, pairs, weights, n)
            _combine_columns(factors, products, combination, n)
            min_residual = min(min_residual, -factors[:n].max())
            _apply_level_tables(tables, products, start, n, ones, False)
            for j in range(len(gram) if vectors[3] else 0):
                for i in range(n):
                    products[j, i] /= np.sqrt(counts[i])
            _add_tile_gram(gram, products, products, n)
            continue
        if len(group_grams):
            for i in range(n if vectors[1] else 0):
                factors[i] = np.sqrt(weights[i])
            _distribute_rows(
                group_tiles,
                group_sizes,
                group_grams,
                tile[:k],
                group_codes[start : start + n],
                factors if vectors[1] else ones,
            )
            continue
        if len(traces):
            _compute_squared_norms(norms, tile, basis, factors, n)
            _apply_level_tables(traces, norms, start, n, weights, False)
        if vectors[2]:  # Scores are the columns times the weighted residuals.
            _combine_columns(factors, tile, combination, n)
            rss += _sum_weighted_squares(factors, weights, n)
            min_residual = min(min_residual, _find_min_magnitude(factors, n))
            for i in range(n):
                factors[i] *= weights[i]
            _apply_level_tables(tables, tile, start, n, factors, False)
            if len(gram):
                for i in range(n):
                    factors[i] *= factors[i] / counts[i]
                weights = factors
        else:
            _apply_level_tables(tables, tile, start, n, weights, False)
        if len(gram) and (vectors[1] or vectors[2]):
            for j in range(k):
                for i in range(n):
                    scaled[j, i] = tile[j, i] * weights[i]
            _add_tile_gram(gram, tile, scaled, n)
        else:
            _add_tile_gram(gram, tile, tile, n)
    for group in range(len(group_grams)):
        _add_tile_gram(group_grams[group], group_tiles[group], group_tiles[group], group_sizes[group])
    return rss, min_residual


@kernel
def _multiply_pairs(products: Floats, tile: Floats, pairs: Integers, weights: Floats, n: int) -> None:
    for j in range(len(pairs)):
        product, first, second = products[j], tile[pairs[j, 0]], tile[pairs[j, 1]]
        for i in range(n):
            product[i] = weights[i] * first[i] * second[i]


@kernel
def _distribute_rows(
    tiles: Floats, sizes: Integers, grams: Floats, tile: Floats, codes: np.ndarray, factors: Floats
) -> None:
    """Append each row of `tile`, times its factor, to the tile of its group."""
    for i in range(len(codes)):
        group = codes[i]
        position = np.uint64(sizes[group])
        for j in range(len(tile)):
            tiles[group, j, position] = tile[j, i] * factors[i]
        sizes[group] += 1
        if sizes[group] == _GROUP_TILE_ROWS:
            _add_tile_gram(grams[group], tiles[group], tiles[group], _GROUP_TILE_ROWS)
            sizes[group] = 0


@kernel
def _load_column(tile: Floats, j: int, columns: Integers, buffers: Integers, start: int, n: int, center: float) -> None:
    """Fill row `j` of the tile, and advance the column's current buffer."""
    is_indexed = columns[j, 1] != 0
    indices = view_codes(columns[j, 1] + 4 * start, n)
    begin = 0
    while begin < n:
        row = indices[begin] if is_indexed else start + begin
        while row >= buffers[columns[j, 0], 1]:
            columns[j, 0] += 1
        buffer = columns[j, 0]
        first_row, end_row, stride = buffers[buffer, 0], buffers[buffer, 1], buffers[buffer, 3]
        values = view_floats(buffers[buffer, 2] + 8 * stride * (0 if is_indexed else start) - 8 * stride * first_row, 0)
        end = n if is_indexed else min(n, end_row - start)
        if is_indexed:
            while indices[end - 1] >= end_row:
                end -= 1
            for i in range(np.uint64(begin), np.uint64(end)):
                tile[j, i] = values[np.uint64(indices[i] * stride)] - center
        elif stride == 1:
            for i in range(np.uint64(begin), np.uint64(end)):
                tile[j, i] = values[i] - center
        else:
            for i in range(np.uint64(begin), np.uint64(end)):
                tile[j, i] = values[i * np.uint64(stride)] - center
        begin = end


@kernel
def _prefetch_levels(tables: Integers, start: int, n: int) -> None:
    """Request the tile's rows of each table that is too large for the cache, unless they are consecutive."""
    for t in range(len(tables)):
        codes, level_count, width = view_codes(tables[t, 1] + 4 * start, n), tables[t, 3], tables[t, 4]
        if level_count * width > _MAX_CACHED_VALUES and abs(codes[n - 1] - codes[0]) > n:
            table = view_floats(tables[t, 0], level_count * width).reshape(level_count, width)
            for i in range(n):
                prefetch(table, codes[i])


@kernel
def _apply_level_tables(tables: Integers, tile: Floats, start: int, n: int, factors: Floats, subtract: bool) -> None:
    """Subtract each table's rows from the tile, or add the tile's rows times `factors` to each table."""
    for t in range(len(tables)):
        table = view_floats(tables[t, 0], tables[t, 3] * tables[t, 4]).reshape(tables[t, 3], tables[t, 4])
        codes, multipliers = view_codes(tables[t, 1] + 4 * start, n), factors
        if tables[t, 2]:
            multipliers = np.empty(n)
            slopes = view_floats(tables[t, 2] + 8 * start, n)
            for i in range(n):
                multipliers[i] = factors[i] * slopes[i]
        if subtract:
            subtract_by_level(tile, codes, table, multipliers)
        else:
            add_by_level(table, codes, tile, multipliers)


@reduction_kernel
def _combine_columns(out: Floats, tile: Floats, combination: Floats, n: int) -> None:
    """Write `combination` @ tile to `out`, three columns at a time."""
    k = len(combination)
    for i in range(n):
        out[i] = 0.0
    for j in range(0, k, 3):
        c0, c1, c2 = combination[j], combination[j + 1] if j + 1 < k else 0.0, combination[j + 2] if j + 2 < k else 0.0
        if c0 != 0 or c1 != 0 or c2 != 0:
            for i in range(n):
                out[i] += c0 * tile[j, i] + c1 * tile[j + 1, i] + c2 * tile[j + 2, i]


@reduction_kernel
def _compute_squared_norms(norms: Floats, tile: Floats, basis: Floats, scratch: Floats, n: int) -> None:
    """Write each row's sum of squares of the combinations in the rows of `basis` to `norms` (1, n)."""
    for i in range(n):
        norms[0, i] = 0.0
    for combination in basis:
        _combine_columns(scratch, tile, combination, n)
        for i in range(n):
            norms[0, i] += scratch[i] * scratch[i]


@reduction_kernel
def _sum_weighted_squares(values: Floats, weights: Floats, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += weights[i] * values[i] * values[i]
    return total


@kernel
def _find_min_magnitude(values: Floats, n: int) -> float:
    """Magnitudes of floats are ordered as their bits are, and an integer minimum is vectorized."""
    bits, smallest = values.view(np.int64), np.iinfo(np.int64).max
    for i in range(n):
        smallest = min(smallest, bits[i] & np.iinfo(np.int64).max)
    return np.int64(smallest).view(np.float64)


@reduction_kernel
def _add_tile_gram(gram: Floats, row_tile: Floats, column_tile: Floats, n: int) -> None:
    """Add the upper triangle of row_tile @ column_tile.T, in 3-by-3 blocks that fit in the vector registers."""
    for a in range(0, len(gram), 3):
        for b in range(a, len(gram), 3):
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
            for i in range(n):
                a0, a1, a2 = row_tile[a, i], row_tile[a + 1, i], row_tile[a + 2, i]
                b0, b1, b2 = column_tile[b, i], column_tile[b + 1, i], column_tile[b + 2, i]
                s00, s01, s02 = s00 + a0 * b0, s01 + a0 * b1, s02 + a0 * b2
                s10, s11, s12 = s10 + a1 * b0, s11 + a1 * b1, s12 + a1 * b2
                s20, s21, s22 = s20 + a2 * b0, s21 + a2 * b1, s22 + a2 * b2
            for index, total in enumerate((s00, s01, s02, s10, s11, s12, s20, s21, s22)):
                gram[a + index // 3, b + index % 3] += total
