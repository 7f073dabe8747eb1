"""Assemble the Schur complement S explicitly, if it is sparse enough."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from paribus.arrays import Codes, Floats, Integers
from paribus.numerics.factorization import HASH_MULTIPLIER
from paribus.numerics.fixed_effects.schur import SchurComplement
from paribus.runtime.jit import kernel
from paribus.runtime.memory import allocate_zeros
from paribus.runtime.simd import allocate_panel, load, store
from paribus.runtime.threads import map_parallel

_SAMPLE_CELLS = 2048


@dataclass(frozen=True, eq=False)
class AssembledSchurMatrix:
    """S as its (m, b) first columns `border`, its diagonal, and the rest of its lower triangle in COO format.

    With `is_laplacian`, the rows of the block that excludes the border sum to zero. Products then use differences
    instead of the diagonal, whose rounding error can exceed the weakest links.
    """

    border: Floats
    diagonal: Floats
    rows: Codes
    columns: Codes
    entries: Floats
    is_laplacian: bool = False

    def to_dense(self) -> Floats:
        m, b = self.border.shape
        lower = np.zeros((m, m))
        np.add.at(lower, (self.rows, self.columns), self.entries)
        lower[:, :b] = np.tril(self.border, -1)
        return lower + lower.T + np.diag(self.diagonal)

    def multiply(self, panel: Floats) -> Floats:
        """Return the product of `panel` with the block of S that excludes the border."""
        b, out = self.border.shape[1], allocate_panel(len(panel))
        _multiply_sparse(
            b, None if self.is_laplacian else self.diagonal, self.rows, self.columns, self.entries, panel, out
        )
        return out


def assemble_schur_matrix(
    border: Floats, inner: SchurComplement, entry_limit: int, max_flops_per_cell: float
) -> AssembledSchurMatrix | None:
    """Return S, or None as soon as it exceeds `entry_limit` entries outside the border or `max_flops_per_cell`."""
    m, b = border.shape
    diagonal = np.concatenate([border[:b].diagonal(), inner.squared_norms[b:]])
    if b == m:
        return AssembledSchurMatrix(border, diagonal, np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0))
    max_entries = min(entry_limit, (m - b) ** 2 // 2)

    expected_entries = _estimate_entry_count(inner, max_flops_per_cell)
    if expected_entries > min(entry_limit, 2 * max_entries):
        return None

    def assemble_range(group_range: tuple[int, int]) -> tuple[Floats, Integers, Floats] | None:
        # Most matrices are far sparser than allowed, and a small table stays in cache.
        for capacity in [*(size for size in (3 * m, 48 * m) if expected_entries < size < max_entries / 2), max_entries]:
            diagonal_reductions, pairs, sums = np.zeros(m), *_allocate_table(capacity)
            limits = 1, max_flops_per_cell, capacity
            status = _accumulate(
                *inner.get_kernel_arguments(group_range), *limits, diagonal_reductions, pairs, None, None, sums
            )
            if status >= 0:
                occupied = np.flatnonzero(pairs != 0)
                return diagonal_reductions, pairs[occupied], sums[occupied]
            if status == _FLOP_LIMIT:
                break
        return None

    results = map_parallel(assemble_range, inner.partition_groups(2))
    completed = [assemble_range for assemble_range in results if assemble_range is not None]
    if len(completed) < len(results):
        return None
    diagonal_reductions, pairs, sums = zip(*completed)
    unique_pairs, indices = np.unique(np.concatenate(pairs), return_inverse=True)
    totals = np.bincount(indices, np.concatenate(sums))
    rows, columns = (unique_pairs >> 32).astype(np.int32), unique_pairs.astype(np.int32)
    diagonal -= reduce(np.add, diagonal_reductions)
    is_laplacian = len(inner.columns) == 1 and inner.values is None
    return AssembledSchurMatrix(border, diagonal, rows, columns, totals.astype(float), is_laplacian)


def assemble_envelope(
    border: Floats, inner: SchurComplement, positions: Codes, starts: Integers, max_flops_per_cell: float
) -> Floats | None:
    """Return the entries of S in the layout of `EnvelopeFactor`, or None if that exceeds `max_flops_per_cell`."""
    m, b = border.shape
    bases = starts[1:] - 1 - np.arange(m)

    def assemble_range(group_range: tuple[int, int]) -> Floats | None:
        reductions, entries = np.zeros(m), allocate_zeros(starts[-1])
        arguments = 1, max_flops_per_cell, 0, reductions, None, positions, bases, entries
        status = _accumulate(*inner.get_kernel_arguments(group_range), *arguments)
        entries[starts[1:] - 1] = -reductions
        return entries if status >= 0 else None

    results = map_parallel(assemble_range, inner.partition_groups(2))
    completed = [entries for entries in results if entries is not None]
    if len(completed) < len(results):
        return None
    entries = reduce(np.ndarray.__iadd__, completed)
    entries[starts[1:][positions] - 1] += inner.squared_norms
    for j in range(b):
        entries[bases[positions[j]] + positions[b:]] = border[b:, j]
        entries[bases[positions[j]] + positions[: j + 1]] = border[j, : j + 1]
    return entries


def _allocate_table(capacity: int) -> tuple[Integers, Floats]:
    size = 4 << (capacity // 2).bit_length()
    return allocate_zeros(size, dtype=np.int64), allocate_zeros(size)


def _estimate_entry_count(inner: SchurComplement, max_flops_per_cell: float) -> float:
    """Estimate the entries below the diagonal from a sample of groups. It is low if some are updated more often."""
    step, capacity = inner.cell_count // _SAMPLE_CELLS | 1, 32 * _SAMPLE_CELLS
    if step < 8 or max_flops_per_cell > 32:
        return 0.0
    pairs, sums = _allocate_table(capacity)
    arguments = step, max_flops_per_cell, capacity, np.zeros(inner.size), pairs, None, None, sums
    update_count = _accumulate(*inner.get_kernel_arguments((step // 2, len(inner.starts) - 1)), *arguments)
    if not 0 <= update_count * step <= (max_flops_per_cell + len(inner.columns) - 1) * inner.cell_count + 2e5:
        return np.inf
    # u updates that fall uniformly on e entries collide about u^2 / 2e times.
    collision_count = update_count - np.count_nonzero(pairs)
    return min(update_count**2 / (2 * collision_count + 1), step * update_count / 2)


@kernel
def _multiply_sparse(
    b: int, diagonal: Floats | None, rows: Codes, columns: Codes, entries: Floats, panel: Floats, out: Floats
) -> None:
    if diagonal is not None:
        for row in range(b, len(diagonal)):
            store(out, row, diagonal[row] * load(panel, row))
    for i in range(len(entries)):
        row, column, entry = rows[i], columns[i], entries[i]
        if diagonal is None:
            flow = entry * (load(panel, column) - load(panel, row))
            store(out, row, load(out, row) + flow)
            store(out, column, load(out, column) - flow)
        else:
            store(out, row, load(out, row) + entry * load(panel, column))
            store(out, column, load(out, column) + entry * load(panel, row))


_FULL, _FLOP_LIMIT = -1, -2


@kernel
def _accumulate(
    begin: int,
    end: int,
    starts: Integers,
    columns: Codes,
    offsets: Codes,
    values: Floats | None,
    slopes: Floats | None,
    weights: Floats | None,
    inverse_norms: Floats,
    step: int,
    max_flops_per_cell: float,
    free_entries: int,
    diagonal_reductions: Floats,
    pairs: Integers | None,
    positions: Codes | None,
    bases: Integers | None,
    sums: Floats,
) -> int:
    """Accumulate the diagonal of D'WD - S, and the entries of S below its diagonal, over every `step`th group.

    `pairs` and `sums` are the keys and values of a hash table, which has capacity for `free_entries` entries.
    Without `pairs`, levels are permuted to `positions`, and entry (i, j) is sums[bases[i] + j].
    Return the number of updates, or a negative status.
    """
    m = len(diagonal_reductions)
    mask, shift = np.uint64(len(sums) - 1), np.uint64(64 - int(np.log2(len(sums))))
    indices, group_columns, totals = np.zeros(m, np.int64), np.empty(m + 1, np.uint32), np.empty(m + 1)
    flop_count, cell_count, index_base = 0, 0, 0

    def get_column(s: int, code: int) -> np.uint32:
        column = np.uint32(offsets[s] + code)
        return column if positions is None else np.uint32(positions[column])

    def add_entry(i: np.uint32, j: np.uint32, value: float) -> bool:
        """Add `value` to entry (i, j), and return whether the entry is new in the hash table."""
        is_new = False
        if bases is not None:
            sums[np.uint64(bases[max(i, j)] + min(i, j))] += value
        if pairs is not None:
            pair = (np.int64(max(i, j)) << 32) | np.int64(min(i, j))
            slot = np.uint64(pair * HASH_MULTIPLIER) >> shift
            while (pairs[slot] != pair) & (pairs[slot] != 0):
                slot = (slot + np.uint64(1)) & mask
            is_new = pairs[slot] == 0
            pairs[slot] = pair
            sums[slot] += value
        return is_new

    for group in range(begin, end, step):
        first, last = np.uint64(starts[group]), np.uint64(starts[group + 1])
        cell_count += starts[group + 1] - starts[group]
        for s in range(1, len(columns)):
            for t in range(s):
                for i in range(first, last):
                    row, column = get_column(s, columns[s, i]), get_column(t, columns[t, i])
                    value = 1.0 if weights is None else weights[i]
                    if values is not None:
                        value *= values[s, i] * values[t, i]
                    free_entries -= add_entry(row, column, value)
                    if free_entries < 0:
                        return _FULL
        for p in range(len(inverse_norms)):
            count = 0
            for s in range(len(columns)):
                cell = first
                while cell < last:
                    code, total = columns[s, cell], 0.0
                    while cell < last and columns[s, cell] == code:  # Consecutive cells often share a level.
                        value = 1.0 if weights is None else weights[cell]
                        if values is not None:
                            value *= values[s, cell]
                        if slopes is not None and p:
                            value *= slopes[p - 1, cell]
                        total += value
                        cell += np.uint64(1)
                    # Indices continue from those of earlier groups, so they need no reset.
                    column = get_column(s, code)
                    if indices[column] > index_base:
                        totals[np.uint64(indices[column] - index_base - 1)] += total
                    else:
                        group_columns[np.uint64(count)], totals[np.uint64(count)] = column, total
                        count += 1
                        indices[column] = index_base + count
            index_base += count
            flop_count += count * (count - 1) // 2
            if flop_count > (2e5 if m < 1000 else 2e4) + max_flops_per_cell * cell_count:
                return _FLOP_LIMIT
            for k in range(np.uint64(count)):
                coefficient = totals[k] * inverse_norms[p, group]
                diagonal_reductions[group_columns[k]] += coefficient * totals[k]
                for j in range(k):
                    free_entries -= add_entry(group_columns[k], group_columns[j], -coefficient * totals[j])
                    if free_entries < 0:
                        return _FULL
    return flop_count + cell_count * (len(columns) * (len(columns) - 1) // 2)
