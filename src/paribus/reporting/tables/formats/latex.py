"""A LaTeX table. It needs booktabs, with longtable if it exceeds a page's height and graphicx if its width."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from paribus.errors import FormulaError
from paribus.formatting.markup import Markup, join_text
from paribus.formatting.table import NumericCell, Row, TableLayout
from paribus.formatting.text import measure_display_width, wrap_text
from paribus.messages import Argument
from paribus.reporting.tables.formats.column_widths import can_fit_page, compute_column_widths
from paribus.reporting.tables.formats.latex_text import escape_latex, list_alphabet_packages

# Widths are in characters, which average 0.45 em: the text of a plain article, and of A4 paper with margins of 2 cm.
_ARTICLE_WIDTH, _FULL_WIDTH = 76, 106
_CHARACTER_EMS = 0.45
_DEFAULT_SPACING, _NARROW_SPACING = 2.7, 1.3
_MIN_NOTE_WIDTH = 36
_LINES_PER_PAGE = 42
# A longtable cannot be scaled. Each size applies if the line is narrower than this share of the table.
_FONT_SIZES = (("small", 1.0), ("footnotesize", 0.92), ("scriptsize", 0.85), ("tiny", 0.78))


def render_latex(layout: TableLayout, label: str | None, standalone: bool) -> str:
    """Return the table at the document's font size. LaTeX reduces it only if it is wider than the line."""
    if label is not None and not re.fullmatch(r"[\w:./-]+", str(label)):
        raise FormulaError(
            t"{Argument('label', label)} is not a valid LaTeX label.",
            "Use letters, digits and :._-, as in 'tab:wages'.",
        )
    page_widths = [_FULL_WIDTH] if standalone else [_ARTICLE_WIDTH, _FULL_WIDTH]
    page_width = next((width for width in page_widths if can_fit_page(layout, width, _NARROW_SPACING)), _FULL_WIDTH)
    # Minus signs are wider than the average character, so the default spacing needs a margin.
    spacing = _DEFAULT_SPACING if can_fit_page(layout, 0.94 * page_width, _DEFAULT_SPACING) else _NARROW_SPACING
    widths = compute_column_widths(layout, page_width, spacing)
    table_width = sum(widths) + spacing * (len(widths) - 1)
    # Greek and Cyrillic letters are about a quarter wider than Latin ones.
    table_width += max(sum(ord(letter) > 0x36F for letter in row.label[: widths[0]]) for row in layout.rows) / 4
    header = [r"\toprule", *_render_groups(layout, widths), *_render_row(layout.header, widths), r"\midrule"]
    notes, note_width = join_text(" ", layout.notes), max(0.95 * table_width, _MIN_NOTE_WIDTH)
    is_long = len(header) + len(_render_body(layout, widths, False)) + len(notes) / note_width > _LINES_PER_PAGE
    is_wide = table_width > page_widths[0]
    body, footer = _render_body(layout, widths, is_long), [r"\bottomrule"]
    note_text, note_length = rf"\footnotesize {escape_latex(notes)}", f"{note_width * _CHARACTER_EMS:.0f}em"
    if notes and is_long:
        # With a multicolumn cell, a longtable needs more runs before its widths converge.
        footer.append(rf"\rlap{{\parbox[t]{{{note_length}}}{{\raggedright{note_text}}}}} \\")
    elif notes:
        span = rf"\multicolumn{{{len(widths)}}}{{@{{}}p{{{note_length}}}@{{}}}}"
        footer.append(rf"{span}{{\raggedright{note_text}}} \tabularnewline")
    columns = f"{{@{{}}{''.join(alignment[0] for alignment in layout.alignments)}@{{}}}}"
    caption = rf"\caption{{{escape_latex(layout.title)}}}" + (rf"\label{{{label}}}" if label else "")
    has_caption = bool(layout.title or label)
    settings = [r"\setlength{\tabcolsep}{3pt}"] if spacing == _NARROW_SPACING else []
    if is_long:
        lines = [rf"\begin{{longtable}}{columns}", *([caption + r" \\"] if has_caption else [])]
        lines += [*header, r"\endfirsthead", *header, r"\endhead"]
        lines += [r"\midrule", r"\rlap{\footnotesize Continued on the next page} \\", r"\endfoot"]
        lines += [*footer, r"\endlastfoot", *body, r"\end{longtable}"]
        settings += (
            rf"\ifdim\linewidth<{10 * _CHARACTER_EMS * share * table_width:.0f}pt \{size}\fi"
            for size, share in _FONT_SIZES
            if share * table_width > page_widths[0]
        )
    else:
        lines = [rf"\begin{{tabular}}{columns}", *header, *body, *footer, r"\end{tabular}"]
        if is_wide:
            lines = [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%", *lines[:-1], lines[-1] + "}"]
        if not has_caption:
            lines.insert(0, r"\noindent")
    if has_caption and not is_long:
        lines = [r"\begin{table}[htbp]", r"\centering", caption + r"\smallskip", *settings, *lines, r"\end{table}"]
    elif settings:
        lines = [r"\begingroup", *settings, *lines, r"\endgroup"]
    source = "\n".join(lines)
    alphabets = list_alphabet_packages(source)
    packages = [rf"\usepackage{{booktabs{',longtable' if is_long else ',graphicx' if is_wide else ''}}}", *alphabets]
    if not standalone:
        return f"% Needs {''.join(packages)}\n{source}"
    geometry = r"\usepackage[margin=2cm" + (",landscape" if table_width > _FULL_WIDTH else "") + "]{geometry}"
    # Latin Modern has no Cyrillic letters.
    fonts = [] if "T2A" in "".join(alphabets) else [r"\usepackage[T1]{fontenc}", r"\usepackage{lmodern}"]
    preamble = [r"\documentclass{article}", *fonts, geometry, *packages]
    return "\n".join([*preamble, r"\begin{document}", source, r"\end{document}"])


