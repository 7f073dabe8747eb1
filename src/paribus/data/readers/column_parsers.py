"""Select a column's parser from its type statistics. An ambiguous column stays text."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from itertools import combinations

import polars as pl

from paribus.data.readers import type_inference
from paribus.data.readers.cells import QUOTED_NA
from paribus.data.readers.dates import DATE_ORDERS, to_dates
from paribus.data.readers.metadata import Ambiguity
from paribus.data.readers.missing import mask_missing_codes, parse_labels
from paribus.data.readers.numbers import DECIMAL_MARKS, has_number_formatting
from paribus.data.readers.options import ReadOptions
from paribus.data.readers.type_inference import Cell, ParseResults, TypeStatistics, clean_values
from paribus.errors import DataError
from paribus.messages import Argument, Message, Text

_MARK_NAMES = {".": "point", ",": "comma"}
_ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


@dataclass(frozen=True)
class ColumnParser:
    """Converts text cells to `dtype`. `format` is "text" or one of `TypeStatistics.formats`."""

    format: str = "text"
    dtype: pl.DataType | type[pl.DataType] = pl.String
    na_label: str = ""  # The spelling of NA that is a label and not a missing value.
    strip_formatting: bool = False
    notes: tuple[str, ...] = ()
    ambiguity: Ambiguity | None = None

    def can_reuse(self, formats: Collection[str]) -> bool:
        """Return whether `parse` needs only a parse result that is valid for `formats`, and not the cells."""
        needs_cells = self.na_label or (self.format in DATE_ORDERS and self.dtype != pl.Date)
        return self.format in formats and not needs_cells

    def parse(self, cells: pl.Series, missing: tuple[str, ...], parsed: ParseResults | None = None) -> pl.Series:
        """Convert `cells`, reusing the result in `parsed` if type inference has already computed it."""
        result = (parsed or {}).get(self.format)
        if self.format == "text":
            result = parse_labels(cells, missing) if result is None else result
            if self.na_label:
                stripped = cells if self.na_label == QUOTED_NA else cells.str.strip_chars()
                result = result.set(stripped.eq_missing(self.na_label), "NA")
            return result
        if result is None and cells.dtype == pl.Float64:
            return type_inference.mask_nan(cells)
        if result is None and self.format == "." and not missing:
            result = cells.cast(self.dtype, strict=False)
            if result.null_count() > cells.null_count() or (self.dtype == pl.Float64 and result.is_nan().any()):
                result = None
        if result is None:
            result = type_inference.parse_values(clean_values(cells, missing, self.strip_formatting), self.format)
        if self.format in DATE_ORDERS and result.dtype == pl.Date and self.dtype != pl.Date:
            # Another block has times of day, so the UTC offsets of this block's midnights apply too.
            result = to_dates(clean_values(cells, missing), self.format, as_instants=True)
        result = result.cast(self.dtype)
        return mask_missing_codes(result, missing) if self.format in DECIMAL_MARKS else result


def infer_decimal_mark(columns: Iterable[TypeStatistics], comma_separated: bool) -> str | None:
    """Return the decimal mark that most columns require, or None if no column requires either."""
    marks = [statistics.get_unique_mark() for statistics in columns]
    if "." in marks and (comma_separated or marks.count(".") > marks.count(",")):
        return "."
    return "," if "," in marks else None


@dataclass(frozen=True)
class ParserSelector:
    """Selects the parser for the column `name`.

    `get_file_mark` returns the decimal mark of the whole file. It may read other columns, so it is called only if
    needed. `is_numeric` and `is_quoted` correspond to `CellTable.numeric_columns` and `CellTable.quoted_columns`.
    """

    name: str
    statistics: TypeStatistics
    options: ReadOptions
    get_file_mark: Callable[[], str | None] = lambda: None
    comma_separated: bool = False
    is_numeric: bool = False
    is_quoted: bool = False

    def select(self) -> ColumnParser:
        statistics = self.statistics
        if declared_type := self.options.types.get(self.name):
            return self._select_declared(declared_type)
        if not statistics.value_count:
            is_text = "NA" in statistics.examples and "" in self.options.missing
            return ColumnParser() if is_text else ColumnParser(".", pl.Float64)
        if marks := statistics.formats.intersection(DECIMAL_MARKS):
            is_code = "code" in statistics.flags and not all(f"fraction {mark}" in statistics.flags for mark in marks)
            return ColumnParser() if is_code else self._select_number()
        if "boolean" in statistics.formats:
            return ColumnParser("boolean", pl.Boolean)
        return self._select_date() if statistics.formats.intersection(DATE_ORDERS) else self._select_text()

    def _select_declared(self, declared_type: str) -> ColumnParser:
        if declared_type == "text":
            return ColumnParser()
        is_number = declared_type in type_inference.NUMERIC_TYPES
        formats = DECIMAL_MARKS if is_number else DATE_ORDERS if declared_type == "date" else (declared_type,)
        if self.statistics.value_count and not self.statistics.formats.intersection(formats):
            cell = self._get_example("no number" if is_number else f"no {declared_type}", f"not {formats[0]}")
            raise DataError(
                f"Column {self.name!r} holds {cell}, which cannot be read as {declared_type!r}.",
                t"Correct it in the file, or declare it missing with {Argument('missing', cell.value[:60])}.",
            )
        if declared_type == "boolean":
            return ColumnParser("boolean", pl.Boolean)
        if not is_number:
            return self._select_date(None if declared_type == "date" else declared_type)
        parser = self._select_number(is_declared=True)
        if declared_type == "integer" and parser.dtype == pl.Float64:
            raise DataError(
                f"Column {self.name!r} holds fractions, so it cannot be integer.", t"Use {self._as_type('number')}."
            )
        dtype = pl.Float64 if declared_type == "number" else pl.Int64
        return parser if parser.ambiguity else replace(parser, dtype=dtype, strip_formatting=True)

    def _select_number(self, is_declared: bool = False) -> ColumnParser:
        statistics = self.statistics
        unique_mark = statistics.get_unique_mark()
        mark: str | None
        if self.is_numeric or (is_declared if unique_mark else "two marks" not in statistics.examples):
            mark = unique_mark or "."
        elif self.options.decimal or (unique_mark == "." and self.comma_separated):
            mark = self.options.decimal or "."
        else:
            mark = self.get_file_mark() or unique_mark
        if mark is None and (not self.comma_separated or "fraction ," in statistics.flags):
            return self._build_ambiguous(
                self._get_example("two marks"),
                t"and nothing in the file shows whether that is a decimal mark or a thousands separator. "
                t"Use {Argument('decimal', '.')} or {Argument('decimal', ',')}.",
            )
        mark = mark or "."
        if mark not in statistics.formats:
            return self._build_ambiguous(
                self._get_example(f"not {mark}"),
                t"but the file's decimal mark is a {_MARK_NAMES[mark]}. "
                t"Use {self._as_type('number')} to read the column with its own mark, or {self._as_type('text')}.",
            )
        notes = ("Read the comma as the decimal mark.",) if mark == "," and not self.options.decimal else ()
        return ColumnParser(mark, pl.Float64 if f"fraction {mark}" in statistics.flags else pl.Int64, notes=notes)

    def _select_date(self, declared_format: str | None = None) -> ColumnParser:
        statistics = self.statistics
        orders = (
            [declared_format] if declared_format else [order for order in DATE_ORDERS if order in statistics.formats]
        )
        for first, second in combinations(orders, 2):
            if cell := statistics.examples.get(f"{first} or {second}"):
                return self._build_ambiguous(
                    cell,
                    t"and no date in it shows whether that is {_ORDER_NAMES[first]} or {_ORDER_NAMES[second]}. "
                    t"Use {self._as_type(first)} or {self._as_type(second)}.",
                )
        notes: tuple[str, ...] = ()
        if "ordered" in statistics.flags and not declared_format:
            notes += (f"Read the dates in {self.name!r} as {_ORDER_NAMES[orders[0]]}.",)
        if "short year" in statistics.flags:
            notes += (f"Read the two-digit years in {self.name!r} as 1969 to 2068.",)
        return ColumnParser(orders[0], pl.Datetime("us") if "time" in statistics.flags else pl.Date, notes=notes)

    def _select_text(self) -> ColumnParser:
        statistics, examples = self.statistics, self.statistics.examples
        flagged_count = sum(bool(re.match(type_inference.FLAGGED_NUMBER, word)) for word in statistics.sample_words)
        excess_numbers = len(statistics.sample_numbers) - len(statistics.sample_words)
        if "flagged" in examples and 2 * flagged_count + excess_numbers > 0:
            return self._build_ambiguous(
                examples["flagged"],
                t"which may be a number with a status flag. Use {self._as_type('number')} to drop the flags, "
                t"or {self._as_type('text')} if the values are categories.",
            )
        # A placeholder such as ".." can fill most rows of a numeric column, but accounts for few distinct values.
        if 2 * statistics.number_count >= statistics.value_count or excess_numbers > 0:
            if (cell := examples.get("no number")) and has_number_formatting(cell.value):
                return self._build_ambiguous(
                    cell,
                    t"which is not a plain number. Use {self._as_type('number')} to drop currency and percent signs "
                    t"and to read (5) and 5- as -5, or {self._as_type('text')}.",
                )
            return self._build_mixed("number", DECIMAL_MARKS, "decimal marks")
        if 2 * statistics.date_count >= statistics.value_count:
            return self._build_mixed("date", DATE_ORDERS[:2], "orders of day and month")
        if "NA" not in examples or "not a code" in statistics.flags or {"", "NA"}.intersection(self.options.missing):
            return ColumnParser()
        if self.is_quoted:
            return ColumnParser(na_label=QUOTED_NA if "quoted NA" in statistics.flags else "")
        message = Message(
            f"Column {self.name!r} holds {examples['NA']} among two-letter codes: it may be a code or missing.",
            t"Use {Argument('missing', '')} to keep it as a label, or {Argument('missing', 'NA')}.",
        )
        return ColumnParser(na_label="NA", ambiguity=Ambiguity(message, False))

    def _build_mixed(self, kind: str, formats: Iterable[str], description: str) -> ColumnParser:
        """Report a column that is mostly of one `kind`, but has an invalid cell or mixes two `formats`."""
        if not (cell := self.statistics.examples.get(f"no {kind}")):
            cells = " and ".join(str(self._get_example(f"not {format}")) for format in formats)
            fix = t"Correct the file, or use {self._as_type('text')}."
            return ColumnParser(
                ambiguity=Ambiguity(Message(f"Column {self.name!r} mixes {description}: {cells}.", fix), True)
            )
        if cell.value == self.name:
            return self._build_ambiguous(cell, "so the header repeats. Delete that row or split the file.")
        return self._build_ambiguous(
            cell,
            t"among {kind}s. Correct it in the file, declare it missing with {Argument('missing', cell.value[:60])}, "
            t"or read the column as labels with {self._as_type('text')}.",
        )

    def _build_ambiguous(self, cell: Cell, explanation: Text) -> ColumnParser:
        return ColumnParser(ambiguity=Ambiguity(Message(f"Column {self.name!r} holds {cell},", explanation), True))

    def _get_example(self, *kinds: str) -> Cell:
        return next(filter(None, map(self.statistics.examples.get, (*kinds, "first"))))

    def _as_type(self, type_name: str) -> Argument:
        return Argument("types", {self.name: type_name})
