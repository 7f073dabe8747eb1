"""The levels of factors and absorbed effects, with their types."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from paribus.data.sources.columns import format_labels
from paribus.design.sample.levels import Grouping, Levels
from paribus.formula.node import Node
from paribus.numerics.factorization import CodeLookup, combine_codes, factorize_integers
from paribus.storage.schema import LevelsRecord, LevelType, require

# A level of any other type is matched by its label.
_NUMERIC_TYPES = frozendict(
    boolean=(bool, pl.Boolean), integer=(int, pl.Int64), float32=(float, pl.Float32), float64=(float, pl.Float64)
)
_TYPE_NAMES: frozendict[object, LevelType] = frozendict(
    {
        pl.Boolean: "boolean",
        pl.Float32: "float32",
        pl.Float64: "float64",
        pl.Date: "date",
        pl.Datetime: "datetime",
        pl.Time: "time",
        pl.Duration: "duration",
    }
)


def encode_levels(values: pl.Series) -> LevelsRecord:
    name: LevelType = "integer" if values.dtype.is_integer() else _TYPE_NAMES.get(values.dtype.base_type(), "text")
    return LevelsRecord(name, (values if name in _NUMERIC_TYPES else format_labels(values)).to_list())


def _decode_levels(record: LevelsRecord) -> pl.Series:
    values, (python_type, dtype) = record.values, _NUMERIC_TYPES.get(record.type, (str, pl.String))
    found_types = set(map(type, values))
    # Other programs write the float 1.0 as 1.
    is_valid = found_types == {python_type} or (python_type is float and values and found_types <= {int, float})
    require(is_valid, f"`levels` must have one value or more, all of the type {record.type}")
    if int in found_types:
        numbers = [value for value in values if isinstance(value, int)]
        dtype = pl.UInt64 if python_type is int and max(numbers) >= 2**63 else dtype
        require(
            min(numbers) >= (0 if dtype == pl.UInt64 else -(2**63)) and max(numbers) < 2**64, "a level is too large"
        )
    return pl.Series(list(map(float, values)) if python_type is float else values, dtype=dtype)


def decode_grouping(key: Sequence[Node], records: Sequence[LevelsRecord]) -> Grouping:
    """Return the grouping whose group i has the i-th value in each of `records`, one for each variable of `key`."""
    columns = list(map(_decode_levels, records))
    require(len(set(map(len, columns))) == 1, "the `keys` of an effect must be one or more lists of equal length")
    levels = tuple(Levels(column.unique(maintain_order=True)) for column in columns)
    codes, crossings = levels[0].find(columns[0]), []
    for variable_levels, column in zip(levels[1:], columns[1:]):
        pairs = combine_codes(codes, variable_levels.find(column), len(variable_levels.values))
        factorization = factorize_integers([pairs])
        codes = factorization.codes
        crossings.append(CodeLookup(factorization.lookup.values))
    require(np.array_equal(codes, np.arange(len(codes))), "`levels` lists a level twice")
    return Grouping(tuple(key), levels, tuple(crossings))
