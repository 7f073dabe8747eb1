"""Load the variables to describe, without the rows whose group or weight excludes them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from paribus.arrays import Floats, Integers
from paribus.data.sources.columns import Values, as_floats, as_series, format_labels, take_rows
from paribus.data.sources.dispatch import open_source
from paribus.data.sources.source import Source
from paribus.design.matrix.factors import apply_value_labels
from paribus.design.sample.specification import resolve_variable
from paribus.errors import DataError, FormulaError
from paribus.formatting.numbers import format_count
from paribus.messages import Argument, Call

type Columns = str | Iterable[str] | None

_PREFIX_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Levels:
    """The distinct `values` of a variable in order, and each row's index in them, or their count if it is missing."""

    values: pl.Series
    codes: Integers


@dataclass(frozen=True, eq=False)
class Variable:
    """A column, with the variable label and value labels of its file. `label` defaults to `name`."""

    name: str
    label: str
    values: Values
    value_labels: Mapping[float | str, str]
    is_factor: bool = False

    @property
    def kind(self) -> Literal["number", "factor", "time", "other"]:
        dtype = self.values.dtype
        if isinstance(dtype, np.dtype) or dtype.is_numeric() or dtype == pl.Boolean:
            return "factor" if self.is_factor else "number"
        if dtype.is_temporal():
            return "factor" if self.is_factor else "time"
        return "factor" if dtype in (pl.String, pl.Categorical, pl.Enum) else "other"

    def to_floats(self) -> Floats:
        return np.asarray(self.values, float) if isinstance(self.values, np.ndarray) else as_floats(self.values)

    def to_series(self) -> pl.Series:
        """Return the values, with null for NaN, infinities and blank text."""
        series = as_series(self.values)
        if series.dtype.is_float():
            return series.set(~series.is_finite().fill_null(True), None)
        if series.dtype in (pl.String, pl.Categorical):
            series = series.cast(pl.String)
            return series.set((series.str.strip_chars() == "").fill_null(False), None)
        return series

    def find_levels(self, max_count: int) -> Levels | None:
        """Return the observed levels, or None if there are over `max_count`."""
        if self.kind == "other":
            raise DataError(f"{self.name!r} holds {self.values.dtype}, which has no levels.", "Name another column.")
        series = as_series(self.values)
        # A prefix usually has every level, or too many, so the rows are hashed at most once.
        values = self.select_valid(series.head(_PREFIX_ROWS).unique()).sort()
        if len(values) > max_count:
            return None
        codes = _encode_levels(series, values)
        if len(unseen := self.select_valid(series.filter(pl.Series(codes == len(values))).unique())):
            if len(values := pl.concat([values, unseen]).sort()) > max_count:
                return None
            codes = _encode_levels(series, values)
        return Levels(values, codes)

    def select_valid(self, values: pl.Series) -> pl.Series:
        """Return the elements of `values` that are not missing."""
        return Variable(self.name, self.label, values, {}).to_series().drop_nulls()

    def format_levels(self, levels: Levels) -> list[str]:
        return apply_value_labels(levels.values.to_list(), format_labels(levels.values).to_list(), self.value_labels)


def _encode_levels(series: pl.Series, values: pl.Series) -> Integers:
    """Return the index in `values` of each element of `series`, or the length of `values` if it is absent."""
    if not len(values):
        return np.zeros(len(series), np.uint16)
    if values.dtype == pl.String:
        codes = series.cast(pl.Enum(values), strict=False).to_physical().cast(pl.UInt16).fill_null(len(values))
    else:
        indices = pl.Series(range(len(values)), dtype=pl.UInt16)
        codes = series.to_physical().replace_strict(values.to_physical(), indices, default=len(values))
    return codes.cast(pl.UInt16).to_numpy()


@dataclass(frozen=True, eq=False)
class Dataset:
    """The retained rows of the variables.

    Attributes
    ----------
    weights : (row_count,) or None
        Positive, with a maximum of 1.
    dropped : mapping of str to int
        The number of rows dropped for each reason.
    notes : tuple of str
        Caveats from reading the data.
    paths : tuple of str
        The input files, which no output may overwrite.
    """

    variables: list[Variable]
    group: Variable | None
    weights: Floats | None
    weights_label: str
    row_count: int
    dropped: Mapping[str, int]
    notes: tuple[str, ...]
    paths: tuple[str, ...]

    def describe_sample(self) -> list[str]:
        """Return sentences on the weights and the dropped rows."""
        reasons = "; ".join(f"{format_count(count, 'row')} ({reason})" for reason, count in self.dropped.items())
        notes = [f"Weighted by {self.weights_label}."] if self.weights is not None else []
        return notes + ([f"Dropped: {reasons}."] if reasons else [])


