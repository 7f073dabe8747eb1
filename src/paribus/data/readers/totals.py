"""Distinguish totals and subtotals from rows of data."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import polars as pl

from paribus.data.readers.cells import LineNumbers
from paribus.data.readers.metadata import quote_value
from paribus.data.readers.numbers import DECIMAL_MARKS, compute_precision, is_number, to_float, to_numbers
from paribus.data.readers.type_inference import Locator, TypeStatistics
from paribus.errors import DataError
from paribus.messages import Argument

LastRow = Mapping[str, str | None]

SUM = "(?:(?:grand|overall) )?(?:totals?|totale|totaal|totalt|sum|summe|summa|somme|suma|gesamt|insgesamt|all)"
MEAN = "mean|average|avg|mittelwert|durchschnitt|moyenne|promedio"
_LABEL = re.compile(rf"(?i){SUM}\b|(?:{MEAN}):?$")
_SUBTOTAL = rf"(?i)(?-u:\b)(?:sub|zwischen)?{SUM}(?-u:\b)"
_MIN_UNLABELLED_ROWS = 5  # With fewer rows, a sequence such as 1, 2, 3 could be data.
_MIN_SUBTOTAL_ROWS = 2
_MIN_SUBTOTAL_DIGITS = 4


def find_total_label(row: LastRow) -> str | None:
    return next((cell for cell in row.values() if cell and _LABEL.match(cell)), None)


def is_mean(row: LastRow) -> bool:
    return bool(re.match(f"(?i){MEAN}", find_total_label(row) or ""))


def match_totals(row: LastRow, column_statistics: Mapping[str, TypeStatistics], labelled: bool) -> list[bool]:
    """Return, for each numeric cell of `row`, whether it equals its column's sum to the displayed precision.

    A row that is labelled as the mean is compared with the mean.
    """
    matches, is_mean_row = [], is_mean(row)
    for name, statistics in column_statistics.items():
        cell = row[name] or ""
        marks = [mark for mark in DECIMAL_MARKS if mark in statistics.formats and is_number(cell, mark)]
        if not statistics.value_count or not any(statistics.sums.get(mark) or to_float(cell, mark) for mark in marks):
            continue
        # A published total is often the sum of values that were rounded afterwards.
        tolerance_factor = statistics.value_count**0.5 if labelled and not is_mean_row else 1
        divisor = statistics.value_count if is_mean_row else 1
        has_enough_rows = statistics.value_count >= (2 if labelled else _MIN_UNLABELLED_ROWS)
        is_close = (_is_close(cell, mark, statistics.sums[mark] / divisor, tolerance_factor) for mark in marks)
        matches.append(has_enough_rows and any(is_close))
    return matches


def _is_close(cell: str, mark: str, total: float, tolerance_factor: float) -> bool:
    rounding = min(0.5 * tolerance_factor * compute_precision(cell, mark), 0.01 * abs(total))
    return abs(to_float(cell, mark) - total) <= rounding + 1e-9 * abs(total)


def is_total(row: LastRow, column_statistics: Mapping[str, TypeStatistics]) -> bool:
    """Return whether `row` is a total. With a label, one matching sum suffices; without, all must match."""
    labelled = find_total_label(row) is not None
    matches = match_totals(row, column_statistics, labelled)
    if labelled:
        # "Average" is also a rating, and a row of data can lie at the mean of one column.
        return any(matches) and (all(matches) or not is_mean(row))
    is_numeric_row = all(cell is None or is_number(cell) for cell in row.values()) and None in row.values()
    return all(matches) and len(matches) >= (1 if is_numeric_row else 2)


def check_no_unlabelled_subtotal(
    head: pl.DataFrame, text_columns: Collection[str], marks: Collection[str], file_name: str
) -> None:
    """Raise DataError if a row of `head` has a blank label, and each of its numbers is the sum of those above it.

    Subtotals recur, so the first one lies among the first rows. A row with a blank in `text_columns` is data.
    """
    candidates: dict[int, str] = {}
    for column in head:
        if column.null_count() and (label := column[0]) and not is_number(label):
            indices = column.is_null().arg_true().to_list()
            candidates |= {index: column.name for index in indices if index >= _MIN_SUBTOTAL_ROWS}
    for index, name in sorted(candidates.items()):
        is_declared = any(head[index, column] is None for column in text_columns if column in head)
        if not is_declared and any(_is_sum_of_rows_above(head, index, mark) for mark in marks):
            raise DataError(
                f"Data row {index + 1} of {file_name} has no {name!r}, and is a subtotal of the rows above it.",
                t"Delete such rows, or use {Argument('types', {name: 'text'})} to read them as data "
                t"and filter with {Argument('where')}.",
            )


def _is_sum_of_rows_above(head: pl.DataFrame, index: int, mark: str) -> bool:
    """Return whether row `index` matches the sums in enough digits to rule out a coincidence."""
    digit_count = 0.0
    for column_index, cell in enumerate(head.row(index)):
        if not cell or not is_number(cell, mark):
            continue
        cells = head.to_series(column_index).head(index).to_list()
        values = [to_float(text, mark) for text in cells if text and is_number(text, mark)]
        if not _is_close(cell, mark, sum(values), len(values) ** 0.5):
            return False
        if sum(map(bool, values)) >= _MIN_SUBTOTAL_ROWS:
            # The cap makes one column insufficient.
            units = abs(to_float(cell, mark)) / (compute_precision(cell, mark) or 1)
            digit_count += min(math.log10(max(units, 1)), _MIN_SUBTOTAL_DIGITS - 1)
    return digit_count >= _MIN_SUBTOTAL_DIGITS


def has_total_label(cells: pl.DataFrame) -> bool:
    return any(column.str.contains(_SUBTOTAL).any() for column in cells if column.dtype == pl.String)


def check_no_subtotals(
    blocks: Iterable[tuple[pl.DataFrame, LineNumbers]],
    text_columns: Collection[str],
    marks: Collection[str],
    locate: Locator,
) -> None:
    """Raise DataError if a row labelled as a total equals the sum of the rows above it, below it, or of all rows.

    Parameters
    ----------
    text_columns : collection of str
        Columns that the user declared as text, whose labels do not mark a total.
    marks : collection of str
        The decimal marks to try.
    locate : callable
        Formats a line number for the message.
    """
    labelled, segments, labelled_count = [], [], 0
    for cells, lines in blocks:
        texts = [column for column in cells if column.dtype == pl.String and column.name not in text_columns]
        rows = pl.DataFrame({"line": pl.Series(lines[: len(cells)], dtype=pl.Int64)})
        rows = rows.with_columns(name=pl.lit(None, pl.String), label=pl.lit(None, pl.String))
        for column in texts:
            if (is_match := column.str.contains(_SUBTOTAL)).any():
                rows = rows.with_columns(
                    name=pl.when(is_match).then(pl.lit(column.name)).otherwise("name"),
                    label=pl.when(is_match).then(column).otherwise("label"),
                )
        is_labelled = rows["label"].is_not_null()
        # A segment is a labelled row and the unlabelled rows up to the next one.
        rows = rows.with_columns(segment=is_labelled.cum_sum().cast(pl.Int64) + labelled_count)
        labelled_count += int(is_labelled.sum())
        for index, column in enumerate(cells):
            for mark in marks:
                values = to_numbers(column.str.strip_chars(), mark) if column.dtype == pl.String else column
                numbers = rows.with_columns(column=index, mark=pl.lit(mark), value=values.cast(pl.Float64))
                numbers = numbers.filter(pl.col("value").is_finite() & (pl.col("value") != 0))
                labelled.append(numbers.drop_nulls("label"))
                groups = numbers.filter(pl.col("label").is_null()).group_by("column", "mark", "segment")
                segments.append(groups.agg(total=pl.sum("value"), count=pl.len()))
    if labelled_count and (row := _find_subtotal(pl.concat(labelled), pl.concat(segments))):
        raise DataError(
            f"The row {quote_value(row['label'])} on {locate(row['line'])} is a total or subtotal of other rows.",
            t"Delete such rows, or use {Argument('types', {row['name']: 'text'})} to read them as data "
            t"and filter with {Argument('where')}.",
        )


def _find_subtotal(labelled: pl.DataFrame, segments: pl.DataFrame) -> dict[str, Any] | None:
    """Return the first labelled row whose agreement with a sum is too strong to be a coincidence."""
    key, sums = ["column", "mark"], pl.col("total", "count").sum()
    segments = segments.group_by(*key, "segment").agg(sums)
    value, total = pl.col("value"), pl.col("total")
    # Each term may have been rounded to the last digit of the total.
    decimals = value.cast(pl.String).str.extract(r"\.(\d*[1-9])").str.len_bytes().fill_null(0)
    precision = 10.0 ** -decimals.cast(pl.Float64)
    tolerance = pl.min_horizontal(0.5 * precision * pl.col("count").sqrt(), 0.002 * total.abs()) + 1e-9 * total.abs()
    matches = (value - total).abs() <= tolerance
    for pairs in (
        labelled.join(segments.with_columns(pl.col("segment") + 1), on=[*key, "segment"]),
        labelled.join(segments, on=[*key, "segment"]),
        labelled.join(segments.group_by(key).agg(sums), on=key),
    ):
        subtotals = pairs.filter(pl.col("count") > 1).filter(
            matches
            & (matches.mean().over(*key, "label") >= 0.5)
            & (
                (value.abs() >= 100 * precision)
                | (matches.sum().over(key) > 1)
                | (matches.mean().over("line", "mark") > 0.5)
                | (pl.col("label").str.contains("(?i)^(?:sub|grand)"))
            )
        )
        if len(subtotals):
            return subtotals.sort("line").row(0, named=True)
    return None
