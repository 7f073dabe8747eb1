"""Read and write the JSON of a saved model."""

import codecs
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from paribus.data.output import AnyPath, write_atomically
from paribus.errors import DataError, FormulaError, ParibusError
from paribus.formatting.text import escape_control_characters
from paribus.messages import Argument
from paribus.runtime import limits
from paribus.storage.schema import FORMAT_VERSION, ModelRecord

_MAX_CAUSE_LENGTH = 300


class _Header(msgspec.Struct):
    format_version: int | None = None


def serialize_model(record: ModelRecord) -> bytes:
    content = msgspec.json.encode(record, enc_hook=_to_builtin) + b"\n"
    if len(content) > limits.MAX_MODEL_FILE_BYTES:
        raise DataError(
            f"The model takes {len(content):,} bytes, over the limit of {limits.MAX_MODEL_FILE_BYTES:,}.",
            "Use fewer terms, or absorb factors with many levels.",
        )
    return content


def _to_builtin(value: Any) -> Any:
    """Convert a `Message`, a NumPy value or a read-only mapping."""
    return str(value) if isinstance(value, str) else value.tolist() if hasattr(value, "tolist") else dict(value)


def write_model_file(content: bytes, path: AnyPath, inputs: Iterable[AnyPath]) -> None:
    with write_atomically(path, inputs=inputs) as temporary_path:
        temporary_path.write_bytes(content)


def check_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike) or not isinstance(os.fspath(path), str) or "\0" in os.fspath(path):
        raise FormulaError(t"{Argument('path')} takes a file name, not {path!r:.60}.", "Give a str or a Path.")


def read_model_file(path: AnyPath) -> bytes:
    try:
        with Path(os.path.expanduser(path)).open("rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            # A pipe has no size, so the read is bounded too.
            content = (
                stream.read(size or limits.MAX_MODEL_FILE_BYTES + 1) if size <= limits.MAX_MODEL_FILE_BYTES else b""
            )
    except OSError as error:
        raise DataError(f"Cannot read {os.fspath(path)}: {error.strerror or error}.", "Check the path.") from error
    if max(size, len(content)) > limits.MAX_MODEL_FILE_BYTES:
        raise DataError(
            f"{os.fspath(path)} is over the limit of {limits.MAX_MODEL_FILE_BYTES:,} bytes for a saved model.",
            "Check the path.",
        )
    return content


def parse_model(content: bytes, name: str) -> ModelRecord:
    """Return the record in `content`, with valid types. `name` is the file's name in errors."""
    fix = "Give a file that save() or --save wrote."
    try:
        is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
        version = msgspec.json.decode(text, type=_Header).format_version
    except UnicodeDecodeError:
        raise DataError(f"{name} is not a saved model: it is not UTF-8 text.", fix) from None
    except RecursionError:
        raise DataError(f"{name} is not a saved model: its JSON is nested too deeply.", fix) from None
    except msgspec.DecodeError as error:
        cause = "it is empty" if not text.strip() else _shorten_cause(str(error))
        raise DataError(f"{name} is damaged, or is not a saved model: {cause}.", fix) from None
    if version is None:
        raise DataError(f"{name} is not a saved model: it has no `format_version`.", fix)
    if version > FORMAT_VERSION:
        raise DataError(
            f"{name} has the newer format version {version}, and this paribus reads up to version {FORMAT_VERSION}.",
            "Upgrade paribus.",
        )
    with report_damage(name):
        return msgspec.json.decode(text, type=ModelRecord)


@contextmanager
def report_damage(name: str) -> Iterator[None]:
    """Convert a failed check of a file's contents to a `DataError` that names the file."""
    try:
        yield
    except (msgspec.DecodeError, ParibusError) as error:
        cause = _shorten_cause(error.cause if isinstance(error, ParibusError) else str(error))
        raise DataError(f"{name} is not a valid saved model: {cause}.", "Save the model again.") from None


def _shorten_cause(text: str) -> str:
    return escape_control_characters(text.partition("\n")[0][:_MAX_CAUSE_LENGTH]).removesuffix(".")
