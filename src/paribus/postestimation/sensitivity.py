"""How strong an omitted variable would have to be to overturn a coefficient (Cinelli and Hazlett 2020)."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import polars as pl

from paribus.design.matrix.design import INTERCEPT
from paribus.errors import EstimationError, FormulaError
from paribus.formatting.document import BulletList, Document, Element, Printable, TextTable
from paribus.formatting.lists import format_list
from paribus.formatting.numbers import format_percent, format_significant
from paribus.formula.node import make_column_node
from paribus.formula.parser import parse
from paribus.inference.names import CoefficientResolver
from paribus.messages import Argument
from paribus.models.coefficients import compute_critical_value
from paribus.models.estimator import Operation
from paribus.models.result import FitResult
from paribus.postestimation.diagnostics.collinearity import get_source_columns
from paribus.postestimation.explanation.wording import format_number, format_share
from paribus.runtime.threads import numerical_context

_BOUNDS = ("times", "r2_term", "r2_outcome", "estimate", "std_error", "conf_low", "conf_high")


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Printable):
    """The sensitivity of a coefficient to an omitted variable, as `Fit.sensitivity` returns it.

    A variable's strength is its partial R-squared: its share of the variation that the other terms leave.

    Attributes
    ----------
    term, outcome : str
        The predictor and the dependent variable.
    estimate : float
        The coefficient.
    partial_r2 : float
        Of the term with the outcome.
    robustness_value : float
        The strength, with both the term and the outcome, that removes the fraction `reduction` of the estimate.
    robustness_value_alpha : float
        The strength at which the confidence interval reaches that value.
    bounds : polars.DataFrame
        The adjusted estimate and interval for each multiple of the strength of `benchmark`.

    Examples
    --------
    >>> round(pb.regress("wage ~ educ + exper", pb.example("wages")).sensitivity("educ").robustness_value, 2)
    0.4
    """

    term: str
    outcome: str
    estimate: float
    partial_r2: float
    robustness_value: float
    robustness_value_alpha: float
    benchmark: str | None
    bounds: pl.DataFrame
    reduction: float
    level: float
    notes: tuple[str, ...]

    def tidy(self) -> pl.DataFrame:
        """Tabulate the robustness values.

        Returns
        -------
        polars.DataFrame
            One row, with `term`, `estimate`, `partial_r2`, `robustness_value` and `robustness_value_alpha`.
        """
        names = ("term", "estimate", "partial_r2", "robustness_value", "robustness_value_alpha")
        return pl.DataFrame([{name: getattr(self, name) for name in names}])

    def build_document(self) -> Document:
        target = format_number(self.estimate * (1 - self.reduction) + 0.0)
        interval = f"the {format_percent(self.level)} confidence interval"
        lines = [
            f"To bring the estimate from {format_number(self.estimate)} to {target}, an omitted variable would have to "
            f"account for {format_share(self.robustness_value)} of the variation that the other terms leave in both "
            f"{self.term} and {self.outcome} (the robustness value). One that is weaker with both could not."
        ]
        if self.robustness_value_alpha > 0:
            lines.append(f"At {format_share(self.robustness_value_alpha)}, it could make {interval} reach {target}.")
        elif self.robustness_value_alpha == 0:
            lines.append(f"Even with no omitted variable, {interval} reaches {target}.")
        if self.reduction == 1:
            lines.append(
                f"If it accounted for all that is left of {self.outcome}, it would still need "
                f"{format_share(self.partial_r2)} of what is left of {self.term}."
            )
        possible = self.bounds.filter(pl.col("estimate").is_not_nan())
        rows = [
            (f"{multiple:g}", format_share(r2_term), format_share(r2_outcome), *map(format_significant, statistics))
            for multiple, r2_term, r2_outcome, *statistics in possible.rows()
        ]
        limit_labels = (f"{format_percent(self.level)} {side}" for side in ("low", "high"))
        header = ("times", "R² with term", "R² with outcome", "estimate", "std. error", *limit_labels)
        caption = f"The worst that an omitted variable could do, if so many times as strong as {self.benchmark}:"
        elements: list[Element] = [BulletList("", lines), caption if rows else "", TextTable(header, rows)]
        return Document(f"Sensitivity of {self.term} to an omitted variable", elements, self.notes)


def compute_sensitivity(
    result: FitResult,
    term: str,
    benchmark: str | Sequence[str] | None = None,
    *,
    times: float | Sequence[float] = (1, 2, 3),
    reduction: float = 1.0,
    level: float = 0.95,
) -> Sensitivity:
    """See `Fit.sensitivity`."""
    multiples = list(times) if isinstance(times, Iterable) else [times]
    _check_arguments(result, multiples, reduction)
    names, df = CoefficientResolver(result), result.df_resid
    index, *others = _find_coefficient_indices(names, term)
    name = result.terms[index]
    if name == INTERCEPT:
        raise FormulaError("Sensitivity is for a slope, not the intercept.", "Name another term.")
    if others:
        choices = format_list([repr(result.terms[i]) for i in (index, *others)])
        raise FormulaError(f"Sensitivity is for one slope, and {term!r} has several.", f"Name one of {choices}.")
    estimate, r_inverse = result.coef[name], result.solution.r_inverse
    # The bias depends on the classical standard error, whichever covariance the fit reports.
    bias_scale = float(np.linalg.norm(r_inverse[index])) * math.sqrt(result.rss)
    partial_f, classical = abs(estimate) / bias_scale, result.covariance.is_classical
    term_df = df - 1 if classical else np.ravel(result.covariance.compute_degrees_of_freedom(r_inverse[[index]]))[0]
    critical_value = float(compute_critical_value(level, term_df))
    margin = critical_value / math.sqrt(df - 1) if classical else critical_value * result.se[name] / bias_scale
    robustness_alpha = _compute_robustness_value(float(np.maximum(reduction * partial_f - margin, 0.0)))
    if classical and reduction * partial_f > max(margin, 1 / margin):
        robustness_alpha = ((reduction * partial_f) ** 2 - margin**2) / (1 + (reduction * partial_f) ** 2)

    notes, rows, label = [], [], None
    if benchmark is not None:
        benchmarks: list[Any] = list(benchmark) if isinstance(benchmark, list | tuple) else [benchmark]
        group = sorted({i for benchmark_name in benchmarks for i in _find_coefficient_indices(names, benchmark_name)})
        if not group or index in group or INTERCEPT in [result.terms[i] for i in group]:
            raise FormulaError(f"The benchmark must be a control other than {name!r} and the intercept.", "Name one.")
        label = format_list([str(benchmark_name) for benchmark_name in benchmarks])
        with numerical_context():
            strengths = _compute_benchmark_r2(result, index, group)
        for multiple in multiples:
            r2_term, r2_outcome = _compute_r2_bounds(*strengths, multiple)
            bias = bias_scale * math.sqrt(r2_outcome * r2_term / (1 - r2_term))
            classical_error = bias_scale * math.sqrt((1 - r2_outcome) / (1 - r2_term) / (df - 1))
            error = classical_error if classical else result.se[name]
            adjusted, half_width = estimate - math.copysign(bias, estimate), critical_value * error
            rows.append((multiple, r2_term, r2_outcome, adjusted, error, adjusted - half_width, adjusted + half_width))
        if impossible := [f"{row[0]:g}" for row in rows if math.isnan(row[1])]:
            notes.append(
                f"No variable can be {format_list(impossible)} times as strong as {label}: it would explain over 100%."
            )
    if any(row[2] == 1 for row in rows):
        notes.append(f"Where the bound on the share of {result.outcome} passes 100%, it is taken as 100%.")
    if _has_shared_variable(result, index):
        notes.append(f"{name} shares a variable with other terms. This is about its coefficient, not the whole slope.")
    if not classical:
        notes.append(f"The standard errors are {result.covariance.label}, so intervals shift but keep their width.")
    bounds = pl.DataFrame(rows, dict.fromkeys(_BOUNDS, pl.Float64), orient="row")
    statistics = partial_f**2 / (1 + partial_f**2), _compute_robustness_value(reduction * partial_f), robustness_alpha
    return Sensitivity(name, result.outcome, estimate, *statistics, label, bounds, reduction, level, tuple(notes))


def _check_arguments(result: FitResult, multiples: Sequence[object], reduction: object) -> None:
    result.method.require(Operation.SENSITIVITY, "Sensitivity analysis")
    if result.df_resid < 2 or not result.rss:
        raise EstimationError(
            "The fit leaves no residual variance for an omitted variable to explain.",
            "Use more observations or fewer terms.",
        )
    for option, values in ("times", multiples), ("reduction", [reduction]):
        if not values or not all(isinstance(value, Real) and 0 < float(value) < math.inf for value in values):
            raise EstimationError(t"{Argument(option)} takes positive numbers.", "Give one, such as 1.")


def _find_coefficient_indices(names: CoefficientResolver, term: str) -> list[int]:
    if not isinstance(term, str):
        raise FormulaError(f"A term is named by text, such as 'educ', not by a {type(term).__name__}.")
    # As `terms` spells it, or else as a formula does.
    nodes = [make_column_node(term)]
    with suppress(FormulaError):
        nodes.append(parse(term))
    for node in nodes:
        if indices := names.find_term_indices(node):
            return indices
        if (index := names.find_coefficient(node)) is not None:
            return [index]
    raise names.make_unknown_name_error(nodes[-1])


def _has_shared_variable(result: FitResult, index: int) -> bool:
    terms, column_index = result.solution.design.terms, result.solution.column_indices[index]
    owner = next(term for term in terms if column_index in term.column_indices)
    return any(term is not owner and get_source_columns(term) & get_source_columns(owner) for term in terms)


def _compute_robustness_value(f: float) -> float:
    """(sqrt(f^4 + 4 f^2) - f^2) / 2, without the cancellation."""
    return 2 * f / (f + math.hypot(f, 2))


def _compute_benchmark_r2(result: FitResult, index: int, group: list[int]) -> tuple[float, float]:
    """The benchmark's partial R² with the term, and with the outcome given the term."""
    r_inverse = result.solution.r_inverse
    basis, triangle = np.linalg.qr(r_inverse[group].T)
    r2_term = float(np.sum((r_inverse[index] @ basis) ** 2) / np.sum(r_inverse[index] ** 2))
    explained = float(np.sum(np.linalg.solve(triangle.T, result.solution.coef[group]) ** 2))
    return r2_term, explained / (explained + result.rss)


def _compute_r2_bounds(r2_term: float, r2_outcome: float, multiple: float) -> tuple[float, float]:
    """Return the largest partial R² of a variable `multiple` times as strong as the benchmark, given the controls."""
    if multiple * r2_term >= 1 - r2_term:
        return math.nan, math.nan
    overlap = multiple * r2_term**2 / ((1 - multiple * r2_term) * (1 - r2_term))
    factor = (math.sqrt(multiple) + math.sqrt(overlap)) ** 2 / (1 - overlap)
    return multiple * r2_term / (1 - r2_term), min(factor * r2_outcome / (1 - r2_outcome), 1.0)
