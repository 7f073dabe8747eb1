"""Allocation of large arrays in anonymous memory maps."""

import mmap
from contextlib import suppress
from math import prod

import numpy as np
from numpy.typing import DTypeLike

_LARGE_BYTES = 2**22


def allocate_zeros(*shape: int, dtype: DTypeLike = float) -> np.ndarray:
    """Return zeros whose pages are committed on first write, and unmapped when the array is freed.

    The C allocator would clear a reused chunk in full, and retain it afterwards in the allocating thread's arena.
    """
    byte_count = prod(shape) * np.dtype(dtype).itemsize
    if byte_count < _LARGE_BYTES:
        return np.zeros(shape, dtype)
    buffer = mmap.mmap(-1, byte_count, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # Huge pages need Linux, and may be disabled.
        buffer.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(shape, dtype, buffer)
