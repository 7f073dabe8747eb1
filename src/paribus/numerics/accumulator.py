"""Sums over the rows of a pass. Sums of disjoint rows can be merged, so a source may partition its rows freely."""

from typing import Any

import numpy as np

from paribus.arrays import Codes, Floats
from paribus.numerics.factorization import split_range
from paribus.numerics.matrix import BlockMatrix, LevelTable
from paribus.runtime.memory import allocate_zeros
from paribus.runtime.threads import map_parallel


class Accumulator:
    """Named sums. A name that nothing was added to is absent."""

    def __init__(self) -> None:
        self._sums: dict[Any, Any] = {}
        # For each table by level, the range of rows that may be nonzero. It is short for sorted data.
        self._active_rows: dict[Any, slice] = {}

    def __getitem__(self, name: Any) -> Any:
        return self._sums[name]

    def get(self, name: Any, default: Any = None) -> Any:
        return self._sums.get(name, default)

    def add(self, name: Any, value: Any) -> None:
        """Add `value`, which may be any object that supports `+`."""
        self._sums[name] = self._sums[name] + value if name in self._sums else value

    def get_array(self, name: Any, *shape: int) -> Floats:
        """Return the array for `name`, initially zero, for in-place updates."""
        if name not in self._sums:
            self._sums[name] = allocate_zeros(*shape)
        return self._sums[name]

    def get_nested(self, name: Any) -> Accumulator:
        """Return the accumulator for `name`, initially empty, for in-place updates."""
        return self._sums.setdefault(name, Accumulator())

    def get_level_table(
        self, name: Any, codes: Codes, level_count: int, width: int, multipliers: Floats | None = None
    ) -> LevelTable:
        """Return the (level_count, width) table for `name`, for in-place updates of the rows in `codes`."""
        is_large = level_count > 4096
        self._extend_active_rows(
            name, slice(int(codes.min()), int(codes.max()) + 1) if is_large else slice(0, level_count)
        )
        return LevelTable(self.get_array(name, level_count, width), codes, multipliers)

    def add_gram(self, name: Any, matrix: BlockMatrix, weights: Floats | None) -> None:
        matrix.add_moments(weights, self.get_array(name, matrix.width, matrix.width))

    def add_by_level(
        self, name: Any, codes: Codes, level_count: int, matrix: BlockMatrix, weights: Floats | None
    ) -> None:
        """Add each row, times its weight, to its level of a (level_count, width) table."""
        matrix.add_moments(weights, None, [self.get_level_table(name, codes, level_count, matrix.width)])

    def _extend_active_rows(self, name: Any, rows: slice) -> None:
        previous = self._active_rows.get(name, rows)
        self._active_rows[name] = slice(min(previous.start, rows.start), max(previous.stop, rows.stop))

    def merge(self, other: Accumulator) -> Accumulator:
        """Add the sums of `other`, which is not modified."""
        for name, value in other._sums.items():
            if (rows := other._active_rows.get(name)) is not None:
                _add_in_parallel(self.get_array(name, *value.shape)[rows], value[rows])
                self._extend_active_rows(name, rows)
            else:
                self.add(name, value)
        return self

    def __add__(self, other: Accumulator) -> Accumulator:
        return Accumulator().merge(self).merge(other)

    def __getstate__(self) -> tuple[dict[Any, Any], dict[Any, Any]]:
        """Serialize only the nonzero rows of each table."""
        tables = {}
        for name, rows in self._active_rows.items():
            table = self._sums[name]
            nonzero_rows = rows.start + np.flatnonzero(table[rows].any(axis=1))
            index = rows if 8 * len(nonzero_rows) > 7 * (rows.stop - rows.start) else nonzero_rows.astype(np.int32)
            tables[name] = table.shape, rows, index, table[index]
        return {name: value for name, value in self._sums.items() if name not in tables}, tables

    def __setstate__(self, state: tuple[dict[Any, Any], dict[Any, Any]]) -> None:
        self._sums, self._active_rows = state[0], {}
        for name, (shape, rows, index, values) in state[1].items():
            self.get_array(name, *shape)[index] = values
            self._active_rows[name] = rows


def _add_in_parallel(total: Floats, addend: Floats) -> None:
    slices = split_range(len(total), max(2**18 // total.shape[1], 1))
    map_parallel(lambda rows: np.add(total[rows], addend[rows], out=total[rows]), slices)
