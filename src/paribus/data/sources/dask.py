"""Passes as Dask tasks. Workers summarize their partitions, and the summaries are added by tree reduction."""

import operator
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from itertools import batched
from typing import Any

lazy import dask
lazy from dask.distributed import Client, as_completed

from paribus.data.readers.metadata import Piece, SourceMetadata, iter_frames
from paribus.data.sources.files import remote_stream_factory
from paribus.data.sources.memory import PandasSource
from paribus.data.sources.source import Source
from paribus.data.sources.table import Chunk, LoadedTable, Stream, make_chunk
from paribus.errors import DataError, ParibusError
from paribus.runtime.progress import show_progress

_FAN_IN = 4
# The number of partitions whose results `map` fetches at a time.
_FETCH_BATCH_SIZE = 8


class DaskSource(Source):
    name = "the Dask frame"
    _is_distributed = True

    def __init__(self, frame: Any) -> None:
        self._frame, self.names = frame, PandasSource(frame._meta).names

    def _select(self, column_map: Mapping[str, str]) -> Any:
        return self._frame[[label for label in self._frame.columns if str(label) in column_map.values()]]

    def _estimate_bytes(self, column_map: Mapping[str, str]) -> float:
        with _translate_errors():
            return 8 * len(column_map) * len(self._frame)

    def _load(self, column_map: Mapping[str, str]) -> LoadedTable:
        with _translate_errors():
            [chunk] = _iter_pandas_chunks(column_map, self._select(column_map).compute())
        note = "The model needs all rows at once, so its columns were fetched from Dask."
        return LoadedTable(chunk, SourceMetadata((note,)))

    def _open_stream(self, column_map: Mapping[str, str]) -> Stream:
        return DaskStream(self._select(column_map), partial(_iter_pandas_chunks, column_map), SourceMetadata())


def _iter_pandas_chunks(column_map: Mapping[str, str], frame: Any) -> Iterator[Chunk]:
    chunk = PandasSource(frame).load(column_map.values()).chunk
    yield Chunk({alias: chunk.columns[name] for alias, name in column_map.items()}, chunk.length)


def _iter_file_chunks(column_map: Mapping[str, str], piece: _Opaque) -> Iterator[Chunk]:
    return (make_chunk(frame, column_map) for frame in iter_frames(piece.value))


@contextmanager
def connect_scheduler(address: str) -> Iterator[None]:
    """Within the block, have files read by the scheduler's workers, which must see them at the same paths."""
    try:
        client = Client(address, timeout=10)
    except ImportError:
        raise DataError("A scheduler needs Dask.", "Run: pip install 'dask[dataframe,distributed]'") from None
    except (OSError, ValueError, RuntimeError) as error:
        raise DataError(f"No Dask scheduler answers at {address}.", "Check the address, and that it runs.") from error
    with client, remote_stream_factory.set(_make_file_stream):
        yield


def _make_file_stream(pieces: Sequence[Piece], column_map: Mapping[str, str], metadata: SourceMetadata) -> Stream:
    return DaskStream(list(map(_Opaque, pieces)), partial(_iter_file_chunks, column_map), metadata)


class _Opaque:
    """A wrapper that keeps Dask from searching `value` for tasks, or treating a function as one."""

    def __init__(self, value: Any) -> None:
        self.value = value


@dataclass
class DaskStream:
    """A `Stream` over `partitions`, which are a Dask frame or a list of wrapped file pieces."""

    partitions: Any
    read_chunks: Callable[[Any], Iterable[Chunk]]
    metadata: SourceMetadata
    pass_count: int = 0

    def reduce[P, S](
        self, prepare: Callable[[Chunk], P], step: Callable[[S | None, P], S], finish: Callable[[S], S]
    ) -> S:
        nodes = leaves = self._build_tasks(partial(_summarize_partition, self.read_chunks, prepare, step, finish))
        while len(nodes) > 1:
            nodes = [dask.delayed(_add_summaries)(*children) for children in batched(nodes, _FAN_IN, strict=False)]
        self.pass_count += 1
        with show_progress(f"Pass {self.pass_count}", None, "rows") as advance:
            [(_, summary)] = _compute(nodes, [leaf[0] for leaf in leaves], advance)
        return summary

    def map[P, S](self, prepare: Callable[[Chunk], P], function: Callable[[P], S]) -> Iterator[S]:
        tasks = self._build_tasks(partial(_map_partition, self.read_chunks, prepare, function))
        for batch in batched(tasks, _FETCH_BATCH_SIZE, strict=False):
            for results in _compute(batch):
                yield from results

    def _build_tasks(self, function: Callable[[Any], Any]) -> list[Any]:
        # The function, with its tables of effects, is one node of the graph: each worker fetches it once, and the
        # scheduler can send it again if a worker dies.
        function_node = dask.delayed(_Opaque(function), traverse=False)
        with _translate_errors():
            inputs = self.partitions if isinstance(self.partitions, list) else self.partitions.to_delayed()
        return [dask.delayed(_apply)(function_node, partition) for partition in inputs]


def _apply(function: _Opaque, partition: Any) -> Any:
    return function.value(partition)


def _summarize_partition(read_chunks: Any, prepare: Any, step: Any, finish: Any, partition: Any) -> tuple[int, Any]:
    row_count, state = 0, None
    for chunk in read_chunks(partition):
        row_count, state = row_count + chunk.length, step(state, prepare(chunk))
    return row_count, finish(state)


def _map_partition(read_chunks: Any, prepare: Any, function: Any, partition: Any) -> list[Any]:
    return [function(prepare(chunk)) for chunk in read_chunks(partition)]


def _add_summaries(*results: tuple[int, Any]) -> tuple[int, Any]:
    row_counts, summaries = zip(*results)
    return sum(row_counts), reduce(operator.add, summaries)


def _compute(tasks: Sequence[Any], row_counts: Sequence[Any] = (), advance: Callable[[int], Any] = int) -> Any:
    """Return the results of `tasks`. On a cluster, each of `row_counts` is passed to `advance` as it completes."""
    client: Any = getattr(dask.base.get_scheduler(), "__self__", None)
    with _translate_errors(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        if not hasattr(client, "gather"):
            return dask.compute(*tasks)
        futures = client.compute([*tasks, *row_counts])
        try:
            for future in as_completed(futures[len(tasks) :], loop=client.loop):
                advance(future.result())
            return client.gather(futures[: len(tasks)])
        except BaseException:
            client.cancel(futures)
            raise


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except ParibusError, MemoryError:
        raise
    except Exception as error:
        details = f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
        raise DataError(f"Dask could not finish a pass ({details}).", "Check its files and workers.") from error
