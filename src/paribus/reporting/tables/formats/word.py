"""A Word document with one table, ruled as in a journal."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import docx
from docx.enum.section import WD_ORIENT
from docx.enum.text import WD_ALIGN_PARAGRAPH, WD_TAB_ALIGNMENT
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.shared import Inches, Pt

from paribus.formatting.table import NumericCell, Row, TableLayout, measure_decimal_extents
from paribus.formatting.text import escape_control_characters
from paribus.reporting.tables.formats.column_widths import can_fit_page, compute_column_widths

# All lengths are in points.
_PORTRAIT_WIDTH, _LANDSCAPE_WIDTH = 450, 648
_CELL_MARGINS = 11
# The text width and font size, in order of preference.
_PAGE_SETUPS = (*((_PORTRAIT_WIDTH, size) for size in (10, 9)), *((_LANDSCAPE_WIDTH, size) for size in (10, 9, 8)))


def write_word(layout: TableLayout, path: Path) -> None:
    for page_width, font_size in _PAGE_SETUPS:
        digit_width = font_size / 2  # In Times New Roman.
        if can_fit_page(layout, page_width / digit_width, _CELL_MARGINS / digit_width):
            break
    document = create_document(page_width == _LANDSCAPE_WIDTH, font_size)
    add_table(document, layout, page_width, font_size)
    document.save(str(path))


def add_table(document: Any, layout: TableLayout, page_width: int = _PORTRAIT_WIDTH, font_size: int = 10) -> None:
    """Append the title, table and notes of `layout` to a document from `create_document`."""
    digit_width = font_size / 2
    character_counts = compute_column_widths(layout, page_width / digit_width, _CELL_MARGINS / digit_width)
    widths = [count * digit_width + _CELL_MARGINS for count in character_counts]
    widths = [width * min(1, (page_width + _CELL_MARGINS) / sum(widths)) for width in widths]
    if layout.title:
        title = document.add_paragraph()
        title.add_run(escape_control_characters(layout.title)).bold = True
        title.paragraph_format.keep_with_next, title.paragraph_format.space_after = True, Pt(6)
    table = document.add_table(0, len(widths))
    table.autofit = False
    for column, width in zip(table.columns, widths):
        column.width = Pt(width)
    tab_stops = [
        (width - _CELL_MARGINS + (integer_width - fraction_width + 1) * digit_width) / 2
        for width, (integer_width, fraction_width) in zip(widths[1:], map(measure_decimal_extents, layout.columns))
    ]

    if layout.groups:
        _add_groups(table, layout)
    header = _add_row(table, layout.header, tab_stops, keep_with_next=True)
    header._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
    _add_borders(header.cells, top=0 if layout.groups else 8, bottom=4)
    for index, section in enumerate(layout.sections):
        rows = [_add_row(table, row, tab_stops, keep_with_next=index > 0) for row in section]
        _add_borders(rows[-1].cells, bottom=8 if section is layout.sections[-1] else 4)
    notes = document.add_paragraph()
    notes.add_run(escape_control_characters(" ".join(layout.notes))).font.size = Pt(font_size - 1)
    notes.paragraph_format.space_before = Pt(4)
    notes.paragraph_format.right_indent = Pt(max(page_width - max(sum(widths), 260), 0))


def create_document(is_landscape: bool, font_size: int) -> Any:
    document = docx.Document()
    document.core_properties.author = document.core_properties.comments = ""
    section = document.sections[0]
    section.left_margin = section.right_margin = Inches(1 if is_landscape else 1.125)
    if is_landscape:
        section.orientation = WD_ORIENT.LANDSCAPE
        section.page_width, section.page_height = section.page_height, section.page_width
    style: Any = document.styles["Normal"]
    style.font.name, style.font.size = "Times New Roman", Pt(font_size)
    style.paragraph_format.space_after, style.paragraph_format.line_spacing = Pt(0), 1
    return document


def _add_groups(table: Any, layout: TableLayout) -> None:
    """Add the row of spanning headings."""
    word_row = table.add_row()
    word_row._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
    cells = word_row.cells
    _add_borders(cells[:1], top=8)
    for heading, first, last in layout.spans:
        cell = cells[first].merge(cells[last])
        _add_borders([cell], top=8)
        paragraph = cell.paragraphs[0]
        if heading:
            # A paragraph's border ends at the cell margins, which leaves a gap between adjacent groups.
            borders = OxmlElement("w:pBdr")
            borders.append(OxmlElement("w:bottom", {qn("w:val"): "single", qn("w:sz"): "4", qn("w:space"): "1"}))
            paragraph._p.get_or_add_pPr().append(borders)
        paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER
        paragraph.paragraph_format.keep_with_next, paragraph.paragraph_format.space_before = True, Pt(1.5)
        paragraph.add_run(escape_control_characters(heading))


def _add_row(table: Any, row: Row, tab_stops: Sequence[float], keep_with_next: bool) -> Any:
    """Put an estimate and its standard error in one cell, so that no long label or page break separates them."""
    word_row = table.add_row()
    word_row._tr.get_or_add_trPr().append(OxmlElement("w:cantSplit"))
    for index, (word_cell, cells) in enumerate(zip(word_row.cells, [[row.label], *zip(*row.lines)])):
        paragraphs = [word_cell.paragraphs[0], *(word_cell.add_paragraph() for _ in cells[1:])]
        paragraphs[0].paragraph_format.space_before = paragraphs[-1].paragraph_format.space_after = Pt(1.5)
        for paragraph, cell in zip(paragraphs, cells):
            paragraph.paragraph_format.keep_with_next = keep_with_next or None
            if isinstance(cell, NumericCell):
                paragraph.paragraph_format.tab_stops.add_tab_stop(Pt(tab_stops[index - 1]), WD_TAB_ALIGNMENT.DECIMAL)
                paragraph.add_run(str(cell).replace("-", "−"))
            else:
                paragraph.alignment = WD_ALIGN_PARAGRAPH.CENTER if index else None
                paragraph.add_run(escape_control_characters(cell))
    return word_row


def _add_borders(cells: Sequence[Any], **thicknesses: int) -> None:
    """Draw a border on each named side of `cells`. `thicknesses` are in eighths of a point, and 0 draws none."""
    for cell in cells:
        borders = OxmlElement("w:tcBorders")
        for side, thickness in thicknesses.items():
            line_style = "single" if thickness else "nil"
            borders.append(OxmlElement(f"w:{side}", {qn("w:val"): line_style, qn("w:sz"): str(thickness)}))
        cell._tc.get_or_add_tcPr().append(borders)
