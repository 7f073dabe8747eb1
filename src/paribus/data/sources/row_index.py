"""Sorted row indices into a chunk, in the most compact representation."""

from collections.abc import Sequence

import numpy as np

from paribus.arrays import Mask
from paribus.runtime.threads import map_parallel

# Up to this many rows, an explicit index is used.
_MAX_EXPLICIT_ROWS = 2**17


class ComplementIndex:
    """An index that stores the excluded rows. Slicing materializes only the requested indices."""

    def __init__(self, keep: Mask) -> None:
        self._excluded = np.flatnonzero(~keep)
        self._kept_before = self._excluded - np.arange(len(self._excluded))
        self._length = len(keep) - len(self._excluded)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, key: slice) -> range | np.ndarray:
        start, stop, step = key.indices(self._length)
        if step > 1:
            indices = np.arange(start, stop, step)
            return indices + self._kept_before.searchsorted(indices, "right")
        first, last = self._kept_before.searchsorted((start, max(start, stop - 1)), "right").tolist()
        if first == last:
            return range(start + first, stop + first)
        run_lengths = np.diff(self._kept_before[first:last], prepend=start, append=stop)
        indices = np.arange(first, last + 1, dtype=np.int32).repeat(run_lengths)
        indices += np.arange(start, stop, dtype=np.int32)
        return indices


type RowIndex = range | np.ndarray | ComplementIndex


def make_row_index(keep: Mask) -> RowIndex:
    if _is_complement_smaller(int(np.count_nonzero(keep)), len(keep)):
        return ComplementIndex(keep)
    return np.flatnonzero(keep).astype(np.int32)


def concatenate_row_indices(parts: Sequence[RowIndex], row_count: int) -> RowIndex:
    """Join the indices of consecutive blocks of a chunk that has `row_count` rows."""
    if not _is_complement_smaller(sum(map(len, parts)), row_count):
        return np.concatenate([to_index_array(part[:]) for part in parts], dtype=np.int32)
    keep = np.zeros(row_count, bool)
    map_parallel(lambda part: keep.__setitem__(to_numpy_index(part[:]), True), parts)
    return ComplementIndex(keep)


def _is_complement_smaller(kept_count: int, row_count: int) -> bool:
    return row_count > _MAX_EXPLICIT_ROWS and 8 * kept_count > 7 * row_count


def to_index_array(indices: range | np.ndarray) -> np.ndarray:
    return (
        np.arange(indices.start, indices.stop, indices.step, dtype=np.int32) if isinstance(indices, range) else indices
    )


def to_numpy_index(indices: range | np.ndarray) -> slice | np.ndarray:
    return slice(indices.start, indices.stop) if isinstance(indices, range) else indices
