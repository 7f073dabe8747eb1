"""The leverage adjustment of CR2 and CR3, and the sandwich meat of adjusted columns. Arrays only.

A cluster's residuals are multiplied by A = B^-power, where B is its block of (I - H)(I - H)'. The power is 1/2 for CR2
and 1 for CR3. With Z the orthonormal design, B = I - L C L'. Either L is Z and the middle matrix C is the identity, or,
for weighted CR2, L is [Z, WZ] and C comes from `build_middle_matrix`.
"""

import numpy as np

from paribus.arrays import Codes, Floats
from paribus.numerics.batched_linalg import compute_inverse_power
from paribus.numerics.scatter_gather import sum_block_by_level
from paribus.numerics.tiled_product import compute_inner_products


def build_middle_matrix(weighted_gram: Floats) -> Floats:
    """Return C = [[-Z'W²Z, I], [I, 0]], where `weighted_gram` is Z'W²Z."""
    identity = np.eye(len(weighted_gram))
    return np.block([[-weighted_gram, identity], [identity, np.zeros_like(identity)]])


def compute_adjustment_matrices(
    factors: Floats, middle: Floats | None, power: float, nested_leverage: Floats | float = 0.0
) -> tuple[Floats, Floats | None]:
    """Return A for each of b clusters, and the projections on the null spaces of B if any B is singular.

    Parameters
    ----------
    factors : (b, d, p)
        L, in any orthonormal basis of each cluster's rows.
    middle : (p, p) or None
        C, or None for the identity.
    nested_leverage : (b, d, d) or float
        A further term to subtract from B, for nested effects that are not in L.
    """
    leverage = factors @ (factors.mT.copy() if middle is None else middle @ factors.mT)
    leverage += nested_leverage
    return compute_inverse_power(leverage, power)


def apply_leverage_adjustment(
    columns: Floats, design: Floats, codes: Codes, power: float, sqrt_weights: Floats | None = None
) -> Floats:
    """Return the (m, n) `columns` with each cluster's rows multiplied by A.

    A does not depend on the outcome, so the result gives the adjusted scores of any residuals.

    Parameters
    ----------
    design : (p, n)
        Orthonormal rows. Like `columns`, they are already multiplied by the square roots of any weights.
    codes : (n,)
        Each row's cluster.
    sqrt_weights : (n,), optional
        Selects the weighted form of CR2, which adjusts unweighted residuals.
    """
    factors, middle, scale = design, None, 1.0 if sqrt_weights is None else sqrt_weights
    if sqrt_weights is not None:
        weighted = design * sqrt_weights
        factors, middle = np.vstack([design / sqrt_weights, weighted]), build_middle_matrix(weighted @ weighted.T)
    adjusted, order, sizes = (columns * scale).T, np.argsort(codes, kind="stable"), np.bincount(codes)
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes):
        rows = order[starts[sizes == size, None] + np.arange(size)]
        # A is the identity outside the column space of L.
        basis, triangle = np.linalg.qr(factors.T[rows])
        adjustment = compute_adjustment_matrices(triangle, middle, power)[0]
        coordinates = basis.mT @ adjusted[rows]
        adjusted[rows] += basis @ (adjustment @ coordinates - coordinates)
    return adjusted.T / scale


def compute_batched_meats(columns: Floats, residuals: Floats, codes: Codes | None, cluster_count: int) -> Floats:
    """Return the (b, m, m) meats of the (m, n) `columns`, one for each row of the (b, n) `residuals`.

    Scores are summed by cluster unless `codes` is None. `residuals` may be overwritten.
    """
    if codes is None:
        residuals *= residuals
        return np.stack([compute_inner_products(residuals * column, columns) for column in columns], axis=1)
    scores = np.stack([sum_block_by_level(codes, cluster_count, residuals * column) for column in columns], axis=1)
    return scores @ scores.mT
