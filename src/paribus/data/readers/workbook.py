"""Read one sheet of an Excel or OpenDocument workbook as text cells, at full numeric precision."""

import io
import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Literal
lazy import zipfile

import polars as pl
lazy import fastexcel

from paribus.data.readers import layout
from paribus.data.readers.cells import BlockSpan, Footer, TextBlock, select_columns
from paribus.data.readers.discovery import InputFile
from paribus.data.readers.layout import SAMPLE_ROWS, Row
from paribus.data.readers.metadata import PIECE_ROWS
from paribus.data.readers.options import ReadOptions
from paribus.errors import DataError, suggest_names
from paribus.messages import Argument, Message


class SheetTable:
    """A worksheet, held in memory: it has at most 2^20 rows and cannot be read incrementally."""

    row_noun = "row"
    comma_separated = False
    quoted_columns = frozenset[str]()
    float_decimal_mark = "."
    seekable = True

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        self.file = file
        with file.open() as stream:
            workbook = fastexcel.read_excel(_convert_ods_durations(stream.read()))
        sheet, self.sheet_notes = _choose_sheet(workbook, options.sheet, file.name)
        grid, is_fraction = _read_grid(workbook, sheet)
        is_nonempty = grid.select(pl.any_horizontal(False, pl.all().is_not_null())).to_series()
        lines = is_nonempty.arg_true() + 1
        lines = lines.filter(lines > (options.skip or 0))

        def get_rows(numbers: pl.Series) -> list[Row]:
            return [Row(line, [cell or "" for cell in grid.row(line - 1)]) for line in numbers]

        try:
            header = layout.Header(get_rows(lines.head(SAMPLE_ROWS)), options, file.name, self.row_noun)
        except DataError as error:
            raise DataError(Message(*self.sheet_notes, error.cause), error.fix) from None
        lines = lines.filter(lines > header.last_line)
        for gap in (lines.diff() > 1).arg_true().head(SAMPLE_ROWS):
            layout.check_single_table(get_rows(lines[gap - 1 : gap + layout.TABLE_GAP_ROWS]), file.name, self.row_noun)
        tail = get_rows(lines.tail(SAMPLE_ROWS))
        footnotes = layout.find_footnotes(tail, grid.width, layout.find_value_columns(header.body))
        self._summary_row_count = len(layout.find_summary_rows(tail, footnotes))
        self._lines = lines.head(len(lines) - len(footnotes))
        body = grid[self._lines - 1]
        names, self.duplicate_names = layout.deduplicate_names(header.row.cells)
        self.variable_labels = header.get_variable_labels(names)
        self._cells = pl.DataFrame(
            {name: column for name, cell, column in zip(names, header.row.cells, body) if cell or column.count()}
        )
        self.names, self.head = (tuple(self._cells.columns), self._cells[:-1].head(SAMPLE_ROWS))
        self.numeric_columns = frozenset(name for name, mask in zip(names, is_fraction[self._lines - 1]) if mask.any())
        blank_count = self._lines[-1] - header.last_line - len(body) if len(body) else 0
        self._notes = self.sheet_notes + header.notes
        self._notes += layout.describe_skipped_body_rows(blank_count, footnotes, file.name, self.row_noun)

    def estimate_row_count(self) -> int:
        return min(len(self._cells), PIECE_ROWS)

    def iter_blocks(self, columns: Sequence[str], allow_single_block: bool) -> Iterator[TextBlock | Footer]:
        data_rows = select_columns(self._cells.head(len(self._cells) - self._summary_row_count), columns)
        yield TextBlock(lambda: data_rows, self._lines.to_list(), BlockSpan(0, len(data_rows), 0, len(data_rows)))
        summary_line = self._lines[-self._summary_row_count] if self._summary_row_count else 0
        yield Footer(self._cells.tail(self._summary_row_count), summary_line, self._notes)

    def read_spans(
        self, columns: Sequence[str], spans: Sequence[BlockSpan], float_columns: Collection[str]
    ) -> Iterator[pl.DataFrame]:
        return (select_columns(self._cells[span.start : span.stop], columns) for span in spans)


