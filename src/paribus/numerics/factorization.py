"""Encode the distinct values of an integer key as codes, in order of first appearance."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from paribus.arrays import Codes, Integers, Mask
from paribus.runtime.jit import kernel
from paribus.runtime.memory import allocate_zeros
from paribus.runtime.simd import prefetch
from paribus.runtime.threads import map_parallel

SLICE_LENGTH = 2**19
# On fewer rows, a route that saves time per row does not repay the loading of its kernels.
_MIN_SPECIALIZED_ROWS = 2**15
_TILE_ROWS = 1024
HASH_MULTIPLIER = -7046029254386353131  # 2^64 over the golden ratio, as a signed integer.


@dataclass(frozen=True, eq=False)
class CodeLookup:
    """Maps values to codes. The code of `values[i]` is i."""

    values: Integers

    def find(self, values: Integers) -> Codes:
        """Return the code of each value, or -1 if it has none."""
        codes = np.empty(len(values), np.int32)
        minimum, slots = self._table
        _lookup_codes(np.ascontiguousarray(values), minimum, slots, self.values, codes)
        return codes

    @cached_property
    def _table(self) -> tuple[int | None, Codes]:
        minimum, size = _choose_table_layout([self.values], 4 * len(self.values))
        return minimum, _build_slots(self.values, minimum, size if minimum is not None else 2 * len(self.values))

    def __reduce__(self) -> tuple[type, tuple[Integers]]:
        return CodeLookup, (self.values,)


@dataclass(frozen=True, eq=False)
class Factorization:
    """An integer key encoded as levels.

    Attributes
    ----------
    codes : (n,)
    first_rows, counts : (levels,)
        The index of each level's first row, and its number of rows.
    is_contiguous : bool
        If true, `codes` is sorted.
    """

    lookup: CodeLookup
    codes: Codes
    first_rows: Codes
    counts: Codes
    is_contiguous: bool

    @property
    def level_count(self) -> int:
        return len(self.first_rows)

    def filter(self, keep: Mask) -> Factorization:
        """Factorize the rows in `keep`. The values of the new lookup are the old codes."""
        codes = allocate_zeros(int(np.count_nonzero(keep)), dtype=np.int32)
        old_codes, first_rows = np.empty(self.level_count, np.int64), np.empty(self.level_count, np.int32)
        counts = self.counts.copy()
        level_count, is_contiguous = _filter_codes(self.codes, keep, counts, old_codes, first_rows, codes)
        old_codes = old_codes[:level_count]
        return Factorization(CodeLookup(old_codes), codes, first_rows[:level_count], counts[old_codes], is_contiguous)


def split_range(n: int, size: int = SLICE_LENGTH) -> list[slice]:
    return [slice(start, start + size) for start in range(0, max(n, 1), size)]


def factorize_integers(values: Sequence[Integers | Codes]) -> Factorization:
    """Factorize a column that is passed as consecutive chunks."""
    n = sum(map(len, values))
    if n > _MIN_SPECIALIZED_ROWS and (factorization := _factorize_sorted([chunk for chunk in values if len(chunk)])):
        return factorization
    return factorize_in_range(values, n, *_choose_table_layout(values, 4 * n))


def _factorize_sorted(chunks: Sequence[Integers | Codes]) -> Factorization | None:
    """Factorize non-empty chunks in parallel and with no table. Return None unless the values are sorted."""
    samples = np.concatenate([chunk[:: max(len(chunk) // 61, 1)] for chunk in chunks])
    if np.less(samples[1:], samples[:-1]).any() or any(
        chunk[-1] > next_chunk[0] for chunk, next_chunk in pairwise(chunks)
    ):
        return None
    change_counts = map_parallel(lambda chunk: _count_increases.compiled(np.ascontiguousarray(chunk)), chunks)
    if min(change_counts) < 0:
        return None
    starts = [0, *accumulate(map(len, chunks))]
    starts_level = [True, *(bool(chunk[-1] != next_chunk[0]) for chunk, next_chunk in pairwise(chunks))]
    level_starts = [0, *accumulate(map(sum, zip(change_counts, starts_level)))]
    codes = allocate_zeros(starts[-1], dtype=np.int32)
    unique_values, first_rows = np.empty(level_starts[-1], np.int64), np.empty(level_starts[-1] + 1, np.int32)

    def encode_chunk(i: int) -> None:
        chunk, levels = np.ascontiguousarray(chunks[i]), slice(level_starts[i], level_starts[i + 1])
        rows = np.empty(change_counts[i] + 2, np.int32)
        _encode_runs.compiled(chunk, level_starts[i] - (not starts_level[i]), codes[starts[i] : starts[i + 1]], rows)
        rows = rows[int(not starts_level[i]) : -1]
        unique_values[levels], first_rows[levels] = chunk.take(rows), rows + starts[i]

    map_parallel(encode_chunk, range(len(chunks)))
    first_rows[-1] = starts[-1]
    return Factorization(CodeLookup(unique_values), codes, first_rows[:-1], np.diff(first_rows), True)


def factorize_in_range(values: Iterable[Integers | Codes], n: int, minimum: int | None, span: int) -> Factorization:
    """Factorize chunks of `n` values in [minimum, minimum + span), or by hashing if `minimum` is None."""
    # Untouched pages are never committed, so allocating for the worst case is free.
    unique_values, first_rows, counts = (
        allocate_zeros(min(n, span), dtype=dtype) for dtype in (np.int64, np.int32, np.int32)
    )
    codes = allocate_zeros(n, dtype=np.int32)
    slots = _build_slots(unique_values[:0], minimum, span if minimum is not None else min(2 * n, 2**15))
    row, level_count, is_contiguous = 0, 0, True
    for strided in values:
        chunk, start, stop = np.ascontiguousarray(strided), row, row + len(strided)
        while row < stop:
            row, level_count, is_chunk_contiguous = _assign_codes(
                chunk[row - start :], row, minimum, slots, unique_values, first_rows, counts, level_count, codes
            )
            is_contiguous &= is_chunk_contiguous
            if row < stop:
                slots = _build_slots(
                    unique_values[:level_count], None, 4 * len(slots) if level_count < 2**21 else 2 * len(slots)
                )
    return Factorization(
        CodeLookup(unique_values[:level_count]), codes, first_rows[:level_count], counts[:level_count], is_contiguous
    )


def factorize_codes(codes: Codes, level_count: int) -> Factorization:
    """Drop the empty levels of `codes`, which lie in [0, level_count), without a kernel. Levels keep their order."""
    indices, rows = codes.astype(np.intp), np.arange(len(codes), dtype=np.int32)
    counts, first_rows = np.bincount(indices, minlength=level_count), np.empty(level_count, np.int32)
    first_rows.fill(len(codes))
    np.minimum.at(first_rows, indices, rows)
    [values] = counts.nonzero()
    if len(values) < level_count:
        new_codes = np.empty(level_count, np.int32)
        new_codes[values] = rows[: len(values)]
        codes = new_codes.take(indices)
    return Factorization(CodeLookup(values), codes, first_rows[values], counts[values].astype(np.int32), False)


def combine_codes(first: Codes, second: Codes, second_size: int) -> Integers:
    """Return one integer per pair of codes, which is negative where either code is."""
    pairs = first.astype(np.int64) * second_size + second
    if len(second) and second.min() < 0:
        pairs[second < 0] = -1
    return pairs


def cross_factorizations(first: Factorization, second: Factorization) -> Factorization:
    slices = split_range(len(first.codes))
    return factorize_integers(
        map_parallel(lambda rows: combine_codes(first.codes[rows], second.codes[rows], second.level_count), slices)
    )


def is_nested(inner: Factorization, outer: Factorization) -> bool:
    """Return whether all rows of each `inner` level share one `outer` level."""
    if inner is outer or inner.level_count < outer.level_count:
        return inner is outer
    if (outer.codes.take(inner.first_rows.take(inner.codes[:1024])) != outer.codes[:1024]).any():
        return False
    outer_codes = outer.codes.take(inner.first_rows)
    if len(inner.codes) <= _MIN_SPECIALIZED_ROWS:
        return np.array_equal(outer_codes.take(inner.codes), outer.codes)
    return _matches_codes(outer_codes, inner.codes, outer.codes)


def _choose_table_layout(values: Sequence[Integers | Codes], max_span: int) -> tuple[int | None, int]:
    """Return the minimum and span of `values` for a direct-address table, or a minimum of None for a hash table."""
    max_span = max(max_span, 2**16)
    values = [chunk for chunk in values if len(chunk)]
    if not values:
        return 0, 0
    if int(values[0][:64].max()) - int(values[0][:64].min()) >= max_span:
        return None, max_span
    extrema = map_parallel(lambda chunk: (int(chunk.min()), int(chunk.max())), values)
    minimum, maximum = min(minimum for minimum, _ in extrema), max(maximum for _, maximum in extrema)
    return (minimum, maximum - minimum + 1) if maximum - minimum < max_span else (None, max_span)


def _build_slots(unique_values: Integers, minimum: int | None, size: int) -> Codes:
    """Return a table that holds the code of each unique value, plus one."""
    slots = allocate_zeros(size if minimum is not None else 1 << max(size - 1, 3).bit_length(), dtype=np.int32)
    if len(unique_values):
        scratch = np.zeros((3, len(unique_values)), np.int32)
        _assign_codes(unique_values, 0, minimum, slots, unique_values.copy(), scratch[0], scratch[1], 0, scratch[2])
    return slots


@kernel
def _count_increases(values: np.ndarray) -> int:
    """Return how many values exceed their predecessor, or -1 if any is below it."""
    increase_count = decrease_count = 0
    for i in range(len(values) - 1):
        increase_count += int(values[i + 1] > values[i])
        decrease_count += int(values[i + 1] < values[i])
    return -1 if decrease_count else increase_count


@kernel
def _encode_runs(values: np.ndarray, first_code: int, codes: Codes, first_rows: Codes) -> None:
    """Number the runs of equal values from `first_code`. `first_rows` has one spare element, which avoids a branch."""
    run, previous = 0, values[0]
    first_rows[0] = 0
    for i in range(len(values)):
        first_rows[np.uint64(run + 1)] = i
        run += int(values[i] != previous)
        codes[i], previous = first_code + run, values[i]


@kernel
def _matches_codes(table: Codes, indices: Codes, expected: Codes) -> bool:
    for i in range(len(indices)):  # noqa: SIM110
        if table[np.uint32(indices[i])] != expected[i]:
            return False
    return True


@kernel
def _filter_codes(
    codes: Codes, keep: Mask, counts: Codes, old_codes: Integers, first_rows: Codes, out: Codes
) -> tuple[int, bool]:
    """Renumber the kept `codes` into `out`, and update `counts`. Return the level count and `is_contiguous`."""
    new_codes = np.full(len(counts), -1, np.int32)
    row, level_count, is_contiguous = 0, 0, True
    for i in range(len(codes)):
        old_code = np.uint32(codes[i])
        if not keep[i]:
            counts[old_code] -= 1
            continue
        code = new_codes[old_code]
        if code < 0:
            new_codes[old_code] = code = level_count
            old_codes[level_count], first_rows[level_count] = old_code, row
            level_count += 1
        is_contiguous &= code == level_count - 1
        out[np.uint64(row)] = code
        row += 1
    return level_count, is_contiguous


@kernel
def _assign_codes(
    values: np.ndarray,
    row: int,
    minimum: int | None,
    slots: Codes,
    unique_values: Integers,
    first_rows: Codes,
    counts: Codes,
    level_count: int,
    codes: Codes,
) -> tuple[int, int, bool]:
    """Encode `values` until a hash table is half full. Return the next row, `level_count` and `is_contiguous`."""
    is_contiguous, is_table_large = True, len(slots) > 2**17
    home_slots, unmatched = np.empty(_TILE_ROWS, np.uint32), np.empty(_TILE_ROWS, np.uint32)
    for start in range(0, len(values), _TILE_ROWS):
        tile, out = values[start : start + _TILE_ROWS], codes[row + start :]
        if minimum is None:
            if 2 * level_count >= len(slots):
                return row + start, level_count, is_contiguous
            _hash_values(tile, len(slots), home_slots)
            # Most values are in their home slot. Finding those without a branch lets their cache misses overlap.
            for i in range(len(tile)):
                out[i] = max(slots[home_slots[i]] - 1, 0)
            unmatched[0], unmatched_count = 0, 1
            for i in range(1, len(tile)):
                unmatched[np.uint64(unmatched_count)] = i
                is_matched = (unique_values[np.uint32(out[i])] == tile[i]) & (level_count > 0)
                unmatched_count += int((not is_matched) & (tile[i] != tile[i - 1]))
            for j in unmatched[:unmatched_count]:
                slot = home_slots[j]
                while slots[slot] and unique_values[np.uint32(slots[slot] - 1)] != tile[j]:
                    slot = np.uint32((slot + 1) & (len(slots) - 1))
                if not slots[slot]:
                    unique_values[level_count], first_rows[level_count] = tile[j], row + start + j
                    slots[slot] = level_count = level_count + 1
                out[j] = slots[slot] - 1
            code, value = out[0], tile[0]
            for i in range(len(tile)):
                probed_code = out[i]
                code = code if tile[i] == value else probed_code
                out[i], value = code, tile[i]
                counts[np.uint32(code)] += 1
        else:
            for i in range(len(tile)):
                if is_table_large and start + i + 32 < len(values):
                    prefetch(slots, values[start + i + 32] - minimum)
                    prefetch(counts, slots[np.uint64(values[start + i + 16] - minimum)])
                index = np.uint64(np.int64(tile[i]) - minimum)
                if not slots[index]:
                    unique_values[level_count], first_rows[level_count] = tile[i], row + start + i
                    slots[index] = level_count = level_count + 1
                out[i] = code = slots[index] - 1
                counts[np.uint32(code)] += 1
        if is_contiguous:
            previous = codes[max(row + start - 1, 0)]
            for i in range(len(tile)):
                is_contiguous &= out[i] >= previous
                previous = out[i]
    return row + len(values), level_count, is_contiguous


@kernel
def _hash_values(values: np.ndarray, slot_count: int, home_slots: np.ndarray) -> None:
    """Write the first slot to probe for each value. With one multiplication, some arithmetic progressions collide."""
    for i in range(len(values)):
        mixed = np.int64(values[i]) * HASH_MULTIPLIER
        mixed = (mixed ^ (mixed >> 32 & 0xFFFFFFFF)) * HASH_MULTIPLIER
        home_slots[i] = mixed >> 32 & (slot_count - 1)


@kernel
def _lookup_codes(values: Integers, minimum: int | None, slots: Codes, unique_values: Integers, codes: Codes) -> None:
    mask, home_slots = len(slots) - 1, codes.view(np.uint32)
    if minimum is None:
        _hash_values(values, len(slots), home_slots)
    for i in range(len(values)):
        value = values[i]
        if mask > 2**17 and i + 16 < len(values):
            prefetch(slots, np.int64(home_slots[i + 16]) if minimum is None else values[i + 16] - minimum)
        if minimum is not None:
            codes[i] = slots[value - minimum] - 1 if minimum <= value <= minimum + mask else -1
        else:
            slot = np.int64(home_slots[i])
            while slots[slot] and unique_values[slots[slot] - 1] != value:
                slot = (slot + 1) & mask
            codes[i] = slots[slot] - 1
