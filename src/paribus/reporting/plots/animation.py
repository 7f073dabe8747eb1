"""Animation of a figure on fixed axes, with a slider and play buttons."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import plotly.graph_objects as go

from paribus.formatting.figures.theme import escape_label


def add_animation(
    figure: go.Figure, frames: Mapping[str, list[go.Scatter]], name: str, x: np.ndarray, y: np.ndarray
) -> go.Figure:
    """Add `frames`, the traces for each value of the column `name`. The axes cover all coordinates in `x` and `y`."""
    times = [escape_label(time, 24, 1) for time in frames]
    figure.add_traces(next(iter(frames.values())))
    figure.frames = [go.Frame(data=traces, name=str(i)) for i, traces in enumerate(frames.values())]
    steps = [
        {"label": time, "method": "animate", "args": [[str(i)], _build_transition(200)]} for i, time in enumerate(times)
    ]
    buttons = [
        {"label": "Play", "method": "animate", "args": [None, {**_build_transition(600), "fromcurrent": True}]},
        {"label": "Pause", "method": "animate", "args": [[None], _build_transition(0)]},
    ]
    position = {"y": 0, "yanchor": "top", "xanchor": "left", "x": 0}
    current_value = {"prefix": f"{escape_label(name, 40, 1)}: ", "xanchor": "right", "font": {"size": 16}}
    return figure.update_layout(
        height=figure.layout.height + 170,
        xaxis_range=_compute_axis_range(np.log10(x) if figure.layout.xaxis.type == "log" else x),
        yaxis_range=_compute_axis_range(y),
        sliders=[{**position, "steps": steps, "currentvalue": current_value, "pad": {"t": 70, "l": 130}}],
        updatemenus=[
            {
                **position,
                "type": "buttons",
                "buttons": buttons,
                "direction": "left",
                "showactive": False,
                "pad": {"t": 95},
            }
        ],
    )


def _build_transition(milliseconds: int) -> dict[str, Any]:
    return {
        "mode": "immediate",
        "frame": {"duration": milliseconds, "redraw": False},
        "transition": {"duration": milliseconds, "easing": "linear"},
    }


def _compute_axis_range(values: np.ndarray) -> list[Any]:
    low, high = values.min(), values.max()
    padding = (high - low) / 14 if high > low else 1
    bounds = np.array([low - padding, high + padding])
    return (bounds.astype(str) if bounds.dtype.kind == "M" else bounds).tolist()
