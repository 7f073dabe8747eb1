"""The distribution of the largest of several correlated t statistics, for simultaneous inference.

Each statistic keeps its own degrees of freedom. They are joined by a Gaussian copula: a statistic is compared with the
others through the normal quantile that has the same p-value.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from paribus.arrays import Floats
from paribus.models.coefficients import check_confidence_level
from paribus.runtime.threads import numerical_context

_MIN_DRAWS, _MAX_DRAWS, _MAX_VALUES, _BATCH_DRAWS = 20_000, 200_000, 4_000_000, 2_000


def compute_max_t_critical_value(correlation: Floats, df: Floats | float, level: float, seed: int | None = 0) -> Floats:
    """Return the (m,) multipliers of the standard errors that make m confidence intervals cover jointly."""
    check_confidence_level(level)
    with numerical_context():
        maxima = np.concatenate([draws.max(axis=0) for draws in _iter_absolute_draws(correlation, seed)])
    # The pointwise size lies between Šidák's and that of a single test.
    size = np.clip(2 * ndtr(-np.quantile(maxima, level)), 1 - level ** (1 / len(correlation)), 1 - level)
    return np.broadcast_to(-stdtrit(df, size / 2), len(correlation))


def compute_stepdown_p_values(p_values: Floats, correlation: Floats, seed: int | None) -> Floats:
    """Return Romano and Wolf's (2005) adjustment of the (m,) two-sided `p_values`."""
    order = np.argsort(p_values, kind="stable")[::-1]
    ordered, counts, draw_count = p_values[order], np.zeros(len(order)), 0
    thresholds = -ndtri(ordered / 2)[:, None]
    with numerical_context():
        for draws in _iter_absolute_draws(correlation[np.ix_(order, order)], seed):
            counts += np.count_nonzero(np.maximum.accumulate(draws) >= thresholds, axis=1)
            draw_count += draws.shape[1]
        # Šidák's bound holds for any correlation, and serves where a p-value is too small to simulate.
        upper_bounds = -np.expm1(np.arange(1, len(order) + 1) * np.log1p(-ordered))
    stepwise = np.clip((counts + 1) / (draw_count + 1), ordered, np.maximum(upper_bounds, ordered))
    adjusted = np.empty(len(order))
    adjusted[order[::-1]] = np.maximum.accumulate(stepwise[::-1])
    return adjusted


def _iter_absolute_draws(correlation: Floats, seed: int | None) -> Iterator[Floats]:
    """Yield (m, batch) absolute values of standard normal variables with this `correlation`."""
    values, vectors = np.linalg.eigh(correlation)
    # The symmetric square root does not depend on the signs or the order of the eigenvectors.
    root = (vectors * np.sqrt(values.clip(0))) @ vectors.T
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    generator = np.random.default_rng(seed)
    for _ in range(min(max(_MAX_VALUES // len(root), _MIN_DRAWS), _MAX_DRAWS) // _BATCH_DRAWS):
        yield np.abs(root @ generator.standard_normal((len(root), _BATCH_DRAWS)))
