"""Count the null vectors of S from the graph of the effects, with random probes for those that it does not show.

Each null vector that the graph shows is eliminated by fixing one level at zero. The remaining null space is the
direct sum over the connected blocks of its support, so all blocks share the same probes and are counted separately.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.linalg.lapack import dpstrf
lazy from scipy.sparse import csc_array

from paribus.arrays import Codes, Floats, Integers, Mask
from paribus.numerics.fixed_effects.components import invert_positive
from paribus.numerics.fixed_effects.schur import SchurComplement, label_connected_sets, label_pair_sets
from paribus.runtime import limits
from paribus.runtime.jit import kernel
from paribus.runtime.simd import LANES

MAX_PAIR_VECTORS = 2_000
MAX_PROBES = 128
# A block that needs more probes than this is factorized, if it is small enough.
PROBES_BEFORE_FACTORIZATION = 16
# These apply to S scaled by the diagonal of D'WD, where a probe has standard normal entries.
PIVOT_TOLERANCE = 1e-10
_SINGULAR_VALUE_TOLERANCE = 1e-3
_SUPPORT_TOLERANCE = 1e-7


@dataclass(frozen=True)
class Nullity:
    """The `count` of null vectors beyond one per connected set, and a bound on its `error`, zero if it is exact."""

    count: int
    error: int = 0


def draw_probes(schur: SchurComplement, probe_count: int, seed: int) -> Floats:
    """Return (m, probe_count) random vectors. Solving S x = 0 from one projects it on the null space."""
    draws = np.random.default_rng(seed).standard_normal((schur.size, probe_count))
    return draws * np.sqrt(invert_positive(schur.squared_norms))[:, None]


def count_null_vectors(
    schur: SchurComplement,
    connected_sets: Mapping[int, Codes],
    null_vectors: Floats,
    project: Callable[[Floats], Floats],
    count_by_factorization: Callable[[], int | None],
) -> Nullity:
    """Return the nullity of S, apart from the null vector of each connected set.

    Parameters
    ----------
    connected_sets : mapping
        The connected set of each level, for each component of dummies.
    null_vectors : (m, k)
        Two or more projected probes. They are overwritten.
    project : callable
        Projects further probes on the null space.
    count_by_factorization : callable
        Returns the count, or None if further probes cost less.
    """
    scale = np.sqrt(schur.squared_norms)[:, None]
    anchors = find_anchors(schur, connected_sets)
    null_vectors = _subtract_anchors(null_vectors, anchors)
    if (count := int(_count_singular_values(null_vectors * scale))) <= null_vectors.shape[1] - 2:
        return Nullity(count)
    pairs = _build_pair_vectors(schur, list(connected_sets), anchors)
    null_vectors = pairs.eliminate(null_vectors) * scale
    if (count := int(_count_singular_values(null_vectors))) <= null_vectors.shape[1] - 2:
        return Nullity(pairs.rank + count)
    if (exact_count := count_by_factorization()) is not None:
        return Nullity(exact_count)

    levels, sizes, traces, count = np.arange(schur.size), np.zeros(0, np.int64), np.zeros((schur.size, 0)), pairs.rank
    while True:
        probes = draw_probes(schur, max(LANES, traces.shape[1]), null_vectors.shape[1])
        projected = (pairs.eliminate(_subtract_anchors(project(probes), anchors)) * scale)[levels]
        null_vectors, traces = (
            np.hstack([null_vectors, projected]),
            np.hstack([traces, projected * (probes * scale)[levels]]),
        )
        if not len(sizes):
            levels, sizes = _find_blocks(schur, np.abs(null_vectors).max(axis=1) > _SUPPORT_TOLERANCE)
            null_vectors, traces = null_vectors[levels], traces[levels]
        ranks = _count_block_ranks(null_vectors, sizes)
        # Four spare probes make a spurious rank deficiency negligible, even among a million blocks.
        resolved = ranks <= null_vectors.shape[1] - 4
        is_small = ~resolved & (sizes <= limits.MAX_DENSE_LEVELS)
        if traces.shape[1] >= PROBES_BEFORE_FACTORIZATION and is_small.any():
            ranks[is_small] = _compute_block_nullities(schur, levels[np.repeat(is_small, sizes)], sizes[is_small])
            resolved |= is_small
        count += int(ranks[resolved].sum())
        if resolved.all():
            return Nullity(count)
        remaining = np.repeat(~resolved, sizes)
        levels, null_vectors, traces, sizes = (
            levels[remaining],
            null_vectors[remaining],
            traces[remaining],
            sizes[~resolved],
        )
        if traces.shape[1] >= MAX_PROBES:
            # The trace of a projection is its rank, and z'Pz is unbiased for it. The bound is five standard errors.
            estimates = traces.sum(axis=0)
            estimate = np.clip(round(estimates.mean()), ranks[~resolved].sum(), len(levels))
            return Nullity(count + int(estimate), 1 + int(5 * estimates.std(ddof=1) / np.sqrt(len(estimates))))


def find_anchors(schur: SchurComplement, connected_sets: Mapping[int, Codes]) -> Integers:
    """Return, for each of the m columns, the level with the largest norm in its connected set, or -1 for a slope."""
    anchors = np.full(schur.size, -1)
    for component, labels in connected_sets.items():
        start, stop = schur.offsets[component : component + 2]
        squared_norms, largest = schur.squared_norms[start:stop], np.zeros(labels.max() + 1)
        np.maximum.at(largest, labels, squared_norms)
        candidates, chosen = np.flatnonzero(squared_norms == largest[labels]), np.full(len(largest), schur.size)
        np.minimum.at(chosen, labels[candidates], candidates)
        anchors[start:stop] = start + chosen[labels]
    return anchors


def _subtract_anchors(null_vectors: Floats, anchors: Integers) -> Floats:
    """Eliminate the null vector of each connected set, in place."""
    null_vectors -= null_vectors[anchors] * (anchors >= 0)[:, None]
    return null_vectors


@dataclass(frozen=True, eq=False)
class _PairVectors:
    """Null vectors that are 1 on one effect and -1 on another, within a connected component of those two effects.

    Attributes
    ----------
    indices, entries : (m, width)
        The sparse rows of the matrix that has these vectors as its columns.
    rows, columns : (rank,)
        A maximal nonsingular submatrix.
    """

    indices: Integers
    entries: Floats
    rows: Integers
    columns: Integers

    @property
    def rank(self) -> int:
        return len(self.rows)

    def eliminate(self, null_vectors: Floats) -> Floats:
        """Subtract, in place, the combination of these vectors that makes `nulls` zero on `rows`."""
        if self.rank:
            pivots = np.zeros((self.rank, self.indices.max() + 1))
            np.add.at(pivots, (np.arange(self.rank)[:, None], self.indices[self.rows]), self.entries[self.rows])
            coefficients = np.zeros((pivots.shape[1], null_vectors.shape[1]))
            coefficients[self.columns] = np.linalg.solve(pivots[:, self.columns], null_vectors[self.rows])
            for indices, entries in zip(self.indices.T, self.entries.T):
                null_vectors -= entries[:, None] * coefficients[indices]
            null_vectors[self.rows] = 0
        return null_vectors


def _build_pair_vectors(schur: SchurComplement, components: list[int], anchors: Integers) -> _PairVectors:
    """Return the largest null vectors of every pair of `components`, minus their values at `anchors`."""
    pairs, offsets = list(combinations(components, 2)), schur.offsets
    indices, entries = np.zeros((schur.size, len(pairs)), np.int64), np.zeros((schur.size, len(pairs)))
    for index, (first, second) in enumerate(pairs):
        levels = np.r_[offsets[first] : offsets[first + 1], offsets[second] : offsets[second + 1]]
        indices[levels, index] = label_pair_sets(schur, first, second).astype(np.int64) + index * schur.size
        entries[offsets[first] : offsets[first + 1], index], entries[offsets[second] : offsets[second + 1], index] = (
            1,
            -1,
        )
    sizes = np.bincount(indices[entries != 0], minlength=indices.size)
    kept = np.argsort(-sizes, kind="stable")[: min(MAX_PAIR_VECTORS, int(np.count_nonzero(sizes)))]
    renumbered = np.full(len(sizes), -1)
    renumbered[kept] = np.arange(len(kept))
    indices = renumbered[indices]
    entries[indices < 0], indices = 0, np.maximum(indices, 0)
    indices = np.hstack([indices, indices[anchors]])
    entries = np.hstack([entries, -entries[anchors] * (anchors >= 0)[:, None]])
    # Levels with large norms are seldom in the support of another null vector, so pivots there cause little fill-in.
    order, random_vector = (
        np.argsort(-schur.squared_norms, kind="stable"),
        np.random.default_rng(0).standard_normal(len(kept)),
    )
    rows, columns = np.zeros((2, len(kept)), np.int64)
    if not len(kept):
        return _PairVectors(indices, entries, rows, columns)
    # Most rows are duplicates, which have the same product with the random vector.
    _, first_indices = np.unique(np.vecdot(entries, random_vector[indices])[order], return_index=True)
    rank = _select_pivots(indices, entries, order[np.sort(first_indices)], random_vector, rows, columns)
    return _PairVectors(indices, entries, rows[:rank], columns[:rank])


@kernel
def _select_pivots(
    indices: Integers, entries: Floats, order: Integers, random_vector: Floats, rows: Integers, columns: Integers
) -> int:
    """Gaussian elimination on sparse integer rows, taken in `order`. Writes the pivots and returns their count.

    The rows of `basis` span the null space of the pivot rows. `random_vector` is kept in that space,
    so one sparse product tells whether a row is independent of them.
    """
    size, rank = len(random_vector), 0
    basis, reduced = np.eye(size), np.zeros(size)
    for row in order:
        product = 0.0
        for k in range(indices.shape[1]):
            product += entries[row, k] * random_vector[indices[row, k]]
        if abs(product) < 1e-9:
            continue
        reduced[:] = 0.0
        for k in range(indices.shape[1]):
            reduced += entries[row, k] * basis[:, indices[row, k]]
        column = np.argmax(np.abs(reduced))
        if abs(reduced[column]) < 1e-6:
            continue
        pivot = basis[column] / reduced[column]
        random_vector -= product * pivot
        for j in np.flatnonzero(reduced):
            basis[j] -= reduced[j] * pivot
        rows[rank], columns[rank] = row, column
        rank += 1
    return rank


def _find_blocks(schur: SchurComplement, support: Mask) -> tuple[Integers, Integers]:
    """Return the levels in `support`, sorted by diagonal block of S restricted to them, and each block's size."""
    columns = (schur.columns + schur.offsets[:-1, None]).T
    included = support[columns]
    starts = np.concatenate([[0], np.cumsum(included.sum(axis=1))])[schur.starts]
    labels = label_connected_sets(starts, columns[included], schur.size)[support]
    sizes = np.bincount(labels)
    return np.flatnonzero(support)[np.argsort(labels, kind="stable")], sizes[sizes > 0]


