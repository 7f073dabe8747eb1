"""Documents of results, which render as text for a terminal and as HTML for a notebook. Both escape users' text."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from paribus.formatting.table import Row, TableLayout
from paribus.formatting.text import escape_control_characters, escape_html, measure_display_width, pad_text, wrap_text

LINE_WIDTH = 100


@dataclass(frozen=True)
class TextTable:
    """A table of formatted strings, whose first `label_column_count` columns are text and the others numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    label_column_count: int = 1

    def build_layout(self) -> TableLayout:
        header, *rows = (Row(label, cells) for label, *cells in (self.header, *self.rows))
        alignments = ["left" if index < self.label_column_count else "right" for index in range(len(self.header))]
        return TableLayout(header, [rows], alignments)

    def render_text(self) -> str:
        return self.build_layout().render_text()

    def render_html(self) -> str:
        return f'<div style="margin:.6em 0">{self.build_layout().render_html()}</div>'


@dataclass(frozen=True)
class DefinitionList:
    """Pairs of a label and its text."""

    items: Sequence[tuple[str, str]]

    def render_text(self) -> str:
        labels = [escape_control_characters(label) for label, _ in self.items]
        width = max(map(measure_display_width, labels)) + 2
        return "\n".join(_fill_paragraph(text, pad_text(label, width)) for label, (_, text) in zip(labels, self.items))

    def render_html(self) -> str:
        style = 'style="text-align:left;vertical-align:top;padding:.1em .8em"'
        rows = (
            f"<tr><th {style}>{escape_html(label)}</th><td {style}>{escape_html(text)}</td></tr>"
            for label, text in self.items
        )
        return f'<table style="border-collapse:collapse;margin:.6em 0">{"".join(rows)}</table>'


@dataclass(frozen=True)
class BulletList:
    """Sentences under an optional title."""

    title: str
    items: Sequence[str]

    def render_text(self) -> str:
        return "\n".join([*wrap_text(self.title, LINE_WIDTH), *(_fill_paragraph(item, "- ") for item in self.items)])

    def render_html(self) -> str:
        items = "".join(f"<li>{escape_html(item)}</li>" for item in self.items)
        return f"{_render_html_title(self.title)}<ul>{items}</ul>"


@dataclass(frozen=True)
class PreformattedList(BulletList):
    """Lines that keep their spacing, with no bullets."""

    def render_text(self) -> str:
        return "\n".join(escape_control_characters(line).rstrip() for line in self.items)

    def render_html(self) -> str:
        # Jupyter's style sheet would wrap the lines.
        style = "white-space:pre;overflow-x:auto;font-family:monospace;margin:.6em 0"
        return f'<pre style="{style}">{escape(self.render_text())}</pre>'


def _fill_paragraph(text: str, prefix: str = "") -> str:
    """Wrap `text`, with `prefix` before its first line and the other lines indented as far."""
    indent = " " * measure_display_width(prefix)
    return prefix + f"\n{indent}".join(wrap_text(text, max(LINE_WIDTH - len(indent), 40)))


def _render_html_title(title: str) -> str:
    return f"<p><strong>{escape_html(title)}</strong></p>" if title else ""


Element = str | TextTable | TableLayout | DefinitionList | BulletList


@dataclass(frozen=True, repr=False)
class Document:
    """A printable result.

    Any text may be a `Message`, which is stored unchanged so that each interface can render its references.

    Attributes
    ----------
    title : str
        The first line, if it is not empty.
    elements : sequence of Element
        The body. A string is a paragraph, and empty elements are skipped.
    notes : sequence of str
        Caveats, which are rendered last under the heading "Notes".
    """

    title: str
    elements: Sequence[Element]
    notes: Sequence[str] = ()

    def get_visible_elements(self) -> list[Element]:
        return [
            element
            for element in (*self.elements, BulletList("Notes", self.notes))
            if (element.rows if isinstance(element, TextTable) else getattr(element, "items", element))
        ]

    def render_text(self) -> str:
        elements = [self.title] * bool(self.title) + self.get_visible_elements()
        return "\n\n".join(
            _fill_paragraph(element) if isinstance(element, str) else element.render_text() for element in elements
        )

    def render_html(self) -> str:
        body = "".join(
            f"<p>{escape_html(element)}</p>" if isinstance(element, str) else element.render_html()
            for element in self.get_visible_elements()
        )
        return f'<div class="paribus">{_render_html_title(self.title)}{body}</div>'

    __str__ = __repr__ = render_text
    _repr_html_ = render_html


class Printable(ABC):
    """A result that prints as its document. A dataclass must set ``repr=False`` to inherit that."""

    @abstractmethod
    def build_document(self) -> Document:
        """Return the document that is printed for this result."""

    def __repr__(self) -> str:
        return self.build_document().render_text()

    def _repr_html_(self) -> str:
        return self.build_document().render_html()
