"""Plotly traces and hover text that several plots share."""

from typing import Any

import numpy as np
import plotly.graph_objects as go
import polars as pl

from paribus.arrays import Floats
from paribus.formatting.figures.theme import GREY, escape_label
from paribus.formatting.numbers import format_percent
from paribus.reporting.plots.plot_data import Points

REFERENCE_LINE = {"color": GREY, "width": 1, "dash": "dash"}


def to_axis_values(values: pl.Series) -> np.ndarray:
    """Return dates as datetime64, and other values as floats. Durations and times of day are in days."""
    if values.dtype in (pl.Duration, pl.Time):
        return values.cast(pl.Duration("us")).dt.total_days(fractional=True).to_numpy()
    return (values if values.dtype.is_temporal() else values.cast(pl.Float64)).to_numpy()


def build_hover_template(*lines: tuple[str, str], show_name: bool = True) -> str:
    """Return a template with a line for each pair of a label and a Plotly field, below the point's name."""
    values = "<br>".join(f"{escape_label(label, 60)}: %{{{field}}}" for label, field in lines)
    return f"{'<b>%{text}</b><br>' if show_name else ''}{values}<extra></extra>"


def get_interval_fields(level: float) -> list[tuple[str, str]]:
    """Return the hover lines of a confidence interval whose limits are in a trace's `customdata`."""
    return [(f"{format_percent(level)} CI {side}", f"customdata[{i}]:,.4~r") for i, side in enumerate(("low", "high"))]


def build_scatter(
    points: Points, x: Any, y: Floats, titles: tuple[str, str], selection: Any = slice(None), **marker: Any
) -> go.Scatter:
    """Return markers for the `points` that `selection` indexes. `titles` name x and y in the hover text."""
    sizes, names = points.marker_sizes, np.array(points.names, object)[selection]
    x_field = "x:,.5~r" if x.dtype.kind in "fiu" else "x"
    return go.Scatter(
        x=x[selection],
        y=y[selection],
        text=names,
        mode="markers",
        marker={
            "size": sizes if isinstance(sizes, float) else sizes[selection],
            "opacity": float(np.interp(len(points.names), (200, 500, 3_000), (0.7, 0.35, 0.2))),
            "line": {"width": 0},
            **marker,
        },
        hovertemplate=build_hover_template((titles[0], x_field), (titles[1], "y:,.5~r"), show_name=any(names)),
        showlegend=False,
    )


def build_band(x: np.ndarray, low: Floats, high: Floats, fill: str, legend_group: str = "") -> go.Scatter:
    """Return the filled area between `low` and `high`, where `low` is finite."""
    is_finite = np.isfinite(low)
    x, low, high = x[is_finite], low[is_finite], high[is_finite]
    return go.Scatter(
        x=np.concatenate([x, x[::-1]]),
        y=np.concatenate([high, low[::-1]]),
        mode="lines",
        fill="toself",
        fillcolor=fill,
        line={"width": 0},
        hoverinfo="skip",
        legendgroup=legend_group,
        showlegend=False,
    )
