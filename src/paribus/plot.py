"""Plotly figures of data and fits. Each call returns a `plotly.graph_objects.Figure`."""

from paribus.reporting.plots.bubble_chart import bubble
from paribus.reporting.plots.coefficient_plot import coefficients
from paribus.reporting.plots.event_study_plot import event_study
from paribus.reporting.plots.export import save
from paribus.reporting.plots.model_plots import lines, plane
from paribus.reporting.plots.residual_plots import added_variable, qq, residuals
from paribus.reporting.plots.scatterplot_matrix import pairs
from paribus.reporting.plots.specification_curve import specification_curve

__all__ = [
    "added_variable",
    "bubble",
    "coefficients",
    "event_study",
    "lines",
    "pairs",
    "plane",
    "qq",
    "residuals",
    "save",
    "specification_curve",
]
