"""An Excel workbook. Cells hold unrounded numbers, and their number formats add rounding, parentheses and stars."""

import io
from functools import cache
from pathlib import Path
from typing import Any

import xlsxwriter

from paribus.formatting.table import Cell, CountCell, NumericCell, TableLayout, iter_lines, measure_decimal_extents
from paribus.formatting.text import escape_control_characters, wrap_text
from paribus.reporting.tables.formats.column_widths import compute_column_widths


def write_excel(layout: TableLayout, path: Path) -> None:
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"in_memory": True}) as workbook:
        worksheet = workbook.add_worksheet("Models")
        get_format = cache(lambda **properties: workbook.add_format({"valign": "top", **properties}))
        widths = [width + 3 for width in compute_column_widths(layout, 200, 0)]
        for column_index, width in enumerate(widths):
            worksheet.set_column(column_index, column_index, width)
        worksheet.hide_gridlines(2)
        worksheet.fit_to_pages(1, 0)
        _write_cell(worksheet, 0, 0, layout.title, get_format(bold=True))
        row_index = 1 if layout.title else 0
        for heading, first, last in layout.spans:
            group_format = get_format(align="center", text_wrap=True, top=1, bottom=1)
            if first < last:
                worksheet.merge_range(row_index, first, row_index, last, "", group_format)
            _write_cell(worksheet, row_index, first, heading, group_format)
        if layout.groups:
            _write_cell(worksheet, row_index, 0, "", get_format(top=1))
            line_counts = (len(wrap_text(text, sum(widths[first : last + 1]))) for text, first, last in layout.spans)
            worksheet.set_row(row_index, 15 * max(1, *line_counts))
            row_index += 1
        worksheet.freeze_panes(row_index + len(layout.header.lines), 1)
        fraction_widths = [0, *(measure_decimal_extents(column)[1] for column in layout.columns)]
        for lines in (list(iter_lines(rows)) for rows in ([layout.header], *layout.sections)):
            for line_index, cells in enumerate(lines):
                borders = {"top": int(line_index == 0), "bottom": int(line_index == len(lines) - 1)}
                for column_index, cell in enumerate(cells):
                    style = _build_style(cell, layout.alignments[column_index], fraction_widths[column_index])
                    _write_cell(worksheet, row_index, column_index, cell, get_format(**borders, **style))
                row_index += 1
        note_lines = (line for note in layout.notes for line in wrap_text(note, max(sum(widths), 70)))
        for line_index, line in enumerate(note_lines, row_index):
            _write_cell(worksheet, line_index, 0, line, get_format(font_size=9))
    path.write_bytes(buffer.getvalue())


def _write_cell(worksheet: Any, row: int, column: int, cell: Cell, cell_format: Any) -> None:
    if isinstance(cell, NumericCell):
        worksheet.write_number(row, column, cell.value, cell_format)
    elif isinstance(cell, CountCell):
        worksheet.write_number(row, column, int(cell.replace(",", "")), cell_format)
    elif cell:
        # XlsxWriter writes a string that starts with <r> and ends with </r> as raw XML.
        worksheet.write_string(row, column, escape_control_characters(cell) + " " * cell.endswith("</r>"), cell_format)
    else:
        worksheet.write_blank(row, column, None, cell_format)


def _build_style(cell: Cell, alignment: str, fraction_width: int) -> dict[str, Any]:
    if isinstance(cell, CountCell):
        return {"align": alignment, "num_format": "#,##0"}
    if not isinstance(cell, NumericCell):
        return {"align": alignment, "text_wrap": True}
    integer, fraction, exponent = cell.components
    decimals = "." + "0" * (len(fraction) - 1) if fraction else ""
    number = f"0{decimals}E+00" if exponent else f"#,##0{decimals}"
    # An underscore adds a space as wide as the character after it, which aligns the decimal points.
    padding_count = fraction_width - (len(cell.text) - len(integer)) - len(cell.suffix)
    padding = ("" if fraction else "_.") + "_0" * (padding_count + bool(fraction)) + "_." * (cell.suffix == ")")
    prefix, suffix = (f'"{text}"' if text else "" for text in (cell.prefix, cell.suffix))
    return {"num_format": f"{prefix}{number}{suffix}{padding};{prefix}-{number}{suffix}{padding}", "align": "right"}