def _choose_sheet(
    workbook: fastexcel.ExcelReader, requested: str | int | None, file_name: str
) -> tuple[str, tuple[str, ...]]:
    """Return the `requested` sheet, or else the first visible one that holds a table, with a note about the choice."""
    names = workbook.sheet_names
    if requested is not None:
        if matches := [name for name in names if name.strip().casefold() == str(requested).strip().casefold()]:
            return matches[0], ()
        if str(requested).isdecimal() and 1 <= int(requested) <= len(names):
            return names[int(requested) - 1], ()
        raise DataError(
            f"{file_name} has no sheet {requested!r} (numbered from 1).", suggest_names(str(requested), names)
        )
    if len(names) == 1:
        return names[0], ()
    sheets = (workbook.load_sheet(name, header_row=None, dtypes="string") for name in names)
    tables = (sheet.name for sheet in sheets if sheet.visible == "visible" and min(sheet.width, sheet.height) > 1)
    selected = next(tables, names[0])
    other_names = ", ".join(repr(name) for name in names if name != selected)
    note = Message(t"Read sheet {selected!r} of {file_name}. Select another ({other_names}) with {Argument('sheet')}.")
    return selected, (note,)


def _convert_ods_durations(content: bytes) -> bytes:
    """Rewrite OpenDocument time cells as days, since fastexcel reads those of 24 hours or more as empty."""
    if b"opendocument.spreadsheet" not in content[:200]:
        return content

    def convert_duration(match: re.Match[bytes]) -> bytes:
        days = sum(float(amount or 0) / per_day for amount, per_day in zip(match.groups()[1:], (1, 24, 1440, 86_400)))
        return f'office:value="{-days if match[1] else days}"'.encode()

    pattern = rb'office:time-value="(-)?P(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?"'
    with zipfile.ZipFile(io.BytesIO(content)) as original, zipfile.ZipFile(output := io.BytesIO(), "w") as converted:
        for name in original.namelist():
            member = original.read(name)
            converted.writestr(name, re.sub(pattern, convert_duration, member) if name == "content.xml" else member)
    return output.getvalue()


def _convert_excel_durations(workbook: fastexcel.ExcelReader, sheet: str, texts: pl.DataFrame) -> Iterator[pl.Series]:
    """Yield the columns of `texts` with durations and times of day in days. fastexcel formats them as early dates."""
    for index, column in enumerate(texts):
        is_early_date = column.str.contains(r"^(18[0-9]{2}|19[0-2][0-9])-[0-9-]{5} [0-9:.]+$").fill_null(False)
        if is_early_date.any():
            load = partial(workbook.load_sheet, sheet, header_row=None, use_columns=[index])
            first = load(skip_rows=is_early_date.arg_true()[0], n_rows=1).to_polars().to_series()
            if first.dtype == pl.Duration or column.filter(is_early_date).str.starts_with("1899-12-31").all():
                days = load(skip_rows=0, dtypes="duration").to_polars().to_series().dt.total_milliseconds() / 86_400e3
                column = days.cast(pl.String).zip_with(days.is_not_null(), column)
        yield column


def _read_grid(workbook: fastexcel.ExcelReader, sheet: str) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return every cell as text, and a mask of the non-integers that are stored as numbers."""

    def load_cells(dtype: Literal["string", "float", "boolean"]) -> pl.DataFrame:
        return workbook.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype).to_polars()

    # As text, fastexcel rounds numbers to 9 decimals; as numbers, it also parses text; as booleans, it does not.
    text, number, boolean = pl.col("text"), pl.col("number"), pl.col("boolean")
    is_stored_number = boolean.is_not_null() & number.is_not_null() & ~text.is_in(["true", "false"])
    is_integer = (number == number.round()) & (number.abs() < 1e18)
    integer_text = number.cast(pl.Int64, strict=False).cast(pl.String)
    exact = pl.when(is_integer).then(integer_text).otherwise(number.cast(pl.String))
    stripped = text.str.strip_chars().str.replace(r"^([0-9]{4}-[0-9]{2}-[0-9]{2}) 00:00:00$", "$1").replace("", None)
    cells, is_fraction = {}, {}
    texts = _convert_excel_durations(workbook, sheet, load_cells("string"))
    for index, versions in enumerate(zip(texts, load_cells("float"), load_cells("boolean"))):
        frame = pl.DataFrame(dict(zip(("text", "number", "boolean"), versions)))
        cells[str(index)], is_fraction[str(index)] = frame.select(
            cell=pl.when(is_stored_number).then(exact).otherwise(stripped), is_fraction=is_stored_number & ~is_integer
        )
    return pl.DataFrame(cells), pl.DataFrame(is_fraction)
