"""The output of R's `summary.lm` or `summary.glm`."""

import math
from collections.abc import Sequence

import numpy as np

from paribus.arrays import Floats
from paribus.covariance.score_model import ResidualBlock
from paribus.formatting.document import Element, PreformattedList
from paribus.formatting.numbers import format_df
from paribus.formatting.table import align_columns
from paribus.formatting.text import escape_control_characters
from paribus.models.coefficients import get_statistic_name
from paribus.models.result import FitResult
from paribus.models.statistics import FitStatistics

_STARS = {0.001: "***", 0.01: "**", 0.05: "*", 0.1: "."}
_EPSILON = 2.0**-52


def build_r_elements(result: FitStatistics, level: float) -> list[Element]:
    call = f"{result.method.function_name}(formula = {result.formula}"
    if result.method.is_least_squares:
        blocks = [
            ["Call:", f"{call})"],
            _format_residuals(result),
            _format_coefficients(result),
            _format_statistics(result),
        ]
    else:
        blocks = [
            ["Call:", f"{call}, family = {result.method.name})"],
            _format_coefficients(result),
            _format_deviance(result),
        ]
    return [PreformattedList("", lines) for lines in blocks]


def _format_deviance(result: FitStatistics) -> list[str]:
    likelihood, null_df = result.method.get_likelihood(), result.n - result.solution.has_constant
    null, residual = _format_column(
        [float(f"{value:.5g}") for value in (likelihood.null_deviance, likelihood.deviance)], 5
    )
    return [
        f"    Null deviance: {null}  on {null_df}  degrees of freedom",
        f"Residual deviance: {residual}  on {result.df_resid}  degrees of freedom",
        f"AIC: {_format_column([float(f'{result.aic:.5g}')], 5)[0]}",
    ]


def _format_residuals(result: FitStatistics) -> list[str]:
    if not isinstance(result, FitResult) or not result.solution.sample.in_memory:  # Quartiles need every residual.
        return []
    solution = result.solution
    residuals, *counts = solution.collect(_compute_weighted_residuals, "The quartiles of the residuals")
    quartiles = _compute_quartiles(residuals, *counts)
    largest = np.abs(quartiles).max()
    decimals = max(0, round(5 - math.log10(largest))) if largest else 0
    cells = _format_column([round(value, decimals) for value in quartiles.tolist()], 4)
    width = max(6, *map(len, cells))
    rows = (" ".join(cell.rjust(width) for cell in row) for row in (("Min", "1Q", "Median", "3Q", "Max"), cells))
    return ["Weighted Residuals:" if solution.sample.specification.weights else "Residuals:", *rows]


def _compute_weighted_residuals(block: ResidualBlock) -> tuple[Floats, ...]:
    if block.weights is None:
        return (block.residuals,)
    if block.counts is None:
        return (block.residuals * np.sqrt(block.weights),)
    return block.residuals * np.sqrt(block.weights / block.counts), block.counts


def _compute_quartiles(values: Floats, counts: Floats | None = None) -> Floats:
    probabilities = np.linspace(0, 1, 5)
    if counts is None:
        return np.quantile(values, probabilities)
    order = np.argsort(values)
    cumulative_counts = np.cumsum(counts[order])
    ranks = probabilities * (cumulative_counts[-1] - 1)
    lower, upper = (
        values[order[np.searchsorted(cumulative_counts, rank, "right")]] for rank in (np.floor(ranks), np.ceil(ranks))
    )
    return lower + (ranks - np.floor(ranks)) * (upper - lower)


def _format_coefficients(result: FitStatistics) -> list[str]:
    if not result.terms:
        return ["No Coefficients"]
    term_count, p_values = len(result.terms), list(result.p.values())
    values = [*result.coef.values(), *result.se.values()]
    smallest = min((abs(value) for value in values if value and math.isfinite(value)), default=1)
    cells = _format_column([round(value, max(1, 3 - math.floor(math.log10(smallest)))) for value in values], 4)
    width = max(map(len, cells))
    cells = [cell.rjust(width) for cell in cells]
    stars = [next((symbol for threshold, symbol in _STARS.items() if value < threshold), "") for value in p_values]
    name = get_statistic_name(result.term_df)
    columns = [
        ["", *map(escape_control_characters, result.terms)],
        ["Estimate", *cells[:term_count]],
        ["Std. Error", *cells[term_count:]],
        [f"{name} value", *_format_column([round(t, 3) for t in result.t.values()], 4)],
        [f"Pr(>|{name}|)", *_format_p_values(p_values, 3)],
        ["", *stars],
    ]
    rows = align_columns(zip(*columns), ["left", *["right"] * 4, "left"], " ")
    singularities = f" ({len(result.omitted)} not defined because of singularities)" if result.omitted else ""
    legend = ["---", "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"] if any(stars) else []
    return [f"Coefficients:{singularities}", *rows, *legend]


def _format_statistics(result: FitStatistics) -> list[str]:
    test = result.f
    lines = [f"Residual standard error: {_format_scalar(result.root_mse)} on {result.df_resid} degrees of freedom"]
    if missing := result.dropped.get("missing"):
        lines.append(f"  ({missing} observation{'s' * (missing > 1)} deleted due to missingness)")
    if test.df or result.solution.design.formula.effects:
        lines.append(f"Multiple R-squared:  {result.r2:.4g},    Adjusted R-squared:  {result.adj_r2:.4g}")
    if result.solution.design.formula.effects:
        lines.append(f"Within R-squared:  {result.within_r2:.4g}")
    if test.df:
        name = "F-statistic" if result.covariance.is_classical else "Wald F-statistic"
        df, p = format_df(test.df_resid).replace(",", ""), _format_p_values([test.p_value], 4)[0]
        lines.append(f"{name}: {test.statistic:5.4g} on {test.df} and {df} DF,  p-value: {p}")
    return [line.replace(" nan", " NaN") for line in lines]


def _format_scalar(value: float) -> str:
    return _format_column([float(f"{value:.4g}")], 4)[0]


def _format_column(values: Sequence[float], digits: int) -> list[str]:
    """Imitate R's `format`: the narrower notation, with the fewest decimals that give each value `digits` digits."""
    decimals = mantissa_decimals = 0
    for value in filter(math.isfinite, values):
        mantissa, exponent = f"{abs(value):.{digits - 1}e}".split("e")
        digit_count = len(mantissa[2:].rstrip("0"))
        decimals, mantissa_decimals = max(decimals, digit_count - int(exponent)), max(mantissa_decimals, digit_count)
    fixed, scientific = (
        [format(value, spec) if math.isfinite(value) else "NaN" for value in values]
        for spec in (f"z.{decimals}f", f"z.{mantissa_decimals}e")
    )
    return min(fixed, scientific, key=lambda cells: max(map(len, cells), default=0))


def _format_p_values(values: Sequence[float], digits: int) -> list[str]:
    """Imitate R's `format.pval`: values below and above 1e-4 each share a format, and machine epsilon is the floor."""
    cells = ["NaN"] * len(values)
    for low, high in ((_EPSILON, 1e-4), (1e-4, math.inf)):
        indices = [i for i, value in enumerate(values) if low <= value < high]
        for i, cell in zip(indices, _format_column([values[i] for i in indices], digits)):
            cells[i] = cell
    is_wide = max((len(cell) for cell, value in zip(cells, values) if value >= _EPSILON), default=0) > 6
    floor_text = "< 2.2e-16" if digits > 3 else "< 2e-16" if is_wide else "<2e-16"
    return [floor_text if value < _EPSILON else cell for cell, value in zip(cells, values)]
