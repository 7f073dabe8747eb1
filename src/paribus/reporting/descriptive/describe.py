"""Descriptive statistics of variables, by group, with a balance test for two groups."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
lazy from scipy import special

from paribus.data.sources.columns import format_labels
from paribus.errors import DataError
from paribus.formatting.numbers import format_count
from paribus.formatting.table import Cell, CountCell, NumericCell, Row, TableLayout, make_numeric_cell
from paribus.messages import Argument, Call
from paribus.numerics.moments import Moments, compute_level_moments, compute_moments
from paribus.reporting.descriptive.export import DescriptiveTable, validate_digits
from paribus.reporting.descriptive.variables import Columns, Dataset, Variable, load_dataset
from paribus.runtime import limits
from paribus.runtime.threads import map_parallel, numerical_context

# Unless it is named, text with more levels than this is taken for an identifier.
_MAX_DEFAULT_LEVELS = 30
_STATISTICS = ("mean", "sd", "min", "median", "max")
_SCHEMA: dict[str, Any] = {
    "variable": pl.String,
    **dict.fromkeys(("n", "missing"), pl.Int64),
    **dict.fromkeys(_STATISTICS, pl.Float64),
}
_DIFFERENCE_SCHEMA: dict[str, Any] = {
    "variable": pl.String,
    **dict.fromkeys(("estimate", "std_error", "p_value", "standardized_difference"), pl.Float64),
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DescriptiveStatistics(DescriptiveTable):
    """The table that `describe` returns. It prints and exports as a table of models does.

    `tidy()` has `variable`, the `by` column, `n`, `missing`, `mean`, `sd`, `min`, `median` and `max`.

    Attributes
    ----------
    dropped : mapping of str to int
        The number of rows dropped for a missing group, a missing weight or a zero weight.
    """

    dropped: Mapping[str, int]
    _differences: pl.DataFrame | None

    @property
    def differences(self) -> pl.DataFrame:
        """The balance test of two groups: the mean of the second minus that of the first.

        The columns are `variable`, `estimate`, its HC2 `std_error`, `p_value` and `standardized_difference`.
        """
        if self._differences is None:
            raise DataError("A balance test needs exactly two groups.", t"Give {Argument('by')} a two-level column.")
        return self._differences.clone()

    @property
    def has_differences(self) -> bool:
        """Whether there are exactly two groups."""
        return self._differences is not None


@dataclass(frozen=True)
class _Summary:
    """The statistics in each group of a numeric variable, or of a level's indicator if `is_share`."""

    name: str
    label: str
    moments: Sequence[Moments]
    is_share: bool = False


