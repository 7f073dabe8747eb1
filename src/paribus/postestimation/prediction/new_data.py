"""Read the columns that a prediction needs from any source, in the encoding that they had in the fit."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from paribus.data.readers.metadata import SkippedRowsNote
from paribus.data.sources.columns import Column, as_series, format_labels, take_rows
from paribus.data.sources.fingerprint import build_frame
from paribus.data.sources.source import Source
from paribus.data.sources.table import Chunk, LoadedTable, Stream
from paribus.design.matrix.design import Design
from paribus.design.matrix.factors import Factor
from paribus.design.sample.evaluation import is_text
from paribus.design.sample.lags import add_lag_columns
from paribus.design.sample.passes import InMemoryRows, RowSource
from paribus.design.sample.sample import Sample, check_unambiguous
from paribus.design.sample.specification import find_lag_terms
from paribus.design.sample.time_steps import TimeStep
from paribus.errors import DataError
from paribus.formatting.lists import format_list
from paribus.formula.node import Node
from paribus.postestimation.prediction.augment import prepend_inputs


def normalize_new_data(data: Any) -> Any:
    """Convert a list of records, or a mapping with scalars to broadcast, to columns. Other data is unchanged."""
    if isinstance(data, list | tuple):
        if not data or not all(isinstance(record, Mapping) for record in data):
            raise DataError(
                "A list of new observations needs a dict for each, and at least one.",
                "Name the values, as in [{'x': 1}, {'x': 2}] or {'x': [1, 2]}.",
            )
        names = dict.fromkeys(name for record in data for name in record)
        for index, record in enumerate(data):
            if absent_names := [name for name in names if name not in record]:
                raise DataError(
                    f"The dict at index {index} has no key {absent_names[0]!r}, which another one has.",
                    "Give every dict the same keys, with None for a missing value.",
                )
        return {name: [record[name] for record in data] for name in names}
    if not isinstance(data, Mapping):
        return data
    if not data:
        raise DataError("The dict of new observations is empty.", "Name a value, or give no data for the fitted rows.")
    columns = {name: values for name, values in data.items() if not _is_scalar(values)}
    columns = {name: values if hasattr(values, "__len__") else list(values) for name, values in columns.items()}
    row_count = max(map(len, columns.values()), default=1)
    return {name: columns[name] if name in columns else _repeat_scalar(data[name], row_count) for name in data}


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str | bytes) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0


def _repeat_scalar(value: Any, row_count: int) -> Any:
    is_numpy = isinstance(value, np.generic | np.ndarray)
    return np.full(row_count, value) if is_numpy or isinstance(value, float) else [value] * row_count


@dataclass(frozen=True)
class InputFormat:
    """How a model's columns were encoded when it was fitted.

    Attributes
    ----------
    codes, orders, is_temporal : mapping
        By column: the code behind each value label, the only valid levels, in order, and whether it held dates.
    time_steps : mapping
        The step of each lag term.
    keys : tuple of Node
        The variables that name levels, whose type a reader may leave undecided.
    skipped_notes : tuple of str
        The notes on lines that the reader skipped in the fit's own file.
    """

    codes: Mapping[str, Mapping[str, str]]
    orders: Mapping[str, pl.Enum]
    is_temporal: Mapping[str, bool]
    time_steps: Mapping[Node, TimeStep]
    keys: tuple[Node, ...]
    skipped_notes: tuple[str, ...] = ()


def build_input_format(sample: Sample, design: Design, inputs: Sequence[Node]) -> InputFormat:
    factors = [variable for variable in design.variables.values() if isinstance(variable, Factor)]
    codes = {}
    for factor in factors if sample.metadata.value_labels else ():
        if (key := factor.grouping.key[0]).kind == "name":
            raw_labels = format_labels(factor.grouping.variable_levels[0].values)
            codes[key.value] = {factor.levels[index]: code for index, code in zip(factor.level_indices, raw_labels)}
    for grouping in (effect.grouping for effect in design.projections if sample.metadata.value_labels):
        for key, levels in zip(grouping.key, grouping.variable_levels):
            if key.kind == "name" and (labels := sample.metadata.value_labels.get(sample.source.resolve(key.value))):
                codes.setdefault(key.value, _invert_value_labels(labels, levels.values))
    names = dict.fromkeys(name for node in inputs for name in node.list_columns())
    columns = _get_typed_columns(sample.row_source)
    dtypes = {name: columns[name].dtype for name in names if name in columns and isinstance(columns[name], pl.Series)}
    nodes = (node for expression in inputs if expression.args for node in expression.walk())
    operands = (operand for node in nodes if node.is_chain("<", "<=", ">", ">=") for operand in node.args)
    ordered_names = {operand.value for operand in operands if operand.kind == "name"}
    orders = {name: dtype for name, dtype in dtypes.items() if name in ordered_names and isinstance(dtype, pl.Enum)}
    if outcome_levels := sample.specification.outcome_levels:
        orders.setdefault(design.formula.outcome.list_columns()[0], pl.Enum(outcome_levels))
    non_text_names = [name for name in names if name in columns and not is_text(take_rows(columns[name], range(0)))]
    is_temporal = {name: _is_temporal(columns[name]) for name in non_text_names}
    skipped_notes = tuple(note for note in sample.metadata.notes if isinstance(note, SkippedRowsNote))
    return InputFormat(codes, orders, is_temporal, sample.time_steps, list_key_variables(design), skipped_notes)


def _get_typed_columns(row_source: RowSource) -> Mapping[str, Column]:
    """Return columns with the dtypes of the fit's. For a stream they are empty, and come from its first chunk."""
    if isinstance(row_source, InMemoryRows):
        return row_source.rows.chunk.columns
    return next(row_source.stream.map(_drop_rows, frozendict[str, Column]))


