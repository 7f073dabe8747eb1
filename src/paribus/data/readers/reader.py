"""Open files of any format as one table."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from paribus.data.readers.columnar import ColumnarTable
from paribus.data.readers.delimited import DelimitedTable
from paribus.data.readers.discovery import InputFile, Location, find_files
from paribus.data.readers.labelled import LabelledTable
from paribus.data.readers.metadata import AmbiguousColumnWarning, Piece, SourceMetadata
from paribus.data.readers.options import Missing, ReadOptions, check_columns, parse_options
from paribus.data.readers.r_data import read_r_frame
from paribus.data.readers.typed import TypedReader
from paribus.data.readers.untyped import UntypedReader
from paribus.data.readers.workbook import SheetTable
from paribus.errors import DataError
from paribus.messages import Argument

Table = DelimitedTable | SheetTable | ColumnarTable | LabelledTable


@dataclass(frozen=True, eq=False)
class Files:
    """One or more files that are opened but not loaded. `scan` returns it, and any fit accepts it as data.

    Attributes
    ----------
    name : str
        The path or pattern, as shown in messages.
    names : tuple of str
        The column names.
    repeated : mapping
        For each duplicated header, the names assigned to its columns.
    """

    name: str
    names: tuple[str, ...]
    duplicate_names: Mapping[str, tuple[str, ...]]
    _reader: TypedReader | UntypedReader = field(repr=False)

    @property
    def paths(self) -> tuple[str, ...]:
        """The files on disk, which an output must not overwrite."""
        return tuple(str(path) for table in self._reader.tables if not isinstance(path := table.file.content, bytes))

    @property
    def options(self) -> ReadOptions:
        """The options with which the files were opened."""
        return self._reader.options

    @property
    def sheet_notes(self) -> tuple[str, ...]:
        """A note on the sheet that was selected by default. Empty if there was no alternative."""
        first = self._reader.tables[0]
        return first.sheet_notes if isinstance(first, SheetTable) else ()

    @property
    def index_names(self) -> tuple[str, ...]:
        """The columns in which pandas stored an index."""
        first = self._reader.tables[0]
        return first.index_names if isinstance(first, ColumnarTable) else ()

    def estimate_bytes(self, columns: Iterable[str]) -> int:
        """Estimate the memory that `load` needs for `columns`."""
        return self._reader.estimate_bytes(self._resolve_columns(columns))

    def load(self, columns: Iterable[str]) -> tuple[pl.DataFrame, SourceMetadata]:
        """Read all rows of `columns`, or of the first column if `columns` is empty."""
        return self._reader.load(self._resolve_columns(columns))

    def split_pieces(self, columns: Iterable[str], *, spill: bool = False) -> tuple[Sequence[Piece], SourceMetadata]:
        """Return tasks that together read the same rows as `load`, in order, from any thread or process.

        If `spill`, text is parsed once into a temporary file, which the tasks read while they are in this process.
        """
        if spill and isinstance(self._reader, UntypedReader):
            return self._reader.spill_pieces(self._resolve_columns(columns))
        return self._reader.split_pieces(self._resolve_columns(columns))

    @property
    def can_skip_rows(self) -> bool:
        """Whether `split_matching` applies to these files."""
        return isinstance(self._reader, TypedReader) and self._reader.can_skip_rows

    def get_stored_dtype(self, name: str) -> pl.DataType | None:
        """Return the dtype of the column `name` if the predicates of `split_matching` may use it."""
        return self._reader.get_stored_dtype(name) if isinstance(self._reader, TypedReader) else None

    def split_matching(
        self, columns: Iterable[str], predicates: Sequence[pl.Expr]
    ) -> tuple[Sequence[Piece], SourceMetadata] | None:
        """Return pieces that skip the row groups in which no row meets all `predicates`, or None if there are none."""
        if not predicates or not isinstance(self._reader, TypedReader):
            return None
        return self._reader.split_matching(self._resolve_columns(columns), predicates)

    def check_unchanged(self) -> None:
        """Raise DataError if a file was modified after it was opened."""
        for table in self._reader.tables:
            table.file.check_unchanged()

    def _resolve_columns(self, columns: Iterable[str]) -> list[str]:
        selected = list(dict.fromkeys(columns)) or [self.names[0]]
        check_columns(selected, self.names, self.name)
        return selected


def scan(
    path: Location,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    missing: Missing | None = None,
    skip: int | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    types: Mapping[str, Any] | None = None,
    labels: str | Iterable[str] | bool | None = None,
) -> Files:
    """Open files without loading them, so that a fit reads only the columns that it uses.

    Parameters
    ----------
    path, separator, decimal, missing, skip, encoding, sheet, types, labels
        As in `read`.

    Returns
    -------
    Files
        Accepted wherever a function takes data.

    Examples
    --------
    >>> import io
    >>> files = pb.scan(io.BytesIO(b"y,x\\n1,1\\n3,2\\n-99,3\\n4,4\\n"), missing=-99)
    >>> pb.regress("y ~ x", files).n
    3
    """
    return _open_files(path, parse_options(separator, decimal, missing, skip, encoding, sheet, types, labels))


def read(
    path: Location,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    missing: Missing | None = None,
    skip: int | None = None,
    encoding: str | None = None,
    sheet: str | int | None = None,
    types: Mapping[str, Any] | None = None,
    labels: str | Iterable[str] | bool | None = None,
) -> pl.DataFrame:
    """Read a CSV, Excel, Stata, SPSS, SAS, R, Parquet or Arrow file.

    The format, the table's position and the column types are detected. A column that can be parsed in more than
    one way stays text, with a warning that names the option to set.

    Parameters
    ----------
    path : str, path-like or binary file
        A file, a glob pattern, a directory of Parquet files, or an open file.
    separator : str, optional
        The character between fields, or "tab", "space", "comma" or "semicolon".
    decimal : {".", ","}, optional
        The decimal mark.
    missing : str, float or iterable of these, optional
        Additional missing-value markers. If "" is among them, they replace the defaults in text columns.
    skip : int, optional
        The number of lines above the header.
    encoding : str, optional
        The text encoding, such as "cp1250".
    sheet : str or int, optional
        The name or 1-based index of a worksheet or an R data frame.
    types : mapping, optional
        Column name to "text", "number", "integer", "boolean", "date", "dmy", "mdy", "ymd" or a date format.
    labels : str, iterable of str or True, optional
        The columns to read as Enums of their value labels. True selects all that have labels.

    Returns
    -------
    polars.DataFrame
        Every column.

    Examples
    --------
    >>> import io
    >>> pb.read(io.BytesIO(b"region;hours\\nNorth;38,5\\nSouth;NA\\n")).rows()
    [('North', 38.5), ('South', None)]
    """
    files = _open_files(path, parse_options(separator, decimal, missing, skip, encoding, sheet, types, labels))
    frame, metadata = files.load(files.names)
    for ambiguity in metadata.ambiguous.values():
        warnings.warn(f"{ambiguity.message} It was left as text.", AmbiguousColumnWarning, stacklevel=2)
    return frame


def _open_files(path: Location, options: ReadOptions) -> Files:
    name, files = find_files(path)
    tables = [_open_table(file.detect_compression(), options) for file in files]
    first, names = tables[0], tables[0].names
    if not names:
        raise DataError(f"{first.file.name} has no columns.", "Check that it was saved in full.")
    for table in tables[1:]:
        _check_compatible(first, table)
    reader: TypedReader | UntypedReader
    if typed_tables := [table for table in tables if isinstance(table, ColumnarTable | LabelledTable)]:
        reader = TypedReader(typed_tables, options)
        names = (*names, *reader.partitions)
    else:
        reader = UntypedReader([table for table in tables if isinstance(table, DelimitedTable | SheetTable)], options)
    check_columns(options.types, names, name)
    return Files(name, names, first.duplicate_names, reader)


def _open_table(file: InputFile, options: ReadOptions) -> Table:
    format = file.detect_format()
    if options.sheet is not None and format not in ("workbook", "r"):
        raise DataError(f"{file.name} is not a workbook, so it has no sheets.", t"Omit {Argument('sheet')}.")
    with file.translate_errors():
        if format == "text":
            return DelimitedTable(file, options)
        if format == "workbook":
            return SheetTable(file, options)
        if format == "r":
            return ColumnarTable(file, format, read_r_frame(file, options.sheet))
        if format in ("parquet", "arrow", "arrow stream"):
            return ColumnarTable(file, format)
        return LabelledTable(file, format, options.encoding)


def _check_compatible(first: Table, other: Table) -> None:
    if isinstance(first, DelimitedTable | SheetTable) != isinstance(other, DelimitedTable | SheetTable):
        raise DataError(f"{other.file.name} and {first.file.name} have incompatible formats.", "Narrow the pattern.")
    if differing := sorted(set(first.names) ^ set(other.names)):
        verb = "lacks" if differing[0] in first.names else "adds"
        raise DataError(
            f"{other.file.name} has other columns than {first.file.name}: it {verb} {differing[0]!r}.",
            "Use the same columns in every file, or exclude this one.",
        )
