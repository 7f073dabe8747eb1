"""Collect statistics on which types fit the cells of a column. The statistics of blocks add up to those of a file."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import cast

import numpy as np
import polars as pl

from paribus.data.readers import dates, numbers
from paribus.data.readers.cells import QUOTED_NA
from paribus.data.readers.metadata import quote_value
from paribus.data.readers.missing import VALUE_MARKERS, mask_markers, mask_missing_codes, parse_labels

FORMATS = (*numbers.DECIMAL_MARKS, "boolean", *dates.DATE_ORDERS)
NUMERIC_TYPES = ("number", "integer")
_BOOLEANS = {"true": True, "false": False}
_SAMPLE_SIZE = 32
# A number and a status flag, as in "125 b", "3.5p", "12 (e)" or "40*". A k or an m may be a multiplier.
_FLAG = r"(?:\s+(?:[a-jln-zA-JLN-Z]|[bcdefnprsuz]{2,3})|\s*(?:[*†]+|[(\[][a-zA-Z]{1,3}[)\]]))"
FLAGGED_NUMBER = rf"^([-+−]?[0-9][0-9.,]*){_FLAG}$|^([-+−]?[0-9]+[.,][0-9]+)[a-jln-z]$"


@dataclass(frozen=True)
class Cell:
    value: str
    location: str

    def __str__(self) -> str:
        return f"{quote_value(self.value)} on {self.location}"


@dataclass(frozen=True)
class TypeStatistics:
    """What a column's cells show about its type.

    Attributes
    ----------
    formats : frozenset of str
        The formats that parse every cell: decimal marks, date orders, date patterns or "boolean".
    value_count, number_count, date_count
        The number of non-missing cells, and estimates of how many are numbers and dates.
    examples : mapping
        The first cell of each diagnostic kind, for messages.
    flags : frozenset of str
        Properties of at least one cell, such as "code" or "time".
    sums : mapping
        The column sum under each decimal mark.
    sample_numbers, sample_words : frozenset of str
        Samples of the distinct numeric and non-numeric values, excluding punctuation.
    """

    formats: frozenset[str] = frozenset(FORMATS)
    value_count: int = 0
    number_count: float = 0
    date_count: float = 0
    examples: Mapping[str, Cell] = frozendict()
    flags: frozenset[str] = frozenset()
    sums: Mapping[str, float] = frozendict()
    sample_numbers: frozenset[str] = frozenset()
    sample_words: frozenset[str] = frozenset()

    def __add__(self, other: TypeStatistics) -> TypeStatistics:
        formats = [operand.formats for operand in (self, other) if operand.value_count] or [self.formats]
        return TypeStatistics(
            formats[0] & formats[-1],
            self.value_count + other.value_count,
            self.number_count + other.number_count,
            self.date_count + other.date_count,
            {**other.examples, **self.examples},
            self.flags | other.flags,
            {mark: self.sums.get(mark, 0) + other.sums.get(mark, 0) for mark in numbers.DECIMAL_MARKS},
            _truncate_sample(self.sample_numbers | other.sample_numbers),
            _truncate_sample(self.sample_words | other.sample_words),
        )

    def get_unique_mark(self) -> str | None:
        marks = self.formats.intersection(numbers.DECIMAL_MARKS)
        return next(iter(marks)) if len(marks) == 1 else None


def _truncate_sample(texts: Iterable[str]) -> frozenset[str]:
    return frozenset(sorted(texts)[:_SAMPLE_SIZE])


Locator = Callable[[int], str]
ParseResults = dict[str, pl.Series]


def parse_values(values: pl.Series, format: str) -> pl.Series:
    """Parse the output of `clean_values`, with null where a cell does not match `format`."""
    if format in numbers.DECIMAL_MARKS:
        return numbers.to_numbers(values, format)
    if format == "boolean":
        return values.str.to_lowercase().replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)
    if format in dates.DATE_ORDERS:
        return dates.to_dates(values, format)
    timestamps = values.str.to_datetime(format, strict=False, time_unit="us")
    return dates.cast_midnights_to_dates(timestamps.dt.replace_time_zone(None))


def clean_values(cells: pl.Series, missing: tuple[str, ...], strip_formatting: bool = False) -> pl.Series:
    values = mask_markers(cells.str.strip_chars(), (*VALUE_MARKERS, *missing))
    if strip_formatting:
        return numbers.strip_number_formatting(values.str.replace(FLAGGED_NUMBER, "${1}${2}"))
    return values


def mask_nan(floats: pl.Series) -> pl.Series:
    return floats.fill_nan(None) if _has_nan(floats) else floats


def _has_nan(values: pl.Series) -> bool:
    """Test the sum first. Unlike most methods of a Series, it plans no query, whose cost dominates a short column."""
    return math.isnan(values.sum()) and values.is_nan().any()


def _find_first_index(mask: pl.Series) -> int | None:
    return mask.arg_max() if mask.any() else None


def _take_sample(values: pl.Series, step: int) -> list:
    """Return every `step`-th non-null value, up to `_SAMPLE_SIZE` of them."""
    if len(values) <= 8 * _SAMPLE_SIZE:
        return [value for value in values.to_list() if value is not None][: step * _SAMPLE_SIZE : step]
    non_null = values.drop_nulls() if values.null_count() else values
    return non_null[np.arange(0, min(len(non_null), step * _SAMPLE_SIZE), step, dtype=np.uint32)].to_list()


def compute_type_statistics(
    cells: pl.Series, missing: tuple[str, ...], locate: Locator, declared_type: str = ""
) -> tuple[TypeStatistics, ParseResults]:
    """Return the statistics of one block, and the parse results for reuse.

    `declared_type` is the user's entry in ``types``. It can enable a format that is otherwise not tried.
    """
    if not cells.count():
        return TypeStatistics(), {}
    first = cells[_find_first_value(cells)]
    plain_values = None if missing or declared_type else numbers.parse_plain_numbers(cells, str(first))
    if plain_values is not None and not (plain_values.dtype == pl.Float64 and _has_nan(plain_values)):
        marks = numbers.DECIMAL_MARKS if plain_values.dtype == pl.Int64 else ["."]
        return _infer_formats(cells, dict.fromkeys(marks, plain_values), missing, locate, declared_type)
    # Labels repeat, so the distinct values show whether the whole column needs cleaning.
    distinct_cells = cells if numbers.is_number(str(first).strip()) else cells.unique()
    values = clean_values(distinct_cells, missing, declared_type in NUMERIC_TYPES)
    if distinct_cells is not cells:
        is_clean = values.equals(distinct_cells)
        values = cells if is_clean else clean_values(cells, missing, declared_type in NUMERIC_TYPES)
    statistics, parsed = _infer_formats(values, {}, missing, locate, declared_type)
    examples, flags = {}, set()
    if values.null_count() > cells.null_count() and len(na_rows := (cells.str.strip_chars() == "NA").arg_true()):
        examples["NA"] = Cell("NA", locate(na_rows[0]))
        flags |= {"quoted NA"} if (cells == QUOTED_NA).any() else set()
    if not parsed:
        parsed["text"] = parse_labels(cells, missing, None if distinct_cells is cells else distinct_cells)
        if not parse_labels(distinct_cells, missing).str.contains("^[A-Z]{2}$").all():
            flags.add("not a code")
        distinct = clean_values(distinct_cells.unique(), missing)
        is_numeric = distinct.str.contains(numbers.ANY_NUMBER)
        numerals = distinct.filter(is_numeric).head(_SAMPLE_SIZE)
        words = distinct.filter(distinct.str.contains(r"\w") & ~is_numeric).head(_SAMPLE_SIZE)
        if len(flagged := words.filter(words.str.contains(FLAGGED_NUMBER))):
            row = values.is_in(flagged.implode()).arg_true()[0]
            examples["flagged"] = Cell(values[row], locate(row))
        statistics = replace(statistics, sample_numbers=frozenset(numerals), sample_words=frozenset(words))
    return statistics + TypeStatistics(examples=examples, flags=frozenset(flags)), parsed


def compute_float_statistics(floats: pl.Series, mark: str, locate: Locator) -> tuple[TypeStatistics, ParseResults]:
    """Return the statistics of a block that Polars has already parsed with the decimal mark `mark`."""
    floats = mask_nan(floats)
    if not (count := floats.count()):
        return TypeStatistics(), {mark: floats}
    first = _get_first_cell(floats, locate)
    examples, flags = {"first": Cell(first.value.replace(".", mark), first.location)}, frozenset([f"fraction {mark}"])
    sums, sample_numbers = {mark: _compute_sum(floats)}, frozenset(map(str, _take_sample(floats, 1)))
    return TypeStatistics(frozenset([mark]), count, count, 0, examples, flags, sums, sample_numbers), {mark: floats}


def _find_first_value(values: pl.Series) -> int:
    return (values.is_not_null().arg_max() or 0) if values[0] is None else 0


def _get_first_cell(values: pl.Series, locate: Locator) -> Cell:
    row = _find_first_value(values)
    return Cell(str(values[row]), locate(row))


def _infer_formats(
    values: pl.Series, parsed: ParseResults, missing: tuple[str, ...], locate: Locator, declared_type: str
) -> tuple[TypeStatistics, ParseResults]:
    count = values.count()
    if not count:
        return TypeStatistics(), {}
    sample: list[str] = _take_sample(values, count // _SAMPLE_SIZE + 1)
    examples, flags = dict[str, Cell](), set[str]()

    def record_example(kind: str, mask: pl.Series) -> None:
        if (row := _find_first_index(mask)) is not None:
            examples[kind] = Cell(values[row], locate(row))

    def try_format(format: str, result: pl.Series) -> None:
        if result.count() == count:
            parsed[format] = result
        else:
            record_example(f"not {format}", result.is_null() & values.is_not_null())

    number_count = sum(map(numbers.is_number, sample))
    formatted_count = 0 if number_count == len(sample) else sum(map(numbers.has_number_formatting, sample))
    date_count = 0 if number_count == len(sample) else sum(map(dates.is_date, sample))
    if number_count or declared_type in NUMERIC_TYPES or "inf" in sample[0].lower():
        for mark in numbers.DECIMAL_MARKS:
            if mark in parsed:
                continue
            if "." in parsed and parsed["."].dtype == pl.Int64 and not values.str.contains(",", literal=True).any():
                parsed[mark] = parsed["."]
            elif all(numbers.is_number(text, mark) for text in sample if numbers.is_number(text)):
                try_format(mark, parse_values(values, mark))
        _record_number_flags(values, sample, parsed, record_example, flags)
    if (date_count or declared_type in ("date", *dates.DATE_ORDERS)) and not parsed:
        _try_date_orders(values, parsed, try_format, record_example, flags, declared_type)
    if sample[0].lower() in _BOOLEANS or declared_type == "boolean":
        try_format("boolean", parse_values(values, "boolean"))
    if "%" in declared_type:
        try_format(declared_type, parse_values(values, declared_type))
        flags |= {"time"} if declared_type in parsed and parsed[declared_type].dtype != pl.Date else set()
    examples["first"] = first = _get_first_cell(values, locate)
    if not parsed and not number_count and not numbers.is_number(first.value):
        examples["no number"] = first
    if not parsed and not date_count and not dates.is_date(first.value):
        examples["no date"] = first
    sums = {
        mark: _compute_sum(mask_missing_codes(parsed[mark], missing))
        for mark in numbers.DECIMAL_MARKS
        if mark in parsed
    }
    scale, sample_numbers = (count / len(sample), _truncate_sample(filter(numbers.is_number, sample)))
    counts = count, (number_count + formatted_count) * scale, date_count * scale
    return TypeStatistics(frozenset(parsed), *counts, examples, frozenset(flags), sums, sample_numbers), parsed


def _compute_sum(values: pl.Series) -> float:
    """Sum by way of the mean, because an integer sum can overflow."""
    return cast(float, values.mean() or 0) * values.count()


Recorder = Callable[[str, pl.Series], None]


def _record_number_flags(
    values: pl.Series, sample: list[str], parsed: ParseResults, record_example: Recorder, flags: set[str]
) -> None:
    if not parsed:
        record_example("no number", ~values.str.contains(numbers.ANY_NUMBER))
    for mark, result in parsed.items():
        if result.dtype == pl.Int64:
            if (mark == "." or result is not parsed.get(".")) and numbers.has_codes(values, result):
                flags.add("code")
        elif all(text.lstrip("+-").isdigit() for text in sample) and numbers.has_only_integers(values):
            flags.add("code")
        else:
            flags.add(f"fraction {mark}")
    if len(parsed) == 2 and parsed["."] is not parsed[","]:
        record_example("two marks", parsed["."] != parsed[","])
    for mark in numbers.DECIMAL_MARKS:
        mismatches = (text for text in sample if numbers.is_number(text) and not numbers.is_number(text, mark))
        if mark not in parsed and (text := next(mismatches, None)):
            is_match = values.slice(0, _SAMPLE_SIZE) == text
            record_example(f"not {mark}", is_match if is_match.any() else values == text)


def _try_date_orders(
    values: pl.Series,
    parsed: ParseResults,
    try_format: Recorder,
    record_example: Recorder,
    flags: set[str],
    declared_type: str,
) -> None:
    if dates.needs_order(values):
        flags.add("ordered")
        allows_year_first = values.str.contains("^[0-9]{2}-|^[0-9]{4}").all()
        for order in dates.DATE_ORDERS if allows_year_first or declared_type == "ymd" else dates.DATE_ORDERS[:2]:
            try_format(order, parse_values(values, order))
    else:
        result = parse_values(values, "dmy")
        for order in dates.DATE_ORDERS:
            try_format(order, result)
    flags.update("time" for result in parsed.values() if result.dtype != pl.Date)
    for first, second in combinations(parsed, 2):
        if parsed[first] is not parsed[second]:
            record_example(f"{first} or {second}", parsed[first] != parsed[second])
    if parsed and dates.has_short_years(values):
        flags.add("short year")
    if not parsed:
        record_example(
            "no date",
            values.is_not_null() & parse_values(values, "dmy").is_null() & parse_values(values, "mdy").is_null(),
        )
