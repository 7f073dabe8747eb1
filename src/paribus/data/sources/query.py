"""Polars LazyFrames and DuckDB relations as a source."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import polars as pl

from paribus.data.readers.metadata import PIECE_ROWS, SourceMetadata
from paribus.data.sources.query_plan import QueryPlan, inspect_lazy_frame, inspect_relation
from paribus.data.sources.source import Source
from paribus.data.sources.table import LoadedTable, LocalStream, Stream, make_chunk
from paribus.errors import DataError


def open_lazy_frame(frame: pl.LazyFrame) -> Source:
    return QuerySource(frame, _run_query(inspect_lazy_frame, frame), "the LazyFrame")


def open_relation(relation: Any) -> Source:
    return QuerySource(relation.pl(lazy=True), inspect_relation(relation), "the DuckDB relation")


class QuerySource(Source):
    is_query = True

    def __init__(self, frame: pl.LazyFrame, plan: QueryPlan, name: str) -> None:
        self._frame, self.name = frame, name
        self.paths, self.has_stable_order = tuple(map(os.path.abspath, plan.paths)), plan.has_stable_order
        self._file_versions = self._get_file_versions()
        self._schema = _run_query(frame.collect_schema)
        self.names = self._schema.names()

    @cached_property
    def _row_count(self) -> int:
        return _run_query(self._frame.select(pl.len()).collect, engine="streaming").item()

    def _get_file_versions(self) -> list[tuple[int, int]]:
        return [(status.st_size, status.st_mtime_ns) for status in map(os.stat, filter(os.path.exists, self.paths))]

    def _select(self, column_map: Mapping[str, str]) -> pl.LazyFrame:
        return self._frame.select(pl.nth(sorted({self._get_column_index(name) for name in column_map.values()}) or [0]))

    def _iter_batches(self, column_map: Mapping[str, str]) -> Iterator[pl.DataFrame]:
        if self._get_file_versions() != self._file_versions:
            raise DataError(f"A file behind {self.name} has changed since it was first read.", "Fit the model again.")
        query = self._select(column_map)
        batches = iter(_run_query(query.collect_batches, chunk_size=PIECE_ROWS // 2))
        yield _run_query(query.clear().collect)  # A stream has at least one frame, even with no rows.
        while (batch := _run_query(next, batches, None)) is not None:
            yield batch

    def _estimate_bytes(self, column_map: Mapping[str, str]) -> float:
        return self._row_count * sum(24 if self._schema[name] == pl.String else 8 for name in set(column_map.values()))

    def _load(self, column_map: Mapping[str, str]) -> LoadedTable:
        return LoadedTable(make_chunk(_run_query(self._select(column_map).collect), column_map), SourceMetadata())

    def _open_stream(self, column_map: Mapping[str, str]) -> Stream:
        return LocalStream(partial(self._iter_batches, column_map), column_map, SourceMetadata(), self._row_count)


def _run_query(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call `function`, and raise Polars' errors as a `DataError`."""
    try:
        return function(*args, **kwargs)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise DataError(f"The query cannot be run: {str(error).splitlines()[0]}.", "Check its files.") from error
