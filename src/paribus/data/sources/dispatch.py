"""Choose the source for a `data` argument, without importing the library that made it."""

import os
from collections.abc import Mapping
from typing import Any

import polars as pl

from paribus.data.sources.memory import ArraySource, PandasSource, PolarsSource
from paribus.data.sources.source import Source
from paribus.errors import DataError
lazy from paribus.data.readers.reader import Files, scan
lazy from paribus.data.sources.dask import DaskSource
lazy from paribus.data.sources.files import FileSource
lazy from paribus.data.sources.query import open_lazy_frame, open_relation


def open_source(data: Any) -> Source:
    """Wrap a data frame, a query, a mapping of columns or a path in a `Source`."""
    if isinstance(data, pl.DataFrame):
        return PolarsSource(data.clone())
    if isinstance(data, Source):
        return data
    libraries = {cls.__module__.partition(".")[0] for cls in type(data).__mro__}
    if "pandas" in libraries and hasattr(data, "columns"):
        return PandasSource(data.copy(deep=False))
    if isinstance(data, Mapping):
        _check_indexes_aligned(data)
        return ArraySource({str(name): values for name, values in data.items()})
    if isinstance(data, pl.LazyFrame):
        return open_lazy_frame(data)
    if libraries & {"duckdb", "_duckdb"} and hasattr(data, "sql_query"):
        return open_relation(data)
    if libraries & {"dask", "dask_expr"} and hasattr(data, "columns"):
        return DaskSource(data)
    if hasattr(data, "column_names"):
        return ArraySource(dict(zip(data.column_names, data.columns)), data.column_names)
    if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype") and not hasattr(data, "type"):
        return PolarsSource(pl.DataFrame(data))
    if names := getattr(getattr(data, "dtype", None), "names", None):
        return ArraySource({name: data[name] for name in names})
    if isinstance(data, str | os.PathLike | Files):
        return FileSource(data if isinstance(data, Files) else scan(data))
    raise DataError(
        f"A {type(data).__name__} cannot be the data.",
        "Give a Polars, pandas, Arrow or Dask frame, a DuckDB relation, a dict of columns, or a path.",
    )


def _check_indexes_aligned(columns: Mapping[str, Any]) -> None:
    indexes = [(name, values.index) for name, values in columns.items() if hasattr(values, "iloc")]
    for name, index in indexes[1:]:
        if not index.equals(indexes[0][1]):
            raise DataError(
                f"{indexes[0][0]!r} and {name!r} have different pandas indexes, so their rows may not match.",
                "Put them in one DataFrame, which aligns them.",
            )
