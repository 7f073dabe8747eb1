"""Locate the header, label rows and footnotes of a worksheet or text file."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, pairwise

from paribus.data.readers.dates import is_date
from paribus.data.readers.metadata import SkippedRowsNote, quote_value
from paribus.data.readers.missing import VALUE_MARKERS
from paribus.data.readers.numbers import is_number
from paribus.data.readers.options import ReadOptions
from paribus.data.readers.totals import MEAN, SUM
from paribus.errors import DataError
from paribus.messages import Argument

SAMPLE_ROWS = 100
_MISSING = frozenset(VALUE_MARKERS)
_SUM_OR_MEAN = re.compile(f"(?i)(?:{SUM}|{MEAN}):?")
_SUMMARY = re.compile(rf"(?i)(?:{SUM}|{MEAN}|median|min(?:imum)?|max(?:imum)?|sd|st(?:d|d?\.? ?dev)\.?|count|n):?")
_VARIABLE_LABEL = re.compile(r"\W*[^\W\d]")
_DESCRIPTION = re.compile(r"\S+ \S+ \S|\?$|!!|^\{")
_MAX_LABEL_ROWS = 3
TABLE_GAP_ROWS = 8  # Maximum distance from a blank line to the first data row of a second table.
_PROSE = re.compile(r"^[*#†©(\[]|^[\w ]+:(?: |$)|^\S+(?: \S+){3}|^(?i:sources?|notes?|end of)\b")


@dataclass(frozen=True)
class Row:
    line: int
    cells: Sequence[str]
    quoted: Sequence[bool] = ()

    @cached_property
    def nonempty(self) -> list[int]:
        return list(compress(range(len(self.cells)), self.cells))

    def has_value(self, column: int) -> bool:
        """Return whether the cell is a number or a date."""
        return column < len(self.cells) and (is_number(self.cells[column]) or is_date(self.cells[column]))

    def has_text(self, column: int) -> bool:
        return column < len(self.cells) and self.cells[column] not in _MISSING and not self.has_value(column)

    def __str__(self) -> str:
        return quote_value(", ".join(self.cells[index] for index in self.nonempty))


class Header:
    """Splits the first `rows` of a table into skipped titles, the header `row`, variable labels and the `body`."""

    def __init__(self, rows: Sequence[Row], options: ReadOptions, file_name: str, row_noun: str) -> None:
        self.row = _find_header(rows, options.skip, file_name)
        index = rows.index(self.row)
        self._label_rows = _find_label_rows(rows[index + 1 :], options.missing)
        self.last_line = [self.row, *self._label_rows][-1].line
        self.body = [row for row in rows if row.line > self.last_line]
        self.notes = _describe_skipped_rows(rows[:index], "above the header", file_name, row_noun)
        self.notes += _describe_skipped_rows(self._label_rows, "as variable labels", file_name, row_noun)

    def get_variable_labels(self, names: Sequence[str]) -> Mapping[str, str]:
        """Map each column name to its cell in the first label row."""
        return {name: cell for row in self._label_rows[:1] for name, cell in zip(names, row.cells) if cell}


def find_modal_width(rows: Sequence[Row]) -> int:
    """Return the most frequent field count, ignoring single-field lines. Ties go to the first."""
    widths = Counter(len(row.cells) for row in rows if row.nonempty and len(row.cells) > 1)
    return max(widths, key=widths.__getitem__, default=1)


def find_value_columns(rows: Sequence[Row]) -> list[int]:
    """Return the indices of the columns that hold mostly numbers or dates, in a sample of `rows`."""
    rows = [row for row in rows if row.nonempty]
    rows = rows[:: len(rows) // 8 + 1]
    return [
        column
        for column in range(max((len(row.cells) for row in rows), default=0))
        if sum(1 if row.has_value(column) else -row.has_text(column) for row in rows) > 0
    ]


def _find_header(rows: Sequence[Row], skip: int | None, file_name: str) -> Row:
    """Return the first row that spans the table, unless it is a title and a better header follows."""
    rows = [row for row in rows if row.nonempty]
    if not rows and skip:
        raise DataError(f"{file_name} has no data below line {skip}.", t"Check {Argument('skip', skip)}.")
    if not rows:
        raise DataError(f"{file_name} has no data.", "Check that it was saved in full.")
    if skip is not None:
        return rows[0]
    width = find_modal_width(rows)
    max_named_count = max(len(row.nonempty) for row in rows if len(row.cells) <= width)
    wide_rows = (row for row in rows if 2 * _count_named_columns(row) > max_named_count)
    candidates = [row for row in wide_rows if not _is_comment(row, rows)] or rows
    header, value_indices = candidates[0], find_value_columns(candidates[1:])
    for row in candidates[1:]:
        named_indices = [column for column in value_indices if column in row.nonempty]
        names_value_columns = 2 * len(named_indices) > len(value_indices) and all(map(row.has_text, named_indices))
        follows_gap = not any(other.line == row.line - 1 for other in rows)
        gain = _count_named_columns(row) - _count_named_columns(header)
        corrects_width = len(row.cells) == width != len(header.cells)
        is_better = gain > 0 or corrects_width or (gain == 0 and (follows_gap or header.cells[0].startswith("#")))
        if (names_value_columns and is_better) or (not value_indices and corrects_width and follows_gap):
            header = row
        elif _count_named_columns(row) == max_named_count and len(row.cells) == width:
            break
    if _is_data_row(header, value_indices):
        raise DataError(
            f"{file_name} has no header: line {header.line} holds numbers ({header}).",
            t"Add a line of column names, or if these are the names, use {Argument('skip', header.line - 1)}.",
        )
    return header


def _is_data_row(row: Row, value_indices: Sequence[int]) -> bool:
    """Return whether `row` is an observation. Integers such as years can be column names; fractions rarely are."""
    numeric_cells = [cell for cell in row.cells if is_number(cell)]
    has_text = any(cell not in _MISSING and not is_number(cell) for cell in row.cells)
    has_fractions = bool(value_indices) and not all(map(str.isdigit, numeric_cells))
    return bool(numeric_cells) and (not has_text or (has_fractions and not any(map(row.has_text, value_indices))))


def _count_named_columns(row: Row) -> int:
    """Count the columns that `row` would name as a header. A first column of row labels is often unnamed."""
    return len(row.nonempty) + (row.nonempty[0] == 1)


def _is_comment(row: Row, rows: Sequence[Row]) -> bool:
    return row.cells[0].startswith("# ") and len(row.cells) != len(rows[-1].cells)


def _find_label_rows(body: Sequence[Row], missing: Collection[str]) -> list[Row]:
    """Return the leading rows of `body` that describe the columns, as in Qualtrics and US census exports.

    A label row has no number or date, and has distinct, non-recurring text above the columns that do.
    """
    rows = [row for row in body if row.nonempty]
    count = 0
    while count < min(_MAX_LABEL_ROWS, len(rows)) and not any(map(rows[count].has_value, rows[count].nonempty)):
        count += 1
    value_indices = find_value_columns(rows[count:]) if count else []
    for index, row in enumerate(rows[:count]):
        cells = {column: row.cells[column] for column in value_indices if row.has_text(column)}
        labels = {
            cell
            for column, cell in cells.items()
            if _VARIABLE_LABEL.match(cell)
            and cell not in missing
            and not any(cell in other.cells[column : column + 1] for other in rows[count:])
        }
        # A single short text, such as "unknown", is more likely a placeholder in a row of data.
        if 2 * len(cells) <= len(value_indices) or not (len(labels) > 1 or any(map(_DESCRIPTION.search, labels))):
            return rows[:index]
    return rows[:count]


def check_single_table(rows: Sequence[Row], file_name: str, row_noun: str) -> None:
    """Raise DataError if `rows` hold data, a blank line, optional titles, and then a header above more data."""
    rows = [row for row in rows if row.nonempty]
    for index in range(1, len(rows)):
        previous = rows[index - 1]
        if rows[index].line == previous.line + 1 or not any(map(previous.has_value, previous.nonempty)):
            continue
        following = rows[index : index + TABLE_GAP_ROWS]
        for header, first in pairwise(following):
            if not all(map(header.has_text, header.nonempty)):
                break
            cells = (header.cells[column] for column in header.nonempty if first.has_value(column))
            has_title = header is not following[0] and len(header.nonempty) > 1
            if len(set(filter(_VARIABLE_LABEL.match, cells))) > (0 if has_title else 1):
                raise DataError(
                    f"{file_name} holds more than one table: a second table has its header on {row_noun} {header.line} "
                    f"({header}).",
                    t"Save the tables separately, or read the second with {Argument('skip', header.line - 1)}.",
                )


def find_footnotes(tail: Sequence[Row], width: int, value_indices: Sequence[int]) -> list[Row]:
    """Return the trailing rows that are footnotes. `value_indices` are the columns of numbers and dates."""
    rows = [row for row in tail if row.nonempty]
    first = len(rows)
    for index in reversed(range(len(rows))):
        row = rows[index]
        first_index = row.nonempty[0]
        if width == 1 or not row.has_text(first_index):
            break
        # A preceding blank line counts only if the file is not double-spaced.
        gaps = [below.line > above.line + 1 for above, below in pairwise(rows[max(index - 2, 0) : index + 1])]
        follows_gap = gaps in ([True], [False, True])
        text, is_misplaced = row.cells[first_index], first_index in value_indices
        is_prose, has_width = bool(_PROSE.search(text)), len(row.cells) == width
        value_count = sum(map(row.has_value, row.nonempty))
        is_sparse = len(row.nonempty) == 1 or (value_count < len(value_indices) and not (has_width and value_count))
        if not (is_sparse or (follows_gap and is_prose and ":" in text)):
            break
        is_incomplete = not has_width or len(row.nonempty) == 1
        if is_misplaced or (is_incomplete and (follows_gap or is_prose)) or (is_prose and (follows_gap or ":" in text)):
            first = index
    return rows[first:]


def find_summary_rows(tail: Sequence[Row], footnotes: Sequence[Row]) -> list[Row]:
    """Return the candidate summary rows: from a row labelled Total or Mean to the end, or else the last row."""
    rows = [row for row in tail if row.nonempty and (not footnotes or row.line < footnotes[0].line)]
    first = len(rows) - 1
    for index in reversed(range(len(rows))):
        if not any(map(_SUMMARY.fullmatch, rows[index].cells)):
            break
        if any(map(_SUM_OR_MEAN.fullmatch, rows[index].cells)):
            first = index
    return rows[first:]


def deduplicate_names(header: Sequence[str]) -> tuple[tuple[str, ...], Mapping[str, tuple[str, ...]]]:
    """Return a unique name for every column, and the names assigned to each duplicated header."""
    header = [re.sub(r"\s*[\r\n]\s*", " ", cell) for cell in header]
    counts, used_names = Counter(header), set(header)
    names, duplicate_names = [], dict[str, tuple[str, ...]]()
    for position, cell in enumerate(header, 1):
        name = cell
        if not cell or counts[cell] > 1:
            name = f"{cell}_{len(duplicate_names.get(cell, ())) + 1}" if cell else f"column_{position}"
            while name in used_names:
                name += "_"
            used_names.add(name)
            if cell:
                duplicate_names[cell] = (*duplicate_names.get(cell, ()), name)
        names.append(name)
    return tuple(names), duplicate_names


def _describe_skipped_rows(rows: Sequence[Row], description: str, file_name: str, row_noun: str) -> tuple[str, ...]:
    """Return a note about the skipped `rows`, or no note if all are blank."""
    rows = [row for row in rows if row.nonempty]
    if not rows:
        return ()
    lines = f"{row_noun} {rows[0].line}" if len(rows) == 1 else f"{row_noun}s {rows[0].line} to {rows[-1].line}"
    return (f"Skipped {lines} of {file_name}, {description}: {rows[0]}{' and more' * (len(rows) > 1)}.",)


def describe_skipped_body_rows(
    blank_count: int, footnotes: Sequence[Row], file_name: str, row_noun: str
) -> tuple[str, ...]:
    """Return notes about the blank rows among the data and the footnotes below it."""
    note = f"Skipped {blank_count:,} blank {row_noun}{'s' * (blank_count > 1)} among the data of {file_name}."
    notes = (SkippedRowsNote(note),) if blank_count else ()
    return notes + _describe_skipped_rows(footnotes, "below the data", file_name, row_noun)
