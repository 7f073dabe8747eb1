"""The specification curve: one coefficient across many models, above a grid of the choices that define them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go
import polars as pl

from paribus.arrays import Floats
from paribus.formatting.figures.theme import (
    BLUE,
    GREY,
    GRID,
    LEGEND_BELOW,
    ORANGE,
    build_category_axis,
    create_figure,
    escape_label,
    set_title,
)
from paribus.formatting.lists import format_list
from paribus.formatting.numbers import format_count, format_percent, format_significant
from paribus.inference.romano_wolf import find_term
from paribus.models.coefficients import build_tidy_frame
from paribus.models.many.collection import FitCollection
from paribus.models.result import FitResult
from paribus.reporting.model_lists import get_subgroup_label, list_model_names
from paribus.reporting.plots.plot_data import validate_fits
from paribus.reporting.plots.specification_choices import build_choice_grid
from paribus.reporting.plots.traces import REFERENCE_LINE, build_hover_template, get_interval_fields

_CURVE_HEIGHT, _PANEL_GAP, _ROW_HEIGHT, _LEGEND_HEIGHT = 260, 12, 17, 20  # In pixels.
_NOMINAL_WIDTH = 560
# Past this many models the grid is drawn as one path, since a browser is slow with a marker for each choice.
_MAX_MARKER_MODELS = 80
_MAX_NAMED_MODELS = 16
# Intervals that extend further than this multiple of the typical range are clipped.
_MAX_RANGE_RATIO = 3
_HEADING_BAND = {"fillcolor": GRID, "line": {"width": 0}, "layer": "below"}
_SIGN_STYLES = {-1: ("significant, negative", ORANGE), 0: ("not significant", GREY), 1: ("significant, positive", BLUE)}


def specification_curve(
    fits: Sequence[FitResult] | Mapping[str, FitResult], term: str, *, level: float = 0.95, title: str | None = None
) -> go.Figure:
    """Plot one coefficient of many models in increasing order, above a grid of the choices that differ between them.

    The choices are the outcome, controls, absorbed effects, instruments, subgroup, condition, weights, estimator and
    covariance. Color marks the estimates whose confidence interval excludes zero, unadjusted for multiple tests.

    Parameters
    ----------
    fits : Fits, sequence of Fit, or dict of str to Fit
        The models. Those that do not estimate `term` are left out, and counted in the subtitle. The keys of a dict
        name the models.
    term : str
        The name of the coefficient.
    level : float, default 0.95
        Confidence level of the intervals.
    title : str, optional
        Replaces the default title.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> fits = pb.regress_many("log(wage) ~ female + mvsw(educ, exper)", pb.example("wages"))
    >>> pb.plot.specification_curve(fits, "female").layout.yaxis2.ticktext
    ('<b>Controls</b>', 'educ', 'exper')
    """
    all_fits = validate_fits(fits)
    names = list(map(str, fits)) if isinstance(fits, Mapping) else list_model_names(all_fits)
    term_indices = find_term(all_fits, term)
    frame = _tabulate_estimates(all_fits, term_indices, level)
    models = [all_fits[index] for index in term_indices]
    grid, hidden_counts = build_choice_grid(models, frame["term"].to_list())
    labels, members = [], []
    for category, choices in grid.items():
        labels += [f"<b>{escape_label(category, 32, 1)}</b>", *(escape_label(choice, 32, 1) for choice in choices)]
        members += [[], *choices.values()]

    y_range = _find_clipped_range(frame)
    note = _describe_curve(frame, level, len(all_fits), len(fits.failed) if isinstance(fits, FitCollection) else 0)
    note += " The longest intervals are clipped." if y_range else ""
    if hidden_counts:
        note += f" Too rare for the grid: {format_list([f'{name} ({n:,})' for name, n in hidden_counts.items()])}."
    grid_height = _ROW_HEIGHT * len(labels)
    height = _CURVE_HEIGHT + (_PANEL_GAP + grid_height if labels else 0)
    figure = create_figure(
        f"Specification curve of {term}",
        "models, in order of estimate",
        f"coefficient of {term}",
        note,
        plot_height=height + _LEGEND_HEIGHT,
        showlegend=True,
        legend=LEGEND_BELOW,
        margin={"b": 56 + _LEGEND_HEIGHT},
        xaxis={"range": [0.5, len(models) + 0.5], "showgrid": False, "tickformat": ",d"},
        yaxis={"domain": [1 - _CURVE_HEIGHT / height, 1], "range": y_range},
    )
    if len(models) <= _MAX_NAMED_MODELS:
        ticks = [escape_label(names[index], 12, 1) for index in frame["model"]]
        figure.update_layout(xaxis={"tickvals": frame["rank"].to_list(), "ticktext": ticks})
    if labels:
        axis = {**build_category_axis(labels), "domain": [0, grid_height / height], "fixedrange": True}
        figure.update_layout(xaxis_anchor="y2", yaxis2={**axis, "showgrid": False, "showline": False})
        for row, indices in enumerate(members):
            if not indices:
                figure.add_shape(
                    type="rect", xref="paper", x0=0, x1=1, yref="y2", y0=row - 0.5, y1=row + 0.5, **_HEADING_BAND
                )
    hover_labels = [_build_hover_label(names[index], all_fits[index]) for index in frame["model"]]
    _add_traces(figure, frame.with_columns(hover_label=pl.Series(hover_labels)), members, level)
    figure.add_shape(type="line", xref="paper", x0=0, x1=1, yref="y", y0=0, y1=0, line=REFERENCE_LINE)
    return set_title(figure, title)


def _tabulate_estimates(fits: Sequence[FitResult], term_indices: Mapping[int, int], level: float) -> pl.DataFrame:
    """Return the tidy row of each model, with its index, its size, its rank from 1 and its significant sign."""
    terms, values = [], []
    for model, index in term_indices.items():
        fit = fits[model]
        terms.append(name := fit.terms[index])
        values.append((fit.coef[name], fit.se[name], np.broadcast_to(fit.term_df, len(fit.terms))[index]))
    estimates, standard_errors, df = np.array(values, float).T
    frame = build_tidy_frame(terms, estimates, standard_errors, df, level)
    signs = (frame["conf_low"].to_numpy() > 0).astype(int) - (frame["conf_high"].to_numpy() < 0)
    models, sizes = pl.Series(list(term_indices)), pl.Series([fits[model].n for model in term_indices])
    return frame.with_columns(model=models, n=sizes, rank=pl.col("estimate").rank("ordinal"), sign=signs)


def _describe_curve(frame: pl.DataFrame, level: float, model_count: int, failure_count: int) -> str:
    median = format_significant(float(np.median(frame["estimate"].to_numpy())), 3)
    sentences = [
        f"{format_count(frame.height, 'model')}, with a median estimate of {median}.",
        f"Lines are {format_percent(level)} confidence intervals.",
    ]
    if len(sizes := frame["n"].unique().sort()) > 1:
        sentences.append(f"The samples have {sizes[0]:,} to {sizes[-1]:,} observations.")
    counts = {
        "Left out: {} without this coefficient.": model_count - frame.height,
        "Not fitted: {}.": failure_count,
        "No standard error in {}.": int(frame["std_error"].is_nan().sum()),
    }
    sentences += (template.format(format_count(count, "model")) for template, count in counts.items() if count)
    return " ".join(sentences)


def _find_clipped_range(frame: pl.DataFrame) -> list[float] | None:
    """Return a range with zero, every estimate and most intervals, if a few long intervals would flatten the curve."""
    intervals = frame.select("conf_low", "conf_high").to_numpy()
    intervals = intervals[np.isfinite(intervals).all(axis=1)]
    if not len(intervals):
        return None
    typical_limits = (
        np.quantile(intervals[:, 0], 0.1, method="higher"),
        np.quantile(intervals[:, 1], 0.9, method="lower"),
    )
    values = np.concatenate([frame["estimate"].to_numpy(), typical_limits, [0]])
    span = float(np.ptp(values))
    if not 0 < _MAX_RANGE_RATIO * span < np.ptp(intervals):
        return None
    return [float(values.min()) - span / 4, float(values.max()) + span / 4]


def _build_hover_label(name: str, fit: FitResult) -> str:
    lines = (f"{name}: {fit.formula}", get_subgroup_label(fit))
    return "<br>".join(escape_label(line, 60) for line in lines if line)


def _add_traces(figure: go.Figure, frame: pl.DataFrame, members: Sequence[Sequence[int]], level: float) -> None:
    """Add the intervals, estimates and choices of each significant sign. `members` has the models of each grid row."""
    spacing = _NOMINAL_WIDTH / frame.height
    marker_size, line_width = float(np.clip(spacing, 3, 8)), float(np.clip(spacing / 2, 0.5, 1.5))
    rows = np.repeat(np.arange(len(members)), list(map(len, members)))
    columns = np.array([index for indices in members for index in indices], int)
    fields = [("estimate", "y:,.4~r"), *get_interval_fields(level), ("observations", "customdata[2]:,d")]
    for sign, (name, color) in _SIGN_STYLES.items():
        selected = frame.filter(pl.col("sign") == sign)
        if selected.is_empty():
            continue
        ranks, low, high = selected.select("rank", "conf_low", "conf_high").to_numpy().T
        hidden = {"legendgroup": name, "showlegend": False, "hoverinfo": "skip"}
        line = {"color": color, "width": line_width}
        marker = {"color": color, "size": marker_size, "symbol": "circle" if sign else "circle-open"}
        figure.add_scatter(**_build_segments(ranks, low, high), line=line, opacity=0.45, **hidden)
        figure.add_scatter(
            x=ranks,
            y=selected["estimate"].to_numpy(),
            text=selected["hover_label"].to_list(),
            customdata=selected.select("conf_low", "conf_high", "n").to_numpy(),
            mode="markers",
            marker=marker,
            name=f"{name} ({selected.height:,})",
            legendgroup=name,
            hovertemplate=build_hover_template(*fields),
            zorder=1,
        )
        has_sign = frame["sign"].to_numpy()[columns] == sign
        x, y = frame["rank"].to_numpy()[columns[has_sign]], rows[has_sign]
        if members and frame.height <= _MAX_MARKER_MODELS:
            figure.add_scatter(x=x, y=y, yaxis="y2", mode="markers", marker=marker | {"symbol": "circle"}, **hidden)
        elif members:
            tick = {"color": color, "width": 0.8 * spacing}
            figure.add_scatter(**_build_segments(x, y - 0.35, y + 0.35), yaxis="y2", line=tick, **hidden)


def _build_segments(x: np.ndarray, low: Floats, high: Floats) -> dict[str, Any]:
    """Return the arguments of one trace of vertical line segments, which NaN separates."""
    return {"x": np.repeat(x, 3), "y": np.column_stack([low, high, np.full(len(x), np.nan)]).ravel(), "mode": "lines"}
