"""Preconditioned conjugate gradients on a panel of right-hand sides."""

from collections.abc import Callable

import numpy as np

from paribus.arrays import Floats
from paribus.runtime.jit import kernel
from paribus.runtime.simd import LANES, allocate_panel, load, make_zero_vector, store
from paribus.runtime.threads import raise_if_cancelled

TOLERANCE = 2e-12
# Rounding limits the accuracy on a singular system, where further iterations diverge.
_STAGNATION_TOLERANCE = 1e-10

Operator = Callable[[Floats], Floats]


def solve_conjugate_gradient(
    multiply_matrix: Operator,
    precondition: Operator,
    x: Floats,
    residual: Floats,
    scale: Floats,
    max_iterations: int,
    stop_on_stagnation: bool,
) -> bool:
    """Update the (m, LANES) panels `x` and `residual` in place, and return whether every lane converged.

    A lane has converged when its residual, in the preconditioner's norm, is at most `TOLERANCE` times its `scale`.
    With `stop_on_stagnation`, return early if the convergence rate so far is too slow for `max_iterations`.
    """
    direction = precondition(residual)
    squared_norms = initial_norms = _compute_inner_products(residual, direction)
    tolerances = (TOLERANCE * scale) ** 2
    active = squared_norms > tolerances
    for iteration in range(1, max_iterations + 1):
        if not active.any():
            return True
        raise_if_cancelled()
        product = multiply_matrix(direction)
        curvature = _compute_inner_products(direction, product)
        step_size = np.divide(squared_norms, curvature, out=np.zeros(LANES), where=active & (curvature > 0))[None]
        _add_multiple(x, x, step_size, direction)
        _add_multiple(residual, residual, -step_size, product)
        preconditioned = precondition(residual)
        squared_norms, previous_norms = _compute_inner_products(residual, preconditioned), squared_norms
        active &= (squared_norms > tolerances) & (
            (squared_norms < previous_norms) | (squared_norms > (_STAGNATION_TOLERANCE * scale) ** 2)
        )
        if stop_on_stagnation and iteration > 3:
            required_norms = initial_norms[active] * (tolerances[active] / initial_norms[active]) ** (
                iteration / max_iterations
            )
            if (squared_norms[active] > required_norms).any():
                return False
        beta = np.divide(squared_norms, previous_norms, out=np.zeros(LANES), where=active)[None]
        _add_multiple(direction, preconditioned, beta, direction)
    return not active.any()


def scale_rows(factors: Floats, panel: Floats) -> Floats:
    """Apply the diagonal preconditioner `factors` to `panel`."""
    return np.multiply(panel, factors[:, None], out=allocate_panel(len(panel)))


@kernel
def _compute_inner_products(first_panel: Floats, second_panel: Floats) -> Floats:
    """Return the inner product in each lane."""
    total, out = make_zero_vector(), np.empty((1, LANES))
    for row in range(len(first_panel)):
        total = total + load(first_panel, row) * load(second_panel, row)
    store(out, 0, total)
    return out[0]


@kernel
def _add_multiple(out: Floats, base: Floats, multiples: Floats, panel: Floats) -> None:
    """Set `out` to base + multiples * panel, where `multiples` is (1, LANES)."""
    coefficients = load(multiples, 0)
    for row in range(len(out)):
        store(out, row, load(base, row) + coefficients * load(panel, row))
