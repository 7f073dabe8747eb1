"""Linear restrictions on the coefficients, in the orthonormal coordinates in which every Wald test is computed."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from paribus.arrays import Floats
from paribus.covariance.covariance import Covariance
from paribus.design.matrix.design import INTERCEPT
from paribus.errors import EstimationError, FormulaError
from paribus.messages import Call
from paribus.models.solution import LeastSquaresSolution
from paribus.models.wald import Test
from paribus.runtime.threads import numerical_context


@dataclass(frozen=True, eq=False, slots=True)
class Restrictions:
    """A null hypothesis of m independent linear restrictions.

    Attributes
    ----------
    contrasts : (m, k)
        Orthonormal rows, in the coordinates of `orthonormal_coef`.
    discrepancies : (m,)
        The estimate of each contrast, less its value under the null hypothesis.
    stated_contrasts : (any, k) or None
        Rows with the same span, as the user stated them. The effective-cluster df is the smallest of theirs.
    """

    contrasts: Floats
    discrepancies: Floats
    stated_contrasts: Floats | None = None
    labels: tuple[str, ...] = ()

    @property
    def count(self) -> int:
        return len(self.discrepancies)

    def test(self, covariance: Covariance) -> Test:
        """Return the Wald test, as an F statistic."""
        with numerical_context():
            statistic, df = covariance.compute_wald_statistic(self.contrasts, self.discrepancies, self.stated_contrasts)
        return Test(statistic, self.count, df, self.labels, covariance.notes)


class Coefficients(Protocol):
    """Coefficients (k,), and the matrix that gives them from the coordinates in which their covariance is held."""

    @property
    def coef(self) -> Floats: ...

    @property
    def r_inverse(self) -> Floats: ...


def build_restrictions(
    solution: Coefficients, matrix: ArrayLike, values: ArrayLike, labels: tuple[str, ...] = ()
) -> Restrictions:
    """Reduce ``matrix @ coef = values`` to independent restrictions, or raise an error if they are inconsistent."""
    matrix, values = _validate_restrictions(matrix, values, len(solution.coef))
    contrasts, discrepancies = matrix @ solution.r_inverse, matrix @ solution.coef - values
    # Dependence is judged on the matrix, since the contrasts of ill-conditioned terms are nearly parallel.
    scaled = matrix * np.linalg.norm(solution.r_inverse, axis=1)
    row_norms = _compute_row_norms(scaled)
    left_vectors, singular_values, _ = np.linalg.svd(scaled / row_norms[:, None], full_matrices=False)
    span, scaled_discrepancies = left_vectors[:, singular_values > 1e-10], discrepancies / row_norms
    inconsistency = np.linalg.norm(scaled_discrepancies - span @ (span.T @ scaled_discrepancies))
    if not span.size or inconsistency > 1e-8 * np.linalg.norm(scaled_discrepancies):
        raise EstimationError("The restrictions contradict each other, or involve no term.", "Check them.")
    combinations = np.diag(1 / _compute_row_norms(contrasts)) if span.shape[1] == len(matrix) else span.T / row_norms
    restrictions = orthonormalize_restrictions(combinations @ contrasts, combinations @ discrepancies)
    return replace(restrictions, stated_contrasts=contrasts, labels=labels)


def orthonormalize_restrictions(contrasts: Floats, discrepancies: Floats) -> Restrictions:
    """Return the equivalent restrictions with orthonormal rows, for linearly independent `contrasts`."""
    basis, triangle = np.linalg.qr(contrasts.T)
    if not triangle.diagonal().all():
        raise EstimationError("The restricted terms are too nearly collinear to test together.", "Test fewer at once.")
    return Restrictions(basis.T, np.linalg.solve(triangle.T, discrepancies))


def build_slope_restrictions(solution: LeastSquaresSolution) -> Restrictions:
    """Return the null hypothesis of the overall F test."""
    contrasts, constant = np.eye(len(solution.coef)), solution.constant_direction
    is_slope = [term != INTERCEPT for term in solution.terms]
    stated_contrasts: Floats | None = solution.r_inverse[is_slope]
    if constant is not None:
        # A Householder reflection that takes the constant to the first axis leaves the slopes on the other axes.
        normal = constant + math.copysign(1, constant[0]) * contrasts[0]
        contrasts = (contrasts - np.outer(normal, normal) / abs(normal[0]))[1:]
        if all(is_slope):  # The constant is implicit, as in `0 + region`.
            stated_contrasts = None
    return Restrictions(contrasts, contrasts @ solution.orthonormal_coef, stated_contrasts, ("all slopes are zero",))


def _compute_row_norms(matrix: Floats) -> Floats:
    """Return the norms to divide by, with one for a zero row."""
    norms = np.linalg.norm(matrix, axis=1)
    return np.where(norms == 0, 1, norms)


def _validate_restrictions(matrix: ArrayLike, values: ArrayLike, term_count: int) -> tuple[Floats, Floats]:
    with suppress(TypeError, ValueError):
        rows = np.atleast_2d(np.asarray(matrix, float))
        right_sides = np.broadcast_to(np.asarray(values, float), len(rows))
        if rows.shape[1:] == (term_count,) and np.isfinite(rows).all() and np.isfinite(right_sides).all():
            return rows, right_sides
    raise FormulaError(
        f"Each restriction needs a finite number for each of the {term_count:,} terms, and one value.",
        t"To write them as text, use {Call('test')}.",
    )
