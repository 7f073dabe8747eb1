"""A function of the coefficients, with its standard error by the delta method."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from paribus.arrays import Floats
from paribus.covariance.covariance import Covariance
from paribus.errors import EstimationError
from paribus.formatting.document import Document, Printable
from paribus.inference.expressions import ValueWithGradient, evaluate_with_gradient
from paribus.inference.names import CoefficientResolver, NameResolver
from paribus.messages import Call
from paribus.models.coefficients import (
    build_coefficient_table,
    build_tidy_frame,
    compute_critical_value,
    compute_two_sided_p_value,
)
from paribus.models.statistics import FitStatistics
from paribus.runtime.threads import numerical_context

# Small enough that multiplying by a critical value cannot overflow.
_MAX_MAGNITUDE = 1e290


@dataclass(frozen=True, repr=False)
class Combination(Printable):
    """The estimate of a function of the coefficients, as returned by `Fit.estimate`.

    Attributes
    ----------
    expression : str
        The function, as written.
    estimate, std_error : float
        Its value at the estimated coefficients, and its standard error.
    df : float
        The degrees of freedom of its t statistic.
    level : float
        The confidence level.
    conf_low, conf_high : float
        The bounds of the confidence interval.
    notes : tuple of str
        How the standard error was computed, or why there is none.

    Examples
    --------
    >>> fit = pb.regress("Murder ~ Assault", pb.example("usarrests"))
    >>> round(fit.estimate("100 * Assault").estimate, 2)
    4.19
    """

    expression: str
    estimate: float
    std_error: float
    df: float
    level: float
    conf_low: float
    conf_high: float
    notes: tuple[str, ...]

    @property
    def statistic(self) -> float:
        """The t statistic for the null hypothesis that the function is zero."""
        return self.estimate / self.std_error

    @property
    def p_value(self) -> float:
        """The two-sided p-value of `statistic`."""
        return float(compute_two_sided_p_value(np.array(self.statistic), self.df))

    def tidy(self, level: float | None = None) -> pl.DataFrame:
        """Return the estimate as a data frame.

        Parameters
        ----------
        level : float, optional
            The confidence level, by default that of the estimate.

        Returns
        -------
        polars.DataFrame
            One row, with the columns of `Fit.tidy`.
        """
        estimates, errors = np.array([self.estimate]), np.array([self.std_error])
        return build_tidy_frame([self.expression], estimates, errors, self.df, self.level if level is None else level)

    def build_document(self) -> Document:
        return Document("", [build_coefficient_table(self.tidy(), self.level, self.df)], self.notes)


def estimate_combination(result: FitStatistics, text: str, level: float = 0.95) -> Combination:
    evaluated = evaluate_combination(CoefficientResolver(result), text, result.solution.coef)
    return build_combination(text, evaluated, result.solution.r_inverse, result.covariance, level)


def evaluate_combination(names: NameResolver, text: str, coef: Floats) -> ValueWithGradient:
    node = names.parse_expression(text)
    if node.is_chain("=", "=="):
        raise node.make_error(
            "An estimate takes no =.", t"Write the difference of the two sides, or use {Call('test')}."
        )
    with numerical_context():
        evaluated = evaluate_with_gradient(node, names, coef)
        if not evaluated.is_finite:
            raise EstimationError(
                f"{node.label[:80]} has no finite value and gradient at the estimates.",
                "Check for a division by zero, or the log or root of a negative coefficient.",
            )
        if not np.any(evaluated.gradient):
            raise node.make_error("This does not vary with any coefficient.", "Name a term.")
    return evaluated


def build_combination(
    text: str, evaluated: ValueWithGradient, r_inverse: Floats, covariance: Covariance, level: float
) -> Combination:
    """Apply the delta method. `r_inverse` maps the coordinates of `covariance` to the coefficients."""
    with numerical_context():
        scale = np.abs(evaluated.gradient).max()  # Factored out, since its square may overflow.
        contrast = (evaluated.gradient / scale @ r_inverse)[None]
        std_error = (scale * covariance.compute_standard_errors(contrast)).item()
        df = np.asarray(covariance.compute_degrees_of_freedom(contrast)).item()
        if (
            np.abs([evaluated.value, std_error, 1 / np.float64(std_error), evaluated.value / std_error])
            > _MAX_MAGNITUDE
        ).any():
            raise EstimationError(
                f"{text.strip()[:80]} or its standard error is too large or too small to compute with.",
                "Rescale the expression.",
            )
    notes = list(covariance.notes)
    if math.isnan(std_error):
        notes.append("There is no standard error: the variance is zero, or depends on one observation or one cluster.")
    elif covariance.has_negative_variance(contrast).item():
        notes.append(f"The estimated variance is negative, so the standard error uses {covariance.fallback_name}.")
    if evaluated.degree > 1 and not math.isnan(std_error):
        notes.append("The standard error is by the delta method, which linearizes the expression at the estimates.")
    estimate, margin = float(evaluated.value), float(compute_critical_value(level, df)) * std_error
    return Combination(text.strip(), estimate, std_error, df, level, estimate - margin, estimate + margin, tuple(notes))
