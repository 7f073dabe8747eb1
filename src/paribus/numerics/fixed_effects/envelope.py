"""A direct solver for S when its envelope is small, as with many small connected sets or a band.

The envelope holds each row of the lower triangle from its first nonzero entry on, and contains all the fill-in.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from paribus.arrays import Codes, Floats, Integers, Mask
from paribus.numerics.fixed_effects.assembly import assemble_envelope
from paribus.numerics.fixed_effects.nullity import PIVOT_TOLERANCE, draw_probes
from paribus.numerics.fixed_effects.schur import SchurComplement
from paribus.runtime.jit import kernel, reduction_kernel
from paribus.runtime.simd import load, split_into_panels, store
from paribus.runtime.threads import map_parallel

# Beyond these limits, conjugate gradients take less time or memory.
MAX_ENTRIES_PER_CELL, _MAX_FACTOR_FLOPS_PER_CELL, _MAX_ASSEMBLY_FLOPS_PER_CELL = 2, 60, 24
# Below this eigenvalue of the scaled S, a factorization without pivoting does not determine the rank.
_MIN_EIGENVALUE = 1e-11
_SAMPLE_GROUPS, _MAX_CACHED_ENTRIES = 2048, 2**17


@dataclass(frozen=True, eq=False)
class EnvelopeFactor:
    """An L D L' factorization of S, with level j at index positions[j].

    Row i of L is entries[starts[i] : starts[i + 1]] and ends on the diagonal, where it holds the pivot.
    `inverse_pivots` is zero for the levels that are fixed at zero.
    """

    positions: Codes
    starts: Integers
    entries: Floats
    inverse_pivots: Floats

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.inverse_pivots))

    def solve(self, sums: Floats) -> Floats:
        """Return a solution for the (m, k) right-hand sides `sums`."""
        permuted = np.empty_like(sums)
        permuted[self.positions] = sums
        panels = split_into_panels(permuted)
        map_parallel(lambda panel: _substitute(self.starts, self.entries, self.inverse_pivots, panel), panels)
        return np.hstack(panels)[:, : sums.shape[1]].take(self.positions, axis=0)


def factorize_envelope(
    border: Floats, inner: SchurComplement, connected_sets: Mapping[int, Codes], is_pinned: Mask
) -> EnvelopeFactor | None:
    """Factorize S without the levels in `is_pinned`. Return None if that is too costly, or S is ill-conditioned.

    `connected_sets` is indexed by the components of `inner`.
    """
    m, b = border.shape
    if list(connected_sets) != [0]:
        return None
    # The order is by connected set, with the slopes of a level next to its dummy, and the border last.
    labels, width = connected_sets[0], len(inner.columns)
    order = np.concatenate([(np.argsort(labels, kind="stable")[:, None] + inner.offsets[:-1]).ravel(), np.arange(b)])
    positions = np.empty(m, np.int32)
    positions[order] = np.arange(m)
    first_columns = _find_first_columns(inner, positions, np.bincount(labels) * width)
    if first_columns is None:
        return None
    starts = np.concatenate([[0], np.cumsum(np.arange(1, m + 1) - first_columns)])
    inner = inner.sort_groups(connected_sets) if starts[-1] > _MAX_CACHED_ENTRIES else inner
    entries = assemble_envelope(border, inner, positions, starts, _MAX_ASSEMBLY_FLOPS_PER_CELL)
    if entries is None:
        return None
    factor = EnvelopeFactor(positions, starts, entries, np.zeros(m))
    min_pivots = np.where(is_pinned, np.inf, PIVOT_TOLERANCE * inner.squared_norms)[order]
    _factorize(starts, entries, min_pivots, factor.inverse_pivots)
    # One step of inverse iteration estimates the smallest eigenvalue.
    probes = draw_probes(inner, 1, 0) * inner.squared_norms[:, None]
    solution = factor.solve(probes)[:, 0]
    return factor if solution @ probes[:, 0] >= _MIN_EIGENVALUE * (inner.squared_norms @ solution**2) else None


def _find_first_columns(inner: SchurComplement, positions: Codes, block_sizes: Integers) -> Codes | None:
    """Return the first column of each row of an envelope, or None if it exceeds the limits."""
    m, group_count = inner.size, len(inner.starts) - 1
    inner_size = m - inner.offsets[0]

    def is_within_limits(first_columns: Codes, flop_share: float = 1.0) -> bool:
        heights = np.cumsum(np.bincount(first_columns, minlength=m) - 1.0)
        return bool(
            heights.sum() <= MAX_ENTRIES_PER_CELL * inner.cell_count
            and heights @ heights / 2 <= flop_share * _MAX_FACTOR_FLOPS_PER_CELL * inner.cell_count
        )

    first_columns = np.zeros(m, np.int32)
    first_columns[:inner_size] = np.repeat(np.cumsum(block_sizes) - block_sizes, block_sizes)
    if is_within_limits(first_columns, 0.5):
        return first_columns
    first_columns[:inner_size] = np.arange(inner_size)
    # A sample of the groups usually suffices to reject a large envelope.
    split = max(group_count - _SAMPLE_GROUPS, 0)
    for begin, end in (split, group_count), (0, split):
        _extend_envelope(inner.starts[begin : end + 1], inner.columns[0], positions[inner.offsets[0] :], first_columns)
        by_level = first_columns[:inner_size].reshape(-1, len(inner.columns))
        by_level[:] = by_level[:, :1]
        if not is_within_limits(first_columns):
            return None
    return first_columns


@kernel
def _extend_envelope(starts: Integers, codes: Codes, positions: Codes, first_columns: Codes) -> None:
    for group in range(len(starts) - 1):
        start, stop, first = np.uint64(starts[group]), np.uint64(starts[group + 1]), len(first_columns)
        for i in range(start, stop):
            first = min(first, positions[np.uint32(codes[i])])
        for i in range(start, stop):
            row = np.uint32(positions[np.uint32(codes[i])])
            first_columns[row] = min(first_columns[row], first)


@reduction_kernel
def _factorize(starts: Integers, entries: Floats, min_pivots: Floats, inverse_pivots: Floats) -> None:
    """Overwrite `entries` with the factor. A level whose pivot is at most `min_pivots` is left out."""
    for i in range(len(min_pivots)):
        base = starts[i + 1] - 1 - i
        first = starts[i] - base
        for j in range(first, i):
            other_base, total = starts[j + 1] - 1 - j, 0.0
            for k in range(max(first, starts[j] - other_base), j):
                total += entries[np.uint64(base + k)] * entries[np.uint64(other_base + k)]
            entries[np.uint64(base + j)] -= total
        explained = 0.0
        for j in range(first, i):
            entry = entries[np.uint64(base + j)]
            multiplier = entry * inverse_pivots[np.uint64(j)]
            entries[np.uint64(base + j)] = multiplier
            explained += entry * multiplier
        entries[base + i] -= explained
        if entries[base + i] > min_pivots[i]:
            inverse_pivots[i] = 1 / entries[base + i]


@kernel
def _substitute(starts: Integers, entries: Floats, inverse_pivots: Floats, x: Floats) -> None:
    for i in range(len(x)):
        base, vector = starts[i + 1] - 1 - i, load(x, i)
        for j in range(starts[i] - base, i):
            vector = vector - entries[np.uint64(base + j)] * load(x, j)
        store(x, i, vector)
    for i in range(len(x)):
        store(x, i, inverse_pivots[i] * load(x, i))
    for i in range(len(x) - 1, -1, -1):
        base, vector = starts[i + 1] - 1 - i, load(x, i)
        for j in range(starts[i] - base, i):
            store(x, j, load(x, j) - entries[np.uint64(base + j)] * vector)
