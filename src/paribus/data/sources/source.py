"""The interface to the data, whichever container holds it."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import polars as pl

from paribus.data.sources.table import LoadedTable, Stream
from paribus.errors import DataError, suggest_names
from paribus.messages import Message, Text
from paribus.runtime import limits

# Columns that take at most this much memory are loaded once. Larger ones are streamed on each pass.
READ_ONCE_BYTES = 2**29


class Source(ABC):
    """Named columns that can be loaded or streamed.

    Subclasses receive a `column_map`, from each requested name to the column's name in the source.

    Attributes
    ----------
    names : sequence of str
        The column names.
    name : str
        What messages call the source.
    index_names : tuple of str
        The subset of `names` that are pandas index levels, which `.` in a formula excludes.
    paths : tuple of str
        The underlying files, which no output may overwrite.
    has_stable_order : bool
        Whether every read returns the rows in the same order.
    is_query : bool
        Whether each load runs a query again, and so may return other rows.
    can_skip_rows : bool
        Whether `with_predicates` has any effect.
    """

    names: Sequence[str]
    name = "the data"
    index_names: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    has_stable_order = True
    is_query = False
    can_skip_rows = False

    @property
    def _is_distributed(self) -> bool:
        return False

    def open_table(self, names: Iterable[str], in_memory_operation: Text = "") -> LoadedTable | Stream:
        """Load the columns if they are small or `in_memory_operation` needs all rows, and otherwise stream them."""
        column_map = self._resolve_all(names)
        if self._is_distributed and not in_memory_operation:
            return self._open_stream(column_map)
        byte_count = self._estimate_bytes(column_map)
        if byte_count <= READ_ONCE_BYTES:
            return self._load(column_map)
        if not in_memory_operation:
            return self._open_stream(column_map)
        check_loadable(byte_count, in_memory_operation)
        table = self._load(column_map)
        note = Message(t"{in_memory_operation} needs all rows at once, so its columns were loaded into memory.")
        return LoadedTable(table.chunk, replace(table.metadata, notes=(*table.metadata.notes, note)))

    def with_predicates(self, predicates: Sequence[pl.Expr]) -> Self:
        """Return a source that may skip rows that fail one of `predicates`, as marked in `IS_READ_COLUMN`."""
        return self

    def get_stored_dtype(self, name: str) -> pl.DataType | None:
        """Return the dtype of the column `name` if predicates may use it."""
        return None

    def load(self, names: Iterable[str]) -> LoadedTable:
        return self._load(self._resolve_all(names))

    def stream(self, names: Iterable[str]) -> Stream:
        return self._open_stream(self._resolve_all(names))

    def resolve(self, name: str) -> str:
        """Return the result of `find`, or raise a `DataError` if there is none."""
        if (column_name := self.find(name)) is not None:
            return column_name
        if matches := self._find_normalized_matches(name):
            raise DataError(f"{name!r} could mean {' or '.join(map(repr, matches))}.", "Name one, or rename it.")
        raise DataError(f"There is no column {name!r} in {self.name}.", suggest_names(name, self.names))

    def find(self, name: str) -> str | None:
        """Return the column called `name`, or else the only one that differs from it in case or outer whitespace."""
        if len(self._indices_by_name.get(name, ())) == 1:
            return name
        matches = self._find_normalized_matches(name)
        return matches[0] if len(matches) == 1 else None

    def _resolve_all(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self.resolve(name) for name in names}

    def _find_normalized_matches(self, name: str) -> Sequence[str]:
        return self._by_normalized_name.get(normalize_name(name), ())

    def _get_column_index(self, name: str) -> int:
        return self._indices_by_name[name][0]

    @cached_property
    def _indices_by_name(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            indices.setdefault(name, []).append(index)
        return indices

    @cached_property
    def _by_normalized_name(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name in self.names:
            groups.setdefault(normalize_name(name), []).append(name)
        return groups

    def _estimate_bytes(self, column_map: Mapping[str, str]) -> float:
        """Return the additional memory that loading the columns would take."""
        return 0

    @abstractmethod
    def _load(self, column_map: Mapping[str, str]) -> LoadedTable: ...

    def _open_stream(self, column_map: Mapping[str, str]) -> Stream:
        raise TypeError("Data in memory is never streamed.")


class DetachedSource(Source):
    """What a pickled fit keeps of its source: the column names and file paths, and no values."""

    def __init__(self, source: Source) -> None:
        self.names, self.name, self.paths = list(source.names), source.name, source.paths
        self.has_stable_order = source.has_stable_order

    def _load(self, column_map: Mapping[str, str]) -> LoadedTable:
        names = ", ".join(map(repr, column_map))
        raise DataError(
            f"A pickled fit holds only the columns that it uses, so it cannot read {names}.",
            "Make this call before pickling, or fit the model again.",
        )


def normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def check_loadable(byte_count: float, operation_name: Text) -> None:
    """Raise a `DataError` if an operation that needs all rows in memory would exceed the limit."""
    if byte_count > limits.MAX_LOAD_BYTES:
        raise DataError(
            t"{operation_name} needs all rows at once: about {byte_count / 1e9:.1f} GB, over the limit of "
            t"{limits.MAX_LOAD_BYTES / 1e9:.1f} GB.",
            "If they do fit in memory, load them yourself and pass the frame.",
        )
