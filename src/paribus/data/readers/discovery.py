"""Resolve a path to files, detect their formats, and detect changes during reading."""

import glob
import importlib
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import IO, cast
from urllib.parse import unquote
lazy import zipfile

import polars as pl

from paribus.data.readers.options import ENCODING_FIX
from paribus.errors import DataError, ParibusError, suggest_names

Location = str | os.PathLike[str] | IO[bytes]

# The first bytes decide the format, since standard input has no name and names can mislead.
_SIGNATURES = {
    "r": rb"RD[XAB][23]\r?\n[XAB]\r?\n|[XB]\n[\x00\x02\x03]\0\0|A\n[23]\n\d{6}\n(131840|197888)\n",
    "parquet": rb"PAR1[\x00-\x1f]",
    "arrow": rb"ARROW1\0",
    "arrow stream": rb"\xff\xff\xff\xff",
    "workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "dta": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",
    "sav": rb"\$FL[23]",
    "por": rb".{40}ASCII SPSS PORT FILE",
    "sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
}
# Except for "zip", keys are modules of the `compression` package.
_COMPRESSIONS = {
    "zip": rb"PK\x03\x04",
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "lzma": rb"\xfd7zXZ\0",
    "zstd": rb"\(\xb5/\xfd",
}
_UNSUPPORTED = {
    "a 7z archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
    "a tar archive": rb".{257}ustar[ \0]",
    "an LZ4 file": rb'\x04"M\x18',
    "an SQLite database": rb"SQLite format 3\0",
    "a DuckDB database": rb".{8}DUCK.\0",
    "an HDF5 file": rb"\x89HDF",
    "a PDF document": rb"%PDF-",
    "a JSON document": rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*)?\{\s*"[^"]*"\s*:',
    "an HTML or XML document": rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:\?xml|!doctype|html|table)[\s>]",
    "a Python pickle": rb"\x80[\x02-\x05]",
}
_TABLE_METADATA = {"Delta": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata/*.metadata.json"}
_BINARY_SUFFIXES = {".parquet", ".pq", ".arrow", ".feather", ".xlsx", ".ods", ".dta", ".sav", ".sas7bdat", ".xpt"}


@dataclass(frozen=True)
class InputFile:
    """One input file. `content` is its path, or its bytes if it came from a pipe or an open file.

    `fingerprint` is its size and modification time when it was found. `member` is its name in a ZIP archive.
    """

    name: str
    content: Path | bytes = field(repr=False)
    size: int
    fingerprint: tuple[int, ...] = ()
    partition: dict[str, str] = field(default_factory=dict)
    compression: str = ""
    member: str = ""

    def detect_compression(self) -> InputFile:
        """Return a copy whose `open` decompresses the content, if that is compressed."""
        with self.translate_errors(), self.open() as stream:
            compression = _match_signature(_COMPRESSIONS, stream.read(16))
            if compression != "zip":
                return replace(self, compression=compression)
            names = zipfile.ZipFile(stream).namelist()
        if any(re.match(r"xl/|(\[Content_Types\]|content)\.xml$", name) for name in names):
            return self  # A workbook.
        members = [name for name in names if not re.search(r"/$|^__MACOSX/|(^|/)\.[^./]", name)]
        if len(members) != 1:
            raise DataError(
                f"{self.name} is a ZIP archive of {len(members)} files, not one: {members[:3]}.",
                "Extract it, and name the file to read.",
            )
        return replace(self, compression=compression, member=members[0])

    @cached_property
    def _decompressed(self) -> bytes:
        """Binary formats need random access, so they are decompressed once, into memory."""
        with self.open() as stream:
            return stream.read()

    def open(self) -> IO[bytes]:
        target = io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content
        if self.member:
            with zipfile.ZipFile(target) as archive:  # The open member keeps the underlying file open.
                return archive.open(self.member)
        if self.compression:
            return importlib.import_module(f"compression.{self.compression}").open(target, "rb")
        return target.open("rb") if isinstance(target, Path) else target

    def get_path_or_stream(self) -> str | IO[bytes]:
        if self.compression:
            return io.BytesIO(self._decompressed)
        return self.open() if isinstance(self.content, bytes) else str(self.content)

    def detect_format(self) -> str:
        if not self.size:
            raise DataError(f"{self.name} is empty.", "Check that it was saved or copied in full.")
        with self.translate_errors(), self.open() as stream:
            start = stream.read(512)
        if name := _match_signature(_SIGNATURES, start):
            return name
        if description := _match_signature(_UNSUPPORTED, start):
            raise DataError(f"{self.name} is {description}, which paribus does not read.", "Extract or convert it.")
        if (suffix := Path(self.name).suffix.lower()) in _BINARY_SUFFIXES:
            raise DataError(
                f"{self.name} is not a valid {suffix} file.", "Save or copy it again; if it is text, rename it to .csv."
            )
        return "text"

    def check_unchanged(self) -> None:
        path = self.content
        if isinstance(path, Path) and (not path.exists() or _get_fingerprint(path) != self.fingerprint):
            raise DataError(f"{self.name} has changed since it was opened.", "Retry when writing has finished.")

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Convert library exceptions to a DataError that names the file, and check that the file is unchanged."""
        try:
            yield
        except MemoryError:
            raise
        except (Exception, pl.exceptions.PanicException) as error:
            self.check_unchanged()
            if isinstance(error, ParibusError):
                raise
            if isinstance(error, PermissionError):
                raise DataError(f"Cannot read {self.name}: permission denied.", "Check its permissions.") from error
            if isinstance(error, UnicodeDecodeError):
                context = bytes(error.object[max(error.start - 20, 0) : error.end + 20])
                raise DataError(f"{self.name} has undecodable bytes in {context!r}.", ENCODING_FIX) from error
            cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200]
            raise DataError(
                f"Cannot read {self.name}: it is truncated, damaged or in an unsupported format ({cause}).",
                "Save or copy it again.",
            ) from error
        self.check_unchanged()


def _match_signature(signatures: dict[str, bytes], start: bytes) -> str:
    return next((name for name, signature in signatures.items() if re.match(signature, start, re.DOTALL)), "")


def find_files(location: Location) -> tuple[str, list[InputFile]]:
    """Return the name to use in messages, and the files in reading order."""
    if hasattr(location, "read"):
        name = getattr(location, "name", None)
        name = name if isinstance(name, str) and name != "<stdin>" else "the input"
        return name, [_build_memory_file(name, cast(IO[bytes], location).read())]
    if not isinstance(location, str | os.PathLike):
        raise DataError(f"Cannot read a {type(location).__name__}.", "Pass a path, a glob or an open binary file.")
    name = os.fspath(location)
    try:
        return name, _find_on_disk(name)
    except OSError as error:
        raise DataError(f"Cannot read {name}: {error.strerror}.", "Check the path and its permissions.") from error


def _find_on_disk(name: str) -> list[InputFile]:
    path = Path(os.path.expanduser(name))
    if not name or "\0" in name:
        raise DataError(f"{name!r} is not a path.", "Name the file to read.")
    if path.is_file():
        return [_build_disk_file(name, path)]
    if path.is_dir():
        return _list_directory(name, path)
    if path.exists():
        return [_build_memory_file(name, path.read_bytes())]
    matches = sorted(filter(Path.is_file, map(Path, glob.glob(str(path), recursive=True))), key=_get_natural_sort_key)
    if matches:
        # Only directories that the pattern expands to are checked: a literal `_name` is deliberate.
        root = Path(*takewhile(lambda part: not re.search(r"[*?[]", part), path.parts))
        for directory in {parent for match in matches for parent in match.parents if parent.is_relative_to(root)}:
            _check_plain_directory(directory)
        matches = [match for match in matches if not any(map(_is_hidden, match.relative_to(root).parts[:-1]))]
    if matches:
        return [_build_disk_file(str(match), match, match.parent) for match in matches]
    if "://" in name:
        raise DataError(f"{name} is a URL, and paribus reads only local files.", "Download it first.")
    if re.search(r"[*?]", name):
        raise DataError(f"No file matches {name}.", "Check the directory and the pattern.")
    hint = suggest_names(path.name, os.listdir(path.parent)) if path.parent.is_dir() else ""
    raise DataError(f"There is no file {name}.", hint if hint.startswith("Did") else "Check the path.")


def _list_directory(name: str, directory: Path) -> list[InputFile]:
    """Return the Parquet files under `directory`, excluding the hidden and temporary ones of Spark and Dask."""
    paths = _walk_parquet_files(directory, set())
    files = [
        _build_disk_file(os.path.join(name, path), directory / path, path.parent)
        for path in sorted((path.relative_to(directory) for path in paths), key=_get_natural_sort_key)
    ]
    if not files:
        pattern = os.path.join(name, "*.csv")
        raise DataError(f"{name} is a directory with no Parquet files.", f"Name a file or a pattern, as in {pattern}.")
    return files


def _walk_parquet_files(directory: Path, visited: set[Path]) -> Iterator[Path]:
    """Follow symbolic links and visit each target once. Direct entries take precedence over links."""
    _check_plain_directory(directory)
    visited.add(directory.resolve())
    for path in sorted(directory.iterdir(), key=lambda path: (path.is_symlink(), path)):
        if _is_hidden(path.name) or (target := path.resolve()) in visited:
            continue
        if not path.exists():
            raise DataError(f"{path} is a broken symbolic link.", "Restore its target or remove it.")
        if path.is_dir():
            if not directory.resolve().is_relative_to(target):
                yield from _walk_parquet_files(path, visited)
        elif path.suffix.lower() in (".parquet", ".pq"):
            visited.add(target)
            yield path


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _check_plain_directory(directory: Path) -> None:
    for table_format, pattern in _TABLE_METADATA.items():
        if any(directory.glob(pattern)):
            raise DataError(
                f"{directory} is a table in {table_format} format, whose files can hold overwritten or deleted rows.",
                f"Load it with a library for {table_format} and pass the frame.",
            )


def _build_disk_file(name: str, path: Path, partition_path: Path = Path()) -> InputFile:
    pairs = (part.split("=", 1) for part in partition_path.parts if "=" in part[1:])
    fingerprint = _get_fingerprint(path)
    partition = {unquote(key): unquote(value) for key, value in pairs}
    return InputFile(name, path.absolute(), fingerprint[0], fingerprint, partition)


def _build_memory_file(name: str, content: bytes | str) -> InputFile:
    content = content.encode() if isinstance(content, str) else content
    return InputFile(name, content, len(content))


def _get_fingerprint(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _get_natural_sort_key(path: Path) -> list[str | int]:
    """Order part.2 before part.10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(path)))]
