"""SIMD operations on vectors of `LANES` floats. These are the interpreted forms; `simd_lowering` compiles them.

A panel is a C-contiguous (rows, LANES) array, so that each of its rows is one vector.
"""

import ctypes

import numpy as np

from paribus.arrays import Codes, Floats

LANES = 8
# The side of the squares that are transposed in registers.
SQUARE = 4
Index = int | np.integer


def allocate_panel(row_count: int) -> Floats:
    """Return a panel of zeros, with each row aligned to a cache line."""
    buffer = np.zeros((row_count + 1) * LANES)
    offset = -buffer.ctypes.data // 8 % LANES
    return buffer[offset : offset + row_count * LANES].reshape(row_count, LANES)


def split_into_panels(columns: Floats) -> list[Floats]:
    """Copy the columns of a (rows, k) array into panels. The last panel is padded with zeros."""
    panels = []
    for first_column in range(0, columns.shape[1], LANES):
        panels.append(panel := allocate_panel(len(columns)))
        panel[:, : columns.shape[1] - first_column] = columns[:, first_column : first_column + LANES]
    return panels


def make_zero_vector() -> Floats:
    return np.zeros(LANES)


def load(panel: Floats, row: Index) -> Floats:
    return panel[row].copy()


def store(panel: Floats, row: Index, vector: Floats) -> None:
    panel[row] = vector


def load_masked(table: Floats, row: Index, first_column: Index) -> Floats:
    """Load a row of a contiguous table of any width, from `first_column` on. Lanes past its end are zero."""
    vector, values = make_zero_vector(), table[row, first_column : first_column + LANES]
    vector[: len(values)] = values
    return vector


def store_masked(table: Floats, row: Index, first_column: Index, vector: Floats) -> None:
    table[row, first_column : first_column + LANES] = vector[: table.shape[1] - first_column]


def prefetch(table: np.ndarray, row: Index) -> None:
    """Hint that `table[row]` should be loaded into cache. It does nothing when interpreted."""


def add_square(table: Floats, codes: Codes, block: Floats, multipliers: Floats | None, j: Index, i: Index) -> None:
    """Add `SQUARE` observations of `block` from `i` on to their rows of `table`, in up to `SQUARE` columns from `j`."""
    columns = slice(j, min(j + SQUARE, table.shape[1]))
    for row in range(i, i + SQUARE):
        table[codes[row], columns] += block[columns, row] * (1.0 if multipliers is None else multipliers[row])


def subtract_square(block: Floats, codes: Codes, table: Floats, multipliers: Floats | None, j: Index, i: Index) -> None:
    """Subtract rows of `table` from `block`, over the same square as `add_square`."""
    columns, rows = slice(j, min(j + SQUARE, table.shape[1])), slice(i, i + SQUARE)
    block[columns, rows] -= table[codes[rows], columns].T * (1.0 if multipliers is None else multipliers[rows])


def view_floats(address: Index, length: Index) -> Floats:
    """Return the array at `address`, which its owner must keep alive."""
    return np.frombuffer((ctypes.c_double * int(length)).from_address(int(address)))


def view_codes(address: Index, length: Index) -> Codes:
    """Return the array of 32-bit integers at `address`, which its owner must keep alive."""
    return np.frombuffer((ctypes.c_int32 * int(length)).from_address(int(address)), np.int32)
