"""A temporary file that holds parsed frames, so that text is parsed once however many passes read it."""

import io
import mmap
import tempfile
import threading
import weakref
from dataclasses import dataclass

import polars as pl
lazy from pyarrow import ipc


class SpillError(Exception):
    """The temporary directory is full or not writable."""


class SpillFile:
    """Arrow IPC frames in an unlinked file, which is freed on garbage collection and however the process ends."""

    def __init__(self) -> None:
        try:
            self._file = tempfile.TemporaryFile(prefix="paribus-")  # noqa: SIM115
        except OSError as error:
            raise SpillError from error
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.raw.close)

    def write(self, frame: pl.DataFrame) -> SpilledFrame:
        table = frame.rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
        with self._lock:
            try:
                offset = self._file.seek(0, io.SEEK_END)
                offset = self._file.seek(offset + -offset % mmap.ALLOCATIONGRANULARITY)
                with ipc.new_stream(self._file, table.schema) as writer:
                    writer.write_table(table)
                self._file.flush()
            except OSError as error:
                raise SpillError from error
            return SpilledFrame(self, offset, self._file.tell() - offset)

    def read(self, offset: int, size: int) -> pl.DataFrame:
        """Map one frame into memory without copying it. It is unmapped when the frame is freed."""
        data = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ, offset=offset)
        return pl.DataFrame(ipc.open_stream(data).read_all())


@dataclass(frozen=True)
class SpilledFrame:
    file: SpillFile
    offset: int
    size: int

    def read(self) -> pl.DataFrame:
        return self.file.read(self.offset, self.size)
