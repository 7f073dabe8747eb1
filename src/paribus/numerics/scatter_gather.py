"""Scatter values from rows to levels, and gather them back.

A block is (k, n), with one variable per row; a table is (levels, k). The kernels process one tile of observations at
a time, so that a level loaded for one variable is still cached for the next. Unsigned indices avoid a sign test.
"""

import numpy as np

from paribus.arrays import Codes, Floats
from paribus.runtime.jit import kernel
from paribus.runtime.simd import SQUARE, add_square, subtract_square

# Up to this many rows NumPy is fast enough, which avoids loading Numba.
MAX_NUMPY_ROWS = 2**15
_TILE_ROWS = 256


@kernel
def add_by_level(table: Floats, codes: Codes, block: Floats, multipliers: Floats | None) -> None:
    """Add block[:, i] * multipliers[i] to table[codes[i], :] for each i."""
    vector_count = _count_vectorizable(table, codes, block, multipliers)
    for start in range(0, vector_count, _TILE_ROWS):
        stop = min(start + _TILE_ROWS, vector_count)
        for j in range(0, table.shape[1], SQUARE):
            # Additions to one level wait for each other, so sorted rows are taken from four quarters in turn.
            for first in range(start, start + _TILE_ROWS // 4, SQUARE):
                for quarter in range(4):
                    if first + quarter * (_TILE_ROWS // 4) < stop:
                        add_square(table, codes, block, multipliers, j, first + quarter * (_TILE_ROWS // 4))
    for i in range(vector_count, len(codes)):
        for j in range(table.shape[1]):
            table[codes[i], j] += block[j, i] * (1.0 if multipliers is None else multipliers[i])


@kernel
def subtract_by_level(block: Floats, codes: Codes, table: Floats, multipliers: Floats | None) -> None:
    """Subtract table[codes[i], :] * multipliers[i] from block[:, i] for each i."""
    vector_count = _count_vectorizable(table, codes, block, multipliers)
    for start in range(0, vector_count, _TILE_ROWS):
        for j in range(0, table.shape[1], SQUARE):
            for i in range(start, min(start + _TILE_ROWS, vector_count), SQUARE):
                subtract_square(block, codes, table, multipliers, j, i)
    for i in range(vector_count, len(codes)):
        for j in range(table.shape[1]):
            block[j, i] -= table[codes[i], j] * (1.0 if multipliers is None else multipliers[i])


@kernel
def _count_vectorizable(table: Floats, codes: Codes, block: Floats, multipliers: Floats | None) -> int:
    """Count the observations that fill whole squares, which need consecutive float64 values."""
    is_packed = (table.strides[1] == 8 or table.shape[1] == 1) and block.strides[1] == block.itemsize == 8
    if multipliers is not None:
        is_packed &= multipliers.strides[0] == multipliers.itemsize == 8
    return len(codes) - len(codes) % SQUARE if is_packed and codes.strides[0] == codes.itemsize else 0


@kernel
def add_by_pair(table: Floats, rows: Codes, columns: Codes, multipliers: Floats | None) -> None:
    """Add multipliers[i] to table[rows[i], columns[i]] for each i."""
    for i in range(len(rows)):
        table[np.uint32(rows[i]), np.uint32(columns[i])] += 1.0 if multipliers is None else multipliers[i]


def sum_by_level(codes: Codes, level_count: int, values: Floats) -> Floats:
    """Return the (level_count,) sums of (n,) `values`."""
    if len(codes) <= MAX_NUMPY_ROWS:
        return np.asarray(np.bincount(codes, values, level_count), float)
    table = np.zeros((level_count, 1))
    add_by_level(table, codes, values[None], None)
    return table[:, 0]


def sum_block_by_level(codes: Codes, level_count: int, block: Floats) -> Floats:
    """Return the (k, level_count) sums of a (k, n) `block`, without a kernel."""
    if len(codes) > 1000 or len(block) < 4:
        indices = codes.astype(np.intp)
        sums = np.array([np.bincount(indices, row, level_count) for row in block])
    else:
        indices = codes + level_count * np.arange(len(block))[:, None]
        sums = np.bincount(indices.ravel(), block.ravel(), len(block) * level_count)
    return np.asarray(sums, float).reshape(len(block), level_count)


def multiply_optional(*factors: Floats | None) -> Floats | None:
    """Return the elementwise product of `factors`, where None represents ones."""
    result = None
    for factor in factors:
        if factor is not None:
            result = factor if result is None else result * factor
    return result
