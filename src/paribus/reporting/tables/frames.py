"""Columns of a frame or of files, with their original data types, in chunks."""

from collections.abc import Iterator, Sequence

import polars as pl

from paribus.data.readers.metadata import SourceMetadata, iter_frames
from paribus.data.readers.reader import Files
from paribus.data.sources.dispatch import open_source
from paribus.data.sources.source import READ_ONCE_BYTES


def read_columns(
    data: pl.DataFrame | Files, columns: Sequence[str] | None
) -> tuple[Iterator[pl.DataFrame], SourceMetadata]:
    """Return an iterator over chunks of `columns`, or of all columns if that is None, and the metadata of `data`."""
    source = open_source(data)
    names = list(dict.fromkeys(map(source.resolve, columns)) if columns else source.names)
    if isinstance(data, pl.DataFrame):
        return iter([pl.DataFrame([data.get_column(name) for name in names])]), SourceMetadata()
    if data.estimate_bytes(names) <= READ_ONCE_BYTES // 4:
        frame, metadata = data.load(names)
        return iter([frame]), metadata
    partitions, metadata = data.split_pieces(names)
    return (frame for partition in partitions for frame in iter_frames(partition)), metadata
