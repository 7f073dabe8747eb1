"""The Gram-based decomposition and the compensated gradient, against QR and exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose

from paribus.errors import DataError
from paribus.numerics.compensated_arithmetic import compute_residual_gradient
from paribus.numerics.decomposition import decompose, is_well_conditioned


def decompose_matrix(matrix):
    """Return the decomposition with the last column as its target, and the extended matrix."""

    def extend(extension):
        return matrix if extension is None else np.hstack([matrix, matrix @ extension])

    def compute_gram(extension):
        return extend(extension).T @ extend(extension)

    k = matrix.shape[1] - 1
    result = decompose(compute_gram(None), compute_gram, range(k), [k], np.linalg.norm(matrix, axis=0), np.zeros(k + 1))
    return result, extend(result.extension)


@pytest.mark.parametrize("degree", [1, 4, 9])
def test_polynomial_design_matches_qr(degree):
    rng = np.random.default_rng(0)
    design, outcome = np.vander(rng.random(200), degree + 1, increasing=True), rng.normal(size=200)
    result, extended = decompose_matrix(np.column_stack([design, outcome]))
    q, r = np.linalg.qr(design)
    q *= np.sign(r.diagonal())
    residuals = outcome - q @ (q.T @ outcome)
    assert_allclose(extended @ result.basis, q, atol=1e-8)
    assert_allclose(result.coordinates[:, 0], q.T @ outcome, atol=1e-8)
    assert_allclose(extended @ result.residual_combinations[:, 0], residuals, atol=1e-8)
    assert_allclose(result.residual_gram, [[residuals @ residuals]], rtol=1e-9)


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_aliased_column_has_its_linear_dependency(scale):
    a, b, c, outcome = np.random.default_rng(1).normal(size=(4, 50))
    result, _ = decompose_matrix(np.column_stack([a, b, scale * (2 * a - b), c, outcome]))
    assert list(result.independent_columns) == [0, 1, 3]
    assert list(result.aliased_columns) == [2]
    assert_allclose(result.aliased_columns[2], [-2 * scale, scale, 1, 0, 0], atol=1e-10 * scale)


def test_overflow_is_an_error():
    with pytest.raises(DataError, match="overflow"), np.errstate(over="ignore"):
        decompose_matrix(np.full((3, 2), 1e200))


@pytest.mark.parametrize("correlation, expected", [(0.99, True), (0.9999, False), (np.nan, False)])
def test_conditioning_follows_the_smallest_eigenvalue(correlation, expected):
    gram = np.array([[1 + 0 * correlation, correlation], [correlation, 1]])
    assert is_well_conditioned(gram, np.ones(2)) is expected


@pytest.mark.parametrize("weights", [None, np.linspace(0.1, 3, 40)])
def test_gradient_matches_rational_arithmetic(weights):
    block = 1e6 + np.random.default_rng(2).normal(size=(3, 40))
    combination = np.array([0.3, 0.7, -1])
    to_exact = np.vectorize(Fraction, otypes=[object])
    residuals = to_exact(combination) @ to_exact(block)
    weighted = residuals * (1 if weights is None else to_exact(weights))
    leading, remainder, sum_of_squares = compute_residual_gradient(block, combination, weights)
    errors = (to_exact(leading) + to_exact(remainder)) / (to_exact(block) @ weighted) - 1
    # Products are accurate to 2^-79, and the residuals cancel six digits. Plain float64 would give about 1e-10.
    assert np.abs(errors).max() < 2**-79 * 1e6
    assert_allclose(sum_of_squares, float(weighted @ residuals), rtol=1e-14)
