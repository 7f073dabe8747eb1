"""Orthonormalize a design from its Gram matrix, to the accuracy of a QR factorization.

The Cholesky factor loses digits only on columns that are nearly collinear with earlier ones. Each such column is
replaced by its residual and the Gram matrix is recomputed, until every column is well conditioned or aliased.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf, dpstrf, dtrtri

from paribus.arrays import EPSILON, Floats, Integers
from paribus.errors import DataError, EstimationError

# A column that retains this share of its squared norm loses three digits, which leaves twelve.
MIN_PIVOT_SHARE = 1e-3
_MIN_RESOLVABLE_PIVOT = 1e-8
COLLINEARITY_TOLERANCE = 1e-11
_MAX_PASSES = 12


@dataclass(frozen=True, eq=False, slots=True)
class Decomposition:
    """The factorization of a matrix Z with K columns, r independent regressors and t targets.

    Attributes
    ----------
    independent_columns : (r,)
        The regressors that are not collinear with earlier ones.
    extension : (K, E - K) or None
        Z is extended by the columns Z @ extension, to E columns in all.
    basis : (E, r)
        Combinations that give orthonormal columns Q. The first j span the first j independent columns.
    coordinates : (r, t)
        Q'W times each target.
    residual_combinations : (E, t)
        Combinations that give the residual of each target.
    residual_gram : (t, t)
    aliased_columns : dict
        Maps each collinear regressor or exactly fitted target to a (K,) combination that is zero.
    column_norms, rounding_error_bounds : (K,)
        The norm of each column of Z, and a bound on the norm of its error.
    """

    independent_columns: Integers
    extension: Floats | None
    basis: Floats
    targets: tuple[int, ...]
    coordinates: Floats
    residual_combinations: Floats
    residual_gram: Floats
    aliased_columns: dict[int, Floats]
    column_norms: Floats
    rounding_error_bounds: Floats

    def to_original_columns(self, combinations: Floats) -> Floats:
        """Express combinations of the extended columns as combinations of the columns of Z."""
        if self.extension is None:
            return combinations
        return combinations[: len(self.extension)] + self.extension @ combinations[len(self.extension) :]


def decompose(
    gram: Floats,
    compute_extended_gram: Callable[[Floats], Floats],
    regressors: Sequence[int],
    targets: Sequence[int],
    raw_norms: Floats,
    error_bounds: Floats,
) -> Decomposition:
    """Orthonormalize the `regressors` of Z, and project the `targets` on them.

    Parameters
    ----------
    gram : (K, K)
        Z'WZ.
    compute_extended_gram : callable
        Returns the Gram matrix of Z extended by (K, m) combinations, at the cost of a pass.
    raw_norms : (K,)
        The column norms before centering or demeaning.
    error_bounds : (K,)
        A bound on the norm of each column's error, apart from rounding.
    """
    if not math.isfinite(sum(gram.diagonal().tolist())):
        raise DataError("The products of the model's columns overflow.", "Rescale the largest, as in I(x / 1e9).")
    width, k = len(gram), len(regressors)
    order = np.array([*regressors, *targets])
    column_norms = np.sqrt(gram.diagonal())
    error_bounds = error_bounds + 4 * EPSILON * raw_norms
    base_thresholds = np.maximum(error_bounds, COLLINEARITY_TOLERANCE * raw_norms)
    for target in targets:
        base_thresholds[target] = error_bounds[target]  # Any residual above rounding error is retained.
    replacements: dict[int, Floats] = {}  # Keyed by index in `order`.
    dependencies: dict[int, Floats] = {}
    extension, column_indices, thresholds = None, order, base_thresholds[order]
    for _ in range(_MAX_PASSES):
        products = gram.take(column_indices, 0).take(column_indices, 1)
        norms = np.sqrt(products.diagonal())
        is_nonzero = norms > thresholds
        needs_update = False
        if all(is_nonzero.tolist()):
            scale = np.reciprocal(norms)
        else:
            is_nonzero[list(dependencies)] = False
            for j in map(int, np.flatnonzero(~is_nonzero)):
                if j not in dependencies:
                    dependencies[j] = replacements.pop(j, np.eye(1, width, order[j])[0])
                    needs_update |= _eliminate_column(replacements, order[j], dependencies[j])
            scale, thresholds = is_nonzero / (norms + ~is_nonzero), np.where(is_nonzero, thresholds, 0)
        scaled = products * scale * scale[:, None]
        inverse_factor = _compute_inverse_factor(scaled[:k, :k], np.square(thresholds * scale)[:k])
        projections = inverse_factor.T @ scaled[:k, k:]
        ill_conditioned = [j for j in _find_small_pivots(inverse_factor, projections) if is_nonzero[j]]
        if not (needs_update or ill_conditioned):
            break
        columns = np.eye(width) if extension is None else np.hstack([np.eye(width), extension])
        for j in ill_conditioned:
            predecessor_count = min(j, k)
            inverse = inverse_factor[:predecessor_count, :predecessor_count]
            weights = np.zeros(columns.shape[1])
            weights[column_indices[:predecessor_count]] = (
                -(inverse @ (inverse.T @ scaled[:predecessor_count, j])) * scale[:predecessor_count] * norms[j]
            )
            weights[column_indices[j]] = 1
            replacements[j] = columns @ weights
        extension, column_indices, thresholds = (
            np.zeros((width, len(replacements))),
            order.copy(),
            base_thresholds[order],
        )
        for i, (j, combination) in enumerate(replacements.items()):
            extension[:, i], column_indices[j] = combination, width + i
            thresholds[j] = max(thresholds[j], np.abs(combination) @ error_bounds)
        thresholds[list(dependencies)] = np.inf
        gram = compute_extended_gram(extension)
    else:
        raise EstimationError(
            "The terms are too nearly collinear to tell apart.", "Use poly() for powers, or center() the variables."
        )

    basis = np.zeros((len(gram), k))
    basis[column_indices[:k]] = inverse_factor * scale[:k, None]
    projections *= norms[k:]
    residuals = basis @ -projections
    for target, row in enumerate(column_indices[k:].tolist()):
        residuals[row, target] = 1
    residual_gram = products[k:, k:] - projections.T @ projections
    independent_columns = order[:k]
    if dependencies:
        basis, independent_columns = basis[:, is_nonzero[:k]], independent_columns[is_nonzero[:k]]
        residual_gram *= np.outer(is_nonzero[k:], is_nonzero[k:])
    coordinates = basis.T @ gram.take(order[k:], 1)
    aliased_columns = {int(order[j]): combination for j, combination in sorted(dependencies.items())}
    return Decomposition(
        independent_columns,
        extension,
        basis,
        tuple(targets),
        coordinates,
        residuals,
        residual_gram,
        aliased_columns,
        column_norms,
        error_bounds,
    )


def is_well_conditioned(gram: Floats, squared_norms: Floats) -> bool:
    """Return whether every combination of columns retains `MIN_PIVOT_SHARE` of the original (K,) `squared_norms`."""
    return bool(np.isfinite(gram.trace())) and not dpotrf(gram - np.diag(MIN_PIVOT_SHARE * squared_norms))[1]


def invert_pivoted_cholesky(matrix: Floats, scale: Floats, tolerance: float, max_rank: int | None = None) -> Floats:
    """Return R (m, rank) such that R R' is a generalized inverse of the positive semidefinite `matrix`.

    `tolerance` applies to the pivots after the rows and columns are multiplied by `scale` (m,).
    """
    scaled = matrix * scale * scale[:, None]
    if not scaled.diagonal().max(initial=0) > tolerance or max_rank == 0:
        return np.zeros((len(matrix), 0))
    factor, order, rank, _ = dpstrf(scaled, tol=tolerance)
    pivots = order[: min(rank, max_rank or rank)] - 1
    inverse_factor, rank = np.zeros((len(matrix), len(pivots))), len(pivots)
    inverse_factor[pivots] = np.triu(dtrtri(factor[:rank, :rank])[0]) * scale[pivots, None]
    return inverse_factor


def _eliminate_column(replacements: dict[int, Floats], column: int, dependency: Floats) -> bool:
    """Substitute an aliased `column` out of `replacements`, and return whether any of them changed."""
    affected = [j for j, combination in replacements.items() if combination[column]]
    for j in affected:
        replacements[j] = replacements[j] - replacements[j][column] * dependency
    return bool(affected)


def _find_small_pivots(inverse_factor: Floats, projections: Floats) -> list[int]:
    """Return the indices of the regressors, then of the targets, that retain less than `MIN_PIVOT_SHARE`."""
    # This lower bound on a regressor's pivot also reflects cancellation among the earlier columns.
    shares = [1 / square if square else 0.0 for square in np.vecdot(inverse_factor.T, inverse_factor.T).tolist()]
    shares += [1 - square for square in np.vecdot(projections.T, projections.T).tolist()]
    return [j for j, share in enumerate(shares) if share < MIN_PIVOT_SHARE]


def _compute_inverse_factor(scaled: Floats, min_pivots: Floats, metric: Floats | None = None) -> Floats:
    """Return upper triangular U with U'AU = I, except that numerically dependent columns are zero.

    Parameters
    ----------
    min_pivots : (k,)
        A column with a smaller pivot is rounding error, and is excluded from later columns.
    metric : (k, k), optional
        The quadratic form that gives the squared norm of a combination's weights on the original columns.
    """
    k = len(scaled)
    if not any((scaled.diagonal() > min_pivots).tolist()):
        return np.zeros((k, k))
    factor, failed = dpotrf(scaled)
    if not failed and all((np.square(factor.diagonal()) > min_pivots).tolist()):
        inverse_factor = dtrtri(factor)[0]
        squared_norms = np.vecdot(inverse_factor.T, (inverse_factor if metric is None else metric @ inverse_factor).T)
        if all(square * _MIN_RESOLVABLE_PIVOT < 1 for square in squared_norms.tolist()):
            return inverse_factor
    inverse_factor, half = np.zeros((k, k)), k // 2
    if half:
        metric = np.eye(k) if metric is None else metric
        inverse_factor[:half, :half] = leading = _compute_inverse_factor(
            scaled[:half, :half], min_pivots[:half], metric[:half, :half]
        )
        projections = leading.T @ scaled[:half, half:]
        complement = np.vstack([-leading @ projections, np.eye(k - half)])
        inverse_factor[:, half:] = complement @ _compute_inverse_factor(
            scaled[half:, half:] - projections.T @ projections, min_pivots[half:], complement.T @ metric @ complement
        )
    return inverse_factor
