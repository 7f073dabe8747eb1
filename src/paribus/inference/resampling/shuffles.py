"""Permutations of values within groups. `values` are sorted by group, and `sizes` holds the size of each group."""

from math import factorial, prod

import numpy as np
from numpy.random import Generator

from paribus.arrays import Floats, Integers
from paribus.numerics.factorization import split_range
from paribus.runtime.jit import kernel

# Up to 2**8 rows, sorting random keys is about as fast as a compiled shuffle, and does not load Numba.
_MAX_SORT_BITS = 8
_TILE_SIZE = 8192


def choose_batch_size(row_count: int) -> int:
    value_count = 2**16 if row_count <= 2**_MAX_SORT_BITS else 2**17
    return max(value_count // row_count, min(8, 2**22 // row_count), 1)


def resample_values(rng: Generator, draw_count: int, values: Floats, sizes: Integers, replace: bool) -> Floats:
    """Return (draw_count, n) permutations of `values` within groups, or samples with replacement if `replace`."""
    n = len(values)
    if replace and len(sizes) == 1:
        out = np.empty(draw_count * n)
        for tile in split_range(len(out), _TILE_SIZE):
            values.take(rng.integers(n, size=len(out[tile])), out=out[tile], mode="wrap")
        return out.reshape(draw_count, n)
    starts = np.cumsum(sizes) - sizes
    if replace:
        return values.take((rng.random((draw_count, n)) * sizes.repeat(sizes)).astype(np.intp) + starts.repeat(sizes))
    if n <= 2**_MAX_SORT_BITS:
        return _shuffle_by_sorting(rng, draw_count, values, sizes)
    out = rng.random((draw_count, n))
    _shuffle_fisher_yates(values, starts, sizes, out)
    return out


def _shuffle_by_sorting(rng: Generator, draw_count: int, values: Floats, sizes: Integers) -> Floats:
    """Sort keys that hold the group, then random bits, then an index in a random order, which breaks ties."""
    n = len(values)
    index_bits, group_bits = (n - 1).bit_length(), (len(sizes) - 1).bit_length()
    order, fixed_bits = rng.permutation(n), np.arange(n, dtype=np.uint32)
    if group_bits:
        fixed_bits |= np.arange(len(sizes), dtype=np.uint32).repeat(sizes)[order] << np.uint32(32 - group_bits)
    words = rng.bit_generator.random_raw(-(-draw_count * n // 2))
    keys = words.view(np.uint32)[: draw_count * n].reshape(draw_count, n)
    keys &= np.uint32(2 ** (32 - group_bits) - 2**index_bits)
    keys |= fixed_bits
    keys.sort(axis=1)
    keys &= np.uint32(2**index_bits - 1)
    return values[order].take(keys.astype(np.intp), mode="wrap")


@kernel
def _shuffle_fisher_yates(values: Floats, starts: Integers, sizes: Integers, out: Floats) -> None:
    """Shuffle into `out`, which holds uniform variates on entry. Each is read just before it is overwritten."""
    for draw in range(len(out)):
        for group in range(len(starts)):
            source, target = values[starts[group] :], out[draw, starts[group] :]
            for i in range(sizes[group]):
                j = np.uint32(target[i] * (i + 1))
                target[i] = target[j]
                target[j] = source[i]


def count_permutations(sizes: Integers, max_count: int) -> int | None:
    """Return the number of permutations within groups, or None if it exceeds `max_count`."""
    count = prod(factorial(min(size, 20)) for size in sizes[sizes > 1][:64].tolist())
    return count if count <= max_count else None


def enumerate_permutations(batch: range, values: Floats, sizes: Integers) -> Floats:
    """Return (draws, n) permutations. The mixed-radix digits of a draw's index select the swaps of its shuffle."""
    out, quotients, draws = np.tile(values, (len(batch), 1)), np.arange(batch.start, batch.stop), np.arange(len(batch))
    for start, size in zip((np.cumsum(sizes) - sizes)[sizes > 1], sizes[sizes > 1]):
        for i in range(1, size):
            quotients, j = np.divmod(quotients, i + 1)
            out[draws, start + i], out[draws, start + j] = out[draws, start + j], out[draws, start + i]
    return out
