"""Atomic file output."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import polars as pl
lazy import pyarrow.parquet

from paribus.errors import DataError

AnyPath = str | os.PathLike[str]
_SEPARATORS = {".csv": ",", ".tsv": "\t"}


@contextmanager
def write_atomically(path: AnyPath, *, inputs: Iterable[AnyPath] = ()) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block ends without an error."""
    name = os.fspath(path)
    target = Path(os.path.realpath(os.path.expanduser(name)))  # Resolved, so a symbolic link is preserved.
    try:
        _check_target(name, target, inputs)
        temporary = target.with_name(f".{target.stem[:40]}.{os.urandom(6).hex()}{Path(name).suffix}")
        try:
            temporary.touch(exist_ok=False)
            if target.exists():
                shutil.copymode(target, temporary)
            yield temporary
            with temporary.open("rb+") as stream:
                os.fsync(stream.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise DataError(f"Cannot write {name}: {error.strerror or error}.", "Choose another path.") from error


def _check_target(name: str, target: Path, inputs: Iterable[AnyPath]) -> None:
    """Raise DataError unless `target` can be written without replacing one of `inputs`."""
    if not os.path.basename(name):
        raise DataError(f"Cannot write {name!r}: it has no file name.", "Name a file.")
    if not target.parent.is_dir():
        raise DataError(f"Cannot write {name}: there is no directory {Path(name).parent}.", "Create it first.")
    if not target.exists():
        return
    if not target.is_file():
        raise DataError(f"Cannot write {name}: it is a directory or a device.", "Name a file.")
    if any(
        os.path.exists(input_path) and target.samefile(input_path) for input_path in map(os.path.expanduser, inputs)
    ):
        raise DataError(f"Cannot write {name}: it is the input, and would be lost.", "Choose another name.")
    if not os.access(target, os.W_OK):
        raise DataError(f"Cannot write {name}: it is read-only.", "Choose another name.")


def write_frames(frames: Iterable[pl.DataFrame], path: AnyPath, *, inputs: Iterable[AnyPath] = ()) -> None:
    """Stream frames with a common schema to one CSV, TSV or Parquet file."""
    suffix = Path(path).suffix.lower()
    if suffix not in (*_SEPARATORS, ".parquet"):
        raise DataError(
            f"Cannot infer an output format from {os.fspath(path)}.", "End the name in .csv, .tsv or .parquet."
        )
    with write_atomically(path, inputs=inputs) as temporary:
        iterator = iter(frames)
        first = next(iterator, pl.DataFrame())
        if suffix == ".parquet":
            with pyarrow.parquet.ParquetWriter(temporary, first.to_arrow().schema, compression="zstd") as writer:
                for frame in chain([first], iterator):
                    writer.write_table(frame.to_arrow())
        else:
            with temporary.open("wb") as stream:
                for index, frame in enumerate(chain([first], iterator)):
                    frame.write_csv(stream, separator=_SEPARATORS[suffix], include_header=index == 0)