def _drop_rows(chunk: Chunk) -> Mapping[str, Column]:
    return {name: take_rows(column, range(0)) for name, column in chunk.columns.items()}


def _invert_value_labels(labels: Mapping[float | str, str], levels: pl.Series) -> dict[str, str]:
    """Return the code of each label that has only one, if it is among `levels`."""
    label_counts, observed = Counter(labels.values()), set(format_labels(levels))
    codes = format_labels(pl.Series(list(labels), strict=False))
    return {label: code for label, code in zip(labels.values(), codes) if label_counts[label] == 1 and code in observed}


def list_key_variables(design: Design) -> tuple[Node, ...]:
    groupings = [projection.grouping for projection in design.projections]
    groupings += [variable.grouping for variable in design.variables.values() if isinstance(variable, Factor)]
    return tuple(node for grouping in groupings for node in grouping.key)


@dataclass(frozen=True, eq=False)
class NewData:
    """An open table of new rows."""

    input_format: InputFormat
    table: LoadedTable | Stream
    lag_terms: tuple[Node, ...]

    def map[S](self, function: Callable[[Chunk], S]) -> Iterator[S]:
        """Return `function` of each chunk, in the fit's encoding and with its lags."""
        return self.map_with_input(partial(_drop_input, function))

    def map_with_input[S](self, function: Callable[[tuple[Chunk, Chunk]], S]) -> Iterator[S]:
        """Do as `map`, with each chunk paired with the chunk as it was read."""
        prepare = partial(_prepare_chunk, self.input_format, self.lag_terms)
        if isinstance(self.table, LoadedTable):
            return iter([function(prepare(self.table.chunk))])
        return self.table.map(prepare, function)


def open_new_data(
    input_format: InputFormat, source: Source, inputs: Sequence[Node], other_names: Sequence[str] = ()
) -> NewData:
    input_names = dict.fromkeys(name for node in inputs for name in node.list_columns())
    # A column that is only passed through, as the outcome may be, can hold any level.
    orders = {name: order for name, order in input_format.orders.items() if name in input_names}
    input_format, names = replace(input_format, orders=orders), [*input_names, *other_names]
    lag_terms = find_lag_terms(inputs)
    table = source.open_table(names or source.names[:1], lag_terms[0].text if lag_terms else "")
    if table.metadata.ambiguous:
        check_unambiguous(source, table.metadata, inputs, input_format.keys)
    return NewData(input_format, table, lag_terms)


