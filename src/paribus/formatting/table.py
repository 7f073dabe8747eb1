"""The layout of a table, and the one renderer of tables as text and HTML."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice, zip_longest

from paribus.formatting.markup import escape_outside_markup
from paribus.formatting.numbers import format_significant
from paribus.formatting.text import escape_control_characters, escape_html, measure_display_width, pad_text, wrap_text

_NUMBER = re.compile(r"(-?[\d,]+)(\.\d+)?(?:e([-+]?\d+))?")
_INTEGER_PART = re.compile(r"[-<]?[\d,]+|NaN|-?inf")
_MAX_LABEL_WIDTH = 48
_THICK_RULE, _THIN_RULE = "border-top:1.5px solid", "border-top:1px solid #888"


@dataclass(frozen=True)
class NumericCell:
    """A finite `value`, its rounded `text`, and the parentheses or significance stars around it."""

    value: float
    text: str
    prefix: str = ""
    suffix: str = ""

    def __str__(self) -> str:
        return f"{self.prefix}{self.text}{self.suffix}"

    @property
    def components(self) -> tuple[str, str, str]:
        """The integer part, the fractional part with its decimal point, and the exponent."""
        match = _NUMBER.fullmatch(self.text)
        assert match
        return match[1], match[2] or "", str(int(match[3])) if match[3] else ""


class CountCell(str):
    """An integer that is aligned like text, since on the decimal point it would extend far to the left."""


type Cell = NumericCell | str


def make_numeric_cell(value: float, digits: int, prefix: str = "", suffix: str = "") -> Cell:
    """Return a cell that shows `value` with `digits` significant digits."""
    if not math.isfinite(value):
        return f"{prefix}n/a{suffix}"
    if isinstance(value, int):
        return CountCell(f"{value:,}")
    return NumericCell(value, format_significant(value, digits), prefix, suffix)


@dataclass(frozen=True)
class Row:
    """A label and its cells, with an optional second line of cells such as standard errors."""

    label: str
    cells: Sequence[Cell]
    lower_cells: Sequence[Cell] = ()

    @property
    def lines(self) -> list[Sequence[Cell]]:
        return [self.cells, self.lower_cells] if self.lower_cells else [self.cells]


def iter_lines(rows: Iterable[Row]) -> Iterator[list[Cell]]:
    """Yield each line of `rows`, starting with the row's label or, on a second line, an empty string."""
    return (["" if index else row.label, *cells] for row in rows for index, cells in enumerate(row.lines))


def align_columns(lines: Iterable[Sequence[str]], alignments: Sequence[str], separator: str = "   ") -> list[str]:
    """Pad the escaped cells in `lines` to the width of their column, and join each line with `separator`."""
    columns = []
    for cells, alignment in zip(zip(*lines), alignments):
        width = max(map(measure_display_width, cells))
        columns.append([pad_text(cell, width, alignment) for cell in cells])
    return [separator.join(cells) for cells in zip(*columns)]


