"""Figures of resampled estimates and statistics."""

from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from paribus.arrays import Floats
from paribus.formatting import numbers
from paribus.formatting.figures.theme import (
    BLUE,
    GREY,
    INK,
    LEGEND_BELOW,
    ORANGE,
    create_figure,
    escape_label,
    get_color,
)

MAX_POINTS = 5_000
_MAX_BINS = 40
_MAX_DISTANCE = 6  # In ranges of the draws. An observed value farther away is left off the axis.


def plot_histogram(
    draws: Floats, label: str, estimate: float, interval: Sequence[float], level: float, title: str
) -> go.Figure:
    """Plot the draws of the statistic `label`, with its estimate and confidence interval."""
    figure = create_figure(title, label, "Draws", plot_height=350, legend=LEGEND_BELOW, bargap=0.05)
    y_max = _add_histogram(figure, draws, numbers.format_count(len(draws), "draw"))
    _add_vertical_lines(figure, [estimate], y_max, f"Estimate, {numbers.format_significant(estimate)}", INK)
    if np.isfinite(interval).all():
        low, high = map(numbers.format_significant, interval)
        name = f"{numbers.format_percent(level)} confidence interval, {low} to {high}"
        _add_vertical_lines(figure, interval, y_max, name, ORANGE, "dash")
    return figure


def plot_joint_draws(
    points: Floats, terms: Sequence[str], estimate: Floats, region: Floats, level: float, title: str
) -> go.Figure:
    """Plot two coefficients' (draws, 2) `points`. The confidence region is where d' inverse(region) d <= 1."""
    half_widths = np.sqrt(region.diagonal())
    with np.errstate(all="ignore"):
        r, (u, v) = np.clip(region[0, 1] / half_widths[0] / half_widths[1], -1, 1), estimate / half_widths
    note = ""
    if abs(r) < 1 - 1e-10:
        position = "inside" if u * u - 2 * r * u * v + v * v <= 1 - r * r else "outside"
        note = f"The point (0, 0) lies {position} the {numbers.format_percent(level)} confidence region."
    x_title, y_title = (f"Coefficient of {term}" for term in terms)
    figure = create_figure(title, x_title, y_title, note, plot_height=350, legend=LEGEND_BELOW)
    sampled = points[:: -(-len(points) // MAX_POINTS)]
    name = f"{len(points):,} draws" if len(sampled) == len(points) else f"{len(sampled):,} of {len(points):,} draws"
    hover = f"{escape_label(terms[0], 60)}: %{{x:.4g}}<br>{escape_label(terms[1], 60)}: %{{y:.4g}}<extra></extra>"

    def add_points(xy: Floats, name: str, **marker: object) -> None:
        figure.add_scatter(x=xy[:, 0], y=xy[:, 1], mode="markers", name=name, marker=marker, hovertemplate=hover)

    add_points(sampled, name, color=get_color(0, 0.35 if len(sampled) > 200 else 0.7), size=5)
    if note:
        angles = np.linspace(0, 2 * np.pi, 201)
        figure.add_scatter(
            x=estimate[0] + half_widths[0] * np.cos(angles),
            y=estimate[1] + half_widths[1] * np.cos(angles - np.arccos(r)),
            mode="lines",
            name=f"{numbers.format_percent(level)} confidence region",
            line={"color": ORANGE, "width": 2},
            hoverinfo="skip",
        )
    add_points(estimate[None], "Estimate", color=INK, size=10, symbol="diamond", line={"color": "white", "width": 1})
    add_points(np.zeros((1, 2)), "Null: both zero", color=ORANGE, size=12, symbol="x")
    zero_line = {"zeroline": True, "zerolinecolor": GREY, "zerolinewidth": 1}
    return figure.update_layout(xaxis=zero_line, yaxis=zero_line)


def plot_null_distribution(
    draws: Floats, observed: float, name: str, title: str, note: str, *, two_sided: bool = False
) -> go.Figure:
    """Plot a statistic's null distribution and observed value, and the negative of that value if `two_sided`."""
    figure = create_figure(title, name, "Draws", note, plot_height=350, legend=LEGEND_BELOW, bargap=0.05)
    finite = draws[np.isfinite(draws)]
    label = "Under the null" + (f" ({len(draws) - len(finite):,} not finite)" if len(finite) < len(draws) else "")
    y_max = _add_histogram(figure, finite, label)
    _add_vertical_lines(figure, [observed], y_max, f"Observed, {numbers.format_significant(observed)}", ORANGE)
    if two_sided:
        _add_vertical_lines(figure, [-observed], y_max, "Negative of observed", ORANGE, "dot")
    low, high = (finite.min(), finite.max()) if len(finite) else (0, 0)
    if high > low and max(observed - high, low - observed) > _MAX_DISTANCE * (high - low):
        text, is_above = f"Observed, {numbers.format_significant(observed)}, is off the scale", bool(observed > high)
        figure.update_xaxes(range=[low - (high - low) / 10, high + (high - low) / 10])
        figure.add_annotation(
            text=f"{text} →" if is_above else f"← {text}",
            x=int(is_above),
            xref="paper",
            y=0.9 * y_max,
            showarrow=False,
            font={"color": ORANGE},
            bgcolor="white",
        )
    return figure


def _add_histogram(figure: go.Figure, values: Floats, name: str) -> float:
    """Add bars that are binned here, so that the file size is constant. Return the upper limit of the y axis."""
    varies = len(values) and np.ptp(values) > 1e-9 * np.abs(values).max()
    bins = min(_MAX_BINS, max(len(values) // 4, 5))
    size = float(np.abs(values).max(initial=0)) / 10 or 1
    center = values[0] if len(values) else 0
    counts, edges = np.histogram(values, bins if varies else 41, None if varies else (center - size, center + size))
    figure.add_bar(
        x=(edges[:-1] + edges[1:]) / 2,
        y=counts,
        name=name,
        marker={"color": BLUE, "opacity": 0.75, "line": {"width": 0}},
        customdata=np.column_stack([edges[:-1], edges[1:]]),
        hovertemplate="%{customdata[0]:.4g} to %{customdata[1]:.4g}: %{y:,} draws<extra></extra>",
    )
    y_max = 1.05 * max(int(counts.max()), 1)
    figure.update_yaxes(range=[0, y_max])
    return y_max


def _add_vertical_lines(
    figure: go.Figure, positions: Sequence[float], y_max: float, name: str, color: str, dash: str = "solid"
) -> None:
    figure.add_scatter(
        x=[x for value in positions for x in (value, value, None)],
        y=[0, y_max, None] * len(positions),
        # Markers make Plotly pad the axis beside a line that is far from the bars.
        mode="lines+markers",
        marker={"color": get_color(0, 0)},
        name=name,
        line={"color": color, "width": 2, "dash": dash},
        hovertemplate="%{x:.4g}<extra></extra>",
    )
