"""Read a text file as blocks of whole lines in UTF-8."""

import codecs
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

lazy import chardet

from paribus.data.readers.discovery import InputFile
from paribus.errors import DataError
from paribus.messages import Argument, Message

HEAD_BYTES = 2**16
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]

# Reads the given number of bytes, and the remainder of the last line.
type LineReader = Callable[[int], bytes]


class TextStream:
    """A text file. Unless `encoding` is given, chardet detects it from the first bytes that are not ASCII text."""

    def __init__(self, file: InputFile, encoding: str | None) -> None:
        self._file, self._encoding = file, encoding or ""
        self.notes: tuple[str, ...] = ()
        with file.open() as stream:
            head = stream.read(HEAD_BYTES)
        if not encoding and b"\0" in head:
            self._detect_encoding(head)
        self._is_wide = self._encoding.startswith(("utf-16", "utf-32"))
        # Raw bytes can be split into lines only if each line ends in the byte of a line feed.
        self._needs_translation = self._is_wide or head.count(b"\r") > 2 * head.count(b"\n") + 1
        self.seekable = not file.compression and not self._needs_translation

    def _detect_encoding(self, data: bytes) -> None:
        result = chardet.detect(data, max_bytes=len(data), include_encodings=_ENCODINGS, compat_names=False)
        if not result["encoding"]:
            raise DataError(
                f"{self._file.name} is binary, and not in a format that paribus reads.", "Export it as CSV."
            )
        self._encoding = result["encoding"]
        if self._encoding == "cp1252":
            self.notes = (
                Message(t"Read {self._file.name} as Windows-1252. If letters look wrong, set {Argument('encoding')}."),
            )

    @property
    def is_utf8_file(self) -> bool:
        """Whether Polars could parse the file on disk directly, judging by what has been read so far."""
        return self.seekable and not isinstance(self._file.content, bytes) and self._encoding[:5] in ("", "utf-8")

    @contextmanager
    def open(self, offset: int = 0) -> Iterator[LineReader]:
        """Yield a reader whose output must be passed to `to_utf8`. `offset` applies only to a seekable file."""
        with self._file.open() as stream:
            if self._needs_translation:
                with io.TextIOWrapper(stream, self._encoding if self._is_wide else "latin-1") as text:
                    yield _build_line_reader(text, "utf-8" if self._is_wide else "latin-1")
            elif self.seekable:
                stream.seek(offset)
                yield partial(_read_lines, stream)
            else:
                yield lambda size: stream.read(size - 1) + stream.readline()

    def to_utf8(self, raw: bytes) -> bytes:
        """Transcode `raw`, and end it with a line feed. Input in UTF-8 is validated later, by the parser."""
        if raw and not raw.endswith(b"\n"):
            raw += b"\n"
        if raw.isascii():
            return raw
        if not self._encoding:
            self._detect_encoding(raw)
        if self._encoding.startswith(("utf-8", "utf-16", "utf-32")):
            return raw.removeprefix(codecs.BOM_UTF8)
        return raw.decode(self._encoding).encode()


def _build_line_reader(text: IO[str], encoding: str) -> LineReader:
    """Encode `text` on demand. `text` counts characters, so bytes beyond the requested size are buffered."""
    buffer = b""

    def read_lines(size: int) -> bytes:
        nonlocal buffer
        if len(buffer) < size:
            buffer += (text.read(size - len(buffer)) + text.readline()).encode(encoding)
        stop = buffer.find(b"\n", size - 1) + 1 or len(buffer)
        lines, buffer = buffer[:stop], buffer[stop:]
        return lines

    return read_lines


def _read_lines(stream: IO[bytes], size: int) -> bytes:
    """Find the end of the last line first, which avoids copying the block to append to it."""
    start = stream.tell()
    stream.seek(start + size - 1)
    size += len(stream.readline()) - 1
    stream.seek(start)
    return stream.read(size)
