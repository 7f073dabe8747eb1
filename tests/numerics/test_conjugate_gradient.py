"""Conjugate gradients and the approximate Cholesky preconditioner, against dense solves."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from paribus.numerics.fixed_effects.assembly import AssembledSchurMatrix
from paribus.numerics.fixed_effects.conjugate_gradient import scale_rows, solve_conjugate_gradient
from paribus.numerics.fixed_effects.preconditioner import build_preconditioner
from paribus.runtime.simd import LANES

SIZE = 40


@pytest.fixture
def laplacian():
    """The Laplacian of a path with random edge weights."""
    weights, rows = np.random.default_rng(0).uniform(0.5, 2, SIZE - 1), np.arange(1, SIZE, dtype=np.int32)
    return AssembledSchurMatrix(np.zeros((SIZE, 0)), np.convolve(weights, [1, 1]), rows, rows - 1, -weights)


def solve_system(matrix, precondition, max_iterations, stop_on_stagnation=False):
    """Return whether the solve converged, and its largest error modulo a constant."""
    expected = np.random.default_rng(1).normal(size=(SIZE, LANES))
    expected[:, -1] = 0
    x, right_sides = np.zeros_like(expected), matrix.to_dense() @ expected
    residual = right_sides.copy()
    converged = solve_conjugate_gradient(
        matrix.multiply, precondition, x, residual, np.ones(LANES), max_iterations, stop_on_stagnation
    )
    assert_allclose(residual, right_sides - matrix.to_dense() @ x, atol=1e-11)
    return converged, np.ptp(x - expected, axis=0).max()


def test_jacobi_converges_on_a_singular_system(laplacian):
    converged, error = solve_system(laplacian, partial(scale_rows, 1 / laplacian.diagonal), 2 * SIZE)
    assert converged
    assert error < 1e-9


@pytest.mark.parametrize("max_iterations, stop_on_stagnation", [(5, False), (SIZE + 5, True)])
def test_early_exit_is_reported(laplacian, max_iterations, stop_on_stagnation):
    jacobi = partial(scale_rows, 1 / laplacian.diagonal)
    converged, error = solve_system(laplacian, jacobi, max_iterations, stop_on_stagnation)
    assert not converged
    assert error > 1e-3


def test_approximate_cholesky_is_exact_on_a_path(laplacian):
    factor = build_preconditioner(laplacian, np.zeros(SIZE, int), 1 / laplacian.diagonal)
    converged, error = solve_system(laplacian, factor.solve, 2)
    assert converged
    assert error < 1e-10
