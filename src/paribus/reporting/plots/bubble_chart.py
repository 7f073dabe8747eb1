"""A scatter plot of data, with further columns as size, color and time."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import plotly.graph_objects as go
import polars as pl

from paribus.data.sources.columns import as_series, format_labels
from paribus.data.sources.dispatch import open_source
from paribus.data.sources.table import LoadedTable
from paribus.design.sample.passes import InMemoryRows, RowSource, StreamedRows, reduce_blocks
from paribus.design.sample.row_filter import RowFilter, Weighting, find_invalid_rows
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import check_unambiguous
from paribus.design.sample.specification import resolve_variable
from paribus.errors import DataError
from paribus.formatting.figures import theme
from paribus.formatting.numbers import format_count
from paribus.formula.node import Node
from paribus.messages import Argument
from paribus.numerics.accumulator import Accumulator
from paribus.reporting.plots.animation import add_animation
from paribus.reporting.plots.sampling import MAX_POINTS, hash_rows, update_reservoir
from paribus.reporting.plots.traces import build_hover_template, to_axis_values
from paribus.runtime import limits

_MAX_ANIMATED_POINTS = 20_000
_MAX_COLORS = 16
_MAX_DIAMETER = 44


def bubble(
    data: Any,
    x: str,
    y: str,
    size: str | None = None,
    color: str | None = None,
    label: str | None = None,
    frame: str | None = None,
    *,
    log_x: bool | None = None,
    title: str | None = None,
) -> go.Figure:
    """Plot two columns against each other, with further columns as size, color and animation frames.

    Parameters
    ----------
    data : data frame, dict or path
        Any data that `regress` accepts.
    x, y : str
        The columns on the axes.
    size : str, optional
        The column that sets the area of each bubble.
    color : str, optional
        A categorical column gets a legend, and a numeric one a color scale.
    label : str, optional
        The column that names each bubble in its hover text, and identifies it across frames.
    frame : str, optional
        The column whose values are the frames of an animation.
    log_x : bool, optional
        Whether the horizontal axis is logarithmic. By default it is if `x` is positive, its maximum is over 100 times
        its minimum, and its median is below a tenth of its maximum.
    title : str, optional
        Replaces the default title.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> figure = pb.plot.bubble(pb.example("gapminder"), "gdpPercap", "lifeExp", size="pop", frame="year")
    >>> len(figure.frames)
    12
    """
    source = open_source(data)
    arguments = {"x": x, "y": y, "size": size, "color": color, "label": label, "frame": frame}
    nodes = {
        role: resolve_variable(role, name, source)
        for role, name in arguments.items()
        if name is not None or role in ("x", "y")
    }
    table = source.open_table(node.value for node in nodes.values())
    check_unambiguous(source, table.metadata, (node for role, node in nodes.items() if role != "label"), ())
    row_filter = RowFilter(None, (), Weighting())
    row_source: RowSource = (
        InMemoryRows(*row_filter(table.chunk)) if isinstance(table, LoadedTable) else StreamedRows(table, row_filter)
    )
    columns, note = _sample_columns(row_source, nodes)
    names = {role: node.label for role, node in nodes.items()}

    x_values = to_axis_values(columns["x"])
    if log_x is None:
        is_positive = x_values.dtype.kind == "f" and x_values.min() > 0
        log_x = bool(
            is_positive and x_values.max() > 100 * x_values.min() and np.median(x_values) < x_values.max() / 10
        )
    elif log_x and not (x_values.dtype.kind == "f" and x_values.min() > 0):
        raise DataError(
            f"A log scale needs positive numbers, and {names['x']!r} has others.", t"Give {Argument('log_x', False)}."
        )
    if size is not None:
        note = f"A bubble's area shows {theme.truncate_label(names['size'], 90)}. {note}"
    builder = _TraceBuilder(columns, names)
    figure = theme.create_figure(
        f"{theme.truncate_label(names['y'], 55)} against {theme.truncate_label(names['x'], 55)}",
        names["x"] + " (log scale)" * log_x,
        names["y"],
        note,
        xaxis=theme.LOG_AXIS if log_x else {},
        legend_title_text=theme.escape_label(names.get("color", ""), 24),
        plot_height=max(
            340, 60 + 19 * theme.count_lines(*(theme.escape_label(name, 24, 2) for name in builder.groups))
        ),
    )
    theme.set_title(figure, title)
    if builder.color_values is not None:
        colorbar_title = {"text": theme.escape_label(names["color"], 16)}
        bounds = {"cmin": builder.color_values.min(), "cmax": builder.color_values.max()}
        figure.update_coloraxes(
            colorscale=theme.COLOR_SCALE, colorbar={"title": colorbar_title, "thickness": 14}, **bounds
        )
    if frame is None:
        return figure.add_traces(builder.build_traces(np.ones(len(x_values), bool)))
    times, row_labels = _sort_labels(columns["frame"]), format_labels(columns["frame"])
    if len(times) > limits.MAX_ANIMATION_FRAMES:
        raise DataError(
            f"{names['frame']!r} has over {limits.MAX_ANIMATION_FRAMES} values, too many for a frame each.",
            "Round it, such as to years.",
        )
    frames = {time: builder.build_traces((row_labels == time).to_numpy()) for time in times}
    return add_animation(figure, frames, names["frame"], x_values, builder.y)


def _sample_columns(row_source: RowSource, nodes: Mapping[str, Node]) -> tuple[dict[str, pl.Series], str]:
    """Return the columns of the rows to plot, by role, and a note on the rows that are not plotted."""
    sums = reduce_blocks(row_source, partial(_accumulate_block, nodes), 4, 0)
    if not (complete_count := sums.get("complete", 0)):
        raise DataError("No row has a value in all of these columns.", "Omit the column with the most missing values.")
    rows, template = sums["points"].to_rows()[0], "A random {:,} of {:,} rows are shown."
    if len(rows) < complete_count and (by_label := sums.get("by_label")):
        # An animation must show the same bubbles in each frame. The label with the highest key may be incomplete.
        complete_labels = by_label.frame.filter(pl.col("key") < pl.col("key").max())
        if complete_labels["key"].n_unique() >= 20:
            rows = replace(by_label, frame=complete_labels).to_rows()[0]
            template = "The bubbles are a random sample of the labels, with {:,} of {:,} rows."
    notes = [template.format(len(rows), complete_count)] if len(rows) < complete_count else []
    if dropped_count := sums["rows"] - complete_count:
        notes.append(f"Dropped: {format_count(dropped_count, 'row')} with a missing or infinite value.")
    return {role: as_series(rows.evaluate(node)) for role, node in nodes.items()}, " ".join(notes)


def _accumulate_block(nodes: Mapping[str, Node], rows: RowView, sums: Accumulator) -> None:
    required = tuple(node for role, node in nodes.items() if role != "label")
    if masks := [mask for mask in find_invalid_rows(rows, required) if mask is not None]:
        rows = rows.filter(~np.logical_or.reduce(masks))
    if not len(rows):
        return
    if "size" in nodes and (smallest := rows.evaluate_numeric(nodes["size"]).min()) < 0:
        raise DataError(
            f"An area cannot be negative, but {nodes['size'].label!r} has {smallest:g}.",
            t"Give it as {Argument('color')}.",
        )
    sums.add("complete", len(rows))
    capacity = _MAX_ANIMATED_POINTS if "frame" in nodes else MAX_POINTS
    values = rows.evaluate_numeric(nodes["x"]) + rows.evaluate_numeric(nodes["y"])
    update_reservoir(sums, "points", rows, hash_rows(rows, values), capacity)
    if "frame" in nodes and "label" in nodes:
        update_reservoir(sums, "by_label", rows, as_series(rows.evaluate(nodes["label"])).hash().to_numpy(), capacity)


def _sort_labels(values: pl.Series) -> list[str]:
    """Return the labels of the distinct values, in their declared order or else sorted."""
    distinct = values.unique()
    return format_labels((distinct.cast(pl.String) if values.dtype == pl.Categorical else distinct).sort()).to_list()


class _TraceBuilder:
    """Builds the traces of each frame. Size and color scales come from all rows, so they are equal in every frame."""

    def __init__(self, columns: Mapping[str, pl.Series], names: Mapping[str, str]) -> None:
        self.x, self.y = to_axis_values(columns["x"]), to_axis_values(columns["y"])
        n = len(self.x)
        self.areas = columns["size"].to_physical().cast(pl.Float64).to_numpy() if "size" in columns else None
        self.color_values, self.groups, self.has_pooled_group = None, {"": np.ones(n, bool)}, False
        if (colors := columns.get("color")) is not None:
            if colors.dtype.is_numeric() and colors.n_unique() > 2:
                self.color_values = colors.cast(pl.Float64).to_numpy()
            else:
                self.groups, self.has_pooled_group = _group_by_color(colors), colors.n_unique() > _MAX_COLORS
        points_per_frame = n / columns["frame"].n_unique() if "frame" in columns else n
        self.max_diameter = _MAX_DIAMETER * min(1.0, (200 / points_per_frame) ** 0.5)
        if self.areas is not None and 20 * np.median(self.areas) < self.areas.max():
            self.max_diameter *= 2  # With such skewed areas, most bubbles would be too small to see.
        self.labels = None
        if "label" in columns:
            labels = format_labels(columns["label"]).fill_null("")
            self.labels = np.array([theme.escape_label(label, 60) for label in labels], object)
        self.is_animated = "frame" in columns
        fields = {"x": "x", "y": "y", "size": "marker.size", "color": "marker.color"}
        lines = {
            names[role]: field + ("" if role in ("x", "y") and columns[role].dtype.is_temporal() else ":,.7~r")
            for role, field in fields.items()
            if role in names and (role != "color" or self.color_values is not None)
        }
        self.template = build_hover_template(*lines.items(), show_name=self.labels is not None)

    def build_traces(self, mask: np.ndarray) -> list[go.Scatter]:
        return [
            self._build_trace(i, name, mask & group_mask) for i, (name, group_mask) in enumerate(self.groups.items())
        ]

    def _build_trace(self, i: int, name: str, mask: np.ndarray) -> go.Scatter:
        indices = np.flatnonzero(mask)
        marker: dict[str, Any] = {"color": theme.get_color(i), "symbol": theme.get_marker_symbol(i), "size": 8}
        is_pooled = self.has_pooled_group and i == len(self.groups) - 1
        if is_pooled:
            marker |= {"color": "#BBBBBB", "symbol": "circle"}
        if self.areas is not None:
            indices = indices[np.argsort(-self.areas[indices], kind="stable")]  # Smaller bubbles are drawn on top.
            scale = 2 * (self.areas.max() or 1) / self.max_diameter**2
            marker |= {"size": self.areas[indices], "sizemode": "area", "sizeref": scale, "sizemin": 2}
        if self.color_values is not None:
            marker |= {"color": self.color_values[indices], "coloraxis": "coloraxis"}
        labels = None if self.labels is None else self.labels[indices]
        has_unique_ids = self.is_animated and labels is not None and len(set(labels)) == len(indices)
        # A trace with no points would disappear from the legend.
        x, y = (self.x[indices], self.y[indices]) if len(indices) else ([None], [None])
        return go.Scatter(
            x=x,
            y=y,
            text=labels,
            ids=labels if has_unique_ids and len(indices) else None,
            name=theme.escape_label(name, 24, 2),
            mode="markers",
            marker={**marker, "opacity": 0.7, "line": {"color": "white", "width": 0.7}},
            hovertemplate=self.template.replace("<extra>", f"<extra>{theme.escape_label(name, 24)}"),
            showlegend=bool(name),
            zorder=-is_pooled,
        )


def _group_by_color(colors: pl.Series) -> dict[str, np.ndarray]:
    """Return a row mask for each category. Above `_MAX_COLORS` categories, the rarest share one entry."""
    row_labels, names = format_labels(colors).alias("name"), _sort_labels(colors)
    if len(names) <= _MAX_COLORS:
        return {name: (row_labels == name).to_numpy() for name in names}
    counts = dict(row_labels.value_counts().rows())
    frequent_names = set(sorted(names, key=lambda name: -counts[name])[: _MAX_COLORS - 1])
    groups = {name: (row_labels == name).to_numpy() for name in names if name in frequent_names}
    return groups | {
        f"({len(names) - len(frequent_names):,} others)": ~row_labels.is_in(list(frequent_names)).to_numpy()
    }
