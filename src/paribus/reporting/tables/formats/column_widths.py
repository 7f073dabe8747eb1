"""Column widths, in characters, that fit a table on a page."""

from paribus.formatting.table import TableLayout, measure_decimal_extents
from paribus.formatting.text import measure_display_width

_MIN_LABEL_WIDTH, _MAX_LABEL_WIDTH = 24, 60
_MAX_TEXT_WIDTH = 22


def compute_column_widths(layout: TableLayout, page_width: float, spacing: float) -> list[int]:
    """Return the width of the labels and of each column, given the `spacing` between columns.

    Text wraps and numbers do not. The sum exceeds `page_width` only if the minimum widths do.
    """
    label_width = _measure_label_width(layout)
    minimum_widths, preferred_widths = [], []
    for column in layout.columns:
        texts = [cell for cell in column if isinstance(cell, str)]
        # A confidence interval, in brackets, is not wrapped.
        words = (word for text in texts for word in ([text] if text.startswith("[") else text.split(" ")))
        word_width = min(max(map(measure_display_width, words), default=0), 2 * _MAX_TEXT_WIDTH)
        minimum_widths.append(max(sum(measure_decimal_extents(column)), word_width))
        preferred_widths.append(max(minimum_widths[-1], min(max(map(measure_display_width, texts)), _MAX_TEXT_WIDTH)))
    available_width = int(page_width - spacing * len(minimum_widths))
    widths = preferred_widths if label_width + sum(preferred_widths) <= available_width else minimum_widths
    return [min(label_width, max(available_width - sum(widths), _MIN_LABEL_WIDTH)), *widths]


def can_fit_page(layout: TableLayout, page_width: float, spacing: float, max_label_lines: int = 2) -> bool:
    """Return whether the table fits `page_width` with labels of about `max_label_lines` lines at most."""
    label_width, *widths = compute_column_widths(layout, page_width, spacing)
    total_width = label_width + sum(widths) + spacing * len(widths)
    return total_width <= page_width and 0.9 * max_label_lines * label_width >= _measure_label_width(layout)


def _measure_label_width(layout: TableLayout) -> int:
    return min(max(measure_display_width(row.label) for row in layout.rows), _MAX_LABEL_WIDTH)
