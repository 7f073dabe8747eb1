"""The coefficient path and the cross-validation curve of a penalized fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import plotly.graph_objects as go

from paribus.arrays import Floats, Integers
from paribus.formatting.figures import theme
from paribus.formatting.numbers import format_count, format_significant

_MAX_PATHS = 200
_PANEL_HEIGHT = 250


@dataclass(frozen=True, eq=False)
class PathData:
    """Arrays by penalty, in decreasing order. `coefficients` (penalties, terms) are standardized."""

    penalties: Floats
    term_counts: Integers
    terms: Sequence[str]
    coefficients: Floats
    mse: Floats
    std_errors: Floats
    chosen_index: int


def plot_path(data: PathData, kind: str, estimator: str, outcome: str, rule: str, title: str | None) -> go.Figure:
    """Plot the panels that `kind` names. `rule` says which penalty was chosen."""
    penalty, term_count = data.penalties[data.chosen_index], int(data.term_counts[data.chosen_index])
    notes = [f"The chosen penalty, {format_significant(penalty, 3)}, is {rule}."]
    notes.append(f"It leaves {format_count(term_count, 'term')}." if term_count < data.term_counts.max() else "")
    notes.append("The band is one standard error on each side." if kind != "path" else "")
    notes.append("" if data.penalties[-1] else "A penalty of zero is off the logarithmic axis.")
    if kind != "validation" and (path_count := int(data.coefficients.any(axis=0).sum())) > _MAX_PATHS:
        notes.append(f"The {_MAX_PATHS} largest of {path_count:,} paths are shown.")
    heading = {"both": "path and held-out error", "path": "path", "validation": "held-out error"}[kind]
    error_label = "Held-out mean squared error"
    figure = theme.create_figure(
        f"{estimator} {heading} for {theme.truncate_label(outcome)}",
        x="Penalty (logarithmic scale)",
        y=error_label if kind == "validation" else "Coefficient per standard deviation",
        note=" ".join(filter(None, notes)),
        plot_height=2 * _PANEL_HEIGHT + 20 if kind == "both" else 340,
        showlegend=kind != "validation",
    )
    span = data.penalties[0] / data.penalties[data.penalties > 0][-1]
    if span > 500:
        figure.update_xaxes(type="log", dtick=1)
    else:
        figure.update_xaxes(theme.LOG_AXIS, exponentformat="e", minexponent=6, dtick="D2" if span > 8 else None)
    if kind == "both":
        error_axis = {"domain": [0, 0.44], "title": {"text": error_label}}
        figure.update_layout(xaxis={"anchor": "y2"}, yaxis={"domain": [0.5, 1]}, yaxis2=error_axis)
    if kind != "validation":
        _add_coefficients(figure, data)
    if kind != "path":
        _add_errors(figure, data, "y2" if kind == "both" else "y")
    if penalty:
        line = {"color": theme.INK, "width": 1, "dash": "dash"}
        figure.add_shape(type="line", x0=penalty, x1=penalty, y0=0, y1=1, yref="paper", line=line)
    return theme.set_title(figure, title)


def _add_coefficients(figure: go.Figure, data: PathData) -> None:
    """The terms that are largest at the chosen penalty have colors, and the others are grey."""
    magnitudes = np.abs(data.coefficients)
    order = np.lexsort((-magnitudes.max(axis=0), -magnitudes[data.chosen_index]))
    order = order[magnitudes.any(axis=0)[order]][:_MAX_PATHS]
    traces = []
    for rank, index in enumerate(order.tolist()):
        is_named, name = rank < len(theme.COLORS), theme.escape_label(data.terms[index], 28, 1)
        traces.append(
            go.Scatter(
                x=data.penalties.tolist(),
                y=data.coefficients[:, index].tolist(),
                mode="lines",
                name=name if is_named else f"{len(order) - len(theme.COLORS):,} more",
                line={"color": theme.get_color(rank), "width": 2} if is_named else {"color": "#BBBBBB", "width": 1},
                showlegend=rank <= len(theme.COLORS),
                legendgroup=str(min(rank, len(theme.COLORS))),
                legendrank=rank,
                hovertemplate=f"{name}: %{{y:.4g}}<br>Penalty: %{{x:.4g}}<extra></extra>",
            )
        )
    figure.add_traces(traces[::-1])
    figure.update_layout(yaxis={"zeroline": True, "zerolinecolor": theme.GREY}, legend={"tracegroupgap": 0})


def _add_errors(figure: go.Figure, data: PathData, axis: str) -> None:
    shared: dict[str, Any] = {"x": data.penalties.tolist(), "yaxis": axis, "showlegend": False}
    edge: dict[str, Any] = {**shared, "mode": "lines", "line": {"width": 0}, "hoverinfo": "skip"}
    figure.add_scatter(y=(data.mse - data.std_errors).tolist(), **edge)
    figure.add_scatter(y=(data.mse + data.std_errors).tolist(), fill="tonexty", fillcolor="rgba(0,0,0,0.12)", **edge)
    figure.add_scatter(
        y=data.mse.tolist(),
        mode="lines+markers",
        name="Held-out error",
        line={"color": theme.INK, "width": 1.5},
        marker={"size": np.where(np.arange(len(data.mse)) == data.chosen_index, 10, 0).tolist(), "opacity": 1},
        customdata=data.term_counts.tolist(),
        hovertemplate="Mean squared error: %{y:.4g}<br>Penalty: %{x:.4g}<br>Terms: %{customdata}<extra></extra>",
        **shared,
    )
