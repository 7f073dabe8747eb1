"""A view of selected rows of a chunk, which reads and evaluates variables on demand."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from paribus.arrays import Codes, Floats, Mask
from paribus.data.sources.columns import ArrowText, ChunkedArray, Column, Values, as_floats, take_rows, take_series
from paribus.data.sources.row_index import (
    RowIndex,
    concatenate_row_indices,
    make_row_index,
    to_index_array,
    to_numpy_index,
)
from paribus.data.sources.table import Chunk
from paribus.design.sample.evaluation import as_numbers, evaluate
from paribus.design.sample.levels import Grouping, Levels
from paribus.errors import DataError
from paribus.formula.expansion import Key
from paribus.formula.node import Node
from paribus.numerics.factorization import Factorization
from paribus.numerics.tiles import ColumnBuffers
from paribus.runtime.threads import map_parallel

GroupingCache = dict[Key, tuple[Grouping, Factorization]]
_MAX_TEXT_ROWS = 2**16
_MAX_FILTER_ROWS = 2**18
# Rows that are sparser than this in their chunk are gathered, rather than read in place.
_MAX_SPAN_RATIO = 8


class RowView:
    """Selected rows of a chunk.

    Parameters
    ----------
    row_index : RowIndex, optional
        The selected rows, in increasing order. The default is all rows.
    groupings : dict, optional
        The keys that are already factorized, on a view of which this one is a slice.
    offset : int
        The start of that slice.
    """

    __slots__ = ("_codes", "_values", "chunk", "groupings", "offset", "row_index")

    def __init__(
        self, chunk: Chunk, row_index: RowIndex | None = None, groupings: GroupingCache | None = None, offset: int = 0
    ) -> None:
        self.chunk, self.offset = chunk, offset
        self.row_index = range(chunk.length) if row_index is None else row_index
        self.groupings: GroupingCache = {} if groupings is None else groupings
        self._values: dict[str, Any] = {}
        self._codes: dict[Grouping, Codes] = {}

    def __len__(self) -> int:
        return len(self.row_index)

    @property
    def positions(self) -> range | np.ndarray:
        return self.row_index[:]

    def __reduce__(self) -> tuple[Any, ...]:
        return RowView, (self.chunk, self.row_index, self.groupings, self.offset)

    def slice(self, start: int, stop: int) -> RowView:
        """Return a slice with a separate cache of evaluated expressions, which is freed with it."""
        return RowView(self.chunk, self.row_index[start:stop], self.groupings, self.offset + start)

    def split(self, max_rows: int) -> list[RowView]:
        """Return slices of at most `max_rows` rows. They end at buffer boundaries, which avoids concatenation."""
        if len(self) <= min(max_rows, _MAX_TEXT_ROWS):
            return [self.slice(0, max_rows)]
        boundaries = [0, len(self)]
        for column in self.chunk.columns.values():
            if isinstance(column, ArrowText):
                max_rows = min(max_rows, _MAX_TEXT_ROWS)
            elif isinstance(column, ChunkedArray) and self.is_whole_chunk and len(column.starts) < len(self) / 2**14:
                boundaries = column.starts
        starts = [start for first, last in pairwise(boundaries) for start in range(first, last, max_rows)]
        return [self.slice(start, stop) for start, stop in pairwise([*starts, len(self)])]

    @property
    def _indices(self) -> range | np.ndarray:
        """The positions as `np.intp`, to which NumPy would otherwise convert them for every column."""
        if isinstance(self.row_index, np.ndarray):
            self.row_index = self.row_index.astype(np.intp, copy=False)
        return self.positions

    @property
    def is_whole_chunk(self) -> bool:
        return len(self) == self.chunk.length

    def select_evenly(self, max_rows: int) -> RowView:
        """Return at most `max_rows` evenly spaced rows."""
        step = -(-len(self) // max_rows)
        return self.slice(0, max_rows) if step <= 1 else RowView(self.chunk, self.to_indices(step))

    def to_indices(self, step: int = 1) -> np.ndarray:
        """Return every `step`-th position as an array."""
        return to_index_array(self.row_index[::step])

    def filter(self, keep: Mask) -> RowView:
        if self.is_whole_chunk:
            return RowView(self.chunk, make_row_index(keep))
        if len(self) > _MAX_FILTER_ROWS:
            starts = range(0, len(self), _MAX_FILTER_ROWS)

            def filter_block(start: int) -> RowIndex:
                stop = start + _MAX_FILTER_ROWS
                return self.slice(start, stop).filter(keep[start:stop]).row_index

            return RowView(self.chunk, concatenate_row_indices(map_parallel(filter_block, starts), self.chunk.length))
        indices, kept = self.positions, np.flatnonzero(keep)  # Much faster than indexing by an irregular mask.
        row_index = kept.astype(np.int32) + indices.start if isinstance(indices, range) else indices.take(kept)
        return RowView(self.chunk, row_index)

    def with_columns(self, columns: Mapping[str, Column]) -> RowView:
        chunk = Chunk({**columns, **self.chunk.columns}, self.chunk.length)
        return RowView(chunk, self.row_index, dict(self.groupings), self.offset)

    def get_column(self, name: str) -> Values:
        return take_rows(self.chunk.columns[name], self.positions)

    def evaluate(self, node: Node) -> Values:
        if node.kind == "name":
            return take_rows(self.chunk.columns[node.value], self.positions)
        if node.key not in self._values:
            with np.errstate(all="ignore"):
                values = evaluate(node, self.get_column)
            if isinstance(values, str):
                values = as_numbers(node, values)  # Raises an error.
            self._values[node.key] = np.full(len(self), values) if np.isscalar(values) or not values.shape else values
        return self._values[node.key]

    def evaluate_numeric(self, node: Node) -> Floats:
        return as_numbers(node, self.evaluate(node))

    def fill(self, out: Floats, node: Node, center: float) -> None:
        """Write the values of `node` minus `center` to `out`, without an intermediate copy."""
        column = self.chunk.columns[node.value] if node.kind == "name" else None
        if not isinstance(column, ChunkedArray | np.ndarray):
            np.subtract(self.evaluate_numeric(node), center, out=out)
            return
        if isinstance(column, np.ndarray) and isinstance(span := self.row_index, range):
            np.subtract(column[span.start : span.stop], center, out=out, dtype=np.float64)
            return
        indices = self._indices
        for buffer, selection in (
            column.iter_buffers(indices) if isinstance(column, ChunkedArray) else [(column, indices)]
        ):
            target, out = out[: len(selection)], out[len(selection) :]
            if isinstance(selection, np.ndarray) and buffer.dtype == np.float64 and buffer.flags.c_contiguous:
                np.subtract(buffer.take(selection, out=target, mode="clip"), center, out=target)
            else:
                np.subtract(buffer[to_numpy_index(selection)], center, out=target, dtype=np.float64)

    def locate_buffers(self, node: Node) -> ColumnBuffers:
        """Return where the values of `node` lie, without a copy if they are a float64 column."""
        column, indices = self.chunk.columns[node.value] if node.kind == "name" else None, self.positions
        span = range(int(indices[0]), int(indices[-1]) + 1)
        if isinstance(column, ChunkedArray | np.ndarray) and len(span) <= _MAX_SPAN_RATIO * len(self):
            parts = column.iter_buffers(span) if isinstance(column, ChunkedArray) else [(column, span)]
            arrays = [buffer[to_numpy_index(selection)] for buffer, selection in parts]
        elif isinstance(column, pl.Series) and column.dtype.is_numeric() and len(span) <= _MAX_SPAN_RATIO * len(self):
            arrays = [as_floats(column[span.start : span.stop])]
        else:
            return ColumnBuffers([self.evaluate_numeric(node)])
        return ColumnBuffers(arrays, None if isinstance(indices, range) else span.start)

    def find_codes(self, grouping: Grouping) -> Codes:
        """Return each row's group code, or -1 for an unknown level."""
        cached, factorization = self.groupings.get(grouping.key, (None, None))
        if cached is grouping and factorization is not None:
            return factorization.codes[self.offset : self.offset + len(self)]
        if grouping not in self._codes:
            self._codes[grouping] = grouping.find([self.evaluate(node) for node in grouping.key])
        return self._codes[grouping]

    def impute_codes(self, grouping: Grouping, code: int) -> None:
        """Give `code` to the rows of this view whose level is unknown."""
        if len(self) and (codes := self.find_codes(grouping)).min() < 0:
            self._codes[grouping] = np.where(codes < 0, code, codes)

    def get_codes(self, grouping: Grouping) -> Codes:
        """Return each row's group code, for rows of the sample that `grouping` was built on."""
        codes = self.find_codes(grouping)
        if grouping in self._codes and len(codes) and codes.min() < 0:
            raise make_data_changed_error(f"{grouping.name} has a level that it did not have")
        return codes


def filter_groupings(groupings: GroupingCache, keep: Mask) -> GroupingCache:
    """Return the single-variable groupings of the rows in `keep`, computed from their codes alone."""

    def filter_grouping(key: Key) -> tuple[Grouping, Factorization]:
        grouping, factorization = groupings[key]
        factorization = factorization.filter(keep)
        levels = Levels(take_series(grouping.variable_levels[0].values, factorization.lookup.values))
        return Grouping(key, (levels,)), factorization

    keys = [key for key in groupings if len(key) == 1]
    return dict(zip(keys, map_parallel(filter_grouping, keys)))


def make_data_changed_error(detail: str) -> DataError:
    return DataError(f"The data has changed since it was first read: {detail}.", "Fit the model again.")
