"""The figure of margins, slopes or their pairwise differences."""

import numpy as np
import plotly.graph_objects as go
import polars as pl

from paribus.errors import DataError
from paribus.formatting.figures.theme import (
    GREY,
    LEGEND_BELOW,
    build_category_axis,
    create_figure,
    escape_label,
    get_color,
    get_line_dash,
    get_marker_symbol,
)
from paribus.messages import Argument
from paribus.runtime import limits

# From this many values on a numeric axis, the intervals are drawn as a band.
_MIN_BAND_POINTS = 8


def plot_estimates(frame: pl.DataFrame, texts: dict[str, list[str]], title: str, outcome: str, note: str) -> go.Figure:
    """Plot a tidy frame whose label columns are formatted in `texts`.

    Each term has a panel, since their units differ. The horizontal axis is the numeric label with the most values, if
    it has over two, or else the first label that varies. The other labels distinguish the series.
    """
    is_difference = "term" in texts or "comparison" in texts
    counts = {name: count for name, column in texts.items() if name != "term" and (count := len(set(column))) > 1}
    if not counts or "comparison" in texts:
        return _plot_rows(frame, texts, title, outcome, note, is_difference)
    numeric = [name for name, count in counts.items() if frame[name].dtype.is_numeric() and count > 2]
    x_name = max(numeric, key=counts.__getitem__) if numeric else next(iter(counts))
    series_names = [name for name in counts if name != x_name]
    series = np.array([", ".join(texts[name][i] for name in series_names) for i in range(len(frame))])
    terms = np.array(texts.get("term", [""] * len(frame)))
    panels, series_labels = list(dict.fromkeys(terms)), list(dict.fromkeys(series))
    if len(panels) > limits.MAX_PLOTTED_TERMS:
        raise DataError(
            f"A plot shows at most {limits.MAX_PLOTTED_TERMS} terms, not {len(panels):,}.",
            t"Select some with {Argument('variables')}.",
        )
    categories = {label: i for i, label in enumerate(dict.fromkeys(texts[x_name]))}
    x = frame[x_name].cast(pl.Float64).to_numpy() if numeric else np.array([categories[text] for text in texts[x_name]])
    has_band = bool(numeric) and len(categories) >= _MIN_BAND_POINTS
    spacing = 0 if has_band else np.diff(np.unique(x)).min() * min(0.08, 0.5 / len(series_labels))

    height = 320 if len(panels) == 1 else 190 * len(panels)
    figure = create_figure(title, note=note, plot_height=height, showlegend=bool(series_names))
    figure.set_subplots(len(panels), 1, shared_xaxes=True, vertical_spacing=28 / height)
    figure.update_layout(legend={**LEGEND_BELOW, "title": {"text": escape_label(", ".join(series_names))}})
    for row, term in enumerate(panels, 1):
        for index, label in enumerate(series_labels):
            rows = np.flatnonzero((terms == term) & (series == label))
            rows = rows[np.argsort(x[rows])]
            part, positions = frame[rows], x[rows] + spacing * (index - (len(series_labels) - 1) / 2)
            if has_band:
                figure.add_trace(_build_band(part, positions, index), row, 1)
            trace = go.Scatter(
                x=positions,
                y=part["estimate"].to_numpy(),
                error_y=None if has_band else _build_error_bars(part),
                mode="lines" if has_band else "lines+markers" if numeric else "markers",
                line={"color": get_color(index), "dash": get_line_dash(index)},
                marker={"color": get_color(index), "symbol": get_marker_symbol(index), "size": 8},
                name=escape_label(label),
                legendgroup=str(index),
                showlegend=row == 1,
                customdata=[escape_label(texts[x_name][i]) for i in rows],
                hovertemplate="%{customdata}: %{y:.4g}",
            )
            figure.add_trace(trace, row, 1)
        y_title = term or f"Predicted {outcome}"
        figure.update_yaxes(title_text=escape_label(y_title, 24 if len(panels) > 1 else 42), row=row, col=1)
        if is_difference:
            figure.add_hline(0, row, 1, line={"color": GREY, "width": 1})
    figure.update_xaxes(title_text=escape_label(x_name, 52), row=len(panels), col=1)
    if not numeric:
        tick_labels = [escape_label(label, 18) for label in categories]
        figure.update_xaxes(
            tickvals=list(categories.values()), ticktext=tick_labels, range=[-0.5, len(categories) - 0.5]
        )
    return figure


def _plot_rows(
    frame: pl.DataFrame, texts: dict[str, list[str]], title: str, outcome: str, note: str, is_difference: bool
) -> go.Figure:
    """Plot each estimate on its own row."""
    labels = [escape_label(": ".join(row), 48, 1) for row in zip(*texts.values())] or ["All observations"]
    x_title = f"Difference in {outcome}" if is_difference else f"Predicted {outcome}"
    figure = create_figure(title, x_title, note=note, plot_height=40 + 24 * len(labels), showlegend=False)
    figure.add_scatter(
        x=frame["estimate"].to_numpy(),
        y=np.arange(len(labels)),
        error_x=_build_error_bars(frame),
        mode="markers",
        marker={"color": get_color(0), "size": 8},
        customdata=labels,
        hovertemplate="%{customdata}: %{x:.4g}<extra></extra>",
    )
    if is_difference:
        figure.add_vline(0, line={"color": GREY, "width": 1})
    return figure.update_layout(yaxis=build_category_axis(labels))


def _build_error_bars(frame: pl.DataFrame) -> dict[str, object]:
    above, below = frame["conf_high"] - frame["estimate"], frame["estimate"] - frame["conf_low"]
    return {"array": above.to_numpy(), "arrayminus": below.to_numpy(), "thickness": 1.5, "width": 4}


def _build_band(frame: pl.DataFrame, x: np.ndarray, index: int) -> go.Scatter:
    low, high = frame["conf_low"].to_numpy(), frame["conf_high"].to_numpy()
    is_finite = np.isfinite(low)
    return go.Scatter(
        x=np.r_[x[is_finite], x[is_finite][::-1]],
        y=np.r_[low[is_finite], high[is_finite][::-1]],
        mode="none",
        fill="toself",
        fillcolor=get_color(index, 0.18),
        legendgroup=str(index),
        showlegend=False,
        hoverinfo="skip",
    )
