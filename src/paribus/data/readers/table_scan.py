"""One pass over a table of text cells, which collects the type statistics of its columns."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import polars as pl

from paribus.data.readers import totals, type_inference
from paribus.data.readers.cells import BlockSpan, CellTable, Footer, LineNumbers, TextBlock, select_columns
from paribus.data.readers.metadata import SkippedRowsNote
from paribus.data.readers.numbers import DECIMAL_MARKS
from paribus.data.readers.options import ReadOptions
from paribus.data.readers.spill import SpilledFrame, SpillFile
from paribus.data.readers.type_inference import ParseResults, TypeStatistics

_MAX_THREADS = 8  # Each holds a block in memory.
_MIN_PARALLEL_ROWS = 2**13  # Shorter columns spend their time in the interpreter, which threads cannot share.

type ParsedBlock = tuple[pl.DataFrame, Mapping[str, ParseResults]]


@dataclass(frozen=True)
class SpilledBlock:
    """One parse result for each column of a block, and the `formats` that give it. With no format, it is the cells."""

    frame: SpilledFrame
    formats: Mapping[str, tuple[str, ...]]

    @classmethod
    def write(cls, spill: SpillFile, cells: pl.DataFrame, parsed: Mapping[str, ParseResults]) -> SpilledBlock:
        values = {name: next(iter(results.values())) if results else cells[name] for name, results in parsed.items()}
        formats = {name: tuple(key for key in parsed[name] if parsed[name][key] is values[name]) for name in values}
        return cls(spill.write(pl.DataFrame(values)), formats)

    def read(self) -> ParsedBlock:
        values = self.frame.read()
        return values, {name: dict.fromkeys(formats, values[name]) for name, formats in self.formats.items()}


class TableScan:
    """Accumulates `statistics` for `columns`.

    If `keep_blocks`, the cells and parse results are kept in `blocks`. Given `spill`, they go to `spilled_blocks`.
    """

    footer: Footer

    def __init__(
        self,
        table: CellTable,
        options: ReadOptions,
        columns: Sequence[str],
        keep_blocks: bool = False,
        spill: SpillFile | None = None,
    ) -> None:
        self.table, self._options, self._columns, self._keep_blocks = (table, options, columns, keep_blocks)
        self.statistics = dict.fromkeys(columns, TypeStatistics())
        self.spans: list[BlockSpan] = []
        self.blocks: list[ParsedBlock] = []
        self._spill, self.spilled_blocks = spill, list[SpilledBlock]()

    def add_rows(self, cells: pl.DataFrame, line: int = 0) -> TableScan:
        """Add rows that are in memory. The first has the number `line`."""
        self._accumulate(*self._parse(lambda: select_columns(cells, self._columns), range(line, line + len(cells))))
        return self

    def add_body(self) -> TableScan:
        """Add every row above the footer, parsing blocks in parallel."""
        thread_count, pending = (min(pl.thread_pool_size(), _MAX_THREADS), deque[Future]())
        with ThreadPoolExecutor(thread_count) as column_pool, ThreadPoolExecutor(thread_count) as block_pool:
            for block in self.table.iter_blocks(self._columns, allow_single_block=self._keep_blocks):
                if isinstance(block, Footer):
                    self.footer = block
                else:
                    self.spans.append(block.span)
                    pending.append(block_pool.submit(self._parse, block.parse_cells, block.lines, column_pool.map))
                while len(pending) > (0 if isinstance(block, Footer) else thread_count):
                    self._accumulate(*pending.popleft().result())
        return self

    def add_footer(self) -> TableScan:
        """Add the footer's rows, unless they start with the total or the mean of the other rows."""
        footer = self.footer
        if footer.last_rows.is_empty():
            return self
        row = footer.last_rows.row(0, named=True)
        label, location = (totals.find_total_label(row), self._format_location(footer.line))
        head = self.table.head.head(sum(span.row_count for span in self.spans))
        is_level = totals.is_mean(row) and any((column == label).any() for column in head)
        # The selected columns trigger the check, but all columns decide it, so that every model sees the same rows.
        if not is_level and (label or any(totals.match_totals(row, self.statistics, labelled=False))):
            other_names = [name for name in self.table.names if name not in self.statistics]
            others = TableScan(self.table, self._options, other_names).add_body().statistics if other_names else {}
            if totals.is_total(row, self.statistics | others):
                suffix = ", and the summaries below it" * (len(footer.last_rows) > 1)
                note: str = SkippedRowsNote(
                    f"Skipped {location}, which is the total or mean of the rows above it{suffix}."
                )
                self.footer = replace(footer, last_rows=footer.last_rows.clear(), notes=(*footer.notes, note))
                return self
            if label and label.lower().endswith(("total", "totals")):
                note = f"Kept {location} as data: it is labelled {label!r}, but is not the sum of the rows above it."
                self.footer = replace(footer, notes=(*footer.notes, note))
        return self.add_rows(footer.last_rows, footer.line)

    def check_no_subtotals(self) -> None:
        """Examine all columns, so that the result does not depend on the columns that a model uses."""
        text_columns = [name for name, type_name in self._options.types.items() if type_name == "text"]
        marks = [self._options.decimal] if self._options.decimal else DECIMAL_MARKS
        if self.footer.may_have_totals and any(totals.has_total_label(cells) for cells, _ in self._iter_all_cells()):
            totals.check_no_subtotals(self._iter_all_cells(), text_columns, marks, self._format_location)
        head = self.table.head.head(sum(span.row_count for span in self.spans))
        totals.check_no_unlabelled_subtotal(head, text_columns, marks, self.table.file.name)

    def _iter_all_cells(self) -> Iterator[tuple[pl.DataFrame, LineNumbers]]:
        for block in self.table.iter_blocks(self.table.names, allow_single_block=False):
            if isinstance(block, TextBlock):
                yield block.parse_cells(), block.lines
        yield (self.footer.last_rows, range(self.footer.line, self.footer.line + len(self.footer.last_rows)))

    def _format_location(self, line: object) -> str:
        return f"{self.table.row_noun} {line} of {self.table.file.name}"

    def _parse(
        self, parse_cells: Callable[[], pl.DataFrame], lines: LineNumbers, map_columns: Callable = map
    ) -> tuple[ParsedBlock | SpilledBlock, dict[str, TypeStatistics]]:
        """Parse one block. A parallel `map_columns` lets threads share a large one."""

        def locate(row: int) -> str:
            return self._format_location(lines[row])

        def parse_column(column: pl.Series) -> tuple[TypeStatistics, ParseResults]:
            if column.dtype == pl.Float64:
                return type_inference.compute_float_statistics(column.alias(""), self.table.float_decimal_mark, locate)
            declared_type = self._options.types.get(column.name, "")
            return type_inference.compute_type_statistics(
                column.alias(""), self._options.missing, locate, declared_type
            )

        cells = parse_cells()
        with self.table.file.translate_errors():
            map_columns = map_columns if len(cells) >= _MIN_PARALLEL_ROWS and self._keep_blocks else map
            results = dict(zip(cells.columns, map_columns(parse_column, cells.get_columns())))
        parsed = {name: column_results for name, (_, column_results) in results.items()}
        block = SpilledBlock.write(self._spill, cells, parsed) if self._spill else (cells, parsed)
        return block, {name: statistics for name, (statistics, _) in results.items()}

    def _accumulate(self, block: ParsedBlock | SpilledBlock, statistics: Mapping[str, TypeStatistics]) -> None:
        for name, column_statistics in statistics.items():
            self.statistics[name] += column_statistics
        if isinstance(block, SpilledBlock):
            self.spilled_blocks.append(block)
        elif self._keep_blocks:
            self.blocks.append(block)
