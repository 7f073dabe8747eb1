"""The linear dependencies among a fit's columns, and the hypotheses that remain testable despite them."""

import numpy as np
from scipy.linalg import qr, solve_triangular

from paribus.arrays import Floats
from paribus.models.solution import LeastSquaresSolution
from paribus.models.stages import solve_two_stages

_TOLERANCE = 1e-7


def find_linear_dependencies(solution: LeastSquaresSolution) -> tuple[list[int], Floats]:
    """Return the omitted columns' indices, and the combinations (width, m) of columns that are zero in the fit."""
    design, decomposition = solution.design, solution.decomposition
    if not solution.omitted:
        return [], np.zeros((design.width, 0))
    regressors = design.get_column_indices(design.terms, intercept=True)
    omitted = sorted(set(regressors) - set(solution.column_indices.tolist()))
    aliased_columns = dict(decomposition.aliased_columns)
    if design.endogenous:
        aliased_columns |= solve_two_stages(design, decomposition).aliased_columns
    combinations = np.zeros((design.width, len(omitted)))
    for j, column in enumerate(omitted):
        combinations[regressors, j] = aliased_columns[column][regressors]
    return omitted, combinations


def find_testable_contrasts(solution: LeastSquaresSolution, hypotheses: Floats, aliases: Floats) -> Floats:
    """Return orthonormal contrasts (r, k) for the estimable part of `hypotheses`.

    Parameters
    ----------
    hypotheses : (m, width)
        Independent combinations of the coefficients, including omitted ones but not the intercept.
    aliases : (width, a)
        From `find_linear_dependencies`.
    """
    if aliases.size:
        sizes = np.abs(aliases) * solution.decomposition.column_norms[:, None]
        aliases = np.where(sizes < _TOLERANCE * sizes.max(axis=0), 0, aliases)
        violations = hypotheses @ aliases
        violations[np.abs(violations) < _TOLERANCE * (np.abs(hypotheses) @ np.abs(aliases))] = 0
        if (is_violated := violations.any(axis=1)).any():
            combinations = _compute_left_null_space(violations[is_violated][:, violations.any(axis=0)])
            hypotheses = np.vstack([hypotheses[~is_violated], combinations @ hypotheses[is_violated]])
    contrasts = hypotheses[:, solution.column_indices] @ solution.r_inverse
    if len(contrasts) < 2:
        return contrasts / np.linalg.norm(contrasts, axis=1, keepdims=True)
    return np.linalg.qr(contrasts.T)[0].T


def _compute_left_null_space(rows: Floats) -> Floats:
    """Return the combinations of `rows` that are zero. Equilibration makes the rank independent of units."""
    scale = np.ones((len(rows), 1))
    for _ in range(8):
        largest = np.sqrt(np.abs(rows).max(axis=1, keepdims=True))
        rows, scale = rows / largest, scale / largest
        rows /= np.sqrt(np.abs(rows).max(axis=0))
    # Elimination, unlike a rotation, never adds up rows that no relation joins, whose units may differ.
    triangle, order = qr(rows.T, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(triangle.diagonal()) > _TOLERANCE)
    combinations = make_unit_rows(order[rank:].tolist(), len(rows))
    combinations[:, order[:rank]] = -solve_triangular(triangle[:rank, :rank], triangle[:rank, rank:]).T
    return np.where(np.abs(combinations) < 1e-12, 0, combinations) * scale.T


def compute_orthogonal_complement(space: Floats, subspace: Floats) -> Floats:
    """Return the orthogonal complement of `subspace` in `space`. All three have orthonormal rows."""
    if not len(subspace):
        return space
    return np.linalg.svd(subspace @ space.T)[2][len(subspace) :] @ space


def make_unit_rows(indices: list[int], width: int) -> Floats:
    rows = np.zeros((len(indices), width))
    rows[range(len(indices)), indices] = 1
    return rows
