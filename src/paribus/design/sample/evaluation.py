"""Evaluate expressions on rows. Numbers are float64 with NaN for missing; a Boolean result is 1, 0 or NaN."""

import datetime
from collections.abc import Callable
from functools import partial, reduce
from operator import eq, ge, gt, le, lt, ne
from typing import Any

import numpy as np
import polars as pl

from paribus.arrays import Floats, Mask
from paribus.data.sources.columns import Values, as_floats, as_series, format_labels
from paribus.data.temporal import UNKNOWN_OFFSET_ZONE, parse_quarters
from paribus.errors import DataError
from paribus.formula.functions import (
    FUNCTIONS,
    LAG_FUNCTIONS,
    OPERATORS,
    PERIODS,
    bind_arguments,
    parse_intervals,
    parse_literal_list,
)
from paribus.formula.node import Node

ColumnGetter = Callable[[str], Values]

_COMPARISONS = {"==": eq, "=": eq, "!=": ne, "<": lt, "<=": le, ">": gt, ">=": ge}


def evaluate(node: Node, get_column: ColumnGetter) -> Any:
    """Return one value per row, or a scalar if `node` uses no column."""
    if node.kind == "name":
        return get_column(node.value)
    if node.kind in ("number", "text"):
        return node.value
    if node.kind == "group":
        return evaluate(node.args[0], get_column)
    if node.kind == "call":
        return _evaluate_call(node, get_column)
    if node.kind == "prefix":
        if node.value == "!":
            value = evaluate_condition(node.args[0], get_column)
            return ~value if value.dtype == bool else 1 - value
        if node.args[0].kind == "number":
            return node.args[0].value * (-1 if node.value == "-" else 1)
        return _evaluate_numeric(node.args[0], get_column) * (-1.0 if node.value == "-" else 1.0)
    if node.is_chain("&", "|"):
        conditions = (evaluate_condition(arg, get_column) for arg in node.args)
        return reduce(_apply_and if node.is_chain("&") else _apply_or, conditions)
    if node.is_chain("in", "not in"):
        is_member = _test_membership(node, evaluate(node.args[0], get_column), parse_literal_list(node.args[1]))
        return is_member if node.is_chain("in") else 1 - is_member
    if node.is_chain(*_COMPARISONS):
        operands = [evaluate(arg, get_column) for arg in node.args]
        return reduce(_apply_and, map(partial(_compare, node), operands, node.value, operands[1:]))
    result = _evaluate_numeric(node.args[0], get_column)
    for symbol, arg in zip(node.value, node.args[1:]):
        result = OPERATORS[symbol](result, _evaluate_numeric(arg, get_column))
    return result


def _evaluate_numeric(node: Node, get_column: ColumnGetter) -> Floats:
    return as_numbers(node, evaluate(node, get_column))


