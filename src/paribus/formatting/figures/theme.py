"""The theme of every figure, and the escaping of its labels."""

import textwrap
from typing import Any

import plotly.graph_objects as go

from paribus.errors import FormulaError
from paribus.formatting.figures.notebook import Figure
from paribus.formatting.text import escape_control_characters
from paribus.messages import Argument

# The Okabe-Ito palette, whose colors are distinguishable under the common kinds of color blindness.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#222222", "#B8A800")
BLUE, ORANGE = COLORS[:2]
INK, GREY, GRID = "#222222", "#707070", "#EAEAEA"
COLOR_SCALE = "Viridis"
LOG_AXIS = {"type": "log", "minorloglabels": "complete", "exponentformat": "SI", "minexponent": 3}
LEGEND_BELOW = {"orientation": "h", "x": 0, "xref": "container", "y": 0, "yref": "container", "yanchor": "bottom"}

_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "cross")
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash")
# Plotly reads tags and entities in all text, `%{...}` in hover text, and `$...$` as TeX.
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "&#36;", "{": "&#123;"})
_AXIS = {
    "automargin": True,
    "gridcolor": GRID,
    "linecolor": GREY,
    "showline": True,
    "ticks": "outside",
    "tickcolor": GREY,
    "zeroline": False,
    "exponentformat": "power",
    "minexponent": 6,
    "title": {"standoff": 10, "font": {"size": 13}},
}
_TEMPLATE = {
    "layout": {
        "colorway": COLORS,
        "font": {"family": "system-ui, Helvetica, Arial, sans-serif", "size": 13, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "hovermode": "closest",
        "hoverlabel": {"align": "left", "namelength": -1},
        "legend": {"itemsizing": "constant", "font": {"size": 12}, "title": {"font": {"size": 13}}},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}


def escape_label(text: object, width: int | None = None, max_lines: int = 3) -> str:
    """Escape `text` so that Plotly shows it literally. With `width`, wrap it to at most `max_lines` lines."""
    label = _normalize_whitespace(text)
    lines = [label] if width is None else textwrap.wrap(label, width)
    if width and len(lines) > max_lines:
        lines = (
            [*lines[: max_lines - 1], "…" + _take_suffix(label, width - 1)]
            if max_lines > 1
            else [truncate_label(label, width)]
        )
    return "<br>".join(line.translate(_ENTITIES) for line in lines)


def truncate_label(text: str, width: int = 40) -> str:
    """Shorten `text` to `width` characters, without escaping it. The middle is cut, since names differ at the ends."""
    label = _normalize_whitespace(text)
    if len(label) <= width:
        return label
    suffix = _take_suffix(label, width // 2 - 1)
    return f"{_take_suffix(label[::-1], width - len(suffix) - 1)[::-1]}…{suffix}"


def _normalize_whitespace(text: object) -> str:
    return escape_control_characters(" ".join(str(text).split()))


def _take_suffix(text: str, width: int) -> str:
    """Return at most the last `width` characters, in whole words unless that loses over half of them."""
    words = text[-width - 1 :].partition(" ")[2]
    return words if 2 * len(words) >= width else text[-width:]


def count_lines(*texts: str) -> int:
    """Return the total number of lines in escaped `texts`."""
    return sum(text.count("<br>") + 1 for text in texts if text)


def build_category_axis(labels: list[str]) -> dict[str, Any]:
    """Return a vertical axis with escaped labels at 0, 1, 2, ... from the top."""
    ticks = {"tickvals": list(range(len(labels))), "range": [len(labels) - 0.5, -0.5]}
    return {**ticks, "ticktext": labels, "ticks": "", "ticklabelstandoff": 6, "tickfont": {"size": 12}}


def get_color(index: int, opacity: float = 1.0) -> str:
    """Return the color of the series at `index`."""
    red, green, blue = bytes.fromhex(COLORS[index % len(COLORS)][1:])
    return f"rgba({red},{green},{blue},{opacity})"


def get_marker_symbol(index: int) -> str:
    """Return a marker symbol that distinguishes series once the colors repeat."""
    return _SYMBOLS[index // len(COLORS) % len(_SYMBOLS)]


def get_line_dash(index: int) -> str:
    """Return a dash pattern that distinguishes series once the colors repeat."""
    return _DASHES[index // len(COLORS) % len(_DASHES)]


def create_figure(
    title: str, x: str = "", y: str = "", note: str = "", *, plot_height: int = 320, **layout: Any
) -> go.Figure:
    """Return an empty figure in the theme, with `title`, the axis titles `x` and `y`, and the subtitle `note` escaped.

    `plot_height` is the height of the plotting area in pixels. The figure's height also depends on the text.
    """
    subtitle, x_title = escape_label(note, 95, 6), escape_label(x, 52, 3)
    top_margin = 36 + 16 * count_lines(subtitle)
    figure = Figure(
        layout={
            "template": _TEMPLATE,
            "title": {
                "font": {"size": 17},
                "subtitle": {"text": subtitle, "font": {"size": 12, "color": GREY}},
                "x": 0,
                "xref": "container",
                "y": 1,
                "yref": "container",
                "yanchor": "top",
            },
            "height": top_margin + plot_height + 40 + 17 * count_lines(x_title),
            "margin": {"l": 70, "r": 24, "b": 56, "t": top_margin},
            "xaxis": {"title": {"text": x_title}},
            "yaxis": {"title": {"text": escape_label(y, 42, 3)}},
        }
    )
    return set_title(figure, title).update_layout(**layout)


def set_title(figure: go.Figure, title: str | None) -> go.Figure:
    """Replace the title of a figure from `create_figure`, and resize its top margin. None keeps the title."""
    if title is None:
        return figure
    if not isinstance(title, str):
        raise FormulaError(t"{Argument('title')} takes text, not a {type(title).__name__}.", "Give a string.")
    heading, layout = escape_label(title, 70, 2), figure.layout
    extra_height = 22 * (count_lines(heading) - count_lines(layout.title.text))
    return figure.update_layout(
        title={"text": heading, "pad": {"l": 16, "t": 30 if "<br>" in heading else 16}},
        height=layout.height + extra_height,
        margin={"t": layout.margin.t + extra_height},
    )
