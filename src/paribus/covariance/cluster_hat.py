"""Powers of I - H on a cluster's rows, applied to the regressors, where H = ZZ' is its block of the hat matrix.

The columns of a large effect that crosses the clusters stay sparse. A large block is never formed: it is projected on
the Krylov subspace of the regressors, which grows until the result converges (block Lanczos).
"""

from dataclasses import dataclass

import numpy as np
lazy from scipy.sparse import csr_array

from paribus.arrays import Codes, Floats, Mask
from paribus.numerics.batched_linalg import compute_inverse_power
from paribus.runtime.threads import raise_if_cancelled

_MIN_LANCZOS_ROWS = 128
_MIN_LANCZOS_ROWS_PER_TERM = 32
_LANCZOS_TOLERANCE = 1e-13
_DEFLATION_TOLERANCE = 1e-14


@dataclass(frozen=True, eq=False)
class SparseColumns:
    """The orthonormal columns of one effect: each row's level (b, d), and its `values` (b, d, components) there."""

    level_count: int
    levels: Codes
    values: Floats

    @property
    def width(self) -> int:
        return self.level_count * self.values.shape[-1]

    def to_block_diagonal(self) -> csr_array:
        """Return a (b * d, b * width) matrix with one block for each cluster."""
        b, d, components = self.values.shape
        first_columns = self.levels * np.int64(components) + self.width * np.arange(b)[:, None]
        columns = first_columns[..., None] + np.arange(components)
        starts = np.arange(b * d + 1) * components
        return csr_array((self.values.ravel(), columns.ravel(), starts), (b * d, b * self.width))


@dataclass(frozen=True, eq=False)
class ClusterDesign:
    """The rows of b clusters in some columns: `dense` (b, d, any), followed by any `sparse` ones."""

    dense: Floats
    sparse: SparseColumns | None = None

    @property
    def width(self) -> int:
        return self.dense.shape[-1] + (self.sparse.width if self.sparse else 0)

    def compute_cross_products(self, columns: Floats) -> Floats:
        """Return the (b, q, width) products of `columns` (b, d, q) with the design."""
        products = columns.mT @ self.dense
        if self.sparse is None:
            return products
        b, d, q = columns.shape
        sparse_products = self.sparse.to_block_diagonal().T @ columns.reshape(b * d, q)
        return np.concatenate([products, sparse_products.reshape(b, self.sparse.width, q).mT], axis=-1)

    def compute_hat_matrices(self) -> Floats:
        hat_matrices = self.dense @ self.dense.mT.copy()
        if self.sparse is not None:
            levels, values = self.sparse.levels, self.sparse.values
            hat_matrices += (values @ values.mT.copy()) * (levels[:, None] == levels[:, :, None])
        return hat_matrices


@dataclass(frozen=True, eq=False)
class AdjustedColumns:
    """Columns (b, d, k) times (I - H)^-power, and their projection on the null space of I - H if there is one."""

    adjusted: Floats
    null_components: Floats | None
    is_high_leverage: Mask


def apply_adjustment_matrices(adjustment: Floats, null_projections: Floats | None, columns: Floats) -> AdjustedColumns:
    """Apply the results of `compute_inverse_power` to `columns`."""
    is_high_leverage = np.einsum("bii->b", adjustment) > adjustment.shape[1] + 10
    null_components = None if null_projections is None else null_projections @ columns
    return AdjustedColumns(adjustment @ columns, null_components, is_high_leverage)


def adjust_regressors(design: ClusterDesign, k: int, power: float) -> AdjustedColumns:
    """Apply (I - H)^-power to the first `k` columns of the orthonormal `design`."""
    b, d, _ = design.dense.shape
    if d < max(_MIN_LANCZOS_ROWS, _MIN_LANCZOS_ROWS_PER_TERM * k):
        matrices = compute_inverse_power(design.compute_hat_matrices(), power)
        return apply_adjustment_matrices(*matrices, design.dense[..., :k])
    result = AdjustedColumns(np.zeros((b, d, k)), null_components := np.zeros((b, d, k)), np.zeros(b, bool))
    for i in range(b):
        if not design.dense[i, :, :k].any():
            continue
        sparse = design.sparse and SparseColumns(
            design.sparse.level_count, design.sparse.levels[i : i + 1], design.sparse.values[i : i + 1]
        )
        basis, reduced = _run_lanczos(np.ascontiguousarray(design.dense[i]), sparse, k, power)
        result.adjusted[i], result.is_high_leverage[i] = basis @ reduced.adjusted[0], reduced.is_high_leverage[0]
        if reduced.null_components is not None:
            null_components[i] = basis @ reduced.null_components[0]
    return result


def _run_lanczos(dense: Floats, sparse: SparseColumns | None, k: int, power: float) -> tuple[Floats, AdjustedColumns]:
    """Return an orthonormal basis (d, s) of one cluster's Krylov subspace, and the result in its coordinates."""
    regressors, effect = dense[:, :k], None if sparse is None else sparse.to_block_diagonal()
    transposed_effect = None if effect is None else effect.T
    norm = np.linalg.norm(regressors)
    basis, hat_matrix, previous = np.empty((len(dense), 0)), np.empty((0, 0)), np.zeros((0, k))
    block = _extend_basis(basis, regressors / norm)
    while True:
        # Eigendecompositions at geometrically spaced sizes cost a constant multiple of the last one.
        for _ in range(max(4, len(hat_matrix) // (4 * k))):
            raise_if_cancelled()
            image = dense @ (dense.T @ block)
            if effect is not None and transposed_effect is not None:
                image += effect @ (transposed_effect @ block)
            basis, size = np.hstack([basis, block]), len(hat_matrix)
            products = basis.T @ image
            hat_matrix = np.hstack([np.vstack([hat_matrix, products[:size].T]), products])
            block = _extend_basis(basis, image)
            if not block.size:
                break
        result = apply_adjustment_matrices(*compute_inverse_power(hat_matrix[None], power), basis.T @ regressors)
        change = result.adjusted[0].copy()
        change[: len(previous)] -= previous
        previous = result.adjusted[0]
        # Rounding error grows with the condition number of I - H in the directions of the regressors.
        inflation = max(float(np.linalg.norm(previous) / norm), 1.0)
        if not block.size or np.linalg.norm(change) <= _LANCZOS_TOLERANCE * norm * inflation ** (1 + 1 / power):
            return basis, result


def _extend_basis(basis: Floats, columns: Floats) -> Floats:
    """Return orthonormal columns that extend `basis` to span `columns`, whose norms are at most one."""
    # The second pass restores the orthogonality that normalizing a small remainder loses.
    for tolerance in (_DEFLATION_TOLERANCE, 0.5):
        vectors, singular_values, _ = np.linalg.svd(columns - basis @ (basis.T @ columns), full_matrices=False)
        columns = vectors[:, singular_values > tolerance]
    return columns
