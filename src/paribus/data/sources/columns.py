"""Convert columns from Polars, pandas, Arrow and NumPy, without copying where possible."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl
lazy import pandas
lazy import pyarrow

from paribus.data.temporal import replace_offset_zone
from paribus.errors import DataError

# Numbers with no nulls are arrays, as are booleans from NumPy. Everything else is a Series.
Values = np.ndarray | pl.Series
# Arrow string arrays longer than this are converted to Polars one slice at a time.
_MAX_TEXT_SLICE = 2**18
_INTEGER_TYPES = {pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64}
_NUMPY_TYPES = {pl.Float32, pl.Float64, *_INTEGER_TYPES}


class ChunkedArray:
    """A numeric column stored in several buffers, as when it is read from Parquet."""

    def __init__(self, buffers: list[np.ndarray]) -> None:
        self._buffers = buffers
        self.starts = [0, *accumulate(map(len, buffers))]
        self.dtype = buffers[0].dtype

    def __len__(self) -> int:
        return self.starts[-1]

    def iter_buffers(self, indices: range | np.ndarray) -> Iterator[tuple[np.ndarray, range | np.ndarray]]:
        """Yield each buffer that holds some of the sorted `indices`, with their offsets in it, and at least one."""
        first, last = (int(indices[0]), int(indices[-1])) if len(indices) else (0, 0)
        i, begin = min(bisect_right(self.starts, first), len(self._buffers)) - 1, 0
        while True:
            start, stop = self.starts[i : i + 2]
            end = len(indices) if last < stop else bisect_left(indices, stop, begin)
            subset = indices[begin:end]
            offsets = range(subset.start - start, subset.stop - start) if isinstance(subset, range) else subset - start
            yield self._buffers[i], offsets
            if end == len(indices):
                return
            i, begin = i + 1, end


class ArrowText:
    """Strings in Arrow's layout. Polars needs 16 more bytes per row, so only requested slices are converted."""

    dtype = pl.String()

    def __init__(self, array: Any) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, rows: slice) -> pl.Series:
        return pl.Series(self.array[rows])


Column = np.ndarray | ChunkedArray | ArrowText | pl.Series


def take_rows(column: Column, indices: range | np.ndarray) -> Values:
    """Return the values at `indices`, which must be sorted."""
    if isinstance(column, ChunkedArray):
        arrays = [take_rows(buffer, offsets) for buffer, offsets in column.iter_buffers(indices)]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    if isinstance(indices, range):
        return column[indices.start : indices.stop]
    if isinstance(column, np.ndarray):
        return column.take(indices) if column.flags.c_contiguous else column[indices]
    start, stop = (span := get_span(indices)).start, span.stop
    if isinstance(column, ArrowText) and stop - start > _MAX_TEXT_SLICE and len(indices) > 1:
        return pl.concat([take_rows(column, half) for half in np.array_split(indices, 2)], rechunk=True)  # type: ignore[type-var]
    if isinstance(column, ArrowText):
        return pl.Series(column.array[start:stop].take(indices - start))
    return take_series(column[start:stop], indices - start)


def get_span(indices: range | np.ndarray) -> range:
    """Return the shortest range that contains the sorted `indices`."""
    return range(int(indices[0]), int(indices[-1]) + 1) if len(indices) else range(0)


