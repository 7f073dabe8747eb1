"""Read text files and worksheets as one table, with each column's type inferred from all of its cells."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import Any

import polars as pl

from paribus.data.readers.cells import BlockSpan, CellTable
from paribus.data.readers.column_parsers import ColumnParser, ParserSelector, infer_decimal_mark
from paribus.data.readers.metadata import PIECE_ROWS, Piece, SkippedRowsNote, SourceMetadata, iter_frames
from paribus.data.readers.options import ReadOptions
from paribus.data.readers.spill import SpilledFrame, SpillError, SpillFile
from paribus.data.readers.table_scan import SpilledBlock, TableScan
from paribus.data.readers.type_inference import ParseResults, TypeStatistics
from paribus.errors import DataError
from paribus.messages import Argument

_PIECE_BYTES = 2**26

type Parsers = Mapping[str, ColumnParser]


@dataclass(frozen=True)
class _SpilledPiece:
    """A piece that reads the spill file. That file is private to the process, so `text_piece` is what is pickled."""

    read_spill: Piece
    text_piece: Piece

    def __call__(self) -> pl.DataFrame | Iterator[pl.DataFrame]:
        return self.read_spill()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self.text_piece,)


@dataclass(frozen=True)
class UntypedReader:
    tables: Sequence[CellTable]
    options: ReadOptions

    def __post_init__(self) -> None:
        if self.options.labels not in (True, False, ()):
            raise DataError(f"{self.tables[0].file.name} has no value labels.", t"Omit {Argument('labels')}.")

    def estimate_bytes(self, columns: Sequence[str]) -> int:
        row_bytes = sum(_estimate_cell_bytes(self.tables[0].head[name]) for name in columns)
        return int(row_bytes * sum(table.estimate_row_count() for table in self.tables))

    def load(self, columns: Sequence[str]) -> tuple[pl.DataFrame, SourceMetadata]:
        scans, parsers, metadata = self._infer_parsers(columns, keep_blocks=True)
        blocks = [block for scan in scans for block in scan.blocks]
        text_names = [name for name, parser in parsers.items() if parser.format == "text"]
        if any(cells[name].dtype != pl.String for cells, _ in blocks for name in text_names):
            # Some blocks were parsed as numbers before another showed that the column is text.
            return pl.concat(map(_concatenate_frames, self._build_pieces(scans, parsers))), metadata
        return pl.concat(_convert(cells, parsers, self.options.missing, parsed) for cells, parsed in blocks), metadata

    def split_pieces(self, columns: Sequence[str]) -> tuple[list[Piece], SourceMetadata]:
        scans, parsers, metadata = self._infer_parsers(columns, keep_blocks=False)
        return list(self._build_pieces(scans, parsers)), metadata

    def spill_pieces(self, columns: Sequence[str]) -> tuple[list[Piece], SourceMetadata]:
        """Like `split_pieces`, but the pieces read a temporary file of parsed values if there is disk space for it."""
        with suppress(SpillError):
            spill = SpillFile()
            scans, parsers, metadata = self._infer_parsers(columns, keep_blocks=False, spill=spill)
            return list(self._build_pieces(scans, parsers, spill)), metadata
        return self.split_pieces(columns)

    def _build_pieces(
        self, scans: Sequence[TableScan], parsers: Parsers, spill: SpillFile | None = None
    ) -> Iterator[Piece]:
        missing = self.options.missing
        for scan in scans:
            table, spilled_blocks = scan.table, iter(scan.spilled_blocks)
            groups = _group_spans(scan.spans) if table.seekable else [scan.spans]
            for spans in groups:
                is_last = spans is groups[-1]
                last_rows = scan.footer.last_rows if is_last else None
                piece = _build_piece(table, partial(_stream_spans, table, spans, last_rows, parsers, missing))
                if spill is None:
                    yield piece
                    continue
                blocks = list(islice(spilled_blocks, None if is_last else len(spans)))
                if all(_is_reusable(block, parsers) for block in blocks):
                    stream = partial(_stream_spilled_blocks, table, blocks, parsers, missing)
                else:  # Other blocks determined a type that this piece was not parsed as.
                    stream = partial(_stream_spilled_frames, table, list(map(spill.write, iter_frames(piece))))
                yield _SpilledPiece(_build_piece(table, stream), piece)

    def _scan_tables(
        self, columns: Sequence[str], keep_blocks: bool = False, spill: SpillFile | None = None
    ) -> list[TableScan]:
        scans = (TableScan(table, self.options, columns, keep_blocks, spill) for table in self.tables)
        return [scan.add_body().add_footer() for scan in scans]

    def _infer_parsers(
        self, columns: Sequence[str], keep_blocks: bool, spill: SpillFile | None = None
    ) -> tuple[list[TableScan], Parsers, SourceMetadata]:
        scans = self._scan_tables(columns, keep_blocks, spill)
        for scan in scans:
            scan.check_no_subtotals()
        statistics = _sum_statistics(scans)
        get_file_mark = cache(lambda: self._infer_file_mark(statistics))
        comma_separated = all(table.comma_separated for table in self.tables)
        parsers = {}
        for name in columns:
            is_numeric = any(name in table.numeric_columns for table in self.tables)
            is_quoted = all(name in table.quoted_columns for table in self.tables)
            parsers[name] = ParserSelector(
                name, statistics[name], self.options, get_file_mark, comma_separated, is_numeric, is_quoted
            ).select()
        notes = [note for scan in scans for note in scan.footer.notes]
        if len(notes) > 8:
            notes.sort(key=lambda note: not isinstance(note, SkippedRowsNote))
            notes[6:] = [f"There are {len(notes) - 6:,} more such notes on the other files."]
        notes += [note for parser in parsers.values() for note in parser.notes]
        ambiguous = {name: parser.ambiguity for name, parser in parsers.items() if parser.ambiguity}
        metadata = SourceMetadata(tuple(dict.fromkeys(notes)), {}, ambiguous, self.tables[0].variable_labels)
        return scans, parsers, metadata

    def _infer_file_mark(self, statistics: dict[str, TypeStatistics]) -> str | None:
        """Infer the file's decimal mark from its first rows or, if those are inconclusive, from every cell."""
        table = self.tables[0]
        names = [name for name in table.names if name not in table.numeric_columns]
        head_statistics = TableScan(table, self.options, names).add_rows(table.head).statistics
        if mark := infer_decimal_mark(head_statistics.values(), table.comma_separated):
            return mark
        if other_names := [name for name in names if name not in statistics]:
            statistics = statistics | _sum_statistics(self._scan_tables(other_names))
        return infer_decimal_mark((statistics[name] for name in names), table.comma_separated)


