"""Plots of the residuals of a fit."""

import numpy as np
import plotly.graph_objects as go
from scipy.special import ndtri

from paribus.errors import EstimationError, FormulaError
from paribus.formatting.figures.theme import BLUE, INK, ORANGE, create_figure, get_color, set_title, truncate_label
from paribus.formatting.numbers import format_significant
from paribus.messages import Argument, Call
from paribus.models.coefficients import compute_critical_value
from paribus.models.estimator import Operation
from paribus.models.result import FitResult
from paribus.reporting.plots.plot_data import (
    OUTLIER_COUNT,
    PlotData,
    collect_plot_data,
    standardize_residuals,
    validate_fit,
)
from paribus.reporting.plots.traces import REFERENCE_LINE, build_band, build_hover_template, build_scatter


def residuals(fit: FitResult, *, label: str | None = None, title: str | None = None) -> go.Figure:
    """Plot residuals against fitted values, with their mean in bins.

    A curve suggests a wrong functional form, and a changing spread suggests heteroskedasticity.

    Parameters
    ----------
    fit : Fit
        The model.
    label : str, optional
        A column that names the points in their hover text.
    title : str, optional
        Replaces the default title.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> fit = pb.regress("Murder ~ Assault", pb.example("usarrests"))
    >>> pb.plot.residuals(fit, label="State").data[0].text[0]
    'Alabama'
    """
    return set_title(plot_residuals(collect_plot_data(fit, label)), title)


def qq(fit: FitResult, *, label: str | None = None, title: str | None = None) -> go.Figure:
    """Plot the quantiles of the standardized residuals against those of a standard normal distribution.

    Parameters
    ----------
    fit : Fit
        The model.
    label : str, optional
        A column that names the points in their hover text.
    title : str, optional
        Replaces the default title.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> fit = pb.regress("Murder ~ Assault", pb.example("usarrests"))
    >>> pb.plot.qq(fit, label="State").data[0].text[-1]
    'Georgia'
    """
    return set_title(plot_normal_quantiles(collect_plot_data(fit, label)), title)


def added_variable(
    fit: FitResult, term: str, *, label: str | None = None, level: float = 0.95, title: str | None = None
) -> go.Figure:
    """Plot the outcome against one term, both residualized on the other terms. The slope is the coefficient.

    Parameters
    ----------
    fit : Fit
        The model.
    term : str
        The name of a coefficient.
    label : str, optional
        A column that names the points in their hover text.
    level : float, default 0.95
        Confidence level of the band.
    title : str, optional
        Replaces the default title.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> fit = pb.regress("wage ~ educ + exper", pb.example("wages"))
    >>> pb.plot.added_variable(fit, "educ").layout.title.text
    'Added-variable plot of educ'
    """
    if not isinstance(term, str):
        raise FormulaError(t"{Argument('term')} takes a name, not a {type(term).__name__}.", "Name a coefficient.")
    if term in validate_fit(fit).omitted:
        raise EstimationError(f"{term!r} was omitted ({fit.omitted[term]}), so it has no slope.", "Plot another term.")
    fit.coef[term]  # Raise for an unknown name before any row is read.
    return set_title(plot_added_variable(collect_plot_data(fit, label), term, level), title)


def plot_residuals(data: PlotData) -> go.Figure:
    result, points, outliers = data.result, data.points, data.outliers
    _check_residual_variance(result)
    titles = (f"fitted {truncate_label(result.outcome, 90)}", "residual")
    note = f"{data.note} The line joins the means of all residuals, in bins. It should stay near zero."
    if data.is_sampled:
        note += f" Rings mark the {OUTLIER_COUNT} largest residuals of all."
    figure = create_figure("Residuals against fitted values", *titles, note)
    figure.add_trace(build_scatter(points, points.fitted, points.residuals, titles, color=BLUE))
    if data.is_sampled:
        marker = {"color": INK, "symbol": "circle-open", "line": {"width": 1}, "size": 7}
        figure.add_trace(build_scatter(outliers, outliers.fitted, outliers.residuals, titles, **marker))
    _, mean_fitted, mean_residuals = data.trend.compute_means(int(np.clip(result.n**0.5 / 2, 3, 40)))
    figure.add_scatter(
        x=mean_fitted,
        y=mean_residuals,
        mode="lines+markers",
        line={"color": ORANGE, "width": 2.5},
        hovertemplate=build_hover_template((titles[0], "x:,.4~r"), ("mean residual", "y:,.4~r"), show_name=False),
        showlegend=False,
    )
    return figure.add_hline(0, line=REFERENCE_LINE)