def iter_text_buffers(column: ArrowText, span: range) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the offsets and the bytes of each non-empty Arrow chunk in the rows of `span`."""
    sliced = column.array[span.start : span.stop]
    for array in filter(len, getattr(sliced, "chunks", [sliced])):
        _, offsets, data = array.buffers()
        dtype = np.dtype(np.int32 if array.type == pyarrow.string() else np.int64)
        yield (
            np.frombuffer(offsets, dtype, len(array) + 1, array.offset * dtype.itemsize),
            np.frombuffer(data, np.uint8),
        )


def iter_value_buffers(column: np.ndarray | ChunkedArray | pl.Series, span: range) -> Iterator[np.ndarray]:
    """Yield the physical values in the rows of `span`, without a copy. The value at a null is arbitrary."""
    if isinstance(column, ChunkedArray):
        yield from (buffer[offsets.start : offsets.stop] for buffer, offsets in column.iter_buffers(span))  # type: ignore[union-attr]
    elif isinstance(column, np.ndarray):
        yield column[span.start : span.stop]
    else:
        for series in filter(len, column[span.start : span.stop].to_physical().get_chunks()):
            array = series.to_arrow()
            yield pyarrow.Array.from_buffers(
                array.type, len(array), [None, array.buffers()[1]], 0, array.offset
            ).to_numpy()


def take_series(series: pl.Series, indices: np.ndarray) -> pl.Series:
    """Return the values at non-negative `indices`. Indexing is faster than `gather`, which plans a query."""
    return series[indices.astype(np.uint32)]


def as_floats(series: pl.Series) -> np.ndarray:
    """Convert to float64 with NaN for null. Filling nulls first is faster than Polars' conversion of them."""
    floats = series if series.dtype == pl.Float64 else series.to_physical().cast(pl.Float64)
    return (floats.fill_null(np.nan) if floats.null_count() else floats).to_numpy()


def as_series(values: Values) -> pl.Series:
    series = values if isinstance(values, pl.Series) else pl.Series(values)
    return series.fill_nan(None) if series.dtype.is_float() else series


def from_polars(series: pl.Series) -> Column:
    dtype = series.dtype
    dtype_class = type(dtype)
    if dtype_class in _NUMPY_TYPES:
        if series.null_count():
            return series
        if series.n_chunks() == 1:
            return series.to_numpy()
        return ChunkedArray([chunk.to_numpy() for chunk in series.get_chunks()])
    if isinstance(dtype, pl.Enum):
        labels = dtype.categories
        is_blank = labels.str.strip_chars() == ""
        return series.cast(pl.Enum(labels.filter(~is_blank)), strict=False) if is_blank.any() else series
    if isinstance(dtype, pl.Extension) and dtype.ext_name() == "pandas.period":
        ordinals = series.ext.storage().fill_null(pandas.NaT.value).to_numpy()
        frequency = json.loads(dtype.ext_metadata() or "")["freq"]
        return from_pandas(series.name, pandas.PeriodIndex.from_ordinals(ordinals, freq=frequency))
    if dtype_class is pl.Binary:
        return series.bin.encode("hex")
    if isinstance(dtype, pl.Decimal) and dtype.scale and (series == series.floor()).all():
        return from_polars(series.cast(pl.Decimal(38, 0)))
    if isinstance(dtype, pl.Decimal) and dtype.scale and _has_colliding_identifiers(series):
        return series.cast(pl.String)
    if dtype.is_integer() or (isinstance(dtype, pl.Decimal) and dtype.scale == 0):
        narrowed = series.cast(pl.Int64, strict=False)
        # Integers beyond 64 bits are identifiers, which would collide as floats.
        return from_polars(narrowed) if narrowed.null_count() == series.null_count() else series.cast(pl.String)
    if dtype.is_numeric() or dtype_class is pl.Null:
        return from_polars(series.cast(pl.Float64))
    return series


def _has_colliding_identifiers(decimals: pl.Series) -> bool:
    """Return whether values that differ within six decimal digits would be equal as floats."""
    large = decimals.filter(decimals.cast(pl.Float64).abs() > 2**53 / 10**7)
    distinct = large.round(6).unique()
    return distinct.cast(pl.Float64).n_unique() < len(distinct)


def from_pandas(name: str, series: Any) -> Column:
    """Convert a pandas Series or Index."""
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return from_array(name, series.to_numpy())
    if dtype.name == "category":
        return _from_categorical(name, series.array)
    if dtype.name.startswith("period"):
        return from_array(name, np.asarray(series.array.to_timestamp()))
    if dtype.name.startswith("interval"):
        return from_pandas(name, series.astype("category"))
    if dtype.name.startswith("Sparse"):
        return from_array(name, np.asarray(series))
    return _from_arrow(pyarrow.array(series.array))


def _from_categorical(name: str, categorical: Any) -> Column:
    categories = categorical.categories
    if categories.dtype.name.startswith(("interval", "period")):
        categories = categories.astype(str)
    codes = pl.Series(categorical.codes)
    if len(codes) and categorical.codes.min() < 0:
        codes = codes.set(codes < 0, None)
    return _build_enum(from_pandas(name, categories), codes)


