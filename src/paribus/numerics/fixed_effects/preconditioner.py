"""An approximate Cholesky factor of each effect's diagonal block of S, which is a graph Laplacian.

Eliminating a level forms a clique of its neighbors. A random tree with the same expected weights replaces that
clique (Kyng and Sachdeva 2016), so the factor stays about as sparse as the graph, whatever its diameter.
"""

from dataclasses import dataclass

import numpy as np

from paribus.arrays import Codes, Floats, Integers
from paribus.numerics.fixed_effects.assembly import AssembledSchurMatrix
from paribus.runtime.jit import kernel
from paribus.runtime.simd import allocate_panel, load, store


@dataclass(frozen=True, eq=False)
class Preconditioner:
    """An L D L' factorization. The column of L for level order[j] is stored in starts[j]:starts[j + 1]."""

    order: Codes
    starts: Integers
    rows: Codes
    multipliers: Floats
    inverse_pivots: Floats

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.inverse_pivots))

    def solve(self, panel: Floats) -> Floats:
        x = allocate_panel(len(panel))
        x[:] = panel
        _substitute(self.order, self.starts, self.rows, self.multipliers, self.inverse_pivots, x)
        return x


def build_preconditioner(
    matrix: AssembledSchurMatrix, column_components: Integers, inverse_diagonal: Floats
) -> Preconditioner:
    """Factorize `matrix`. `column_components` is the (m,) component of each column, or -1 for a slope."""
    m, b = matrix.border.shape
    border_rows, border_columns = np.tril_indices(b, -1)
    rows, columns = np.concatenate([matrix.rows, border_rows]), np.concatenate([matrix.columns, border_columns])
    weights = -np.concatenate([matrix.entries, matrix.border[border_rows, border_columns]])
    is_edge = (column_components[rows] == column_components[columns]) & (column_components[rows] >= 0) & (weights > 0)
    rows, columns, weights = rows[is_edge], columns[is_edge], weights[is_edge]
    degrees = np.bincount(rows, minlength=m) + np.bincount(columns, minlength=m)
    order = np.argsort(degrees + np.random.default_rng(0).random(m)).astype(np.int32)
    positions = np.empty(m, np.int32)
    positions[order] = np.arange(m)
    starts, neighbors, multipliers, pivots = _factorize_laplacian(positions[rows], positions[columns], weights, m)
    # The last level of a connected set has no pivot. It takes its entry of `inverse_diagonal`.
    return Preconditioner(
        order,
        starts,
        order[neighbors],
        multipliers,
        np.divide(1, pivots, out=inverse_diagonal[order], where=pivots > 0),
    )


@kernel
def _factorize_laplacian(
    sources: Codes, targets: Codes, weights: Floats, m: int
) -> tuple[Integers, Codes, Floats, Floats]:
    # Each edge is in a linked list at its lower end. A tree has fewer edges than the star it replaces, and reuses them.
    head, next_edge, upper_ends = (
        np.full(m, -1, np.int64),
        np.empty(len(weights), np.int64),
        np.empty(len(weights), np.int32),
    )
    for edge in range(len(weights)):
        lower_end, upper_ends[edge] = min(sources[edge], targets[edge]), max(sources[edge], targets[edge])
        next_edge[edge], head[lower_end] = head[lower_end], edge
    starts, pivots = np.zeros(m + 1, np.int64), np.zeros(m)
    rows, multipliers = np.empty(2 * len(weights) + m, np.int32), np.empty(2 * len(weights) + m)
    neighbor_weights, slots, cumulative_weights = np.zeros(m), np.empty(m, np.int64), np.empty(m)
    random_state = 1
    for level in range(m):
        start = starts[level]
        if start + m > len(rows):
            rows, multipliers = np.concatenate((rows, rows)), np.concatenate((multipliers, multipliers))
        count, edge = 0, head[level]
        while edge >= 0:
            if neighbor_weights[upper_ends[edge]] == 0:
                rows[start + count], slots[count] = upper_ends[edge], edge
                count += 1
            neighbor_weights[upper_ends[edge]] += weights[edge]
            edge = next_edge[edge]
        starts[level + 1] = start + count
        neighbors = rows[start : start + count]
        gap = 1
        while gap < count // 3:
            gap = 3 * gap + 1
        while gap:  # Shellsort by increasing weight.
            for i in range(gap, count):
                neighbor, j = neighbors[i], i
                while j >= gap and neighbor_weights[neighbors[j - gap]] > neighbor_weights[neighbor]:
                    neighbors[j] = neighbors[j - gap]
                    j -= gap
                neighbors[j] = neighbor
            gap //= 3
        pivot = 0.0
        for i in range(count):
            pivot += neighbor_weights[neighbors[i]]
            cumulative_weights[i] = pivot
        pivots[level] = pivot
        for i in range(count):
            weight = neighbor_weights[neighbors[i]]
            multipliers[start + i], neighbor_weights[neighbors[i]] = weight / pivot, 0.0
            if i < count - 1:
                random_state = random_state * 48271 % 2147483647
                remaining_weight = pivot - cumulative_weights[i]
                target, low, high = (
                    cumulative_weights[i] + remaining_weight * random_state / 2147483647,
                    i + 1,
                    count - 1,
                )
                while low < high:
                    if cumulative_weights[(low + high) // 2] < target:
                        low = (low + high) // 2 + 1
                    else:
                        high = (low + high) // 2
                edge, lower_end = slots[i], min(neighbors[i], neighbors[low])
                upper_ends[edge], weights[edge] = max(neighbors[i], neighbors[low]), weight * (remaining_weight / pivot)
                next_edge[edge], head[lower_end] = head[lower_end], edge
    return starts, rows[: starts[m]], multipliers[: starts[m]], pivots


@kernel
def _substitute(
    order: Codes, starts: Integers, rows: Codes, multipliers: Floats, inverse_pivots: Floats, x: Floats
) -> None:
    for j in range(len(order)):
        vector = load(x, order[j])
        for i in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
            store(x, rows[i], load(x, rows[i]) + multipliers[i] * vector)
    for j in range(len(order) - 1, -1, -1):
        vector = inverse_pivots[j] * load(x, order[j])
        for i in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
            vector = vector + multipliers[i] * load(x, rows[i])
        store(x, order[j], vector)