@dataclass(frozen=True)
class TableLayout:
    """The contents of a table, independent of the output format.

    Attributes
    ----------
    header : Row
        The column headings.
    sections : sequence of sequence of Row
        Groups of rows, which horizontal rules separate.
    alignments : sequence of {"left", "center", "right"}
        One for the labels, and one for each column of cells. Text that starts with a number is aligned on its decimal
        point in a right-aligned column, as a `NumericCell` is in any column.
    title : str
        The caption.
    notes : sequence of str
        The sentences below the table.
    is_framed : bool
        Whether it is set as in a journal, with top and bottom rules and with long labels wrapped.
    groups : sequence of (str, int)
        The spanning headings, each with its column count. They cover all columns of cells, or there are none.
    """

    header: Row
    sections: Sequence[Sequence[Row]]
    alignments: Sequence[str]
    title: str = ""
    notes: Sequence[str] = ()
    is_framed: bool = False
    groups: Sequence[tuple[str, int]] = ()

    @property
    def spans(self) -> list[tuple[str, int, int]]:
        """Each spanning heading, with the indices of its first and last column. The labels are column 0."""
        ends = accumulate(count for _, count in self.groups)
        return [(heading, end - count + 1, end) for (heading, count), end in zip(self.groups, ends)]

    @property
    def rows(self) -> list[Row]:
        return [self.header, *(row for section in self.sections for row in section)]

    @property
    def columns(self) -> list[tuple[Cell, ...]]:
        """The cells of each column, without the labels."""
        return list(zip(*iter_lines(self.rows)))[1:]

    def render_text(self) -> str:
        sections = [list(self._iter_text_lines(rows)) for rows in ([self.header], *self.sections)]
        columns = zip(*(line for section in sections for line in section))
        aligned_columns = list(map(_align_decimal_points, columns, self.alignments))
        group_lines = self._fit_text_groups(aligned_columns)
        texts = align_columns(zip(*aligned_columns), self.alignments)
        rule, remaining = "-" * measure_display_width(texts[0]), iter(texts)
        lines = [line for section in sections for line in (rule, *islice(remaining, len(section)))]
        lines[1:1] = group_lines
        text_width = min(max(len(rule), 80), 120)
        lines = [*wrap_text(self.title, text_width), *([*lines, rule] if self.is_framed else lines[1:])]
        lines += (line for note in self.notes for line in wrap_text(note, text_width))
        return "\n".join(line.rstrip() for line in lines).replace("\N{NO-BREAK SPACE}", " ")

    def _fit_text_groups(self, columns: list[list[str]]) -> list[str]:
        """Widen `columns` in place to hold the spanning headings, and return their line and that of their rules."""
        if not self.groups:
            return []
        widths = [max(map(measure_display_width, column)) for column in columns]
        headings, rules = [" " * widths[0]], [" " * widths[0]]
        for heading, first, last in self.spans:
            text, count = escape_control_characters(heading), last - first + 1
            width = sum(widths[first : last + 1]) + 3 * (count - 1)
            padding = math.ceil(max(measure_display_width(text) - width, 0) / count)
            for index in range(first, last + 1):
                columns[index][0] = pad_text(columns[index][0], widths[index] + padding, self.alignments[index])
            headings.append(pad_text(text, width + padding * count, "center"))
            rules.append(("-" if text else " ") * (width + padding * count))
        return ["   ".join(headings), "   ".join(rules)]

    def _iter_text_lines(self, rows: Iterable[Row]) -> Iterator[list[Cell]]:
        for row in rows:
            labels = wrap_text(row.label, _MAX_LABEL_WIDTH, "  ") if self.is_framed else [row.label]
            for label, cells in zip_longest(labels, row.lines):
                yield [label or "", *(cells or [""] * len(row.cells))]

    def render_html(self) -> str:
        """Return a table element. Its styles are inline, so that they are kept when it is pasted."""
        extents = [measure_decimal_extents(column) for column in self.columns]
        frame = _THICK_RULE if self.is_framed else ""
        lines = ['<table class="paribus" style="border-collapse:collapse;font-variant-numeric:tabular-nums">']
        if self.title:
            style = "caption-side:top;text-align:left;padding:.4em 0"
            lines.append(f'<caption style="{style}">{escape_html(self.title)}</caption>')
        header = self._render_html_groups() + self._render_html_row(self.header, extents, "th")
        lines.append(f'<thead style="{frame}">{header}</thead>')
        for section in self.sections:
            rows = (self._render_html_row(row, extents, "td") for row in section)
            lines += [f'<tbody style="{_THIN_RULE}">', *rows, "</tbody>"]
        if self.is_framed or self.notes:
            # With a width of 0, the notes wrap to the width of the table and do not widen it.
            notes = f'<div style="width:0;min-width:100%">{"<br>".join(map(_render_html_text, self.notes))}</div>'
            attributes = f'colspan="{len(self.alignments)}" style="text-align:left;font-size:85%;padding:.4em 0"'
            lines.append(f'<tfoot style="{frame}"><tr><td {attributes}>{notes}</td></tr></tfoot>')
        return "\n".join([*lines, "</table>"])

    def _render_html_groups(self) -> str:
        style = "text-align:center;padding:.15em .4em;border-bottom:1px solid #888"
        cells = "".join(
            f'<th scope="colgroup" colspan="{count}" style="padding:0 .4em;vertical-align:bottom">'
            + (f'<div style="{style}">{escape_html(heading)}</div></th>' if heading else "</th>")
            for heading, count in self.groups
        )
        return f"<tr><td></td>{cells}</tr>" if cells else ""

    def _render_html_row(self, row: Row, extents: Sequence[tuple[int, int]], tag: str) -> str:
        style = (
            f"text-align:{self.alignments[0]};font-weight:normal;vertical-align:top;max-width:26em;padding:.15em .8em"
        )
        scope = "col" if tag == "th" else "row"
        label = f'<th scope="{scope}" rowspan="{len(row.lines)}" style="{style}">{_render_html_text(row.label)}</th>'
        paddings = (".15em .8em 0", "0 .8em .3em") if row.lower_cells else (".15em .8em",)
        lines = (
            "".join(
                f'<{tag} style="vertical-align:top;padding:{padding};text-align:{alignment}">'
                f"{_render_html_cell(cell, *extent)}</{tag}>"
                for cell, alignment, extent in zip(cells, self.alignments[1:], extents)
            )
            for cells, padding in zip(row.lines, paddings)
        )
        return f"<tr>{label}{'</tr><tr>'.join(lines)}</tr>"


