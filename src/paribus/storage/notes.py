"""Notes, with their references to keywords and calls kept as values."""

from collections.abc import Iterable
from string.templatelib import Interpolation, Template

from msgspec import UNSET

from paribus.messages import Argument, Call, Message, Reference
from paribus.storage.schema import ArgumentRecord, CallRecord, Note

type _PartRecord = str | ArgumentRecord | CallRecord


def encode_notes(notes: Iterable[str]) -> tuple[Note, ...]:
    return tuple(_encode_note(Message(note)) for note in notes)


def _encode_note(note: Message) -> Note:
    parts: list[_PartRecord] = []
    for part in map(_encode_part, note.parts):
        if isinstance(part, str) and parts and isinstance(parts[-1], str):
            parts[-1] += part
        else:
            parts.append(part)
    return str(note) if all(isinstance(part, str) for part in parts) else parts


def _encode_part(part: str | Reference) -> _PartRecord:
    match part:
        case Call(name):
            return CallRecord(name)
        case Argument(name, value) if value is ...:
            return ArgumentRecord(name)
        case Argument(name, str() | int() | None as value):
            return ArgumentRecord(name, value)
    return str(part)


def decode_notes(notes: Iterable[Note]) -> tuple[Message, ...]:
    return tuple(Message(note if isinstance(note, str) else Template(*map(_decode_part, note))) for note in notes)


def _decode_part(part: _PartRecord) -> str | Interpolation[Reference]:
    match part:
        case CallRecord(name):
            return Interpolation(Call(name))
        case ArgumentRecord(name, value):
            return Interpolation(Argument(name) if value is UNSET else Argument(name, value))
    return part
