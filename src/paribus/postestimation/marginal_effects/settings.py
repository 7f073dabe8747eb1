"""Resolve the arguments that slopes and margins share: variables by name, `at` and `by`."""

import datetime
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from paribus.data.sources.columns import format_labels
from paribus.data.sources.source import normalize_name
from paribus.data.sources.table import Chunk
from paribus.design.sample.levels import Grouping
from paribus.design.sample.row_view import RowView
from paribus.design.sample.specification import resolve_keys
from paribus.errors import DataError, FormulaError, suggest_names
from paribus.formatting.lists import format_list
from paribus.formula.derivatives import contains
from paribus.formula.functions import bind_arguments
from paribus.formula.node import Node, make_column_node
from paribus.messages import Argument, Call, Message
from paribus.models.solution import LeastSquaresSolution
from paribus.postestimation.marginal_effects.inputs import InputVariable, Value, format_value_label
from paribus.postestimation.marginal_effects.observations import attach_grouping


def resolve_groups(
    solution: LeastSquaresSolution, by: str | Iterable[str] | None
) -> tuple[LeastSquaresSolution, Grouping | None]:
    """Return the solution on a sample that also reads the columns of `by`, and their grouping."""
    keys = () if by is None else resolve_keys("by", by, solution.sample.source)
    key = tuple(dict.fromkeys(chain(*keys)))
    return attach_grouping(solution, key) if key else (solution, None)


def resolve_predictors(
    predictors: Sequence[InputVariable], names: Any, parameter: Argument | Call
) -> list[InputVariable]:
    """Return the predictors for one name or several. Errors attribute the names to `parameter`."""
    by_label = {predictor.label: predictor for predictor in predictors}
    names = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    return list(dict.fromkeys(_look_up_name(by_label, name, parameter) for name in names))


def _look_up_name[T](by_label: Mapping[str, T], name: Any, parameter: Argument | Call) -> T:
    if not isinstance(name, str):
        raise FormulaError(t"{parameter} takes variable names, not {name!r}.", "Give each name as a string.")
    matches = [name] if name in by_label else [key for key in by_label if normalize_name(key) == normalize_name(name)]
    if len(matches) != 1:
        raise FormulaError(
            t"{parameter} names {name!r}, which the model's terms do not use.", suggest_names(name, by_label)
        )
    return by_label[matches[0]]


def resolve_settings(predictors: Sequence[InputVariable], at: Mapping[str, Any] | None) -> dict[Node, list[Value]]:
    if at is None:
        return {}
    if not isinstance(at, Mapping):
        raise FormulaError(t"{Argument('at')} takes a dict of values by variable.", "Write it as {'age': [30, 50]}.")
    variables_by_name: dict[str, tuple[Node, InputVariable | None]] = {
        node.value: (node, None)
        for predictor in predictors
        for node in predictor.node.walk()
        if node.kind == "name" and contains(predictor.node, node)
    }
    variables_by_name |= {predictor.label: (predictor.node, predictor) for predictor in predictors}
    settings = {}
    for name, values in at.items():
        node, predictor = _look_up_name(variables_by_name, name, Argument("at"))
        is_sequence = isinstance(values, Iterable) and not isinstance(values, str) and getattr(values, "shape", 1) != ()
        values = list(values) if is_sequence else [values]
        if predictor and _are_interval_members(predictor, values):
            node, predictor = bind_arguments(node)["x"], None
        settings[node] = [_parse_value(name, predictor, value) for value in values]
        if not settings[node]:
            raise FormulaError(t"{Argument('at')} gives no value for {name!r}.", "Give at least one.")
        for other in predictors:
            _check_intervals(other, node, settings[node])
    return settings


def _are_interval_members(predictor: InputVariable, values: list[Any]) -> bool:
    """Whether `values` are numbers for a `cut()` to classify, and not the labels of its levels."""
    if not (predictor.factor and predictor.node.is_call("cut")):
        return False
    return all(isinstance(value, Real) for value in values) and not set(map(str, values)) <= {*predictor.factor.levels}


def _check_intervals(predictor: InputVariable, node: Node, values: list[Value]) -> None:
    """Reject a value of `node` that a `cut()` maps to no level of the sample."""
    call, factor = predictor.node, predictor.factor
    if not (factor and call.is_call("cut")) or call == node:
        return
    column = make_column_node(node.key)
    if (substituted := call.rewrite(lambda child: column if child == node else child)).list_columns() != [node.key]:
        return
    for value in values:
        if RowView(Chunk({node.key: value.column}, 1)).evaluate(substituted)[0] not in factor.levels:
            raise DataError(
                t"{Argument('at')} gives {value.label} for {node.label!r}, which is in no interval of the sample.",
                f"The intervals are {format_list(factor.levels)}.",
            )


def _parse_value(name: str, predictor: InputVariable | None, value: Any) -> Value:
    value = value.item() if isinstance(value, np.generic) else value
    if predictor and predictor.factor:
        text = format_labels(pl.Series([value]))[0] if isinstance(value, Real | datetime.date) else str(value)
        for level in predictor.levels:
            if level.label == text:
                return level
        for level in predictor.levels:  # A level with a value label also matches its numeric code.
            if format_labels(pl.Series(level.column))[0] == text:
                return level
        raise DataError(
            f"{value!r} is not a level of {name!r} in the sample.", suggest_names(text, predictor.factor.levels)
        )
    if isinstance(value, Real) and math.isfinite(value):
        return Value(format_value_label(float(value)), np.array([value], float))
    if isinstance(value, datetime.date) or (isinstance(value, str) and predictor is None):
        return Value(str(value), pl.Series([value]))
    raise DataError(
        t"{Argument('at')} gives {value!r} for {name!r}.", "Give each value separately, as a finite number or a date."
    )


def build_labels(
    names: list[str] | None, settings: Mapping[Node, list[Value]], grouping: Grouping | None
) -> pl.DataFrame:
    """Label each estimate. The term in `names` changes slowest, then the values of `settings`, then the groups."""
    columns = {} if names is None else {"term": pl.Series(names, dtype=pl.String)}
    reserved_names = {"term", "estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"}

    def add_column(name: str, role: str, values: pl.Series, run_length: int) -> None:
        while name in reserved_names or name in columns:
            name = f"{name} ({role})"
        columns[name] = values.gather(np.arange(row_count) // run_length % len(values))

    run_length = math.prod(map(len, settings.values())) * (grouping.level_count if grouping else 1)
    row_count = run_length if names is None else len(names)
    for node, values in settings.items():
        run_length //= len(values)
        is_numeric = all(isinstance(value.column, np.ndarray) for value in values)
        column = pl.Series([value.column[0] if is_numeric else value.label for value in values])
        add_column((bind_arguments(node)["x"] if node.is_call("cut") else node).label, "at", column, run_length)
    if grouping:
        for node, levels in zip(grouping.key, grouping.get_level_values()):
            add_column(node.label, "by", levels.gather(grouping.sort_codes()), 1)
    return pl.DataFrame(columns)


def iter_extrapolation_notes(predictor: InputVariable, settings: Mapping[Node, list[Value]]) -> Iterator[str]:
    values = [value.column[0] for value in settings.get(predictor.node, ()) if isinstance(value.column, np.ndarray)]
    if (summary := predictor.summary) and not all(summary.low <= value <= summary.high for value in values):
        span = f"{format_value_label(summary.low, 6)} to {format_value_label(summary.high, 6)}"
        yield Message(t"{Argument('at')} extrapolates: in the sample, {predictor.label} runs from {span}.")
