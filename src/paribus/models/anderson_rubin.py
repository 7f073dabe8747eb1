"""The Anderson-Rubin confidence set, which stays valid when instruments are weak."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import polars as pl
from scipy.linalg import eigvals
from scipy.special import fdtri

from paribus.arrays import Floats
from paribus.covariance.covariance import Covariance
from paribus.covariance.dispatch import compute_covariance
from paribus.errors import EstimationError
from paribus.formatting.document import Document, Printable
from paribus.formatting.numbers import format_percent, format_significant
from paribus.models.auxiliary import find_endogenous_indices, regress_on_instruments
from paribus.models.coefficients import check_confidence_level
from paribus.models.result import FitResult
from paribus.models.stages import count_control_columns

type Interval = tuple[float, float]


@dataclass(frozen=True, repr=False)
class AndersonRubin(Printable):
    """The Anderson-Rubin confidence set of one endogenous term.

    Attributes
    ----------
    term : str
    level : float
        Confidence level.
    intervals : list of (low, high)
        One interval, two rays, the whole line, or none at all.
    notes : tuple of str
        The warnings about the fit's covariance, which apply to the set too.

    Examples
    --------
    >>> pb.regress("wage ~ 1 | educ ~ exper", pb.example("wages")).anderson_rubin().term
    'educ'
    """

    term: str
    level: float
    intervals: list[Interval]
    notes: tuple[str, ...] = ()

    @property
    def phrase(self) -> str:
        """The set in words."""
        extent = ", or ".join(map(_format_interval, self.intervals)) or "empty: the instruments contradict each other"
        return f"the {format_percent(self.level)} confidence set for {self.term} is {extent}"

    def tidy(self) -> pl.DataFrame:
        """Return a row for each interval, with `term`, `conf_low` and `conf_high`."""
        schema = {"term": pl.String, "conf_low": pl.Float64, "conf_high": pl.Float64}
        return pl.DataFrame([(self.term, *interval) for interval in self.intervals], schema, orient="row")

    def build_document(self) -> Document:
        is_unbounded = any(math.isinf(endpoint) for interval in self.intervals for endpoint in interval)
        reason = "It is unbounded because the instruments are too weak to rule out very large effects."
        return Document("", [f"Anderson-Rubin: {self.phrase}.", reason if is_unbounded else ""], self.notes)


def _format_interval(interval: Interval) -> str:
    low, high = map(format_significant, interval)
    if math.isinf(interval[0]):
        return "the whole line" if math.isinf(interval[1]) else f"up to {high}"
    return f"from {low} up" if math.isinf(interval[1]) else f"{low} to {high}"


def compute_anderson_rubin_set(result: FitResult, level: float = 0.95) -> AndersonRubin:
    """Invert the instruments' F test on y - b x.

    The coefficient is parameterized as b = center + scale * tan(angle), so that unbounded sets are arcs. The tested
    column is then cos(angle) u - sin(angle) v, for u = y - center x and v = scale x.
    """
    check_confidence_level(level)
    solution, decomposition = result.solution, result.solution.decomposition
    if len(endogenous := find_endogenous_indices(solution)) != 1:
        raise EstimationError(
            f"The Anderson-Rubin set is for one endogenous term, and the model has {len(endogenous)}.",
            "To test given values, regress y less those multiples on the instruments.",
        )
    if not result.rss or not result.df_resid:
        raise EstimationError("The model fits every row exactly, so there is no error variance to test against.")
    [(term_index, x)], y = endogenous, decomposition.targets.index(solution.design.outcome.start)
    gram = decomposition.residual_gram
    coordinates = decomposition.coordinates[count_control_columns(solution.design, decomposition) :]
    # At the center, the residuals are orthogonal to those of the first stage.
    center = gram[x, y] / gram[x, x] if gram[x, x] else solution.coef[term_index]
    u, v = np.zeros((2, len(decomposition.targets)))
    u[[x, y]] = -center, 1
    v[x] = scale = math.sqrt(abs(u @ gram @ u) / (gram[x, x] or coordinates[:, x] @ coordinates[:, x])) or 1.0
    specification = result.covariance.specification
    covariances = [compute_covariance(regress_on_instruments(solution, z), specification) for z in (u, v, u + v)]
    arcs = _find_accepted_arcs(covariances, coordinates @ u, coordinates @ v, level)

    def to_coefficient(angle: float) -> float:
        return float(center + scale * math.tan(angle) if abs(angle) < math.pi / 2 else angle * math.inf)

    intervals = [(to_coefficient(low), to_coefficient(high)) for low, high in arcs]
    return AndersonRubin(result.terms[term_index], level, intervals, result.covariance.notes)


def _find_accepted_arcs(covariances: list[Covariance], u: Floats, v: Floats, level: float) -> list[Interval]:
    """`covariances` are those of u, v and u + v. `u` and `v` (m,) are their coordinates on the instruments."""
    m, template = len(u), covariances[2]
    contrasts = np.eye(len(template.orthonormal_matrix))[-m:]
    # Both branches raise an error if the instruments cannot be tested at all.
    if template.fallbacks:  # The covariance can be indefinite, which is judged at each value of the coefficient.
        template.check_testable(contrasts)
        df = template.df
    else:
        df = template.compute_wald_statistic(contrasts, u)[1]
    critical_value = fdtri(m, df, level)

    def is_accepted(angle: float) -> bool:
        cos, sin = math.cos(angle), math.sin(angle)
        variance = cos**2 * covariances[0].error_variance + sin**2 * covariances[1].error_variance
        matrix, *fallbacks = (
            cos**2 * of_u - cos * sin * (of_sum - of_u - of_v) + sin**2 * of_v
            for of_u, of_v, of_sum in zip(*((each.orthonormal_matrix, *each.fallbacks) for each in covariances))
        )
        covariance = replace(template, orthonormal_matrix=matrix, error_variance=variance, fallbacks=tuple(fallbacks))
        try:
            return covariance.compute_wald_statistic(contrasts, cos * u - sin * v)[0] <= critical_value
        except EstimationError:  # A zero variance rejects; an indefinite covariance cannot.
            return bool(fallbacks)

    of_u, of_v, of_sum = (m * critical_value * each.orthonormal_matrix[-m:, -m:] for each in covariances)
    linear = of_u + of_v - of_sum + np.outer(u, v) + np.outer(v, u)
    return _bisect_arcs(is_accepted, _find_singular_angles(of_u - np.outer(u, u), linear, of_v - np.outer(v, v)))


def _find_singular_angles(constant: Floats, linear: Floats, quadratic: Floats) -> Floats:
    """The F statistic equals its critical value only where this matrix quadratic in tan(angle) is singular."""
    zero, identity = np.zeros_like(constant), (np.abs(constant).max() + np.abs(quadratic).max()) * np.eye(len(constant))
    roots = eigvals(np.block([[zero, identity], [-constant, -linear]]), np.block([[identity, zero], [zero, quadratic]]))
    return np.arctan(roots[np.isfinite(roots)].real)


def _bisect_arcs(is_accepted: Callable[[float], bool], candidates: Floats) -> list[Interval]:
    """A replaced negative variance moves the endpoints off the `candidates`, so each is refined by bisection."""
    grid = np.unique(np.concatenate([candidates, np.linspace(-math.pi / 2, math.pi / 2, 33)]))
    angles = [grid[0], *(grid[1:] + grid[:-1]) / 2, grid[-1]]
    accepted = list(map(is_accepted, angles))
    endpoints = [angles[0]] if accepted[0] else []
    for (low, is_low_accepted), (high, is_high_accepted) in pairwise(zip(angles, accepted)):
        if is_low_accepted != is_high_accepted:
            for _ in range(55):
                middle = (low + high) / 2
                low, high = (middle, high) if is_accepted(middle) == is_low_accepted else (low, middle)
            endpoints.append(low)
    endpoints += [angles[-1]] if accepted[-1] else []
    return list(zip(endpoints[::2], endpoints[1::2]))
