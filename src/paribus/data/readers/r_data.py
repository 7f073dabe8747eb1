"""Data frames in R's .rds and .RData files."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
lazy import rdata

from paribus.data.readers.discovery import InputFile
from paribus.errors import DataError
from paribus.messages import Argument

_CONVERTED_CLASSES = ("data.frame", "factor", "Date", "POSIXct", "difftime", "integer64")
_SECONDS_PER_UNIT = {"secs": 1, "mins": 60, "hours": 3600, "days": 86400, "weeks": 604800}


@dataclass(frozen=True)
class _S3Object:
    """An R object with a class attribute. Only the selected data frame is converted."""

    values: Any
    attributes: Mapping[str, Any]

    def has_class(self, name: str) -> bool:
        return name in self.attributes["class"]


def read_r_frame(file: InputFile, selection: str | int | None) -> pl.DataFrame:
    """Read the only data frame in `file`, or the one with the name or 1-based index `selection`."""
    try:
        parser, conversion = rdata.parser, rdata.conversion
    except ImportError:
        raise DataError(f"{file.name} is an R data file, which needs rdata.", "Run: pip install 'paribus[r]'") from None
    constructors: dict[Any, Any] = dict.fromkeys(_CONVERTED_CLASSES, _S3Object)
    with file.open() as stream, warnings.catch_warnings(action="ignore"):
        parsed = parser.parse_data(stream.read())
        convert = partial(
            conversion.convert, constructor_dict=constructors, default_encoding=parsed.extra.encoding or "utf-8"
        )
        if parsed.object.info.type is parser.RObjectType.LIST:
            root = dict(_iter_workspace_frames(parsed.object, convert))
        else:
            root = convert(parsed)
    objects = root if isinstance(root, dict) else {"data": root}
    frames = {
        str(name): value
        for name, value in objects.items()
        if isinstance(value, _S3Object) and value.has_class("data.frame")
    }
    if not frames:
        raise DataError(f"{file.name} holds no R data frame.", "Convert the object with as.data.frame() and save it.")
    choices = frames | {str(index): frame for index, frame in enumerate(frames.values(), 1)}
    key = "1" if selection is None and len(frames) == 1 else str(selection)
    if key not in choices:
        names = ", ".join(map(repr, frames))
        raise DataError(f"{file.name} holds the data frames {names}.", t"Select one with {Argument('sheet')}.")
    frame = choices[key]
    if len(frame.values) != len(frame.attributes["names"]):
        raise DataError(f"{file.name} has duplicate column names.", "Apply make.unique() in R and save it again.")
    return pl.DataFrame({str(name): _convert_column(str(name), column) for name, column in frame.values.items()})


def _iter_workspace_frames(node: Any, convert: Callable[[Any], Any]) -> Iterator[tuple[str, Any]]:
    """Yield the named data frames in a workspace's linked list. Other objects, such as functions, may not convert."""
    types = rdata.parser.RObjectType
    while node.info.type is types.LIST:
        name, (value, node) = node.tag, node.value
        is_classed_list = value.info.type is types.VEC and value.info.object
        if is_classed_list and "data.frame" in convert(value.attributes)["class"]:
            yield convert(name), convert(value)


def _convert_column(name: str, column: Any) -> pl.Series:
    if not isinstance(column, _S3Object):
        return _convert_vector(name, column)
    if column.has_class("integer64"):
        integers = pl.Series(np.asarray(column.values, dtype=np.float64).view(np.int64))
        return integers.set(integers == np.iinfo(np.int64).min, None)
    values = _convert_vector(name, column.values)
    if column.has_class("factor"):
        levels = _convert_vector(name, column.attributes["levels"]).cast(pl.String)
        return levels.cast(pl.Enum(levels.drop_nulls())).gather(values.replace(0, None) - 1)
    if column.has_class("Date"):
        return values.floor().cast(pl.Int32, strict=False).cast(pl.Date)
    unit_seconds = _SECONDS_PER_UNIT[column.attributes["units"][0]] if column.has_class("difftime") else 1
    microseconds = (values.cast(pl.Float64) * (unit_seconds * 1e6)).round().cast(pl.Int64, strict=False)
    if column.has_class("difftime"):
        return microseconds.cast(pl.Duration("us"))
    time_zone = str(column.attributes.get("tzone", [""])[0]) or "UTC"
    return microseconds.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(time_zone)


def _convert_vector(name: str, vector: Any) -> pl.Series:
    if not hasattr(vector, "shape") or vector.size != len(vector) or vector.dtype.kind == "c":
        raise DataError(f"R column {name!r} is a list, a matrix or complex.", "Flatten or remove it in R.")
    array = np.ma.asarray(vector).ravel()
    if array.dtype.kind in "UO":
        return pl.Series(array.tolist(), dtype=pl.String)
    series = pl.Series(array.data).set(pl.Series(np.ma.getmaskarray(array)), None)
    return series.fill_nan(None) if series.dtype.is_float() else series
