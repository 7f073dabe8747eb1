"""The columns that one or more models read, opened once, before any row is dropped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from paribus.data.readers.metadata import IS_READ_COLUMN
from paribus.data.sources.files import FileSource
from paribus.data.sources.fingerprint import Fingerprint, scan_columns
from paribus.data.sources.source import Source
from paribus.data.sources.table import Chunk, LoadedTable, Stream
from paribus.design.sample.lags import add_lag_columns
from paribus.design.sample.pushdown import build_predicates
from paribus.design.sample.specification import Specification, is_row_separable
from paribus.design.sample.time_steps import TimeStep
from paribus.formula.node import Node


@dataclass(frozen=True, eq=False, slots=True)
class InputTable:
    """A loaded table with its lag columns, or a stream. See `ColumnScan` for the last two attributes."""

    table: LoadedTable | Stream
    time_steps: Mapping[Node, TimeStep]
    fingerprint: Fingerprint
    valid_columns: frozenset[str]


def open_input_table(specifications: Sequence[Specification], source: Source) -> InputTable:
    """Open the columns of `specifications`, which all have the same condition."""
    columns = tuple(dict.fromkeys(name for item in specifications for name in item.list_columns(source)))
    lag_terms = tuple(dict.fromkeys(node for item in specifications for node in item.lag_terms))
    where, load_reason = specifications[0].where, lag_terms[0].text if lag_terms else ""
    if isinstance(where, pl.Expr) and not is_row_separable(where):
        load_reason = "A condition that depends on other rows"
    predicates = [] if load_reason else build_predicates(where, source)
    table = source.with_predicates(predicates).open_table(columns, load_reason)
    if not isinstance(table, LoadedTable):
        return InputTable(table, {}, {}, frozenset())
    chunk, steps = add_lag_columns(table.chunk, lag_terms, {})
    if isinstance(source, FileSource):
        return InputTable(LoadedTable(chunk, table.metadata), steps, {}, frozenset())
    scan = scan_columns(chunk, columns)
    return InputTable(LoadedTable(chunk, table.metadata), steps, scan.fingerprint, scan.valid_columns)


def select_columns(chunk: Chunk, columns: Sequence[str], specification: Specification) -> Chunk:
    """Return the chunk with only `columns` and the lags of `specification`, so that a fit holds no other data."""
    names = {*columns, *(node.key for node in specification.lag_terms), IS_READ_COLUMN}
    if names.issuperset(chunk.columns):
        return chunk
    return Chunk(
        {name: chunk.columns[name] for name in chunk.columns if name in names},
        chunk.length,
        partitions=chunk.partitions,
    )
