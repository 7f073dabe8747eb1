"""The report as a Word document, with editable tables and figures as images."""

from collections.abc import Iterator
from importlib.metadata import version
from io import BytesIO
from pathlib import Path
from typing import Any

import plotly.graph_objects as go
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.shared import Pt

from paribus.formatting.document import BulletList, DefinitionList, Document, Element, TextTable
from paribus.formatting.table import TableLayout
from paribus.formatting.text import escape_control_characters
from paribus.models.result import FitResult
from paribus.reporting.plots.export import render_images
from paribus.reporting.report.call import format_call
from paribus.reporting.report.sections import Item, Sections
from paribus.reporting.tables.formats.word import add_table, create_document

_FONT_SIZE = 10
# Columns are sized for a larger font than they hold, so that numbers do not wrap if a wider font is substituted.
_TABLE_FONT_SIZE, _COLUMN_FONT_SIZE = 9, 12
_MAX_IMAGE_WIDTH, _MAX_IMAGE_HEIGHT = Pt(430), Pt(600)


def write_word_report(result: FitResult, sections: Sections, path: Path) -> None:
    figures = [item for items in sections.values() for item in items if isinstance(item, go.Figure)]
    images = iter(render_images(figures, "png"))
    document = create_document(is_landscape=False, font_size=_FONT_SIZE)
    _add_paragraph(document, result.formula, "Title").runs[0].font.size = Pt(16)
    _add_paragraph(document, result.method.title)
    for heading, items in sections.items():
        _add_paragraph(document, heading, "Heading 1")
        for item in items:
            _add_item(document, item, images)
    _add_paragraph(document, "Code to reproduce the fit", "Heading 1")
    for line in format_call(result).split("\n"):
        document.add_paragraph().add_run(escape_control_characters(line)).font.name = "Courier New"
    _add_paragraph(document, f"Made with paribus {version('paribus')}.").paragraph_format.space_before = Pt(12)
    document.save(str(path))


def _add_item(document: Any, item: Item, images: Iterator[bytes]) -> None:
    if isinstance(item, Document):
        for element in item.get_visible_elements():
            _add_element(document, element)
    elif isinstance(item, go.Figure):
        picture = _add_paragraph(document, "").add_run().add_picture(BytesIO(next(images)))
        scale = min(_MAX_IMAGE_WIDTH / picture.width, _MAX_IMAGE_HEIGHT / picture.height)
        picture.width, picture.height = round(picture.width * scale), round(picture.height * scale)
    else:
        _add_paragraph(document, item)


def _add_element(document: Any, element: Element) -> None:
    if isinstance(element, TextTable):
        _add_text_table(document, element)
    elif isinstance(element, TableLayout):
        add_table(document, element)
    elif isinstance(element, DefinitionList):
        for label, text in element.items:
            paragraph = document.add_paragraph()
            paragraph.add_run(f"{escape_control_characters(label)}: ").bold = True
            paragraph.add_run(escape_control_characters(text))
        document.paragraphs[-1].paragraph_format.space_after = Pt(8)
    elif isinstance(element, BulletList):
        if element.title:
            _add_paragraph(document, element.title, "Heading 3")
        for text in element.items:
            _add_paragraph(document, text, "List Bullet")
    else:
        _add_paragraph(document, element)


def _add_text_table(document: Any, table: TextTable) -> None:
    layout = table.build_layout()
    add_table(document, layout, font_size=_COLUMN_FONT_SIZE)
    for row in document.tables[-1].rows:
        for cell, alignment in zip(row.cells, layout.alignments):
            (paragraph,) = cell.paragraphs
            paragraph.alignment = getattr(WD_ALIGN_PARAGRAPH, alignment.upper())
            for run in paragraph.runs:
                run.font.size = Pt(_TABLE_FONT_SIZE)


def _add_paragraph(document: Any, text: str, style: str | None = None) -> Any:
    paragraph = document.add_paragraph(escape_control_characters(text), style)
    paragraph.paragraph_format.space_after = Pt(6)
    return paragraph