def _estimate_cell_bytes(cells: pl.Series) -> float:
    if cells.str.contains(r"^[-+\d., eE]*$|^NA$").all():
        return 8
    length = float(cells.str.len_bytes().sum()) / len(cells)
    return 24 + (length if length > 12 else 0)  # Polars stores up to 12 bytes inline.


def _sum_statistics(scans: Sequence[TableScan]) -> dict[str, TypeStatistics]:
    first, *others = (scan.statistics for scan in scans)
    return {name: sum((other[name] for other in others), first[name]) for name in first}


def _group_spans(spans: Sequence[BlockSpan]) -> list[list[BlockSpan]]:
    """Group consecutive blocks into pieces."""
    groups, row_count = [[spans[0]]], spans[0].row_count
    for span in spans[1:]:
        row_count += span.row_count
        if row_count < PIECE_ROWS and span.stop - groups[-1][0].start <= _PIECE_BYTES:
            groups[-1].append(span)
        else:
            groups.append([span])
            row_count = span.row_count
    return groups


def _convert(
    cells: pl.DataFrame, parsers: Parsers, missing: tuple[str, ...], parsed: Mapping[str, ParseResults] = frozendict()
) -> pl.DataFrame:
    columns = {name: parser.parse(cells[name].alias(""), missing, parsed.get(name)) for name, parser in parsers.items()}
    return pl.DataFrame(columns)


def _stream_spans(
    table: CellTable, spans: list[BlockSpan], last_rows: pl.DataFrame | None, parsers: Parsers, missing: tuple[str, ...]
) -> Iterator[pl.DataFrame]:
    float_columns = [name for name, parser in parsers.items() if parser.format != "text"]
    for cells in table.read_spans(list(parsers), spans, float_columns):
        with table.file.translate_errors():
            frame = _convert(cells, parsers, missing)
        yield frame
    if last_rows is not None and len(last_rows):
        yield _convert(last_rows, parsers, missing)


def _is_reusable(block: SpilledBlock, parsers: Parsers) -> bool:
    return all(not formats or parsers[name].can_reuse(formats) for name, formats in block.formats.items())


def _stream_spilled_blocks(
    table: CellTable, blocks: Sequence[SpilledBlock], parsers: Parsers, missing: tuple[str, ...]
) -> Iterator[pl.DataFrame]:
    table.file.check_unchanged()
    for cells, parsed in map(SpilledBlock.read, blocks):
        yield _convert(cells, parsers, missing, parsed)


def _stream_spilled_frames(table: CellTable, frames: Sequence[SpilledFrame]) -> Iterator[pl.DataFrame]:
    table.file.check_unchanged()
    return map(SpilledFrame.read, frames)


def _build_piece(table: CellTable, stream: Piece) -> Piece:
    """A table that is not seekable is one piece, which is too large to concatenate."""
    return partial(_concatenate_frames, stream) if table.seekable else stream


def _concatenate_frames(piece: Piece) -> pl.DataFrame:
    return pl.concat(iter_frames(piece))
