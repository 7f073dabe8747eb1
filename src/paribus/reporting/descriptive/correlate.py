"""Correlations between variables, with their tests."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
lazy import plotly.graph_objects as go
lazy from scipy import special

from paribus.arrays import Floats, Integers
from paribus.errors import FormulaError
from paribus.formatting.lists import format_list
from paribus.formatting.table import Cell, NumericCell, Row, TableLayout
from paribus.messages import Argument, Call
from paribus.numerics.correlation import compute_pearson, compute_spearman
from paribus.reporting.descriptive.export import DescriptiveTable, validate_digits
from paribus.reporting.descriptive.variables import Columns, Variable, load_dataset, select_numeric_variables
from paribus.runtime import limits
from paribus.runtime.threads import map_parallel, numerical_context
lazy from paribus.reporting.plots.correlation_plot import plot_correlations

_METHODS = {"pearson": compute_pearson, "spearman": compute_spearman}
_STAR_THRESHOLDS = (0.05, 0.01, 0.001)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Correlations(DescriptiveTable):
    """The table that `correlate` returns. It prints and exports as a table of models does.

    `tidy()` has `x`, `y`, `estimate`, `p_value` and `n`, with one row for each pair.

    Attributes
    ----------
    method : {"pearson", "spearman"}
    dropped : mapping of str to int
        The number of rows dropped for a missing or zero weight.
    """

    method: str
    dropped: Mapping[str, int]
    _labels: Sequence[str]
    _sample_notes: Sequence[str]

    def plot(self, *, title: str | None = None) -> go.Figure:
        """Plot the lower triangle as a heat map.

        Parameters
        ----------
        title : str, optional
            Replaces the default title.
        """
        title = f"{self.method.title()} correlations" if title is None else title
        return plot_correlations(self.tidy(), self._labels, title, " ".join(self._sample_notes))


def correlate(
    data: Any,
    columns: Columns = None,
    *,
    method: str = "pearson",
    weights: str | None = None,
    stars: bool = True,
    digits: int = 2,
    title: str = "",
) -> Correlations:
    """Tabulate the correlation of each pair of variables, on the rows where both are finite.

    Parameters
    ----------
    data : data frame, dict or path
        Any data that `regress` accepts. A Stata or SPSS file's variable labels are printed.
    columns : iterable of str, optional
        The variables, by default every numeric and Boolean column but `weights`.
    method : {"pearson", "spearman"}, default "pearson"
        Whether to correlate the values or their ranks.
    weights : str, optional
        The column of weights.
    stars : bool, default True
        Whether to mark p-values below 0.05, 0.01 and 0.001.
    digits : int, default 2
        The number of decimals.
    title : str, optional
        The caption.

    Returns
    -------
    Correlations

    Examples
    --------
    >>> result = pb.correlate(pb.example("wages"), ["wage", "educ", "exper"])
    >>> result.tidy()["estimate"].round(2).to_list()
    [0.41, 0.11, -0.3]
    >>> figure = result.plot()
    """
    if not isinstance(method, str) or (method := method.lower()) not in _METHODS:
        raise FormulaError(t"{Argument('method', method)} is not valid.", "Choose 'pearson' or 'spearman'.")
    validate_digits(digits)
    dataset = load_dataset(Call("correlate"), data, columns, weights=weights)
    variables, skipped = select_numeric_variables(dataset, columns is not None, limits.MAX_CORRELATED_COLUMNS)
    with numerical_context():
        estimates, counts = _METHODS[method](map_parallel(Variable.to_floats, variables), dataset.weights)
        df = np.where(counts > 2, counts - 2, np.nan)
        p_values = 2 * special.stdtr(df, -np.abs(estimates) * np.sqrt(df / ((1 - estimates) * (1 + estimates))))
    names, labels = pl.Series([variable.name for variable in variables]), [variable.label for variable in variables]
    pairs = np.triu_indices(len(variables), 1)
    statistics = {"estimate": estimates[pairs], "p_value": p_values[pairs], "n": counts[pairs]}
    frame = pl.DataFrame({"x": names.gather(pairs[0]), "y": names.gather(pairs[1]), **statistics})

    sample_notes = [_describe_counts(counts[pairs], dataset.row_count), *dataset.describe_sample()]
    notes = [f"{method.title()} correlations.", *sample_notes]
    if stars:
        notes.append(", ".join(f"{'*' * i} p < {level:g}" for i, level in enumerate(_STAR_THRESHOLDS, 1)) + ".")
    if np.isnan(estimates).any():
        notes.append("n/a: a variable is constant on the rows of the pair, or there are fewer than two.")
    if skipped:
        notes.append(f"Not numeric, and omitted: {format_list(skipped)}.")
    header = Row("", [f"({index})" for index in range(1, len(labels) + 1)])
    rows = _build_rows(labels, estimates, p_values if stars else np.ones_like(p_values), digits)
    layout = TableLayout(header, [rows], ["left", *["center"] * len(labels)], str(title), notes, is_framed=True)
    return Correlations.create(
        layout, frame, dataset, method=method, dropped=dataset.dropped, _labels=labels, _sample_notes=sample_notes
    )


def _describe_counts(counts: Integers, row_count: int) -> str:
    low, high = counts.min(), counts.max()
    if low == row_count:
        return f"Observations: {row_count:,}."
    text = f"{low:,}" if low == high else f"{low:,} to {high:,}"
    return f"Observations: {text} of {row_count:,}; each pair uses the rows where both values are finite."


def _build_rows(labels: Sequence[str], estimates: Floats, p_values: Floats, digits: int) -> list[Row]:
    """Return the lower triangle, with its diagonal."""

    def make_cell(estimate: float, p_value: float) -> Cell:
        suffix = "*" * sum(p_value < threshold for threshold in _STAR_THRESHOLDS)
        return "n/a" if math.isnan(estimate) else NumericCell(estimate, f"{estimate:z.{digits}f}", suffix=suffix)

    rows = []
    for index, label in enumerate(labels):
        cells = list(map(make_cell, estimates[index, :index].tolist(), p_values[index, :index].tolist()))
        cells.append("n/a" if math.isnan(estimates[index, index]) else NumericCell(1.0, "1"))
        rows.append(Row(f"({index + 1}) {label}", cells + [""] * (len(labels) - len(cells))))
    return rows
