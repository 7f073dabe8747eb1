"""Weighted moments and order statistics of one sample.

Weights are positive and have no scale: the variance is the weighted mean square times n / (n - 1).
"""

import math
from typing import NamedTuple

import numpy as np

from paribus.arrays import Floats, Integers

# A cumulative weight within this relative distance of half the total equals it, whatever the rounding.
_HALF_TOLERANCE = 1e-12


class Moments(NamedTuple):
    """Statistics of `n` values, NaN where undefined. `std_error` is the HC2 standard error of the mean."""

    n: int
    mean: float = math.nan
    sd: float = math.nan
    min: float = math.nan
    median: float = math.nan
    max: float = math.nan
    std_error: float = math.nan


def compute_moments(values: Floats, weights: Floats | None) -> Moments:
    """Return the statistics of the finite elements of `values`."""
    if not (is_finite := np.isfinite(values)).all():
        values, weights = values[is_finite], None if weights is None else weights[is_finite]
    if not (n := len(values)):
        return Moments(0)
    low, high = float(values.min()), float(values.max())
    if low == high:
        sd = 0.0 if n > 1 else math.nan
        return Moments(n, low, sd, low, low, low, sd)
    median = _compute_median(values) if weights is None else _compute_weighted_median(values, weights)
    # Deviations in units of the range can be squared without overflow or underflow.
    scale, deviations = high - low, values - median
    deviations /= scale
    shares = None if weights is None else weights / weights.sum()
    offset = deviations.mean() if shares is None else shares @ deviations
    deviations -= offset
    if shares is None:
        variance = deviations @ deviations / (n - 1)
        mean_variance = variance / n
    else:
        deviations *= deviations
        variance, mean_variance = shares @ deviations * n / (n - 1), _compute_hc2_weights(shares) @ deviations
    mean = float(median + offset * scale)
    return Moments(n, mean, scale * math.sqrt(variance), low, median, high, scale * math.sqrt(mean_variance))


def compute_level_moments(codes: Integers, level_count: int, weights: Floats | None) -> list[Moments]:
    """Return the statistics of each level's indicator, without building it. A code of `level_count` is missing."""
    if not (is_valid := codes < level_count).all():
        codes, weights = codes[is_valid], None if weights is None else weights[is_valid]
    if not (n := len(codes)):
        return [Moments(0)] * level_count
    counts = np.bincount(codes, minlength=level_count)
    means = counts / n if weights is None else np.bincount(codes, weights, level_count)
    if weights is not None:
        means /= (total_weight := means.sum())
    variances = means * (1 - means) * n / (n - 1)
    if weights is None or n == 1:
        mean_variances = variances / n
    else:
        sums = np.bincount(codes, _compute_hc2_weights(weights / total_weight), level_count)
        mean_variances = sums * (1 - means) ** 2 + (sums.sum() - sums) * means**2
    medians = np.where(np.abs(2 * means - 1) <= _HALF_TOLERANCE, 0.5, means > 0.5)
    columns = means, np.sqrt(variances), counts == n, medians, counts > 0, np.sqrt(mean_variances)
    return [Moments(n, *row) for row in np.column_stack(columns).tolist()]


def _compute_hc2_weights(shares: Floats) -> Floats:
    """Return the multiplier of each squared residual. In a regression on a constant, `shares` are the leverages."""
    return shares * shares / (1 - shares)


def _compute_median(values: Floats) -> float:
    # NumPy vectorizes selection for one index only, so this is several times faster than `np.median`.
    middle = len(values) // 2
    partitioned = np.partition(values, middle)
    return float(partitioned[middle] if len(values) % 2 else partitioned[:middle].max() / 2 + partitioned[middle] / 2)


def _compute_weighted_median(values: Floats, weights: Floats) -> float:
    """Return the value at half the cumulative weight, or the midpoint if that falls between two values."""
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    bounds = cumulative[-1] / 2 * np.array([1 - _HALF_TOLERANCE, 1 + _HALF_TOLERANCE])
    return float((values[order[np.searchsorted(cumulative, bounds)]] / 2).sum())
