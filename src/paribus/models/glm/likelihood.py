"""Sums of a family's likelihood over a sample: the outcome's summary, the null model and the dispersion."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
lazy from scipy.optimize import brentq

from paribus.arrays import Floats
from paribus.design.sample.row_filter import Weighting
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.errors import DataError
from paribus.formula.node import Node
from paribus.models.glm.families import Family, NegativeBinomial
from paribus.models.glm.response import IrlsResponse, LinearPredictor
from paribus.numerics.accumulator import Accumulator

# Alpha counts as zero if it adds less than this share to the variance at the outcome's mean.
_MIN_EXCESS_VARIANCE = 1e-6
_MAX_ALPHA = 1e8


@dataclass(frozen=True, slots=True)
class OutcomeSummary:
    """The weighted mean, whether any outcome is not a whole number, and the only value if there is only one."""

    mean: float
    is_fractional: bool
    constant: float | None


def summarize_outcome(sample: Sample, family: Family) -> OutcomeSummary:
    """Make one pass, and raise `DataError` if the outcome is outside the family's support."""
    outcome = sample.specification.formula.outcome
    sums = sample.reduce_blocks(partial(_add_outcome, family, outcome, sample.weighting))
    if invalid := sums.get("invalid"):
        raise DataError(
            f"The outcome {outcome.label!r} is {invalid[0][1]:g} on one row, and outside the support of the "
            f"{family.name} family on {sum(count for count, _ in invalid):,} in all.",
            f"Its values must be {family.support}. Correct them, or choose another family.",
        )
    lows, highs = zip(*sums["ranges"])
    return OutcomeSummary(
        sums["total"] / sample.n, bool(sums["fractional"]), lows[0] if min(lows) == max(highs) else None
    )


def _add_outcome(family: Family, outcome: Node, weighting: Weighting, rows: RowView, sums: Accumulator) -> None:
    y, weights = rows.evaluate_numeric(outcome), weighting.compute_weights(rows)
    if (is_invalid := family.find_invalid(y)).any():
        sums.add("invalid", [(int(is_invalid.sum()), y[is_invalid.argmax()])])
    sums.add("ranges", [(y.min(), y.max())])
    sums.add("fractional", np.count_nonzero(y != np.floor(y)))
    sums.add("total", y.sum() if weights is None else y @ weights)


def sum_over_outcome(sample: Sample, function: Callable[[Floats], Floats]) -> float:
    """Return the weighted sum of a picklable `function` of the outcome."""
    return _sum_rows(sample, partial(_apply_to_variable, function, sample.specification.formula.outcome))


def _apply_to_variable(function: Callable[[Floats], Floats], variable: Node, rows: RowView) -> Floats:
    return function(rows.evaluate_numeric(variable))


def _sum_rows(sample: Sample, function: Callable[[RowView], Floats]) -> float:
    return float(sample.reduce_blocks(partial(_add_values, function, sample.weighting), 12)["total"])


def _add_values(function: Callable[[RowView], Floats], weighting: Weighting, rows: RowView, sums: Accumulator) -> None:
    values, weights = function(rows), weighting.compute_weights(rows)
    sums.add("total", values.sum() if weights is None else values @ weights)


def estimate_alpha(sample: Sample, response: IrlsResponse) -> NegativeBinomial:
    """Maximize the negative binomial likelihood over alpha, with the linear predictor held at `response`."""

    def compute_score(log_alpha: float) -> float:
        return _sum_rows(sample, partial(_evaluate_alpha_score, NegativeBinomial(math.exp(log_alpha)), response))

    if compute_score(low := math.log(_MIN_EXCESS_VARIANCE / max(response.outcome_mean, 1))) <= 0:
        return NegativeBinomial()
    return NegativeBinomial(math.exp(brentq(compute_score, low, math.log(_MAX_ALPHA), xtol=1e-11)))


def _evaluate_alpha_score(family: NegativeBinomial, response: IrlsResponse, rows: RowView) -> Floats:
    return family.compute_alpha_score(response.design.evaluate_outcome(rows), response.evaluate_eta(rows))


def fit_null_model(sample: Sample, response: IrlsResponse, *, has_constant: bool) -> tuple[IrlsResponse, float]:
    """Return the model with only the offset and any constant, and its log-likelihood kernel."""
    design, family, mean = response.design, response.family, np.array([response.outcome_mean])

    def make_response(constant: float) -> IrlsResponse:
        return replace(response, predictor=LinearPredictor(design, np.zeros(design.width), constant), stored=None)

    def sum_terms(field: str, constant: float) -> float:
        return _sum_rows(sample, partial(_evaluate_terms, field, make_response(constant)))

    constant = float(family.apply_link(mean)[0]) if has_constant else 0.0
    if design.formula.offset is None:  # The kernel is linear in the outcome.
        kernel = family.compute_terms(mean, np.array([constant]), observed=False).kernel[0]
        return make_response(constant), sample.n * float(kernel)
    if has_constant:
        constant -= _sum_rows(sample, partial(_apply_to_variable, np.positive, design.formula.offset)) / sample.n
        radius = 1.0
        while not sum_terms("score", constant - radius) > 0 > sum_terms("score", constant + radius) and radius < 500:
            radius *= 3
        constant = brentq(partial(sum_terms, "score"), constant - radius, constant + radius, xtol=1e-9)
    return make_response(constant), sum_terms("kernel", constant)


def _evaluate_terms(field: str, response: IrlsResponse, rows: RowView) -> Floats:
    return getattr(response.compute_terms(response.design.evaluate_outcome(rows), response.evaluate_eta(rows)), field)
