"""A Markdown pipe table."""

import re
from itertools import chain

from paribus.formatting.markup import escape_outside_markup, join_text
from paribus.formatting.table import Cell, NumericCell, TableLayout, align_columns, iter_lines
from paribus.formatting.text import escape_control_characters, measure_display_width

# An underscore inside a word starts no emphasis, and a closing bracket forms no link unless another bracket follows.
_MARKUP = re.compile(r"[\\`*|$^~@#]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[{:]")


def render_markdown(layout: TableLayout) -> str:
    """Return the title, table and notes. Markdown has one header line, so a second one becomes a row."""
    # No cell can span columns, so a spanning heading is repeated above each of its columns.
    group_lines: list[list[Cell]] = (
        [["", *(heading for heading, count in layout.groups for _ in range(count))]] if layout.groups else []
    )
    header, *body = lines = [
        [_escape_markdown(str(cell) if isinstance(cell, NumericCell) else cell) for cell in line]
        for line in chain(group_lines, iter_lines(layout.rows))
    ]
    label_width, *widths = (max(3, *map(measure_display_width, column)) for column in zip(*lines))
    rule = [":".ljust(label_width, "-"), *(f":{'-' * (width - 2)}:" for width in widths)]
    table = "\n".join(f"| {line} |" for line in align_columns([header, rule, *body], ["left"] * len(rule), " | "))
    title = _escape_markdown(layout.title.strip())
    return "\n\n".join(filter(None, [title and f"**{title}**", table, _escape_markdown(join_text(" ", layout.notes))]))


def _escape_markdown(text: str) -> str:
    return escape_outside_markup(text, _escape_text)


def _escape_text(text: str) -> str:
    text = _MARKUP.sub(r"\\\g<0>", escape_control_characters(text))
    return re.sub(r"<(?! )", "&lt;", re.sub(r"&(?=#?\w+;)", "&amp;", text))