def measure_decimal_extents(column: Iterable[Cell], alignment: str = "center") -> tuple[int, int]:
    """Return the largest character counts of the numbers in `column` before the decimal point, and from it on."""
    sizes = [(index, len(str(cell))) for cell in column if (index := _find_decimal_point(cell, alignment))]
    return max((index for index, _ in sizes), default=0), max((length - index for index, length in sizes), default=0)


def _find_decimal_point(cell: Cell, alignment: str) -> int:
    """Return the index after the integer part of `cell`, or 0 if it is not aligned as a number."""
    if isinstance(cell, NumericCell):
        return len(cell.prefix + cell.components[0])
    return match.end() if alignment == "right" and (match := _INTEGER_PART.match(cell)) else 0


def _align_decimal_points(column: Sequence[Cell], alignment: str) -> list[str]:
    """Escape the cells of `column`, and pad the numbers below its heading so that their decimal points align."""
    integer_width, fraction_width = measure_decimal_extents(column[1:], alignment)
    texts = [escape_control_characters(str(cell)) for cell in column]
    for row_index, cell in enumerate(column[1:], 1):
        if index := _find_decimal_point(cell, alignment):
            texts[row_index] = (" " * (integer_width - index) + texts[row_index]).ljust(integer_width + fraction_width)
    return texts


def _render_html_text(text: str) -> str:
    return escape_outside_markup(text, escape_html)


def _render_html_cell(cell: Cell, integer_width: int, fraction_width: int) -> str:
    """Put a number in a box whose margin aligns its decimal point. The suffix overflows the box."""
    if not isinstance(cell, NumericCell):
        return _render_html_text(cell)
    fraction_length = len(cell.text) - len(cell.components[0])
    margin = fraction_width - fraction_length + (0.5 if fraction_length else 0)  # A point is half as wide as a digit.
    size = f"width:{integer_width + fraction_width - margin:g}ch;margin-right:{margin:g}ch"
    style = f"display:inline-block;white-space:nowrap;text-align:right;{size}"
    suffix = f'<span style="display:inline-block;width:0">{cell.suffix}</span>' if cell.suffix else ""
    return f'<span style="{style}">{cell.prefix}{cell.text.replace("-", "−")}{suffix}</span>'
