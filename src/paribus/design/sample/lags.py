"""Lags, leads and differences, matched by time value on all input rows before any is dropped."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from paribus.arrays import Codes, Integers
from paribus.data.sources.columns import Column, Values, as_series, format_labels
from paribus.data.sources.table import Chunk
from paribus.design.sample.evaluation import is_text
from paribus.design.sample.levels import factorize_values
from paribus.design.sample.row_filter import find_invalid_rows
from paribus.design.sample.row_view import RowView
from paribus.design.sample.time_steps import TimeStep, convert_to_steps, make_step_error
from paribus.errors import DataError
from paribus.formula.functions import bind_arguments, parse_lag_distance, parse_literal
from paribus.formula.node import Node
from paribus.messages import Argument
from paribus.numerics.factorization import CodeLookup, combine_codes, factorize_integers


def add_lag_columns(
    chunk: Chunk, lag_terms: Sequence[Node], fitted_steps: Mapping[Node, TimeStep]
) -> tuple[Chunk, dict[Node, TimeStep]]:
    """Return `chunk` with a column for each lag term, and each term's step. `fitted_steps` override inference."""
    steps: dict[Node, TimeStep] = {}
    panels: dict[tuple[Node | None, ...], _Panel] = {}
    for node in lag_terms:
        arguments, rows = bind_arguments(node), RowView(chunk)
        layout = arguments.get("unit"), arguments["time"], arguments.get("step")
        if layout not in panels:
            step = fitted_steps.get(node) or (parse_literal(arguments["step"]) if "step" in arguments else None)
            try:
                panels[layout] = _Panel(rows, arguments.get("unit"), arguments["time"], step)
            except DataError as error:  # Here step= and unit= are formula syntax in every interface, so plain text.
                raise DataError(str(error.cause), str(error.fix)) from None
        steps[node] = panels[layout].step
        source_rows = panels[layout].find_source_rows(-parse_lag_distance(node))
        values = rows.evaluate(arguments["x"])
        column: Column
        is_lagged_series = node.value != "diff" and isinstance(values, pl.Series)
        if is_lagged_series and (is_text(values) or values.dtype in (pl.Date, pl.Datetime)):
            column = as_series(values).gather(pl.Series(source_rows).replace(-1, None))
        else:
            current = rows.evaluate_numeric(arguments["x"])
            lagged = np.where(source_rows < 0, np.nan, current[source_rows])
            column = current - lagged if node.value == "diff" else lagged
        chunk = Chunk({**chunk.columns, node.key: column}, chunk.length)
    return chunk, steps


class _Panel:
    def __init__(self, rows: RowView, unit: Node | None, time: Node, step: TimeStep | str | float | None) -> None:
        self._length = len(rows)
        missing, non_finite = find_invalid_rows(rows, (time,) if unit is None else (unit, time))
        self._rows = rows if missing is None or non_finite is None else rows.filter(~(missing | non_finite))
        times, factorization = factorize_values(self._rows.evaluate(time))
        self._ticks, self.step = convert_to_steps(time.label, times.values, step)
        self._times = factorization.codes
        self._units = factorize_values(self._rows.evaluate(unit))[1].codes if unit else np.zeros_like(self._times)
        pairs = factorize_integers([combine_codes(self._units, self._times, len(self._ticks))])
        if pairs.level_count < len(self._rows):
            row = int(pairs.first_rows[pairs.counts.argmax()])
            duplicate = self._rows.slice(row, row + 1)
            raise make_duplicate_time_error({node.label: duplicate.evaluate(node) for node in (unit, time) if node})
        self._pairs = pairs.lookup
        if step is None and len(self._ticks) > 1 and self.find_source_rows(1).max() < 0:
            raise make_step_error(time.label, self.step, 1)

    def find_source_rows(self, distance: int) -> Integers:
        """Return, for each row, the row of the same unit that is `distance` steps later, or -1."""
        times: Codes = CodeLookup(self._ticks).find(self._ticks + distance)[self._times]
        matches, index = self._pairs.find(combine_codes(self._units, times, len(self._ticks))), self._rows.to_indices()
        source_rows = np.full(self._length, -1)
        source_rows[index] = np.where(matches < 0, -1, index[matches])
        return source_rows


def make_duplicate_time_error(values: Mapping[str, Values]) -> DataError:
    """`values` holds one value of the time, after one of the unit if there is a unit."""
    pair = " and ".join(f"{name} = {format_labels(value)[0]}" for name, value in values.items())
    cause = f"More than one row has {pair}, so their order in time is unknown."
    if len(values) > 1:
        return DataError(cause, "Remove the duplicates, or use a finer unit.")
    return DataError(cause, t"For a panel, name its unit with {Argument('unit')}.")
