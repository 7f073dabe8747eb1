"""Descriptive statistics of each column, computed in one pass over chunks."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from paribus.data.readers.reader import Files
from paribus.formatting.document import DefinitionList, Document, Printable, TextTable
from paribus.formatting.numbers import format_count, format_significant
from paribus.messages import Message
from paribus.reporting.tables.frames import read_columns

# Above this number of distinct values, a column's values are not counted, so that memory is bounded.
_MAX_DISTINCT = 10_000
_MAX_NUMERIC_LEVELS, _MAX_LISTED_LEVELS, _MAX_LABEL_WIDTH = 6, 6, 30
_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(("column", "type"), pl.String),
    **dict.fromkeys(("missing", "distinct"), pl.Int64),
    **dict.fromkeys(("mean", "sd", "min", "max"), pl.Float64),
    **dict.fromkeys(("first", "last"), pl.String),
}


@dataclass(frozen=True, eq=False, repr=False)
class Description(Printable):
    """Descriptive statistics of a data set.

    Attributes
    ----------
    rows : int
        The number of rows.
    columns : polars.DataFrame
        The statistics, with one row for each column of the data.
    levels : mapping of str to mapping of str to int
        The frequency of each value in descending order, for text, labeled codes and numbers with few distinct values.
    notes : tuple of str
        Caveats from reading the data.
    """

    rows: int
    columns: pl.DataFrame
    levels: Mapping[str, Mapping[str, int]]
    notes: tuple[str, ...]

    def tidy(self) -> pl.DataFrame:
        """Return `columns`. `first` and `last` are the range of dates, and `distinct` is null above 10,000."""
        return self.columns.clone()

    def build_document(self) -> Document:
        rows, details = [], []
        for name, kind, missing, distinct, mean, sd, low, high, first, last in self.columns.rows():
            extremes = (
                f"{extreme:,.0f}" if kind == "integer" and extreme is not None else format_significant(extreme)
                for extreme in (low, high)
            )
            count = "" if kind == "other" else "many" if distinct is None else f"{distinct:,}"
            rows.append(
                (name, kind, f"{missing:,}", count, format_significant(mean), format_significant(sd), *extremes)
            )
            if first is not None:
                details.append((name, f"{first} to {last}"))
            elif self.levels.get(name):
                details.append((name, _format_levels(self.levels[name])))
        table = TextTable(("column", "type", "missing", "distinct", "mean", "sd", "min", "max"), rows, 2)
        title = f"{format_count(self.rows, 'row')}, {format_count(len(rows), 'column')}"
        return Document(title, [table, DefinitionList(details)], self.notes)


def _format_levels(levels: Mapping[str, int]) -> str:
    items = [
        f"{level if len(level) <= _MAX_LABEL_WIDTH else level[: _MAX_LABEL_WIDTH - 3] + '...'} ({count:,})"
        for level, count in list(levels.items())[:_MAX_LISTED_LEVELS]
    ]
    return ", ".join(items) + (f" and {len(levels) - len(items):,} more" if len(levels) > len(items) else "")


class _ColumnAccumulator:
    """Running statistics of a column. Means and sums of squares are merged as in Chan, Golub and LeVeque (1983)."""

    def __init__(self, dtype: pl.DataType) -> None:
        self.kind = _classify_dtype(dtype)
        self.missing_count = self.infinite_count = self.n = 0
        self.mean = self.sum_of_squares = 0.0
        self.extremes: list[Any] = []
        self.counts: Counter[Any] | None = None if self.kind == "other" else Counter()

    def add(self, column: pl.Series) -> None:
        values = column.alias("value").drop_nulls()
        if self.kind == "number":
            values = values.cast(pl.Float64).drop_nans()
        elif self.kind == "text":
            values = values.cast(pl.String)
            values = values.filter(values.str.strip_chars() != "")
        self.missing_count += len(column) - len(values)
        if self.counts is not None:
            is_over_limit = values.head(4 * _MAX_DISTINCT).n_unique() > _MAX_DISTINCT
            self.counts.update(dict(() if is_over_limit else values.value_counts().head(_MAX_DISTINCT + 1).rows()))
            self.counts = None if is_over_limit or len(self.counts) > _MAX_DISTINCT else self.counts
        if self.kind in ("number", "integer", "boolean"):
            numbers = values.cast(pl.Float64)
            values = numbers.filter(numbers.is_finite())
            self.infinite_count += len(numbers) - len(values)
            self._add_moments(values)
        if len(values) and self.kind not in ("text", "other"):
            extremes: list[Any] = [*self.extremes, values.min(), values.max()]
            self.extremes = [min(extremes), max(extremes)]

    def _add_moments(self, values: Any) -> None:
        if n := len(values):
            delta, total = values.mean() - self.mean, self.n + n
            self.sum_of_squares += values.var(ddof=0) * n + (delta * delta * self.n * n / total if self.n else 0)
            self.mean, self.n = self.mean + delta * n / total, total

    def get_statistics(self) -> tuple[Any, ...]:
        sd = math.sqrt(self.sum_of_squares / (self.n - 1)) if self.n > 1 else None
        statistics = (self.mean, sd, *self.extremes) if self.n else (None,) * 4
        dates = map(str, self.extremes) if self.extremes and self.kind == "date" else (None, None)
        return self.kind, self.missing_count, None if self.counts is None else len(self.counts), *statistics, *dates

    def get_level_counts(self, labels: Mapping[Any, str]) -> dict[str, int] | None:
        if self.counts is None or not (labels or self.kind == "text" or len(self.counts) <= _MAX_NUMERIC_LEVELS):
            return None
        ordered = sorted(self.counts.items(), key=lambda item: (-item[1], item[0]))
        return {f"{value} = {labels[value]}" if value in labels else str(value): count for value, count in ordered}


def _classify_dtype(dtype: pl.DataType) -> str:
    if dtype.is_numeric():
        return "integer" if dtype.is_integer() else "number"
    if dtype in (pl.Date, pl.Datetime):
        return "date"
    return "boolean" if dtype == pl.Boolean else "text" if dtype in (pl.String, pl.Categorical, pl.Enum) else "other"


def describe_columns(data: pl.DataFrame | Files, columns: Sequence[str] | None = None) -> Description:
    """Return each column's type, missing count, moments, range and levels. NaN and blank text count as missing."""
    frames, metadata = read_columns(data, columns)
    accumulators: dict[str, _ColumnAccumulator] = {}
    rows = 0
    for frame in frames:
        rows += len(frame)
        for column in frame:
            if column.name not in accumulators:
                accumulators[column.name] = _ColumnAccumulator(column.dtype)
            accumulators[column.name].add(column)
    notes = [
        *metadata.notes,
        *(Message(ambiguity.message, "It is described as text.") for ambiguity in metadata.ambiguous.values()),
    ]
    notes += (
        f"{name!r} has {format_count(column.infinite_count, 'infinite value')}, excluded from its mean and range."
        for name, column in accumulators.items()
        if column.infinite_count
    )
    levels = {
        name: column.get_level_counts(metadata.value_labels.get(name, {})) for name, column in accumulators.items()
    }
    table = pl.DataFrame(
        [(name, *column.get_statistics()) for name, column in accumulators.items()], _SCHEMA, orient="row"
    )
    return Description(
        rows, table, {name: counts for name, counts in levels.items() if counts is not None}, tuple(notes)
    )
