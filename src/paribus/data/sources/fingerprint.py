"""One scan of columns for checksums and validity, and the alignment of two runs of one query."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from xxhash import xxh3_64_intdigest

from paribus.data.sources.columns import (
    ArrowText,
    ChunkedArray,
    Column,
    as_series,
    iter_text_buffers,
    iter_value_buffers,
    take_rows,
)
from paribus.data.sources.table import Chunk
from paribus.runtime import limits
from paribus.runtime.jit import kernel
from paribus.runtime.threads import map_parallel

Fingerprint = Mapping[str, int]
_TASK_ROWS = 2**19
# A block stays in the L2 cache between its checksum and its sum of squares.
_BLOCK_ROWS = 2**16
_SPACE = ord(" ")


@dataclass(frozen=True, slots=True)
class ColumnScan:
    """The results of one read of some columns.

    Attributes
    ----------
    fingerprint : Fingerprint
        A position-sensitive checksum of each column whose memory a NumPy array could share. Polars and Arrow wrap a
        NumPy array without a copy and do not reveal it, so their numbers count as mutable too.
    valid_columns : frozenset of str
        Columns in which every non-null value is known to be finite, not blank, and within the limits on magnitude.
    """

    fingerprint: Fingerprint
    valid_columns: frozenset[str]


def compute_fingerprint(chunk: Chunk, names: Iterable[str]) -> Fingerprint:
    return scan_columns(chunk, [name for name in names if _is_mutable(chunk.columns[name])]).fingerprint


def scan_columns(chunk: Chunk, names: Iterable[str]) -> ColumnScan:
    spans = [range(start, min(start + _TASK_ROWS, chunk.length)) for start in range(0, chunk.length, _TASK_ROWS)]
    names = [name for name in names if _is_mutable(column := chunk.columns[name]) or isinstance(column, ArrowText)]
    tasks = [(chunk.columns[name], span) for name in names for span in spans]
    is_large = chunk.length * len(names) > _TASK_ROWS
    results = map_parallel(_scan_span, tasks) if is_large else list(map(_scan_span, tasks))
    fingerprint, valid_columns = {}, set()
    for i, name in enumerate(names):
        checksums, validities = zip(*results[i * len(spans) : (i + 1) * len(spans)]) if spans else ((), ())
        if not isinstance(chunk.columns[name], ArrowText):
            fingerprint[name] = hash(checksums)
        if all(validities):
            valid_columns.add(name)
    return ColumnScan(fingerprint, frozenset(valid_columns))


def _scan_span(task: tuple[Column, range]) -> tuple[int, bool]:
    """Return the checksum of a span of a column, and whether its non-null values are known to be valid."""
    column, span = task
    if isinstance(column, ArrowText):
        return 0, not column.array.null_count and all(
            _is_never_blank(*pair) for pair in iter_text_buffers(column, span)
        )
    checksums, square_sum, is_float = [], 0.0, False
    for buffer in iter_value_buffers(column, span):
        is_float = buffer.dtype.kind == "f"
        for start in range(0, len(buffer), _BLOCK_ROWS):
            block = np.ascontiguousarray(buffer[start : start + _BLOCK_ROWS])
            checksums.append(xxh3_64_intdigest(block.data))
            if is_float:
                square_sum += float(block.dot(block))
    is_valid = not is_float or len(span) * limits.MIN_MAGNITUDE**2 < square_sum < limits.MAX_MAGNITUDE**2
    if is_float and is_valid and isinstance(column, pl.Series):  # The values at nulls could hide an underflow.
        head = column[span.start : span.start + 64].to_numpy()
        is_valid = float(np.fmax.reduce(np.abs(head))) >= limits.MIN_MAGNITUDE
    return hash(tuple(checksums)), is_valid


@kernel
def _is_never_blank(offsets: np.ndarray, data: np.ndarray) -> bool:
    """Return whether no string is empty or starts with a space or a control character."""
    for i in range(len(offsets) - 1):
        if offsets[i] == offsets[i + 1] or data[np.uint64(offsets[i])] <= _SPACE:
            return False
    return True


def _is_mutable(column: Column) -> bool:
    if isinstance(column, (np.ndarray, ChunkedArray)):
        return True
    return isinstance(column, pl.Series) and (
        column.dtype.is_float() or column.dtype.is_integer() or column.dtype.is_temporal()
    )


def build_frame(chunk: Chunk, names: Iterable[str]) -> pl.DataFrame:
    return pl.DataFrame({name: as_series(take_rows(chunk.columns[name], range(chunk.length))) for name in names})


def align_rows(expected: pl.DataFrame, actual: pl.DataFrame) -> np.ndarray | None:
    """Return the index in `actual` of each row of `expected`, or None if they are not the same rows.

    Equal rows are interchangeable. Floats match in single precision, since a parallel sum rounds differently each run.
    """
    if expected.shape != actual.shape:
        return None
    if expected.equals(actual):
        return np.arange(len(expected))
    (expected_order, expected_hashes), (actual_order, actual_hashes) = _sort_rows(expected), _sort_rows(actual)
    if not np.array_equal(expected_hashes, actual_hashes):
        return None
    indices = np.empty_like(actual_order)
    indices[expected_order] = actual_order
    return indices


def _sort_rows(frame: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the permutation that sorts the rows by their hash and then by their floats, and the sorted hashes."""
    texts = pl.selectors.categorical().cast(pl.String)
    hashes = frame.with_columns(pl.selectors.float().cast(pl.Float32), texts).hash_rows()
    columns = [hashes, *(column for column in frame if column.dtype.is_float())]
    keys = pl.DataFrame({f"key_{i}": column for i, column in enumerate(columns)})
    order = keys.select(pl.arg_sort_by(keys.columns)).to_series()
    return order.to_numpy(), hashes.gather(order).to_numpy()
