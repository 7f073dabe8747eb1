"""A heat map of a correlation matrix."""

from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go
import polars as pl

from paribus.formatting.figures import theme

_MAX_ANNOTATED_VARIABLES = 15


def plot_correlations(pairs: pl.DataFrame, labels: Sequence[str], title: str, note: str) -> go.Figure:
    """Plot the lower triangle. `pairs` has `estimate`, `p_value` and `n`, in the order of `np.triu_indices`."""
    size = len(labels) - 1
    columns, rows = np.triu_indices(len(labels), 1)
    values = np.full((size, size, 3), np.nan)
    values[rows - 1, columns] = pairs.select("estimate", "p_value", "n").to_numpy()
    ticks = [theme.escape_label(label, 28, 1) for label in labels]
    heatmap = go.Heatmap(
        z=values[..., 0],
        customdata=values[..., 1:],
        zmin=-1,
        zmax=1,
        colorscale=[[0, theme.ORANGE], [0.5, "#F7F7F7"], [1, theme.BLUE]],
        colorbar={"thickness": 14},
        xgap=1,
        ygap=1,
        hoverongaps=False,
        hovertemplate="%{y} and %{x}<br>Correlation: %{z:.3f}<br>p-value: %{customdata[0]:.3~g}<br>"
        "Observations: %{customdata[1]:,}<extra></extra>",
    )
    axis = {"showgrid": False, "showline": False}
    figure = theme.create_figure(
        title,
        note=note,
        plot_height=int(np.clip(36 * size, 300, 900)),
        xaxis={**theme.build_category_axis(ticks[:-1]), **axis, "range": [-0.5, size - 0.5]},
        yaxis={**theme.build_category_axis(ticks[1:]), **axis},
    ).add_trace(heatmap)
    if len(labels) <= _MAX_ANNOTATED_VARIABLES:
        texts = ["n/a" if np.isnan(estimate) else f"{estimate:z.2f}" for estimate in pairs["estimate"]]
        figure.add_scatter(x=columns, y=rows - 1, text=texts, mode="text", hoverinfo="skip", showlegend=False)
    return figure
