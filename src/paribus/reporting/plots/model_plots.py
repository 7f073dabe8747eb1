"""Plots of the predictions of a fit: regression lines by group, and the regression surface."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import plotly.graph_objects as go
import polars as pl

from paribus.data.sources.columns import as_series
from paribus.design.sample.evaluation import as_numbers, is_text
from paribus.errors import DataError, FormulaError
from paribus.formatting.figures import theme
from paribus.formatting.numbers import format_percent
from paribus.messages import Argument, Call
from paribus.models.result import FitResult
from paribus.postestimation.marginal_effects.averages import is_linear
from paribus.postestimation.marginal_effects.inputs import InputVariable, InputVariables, Value
from paribus.reporting.plots.plot_data import PlotData, collect_plot_data
from paribus.reporting.plots.predictions import (
    compute_average_predictions,
    find_plot_inputs,
    resolve_input,
    substitute_products,
)
from paribus.reporting.plots.traces import (
    build_band,
    build_hover_template,
    build_scatter,
    get_interval_fields,
    to_axis_values,
)
from paribus.runtime import limits

_MAX_RESIDUAL_LINES = 200
_MARKER_OUTLINE = {"color": theme.INK, "width": 1}
_QUANTILES = (0.1, 0.5, 0.9)


def lines(
    fit: FitResult,
    x: str,
    by: str | None = None,
    *,
    label: str | None = None,
    level: float = 0.95,
    points: bool = True,
    title: str | None = None,
) -> go.Figure:
    """Plot the regression line against one variable, with a confidence band.

    The other variables are held constant, by averaging predictions over the observations.

    Parameters
    ----------
    fit : Fit
        The model.
    x : str
        The predictor on the horizontal axis. A factor or 0/1 variable gets a point and an interval for each level.
    by : str, optional
        A predictor with one line for each value. If it is continuous, the lines are at its 10th, 50th and 90th
        percentiles.
    label : str, optional
        A column that names the points in their hover text.
    level : float, default 0.95
        Confidence level of the bands.
    points : bool, default True
        Whether to draw the observations.
    title : str, optional
        Replaces the default title.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> fit = pb.regress("wage ~ educ + female", pb.example("wages"))
    >>> pb.plot.lines(fit, x="educ", by="female").layout.title.text
    'Predicted wage by educ and female'
    """
    resolved_fit = substitute_products(fit, x, by)
    inputs = find_plot_inputs(resolved_fit)
    x_variable, by_variable = resolve_input(inputs, "x", x), None if by is None else resolve_input(inputs, "by", by)
    if by_variable is x_variable:
        raise FormulaError(t"{Argument('x')} and {Argument('by')} both name {x_variable.label!r}.", "Name two columns.")
    data = replace(collect_plot_data(fit, label), result=resolved_fit)
    figure = plot_lines(data, inputs, x_variable, by_variable, level, show_points=points)
    return theme.set_title(figure, title)


def plot_lines(
    data: PlotData,
    inputs: InputVariables,
    x_variable: InputVariable,
    by: InputVariable | None,
    level: float = 0.95,
    *,
    show_points: bool = True,
) -> go.Figure:
    result, points, is_discrete = data.result, data.points, bool(x_variable.levels)
    axis = _build_level_axis(data, x_variable) if is_discrete else _build_axis(data, inputs, x_variable, 60)
    levels, codes = ([], None) if by is None else _assign_groups(data, by)
    predictions = compute_average_predictions(
        data, inputs, {**({by: levels} if by else {}), x_variable: axis.values}, level
    )
    curve_values, margins = np.atleast_2d(predictions.values, predictions.margins)
    has_bands = not is_discrete and len(curve_values) <= len(theme.COLORS)
    is_relative = bool(result.solution.effect_solver) and not result.covariance.is_classical
    qualifier = " for the difference from the mean outcome" * is_relative
    if result.solution.effect_solver and not is_linear(result.solution, result.method):
        qualifier = ", given the fixed effects"
    note = f"{'Bars' if is_discrete else 'Bands'} are {format_percent(level)} confidence intervals{qualifier}."
    note *= has_bands or is_discrete
    if by is not None and codes is None:
        note += " The predictions are at the 10th, 50th and 90th percentiles of the legend's variable."
    names = [theme.escape_label(value.label, 24, 2) for value in levels] or [""]
    figure = theme.create_figure(
        _format_title(result, x_variable, by),
        x_variable.label + " (log scale)" * axis.is_logarithmic,
        result.outcome,
        f"{note} {predictions.note} {data.note * show_points}",
        legend={"title": {"text": theme.escape_label(by.label if by else "", 24)}, "tracegroupgap": 0},
        showlegend=by is not None,
        xaxis=theme.LOG_AXIS if axis.is_logarithmic else {},
        plot_height=max(320, 60 + 18 * theme.count_lines(*names)),
    )
    titles, y = (x_variable.label, result.outcome), points.block.evaluate_outcome()
    level_labels = [theme.escape_label(value.label, 16) for value in x_variable.levels]
    # At each level of a factor, the series are side by side and the observations are jittered.
    series_width = 0.6 / len(names)
    offsets = (np.arange(len(names)) - (len(names) - 1) / 2) * series_width
    coordinates = axis.coordinates
    if is_discrete:
        jitter = np.random.default_rng(0).uniform(-0.35, 0.35, len(y))
        coordinates = coordinates + (jitter if codes is None else offsets[codes] + jitter * series_width)
        step = 1 + len(level_labels) // 30
        ticks = {"tickvals": axis.grid[::step], "ticktext": level_labels[::step]}
        figure.update_xaxes(ticks, range=[-0.5, len(level_labels) - 0.5], showgrid=False)

    def add_observations(selection: Any, legend_group: str, **marker: Any) -> None:
        scatter = build_scatter(points, coordinates, y, titles, selection, **marker).update(legendgroup=legend_group)
        if is_discrete:
            template = build_hover_template(
                (titles[0], "hovertext"), (titles[1], "y:,.5~r"), show_name=any(points.names)
            )
            labels = np.array(level_labels)[axis.coordinates[selection]]
            scatter.update(hovertext=labels, hovertemplate=template, marker_opacity=scatter.marker.opacity / 2)
        figure.add_trace(scatter)

    if codes is None and show_points:
        add_observations(slice(None), "", color=theme.BLUE if by is None else theme.GREY)
    has_interaction = by is not None and not set(inputs.get_terms(by)).isdisjoint(inputs.get_terms(x_variable))
    x_field = "hovertext" if is_discrete else "x:,.5~r" if axis.grid.dtype.kind == "f" else "x"
    fields = [(x_variable.label, x_field), (f"predicted {result.outcome}", "y:,.4~r"), *get_interval_fields(level)]
    template = build_hover_template(*fields, show_name=False)
    bands, curves = [], []
    for i, (values, margin) in enumerate(zip(curve_values, margins)):
        color_index, span, name = i + (by is None), slice(None), levels[i].label if by else ""
        if codes is not None:
            if show_points:
                add_observations(codes == i, str(i), color=theme.get_color(i), symbol=theme.get_marker_symbol(i))
            # A group-specific slope is not extrapolated beyond that group's data.
            if has_interaction and not is_discrete:
                span = _find_covering_slice(axis.grid, axis.coordinates[codes == i])
        x, intervals = axis.grid[span], np.column_stack([values - margin, values + margin])[span]
        if has_bands:
            bands.append(build_band(x, intervals[:, 0], intervals[:, 1], theme.get_color(color_index, 0.2), str(i)))
        curves.append(
            go.Scatter(
                x=x,
                y=values[span],
                customdata=intervals,
                name=names[i],
                legendgroup=str(i),
                mode="lines",
                line={"color": theme.get_color(color_index), "dash": theme.get_line_dash(i), "width": 2.5},
                hovertemplate=(f"<b>{theme.escape_label(f'{by.label}: {name}', 60)}</b><br>" if by else "") + template,
            )
        )
        if is_discrete:
            color = theme.get_color(color_index)
            curves[-1].update(
                x=x + offsets[i],
                hovertext=level_labels,
                mode="markers",
                marker={"color": color, "symbol": theme.get_marker_symbol(i), "size": 10, "line": _MARKER_OUTLINE},
                error_y={"array": margin, "color": color, "thickness": 2.5, "width": 6},
            )
    return figure.add_traces(bands + curves)


def plane(fit: FitResult, x: str, y: str, *, label: str | None = None, title: str | None = None) -> go.Figure:
    """Plot the regression surface over two variables in three dimensions, with the observations.

    It is a plane unless the model has nonlinear terms or an interaction. Other variables are held constant as in
    `lines`.

    Parameters
    ----------
    fit : Fit
        The model.
    x, y : str
        The predictors on the horizontal axes.
    label : str, optional
        A column that names the points in their hover text.
    title : str, optional
        Replaces the default title.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> fit = pb.regress("wage ~ educ + exper", pb.example("wages"))
    >>> pb.plot.plane(fit, "educ", "exper").layout.title.text
    'Predicted wage by educ and exper'
    """
    resolved_fit = substitute_products(fit, x, y)
    inputs = find_plot_inputs(resolved_fit)
    x_variable, y_variable = resolve_input(inputs, "x", x), resolve_input(inputs, "y", y)
    if x_variable is y_variable:
        raise FormulaError(t"{Argument('x')} and {Argument('y')} both name {x_variable.label!r}.", "Name two columns.")
    data = replace(collect_plot_data(fit, label), result=resolved_fit)
    points, x_axis, y_axis = (
        data.points,
        _build_axis(data, inputs, x_variable, 20),
        _build_axis(data, inputs, y_variable, 20),
    )
    predictions = compute_average_predictions(data, inputs, {y_variable: y_axis.values, x_variable: x_axis.values})
    # If other variables are averaged out, the fitted values do not lie on the surface.
    show_residuals = len(points.names) <= _MAX_RESIDUAL_LINES and not predictions.note

    def build_scene_axis(name: str, is_logarithmic: bool = False) -> dict[str, object]:
        # Text in a 3D scene supports tags but not entities, so a zero-width space disables each tag.
        title = {"text": theme.truncate_label(name, 30).replace("<", "<\u200b"), "font": {"size": 13}}
        scale = {"type": "log", "dtick": 1} if is_logarithmic else {}
        return {"title": title, "gridcolor": "#BBBBBB", "zeroline": False, "tickfont": {"size": 11}, **scale}

    figure = theme.create_figure(
        _format_title(fit, x_variable, y_variable),
        note=f"Drag to rotate. {'Vertical lines are residuals.' * show_residuals} {predictions.note} {data.note}",
        scene={
            "xaxis": build_scene_axis(x_variable.label, x_axis.is_logarithmic),
            "yaxis": build_scene_axis(y_variable.label, y_axis.is_logarithmic),
            "zaxis": build_scene_axis(fit.outcome),
            "aspectmode": "cube",
            "camera": {"eye": {"x": -1.1, "y": -1.7, "z": 0.55}, "center": {"z": -0.15}},
        },
        plot_height=480,
        margin={"l": 0, "r": 0, "b": 0},
        showlegend=False,
    )
    theme.set_title(figure, title)
    outcome = points.block.evaluate_outcome()
    fields = ((x_variable.label, "x"), (y_variable.label, "y"))
    figure.add_surface(
        x=x_axis.grid,
        y=y_axis.grid,
        z=predictions.values,
        colorscale=[theme.ORANGE, theme.ORANGE],
        opacity=0.45,
        showscale=False,
        hovertemplate=build_hover_template(*fields, (f"predicted {fit.outcome}", "z:,.4~r"), show_name=False),
    )
    if show_residuals:
        figure.add_scatter3d(
            x=np.repeat(x_axis.coordinates, 3),
            y=np.repeat(y_axis.coordinates, 3),
            z=np.column_stack([outcome, points.fitted, np.full(len(outcome), np.nan)]).ravel(),
            mode="lines",
            line={"color": theme.GREY, "width": 2},
            hoverinfo="skip",
        )
    sizes = (
        points.marker_sizes
        * (0.6 if points.block.observation_weights is None else 1)
        * (1 if len(points.names) <= 1_000 else 0.6)
    )
    return figure.add_scatter3d(
        x=x_axis.coordinates,
        y=y_axis.coordinates,
        z=outcome,
        text=points.names,
        mode="markers",
        marker={"color": theme.BLUE, "size": sizes, "line": {"width": 0}},
        hovertemplate=build_hover_template(*fields, (fit.outcome, "z:,.5~r"), show_name=any(points.names)),
    )


def _format_title(fit: FitResult, x_variable: InputVariable, y_variable: InputVariable | None) -> str:
    inputs = " and ".join(theme.truncate_label(variable.label, 36) for variable in (x_variable, y_variable) if variable)
    return f"Predicted {theme.truncate_label(fit.outcome, 36)} by {inputs}"


@dataclass(frozen=True, eq=False)
class _Axis:
    """The `values` to predict at, their coordinates `grid`, and the `coordinates` of the plotted observations."""

    values: Sequence[Value]
    grid: np.ndarray
    coordinates: np.ndarray
    is_logarithmic: bool


def _build_level_axis(data: PlotData, variable: InputVariable) -> _Axis:
    """Return an axis with the levels of `variable` at 0, 1, 2, ..."""
    if len(variable.levels) > limits.MAX_PLOT_LEVELS:
        raise DataError(
            f"{variable.label!r} has over {limits.MAX_PLOT_LEVELS} levels, too many for an axis.",
            "Plot another variable.",
        )
    block, factor = data.points.block, variable.factor
    codes = (
        factor.level_indices[block.get_codes(factor.grouping)] if factor else block.rows.evaluate_numeric(variable.node)
    )
    return _Axis(variable.levels, np.arange(len(variable.levels)), codes.astype(np.intp), False)


def _build_axis(data: PlotData, inputs: InputVariables, variable: InputVariable, point_count: int) -> _Axis:
    column = as_series(data.points.block.rows.evaluate(variable.node))
    if is_text(column):
        raise DataError(
            f"{variable.label!r} is categorical, and an axis needs numbers.", t"Plot it with {Call('lines')}."
        )
    coordinates = to_axis_values(column)
    if variable.summary is None:
        levels = to_axis_values(pl.concat(as_series(level.column) for level in variable.levels))
        order = np.argsort(levels)[:: 1 + len(levels) // (4 * point_count)]
        return _Axis([variable.levels[i] for i in order], levels[order], coordinates, False)
    uses = [node for node, variables in inputs.dependencies.items() if variable in variables]
    is_logarithmic = coordinates.dtype.kind == "f" and all(
        node.is_call("log", "log2", "log10") and node.args == (variable.node,) for node in uses
    )
    numbers = as_numbers(variable.node, column)
    # The plotted observations set the range, so that one outlier among millions does not compress the rest.
    low, high = (
        (np.nanmin(numbers), np.nanmax(numbers)) if np.ptp(numbers) else (variable.summary.low, variable.summary.high)
    )
    grid = (np.geomspace if is_logarithmic else np.linspace)(
        low, high, 2 if variable.summary.is_binary else point_count
    )
    grid_coordinates = (grid * 86_400e3).astype("datetime64[ms]") if coordinates.dtype.kind == "M" else grid
    return _Axis(
        [variable.summary.make_value(number) for number in grid.tolist()], grid_coordinates, coordinates, is_logarithmic
    )


def _assign_groups(data: PlotData, by: InputVariable) -> tuple[Sequence[Value], np.ndarray | None]:
    """Return the values of `by` to draw lines at, and each point's index into them, or None for percentiles."""
    block = data.points.block
    if len(by.levels) > limits.MAX_PLOT_LINES:
        raise DataError(
            f"{by.label!r} has over {limits.MAX_PLOT_LINES} levels, too many for a line each.",
            t"Omit {Argument('by')}.",
        )
    if by.factor:
        return by.levels, by.factor.level_indices[block.get_codes(by.factor.grouping)]
    assert by.summary
    numbers = block.rows.evaluate_numeric(by.node)
    values = np.unique([*numbers, by.summary.low, by.summary.high])
    if len(values) <= len(theme.COLORS):
        return [by.summary.make_value(number) for number in values.tolist()], np.searchsorted(values, numbers)
    values = np.quantile(numbers, _QUANTILES, weights=block.observation_weights, method="inverted_cdf")
    if not by.summary.is_integer:
        values = values.round(2 - int(np.floor(np.log10(np.ptp(values) or by.summary.std))))
    return [by.summary.make_value(number) for number in np.unique(values).tolist()], None


def _find_covering_slice(grid: np.ndarray, coordinates: np.ndarray) -> slice:
    """Return the smallest slice of the sorted `grid` that covers `points`, or all of it if their range is empty."""
    if not len(coordinates) or coordinates.min() == coordinates.max():
        return slice(None)
    return slice(
        max(int(grid.searchsorted(coordinates.min(), "right")) - 1, 0), int(grid.searchsorted(coordinates.max())) + 1
    )
