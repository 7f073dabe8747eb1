"""A block of rows of a design matrix. The dummies of a large factor are stored as one index per row."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import batched, product
from typing import NamedTuple

import numpy as np

from paribus.arrays import Codes, Floats
from paribus.numerics.factorization import split_range
from paribus.numerics.scatter_gather import add_by_level, add_by_pair, multiply_optional
from paribus.runtime.threads import map_parallel

# BLAS has fast paths for small products, and none for long thin ones.
TILE_ROWS = 500
_MAX_TILED_WIDTH = 32


@dataclass(frozen=True, slots=True)
class SparseDummies:
    """Columns with at most one nonzero entry per row. An `index` equal to `width` marks a row of zeros."""

    width: int
    index: Codes
    values: Floats | None = None


class LevelTable(NamedTuple):
    """A (levels, width) table, with each row's level in it and its multiplier, or None for ones."""

    table: Floats
    codes: Codes
    multipliers: Floats | None = None


@dataclass(frozen=True, slots=True)
class ScoreTargets:
    """The arrays that a pass adds the scores s = w e z to, for rows z with weights w and residuals e.

    Attributes
    ----------
    meat : (width, width) or None
        Receives s s', divided by the row's entry in `counts` if that is given.
    tables : sequence of LevelTable
        Each receives s.
    traces : sequence of LevelTable
        Each has one column, and receives w q'q for q = `basis`.T @ z. See `compute_squared_norms` for `bread`.
    """

    meat: Floats | None = None
    counts: Floats | None = None
    tables: Sequence[LevelTable] = ()
    traces: Sequence[LevelTable] = ()
    basis: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    bread: Floats | None = None


class ResidualSummary(NamedTuple):
    rss: float
    min_magnitude: float

    @classmethod
    def from_residuals(cls, residuals: Floats, weights: Floats | None) -> ResidualSummary:
        rss = (residuals if weights is None else residuals * weights) @ residuals
        return cls(float(rss), float(np.abs(residuals).min(initial=np.inf)))


