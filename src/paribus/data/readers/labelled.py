"""Stata, SPSS and SAS files, with their value labels and declared missing codes."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
lazy import pyreadstat

from paribus.data.readers.cells import select_columns
from paribus.data.readers.discovery import InputFile
from paribus.data.readers.metadata import Piece, ValueLabels
from paribus.data.readers.missing import mask_markers
from paribus.data.readers.options import ENCODING_FIX
from paribus.errors import DataError

_PIECE_ROWS = 2**18  # pyreadstat creates a Python object for every cell.
_STATA_PERIODS = {"w": "weeks", "m": "months", "q": "quarters", "h": "half-years"}
# For SAS and SPSS: the epoch, and the type and seconds per stored unit of each format. The first match applies.
_SAS_TIMES = (
    datetime(1960, 1, 1),
    (
        ("DATETIME|DATEAMPM|MDYAMPM|DT[A-Z]+|NLDATM[A-Z]*|(?:[BE]|IS)8601D[TNZX]", pl.Datetime, 1),
        ("TIME|TIMEAMPM|TOD|HHMM|MMSS|HOUR|(?:[BE]|IS)8601T[MZ]", pl.Duration, 1),
        (
            "DATE|(?:DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|(?:WORD|WEEK)DAT[EX]|WEEK[UVW]|JULIAN"
            "|YEAR|QTRR?|MONTH|MONNAME|DOWNAME|WEEKDAY|DAY|NLDATE[A-Z]*|(?:[BE]|IS)8601DA",
            pl.Date,
            86_400,
        ),
    ),
)
_SPSS_TIMES = (
    datetime(1582, 10, 14),
    (("DATETIME|YMDHMS", pl.Datetime, 1), ("[DM]?TIME", pl.Duration, 1), ("[AEJS]?DATE|MOYR|QYR|WKYR", pl.Date, 1)),
)


class LabelledTable:
    def __init__(self, file: InputFile, format: str, encoding: str | None) -> None:
        self.file, self._format, self._encoding = file, format, encoding
        _, metadata = self._read(metadataonly=True)
        if format == "sas7bdat" and isinstance(file.content, Path):
            metadata.variable_value_labels = _read_sas_labels(file.content, metadata.variable_to_label)
        self.names = tuple(metadata.column_names)
        self.duplicate_names: Mapping[str, tuple[str, ...]] = {}
        self._row_count: int | None = metadata.number_rows if format in ("dta", "sav", "sas7bdat") else None
        self._formats: dict[str, str | None] = metadata.original_variable_types
        self._storage: dict[str, str] = metadata.readstat_variable_types
        self.variable_labels = {name: label for name, label in metadata.column_names_to_labels.items() if label}
        self.value_labels: ValueLabels = {
            name: deduplicate_labels({code: label for code, label in labels.items() if self._is_value(name, code)})
            for name, labels in metadata.variable_value_labels.items()
            if any(self._is_value(name, code) for code in labels)
        }

    def _is_value(self, name: str, code: float | str) -> bool:
        """Return whether `code` is a data value. Labels of missing codes such as .a are keyed by letters."""
        return isinstance(code, str) == (self._storage[name] == "string") and code == code

    def _read(self, **options: Any) -> tuple[pl.DataFrame, Any]:
        if self._encoding and self._format != "por":
            options["encoding"] = self._encoding.upper().replace("ISO8859", "ISO-8859")
        try:
            read = getattr(pyreadstat, f"read_{self._format}")
            return read(self.file.get_path_or_stream(), output_format="polars", **options)
        except (UnicodeError, pyreadstat.ReadstatError) as error:
            if isinstance(error, UnicodeError) or re.search("encoding|character set|byte sequence", str(error)):
                raise DataError(f"Cannot decode the text in {self.file.name}.", ENCODING_FIX) from error
            raise

    def count_rows(self) -> int:
        if self._row_count is None or self._row_count < 0:
            self._row_count = len(self._read(usecols=[self.names[0]])[0])
        return self._row_count

    def get_dtypes(self, columns: Sequence[str]) -> dict[str, pl.DataType]:
        """Return the column types. That of a column with a date format is unknown until a non-null value is read."""
        dtypes = dict(self.load(columns, 0, 1000).schema)
        for start in range(0, self.count_rows(), _PIECE_ROWS):
            if untyped_names := [name for name in columns if dtypes[name] == pl.Null]:
                dtypes |= self.load(untyped_names, start, _PIECE_ROWS).schema
        return {name: pl.Float64() if dtypes[name] == pl.Null else dtypes[name] for name in columns}

    def get_notes(self, columns: Sequence[str]) -> list[str]:
        periods = {name: re.match("%-?t([wmqh])", self._formats.get(name) or "") for name in columns}
        return [
            f"{name!r} counts {_STATA_PERIODS[period[1]]} since 1960, as it does in Stata."
            for name, period in periods.items()
            if period
        ]

    def load(self, columns: Sequence[str], start: int = 0, row_count: int | None = None) -> pl.DataFrame:
        # pyreadstat recognizes only the most common spellings of Stata's date formats.
        formats = [format for name in columns if (format := self._formats.get(name))]
        options: dict[str, Any] = {"disable_datetime_conversion": self._format != "dta"}
        if self._format == "dta":
            options["extra_date_formats"] = [format for format in formats if re.match("%-?t?d", format)]
            options["extra_datetime_formats"] = [format for format in formats if re.match("%-?t[cC]", format)]
        frame, _ = self._read(usecols=list(columns), row_offset=start, row_limit=row_count or 0, **options)
        if self._row_count is not None and len(frame) < min(self._row_count - start, row_count or self._row_count):
            raise DataError(f"{self.file.name} is truncated: rows are missing.", "Save or copy it again.")
        return pl.DataFrame([self._clean_column(column) for column in select_columns(frame, columns)])

    def _clean_column(self, column: pl.Series) -> pl.Series:
        if self._storage[column.name] == "string":
            return mask_markers(column.cast(pl.String).str.strip_chars(), ("",))
        if not column.count():
            return pl.Series(column.name, dtype=pl.Null).extend_constant(None, len(column))
        if not column.dtype.is_float():
            return column
        column = column.fill_nan(None)
        if self._format == "dta":
            return column.cast(pl.Float32) if self._storage[column.name] == "float" else column
        return self._convert_times(column)

    def _convert_times(self, column: pl.Series) -> pl.Series:
        """Apply a SAS or SPSS time format. pyreadstat omits most date formats and wraps durations at 24 hours."""
        epoch, formats = _SPSS_TIMES if self._format in ("sav", "por") else _SAS_TIMES
        for pattern, dtype, unit_seconds in formats:
            if re.fullmatch(f"(?i:{pattern})[0-9.]*", self._formats.get(column.name) or ""):
                elapsed = (column * (unit_seconds * 1e6)).round().cast(pl.Int64).cast(pl.Duration("us"))
                return elapsed if dtype is pl.Duration else (elapsed + epoch).cast(dtype).alias(column.name)
        return column

    def split_pieces(self, columns: Sequence[str]) -> list[Piece]:
        starts = range(0, self.count_rows() or 1, _PIECE_ROWS)
        return [partial(self.load, columns, start, _PIECE_ROWS) for start in starts]


def _read_sas_labels(path: Path, format_names: Mapping[str, str]) -> dict[str, Any]:
    """Read the value labels from a catalog next to `path`. `format_names` maps each column to its SAS format."""
    catalog = next(filter(Path.is_file, [path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")]), None)
    labels = pyreadstat.read_sas7bcat(catalog, output_format="polars")[1].value_labels if catalog else {}
    return {name: labels[format] for name, format in format_names.items() if format in labels}


def format_code(code: float | str) -> str:
    return str(int(code)) if isinstance(code, float) and code.is_integer() else str(code)


def deduplicate_labels(labels: Mapping[float | str, str]) -> dict[float | str, str]:
    """Return the labels in code order, with duplicates numbered: Other, Other (2)."""
    unique_labels, used_names = dict[float | str, str](), set[str]()
    original_labels = {label.strip() for label in labels.values()}
    for code in sorted(labels):
        label = name = labels[code].strip() or format_code(code)
        suffix = 1
        while name in used_names or (suffix > 1 and name in original_labels):
            suffix += 1
            name = f"{label} ({suffix})"
        unique_labels[code] = name
        used_names.add(name)
    return unique_labels
