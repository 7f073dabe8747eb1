"""Variance inflation factors, generalized to terms of several columns (Fox and Monette 1992)."""

import numpy as np

from paribus.arrays import Floats
from paribus.design.matrix.terms import TermColumns
from paribus.models.solution import LeastSquaresSolution


def compute_vifs(solution: LeastSquaresSolution) -> dict[TermColumns, tuple[float, int]]:
    """Return the VIF and the number of columns of each estimated term, with no pass over the rows."""
    column_indices, inverse_factor = _compute_centered_inverse_factor(solution)
    if not len(column_indices):
        return {}
    inverse_factor = inverse_factor / np.linalg.norm(inverse_factor, axis=1, keepdims=True)
    factor = np.linalg.inv(inverse_factor)
    vifs = {}
    for term in solution.design.terms:
        if (in_term := (column_indices >= term.start) & (column_indices < term.start + term.width)).any():
            # det(X'X) over the term's block, times that of the same block of the inverse.
            log_determinant = sum(
                np.log(np.linalg.svdvals(block)).sum() for block in (inverse_factor[in_term], factor[:, in_term])
            )
            vifs[term] = max(float(np.exp(2 * log_determinant)), 1.0), int(in_term.sum())
    return vifs


def get_source_columns(term: TermColumns) -> set[str]:
    return {name for variable in term.term for name in variable.list_columns()}


def _compute_centered_inverse_factor(solution: LeastSquaresSolution) -> tuple[np.ndarray, Floats]:
    """Return the slopes' column indices, and a square root of the inverse of their centered cross-products."""
    column_indices, r_inverse, constant = solution.column_indices, solution.r_inverse, solution.constant_direction
    if solution.design.formula.intercept:
        return column_indices[1:], r_inverse[1:, 1:]
    if constant is None:
        return column_indices, r_inverse
    # Dummies span the constant, so one of them is dropped in its favor.
    columns = np.linalg.inv(r_inverse)
    keep = np.arange(len(column_indices)) != np.argmax(np.abs(r_inverse @ constant) * np.linalg.norm(columns, axis=0))
    centered = (columns - np.outer(constant, constant @ columns))[:, keep]
    return column_indices[keep], np.linalg.inv(np.linalg.qr(centered).R)