def map_new_data(
    input_format: InputFormat, source: Source, inputs: Sequence[Node], function: Callable[[Chunk], pl.DataFrame]
) -> tuple[Iterator[pl.DataFrame], bool]:
    """Return the result of `function` for each chunk of the source, and whether the source is streamed.

    If the source has no stable row order, each result starts with the source's columns.
    """
    passthrough_names = [] if source.has_stable_order else list(source.names)
    new_data = open_new_data(input_format, source, inputs, passthrough_names)
    skipped = [note for note in new_data.table.metadata.notes if isinstance(note, SkippedRowsNote)]
    if skipped and skipped[0] not in input_format.skipped_notes:
        raise DataError(
            t"The predictions would not line up with the rows of the file. {skipped[0]}",
            "Write NA where a value is missing, move a row of means to the top, and delete what is not data.",
        )
    frames = new_data.map_with_input(partial(_apply_function, function, passthrough_names))
    return frames, not isinstance(new_data.table, LoadedTable)


def _prepare_chunk(input_format: InputFormat, lag_terms: Sequence[Node], chunk: Chunk) -> tuple[Chunk, Chunk]:
    return add_lag_columns(_apply_encodings(input_format, chunk), lag_terms, input_format.time_steps)[0], chunk


def _drop_input[S](function: Callable[[Chunk], S], chunks: tuple[Chunk, Chunk]) -> S:
    return function(chunks[0])


def _apply_function(
    function: Callable[[Chunk], pl.DataFrame], passthrough_names: Sequence[str], chunks: tuple[Chunk, Chunk]
) -> pl.DataFrame:
    frame = function(chunks[0])
    return prepend_inputs(build_frame(chunks[1], passthrough_names), frame) if passthrough_names else frame


def _apply_encodings(encodings: InputFormat, chunk: Chunk) -> Chunk:
    columns = dict(chunk.columns)
    for name, column in chunk.columns.items():
        if is_text(take_rows(column, range(0))):
            if name in encodings.codes or name in encodings.orders:
                texts = as_series(take_rows(column, range(chunk.length))).cast(pl.String)
                codes = encodings.codes.get(name)
                columns[name] = (
                    texts.replace(dict(codes)) if codes else _cast_to_enum(name, texts, encodings.orders[name])
                )
        elif name in encodings.orders:
            if not _is_all_null(column):
                levels = format_list(list(map(repr, encodings.orders[name].categories)))
                raise DataError(f"{name!r} is not text here, but had the levels {levels} in the fit.", "Use those.")
            columns[name] = pl.repeat(None, chunk.length, dtype=encodings.orders[name], eager=True)
        elif encodings.is_temporal.get(name, _is_temporal(column)) != _is_temporal(column) and not _is_all_null(column):
            actual, expected = ("dates", "numbers") if _is_temporal(column) else ("numbers", "dates")
            raise DataError(
                f"{name!r} holds {actual} here, but held {expected} in the fit.", f"Convert it to {expected}."
            )
    return Chunk(columns, chunk.length)


def _cast_to_enum(name: str, texts: pl.Series, order: pl.Enum) -> pl.Series:
    ordered = texts.cast(order, strict=False)
    if len(unknown_levels := texts.filter(ordered.is_null() & (texts.str.strip_chars() != ""))):
        raise DataError(
            f"{unknown_levels[0][:60]!r} is not among the levels that {name!r} had in the fit.",
            f"Replace it with one of {format_list(list(map(repr, order.categories)))}.",
        )
    return ordered


def _is_temporal(column: object) -> bool:
    return isinstance(column, pl.Series) and column.dtype.is_temporal()


def _is_all_null(column: object) -> bool:
    return isinstance(column, pl.Series) and column.null_count() == len(column)