def _render_groups(layout: TableLayout, widths: Sequence[int]) -> list[str]:
    """Return the spanning headings, and the rules below them."""
    columns, rules = [], []
    for heading, first, last in layout.spans:
        width = max(sum(widths[first : last + 1]) + last - first, 12)
        columns.append([rf"\multicolumn{{{last - first + 1}}}{{c}}{{{line}}}" for line in _wrap_latex(heading, width)])
        rules += [rf"\cmidrule(lr){{{first + 1}-{last + 1}}}"] if heading else []
    lines = (
        " & ".join(
            ["", *(cell or rf"\multicolumn{{{count}}}{{c}}{{}}" for cell, (_, count) in zip(cells, layout.groups))]
        )
        for cells in zip_longest(*columns)
    )
    return [*(line + r" \\" for line in lines), " ".join(rules)] if rules else []


def _render_body(layout: TableLayout, widths: Sequence[int], is_long: bool) -> list[str]:
    # A starred line end forbids a page break: within a row, and after the first section.
    no_break = "*" if is_long else ""
    lines: list[str] = []
    for index, section in enumerate(layout.sections):
        lines += [r"\midrule"] if index else []
        for row in section:
            *upper_lines, last_line = _render_row(row, widths)
            lines += (line + no_break for line in upper_lines)
            lines.append(last_line + (no_break if index else "[2pt]" * bool(upper_lines)))
    return lines


def _render_row(row: Row, widths: Sequence[int]) -> list[str]:
    """Wrap each column separately, so that a long label does not separate an estimate from its standard error."""
    first_line, *other_lines = _wrap_latex(row.label, widths[0])
    columns = [[first_line, *(rf"\quad {line}" for line in other_lines)]]
    for cells, width in zip(zip(*row.lines), widths[1:]):
        columns.append([])
        for cell in cells:
            columns[-1] += [_render_number(cell)] if isinstance(cell, NumericCell) else _wrap_latex(cell, width)
    return [" & ".join(cells) + r" \\" for cells in zip_longest(*columns, fillvalue="")]


def _wrap_latex(text: str, width: int) -> list[str]:
    if isinstance(text, Markup) or measure_display_width(text) <= width:
        return [escape_latex(text)]
    return [escape_latex(line) for line in wrap_text(text, max(width, 1))] or [""]


def _render_number(cell: NumericCell) -> str:
    integer, fraction, exponent = cell.components
    number = integer.replace("-", "$-$") + fraction + (rf"${{\times}}10^{{{exponent}}}$" if exponent else "")
    return cell.prefix + number + (f"$^{{{cell.suffix}}}$" if "*" in cell.suffix else cell.suffix)
