"""Figures of how well fitted means match and rank the outcomes."""

import plotly.graph_objects as go
import polars as pl

from paribus.formatting.figures.theme import BLUE, GREY, create_figure


def plot_calibration(groups: pl.DataFrame, outcome: str, title: str | None) -> go.Figure:
    """Plot the columns `observed` against `fitted`."""
    note = "Each point is a group of observations with similar fitted values. A well calibrated model follows the line."
    figure = create_figure(title or "Calibration", f"Mean fitted {outcome}", f"Mean observed {outcome}", note)
    fitted, observed = groups["fitted"].to_numpy(), groups["observed"].to_numpy()
    _add_diagonal(figure, min(fitted.min(), observed.min()), max(fitted.max(), observed.max()))
    return figure.add_scatter(x=fitted, y=observed, mode="markers", marker={"color": BLUE, "size": 9}, name="Groups")


def plot_roc(roc: pl.DataFrame, auc: float, title: str | None) -> go.Figure:
    note = f"The area under the curve is {auc:.3f}. The diagonal, with an area of 0.5, is that of a random guess."
    figure = create_figure(title or "ROC curve", "False positive rate", "True positive rate", note)
    _add_diagonal(figure, 0, 1)
    x, y = roc["false_positive_rate"].to_numpy(), roc["true_positive_rate"].to_numpy()
    return figure.add_scatter(x=x, y=y, mode="lines", line={"color": BLUE}, name="Model")


def _add_diagonal(figure: go.Figure, low: float, high: float) -> None:
    figure.add_scatter(
        x=[low, high], y=[low, high], mode="lines", line={"color": GREY, "dash": "dash"}, hoverinfo="skip"
    )
    figure.update_layout(showlegend=False)