def _count_singular_values(matrices: Floats) -> Integers:
    """Return the numerical rank of a matrix of projected probes, or of each in a stack."""
    return np.sum(np.linalg.svd(matrices, compute_uv=False) > _SINGULAR_VALUE_TOLERANCE, axis=-1)


def _count_block_ranks(null_vectors: Floats, sizes: Integers) -> Integers:
    """Return the rank of each run of `sizes` consecutive rows."""
    starts, ranks = np.cumsum(sizes) - sizes, np.zeros(len(sizes), np.int64)
    for size in np.unique(sizes):
        blocks = np.flatnonzero(sizes == size)
        ranks[blocks] = _count_singular_values(null_vectors[starts[blocks, None] + np.arange(size)])
    return ranks


def _compute_block_nullities(schur: SchurComplement, levels: Integers, sizes: Integers) -> list[int]:
    """Return the nullity of S on each run of `sizes` consecutive `levels`, by pivoted Cholesky."""

    def build_design(columns: np.ndarray, values: Floats, width: int) -> csc_array:
        cells = np.broadcast_to(np.arange(schur.cell_count), columns.shape)
        weighted = values if schur.weights is None else values * np.sqrt(schur.weights)
        return csc_array((weighted.ravel(), (cells.ravel(), columns.ravel())), (schur.cell_count, width))

    columns = schur.columns + schur.offsets[:-1, None]
    values = np.sqrt(invert_positive(schur.squared_norms))[columns] * (1.0 if schur.values is None else schur.values)
    design = build_design(columns, values, schur.size)[:, levels]
    groups = (
        np.arange(schur.inverse_norms.size).reshape(schur.inverse_norms.shape).repeat(np.diff(schur.starts), axis=1)
    )
    values = np.sqrt(schur.inverse_norms).ravel()[groups]
    if schur.slopes is not None:
        values[1:] *= schur.slopes
    gram, explained = (
        (design.T @ design).tocsr(),
        (design.T @ build_design(groups, values, schur.inverse_norms.size)).tocsr(),
    )
    counts = []
    for stop, size in zip(np.cumsum(sizes).tolist(), sizes.tolist()):
        block = slice(stop - size, stop)
        matrix = (gram[block, block] - explained[block] @ explained[block].T).toarray()
        rank = dpstrf(matrix, tol=PIVOT_TOLERANCE)[2] if matrix.diagonal().max() > PIVOT_TOLERANCE else 0
        counts.append(size - rank)
    return counts