def plot_normal_quantiles(data: PlotData) -> go.Figure:
    result, block = data.result, data.points.block
    if not result.method.is_least_squares:
        result.method.require(Operation.RESIDUAL_DIAGNOSTICS, "A normal Q-Q plot")
    _check_residual_variance(result)
    note = f"Normal residuals would follow the dashed line. {_describe_transformation(result)}"
    if data.is_sampled or block.counts is not None:
        counts, _, values = data.distribution.compute_means()
        names, note = None, f"All {result.n:,} residuals are used, in {len(counts):,} bins. {note}"
    else:
        values = standardize_residuals(block, result.root_mse)
        order = np.argsort(values)
        counts, values, names = np.ones(len(order)), values[order], [data.points.names[index] for index in order]
    quantiles = ndtri((counts.cumsum() - counts / 2) / counts.sum())
    x_title = "quantile of a standard normal"
    y_title = "√weight × " * (result.solution.sample.weighting.weights is not None) + "residual / residual std. error"
    figure = create_figure("Normal Q-Q plot of the residuals", x_title, y_title, note, showlegend=False)
    figure.add_scatter(
        x=quantiles,
        y=values,
        text=names,
        mode="markers",
        marker={"color": BLUE, "opacity": 0.7},
        hovertemplate=build_hover_template((x_title, "x:.3f"), (y_title, "y:.3f"), show_name=any(names or ())),
    )
    # The mean squared residual is df_resid / n times the estimated error variance.
    endpoints, slope = quantiles[[0, -1]], (result.df_resid / result.n) ** 0.5
    return figure.add_scatter(x=endpoints, y=slope * endpoints, mode="lines", line=REFERENCE_LINE, hoverinfo="skip")


def plot_added_variable(data: PlotData, term: str, level: float = 0.95) -> go.Figure:
    result, points = data.result, data.points
    result.method.require(Operation.ADDED_VARIABLE_PLOT, t"{Call('added_variable')}")
    slope, se, index = result.coef[term], result.se[term], result.terms.index(term)
    # The coefficient is this contrast of Q'Wy, so the same combination of Q's columns is the residualized term.
    contrast = result.solution.r_inverse[index]
    x = contrast @ points.block.compute_orthonormal_columns() / (contrast @ contrast)
    x_title, y_title = (f"{truncate_label(name, 80)}, net of the other terms" for name in (term, result.outcome))
    note = f"The slope is the coefficient, {format_significant(slope)} (standard error {format_significant(se)})."
    note += f" {data.note} {_describe_transformation(result)}"
    figure = create_figure(
        f"Added-variable plot of {truncate_label(term, 90)}", x_title, y_title, note, showlegend=False
    )
    figure.add_trace(build_scatter(points, x, points.block.residuals + slope * x, (x_title, y_title), color=BLUE))
    grid = np.array([min(x.min(), 0), 0, max(x.max(), 0)])
    df = np.broadcast_to(result.term_df, len(result.terms))[index]
    margins = np.abs(grid) * se * compute_critical_value(level, df)
    figure.add_trace(build_band(grid, slope * grid - margins, slope * grid + margins, get_color(1, 0.2)))
    return figure.add_scatter(x=grid, y=slope * grid, mode="lines", line={"color": ORANGE}, hoverinfo="skip")


def _check_residual_variance(result: FitResult) -> None:
    if not result.solution.rss > 0 or not result.df_resid:
        raise EstimationError("The model fits the data exactly, so it has no residuals to plot.", "Check its terms.")


def _describe_transformation(result: FitResult) -> str:
    if result.method.dependent_groups is None:
        return ""
    return "The observations are quasi-demeaned: a fraction of each group's mean is subtracted."
