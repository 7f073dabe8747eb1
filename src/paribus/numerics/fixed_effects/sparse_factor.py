"""A complete sparse factorization of S, for systems on which the approximate Cholesky factor converges too slowly."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.sparse import coo_array, csc_array, diags_array
lazy from scipy.sparse.linalg import spilu, splu

from paribus.arrays import Codes, Floats, Integers
from paribus.numerics.fixed_effects.assembly import AssembledSchurMatrix
from paribus.numerics.fixed_effects.components import invert_positive
from paribus.numerics.fixed_effects.preconditioner import Preconditioner
from paribus.runtime import limits
from paribus.runtime.jit import kernel

# Subtracted from the diagonal of the scaled S. By Sylvester's law of inertia, each null vector gives a negative pivot.
_SHIFT = 1e-11


@dataclass(frozen=True, eq=False)
class SparseFactorPlan:
    """S in the elimination `order` with rows and columns multiplied by `scale`, and the cost of factorizing it."""

    order: Codes
    scale: Floats
    scaled: csc_array
    flop_count: float

    def factorize(self) -> Preconditioner:
        """Return the factor without its negative pivots, so that the others count the rank."""
        factor = splu(self.scaled, "NATURAL", diag_pivot_thresh=0, options={"SymmetricMode": True})
        # SuperLU may reorder the columns by their elimination tree. Without pivoting, its U equals D L'.
        postorder, lower = np.argsort(factor.perm_c), factor.L.tocoo()
        order, scale = self.order[postorder], self.scale[postorder]
        rows, columns, entries = (values[lower.row > lower.col] for values in (lower.row, lower.col, lower.data))
        return Preconditioner(
            order,
            np.searchsorted(columns, np.arange(len(order) + 1)),
            order[rows],
            -entries * scale[columns] * invert_positive(scale)[rows],
            scale**2 * invert_positive(factor.U.diagonal()),
        )


def plan_sparse_factor(matrix: AssembledSchurMatrix, squared_norms: Floats) -> SparseFactorPlan | None:
    """Order `matrix` by minimum degree. Return None if its factor is larger than the largest dense one."""
    m, b = matrix.border.shape
    scale = np.sqrt(invert_positive(squared_norms))
    border_rows, border_columns = np.nonzero(np.tril(matrix.border, -1))
    rows, columns = np.concatenate([matrix.rows, border_rows]), np.concatenate([matrix.columns, border_columns])
    entries = np.concatenate([matrix.entries, matrix.border[border_rows, border_columns]])
    lower = coo_array((entries * scale[rows] * scale[columns], (rows, columns)), (m, m))
    scaled = (lower + lower.T + diags_array(matrix.diagonal * scale**2 - _SHIFT)).tocsc()
    # SciPy exposes its orderings only through a factorization, and one that drops every entry costs little.
    dominant = (scaled + diags_array(np.full(m, float(m)))).tocsc()[b:, b:]
    positions = spilu(dominant, 1, 1, permc_spec="MMD_AT_PLUS_A", options={"SymmetricMode": True}).perm_c
    order = np.concatenate([b + np.argsort(positions), np.arange(b)]).astype(np.int32)
    scaled, counts = scaled[order][:, order].tocsc(), np.zeros(m)
    if not _count_fill(scaled.indptr, scaled.indices, limits.MAX_DENSE_LEVELS**2 // 2, counts):
        return None
    return SparseFactorPlan(order, scale[order], scaled, float(counts @ counts))


@kernel
def _count_fill(starts: Integers, rows: Codes, max_entries: int, counts: Floats) -> bool:
    """Count the entries in each column of the Cholesky factor. Return False as soon as they exceed `max_entries`."""
    parents, last_visits = np.full(len(counts), -1), np.arange(len(counts))
    for i in range(len(counts)):
        for index in range(starts[i], starts[i + 1]):
            j = np.int64(rows[index])
            while j < i and last_visits[j] != i:  # Row i holds the path from j to i in the elimination tree.
                if parents[j] < 0:
                    parents[j] = i
                last_visits[j] = i
                counts[j] += 1
                max_entries -= 1
                j = parents[j]
        if max_entries < 0:
            return False
    return True
