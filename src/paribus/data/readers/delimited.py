"""Read delimited text (CSV, TSV and similar) as blocks of text cells."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import polars as pl

from paribus.data.readers import layout, totals
from paribus.data.readers.cells import QUOTED_NA, BlockSpan, Footer, LineNumbers, TextBlock, build_text_frame
from paribus.data.readers.discovery import InputFile
from paribus.data.readers.layout import SAMPLE_ROWS, Row
from paribus.data.readers.metadata import PIECE_ROWS
from paribus.data.readers.numbers import DECIMAL_MARKS, matches_only_mark
from paribus.data.readers.options import ReadOptions
from paribus.data.readers.records import (
    LOOKAHEAD_BYTES,
    Records,
    build_width_error,
    detect_separator,
    iter_rows,
    standardize_records,
)
from paribus.data.readers.text import HEAD_BYTES, TextStream

BLOCK_BYTES = 2**23
_MIN_BLOCK_BYTES = 2 * LOOKAHEAD_BYTES


class DelimitedTable:
    row_noun = "line"
    numeric_columns = frozenset[str]()

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        self.file, self._stream = file, TextStream(file, options.encoding)
        head, line = self._read_head(options.skip or 0)
        if declaration := re.match(rb'"?sep=(.)"?[,;\t]*\r?\n', head, re.IGNORECASE):
            head, line = head[declaration.end() :], line + 1
        separator = options.separator or (declaration[1].decode() if declaration else detect_separator(head))
        self._separator, self.comma_separated = separator.encode(), separator == ","
        self.seekable = self._stream.seekable
        self._line_bytes = len(head) / max(head.count(b"\n"), 1)

        rows = list(islice(iter_rows(head, self._separator, line), SAMPLE_ROWS))
        header = layout.Header(rows, options, file.name, self.row_noun)
        body, self._header_notes = header.body, header.notes
        layout.check_single_table(body, file.name, self.row_noun)
        self._first_line = body[0].line if body else line + head.count(b"\n")
        cells, self._width = _align_header(header.row, body)
        self._header_width = len(cells)
        body = [row for row in body if len(row.cells) == self._width and row.nonempty]
        names, self.duplicate_names = layout.deduplicate_names(cells)
        self.variable_labels = header.get_variable_labels(names)
        # Unnamed empty columns are dropped, unless they lie between named ones.
        used = set(range(1, header.row.nonempty[-1])).union(*(row.nonempty for row in body))
        self._indices = {name: index for index, name in enumerate(names) if cells[index] or index in used}
        self.names = tuple(self._indices)
        self._value_indices = layout.find_value_columns(body)
        self.quoted_columns = _find_quoted_columns(body, self._indices)
        self.head = self._build_frame(body[:-1] if len(rows) < SAMPLE_ROWS else body)
        self._has_na = any("NA" in row.cells for row in body)
        # Parsing floats directly from bytes is faster than converting text cells afterwards.
        eligible = {} if options.missing or file.size < LOOKAHEAD_BYTES else self._indices
        self.float_decimal_mark, self._float_columns = _find_float_columns(body, eligible, options.types)

    def _read_head(self, skip: int) -> tuple[bytes, int]:
        """Return the first lines after the `skip` skipped ones, and the number of the first."""
        raw = b""
        with self._stream.open() as read:
            while raw.count(b"\n") < skip + SAMPLE_ROWS and (chunk := read(max(HEAD_BYTES, len(raw)))):
                raw += chunk
        head = self._stream.to_utf8(raw)
        return head[_skip_lines(head, skip) :], skip + 1

    def _build_frame(self, rows: Sequence[Row]) -> pl.DataFrame:
        records = [[row.cells[index] for index in self._indices.values()] for row in rows]
        for position, (name, index) in enumerate(self._indices.items()):
            for row, record in zip(rows, records) if name in self.quoted_columns else ():
                if record[position] == "NA" and row.quoted[index]:
                    record[position] = QUOTED_NA
        return build_text_frame(self.names, records)

    def estimate_row_count(self) -> int:
        return int(self.file.size * (5 if self.file.compression else 1) / self._line_bytes)

    def iter_blocks(self, columns: Sequence[str], allow_single_block: bool) -> Iterator[TextBlock | Footer]:
        if allow_single_block and self._can_parse_directly(columns) and (blocks := self._read_single_block(columns)):
            return iter(blocks)
        size = min(BLOCK_BYTES, int(self._line_bytes * PIECE_ROWS))
        return self._stream_blocks(columns, max(size, _MIN_BLOCK_BYTES))

    def _can_parse_directly(self, columns: Sequence[str]) -> bool:
        """Predict from both ends of a large file whether `_read_single_block` will succeed."""
        is_plain = self._stream.is_utf8_file and self.float_decimal_mark == "." and self._width == self._header_width
        if not is_plain or self.file.size < _MIN_BLOCK_BYTES:
            return False
        with self.file.translate_errors(), self._stream.open(self.file.size - HEAD_BYTES) as read:
            last = read(HEAD_BYTES).rstrip().rpartition(b"\n")[2].split(self._separator)
        float_columns = [self._indices[name] for name in self._float_columns.intersection(columns)]
        return len(last) >= self._width and not (0 in float_columns and last[0].strip(b'+-.0123456789eENA"'))

    def _read_single_block(self, columns: Sequence[str]) -> tuple[TextBlock, Footer] | None:
        """Parse the whole file in Polars while validating its lines. Return None if any line is irregular."""
        query = self._scan(str(self.file.content), columns, self._float_columns, skip=self._first_line - 1)
        spans = []
        # Not collect(background=True): Polars aborts the process if that query is dropped unfinished.
        with ThreadPoolExecutor(1) as executor:
            for block in self._stream_blocks(columns, _MIN_BLOCK_BYTES):
                if isinstance(block, Footer):
                    break
                if block.span.rewritten or not self._stream.is_utf8_file:
                    return None
                spans.append(block.span)
                if len(spans) == 1:
                    future = executor.submit(query.collect)
        assert isinstance(block, Footer)
        row_count = sum(span.row_count for span in spans)
        if future.exception() or len(future.result()) < row_count:
            return None  # Blockwise reading handles the cause or reports it.
        self.file.check_unchanged()
        cells = pl.DataFrame(dict(zip(columns, future.result().head(row_count))))
        quoted = self.quoted_columns.intersection(columns) - self._float_columns
        if any((cells.get_column(name) == "NA").any() for name in quoted):
            return None  # Only the quotes, which Polars drops, distinguish a label from a missing value.
        span = replace(spans[0], stop=spans[-1].stop, row_count=row_count)
        return TextBlock(lambda: cells, range(span.line, span.line + row_count), span), block

    def _stream_blocks(self, columns: Sequence[str], size: int) -> Iterator[TextBlock | Footer]:
        with self.file.translate_errors(), self._stream.open() as read:
            start, line, blank_count = 0, self._first_line, 0
            for _ in range(line - 1):
                start += len(read(1))
            raw = read(size)
            first_bytes = raw[:LOOKAHEAD_BYTES]
            # The last block is never short, so that it holds all the footnotes.
            while len(next_block := read(size)) >= LOOKAHEAD_BYTES:
                records = self._standardize(self._stream.to_utf8(raw), line, is_partial=True)
                consumed_bytes = _skip_lines(raw, records.line_count) if records.rewritten else len(raw)
                yield self._build_block(records, columns, start, start + consumed_bytes, line)
                start, line = start + consumed_bytes, line + records.line_count
                blank_count += records.blank_count
                raw = raw[consumed_bytes:] + next_block
            raw += next_block
            data = self._stream.to_utf8(raw)
            tail_start, tail = self._find_tail(data, line)
            layout.check_single_table(tail, self.file.name, self.row_noun)
            footnotes = layout.find_footnotes(tail, self._width, self._value_indices)
            last = layout.find_summary_rows(tail, footnotes)
            trailing_line_count = data.count(b"\n", tail_start)
            trailing_line_count -= (last or footnotes or tail)[0].line - tail[0].line if tail else 0
            records = self._standardize(data[: _find_last_lines(data, trailing_line_count)], line)
            yield self._build_block(records, columns, start, start + _find_last_lines(raw, trailing_line_count), line)
            for row in last:
                if len(row.cells) < self._width or row.nonempty[-1] >= self._header_width:
                    raise build_width_error(
                        self.file.name, row.line, len(row.cells), self._header_width, str(row)[1:-1]
                    )
            blank_count += records.blank_count
            notes = self._stream.notes + self._header_notes
            notes += layout.describe_skipped_body_rows(blank_count, footnotes, self.file.name, self.row_noun)
            # Subtotals recur and grand totals lie at an end, so the two ends of a large file reveal them.
            edge_text = (first_bytes + data[-LOOKAHEAD_BYTES:]).decode(errors="ignore")
            has_label = totals.has_total_label(pl.DataFrame([[edge_text]]))
            yield Footer(self._build_frame(last), last[0].line if last else line, notes, has_label)

    def _find_tail(self, data: bytes, line: int) -> tuple[int, list[Row]]:
        """Return the offset of the last non-blank rows, and those rows."""
        stop, blank_bytes = len(data), self._separator + b" \r\n\x1a"
        while stop and not data[(start := data.rfind(b"\n", 0, stop - 1) + 1) : stop].strip(blank_bytes):
            stop = start
        start = _find_last_lines(data, SAMPLE_ROWS, stop)
        # An odd number of quotes means that this may be the inside of a field, so start from a known record.
        while start and data.count(b'"', start, stop) % 2 and stop - start < LOOKAHEAD_BYTES:
            start = _find_last_lines(data, 1, start)
        line += _count_lines(data, start)
        return start, list(iter_rows(data[start:stop], self._separator, line))

    def _standardize(self, data: bytes, line: int, is_partial: bool = False) -> Records:
        return standardize_records(data, self._separator, self._width, line, self.file.name, is_partial=is_partial)

    def _build_block(self, records: Records, columns: Sequence[str], start: int, stop: int, line: int) -> TextBlock:
        span = BlockSpan(start, stop, line, len(records.lines), records.rewritten)
        parse_cells = partial(self._parse, records.data, columns, self._float_columns, records.lines)
        return TextBlock(parse_cells, records.lines, span)

    def read_spans(
        self, columns: Sequence[str], spans: Sequence[BlockSpan], float_columns: Collection[str]
    ) -> Iterator[pl.DataFrame]:
        with self.file.translate_errors(), self._stream.open(spans[0].start) as read:
            if not self.seekable and spans[0].start:
                for _ in range(self._first_line - 1):
                    read(1)
            for span in spans:
                data = self._stream.to_utf8(read(span.stop - span.start)) if span.stop > span.start else b""
                data = self._standardize(data, span.line).data if span.rewritten else data
                yield self._parse(data, columns, self._float_columns.intersection(float_columns))

    def _parse(
        self, data: bytes, columns: Sequence[str], float_columns: frozenset[str], lines: LineNumbers | None = None
    ) -> pl.DataFrame:
        if self.quoted_columns.intersection(columns) and b'"NA"' in data:
            field_byte = rb"[^%b\r\n]" % re.escape(self._separator)
            data = re.sub(rb'"NA"(?<!%b"NA")(?!%b)' % (field_byte, field_byte), b'"%b"' % QUOTED_NA.encode(), data)
        if not data:
            return build_text_frame(columns, [])
        # Polars would mistake these leading bytes for a compression header.
        if data.startswith((b"x^", b"x\x01", b"(")):
            data = b"\xef\xbb\xbf" + data
        extra_indices = range(self._header_width, self._width) if lines is not None else range(0)
        with self.file.translate_errors():
            cells = self._parse_fields(data, columns, float_columns, extra_indices)
        for index in extra_indices:
            if len(row_indices := (cells[str(index)].str.strip_chars() != "").arg_true()) and lines is not None:
                line, text = lines[row_indices[0]], cells[row_indices[0], str(index)]
                raise build_width_error(self.file.name, line, index + 1, self._header_width, text)
        return pl.DataFrame(dict(zip(columns, cells)))

    def _parse_fields(
        self, data: bytes, columns: Sequence[str], float_columns: frozenset[str], extra_indices: range
    ) -> pl.DataFrame:
        """Parse `columns` as text, except for `float_columns` if all of them hold only plain numbers."""
        if float_columns.intersection(columns):
            with suppress(pl.exceptions.ComputeError):
                if self.float_decimal_mark == "." or b"." not in data:
                    return self._scan(data, columns, float_columns, extra_indices).collect()
                # With decimal_comma, Polars still parses 1.234 as a fraction, so periods are masked.
                if b"\1" not in data:
                    cells = self._scan(data.replace(b".", b"\1"), columns, float_columns, extra_indices).collect()
                    return cells.with_columns(pl.col(pl.String).str.replace_all("\1", ".", literal=True))
        try:
            return self._scan(data, columns, frozenset(), extra_indices).collect()
        except pl.exceptions.ComputeError:
            data.decode()  # Raises an error that locates the invalid UTF-8, which Polars does not.
            raise

    def _scan(
        self,
        data: bytes | str,
        columns: Sequence[str],
        float_columns: frozenset[str],
        extra_indices: Iterable[int] = (),
        skip: int = 0,
    ) -> pl.LazyFrame:
        """Select `columns`, named by index, followed by the unnamed trailing fields at `extra_indices`."""
        numeric = [str(self._indices[name]) for name in float_columns.intersection(columns)]
        return pl.scan_csv(
            data,
            has_header=False,
            separator=self._separator.decode(),
            skip_lines=skip,
            schema={str(index): pl.String for index in range(self._width)} | dict.fromkeys(numeric, pl.Float64),
            null_values=dict.fromkeys(numeric, "NA") if numeric and self._has_na else None,
            decimal_comma=bool(numeric) and self.float_decimal_mark == ",",
            glob=False,
        ).select(str(index) for index in [*(self._indices[name] for name in columns), *extra_indices])


def _align_header(header: Row, body: Sequence[Row]) -> tuple[list[str], int]:
    """Return the header cells and the field count of a record. Either may have trailing separators."""
    cells, body = list(header.cells), [row for row in body if row.nonempty]
    width = layout.find_modal_width(body) if body else len(cells)
    modal_rows = [row for row in body if len(row.cells) == width]
    if header.nonempty[-1] < width <= len(cells):
        return cells[:width], width
    if width > len(cells) and all(row.nonempty[-1] < len(cells) for row in modal_rows[:10]):
        return cells, width
    if (
        width == len(cells) + 1
        and all(header.quoted)
        and all(row.quoted[0] for row in modal_rows)
        and len(modal_rows) == len(body)
    ):
        return ["", *cells], width  # R writes no header for its row names.
    return cells, len(cells)


def _find_float_columns(
    rows: Sequence[Row], indices: Mapping[str, int], excluded: Collection[str]
) -> tuple[str, frozenset[str]]:
    """Return a decimal mark, and the columns whose first rows are plain numbers that are valid only with it."""
    columns = list(zip(*(row.cells for row in rows))) if indices else []
    cells = {
        name: [cell for cell in columns[index] if cell not in ("", "NA")] for name, index in indices.items() if rows
    }
    for mark in DECIMAL_MARKS:
        if matching := frozenset(
            name for name in cells if name not in excluded and matches_only_mark(cells[name], mark)
        ):
            return mark, matching
    return ".", frozenset()


def _find_quoted_columns(rows: Sequence[Row], indices: Mapping[str, int]) -> frozenset[str]:
    """Return the columns in which all text is quoted, provided that some other cells are not."""
    if all(all(row.quoted) for row in rows) or not any(any(row.quoted) for row in rows):
        return frozenset()
    return frozenset(name for name, index in indices.items() if _has_quoted_text(rows, index))


def _has_quoted_text(rows: Sequence[Row], column: int) -> bool:
    text = [row for row in rows if row.cells[column] not in ("", "NA")]
    return bool(text) and all(row.quoted[column] for row in text)


def _count_lines(data: bytes, stop: int) -> int:
    return int(np.count_nonzero(np.frombuffer(data, np.uint8, stop) == ord("\n")))


def _skip_lines(data: bytes, count: int) -> int:
    """Return the offset after the first `count` lines."""
    ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    return 0 if not count else int(ends[count - 1]) + 1 if count <= len(ends) else len(data)


def _find_last_lines(data: bytes, count: int, stop: int | None = None) -> int:
    """Return the offset of the last `count` lines before `stop`."""
    start = len(data) if stop is None else stop
    for _ in range(count):
        start = data.rfind(b"\n", 0, max(start - 1, 0)) + 1
    return start
