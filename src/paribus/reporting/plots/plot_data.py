"""One pass over the observations of a fit, which collects what all its plots need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from paribus.arrays import Floats
from paribus.covariance.score_model import ResidualBlock
from paribus.data.sources.columns import format_labels
from paribus.design.matrix.design import Design
from paribus.design.sample.passes import InMemoryRows
from paribus.design.sample.row_view import RowView
from paribus.design.sample.specification import resolve_variable
from paribus.errors import FormulaError
from paribus.formatting.figures.theme import escape_label
from paribus.messages import Call
from paribus.models.panel.collapsed import GroupSample
from paribus.models.result import FitResult, check_has_rows
from paribus.models.solution import RowFunction
from paribus.models.statistics import FitStatistics
from paribus.numerics.accumulator import Accumulator
from paribus.reporting.plots.sampling import MAX_POINTS, Bins, RowReservoir, bin_values, hash_rows, update_reservoir

OUTLIER_COUNT = 30


@dataclass(frozen=True, eq=False)
class Points:
    """A subset of the observations, with the escaped `names` that their hover text shows."""

    block: ResidualBlock
    names: list[str]
    fitted: Floats
    residuals: Floats

    @property
    def marker_sizes(self) -> Floats | float:
        """Diameters that make the markers' areas proportional to the weights."""
        size, weights = 7.0 if len(self.names) <= 1_000 else 5.0, self.block.observation_weights
        return size if weights is None else (size * np.sqrt(weights / weights.mean())).clip(2, 40).round(1)


@dataclass(frozen=True, eq=False)
class PlotData:
    """The points to draw, and summaries of all observations.

    Attributes
    ----------
    points : Points
        Every observation, or a random sample if there are more than `MAX_POINTS`.
    outliers : Points
        The observations with the largest absolute residuals.
    trend : Bins
        Residuals in bins of the fitted values.
    distribution : Bins
        Standardized residuals in bins of their arcsinh, which keeps the central bins narrow despite heavy tails.
    column_means : ndarray of shape (width,)
        The means of the untransformed design columns.
    mean_fitted : float
        The mean of the fitted values.
    """

    result: FitResult
    points: Points
    outliers: Points
    trend: Bins
    distribution: Bins
    column_means: Floats
    mean_fitted: float

    @property
    def is_sampled(self) -> bool:
        return len(self.points.names) < self.result.solution.sample.statistics.row_count

    @property
    def note(self) -> str:
        """Sentences on what the points represent."""
        sample, sentences = self.result.solution.sample, []
        if self.is_sampled:
            sentences.append(f"A random {len(self.points.names):,} of {sample.statistics.row_count:,} rows are shown.")
        if sample.input_sample is not sample:
            sentences.append("Each point is a group's mean.")
        if self.points.block.observation_weights is not None:
            sentences.append("Larger points have larger weights.")
        return " ".join(sentences)


def validate_fit(fit: Any, *, needs_rows: bool = True) -> FitResult:
    if needs_rows:
        check_has_rows("This plot", fit)
    if not isinstance(fit, FitStatistics):
        raise FormulaError(
            f"This plot takes a fit, not a {type(fit).__name__}.", t"Give the result of {Call('regress')}."
        )
    return cast(FitResult, fit)


def validate_fits(fits: Any, *, needs_rows: bool = True) -> list[FitResult]:
    """Return one fit, or those of a sequence or a mapping, as a list that is not empty."""
    fits = list(fits.values()) if isinstance(fits, Mapping) else fits
    items = fits if isinstance(fits, Sequence) and not isinstance(fits, str) else [fits]
    results = [validate_fit(fit, needs_rows=needs_rows) for fit in items]
    if not results:
        raise FormulaError("There are no fits to plot.", "Give at least one.")
    return results


def collect_plot_data(result: FitResult, label: str | None = None) -> PlotData:
    """Read the observations of `result` once. `label` is a column that names the points."""
    solution = validate_fit(result).solution
    if label is not None:
        node = resolve_variable("label", label, solution.sample.source)
        solution, label = replace(solution, sample=solution.sample.attach_columns([node], complete=False)), node.value
    sample, row_function = solution.sample, result.method.make_row_function(solution)
    sums = solution.reduce_blocks(partial(_accumulate_block, solution.design, result.root_mse, row_function))

    def build_points(reservoir: RowReservoir) -> Points:
        rows, indices = reservoir.to_rows()
        if isinstance(sample.row_source, InMemoryRows):
            rows = RowView(sample.row_source.rows.chunk, indices)
        if label is not None:
            names = format_labels(rows.get_column(label)).fill_null("").to_list()
        elif isinstance(sample, GroupSample):
            grouping = sample.panel.grouping
            names = [f"{grouping.name} {name}" for name in format_labels(grouping.get_level_names().gather(indices))]
        else:
            names = [f"data row {index + 1:,}" if sample.in_memory else "" for index in indices.tolist()]
        block = ResidualBlock(solution.operator, rows)
        values = row_function(block)
        return Points(block, [escape_label(name, 60) for name in names], values["fitted"], values["residual"])

    total_weight, fitted_sum, _ = sums["trend"].sums.sum(axis=1)
    points, outliers = build_points(sums["points"]), build_points(sums["outliers"])
    column_means, mean_fitted = sums["columns"][0] / total_weight, fitted_sum / total_weight
    return PlotData(result, points, outliers, sums["trend"], sums["distribution"], column_means, mean_fitted)


def standardize_residuals(block: ResidualBlock, root_mse: float) -> Floats:
    """Divide each residual by the standard deviation of the error term at its observation's weight."""
    scaled = block.residuals / (root_mse if root_mse > 0 else 1.0)
    if block.weights is None:
        return scaled
    return scaled * np.sqrt(block.weights if block.counts is None else block.weights / block.counts)


def _accumulate_block(
    design: Design, root_mse: float, row_function: RowFunction, block: ResidualBlock, sums: Accumulator
) -> None:
    rows, values, standardized = block.rows, row_function(block), standardize_residuals(block, root_mse)
    update_reservoir(sums, "points", rows, hash_rows(rows, block.evaluate_outcome()), MAX_POINTS)
    update_reservoir(sums, "outliers", rows, -np.abs(values["residual"]), OUTLIER_COUNT)
    sums.add("trend", bin_values(values["fitted"], values["residual"], block.observation_weights))
    sums.add("distribution", bin_values(np.arcsinh(standardized), standardized, block.counts))
    columns = design.build_matrix(rows, raw=True, only=design.terms)
    sums.add_by_level("columns", np.zeros(len(rows), np.int32), 1, columns, block.observation_weights)
