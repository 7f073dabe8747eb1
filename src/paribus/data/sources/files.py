"""Files as a source, read in this process or by the workers of a cluster."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Self

import polars as pl

from paribus.data.readers.metadata import Piece, SourceMetadata, iter_frames
from paribus.data.sources.source import Source, normalize_name
from paribus.data.sources.table import LoadedTable, LocalStream, Stream, make_chunk
from paribus.errors import DataError
from paribus.messages import Message
lazy from paribus.data.readers.reader import Files

type StreamFactory = Callable[[Sequence[Piece], Mapping[str, str], SourceMetadata], Stream]
# Set while a cluster is connected, so that its workers read the files.
remote_stream_factory: ContextVar[StreamFactory | None] = ContextVar("remote_stream_factory", default=None)


class FileSource(Source):
    def __init__(self, files: Files, predicates: Sequence[pl.Expr] = ()) -> None:
        self.files, self.names, self.name, self.paths = files, files.names, files.name, files.paths
        self.index_names, self.can_skip_rows, self._predicates = files.index_names, files.can_skip_rows, predicates

    def with_predicates(self, predicates: Sequence[pl.Expr]) -> Self:
        return type(self)(self.files, predicates) if predicates else self

    def get_stored_dtype(self, name: str) -> pl.DataType | None:
        return self.files.get_stored_dtype(name)

    @property
    def _is_distributed(self) -> bool:
        return remote_stream_factory.get() is not None

    def resolve(self, name: str) -> str:
        try:
            return super().resolve(name)
        except DataError as error:
            raise DataError(error.cause, Message(error.fix, *self.files.sheet_notes)) from None

    def _find_normalized_matches(self, name: str) -> Sequence[str]:
        for header, duplicates in self.files.duplicate_names.items():
            if normalize_name(header) == normalize_name(name):
                return duplicates
        return super()._find_normalized_matches(name)

    def _estimate_bytes(self, column_map: Mapping[str, str]) -> float:
        return self.files.estimate_bytes(column_map.values())

    def _load(self, column_map: Mapping[str, str]) -> LoadedTable:
        self.files.check_unchanged()
        if matching := self.files.split_matching(column_map.values(), self._predicates):
            frame, metadata = pl.concat(_iter_frames(matching[0])), matching[1]
        else:
            frame, metadata = self.files.load(column_map.values())
        return LoadedTable(make_chunk(frame, column_map), metadata)

    def _open_stream(self, column_map: Mapping[str, str]) -> Stream:
        matching = self.files.split_matching(column_map.values(), self._predicates)
        pieces, metadata = matching or self.files.split_pieces(column_map.values(), spill=not self._is_distributed)
        if make_stream := remote_stream_factory.get():
            return make_stream(pieces, column_map, metadata)
        return LocalStream(partial(_iter_frames, pieces), column_map, metadata, None)


def _iter_frames(pieces: Sequence[Piece]) -> Iterator[pl.DataFrame]:
    return (frame for piece in pieces for frame in iter_frames(piece))
