"""The figure of one or more event studies."""

from collections.abc import Mapping

import numpy as np
import plotly.graph_objects as go
import polars as pl

from paribus.arrays import Floats
from paribus.formatting.figures.theme import (
    GREY,
    INK,
    LEGEND_BELOW,
    create_figure,
    escape_label,
    get_color,
    get_marker_symbol,
    set_title,
)
from paribus.formatting.numbers import format_percent

_HOVER_COLUMNS = ("event_time", "conf_low", "conf_high", "band_low", "band_high")
_MAX_UNIT_TICKS = 24


def plot_event_studies(
    frames: Mapping[str, pl.DataFrame], outcome: str, step: str, level: float, title: str | None
) -> go.Figure:
    """Plot tidy frames with simultaneous bands, by their names in the legend."""
    confidence, is_overlay = format_percent(level), len(frames) > 1
    note = f"Lines are pointwise {confidence} confidence intervals, and shaded bars a simultaneous {confidence} band."
    if any(frame["std_error"].is_nan().any() for frame in frames.values()):
        note += " A cross marks an estimate with no standard error."
    heading = "Event study" if is_overlay else f"Event study: {next(iter(frames))}"
    x_title, y_title = f"Event time, in steps of {step}", f"Effect on {outcome}"
    figure = create_figure(heading, x_title, y_title, note, legend=LEGEND_BELOW, barmode="overlay")
    spacing = min(0.3, 0.7 / len(frames))
    for index, (name, frame) in enumerate(frames.items()):
        x = frame["event_time"].to_numpy() + spacing * (index - (len(frames) - 1) / 2)
        figure.add_traces(_build_traces(frame, x, name, index, spacing, confidence))
    figure.add_scatter(
        x=[-1],
        y=[0],
        mode="markers",
        marker={"color": "white", "size": 9, "line": {"color": INK, "width": 1.5}},
        name="Reference",
        hovertemplate="Reference: event time -1<extra></extra>",
    )
    figure.add_hline(0, line={"color": GREY, "width": 1})
    figure.add_vline(-0.5, line={"color": GREY, "width": 1, "dash": "dash"})
    figure.add_annotation(
        text="Treatment starts",
        x=-0.5,
        y=1,
        yref="paper",
        xanchor="left",
        yanchor="top",
        showarrow=False,
        xshift=2,
        bgcolor="white",
        font={"size": 12, "color": GREY},
    )
    event_times = np.concatenate([[-1, 0], *(frame["event_time"] for frame in frames.values())])
    figure.update_xaxes(showgrid=False, dtick=1 if np.ptp(event_times) <= _MAX_UNIT_TICKS else None)
    return set_title(figure, title)


def _build_traces(
    frame: pl.DataFrame, x: Floats, name: str, index: int, width: float, confidence: str
) -> tuple[go.Bar, go.Scatter, go.Scatter]:
    estimates, low, high = (frame[column].to_numpy() for column in ("estimate", "band_low", "band_high"))
    has_error, color, margins = ~np.isnan(low), get_color(index), frame["conf_high"].to_numpy() - estimates
    band = go.Bar(
        x=x[has_error],
        y=(high - low)[has_error],
        base=low[has_error].tolist(),
        width=0.9 * width,
        marker={"color": get_color(index, 0.22), "line": {"width": 0}},
        legendgroup=str(index),
        showlegend=False,
        hoverinfo="skip",
    )
    points = go.Scatter(
        x=x[has_error],
        y=estimates[has_error],
        error_y={"array": margins[has_error], "color": color, "thickness": 1.5, "width": 0},
        mode="markers",
        marker={"color": color, "size": 7, "symbol": get_marker_symbol(index)},
        name=escape_label(name, 40, 1),
        legendgroup=str(index),
        customdata=frame.select(_HOVER_COLUMNS).to_numpy()[has_error],
        hovertemplate="Event time %{customdata[0]}: %{y:.4g}<br>"
        f"{confidence} CI: %{{customdata[1]:.4g}} to %{{customdata[2]:.4g}}<br>"
        "Simultaneous band: %{customdata[3]:.4g} to %{customdata[4]:.4g}",
    )
    crosses = go.Scatter(
        x=x[~has_error],
        y=estimates[~has_error],
        mode="markers",
        marker={"color": color, "size": 7, "symbol": "x"},
        name=points.name,
        legendgroup=str(index),
        showlegend=not has_error.any(),
        customdata=frame["event_time"].to_numpy()[~has_error],
        hovertemplate="Event time %{customdata}: %{y:.4g}, with no standard error",
    )
    return band, points, crosses
