"""Sum products of scores over all pairs of points within a radius, using a k-d tree."""

import numpy as np
lazy from scipy.spatial import KDTree

from paribus.arrays import Floats, Integers
from paribus.numerics.factorization import split_range
from paribus.runtime.jit import kernel
from paribus.runtime.threads import map_parallel

_LEAF_SIZE = 48


def sum_neighbor_products(points: Floats, scores: Floats, radius: float) -> Floats:
    """Return the sum of s[i] s[j]' over (n, 3) `points` at most `radius` apart, for (n, k) `scores` s."""
    order = KDTree(points, leafsize=_LEAF_SIZE // 2, compact_nodes=False).indices
    xyz, values = np.ascontiguousarray(points[order].T), np.ascontiguousarray(scores[order].T)
    # Recursive bisection of that order gives the tree's nodes; node i has the children 2i and 2i + 1.
    edges = np.array([0, len(order)])
    while np.diff(edges).max() > _LEAF_SIZE:
        edges = np.insert(edges, range(1, len(edges)), (edges[:-1] + edges[1:]) // 2)

    def reduce_by_node(combine: np.ufunc, columns: Floats) -> Floats:
        levels = [combine.reduceat(columns, edges[:-1], axis=1).T]
        while len(levels[-1]) > 1:
            levels.append(combine(levels[-1][::2], levels[-1][1::2]))
        return np.ascontiguousarray(np.vstack([levels[-1], *levels[::-1]]))

    tree = reduce_by_node(np.minimum, xyz), reduce_by_node(np.maximum, xyz), reduce_by_node(np.add, values)
    neighbor_sums = np.zeros_like(values)
    leaves = np.arange(len(edges) - 1)
    # The cost is quadratic in the number of points, so compile earlier than the default.
    sum_neighbors = _sum_later_neighbors.compiled if len(order) > 300 else _sum_later_neighbors
    map_parallel(
        lambda batch: sum_neighbors(leaves[batch], edges, xyz, values, *tree, radius**2, neighbor_sums),
        split_range(len(leaves), 128),
    )
    upper_sum = values @ neighbor_sums.T
    return upper_sum + upper_sum.T


@kernel
def _sum_later_neighbors(
    leaves: Integers,
    edges: Integers,
    xyz: Floats,
    values: Floats,
    lower_bounds: Floats,
    upper_bounds: Floats,
    node_sums: Floats,
    squared_radius: float,
    out: Floats,
) -> None:
    """Sum each point's neighbors in later leaves, plus half of those in its leaf. Distances are squared."""
    leaf_count, k = len(edges) - 1, len(values)
    stack, common_sums = np.empty(128, np.int64), np.empty(k)
    is_neighbor, point_sums = np.empty(_LEAF_SIZE), np.empty((k, _LEAF_SIZE))
    for leaf in leaves:
        leaf_node, start, size = leaf_count + leaf, edges[leaf], edges[leaf + 1] - edges[leaf]
        x, y, z = xyz[0, start : start + size], xyz[1, start : start + size], xyz[2, start : start + size]
        common_sums[:], point_sums[:] = 0.0, 0.0
        stack[0], depth, node = leaf_node, 1, leaf_node
        while node > 1:  # Later leaves descend from the right siblings of the leaf's ancestors.
            if node % 2 == 0:
                stack[depth] = node + 1
                depth += 1
            node //= 2
        while depth:
            depth -= 1
            node = stack[depth]
            weight, min_distance, max_distance = 0.5 if node == leaf_node else 1.0, 0.0, 0.0
            for axis in range(3):
                min_distance += (
                    max(
                        0.0,
                        lower_bounds[node, axis] - upper_bounds[leaf_node, axis],
                        lower_bounds[leaf_node, axis] - upper_bounds[node, axis],
                    )
                    ** 2
                )
                max_distance += (
                    max(
                        upper_bounds[node, axis] - lower_bounds[leaf_node, axis],
                        upper_bounds[leaf_node, axis] - lower_bounds[node, axis],
                    )
                    ** 2
                )
            if min_distance > squared_radius:
                continue
            if max_distance <= squared_radius:
                for c in range(k):
                    common_sums[c] += weight * node_sums[node, c]
            elif node < leaf_count:
                stack[depth], stack[depth + 1] = 2 * node, 2 * node + 1
                depth += 2
            else:
                for j in range(edges[node - leaf_count], edges[node - leaf_count + 1]):
                    xj, yj, zj, neighbor_count = xyz[0, j], xyz[1, j], xyz[2, j], 0
                    for i in range(size):
                        inside = (x[i] - xj) ** 2 + (y[i] - yj) ** 2 + (z[i] - zj) ** 2 <= squared_radius
                        is_neighbor[i] = inside
                        neighbor_count += inside
                    for c in range(k if neighbor_count else 0):
                        value = weight * values[c, j]
                        if neighbor_count == size:
                            common_sums[c] += value
                        else:
                            for i in range(size):
                                point_sums[c, i] += is_neighbor[i] * value
        for c in range(k):
            for i in range(size):
                out[c, start + i] = point_sums[c, i] + common_sums[c]