class BlockMatrix:
    """The columns are those of each set of dummies, then the rows of `dense`, which is (d, n)."""

    def __init__(self, dense: Floats, dummies: tuple[SparseDummies, ...] = ()) -> None:
        self.dense, self.dummies = dense, dummies

    @property
    def width(self) -> int:
        return len(self.dense) + sum(dummies.width for dummies in self.dummies)

    def _get_column_slices(self) -> tuple[list[tuple[SparseDummies, slice]], slice]:
        start, sparse_slices = 0, []
        for dummies in self.dummies:
            sparse_slices.append((dummies, slice(start, start + dummies.width)))
            start += dummies.width
        return sparse_slices, slice(start, None)

    def multiply(self, weights: Floats) -> Floats:
        """Return linear combinations of the columns: (width,) `weights` give (n,), and (width, m) give (m, n)."""
        if not self.dummies:
            return weights.T @ self.dense
        sparse_slices, dense_columns = self._get_column_slices()
        result = weights[dense_columns].T @ self.dense
        for dummies, columns in sparse_slices:
            table = np.concatenate([weights[columns], np.zeros((1, *weights.shape[1:]))]).T
            gathered = table.take(dummies.index, axis=-1)
            result += gathered if dummies.values is None else gathered * dummies.values
        return result

    def extend(self, combinations: Floats | None) -> BlockMatrix:
        """Return the matrix with the (width, m) `combinations` of its columns appended."""
        return (
            self
            if combinations is None
            else BlockMatrix(np.vstack([self.dense, self.multiply(combinations)]), self.dummies)
        )

    def take(self, rows: np.ndarray) -> BlockMatrix:
        subsets = (
            SparseDummies(dummies.width, dummies.index[rows], None if dummies.values is None else dummies.values[rows])
            for dummies in self.dummies
        )
        return BlockMatrix(self.dense.take(rows, axis=1), tuple(subsets))

    def add_moments(self, weights: Floats | None, gram: Floats | None, tables: Sequence[LevelTable] = ()) -> None:
        """Add Z'WZ to `gram`, and the weighted rows to each of `tables`."""
        if gram is not None:
            self._add_gram(gram, weights)
        for table, codes, multipliers in tables:
            self._add_by_level(table, codes, multiply_optional(weights, multipliers))

    def add_scores(self, weights: Floats | None, combination: Floats, targets: ScoreTargets) -> ResidualSummary:
        """Add the scores to `targets`, for the residuals that `combination` of the columns gives."""
        residuals = self.multiply(combination)
        factors = residuals if weights is None else residuals * weights
        self.add_moments(factors, None, targets.tables)
        if targets.meat is not None:
            self._add_gram(targets.meat, factors**2 if targets.counts is None else factors**2 / targets.counts)
        if targets.traces:
            norms = self.compute_squared_norms(targets.basis, targets.bread)
            BlockMatrix(norms[None]).add_moments(weights, None, targets.traces)
        return ResidualSummary.from_residuals(residuals, weights)

    def compute_squared_norms(self, basis: Floats, bread: Floats | None) -> Floats:
        """Return q'q (n,) for each row's q = `basis`.T @ z. With dummies it takes `bread` = basis @ basis.T."""
        if bread is None:
            q = self.multiply(basis)
            return np.einsum("ji,ji->i", q, q)
        sparse_slices, dense_columns = self._get_column_slices()
        dense_bread = bread[:, dense_columns].copy()
        dense_bread[: dense_columns.start] *= 2
        norms, entries = np.einsum("ji,ji->i", self.multiply(dense_bread), self.dense), []
        for dummies, columns in sparse_slices:
            present = dummies.index < dummies.width
            values = present * (1.0 if dummies.values is None else dummies.values)
            entries.append((columns.start + dummies.index * present, values))
        for (rows, row_values), (indices, values) in product(entries, repeat=2):
            norms += bread[rows, indices] * row_values * values
        return norms

    def _add_gram(self, total: Floats, weights: Floats | None) -> None:
        """Add Z'WZ to `total`, for nonnegative `weights`."""
        dense_columns = self._get_column_slices()[1]
        total[dense_columns, dense_columns] += compute_gram(self.dense, weights)
        if self.dummies:
            self.add_dummy_products(total[None], None, weights)

    def add_dummy_products(self, grams: Floats, codes: np.ndarray | None, weights: Floats | None) -> None:
        """Add the entries of Z'WZ that involve dummies to `grams` (groups, width, width), by the rows' `codes`."""
        sparse_slices, dense_columns = self._get_column_slices()

        def add_symmetric(rows: slice, columns: slice, table: Floats) -> None:
            blocks = table.reshape(len(grams), len(table) // len(grams), table.shape[1])[:, :-1]
            grams[:, rows, columns] += blocks
            grams[:, columns, rows] += blocks.mT

        for i, (dummies, columns) in enumerate(sparse_slices):
            multipliers, size = multiply_optional(weights, dummies.values), len(grams) * (dummies.width + 1)
            index = dummies.index if codes is None else dummies.index + codes * np.int32(dummies.width + 1)
            add_by_level(table := np.zeros((size, len(self.dense))), index, self.dense, multipliers)
            add_symmetric(columns, dense_columns, table)
            diagonal = np.arange(columns.start, columns.stop)
            squared_norms = np.bincount(index, multiply_optional(multipliers, dummies.values), size)
            grams[:, diagonal, diagonal] += squared_norms.reshape(len(grams), -1)[:, :-1]
            for other, other_columns in sparse_slices[:i]:
                table = np.zeros((size, other.width + 1))
                add_by_pair(table, index, other.index, multiply_optional(multipliers, other.values))
                add_symmetric(columns, other_columns, table[:, :-1])

    def _add_by_level(self, table: Floats, codes: Codes, multipliers: Floats | None) -> None:
        """Add Z[i, :] * multipliers[i] to table[codes[i], :] for each row i."""
        if not self.dummies:
            add_by_level(table, codes, self.dense, multipliers)
            return
        sparse_slices, dense_columns = self._get_column_slices()
        add_by_level(table[:, dense_columns], codes, self.dense, multipliers)
        for dummies, columns in sparse_slices:
            present = dummies.index < dummies.width
            values = multiply_optional(multipliers, dummies.values, present.astype(float))
            add_by_pair(table[:, columns], codes, dummies.index * present, values)


def compute_gram(block: Floats, weights: Floats | None = None) -> Floats:
    """Return block W block' for a (k, n) `block` and nonnegative `weights`."""
    k, n = block.shape
    if k > _MAX_TILED_WIDTH or k < 2:
        weighted = block if weights is None else block * np.sqrt(weights)
        return weighted @ weighted.T
    # NumPy dispatches A @ A.T to syrk, which is slow on few columns; a copy avoids that.
    if n < 4 * TILE_ROWS:
        return (block.copy() if weights is None else block * weights) @ block.T
    tiled_length = n - n % TILE_ROWS
    total = compute_gram(block[:, tiled_length:], None if weights is None else weights[tiled_length:])
    tiles = _split_into_tiles(block[:, :tiled_length])
    if weights is not None:
        return total + (_split_into_tiles(block[:, :tiled_length] * weights[:tiled_length]) @ tiles.mT).sum(axis=0)
    upper = (tiles[:, :-1] @ tiles.mT).sum(axis=0)
    total[:-1] += upper
    total[-1, :-1] += upper[:, -1]
    total[-1, -1] += block[-1, :tiled_length] @ block[-1, :tiled_length]
    return total


def compute_table_gram(table: Floats, weights: Floats | None = None) -> Floats:
    """Return table' W table for a (levels, k) `table`, in parallel over slices of its rows."""
    slices = split_range(len(table), max(2**17 // table.shape[1], 8 * TILE_ROWS))

    def compute_slice_gram(rows: slice) -> Floats:
        return compute_gram(np.ascontiguousarray(table[rows].T), None if weights is None else weights[rows])

    batches = batched(slices, 16, strict=False)
    return reduce(np.add, (products for batch in batches for products in map_parallel(compute_slice_gram, batch)))


def _split_into_tiles(block: Floats) -> Floats:
    return block.reshape(len(block), -1, TILE_ROWS).transpose(1, 0, 2)
