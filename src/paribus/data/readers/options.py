"""The options that override what the reader infers."""

import codecs
import datetime
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from paribus.errors import DataError, suggest_names
from paribus.messages import Argument, Message

ENCODING_FIX = Message(t"Save it as UTF-8, or specify its encoding, as in {Argument('encoding', 'cp1250')}.")
_TYPES = ("text", "number", "integer", "boolean", "date", "dmy", "mdy", "ymd")
_TYPE_ALIASES: dict[Any, str] = {
    **dict.fromkeys(["str", "string", str, pl.String], "text"),
    **dict.fromkeys(["float", float, pl.Float64], "number"),
    **dict.fromkeys(["int", int, pl.Int64], "integer"),
    **dict.fromkeys(["bool", bool, pl.Boolean], "boolean"),
    **dict.fromkeys([datetime.date, pl.Date], "date"),
}
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}

Missing = str | float | Iterable[str | float]


@dataclass(frozen=True)
class ReadOptions:
    """The options of `read`, in canonical form."""

    separator: str | None = None
    decimal: str | None = None
    missing: tuple[str, ...] = ()
    skip: int | None = None
    encoding: str | None = None
    sheet: str | int | None = None
    types: Mapping[str, str] = frozendict()
    labels: tuple[str, ...] | bool = ()


def parse_options(
    separator: Any, decimal: Any, missing: Any, skip: Any, encoding: Any, sheet: Any, types: Any, labels: Any
) -> ReadOptions:
    """Validate and normalize the arguments of `read`."""
    if separator is not None:
        separator = _SEPARATOR_NAMES.get(str(separator), str(separator))
        if len(separator.encode()) != 1 or separator in '"\r\n':
            raise DataError(t"{Argument('separator', separator)} is not one plain character.", "Use one such as ';'.")
    if decimal not in (None, ".", ","):
        raise DataError(t"{Argument('decimal', decimal)} is not a decimal mark.", "Use '.' or ','.")
    if skip is not None and (not isinstance(skip, int) or skip < 0):
        raise DataError(t"{Argument('skip', skip)} is not a number of lines.", "Use an integer of 0 or more.")
    if not isinstance(types, Mapping | None):
        raise DataError(
            "types must map column names to types.", t"Write it as in {Argument('types', {'zip': 'text'})}."
        )
    if encoding is not None:
        try:
            "".encode(encoding)  # Unlike codecs.lookup, this rejects non-text codecs.
        except LookupError, TypeError:
            raise DataError(f"There is no encoding {encoding!r}.", "Use a Python codec name, such as cp1250.") from None
        encoding = codecs.lookup(encoding).name
    types = {name: _parse_type(name, value) for name, value in (types or {}).items()}
    labels = labels if isinstance(labels, bool) else _to_strings(labels)
    return ReadOptions(separator, decimal, _to_strings(missing), skip, encoding, sheet, types, labels)


def check_columns(requested: Iterable[str], names: Sequence[str], file_name: str) -> None:
    available = set(names)
    for name in requested:
        if name not in available:
            raise DataError(f"{file_name} has no column {name!r}.", suggest_names(str(name), names))


def _to_strings(values: Missing | None) -> tuple[str, ...]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        values = [] if values is None else [values]
    return tuple(str(value).strip() for value in values)


def _parse_type(column: str, value: Any) -> str:
    if isinstance(value, str) and (value in _TYPES or "%" in value):
        return value
    if isinstance(value, Hashable) and value in _TYPE_ALIASES:
        return _TYPE_ALIASES[value]
    fix = f"Choose from {', '.join(_TYPES)}, or a date format such as '%Y%m%d'."
    raise DataError(f"{value!r} is not a type for column {column!r}.", fix)
