"""The path of ridge regression, from one eigendecomposition."""

import numpy as np
from scipy.linalg.lapack import dpstrf

from paribus.arrays import Floats
from paribus.selection.penalized.problem import PenalizedProblem

# Relative to the largest eigenvalue, smaller eigenvalues and penalties are rounding error.
_MIN_EIGENVALUE, _MIN_PENALTY = 1e-14, 1e-12


def solve_ridge_path(problem: PenalizedProblem, penalties: Floats) -> Floats:
    """Return the (m, p) standardized coefficients. At a penalty of zero they have the minimum norm."""
    gram = problem.compute_rows(np.arange(len(problem.columns)))
    eigenvalues, eigenvectors = _decompose_low_rank(gram) if 2 * problem.weight < len(gram) else np.linalg.eigh(gram)
    largest = eigenvalues.max(initial=0)
    is_positive = eigenvalues > _MIN_EIGENVALUE * largest
    eigenvalues, eigenvectors = eigenvalues[is_positive], eigenvectors[:, is_positive]
    coordinates, penalties = problem.correlations @ eigenvectors, penalties[:, None]
    path = (coordinates / (eigenvalues + penalties)) @ eigenvectors.T
    if len(eigenvalues) < len(gram):
        remainder = problem.correlations - eigenvectors @ coordinates
        remainder -= eigenvectors @ (remainder @ eigenvectors)  # A small penalty would magnify its rounding error.
        path += remainder / np.where(penalties > _MIN_PENALTY * largest, penalties, np.inf)
    return path


def _decompose_low_rank(gram: Floats) -> tuple[Floats, Floats]:
    """Return the r positive eigenvalues and their (p, r) eigenvectors, in time proportional to p times r squared."""
    factor, pivots, rank, _ = dpstrf(gram.T, overwrite_a=True)
    vectors, singular_values, _ = np.linalg.svd(np.triu(factor[:rank]).T[np.argsort(pivots)], full_matrices=False)
    return singular_values**2, vectors
