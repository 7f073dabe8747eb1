"""Batched linear algebra, against one dense call per matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from paribus.numerics.batched_linalg import (
    compute_gram_factors,
    compute_inverse_power,
    compute_pseudo_inverses,
    condense_stack,
)


@pytest.mark.parametrize("rank", [0, 2, 6])
def test_factors_reproduce_the_gram_matrices(rank):
    factors = np.random.default_rng(0).normal(size=(5, rank, 4)) * [1e-6, 1, 1, 1e6]
    actual = compute_gram_factors(factors.mT @ factors)
    assert_allclose(actual.mT @ actual, factors.mT @ factors, rtol=1e-9, atol=1e-200)


def test_condensing_preserves_second_moments():
    stack = np.random.default_rng(1).normal(size=(30, 2, 3))
    actual = condense_stack(stack)
    assert len(actual) == 6
    assert_allclose(*(np.einsum("bij,bkl->ijkl", matrices, matrices) for matrices in (actual, stack)))


@pytest.mark.parametrize("power", [0.5, 1])
@pytest.mark.parametrize("leverage", [0.001, 0.9, 1])
def test_inverse_power_matches_the_spectrum(power, leverage):
    vectors = np.linalg.qr(np.random.default_rng(2).normal(size=(2, 3, 3)))[0]
    eigenvalues = np.array([[[0, 0.001, 0.01]], [[0, 0.002, leverage]]])
    powers, null_projections = compute_inverse_power(vectors * eigenvalues @ vectors.mT, power)
    expected = vectors * np.where(eigenvalues < 1, 1 - eigenvalues, np.inf) ** -power @ vectors.mT
    assert_allclose(powers, expected, atol=1e-12)
    if leverage < 1:
        assert null_projections is None
    else:
        assert_allclose(null_projections, vectors * (eigenvalues == 1) @ vectors.mT, atol=1e-12)


@pytest.mark.parametrize("count, size", [(4, 3), (100, 3), (4, 12)])
def test_pseudo_inverses_match_numpy(count, size):
    factors = np.random.default_rng(3).normal(size=(count, 40, size))
    factors[2, :, 0] = factors[2, :, 1]
    matrices = factors.mT @ factors / 40
    inverses, singular_indices, null_vectors = compute_pseudo_inverses(matrices)
    assert_allclose(inverses, np.linalg.pinv(matrices, rcond=1e-10), atol=1e-10)
    assert list(singular_indices) == [2]
    assert_allclose(null_vectors[0] @ null_vectors[0].T, np.eye(size) - inverses[2] @ matrices[2], atol=1e-10)