def describe(
    data: Any,
    columns: Columns = None,
    *,
    by: str | None = None,
    weights: str | None = None,
    digits: int = 3,
    title: str = "",
) -> DescriptiveStatistics:
    """Tabulate each variable's count, mean, standard deviation, median and range, and the shares of a factor's levels.

    Parameters
    ----------
    data : data frame, dict or path
        Any data that `regress` accepts. A Stata or SPSS file's variable labels are printed.
    columns : str or iterable of str, optional
        The variables, by default all but `by` and `weights`. ``"factor(name)"`` treats numbers as levels.
    by : str, optional
        The column that defines groups. Two groups also get a balance test, in `differences`.
    weights : str, optional
        The column of sampling or precision weights.
    digits : int, default 3
        The number of significant digits.
    title : str, optional
        The caption.

    Returns
    -------
    DescriptiveStatistics

    Examples
    --------
    >>> result = pb.describe(pb.example("wages"), ["wage", "educ"], by="female")
    >>> result.tidy()["n"].to_list()
    [274, 252, 274, 252]
    >>> result.differences["estimate"].round(2).to_list()
    [-2.51, -0.47]
    >>> result.save("balance.docx")
    """
    validate_digits(digits)
    dataset = load_dataset(Call("describe"), data, columns, group=by, weights=weights)
    group_values, group_labels, group_rows = _split_groups(dataset)
    group_weights = [None if dataset.weights is None else dataset.weights[rows] for rows in group_rows]
    max_levels = _MAX_DEFAULT_LEVELS if columns is None else limits.MAX_DESCRIBED_LEVELS
    with numerical_context():
        results = map_parallel(
            lambda variable: _summarize_variable(variable, group_rows, group_weights, max_levels), dataset.variables
        )
    summaries = [summary for variable_summaries, _ in results for summary in variable_summaries]
    sizes = [dataset.row_count if isinstance(rows, slice) else len(rows) for rows in group_rows]
    records = [
        (summary.name, moments.n, size - moments.n, *(getattr(moments, name) for name in _STATISTICS))
        for summary in summaries
        for moments, size in zip(summary.moments, sizes)
    ]
    frame = pl.DataFrame(records, _SCHEMA, orient="row").fill_nan(None)
    if dataset.group is not None:
        name = dataset.group.name + "_group" * (dataset.group.name in _SCHEMA)
        frame.insert_column(1, pl.concat([group_values] * len(summaries)).alias(name))

    notes = [note for _, note in results if note]
    if any(summary.is_share for summary in summaries):
        notes.insert(0, "The mean of a level is its share of the observations.")
    header, sections = _build_statistic_rows(summaries, dataset.group, group_labels, sizes, digits)
    differences = None
    if dataset.group is not None and len(sizes) == 2:
        compared = [summary for summary in summaries if any(math.isfinite(item.mean) for item in summary.moments)]
        tests = [(summary.name, *_test_difference(*summary.moments)) for summary in compared]
        differences = pl.DataFrame(tests, _DIFFERENCE_SCHEMA, orient="row")
        sections += _build_difference_rows(compared, differences, len(header.cells), digits)
        notes.append(
            f"Differences in means are {dataset.group.label} = {group_labels[1]} minus {group_labels[0]}, with "
            "heteroskedasticity-robust (HC2) standard errors. Std. diff. is the standardized difference."
        )
    alignments = ["left"] * (1 if dataset.group is None else 2)
    alignments += ["center"] * (len(header.cells) + 1 - len(alignments))
    layout = TableLayout(header, sections, alignments, str(title), notes + dataset.describe_sample(), is_framed=True)
    return DescriptiveStatistics.create(layout, frame, dataset, dropped=dataset.dropped, _differences=differences)


def _split_groups(dataset: Dataset) -> tuple[pl.Series, list[str], list[Any]]:
    """Return the value, the label and the row indices of each group."""
    if dataset.group is None:
        return pl.Series(), [""], [slice(None)]
    if (levels := dataset.group.find_levels(limits.MAX_DESCRIBED_LEVELS)) is None:
        raise DataError(
            f"{dataset.group.name!r} has over {limits.MAX_DESCRIBED_LEVELS:,} values, too many for a group each.",
            t"Give {Argument('by')} a column with fewer.",
        )
    rows = np.split(np.argsort(levels.codes, kind="stable"), np.cumsum(np.bincount(levels.codes))[:-1])
    return levels.values, dataset.group.format_levels(levels), rows


