"""Split delimited text into fields, and rewrite the records that Polars would misparse."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice

import numpy as np

from paribus.data.readers.cells import LineNumbers
from paribus.data.readers.layout import TABLE_GAP_ROWS, Row, check_single_table
from paribus.data.readers.line_validation import find_irregular_lines
from paribus.data.readers.metadata import quote_value
from paribus.data.readers.numbers import is_number
from paribus.errors import DataError
from paribus.messages import Argument

LOOKAHEAD_BYTES = 2**18


@dataclass(frozen=True)
class Records:
    """Standard CSV bytes, the line number of each record, and the number of input lines consumed."""

    data: bytes
    lines: LineNumbers
    line_count: int
    blank_count: int = 0
    rewritten: bool = False


@cache
def _compile_field_pattern(separator: bytes) -> re.Pattern[bytes]:
    """Match one field. Quotes delimit it only if they enclose all of it; any other quote is literal."""
    escaped, padding = re.escape(separator), b"" if separator == b" " else b" *"
    return re.compile(rb'(?:%b"((?:[^"]++|"")*+)"%b\r*|([^%b\n]*+))(%b|\n|\Z)' % (padding, padding, escaped, escaped))


def _split_fields(data: bytes, start: int, stop: int, separator: bytes) -> tuple[list[bytes], list[bool], int]:
    fields, quoted = [], []
    for match in _compile_field_pattern(separator).finditer(data, start, stop):
        quoted_field, unquoted_field, end = match.groups()
        fields.append(unquoted_field if quoted_field is None else quoted_field.replace(b'""', b'"'))
        quoted.append(quoted_field is not None)
        if end != separator:
            break
    return fields, quoted, match.end()


def parse_record(data: bytes, start: int, separator: bytes) -> tuple[list[bytes], list[bool], int]:
    """Return the fields of the record at `start`, which of them are quoted, and the offset of the next record."""
    record = _split_fields(data, start, len(data), separator)
    second_line = data.find(b"\n", start) + 1
    if 0 < second_line < record[2]:
        # Two stray quotes, or ditto marks, can resemble one quoted field that spans the rows between them.
        first_fields = _split_fields(data, start, second_line, separator)
        second_fields = _split_fields(data, second_line, data.find(b"\n", second_line) + 1 or len(data), separator)
        is_numeric = [[is_number(cell.decode().strip()) for cell in line[0]] for line in (first_fields, second_fields)]
        if len(first_fields[0]) == len(second_fields[0]) > 1 and any(map(all, zip(*is_numeric))):
            return first_fields
    return record


def iter_rows(data: bytes, separator: bytes, line: int = 1) -> Iterator[Row]:
    start = 0
    while start < len(data):
        stop = data.find(b"\n", start) + 1 or len(data)
        if b'"' in (text := data[start:stop].removesuffix(b"\n")):
            fields, quoted, stop = parse_record(data, start, separator)
            cells = [cell.decode() for cell in fields]
        else:
            cells = text.decode().split(separator.decode())
            quoted = [False] * len(cells)
        cells = list(map(str.strip, cells))
        yield Row(line, [cell.strip("\x1a") for cell in cells] if b"\x1a" in data[start:stop] else cells, quoted)
        line += data.count(b"\n", start, stop)
        start = stop


def detect_separator(data: bytes) -> str:
    """Return the separator that splits the largest share of lines into equal numbers of fields."""

    def compute_score(separator: str) -> float:
        if separator.encode() not in data:
            return 0
        widths = [len(row.cells) for row in islice(iter_rows(data, separator.encode()), 60) if row.cells != [""]]
        if len(widths) > 1 and widths[0] + 1 == widths[1] and data.startswith(b'"'):
            widths[0] += 1  # R's write.table gives the row names no header.
        return max((count / len(widths) for width, count in Counter(widths).items() if width > 1), default=0)

    # A comma comes last, since in a tie it is more likely a decimal mark than the others are part of the text.
    scores = {separator: compute_score(separator) for separator in "\t;|,"}
    best_separator = max(scores, key=scores.__getitem__)
    if scores[best_separator] < 0.5 and compute_score(" ") == 1:
        return " "
    return best_separator if scores[best_separator] else ","


def standardize_records(
    data: bytes, separator: bytes, width: int, line: int, file_name: str, *, is_partial: bool = False
) -> Records:
    """Drop blank lines, requote irregular records and reject ragged ones. `data` starts at line number `line`.

    If `is_partial`, more text follows. A quoted field near the end may then be incomplete, and is not consumed.
    """
    ends, irregular = find_irregular_lines(data, separator, width)
    if not len(irregular):
        return Records(data, range(line, line + len(ends)), len(ends))
    segments, starts_record = [], np.ones(len(ends), bool)
    offset, line_count, blank_count, consumed_bytes = 0, len(ends), 0, len(data)
    blank_bytes = separator + b" \t\r\n\x1a"
    starts, stops = np.append(0, ends + 1)[irregular], ends[irregular] + 1
    for index, start, stop in zip(irregular.tolist(), starts.tolist(), stops.tolist()):
        if start < offset:
            continue
        text = data[start:stop]
        if is_partial and len(data) - start < LOOKAHEAD_BYTES and b'"' in text:
            line_count, consumed_bytes = index, start
            break
        segments.append(data[offset:start])
        if not text.strip(blank_bytes):
            starts_record[index], blank_count, offset = False, blank_count + 1, stop
            continue
        fields, _, offset = parse_record(data, start, separator)
        if len(fields) < width or any(cell.strip() for cell in fields[width:]):
            first = max(index - TABLE_GAP_ROWS, 0)
            nearby_rows = iter_rows(data[ends[first - 1] + 1 if first else 0 :], separator, line + first)
            check_single_table(list(islice(nearby_rows, 3 * TABLE_GAP_ROWS)), file_name, "line")
            raise build_width_error(file_name, line + index, len(fields), width, text.decode().strip())
        segments.append(separator.join([b'"%b"' % cell.replace(b'"', b'""') for cell in fields[:width]]) + b"\n")
        if offset > stop:
            starts_record[index + 1 : index + data.count(b"\n", start, offset)] = False
    segments.append(data[offset:consumed_bytes])
    lines = line + np.flatnonzero(starts_record[:line_count])
    return Records(b"".join(segments), lines, line_count, blank_count, rewritten=True)


def build_width_error(file_name: str, line: int, fields: int, width: int, text: str) -> DataError:
    fix = "Quote any value that contains the separator" if fields > width else "Check that the file is not truncated"
    count = f"{fields} field{'s' * (fields != 1)}"
    return DataError(
        f"Line {line} of {file_name} has {count}, but the header has {width}: {quote_value(text)}.",
        t"{fix}. If the separator or the header was misdetected, set {Argument('separator')} or {Argument('skip')}.",
    )
