"""A waterfall chart of the change in a coefficient that each control causes."""

import math
from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from paribus.formatting.figures import theme
from paribus.formatting.numbers import format_significant


def plot_waterfall(term: str, outcome: str, steps: Sequence[tuple[str, float, float, float]], level: str) -> go.Figure:
    """Plot the base coefficient, each control's contribution and the full coefficient.

    Each of `steps` is a name, an estimate, its standard error and its margin of error.
    """
    names, (values, _, margins) = [step[0] for step in steps], np.array([step[1:] for step in steps]).T
    changes = np.concatenate([values[:1], -values[1:-1], values[-1:]])
    totals = np.append(np.cumsum(changes[:-1]), values[-1])
    indices = np.arange(len(steps))
    figure = theme.create_figure(
        f"What the controls do to the coefficient of {theme.truncate_label(term, 60)}",
        x=f"Coefficient of {theme.truncate_label(term)} on {theme.truncate_label(outcome)}",
        note=f"The order of controls does not matter. Error bars are {level} confidence intervals for a bar's length.",
        plot_height=30 + 44 * len(steps),
        legend=theme.LEGEND_BELOW,
    )
    is_total = np.isin(indices, (0, len(steps) - 1))
    for label, color, mask in (
        ("Coefficient", theme.GREY, is_total),
        ("Raises it", theme.BLUE, ~is_total & (changes >= 0)),
        ("Lowers it", theme.ORANGE, ~is_total & (changes < 0)),
    ):
        if mask.any():
            figure.add_bar(
                name=label,
                orientation="h",
                y=indices[mask].tolist(),
                x=changes[mask].tolist(),
                base=(totals - changes)[mask].tolist(),
                width=0.6,
                marker={"color": color, "opacity": 0.8},
                error_x={"array": margins[mask].tolist(), "color": theme.INK, "thickness": 1.2},
                hovertext=[_format_hover_text(names[i], changes[i], margins[i], level) for i in indices[mask]],
                hoverinfo="text",
            )
    for index, total in zip(indices[:-1].tolist(), totals.tolist()):
        line = {"color": theme.GREY, "width": 1, "dash": "dot"}
        figure.add_shape(type="line", x0=total, x1=total, y0=index + 0.3, y1=index + 0.7, line=line)
    signs = np.where((changes > 0) & ~is_total, "+", "")
    labels = [
        f"{theme.escape_label(name, 32, 2)}  <b>{sign}{format_significant(change, 3)}</b>"
        for name, sign, change in zip(names, signs, changes)
    ]
    figure.update_yaxes(theme.build_category_axis(labels), showgrid=False)
    return figure.update_xaxes(zeroline=True, zerolinecolor=theme.GREY).update_layout(barmode="overlay")


def _format_hover_text(name: str, change: float, margin: float, level: str) -> str:
    low, high = format_significant(change - margin), format_significant(change + margin)
    interval = "" if math.isnan(margin) else f"<br>{level} confidence interval: {low} to {high}"
    return f"{theme.escape_label(name, 50)}: {format_significant(change)}{interval}"
