"""Residuals and their gradient in extended precision, for iterative refinement of ill-conditioned fits."""

import numpy as np

from paribus.arrays import Floats

_SPLITTER = 2.0**27 + 1


def compute_residual_gradient(
    block: Floats, combination: Floats, weights: Floats | None
) -> tuple[Floats, Floats, float]:
    """Return ZWe as an exact leading part and a remainder, and e'We, for a (k, n) block Z and e = Z'combination."""
    halves = _split_significand(block)
    high, low = _sum_exactly(*_multiply_exactly(block, halves, combination[:, None]), axis=0)
    total = high + low
    high, low = total, (high - total) + low
    if weights is None:
        sum_of_squares = high @ high
    else:
        sum_of_squares = (weights * high) @ high
        high, error = _multiply_exactly(high, _split_significand(high), weights)
        low = low * weights + error
    leading, remainder = _sum_exactly(*_multiply_exactly(block, halves, high), axis=1)
    return leading, remainder + block @ low, float(sum_of_squares)


def _split_significand(values: Floats) -> tuple[Floats, Floats]:
    """Apply Veltkamp's split into two parts of 26 bits, whose products are exact."""
    high = values * _SPLITTER
    high -= high - values
    return high, values - high


def _multiply_exactly(multiplicand: Floats, halves: tuple[Floats, Floats], multiplier: Floats) -> tuple[Floats, Floats]:
    """Return the rounded product and its rounding error (Dekker 1971)."""
    (high, low), (multiplier_high, multiplier_low) = halves, _split_significand(multiplier)
    rounded = multiplicand * multiplier
    error = high * multiplier_high
    error -= rounded
    error += high * multiplier_low
    error += low * multiplier
    return rounded, error


def _sum_exactly(values: Floats, errors: Floats, axis: int) -> tuple[Floats, Floats]:
    """Return the exact sum of `values` rounded to a coarse grid, and the remainder (Rump, Ogita and Oishi 2008)."""
    grid = np.ldexp(2.0, np.frexp(np.abs(values).sum(axis, keepdims=True))[1])
    leading = values + grid
    leading -= grid
    errors += values - leading
    return leading.sum(axis), errors.sum(axis)
