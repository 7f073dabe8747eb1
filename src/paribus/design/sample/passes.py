"""Passes over the rows of a sample, whether in memory, in files or on a cluster."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from paribus.data.sources.table import Stream
from paribus.design.sample.row_filter import DropCounts, RowFilter
from paribus.design.sample.row_view import RowView
from paribus.design.sample.shared_passes import call_in_context, reduce_stream
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.matrix import TILE_ROWS
from paribus.runtime.threads import map_parallel, raise_if_cancelled

BlockVisitor = Callable[[RowView, Accumulator], None]
FilteredRows = tuple[RowView, DropCounts]

_BLOCK_VALUES = 400_000
# Below this many values, a second thread costs more than it saves.
_MIN_PARALLEL_VALUES = 150_000
_MAX_STRIPES = 16
_FUSED_BLOCK_FACTOR = 4
_MAX_COPIED_VALUES = 2**23


def choose_block_size(width: int) -> int:
    """Return a row count that amortizes interpreter overhead and keeps a block of `width` columns in cache."""
    row_count = min(max(_BLOCK_VALUES // width, min(8_000, 2**22 // width)), 100_000)
    return max(row_count - row_count % TILE_ROWS, TILE_ROWS)


@dataclass(frozen=True, eq=False)
class InMemoryRows:
    """Rows in memory, filtered once."""

    rows: RowView
    dropped: DropCounts

    def reduce[S](self, step: Callable[[S | None, FilteredRows], S], finish: Callable[[S], S]) -> S:
        return finish(step(None, (self.rows, self.dropped)))

    def map[S](self, function: Callable[[FilteredRows], S]) -> Iterator[S]:
        yield function((self.rows, self.dropped))


@dataclass(frozen=True, eq=False)
class StreamedRows:
    """Rows that are read and filtered again on each pass."""

    stream: Stream
    row_filter: RowFilter

    def reduce[S](self, step: Callable[[S | None, FilteredRows], S], finish: Callable[[S], S]) -> S:
        return reduce_stream(self.stream, self.row_filter, step, finish)

    def map[S](self, function: Callable[[FilteredRows], S]) -> Iterator[S]:
        return self.stream.map(partial(call_in_context, self.row_filter), partial(call_in_context, function))


RowSource = InMemoryRows | StreamedRows


def sum_chunks[S](
    row_source: RowSource, summarize: Callable[[FilteredRows], S], finish: Callable[[S], S] | None = None
) -> S:
    """Return the sum of `summarize` over the chunks. `finish` condenses a partial sum before it leaves a worker."""
    return row_source.reduce(partial(_add_summary, summarize), finish or _get_unchanged)


def _add_summary(summarize: Callable[[FilteredRows], Any], total: Any, filtered: FilteredRows) -> Any:
    return summarize(filtered) if total is None else total + summarize(filtered)


def _get_unchanged[S](state: S) -> S:
    return state


@dataclass(frozen=True, eq=False)
class _Stripes:
    """One accumulator per stripe of blocks. They are merged in a fixed order, whatever the thread count."""

    accumulators: list[Accumulator]

    def merge(self) -> _Stripes:
        return _Stripes([reduce(Accumulator.merge, self.accumulators)])

    def __add__(self, other: _Stripes) -> _Stripes:
        return _Stripes([self.accumulators[0] + other.accumulators[0]])


def reduce_blocks(
    row_source: RowSource, visit: BlockVisitor, width: int, accumulator_size: int, is_fused: bool = False
) -> Accumulator:
    """Make one pass over the rows.

    Parameters
    ----------
    visit : callable
        Adds one block of rows to an accumulator.
    width : int
        The number of values per row, which sets the block size.
    accumulator_size : int
        The number of accumulator entries that are written at random, which limits the number of copies.
    is_fused : bool
        Whether `visit` runs the fused kernel, which writes no block out, so that blocks can be longer.
    """
    block_size = choose_block_size(width) * (_FUSED_BLOCK_FACTOR if is_fused else 1)
    return row_source.reduce(
        partial(_visit_blocks, visit, width, block_size, accumulator_size), _Stripes.merge
    ).accumulators[0]


def _visit_blocks(
    visit: BlockVisitor,
    width: int,
    block_size: int,
    accumulator_size: int,
    state: _Stripes | None,
    filtered: FilteredRows,
) -> _Stripes:
    rows = filtered[0]
    state = state or _Stripes([Accumulator()])
    stripes = state.accumulators
    stripes[0].add("rows", len(rows))
    if len(rows) <= block_size and len(rows) * width < _MIN_PARALLEL_VALUES:
        if len(rows):
            visit(rows.slice(0, block_size), stripes[0])
        return state
    block_size = min(block_size, -(-len(rows) // 2))
    # Each stripe has its own accumulator, so large ones allow few stripes.
    copy_count = 2 * (len(rows) * width // (16 * accumulator_size + 1))
    min_count = 2 if accumulator_size <= max(_MAX_COPIED_VALUES, len(rows) * width // 4) else 1
    stripe_count = max(min(copy_count, 2 * -(-len(rows) // (2 * block_size)), _MAX_STRIPES), min_count)
    stripes.extend(Accumulator() for _ in range(stripe_count - len(stripes)))
    stripe_length = -(-len(rows) // stripe_count)

    def visit_stripe(stripe: int) -> None:
        for start in range(stripe * stripe_length, min((stripe + 1) * stripe_length, len(rows)), block_size):
            raise_if_cancelled()
            visit(rows.slice(start, min(start + block_size, (stripe + 1) * stripe_length)), stripes[stripe])

    map_parallel(visit_stripe, range(stripe_count))
    return state


def map_blocks[S](function: Callable[[RowView], S], width: int, rows: RowView) -> list[S]:
    """Return `function` of each block of `rows`, in order. There is always at least one block."""
    size = choose_block_size(width)
    return map_parallel(lambda start: function(rows.slice(start, start + size)), range(0, max(len(rows), 1), size))
