"""A scatterplot matrix of data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go
import polars as pl

from paribus.errors import DataError
from paribus.formatting.figures import theme
from paribus.formatting.lists import format_list
from paribus.formatting.numbers import format_count
from paribus.messages import Argument, Call
from paribus.reporting.descriptive.variables import Columns, Variable, load_dataset, select_numeric_variables
from paribus.reporting.plots.sampling import MAX_POINTS
from paribus.reporting.plots.traces import build_hover_template, to_axis_values
from paribus.runtime import limits

# Markers in all panels together, since SVG is slow with more.
_MAX_MARKERS = 30_000
_MAX_LEGEND_LEVELS, _BIN_COUNT, _PANEL_GAP = 16, 20, 0.02


def pairs(data: Any, columns: Columns = None, color: str | None = None, *, title: str | None = None) -> go.Figure:
    """Plot each pair of variables in a scatterplot matrix, with histograms on the diagonal.

    Parameters
    ----------
    data : data frame, dict or path
        Any data that `regress` accepts. A Stata or SPSS file's variable labels title the axes.
    columns : iterable of str, optional
        From 2 to 12 variables, by default every numeric column but `color`.
    color : str, optional
        A column with up to 16 values gets a legend, and a numeric one with more gets a color scale.
    title : str, optional
        Replaces the default title.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> figure = pb.plot.pairs(pb.example("wages"), ["wage", "educ", "exper"], color="female")
    >>> [trace.name for trace in figure.data if trace.showlegend]
    ['0', '1']
    """
    dataset = load_dataset(Call("plot.pairs"), data, columns, group=color, group_keyword="color")
    variables, skipped = select_numeric_variables(dataset, columns is not None, limits.MAX_SCATTERPLOT_COLUMNS)
    series, size = [variable.to_series() for variable in variables], len(variables)
    rows, notes = np.arange(dataset.row_count), dataset.describe_sample()
    if len(rows) > (capacity := min(MAX_POINTS, _MAX_MARKERS // (size * (size - 1) // 2))):
        rows = np.sort(np.random.default_rng(0).choice(len(rows), capacity, replace=False))
        notes.append(f"The points are a random {capacity:,} of {dataset.row_count:,} rows; histograms use all.")
    if count := int(np.logical_or.reduce([values.is_null().to_numpy() for values in series]).sum()):
        notes.append(f"Omitted from some panels: {format_count(count, 'row')} with a missing or infinite value.")
    if skipped:
        notes.append(f"Not numeric, and omitted: {format_list(skipped)}.")
    groups = _build_color_groups(dataset.group, rows)
    marker = {"size": 5 if size < 5 else 3, "opacity": float(np.interp(len(rows), (200, 3_000), (0.7, 0.3)))}
    coordinates, traces = [to_axis_values(values.gather(rows)) for values in series], []
    axes: dict[str, Any] = {}
    for row, column in np.transpose(np.tril_indices(size)).tolist():
        suffix = str(len(axes) // 2 + 1) if axes else ""
        axes |= _build_panel_axes(variables, row, column, suffix)
        references = {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"}
        if row == column:
            traces.append(_build_histogram(series[row]).update(references))
            continue
        fields = [
            (variables[index].label, axis + ":,.5~r" * (variables[index].kind == "number"))
            for index, axis in ((column, "x"), (row, "y"))
        ]
        traces += (
            go.Scatter(
                x=coordinates[column][selection],
                y=coordinates[row][selection],
                mode="markers",
                marker=marker | style,
                name=name,
                legendgroup=str(index),
                showlegend=bool(name and row == 1),
                hovertemplate=build_hover_template(*fields, show_name=False),
                **references,
            )
            for index, (name, selection, style) in enumerate(groups)
        )
    color_title = theme.escape_label(dataset.group.label if dataset.group else "", 20)
    return theme.create_figure(
        "Scatterplot matrix" if title is None else title,
        note=" ".join(notes),
        plot_height=int(np.clip(150 * size, 380, 1_100)),
        legend_title_text=color_title,
        coloraxis={"colorscale": theme.COLOR_SCALE, "colorbar": {"title": {"text": color_title}, "thickness": 14}},
        **axes,
    ).add_traces(traces)


def _build_color_groups(color: Variable | None, rows: np.ndarray) -> list[tuple[str, Any, dict[str, Any]]]:
    """Return the legend entry, the selection from `rows` and the marker style of each trace in a panel."""
    if color is None:
        return [("", slice(None), {"color": theme.BLUE})]
    if (levels := color.find_levels(_MAX_LEGEND_LEVELS)) is not None:
        return [
            (
                theme.escape_label(label, 24, 2),
                levels.codes[rows] == code,
                {"color": theme.get_color(code), "symbol": theme.get_marker_symbol(code)},
            )
            for code, label in enumerate(color.format_levels(levels))
        ]
    if color.kind != "number":
        raise DataError(
            f"{color.name!r} has over {_MAX_LEGEND_LEVELS} levels, too many for a color each.",
            t"Give {Argument('color')} a column with fewer, or a numeric one.",
        )
    return [("", slice(None), {"color": color.to_floats()[rows], "coloraxis": "coloraxis"})]


def _build_panel_axes(variables: Sequence[Variable], row: int, column: int, suffix: str) -> dict[str, Any]:
    """Return the two axes of a panel. Only the bottom row and the left column have titles and tick labels."""
    size = len(variables)

    def build_axis(position: int, anchor: str, variable: Variable, is_outer: bool) -> dict[str, Any]:
        return {
            "domain": [position / size, (position + 1) / size - _PANEL_GAP],
            "anchor": anchor + suffix,
            "title": {"text": theme.escape_label(variable.label, max(80 // size, 12), 3) if is_outer else ""},
            "showticklabels": is_outer,
            "ticks": "outside" if is_outer else "",
            "tickfont": {"size": 11},
            "nticks": 5,
        }

    x_axis = build_axis(column, "y", variables[column], row == size - 1)
    y_axis = build_axis(size - 1 - row, "x", variables[row], column == 0)
    # Panels are numbered by row. Each shares its range with the top of its column and the left of its row.
    if row == column:
        y_axis |= {"showticklabels": False, "ticks": "", "showgrid": False}
    else:
        x_axis["matches"] = f"x{column * (column + 3) // 2 + 1}" if column else "x"
        y_axis["matches"] = f"y{row * (row + 1) // 2 + 1}" if column else None
    return {f"xaxis{suffix}": x_axis, f"yaxis{suffix}": y_axis}


def _build_histogram(series: pl.Series) -> go.Bar:
    """Return bars of the counts of all rows. Integers get bins of integer width."""
    values = to_axis_values(series.drop_nulls())
    is_date = values.dtype.kind == "M"
    # Plotly measures widths on a date axis in milliseconds.
    numbers = values.astype("datetime64[ms]").astype(float) if is_date else values
    low, high = (numbers.min(), numbers.max()) if len(numbers) else (0, 0)
    if low == high or (numbers == np.round(numbers)).all():
        width = max(np.round((high - low) / _BIN_COUNT), 1)
        edges = low - 0.5 + width * np.arange((high - low) // width + 2)
    else:
        edges = np.linspace(low, high, _BIN_COUNT + 1)
    centers = (edges[:-1] + edges[1:]) / 2
    return go.Bar(
        x=centers.astype("datetime64[ms]") if is_date else centers,
        y=np.histogram(numbers, edges)[0],
        width=np.diff(edges),
        marker={"color": "#B5B5B5", "line": {"color": "white", "width": 0.5}},
        hovertemplate="Observations: %{y:,}<extra></extra>",
        showlegend=False,
    )
