"""Adjust p-values for multiple testing."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from paribus.arrays import Floats
from paribus.errors import DataError, FormulaError
from paribus.models.coefficients import TermMapping

METHODS = ("holm", "bonferroni", "bh")


def adjust(p_values: Any, method: str = "holm") -> Floats | TermMapping:
    """Adjust p-values for multiple testing.

    Parameters
    ----------
    p_values : sequence or mapping of float
        The p-values, such as `fit.p`. A missing value stays NaN and does not count as a test.
    method : {"holm", "bonferroni", "bh"}, default "holm"
        Holm's and Bonferroni's methods control the family-wise error rate. Benjamini and Hochberg's ("bh") controls
        the false discovery rate.

    Returns
    -------
    numpy.ndarray or mapping
        The adjusted p-values in their original order, as a mapping if `p_values` is one.

    Examples
    --------
    >>> pb.adjust([0.01, 0.04, 0.03])
    array([0.03, 0.06, 0.06])
    """
    if not isinstance(method, str) or method.lower() not in METHODS:
        raise FormulaError(f"There is no adjustment {method!r}.", f"Choose from {', '.join(map(repr, METHODS))}.")
    if isinstance(p_values, Mapping):
        return TermMapping(list(p_values), np.asarray(adjust(list(p_values.values()), method)))
    p = _validate_p_values(p_values)
    test_count = np.count_nonzero(~np.isnan(p))
    order, ranks = np.argsort(p)[:test_count], np.arange(1, test_count + 1)
    if method.lower() == "holm":
        adjusted = np.maximum.accumulate(p[order] * ranks[::-1])
    elif method.lower() == "bh":
        adjusted = np.minimum.accumulate((p[order] * test_count / ranks)[::-1])[::-1]
    else:
        adjusted = p[order] * test_count
    p[order] = np.minimum(adjusted, 1)
    return p


def _validate_p_values(p_values: Any) -> Floats:
    try:
        p = np.array(p_values, np.float64)
    except TypeError, ValueError:
        p = None
    if p is None or p.ndim != 1:
        raise DataError("The p-values are not a flat list of numbers.", "Give a list, an array, a column or fit.p.")
    if len(outside := p[(p < 0) | (p > 1)]):
        raise DataError(f"{outside[0]:g} is not a p-value.", "Give numbers from 0 to 1.")
    return p
