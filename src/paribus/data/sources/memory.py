"""Sources whose columns are already in memory."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from paribus.data.readers.metadata import SourceMetadata
from paribus.data.sources.columns import Column, from_array, from_pandas, from_polars
from paribus.data.sources.source import Source
from paribus.data.sources.table import Chunk, LoadedTable
from paribus.errors import DataError

_MAX_MATRIX_VALUES, _MAX_MATRIX_COLUMNS = 2**15, 64
_FLOAT = np.dtype(float)


class InMemorySource(Source):
    _frame: Any

    def _load(self, column_map: Mapping[str, str]) -> LoadedTable:
        columns = self._get_columns(column_map)
        lengths = set(map(len, columns.values()))
        if len(lengths) > 1:
            details = ", ".join(f"{name!r} has {len(column):,}" for name, column in list(columns.items())[:8])
            raise DataError(f"The columns differ in length: {details}.", "Give each a value for every row.")
        return LoadedTable(Chunk(columns, lengths.pop() if lengths else self._count_rows()), SourceMetadata())

    def _get_columns(self, column_map: Mapping[str, str]) -> dict[str, Column]:
        return {alias: self._get_column(name) for alias, name in column_map.items()}

    @abstractmethod
    def _get_column(self, name: str) -> Column: ...

    def _count_rows(self) -> int:
        return len(self._frame)


class PolarsSource(InMemorySource):
    def __init__(self, frame: pl.DataFrame) -> None:
        self._frame, self.names = frame, frame.columns

    def _get_column(self, name: str) -> Column:
        return from_polars(self._frame.get_column(name))


class PandasSource(InMemorySource):
    def __init__(self, frame: Any) -> None:
        self._frame, self._labels = frame, frame.columns.tolist()
        columns = list(map(str, self._labels))
        self._levels = {str(n): n for n in frame.index.names if n is not None and str(n) not in columns}
        self.names = columns + list(self._levels)
        self.index_names = tuple(self._levels)

    def _get_columns(self, column_map: Mapping[str, str]) -> dict[str, Column]:
        # Converting a small frame of floats at once is faster than building a Series for each column.
        width = len(self._labels)
        is_small = width <= _MAX_MATRIX_COLUMNS and len(self._frame) * width <= _MAX_MATRIX_VALUES
        if self._levels or not is_small or any(dtype is not _FLOAT for dtype in self._frame.dtypes.to_numpy()):
            return super()._get_columns(column_map)
        matrix = self._frame.to_numpy()
        return {alias: matrix[:, self._get_column_index(name)] for alias, name in column_map.items()}

    def _get_column(self, name: str) -> Column:
        if name in self._levels:
            return from_pandas(name, self._frame.index.get_level_values(self._levels[name]))
        return from_pandas(name, self._frame[self._labels[self._get_column_index(name)]])


class ArraySource(InMemorySource):
    """A mapping of names to array-likes. `names` may repeat, as those of an Arrow table can."""

    def __init__(self, columns: dict[str, Any], names: Sequence[str] | None = None) -> None:
        self._columns, self.names = columns, list(names or columns)

    def _get_column(self, name: str) -> Column:
        return from_array(name, self._columns[name])

    def _count_rows(self) -> int:
        return len(self._get_column(self.names[0])) if self.names else 0