def _summarize_variable(
    variable: Variable, group_rows: Sequence[Any], group_weights: Sequence[Any], max_levels: int
) -> tuple[list[_Summary], str]:
    """Return the summaries of `variable`, and a note on what they omit."""
    name, label, groups = variable.name, variable.label, list(zip(group_rows, group_weights))
    if variable.kind == "number":
        values = variable.to_floats()
        moments = [compute_moments(values[rows], weights) for rows, weights in groups]
        count = int(np.count_nonzero(np.isinf(values)))
        note = f"{label} has {format_count(count, 'infinite value')}, counted as missing." if count else ""
        return [_Summary(name, label, moments)], note
    note = ""
    if variable.kind == "factor":
        # The bound keeps levels times groups within the limit.
        max_levels = min(max_levels, limits.MAX_DESCRIBED_SHARES // len(groups))
        if (levels := variable.find_levels(max_levels)) is None:
            note = f"{label} has over {max_levels:,} levels, so their shares are not shown."
        elif level_count := len(levels.values):
            by_group = [compute_level_moments(levels.codes[rows], level_count, weights) for rows, weights in groups]
            return [
                _Summary(f"{name}[{level}]", f"{label}: {level}", moments, is_share=True)
                for level, moments in zip(variable.format_levels(levels), zip(*by_group))
            ], ""
    series = variable.to_series()
    if variable.kind == "time" and series.count():
        first, last = format_labels(series.gather([series.arg_min(), series.arg_max()]))  # type: ignore[list-item]
        note = f"{label} ranges from {first} to {last}."
    is_valid = series.is_not_null().to_numpy()
    return [_Summary(name, label, [Moments(int(is_valid[rows].sum())) for rows in group_rows])], note


def _test_difference(first: Moments, second: Moments) -> tuple[float, float, float, float]:
    """Return the statistics of the regression on a dummy for the second group, and the standardized difference."""
    estimate, std_error = second.mean - first.mean, math.hypot(first.std_error, second.std_error)
    if not std_error > 0:
        return estimate, std_error, math.nan, math.nan
    p_value = 2 * special.stdtr(first.n + second.n - 2, -abs(estimate) / std_error)
    return estimate, std_error, float(p_value), estimate / (math.hypot(first.sd, second.sd) / math.sqrt(2))


def _make_cell(value: float, digits: int, is_observed: bool = False) -> Cell:
    """Return an empty cell for NaN. A whole number has no decimals if it `is_observed`, as a minimum is."""
    if math.isnan(value):
        return ""
    if is_observed and value.is_integer() and abs(value) < 1e9:
        return NumericCell(value, f"{value:z,.0f}")
    return make_numeric_cell(value, digits)


def _build_statistic_rows(
    summaries: Sequence[_Summary], group: Variable | None, labels: Sequence[str], sizes: Sequence[int], digits: int
) -> tuple[Row, list[list[Row]]]:
    """Return the header and one section. The column of missing counts is omitted if all are zero."""
    has_missing = any(moments.n < size for summary in summaries for moments, size in zip(summary.moments, sizes))
    rows = []
    for summary in summaries:
        for index, (moments, label, size) in enumerate(zip(summary.moments, labels, sizes)):
            cells: list[Cell] = [label] if group else []
            cells += [CountCell(f"{count:,}") for count in (moments.n, size - moments.n)[: 1 + has_missing]]
            cells.append(_make_cell(moments.mean, digits))
            if summary.is_share:
                cells += [""] * 4
            else:
                cells.append(_make_cell(moments.sd, digits))
                cells += (_make_cell(value, digits, True) for value in (moments.min, moments.median, moments.max))
            rows.append(Row("" if index else summary.label, cells))
    headings = [
        *([group.label] if group else []),
        "N",
        *["Missing"] * has_missing,
        "Mean",
        "SD",
        "Min",
        "Median",
        "Max",
    ]
    return Row("", headings), [rows]


def _build_difference_rows(
    summaries: Sequence[_Summary], differences: pl.DataFrame, cell_count: int, digits: int
) -> list[list[Row]]:
    """Return the sections of the balance test, whose estimates are below the means."""
    padding, rows = [""] * (cell_count - len(_STATISTICS)), []
    for summary, (_, estimate, std_error, p_value, standardized) in zip(summaries, differences.rows()):
        p_cell = "" if math.isnan(p_value) else "<0.001" if p_value < 0.001 else NumericCell(p_value, f"{p_value:.3f}")
        standardized_cell = "" if math.isnan(standardized) else NumericCell(standardized, f"{standardized:z,.2f}")
        cells = [_make_cell(estimate, digits), _make_cell(std_error, digits), p_cell, standardized_cell]
        rows.append(Row(summary.label, [*padding, *cells, ""]))
    return [[Row("Balance test", [*padding, "Difference", "SE", "p-value", "Std. diff.", ""])], rows] if rows else []