def load_dataset(
    call: Call,
    data: Any,
    columns: Columns,
    *,
    group: str | None = None,
    group_keyword: str = "by",
    weights: str | None = None,
) -> Dataset:
    """Load `columns`, by default all but `group`, `weights` and a pandas index, for the function `call`."""
    source = open_source(data)
    group, weights = (
        None if name is None else source.resolve(resolve_variable(keyword, name, source).value)
        for keyword, name in ((group_keyword, group), ("weights", weights))
    )
    if columns is None:
        excluded = {group, weights, *source.index_names}
        selection = [(name, False) for name in source.names if name not in excluded]
    else:
        selection = _resolve_columns(columns, source)
    if not selection:
        raise DataError(t"{call} has no columns to use.", t"Name one or more in {Argument('columns')}.")
    names = dict.fromkeys(name for name in (*dict(selection), group, weights) if name is not None)
    table: Any = source.open_table(names, t"{call}")
    metadata, row_count = table.metadata, table.chunk.length
    if not row_count:
        raise DataError(f"There are no rows in {source.name}.", "Give data with observations.")
    for name, ambiguity in metadata.ambiguous.items():
        is_required = name == weights or (columns is not None and (name, False) in selection)
        if is_required or (name == group and not ambiguity.is_valid_key):
            raise DataError(ambiguity.message)

    def get_variable(name: str, rows: range | np.ndarray, is_factor: bool = False) -> Variable:
        label, values = metadata.variable_labels.get(name) or name, take_rows(table.chunk.columns[name], rows)
        return Variable(name, label, values, metadata.value_labels.get(name, {}), is_factor)

    rows: range | np.ndarray = range(row_count)
    exclusions, weight_values = {}, None
    group_variable = None if group is None else get_variable(group, rows)
    if group_variable is not None:
        exclusions[f"missing {group}"] = group_variable.to_series().is_null().to_numpy()
    if weights is not None:
        weight_values = _validate_weights(get_variable(weights, rows))
        exclusions |= {"missing weight": ~np.isfinite(weight_values), "zero weight": weight_values == 0}
    is_dropped, dropped = np.zeros(row_count, bool), {}
    for reason, mask in exclusions.items():
        if count := int(np.count_nonzero(mask & ~is_dropped)):
            dropped[reason], is_dropped = count, is_dropped | mask
    if dropped:
        rows = np.flatnonzero(~is_dropped)
        if not len(rows):
            raise DataError(f"Every row is dropped: {', '.join(dropped)}.", "Check that column, or leave it out.")
        weight_values = None if weight_values is None else weight_values[rows]
    return Dataset(
        [get_variable(name, rows, is_factor) for name, is_factor in selection],
        get_variable(group, rows) if dropped and group is not None else group_variable,
        None if weight_values is None else weight_values / weight_values.max(),
        "" if weights is None else metadata.variable_labels.get(weights) or weights,
        len(rows),
        frozendict(dropped),
        (*metadata.notes, *(metadata.ambiguous[name].message for name in names if name in metadata.ambiguous)),
        source.paths,
    )


def _resolve_columns(columns: Columns, source: Source) -> list[tuple[str, bool]]:
    """Return the name in `source` of each distinct column, and whether it is written as ``factor(name)``."""
    selection = []
    for text in columns if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]:
        is_expression = isinstance(text, str) and source.find(text) is None
        match = re.fullmatch(r"factor\((.+)\)", str(text)) if is_expression else None
        node = resolve_variable("columns", match[1] if match else text, source)
        selection.append((source.resolve(node.value), match is not None))
    return list(dict.fromkeys(selection))


def _validate_weights(variable: Variable) -> Floats:
    if variable.kind != "number":
        raise DataError(f"The weights in {variable.name!r} are not numbers.", "Name a numeric column.")
    values = variable.to_floats()
    if len(negative := values[(values < 0) & np.isfinite(values)]):
        raise DataError(
            f"The weights in {variable.name!r} cannot be negative, but one is {negative.min():g}.",
            "Correct it, or remove such rows.",
        )
    return values


def select_numeric_variables(dataset: Dataset, is_explicit: bool, max_count: int) -> tuple[list[Variable], list[str]]:
    """Return from 2 to `max_count` numeric variables, and the names of those skipped.

    If `is_explicit`, the caller named the variables, so dates count as numbers and any other type is an error.
    """
    kinds = ("number", "time") if is_explicit else ("number",)
    variables = [variable for variable in dataset.variables if variable.kind in kinds]
    skipped = [variable.name for variable in dataset.variables if variable.kind not in kinds]
    if is_explicit and skipped:
        raise DataError(f"{skipped[0]!r} is not numeric.", "Leave it out, or code it as numbers.")
    if not 2 <= len(variables) <= max_count:
        raise FormulaError(
            f"Cannot form pairs from {format_count(len(variables), 'numeric column')}.",
            t"Name from 2 to {max_count:,} in {Argument('columns')}.",
        )
    return variables, skipped
