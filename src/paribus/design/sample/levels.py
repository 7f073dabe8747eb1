"""The distinct values of a key, and the code of each row's value among them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, batched, count

import numpy as np
import polars as pl

from paribus.arrays import Codes, Integers
from paribus.data.sources.columns import Values, as_series, format_labels, take_series
from paribus.design.sample.evaluation import is_text
from paribus.formula.expansion import Key
from paribus.formula.functions import bind_arguments
from paribus.formula.node import Node
from paribus.numerics.factorization import (
    CodeLookup,
    Factorization,
    combine_codes,
    factorize_in_range,
    factorize_integers,
)
from paribus.runtime.threads import map_parallel


@dataclass(frozen=True, eq=False)
class Levels:
    """The distinct values of one variable, indexed by code."""

    values: pl.Series

    def find(self, values: Values) -> Codes:
        """Return the code of each value, or -1 for an unknown one. No value may be missing."""
        if _get_type_class(values) != _get_type_class(self.values):
            levels, factorization = factorize_values(values)
            return self._label_levels.find(format_labels(levels.values))[factorization.codes]
        seed, lookup = self._seeded_lookup
        codes = lookup.find(_to_integer_keys(values, seed))
        is_other_width = self.values.dtype.is_float() and str(values.dtype).lower() != str(self.values.dtype).lower()
        if is_other_width and len(unmatched := np.flatnonzero(codes < 0)):
            # 0.1 differs between float32 and float64, but has the same label.
            codes[unmatched] = self._label_levels.find(format_labels(values[unmatched]))
        if _get_type_class(values) == pl.String and len(self.values):
            is_equal = take_series(self.values, codes.clip(0)) == values
            if not is_equal.all():
                codes[~is_equal.to_numpy()] = -1
        return codes

    @cached_property
    def _seeded_lookup(self) -> tuple[int, CodeLookup]:
        for seed in count():
            keys = _to_integer_keys(self.values, seed)
            if self.values.dtype != pl.String or factorize_integers([keys]).level_count == self.values.n_unique():
                break
        return seed, CodeLookup(keys)

    @cached_property
    def _label_levels(self) -> Levels:
        return Levels(format_labels(self.values))

    def __reduce__(self) -> tuple[type, tuple[pl.Series]]:
        return Levels, (self.values,)


def factorize_values(*slices: Values) -> tuple[Levels, Factorization]:
    """Factorize one variable, given as consecutive slices."""
    return factorize_slices(slices.__getitem__, list(map(len, slices)))


def factorize_slices(get_slice: Callable[[int], Values], lengths: Sequence[int]) -> tuple[Levels, Factorization]:
    """Factorize one variable. `get_slice` computes each slice on demand, so that text is never held whole."""
    head, indices, starts = get_slice(0), range(len(lengths)), [0, *accumulate(lengths)]
    if isinstance(head, np.ndarray) or head.dtype != pl.String:
        slices = [head, *map_parallel(get_slice, indices[1:])]
        factorization = factorize_integers(map_parallel(partial(_to_integer_keys, seed=0), slices))
        if isinstance(head, np.ndarray) and head.dtype.kind in "iu":
            return Levels(pl.Series(factorization.lookup.values.astype(head.dtype))), factorization
        return Levels(_gather_levels(slices.__getitem__, starts, factorization)), factorization
    # Factorizing hashes is much faster than factorizing strings. A collision is detected and changes the seed.
    for seed in count():
        factorization = factorize_in_range(_iter_hashes(get_slice, indices, seed), starts[-1], None, starts[-1])
        values = _gather_levels(get_slice, starts, factorization)
        if all(map_parallel(partial(_matches_levels, get_slice, starts, values, factorization.codes), indices)):
            break
    return Levels(values), factorization


def _iter_hashes(get_slice: Callable[[int], Values], indices: range, seed: int) -> Iterator[Integers]:
    for batch in batched(indices, 4, strict=False):
        yield from map_parallel(lambda i: _to_integer_keys(get_slice(i), seed), batch)


def _gather_levels(get_slice: Callable[[int], Values], starts: list[int], factorization: Factorization) -> pl.Series:
    boundaries = np.searchsorted(factorization.first_rows, starts)

    def gather_slice(i: int) -> pl.Series:
        return as_series(get_slice(i)[factorization.first_rows[boundaries[i] : boundaries[i + 1]] - starts[i]])

    return pl.concat(map_parallel(gather_slice, np.flatnonzero(np.diff(boundaries)).tolist() or [0]), rechunk=True)


def _matches_levels(
    get_slice: Callable[[int], Values], starts: list[int], values: pl.Series, codes: Codes, i: int
) -> bool:
    return (take_series(values, codes[starts[i] : starts[i + 1]]) == get_slice(i)).all()


def _get_type_class(values: Values) -> object:
    """Return a type class within which equal values have equal integer keys."""
    is_numeric = isinstance(values, np.ndarray) or values.dtype.is_numeric() or values.dtype == pl.Boolean
    return "number" if is_numeric else values.dtype


def _to_integer_keys(values: Values, seed: int) -> Integers:
    if isinstance(values, pl.Series):
        values = values.hash(seed).to_numpy() if values.dtype == pl.String else values.to_physical().to_numpy()
    if values.dtype.kind != "f":
        return values.view(np.int64) if values.dtype.itemsize == 8 else values.astype(np.int64)
    # An integral float maps to that integer. Any other maps to its bit pattern, which is too large to collide.
    floats = values.astype(np.float64, copy=False)
    integers = floats.clip(-(2.0**52), 2.0**52).astype(np.int64)
    return integers if (is_equal := integers == floats).all() else np.where(is_equal, integers, floats.view(np.int64))


@dataclass(frozen=True, eq=False)
class Grouping:
    """The groups of a key: the combinations of its variables' levels that occur."""

    key: Key
    variable_levels: tuple[Levels, ...]
    crossings: tuple[CodeLookup, ...] = ()

    @property
    def level_count(self) -> int:
        return len(self.crossings[-1].values) if self.crossings else len(self.variable_levels[0].values)

    @property
    def name(self) -> str:
        return ":".join(node.label for node in self.key)

    def find(self, values: Sequence[Values]) -> Codes:
        codes = self.variable_levels[0].find(values[0])
        for levels, lookup, column in zip(self.variable_levels[1:], self.crossings, values[1:]):
            codes = lookup.find(combine_codes(codes, levels.find(column), len(levels.values)))
        return codes

    def get_level_values(self) -> list[pl.Series]:
        """Return each variable's value in each group."""
        codes, columns = np.arange(self.level_count), []
        for levels, lookup in zip(self.variable_levels[:0:-1], self.crossings[::-1]):
            codes, variable_codes = np.divmod(lookup.values[codes], len(levels.values))
            columns.append(take_series(levels.values, variable_codes))
        return [take_series(self.variable_levels[0].values, codes), *columns[::-1]]

    def get_level_names(self) -> pl.Series:
        """Return each group's value, or a text label for periods and combined keys."""
        values = self.get_level_values()
        if len(values) == 1 and not self.key[0].is_call("period"):
            return values[0].alias("level")
        labels = [format_level_labels(node, column) for node, column in zip(self.key, values)]
        return pl.select(level=pl.concat_str(labels, separator=":")).to_series()

    def sort_codes(self) -> Integers:
        """Return the codes in level order: as declared, or else by value or code point."""
        columns = [v.cast(pl.String) if is_text(v) and v.dtype != pl.Enum else v for v in self.get_level_values()]
        if len(columns) == 1:
            return columns[0].arg_sort().to_numpy().astype(np.int64)
        frame = pl.DataFrame({str(i): column for i, column in enumerate(columns)})
        return frame.select(pl.arg_sort_by(frame.columns)).to_series().to_numpy().astype(np.int64)


_PERIOD_FORMATS = {"week": "%G-W%V", "month": "%Y-%m", "quarter": "%Y-Q%q", "year": "%Y"}


def format_level_labels(node: Node, values: pl.Series) -> pl.Series:
    if node.is_call("period"):
        return values.dt.to_string(_PERIOD_FORMATS[bind_arguments(node)["length"].value])
    return format_labels(values)