def _from_arrow(array: Any) -> Column:
    if pyarrow.types.is_dictionary(array.type) and (array.type.ordered or "string" not in str(array.type.value_type)):
        chunked = pyarrow.chunked_array(getattr(array, "chunks", [array]), array.type)
        combined = chunked.unify_dictionaries().combine_chunks()
        return _build_enum(_from_arrow(combined.dictionary), pl.Series(combined.indices))
    if (supported_type := replace_offset_zone(array.type)) != array.type:
        array = array.cast(supported_type)
    if getattr(array.type, "extension_name", "") == "pandas.period":
        return from_pandas("", array.to_pandas())
    if isinstance(array.type, pyarrow.BaseExtensionType):
        array = array.cast(array.type.storage_type)
    if len(array) > _MAX_TEXT_SLICE and array.type in (pyarrow.string(), pyarrow.large_string()):
        return ArrowText(array)
    return from_polars(pl.Series(array))


def _build_enum(categories: Column, codes: pl.Series) -> Column:
    labels = format_labels(take_rows(categories, range(len(categories))))
    levels = [label for label in dict.fromkeys(labels.to_list()) if label and label.strip()]
    return labels.cast(pl.Enum(levels), strict=False)[codes.cast(pl.UInt32)]


def from_array(name: str, values: Any) -> Column:
    """Convert any array-like that a dict of columns may hold."""
    if isinstance(values, pl.Series):
        return from_polars(values)
    if getattr(values, "ndim", 1) != 1:
        raise DataError(f"Column {name!r} has shape {values.shape}.", "Give each column as a one-dimensional array.")
    if type(values).__module__.startswith("pandas"):
        return from_pandas(name, pandas.Series(values, copy=False))
    if isinstance(values, np.ndarray):
        if values.dtype.kind == "c":
            raise DataError(f"Column {name!r} holds complex numbers.", "Use their real or imaginary parts.")
        if values.dtype.kind in "mM":
            return pl.Series(values if "ns" in values.dtype.name else values.astype(f"{values.dtype.kind}8[us]"))
        if values.dtype.kind in "fiub" and not np.ma.is_masked(values):
            wide_dtype = np.int64 if values.dtype.kind in "iu" else np.float64
            is_supported = values.dtype.isnative and values.dtype.char not in "eg"
            return np.asarray(values) if is_supported else values.astype(wide_dtype)
    elif isinstance(values, str | bytes | dict | set) or not hasattr(values, "__len__"):
        raise DataError(f"Column {name!r} is a {type(values).__name__}.", "Give a list or an array of values.")
    if isinstance(values, pyarrow.Array | pyarrow.ChunkedArray):
        return _from_arrow(values)
    try:
        array = pyarrow.array(values, from_pandas=True)
    except pyarrow.ArrowException, OverflowError:  # Mixed types become text, which the checks on labels explain.
        missing_mask = [value is None or str(value) in ("nan", "<NA>", "NaT") for value in values]
        array = pyarrow.array([None if is_missing else str(value) for value, is_missing in zip(values, missing_mask)])
    return _from_arrow(array)


def format_labels(values: Values) -> pl.Series:
    """Format values as text, with 3.0 as 3 and midnight as its date, so that labels do not depend on the dtype."""
    series = as_series(values)
    if series.dtype == pl.Boolean:
        return series.cast(pl.String).str.to_titlecase()
    if series.dtype.is_float():
        return (series + 0.0).cast(pl.String).str.replace(r"\.0$", "")
    if series.dtype == pl.Duration:
        return series.dt.to_string("polars")
    if series.dtype == pl.Time:
        return series.dt.to_string("%T%.f")
    if series.dtype == pl.Datetime:
        # The offset distinguishes the two hours that share a clock time when daylight saving time ends.
        offset = "%:z" if getattr(series.dtype, "time_zone", None) else ""
        return series.dt.to_string(f"%F %T%.f{offset}").str.replace(r" 00:00:00\+00:00$| 00:00:00$", "")
    return series.cast(pl.String)
