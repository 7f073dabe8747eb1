"""Evaluate piecewise polynomials. On large blocks a kernel is over ten times as fast as SciPy."""

import numpy as np
lazy from scipy.interpolate import PPoly

from paribus.arrays import Floats
from paribus.runtime.jit import MAX_INTERPRETED_VALUES, kernel

_TILE_ROWS = 256


def evaluate_piecewise(curves: PPoly, x: Floats) -> Floats:
    """Return the (width, n) values of `curves` at `x`. The first and last pieces extend to infinity."""
    width = curves.c.shape[2]
    if len(x) * width <= MAX_INTERPRETED_VALUES:
        return curves(x).T
    columns = np.empty((width, len(x)))
    _evaluate_pieces(columns, np.ascontiguousarray(x), curves.x, np.ascontiguousarray(curves.c.transpose(2, 0, 1)))
    return columns


@kernel
def _evaluate_pieces(columns: Floats, x: Floats, breaks: Floats, coefficients: Floats) -> None:
    """Apply Horner's rule. `coefficients` is (width, degree + 1, pieces), with the highest power first."""
    pieces, distances = np.empty(_TILE_ROWS, np.uint32), np.empty(_TILE_ROWS)
    for start in range(0, len(x), _TILE_ROWS):
        tile = x[start : start + _TILE_ROWS]
        pieces[:] = 0
        # Counting has no branch to mispredict, and costs less than the columns do.
        for index in range(1, len(breaks) - 1):
            lower = breaks[index]
            for i in range(len(tile)):
                pieces[i] += tile[i] >= lower
        for i in range(len(tile)):
            distances[i] = tile[i] - breaks[pieces[i]]
        for j in range(len(columns)):
            out, table = columns[j, start : start + _TILE_ROWS], coefficients[j]
            if len(table) == 4:
                for i in range(len(tile)):
                    p, d = pieces[i], distances[i]
                    out[i] = ((table[0, p] * d + table[1, p]) * d + table[2, p]) * d + table[3, p]
            else:
                out[:] = 0
                for power in range(len(table)):
                    for i in range(len(tile)):
                        out[i] = out[i] * distances[i] + table[power, pieces[i]]