def as_numbers(node: Node, values: Any) -> Floats:
    if isinstance(values, str):
        raise node.make_error(
            "This is text, where a number is needed.", "Put a column's name in `backticks`, not quotes."
        )
    if not isinstance(values, pl.Series):
        return np.asarray(values, np.float64)
    if is_text(values):
        raise _make_not_numeric_error(node, values)
    check_supported_dtype(node, values)
    if values.dtype in (pl.Datetime, pl.Duration, pl.Time):
        units_per_day = {"ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}[getattr(values.dtype, "time_unit", "ns")]
        return as_floats(values) / units_per_day
    return as_floats(values)


def check_supported_dtype(node: Node, values: Values) -> None:
    if isinstance(values, pl.Series) and (values.dtype.is_nested() or values.dtype.is_object()):
        raise DataError(
            f"{node.label!r} has the unsupported type {values.dtype}.", "Convert it to numbers, text or dates."
        )


def is_text(values: Any) -> bool:
    return isinstance(values, pl.Series) and isinstance(values.dtype, pl.String | pl.Enum | pl.Categorical)


def evaluate_condition(node: Node, get_column: ColumnGetter) -> np.ndarray:
    """Return a Boolean array, or floats with NaN if some results are missing."""
    values = evaluate(node, get_column)
    if isinstance(values, np.ndarray | np.bool_) and values.dtype == bool:
        return np.asarray(values)
    if not is_text(values) and not isinstance(values, str):
        values = as_numbers(node, values)
        if ((values == 0) | (values == 1) | np.isnan(values)).all():
            return values
    raise node.make_error("This must be true or false on each row.", f"Write a comparison such as {node.text} > 0.")


def find_missing(values: Values) -> Mask | None:
    """Return a mask of the missing values, or None if there can be none. Blank strings are missing."""
    if isinstance(values, np.ndarray):
        return np.isnan(values) if values.dtype.kind == "f" else None
    if values.dtype.is_float():
        return np.isnan(as_floats(values))
    # Blank strings sort before "!", and that comparison is much faster than stripping.
    if isinstance(values.dtype, pl.String | pl.Categorical) and (values < "!").any():
        return (values.cast(pl.String).str.strip_chars() == "").fill_null(True).to_numpy()
    return values.is_null().to_numpy() if values.null_count() else None


def _make_not_numeric_error(node: Node, values: pl.Series) -> DataError:
    texts = values.cast(pl.String).drop_nulls()
    non_numeric = texts.filter(texts.str.strip_chars().cast(pl.Float64, strict=False).is_null() & (texts != ""))
    if len(non_numeric):
        example = non_numeric[0][:60]
        return DataError(
            f"{node.label!r} must be numbers here, but it holds text such as {example!r}.",
            f"Correct that value or make it missing; or, for a dummy variable, write I({node.text} == {example!r}).",
        )
    return DataError(f"{node.label!r} must be numbers here, but it is stored as text or categories.", "Convert it.")


def _evaluate_call(node: Node, get_column: ColumnGetter) -> Any:
    if node.value in LAG_FUNCTIONS:
        return get_column(node.key)
    arguments = bind_arguments(node)
    if implementation := FUNCTIONS[node.value].implementation:
        return implementation(_evaluate_numeric(arguments["x"], get_column))
    if node.value == "ifelse":
        condition = evaluate_condition(arguments["condition"], get_column)
        yes, no = (_evaluate_numeric(arguments[name], get_column) for name in ("yes", "no"))
        return np.where(np.isnan(condition), np.nan, np.where(condition == 1, yes, no))
    values = evaluate(arguments["x"], get_column)
    if node.value == "I":
        return values
    if not _is_column(values):
        raise node.make_error(f"{node.value}() needs a column.", "Write its name without quotes.")
    if node.value == "missing":
        return np.zeros(len(values), bool) if (is_missing := find_missing(values)) is None else is_missing
    if node.value == "cut":
        return _cut_values(node, values)
    if node.value == "lower":
        return format_labels(values).str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars()
    return _parse_dates(arguments["x"], as_series(values)).dt.truncate(PERIODS[arguments["length"].value])


def _cut_values(call: Node, values: Values) -> pl.Series:
    """Return the label of each value's interval, or null if it is in none."""
    intervals, x = parse_intervals(call), as_numbers(bind_arguments(call)["x"], values)
    # The breaks are rounded to the column's precision, as in a comparison.
    breaks = np.array(intervals.breaks, np.float32 if str(values.dtype).lower() == "float32" else np.float64)
    indices = np.searchsorted(breaks, x, "left" if intervals.right else "right")
    if intervals.include_lowest:
        indices[x == breaks[0 if intervals.right else -1]] = 1 if intervals.right else len(breaks) - 1
    return pl.Series([None, *intervals.labels, None], dtype=pl.Enum(intervals.labels)).gather(indices)


def _parse_dates(node: Node, values: pl.Series) -> pl.Series:
    if _is_date(values):
        return _to_local_time(node, values).dt.date()
    texts = format_labels(values).str.strip_chars().replace("", None)
    dates = texts.str.slice(0, 10).str.to_date("%Y-%m-%d", strict=False)
    if len(unparsed := texts.filter(dates.is_null()).drop_nulls()):
        raise DataError(f"{node.label!r} must be dates, but it holds {unparsed[0][:60]!r}.", "Convert it to dates.")
    return dates


# IEEE makes NaN^0 and 1^NaN one.


def _apply_and(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype == b.dtype == bool:
        return a & b
    return np.where((a == 0) | (b == 0), 0.0, a * b)


def _apply_or(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype == b.dtype == bool:
        return a | b
    return np.where((a == 1) | (b == 1), 1.0, a + b)


def _test_membership(node: Node, values: Any, choices: list[str | int | float]) -> np.ndarray:
    if not choices:
        raise node.make_error("The list is empty.", "Give at least one value.")
    if _is_column(values) and len(choices) > 8:
        _compare(node, values[:1], "==", choices[0])
        labels = format_labels(pl.Series(choices, strict=False))
        if is_text(values) or as_series(values).dtype.is_integer():
            return _propagate_missing(format_labels(values).is_in(labels.to_list()).fill_null(False).to_numpy(), values)
    return reduce(_apply_or, (_compare(node, values, "==", choice) for choice in choices)).astype(float)


def _compare(node: Node, lhs: Any, symbol: str, rhs: Any) -> np.ndarray:
    if symbol not in _COMPARISONS:
        raise node.make_error("`in` cannot be chained with other comparisons.", "Join them with &.")
    a, b = _coerce_operand(node, lhs, symbol, rhs), _coerce_operand(node, rhs, symbol, lhs)
    result = _COMPARISONS[symbol](a, b)
    if isinstance(result, pl.Series):
        result = result.fill_null(False).to_numpy()
    return _propagate_missing(np.asarray(result), lhs, rhs)


def _propagate_missing(result: np.ndarray, *operands: Any) -> np.ndarray:
    for operand in operands:
        is_missing = find_missing(operand if isinstance(operand, Values) else np.asarray(operand))
        if is_missing is not None and is_missing.any():
            result = np.where(is_missing, np.nan, result)
    return result


def _coerce_operand(node: Node, operand: Any, symbol: str, other: Any) -> Any:
    """Convert `operand` to a type that is comparable with `other`."""
    if _is_date(operand):
        if not (_is_date(other) or isinstance(other, str)):
            raise node.make_error("A date can only be compared with a date.", "Quote it, as in '2024-03-31'.")
        if operand.dtype == pl.Date:
            return operand.cast(pl.Datetime("us"))
        # Two zoned times compare as instants. Against a naive time, a zoned time is its local time.
        return _to_local_time(node, operand.dt.convert_time_zone("UTC") if _has_zone(node, other) else operand)
    if isinstance(operand, str) and _is_date(other):
        timestamp = _parse_datetime(node, operand)
        is_instant = timestamp.tzinfo and other.dtype != pl.Date
        return (timestamp.astimezone(datetime.UTC) if is_instant else timestamp).replace(tzinfo=None)
    if isinstance(operand, str) or is_text(operand):
        if isinstance(other, str) or is_text(other):
            return _as_ordered_text(node, operand, symbol, other)
        if not isinstance(operand, str) and operand.dtype != pl.String:  # Categories that are numbers.
            values = operand.cast(pl.String).cast(pl.Float64, strict=False)
            if values.null_count() == operand.null_count():
                return values.to_numpy()
        raise node.make_error("This compares text with a number.", "Put quotes around text, and none around numbers.")
    if isinstance(operand, float) and str(getattr(other, "dtype", "")).lower() == "float32":
        return np.float64(np.float32(operand))  # Round the literal to the column's precision.
    if isinstance(operand, pl.Series) and operand.dtype.is_integer():
        return operand.fill_null(0).to_numpy()
    return operand if isinstance(operand, int) or np.asarray(operand).dtype.kind in "iu" else as_numbers(node, operand)


def _to_local_time(node: Node, times: pl.Series) -> pl.Series:
    """Drop the time zone, and keep the wall-clock time."""
    if getattr(times.dtype, "time_zone", None) == UNKNOWN_OFFSET_ZONE:
        raise node.make_error(
            "This needs local times, but the column has a UTC offset that is not whole hours and has no named zone.",
            "Convert it to a named zone such as 'Asia/Tehran', or compare with a time like '2024-03-31T00:00+03:30'.",
        )
    return times if times.dtype == pl.Date else times.dt.replace_time_zone(None)


def _parse_datetime(node: Node, text: str) -> datetime.datetime:
    try:
        return datetime.datetime.fromisoformat(str(parse_quarters(pl.Series([text]))[0] or text))
    except ValueError:
        raise node.make_error(f"{text!r} is not a date.", "Write it as in '2024-03-31'.") from None


def _has_zone(node: Node, value: str | pl.Series) -> bool:
    zone = _parse_datetime(node, value).tzinfo if isinstance(value, str) else getattr(value.dtype, "time_zone", None)
    return bool(zone)


def _as_ordered_text(node: Node, operand: Any, symbol: str, other: Any) -> Any:
    if isinstance(operand, str):
        return operand
    if isinstance(operand.dtype, pl.Enum) and symbol[0] in "<>":
        if isinstance(other, str) and other not in operand.dtype.categories:
            raise node.make_error(f"{other!r} is not one of the ordered categories.", "Compare with one that is.")
        if isinstance(other, str) or other.dtype == operand.dtype:
            return operand
    return operand.cast(pl.String)


def _is_date(values: Any) -> bool:
    return isinstance(values, pl.Series) and values.dtype in (pl.Date, pl.Datetime)


def _is_column(values: Any) -> bool:
    return isinstance(values, pl.Series) or np.ndim(values) > 0
