"""Selected columns, as one chunk in memory or as a stream of chunks that is read again on each pass."""

from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from typing import Protocol

import polars as pl

from paribus.arrays import Codes, Integers
from paribus.data.readers.metadata import IS_READ_COLUMN, SourceMetadata
from paribus.data.sources.columns import Column, from_polars
from paribus.errors import DataError
from paribus.runtime import limits
from paribus.runtime.progress import show_progress


@dataclass(frozen=True, slots=True, eq=False)
class Chunk:
    """Columns of equal length. `partitions` holds the rows sorted by a key, for the models of all its levels."""

    columns: Mapping[str, Column]
    length: int
    partitions: dict[object, tuple[Codes, Integers]] = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        if self.length > limits.MAX_ROWS:
            raise DataError(
                f"The data has {self.length:,} rows in one chunk, over the limit of {limits.MAX_ROWS:,}.",
                "Give it as Parquet files, which are scanned.",
            )


def make_chunk(frame: pl.DataFrame, column_map: Mapping[str, str]) -> Chunk:
    """Convert columns of `frame`. `column_map` goes from each name in the chunk to the name in the frame."""
    if IS_READ_COLUMN in frame:
        column_map = {**column_map, IS_READ_COLUMN: IS_READ_COLUMN}
    return Chunk({alias: from_polars(frame.get_column(name)) for alias, name in column_map.items()}, frame.height)


@dataclass(frozen=True, slots=True, eq=False)
class LoadedTable:
    chunk: Chunk
    metadata: SourceMetadata


class Stream(Protocol):
    """Rows that do not fit in memory. `prepare` preprocesses each chunk, and may run on another thread."""

    @property
    def metadata(self) -> SourceMetadata: ...

    def reduce[P, S](
        self, prepare: Callable[[Chunk], P], step: Callable[[S | None, P], S], finish: Callable[[S], S]
    ) -> S:
        """Fold `step` over the chunks, starting from None. Results of `finish` must be addable with `+`."""

    def map[P, S](self, prepare: Callable[[Chunk], P], function: Callable[[P], S]) -> Iterator[S]:
        """Yield the result of `function` for each chunk, in order."""


class LocalStream:
    """A `Stream` in this process. `read_frames` starts a new pass, and yields at least one frame."""

    def __init__(
        self,
        read_frames: Callable[[], Iterator[pl.DataFrame]],
        column_map: Mapping[str, str],
        metadata: SourceMetadata,
        row_count: int | None,
    ) -> None:
        self._read_frames, self._column_map, self.metadata = read_frames, column_map, metadata
        self._row_count, self._pass_count = row_count, 0

    def reduce[P, S](
        self, prepare: Callable[[Chunk], P], step: Callable[[S | None, P], S], finish: Callable[[S], S]
    ) -> S:
        state = None
        with closing(self._prefetch_chunks(prepare)) as chunks:
            for chunk in chunks:
                state = step(state, chunk)
        assert state is not None
        return finish(state)

    def map[P, S](self, prepare: Callable[[Chunk], P], function: Callable[[P], S]) -> Iterator[S]:
        with closing(self._prefetch_chunks(prepare)) as chunks:
            yield from map(function, chunks)

    def _prefetch_chunks[P](self, prepare: Callable[[Chunk], P]) -> Generator[P]:
        """Yield each prepared chunk while another thread reads and prepares the next."""
        frames, total_rows = self._read_frames(), 0
        self._pass_count += 1

        def read_next() -> tuple[int, P] | None:
            frame = next(frames, None)
            return None if frame is None else (frame.height, prepare(make_chunk(frame, self._column_map)))

        progress = show_progress(f"Pass {self._pass_count}", self._row_count, "rows")
        with ThreadPoolExecutor(1) as executor, progress as advance:
            future = executor.submit(read_next)
            while (result := future.result()) is not None:
                future = executor.submit(read_next)
                row_count, chunk = result
                yield chunk
                total_rows += row_count
                advance(row_count)
        self._row_count = total_rows
