"""Strings of at most 8 bytes as 64-bit integers, which are factorized with no collision check."""

import numpy as np
import polars as pl
lazy import pyarrow

from paribus.arrays import Integers
from paribus.data.sources.columns import ArrowText, iter_text_buffers
from paribus.runtime.jit import kernel

_MAX_BYTES = 8
# This byte never occurs in UTF-8, so padded strings are equal only if the strings are.
_PADDING_BYTE = 0xFF
_PADDING_MASKS = np.array([-1 << 8 * length for length in range(_MAX_BYTES)] + [0])


def pack_text(column: ArrowText | pl.Series, span: range) -> Integers | None:
    """Return the key of each string in the rows of `span`, or None if any is too long. A null's key is arbitrary."""
    keys = remaining = np.empty(len(span), np.int64)
    if isinstance(column, ArrowText):
        for offsets, data in iter_text_buffers(column, span):
            # Element i of `words` is the 8 bytes from index i on.
            padded = np.concatenate([data[offsets[0] : offsets[-1]], np.zeros(_MAX_BYTES, np.uint8)])
            words = np.ndarray(len(padded) - _MAX_BYTES + 1, np.int64, padded, strides=(1,))
            if not _pack_offsets(offsets, words, _PADDING_MASKS, remaining):
                return None
            remaining = remaining[len(offsets) - 1 :]
        return keys
    for series in column[span.start : span.stop].get_chunks():
        array = series.to_arrow(compat_level=pl.CompatLevel.newest())
        views = np.frombuffer(array.buffers()[1], np.uint32, 4 * len(array), 16 * array.offset)
        if not _pack_views(views, _PADDING_MASKS, remaining):
            return None
        remaining = remaining[len(array) :]
    return keys


def unpack_text(keys: Integers) -> pl.Series:
    """Return the strings that `pack_text` maps to `keys`."""
    padded = keys.view(np.uint8)
    is_text = padded != _PADDING_BYTE
    offsets = np.zeros(len(keys) + 1, np.int64)
    np.cumsum(np.bitwise_count(is_text.view(np.uint64)), dtype=np.int64, out=offsets[1:])
    buffers = map(pyarrow.py_buffer, (offsets, padded[is_text]))
    return pl.Series(pyarrow.LargeStringArray.from_buffers(len(keys), *buffers))


@kernel
def _pack_offsets(offsets: np.ndarray, words: Integers, masks: Integers, keys: Integers) -> bool:
    for i in range(len(offsets) - 1):
        length = offsets[i + 1] - offsets[i]
        if length > _MAX_BYTES:
            return False
        keys[i] = words[np.uint64(offsets[i] - offsets[0])] | masks[np.uint64(length)]
    return True


@kernel
def _pack_views(views: np.ndarray, masks: Integers, keys: Integers) -> bool:
    """An Arrow string view is four 32-bit words: the length, and then the bytes of a string of up to 12."""
    for i in range(len(views) // 4):
        length = views[4 * i]
        if length > _MAX_BYTES:
            return False
        keys[i] = np.int64(views[4 * i + 1]) | np.int64(views[4 * i + 2]) << 32 | masks[length]
    return True
