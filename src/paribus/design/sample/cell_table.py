"""The combinations of levels that occur in a sample, and their weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from paribus.arrays import Floats, Integers, Mask
from paribus.data.sources.columns import ArrowText, Values, get_span
from paribus.data.sources.packed_text import pack_text, unpack_text
from paribus.design.sample.evaluation import as_numbers
from paribus.design.sample.levels import Grouping, Levels, factorize_slices
from paribus.design.sample.row_filter import Weighting
from paribus.design.sample.row_view import GroupingCache, RowView, filter_groupings
from paribus.formula.expansion import Key
from paribus.formula.node import Node
from paribus.numerics.factorization import (
    SLICE_LENGTH,
    Factorization,
    cross_factorizations,
    factorize_in_range,
    split_range,
)
from paribus.runtime.memory import allocate_zeros
from paribus.runtime.threads import map_parallel

_BLOCK_ROWS = 2**16
# On fewer rows, hashing strings costs less than importing PyArrow and compiling a kernel.
_MIN_PARALLEL_ROWS = 20_000
_MIN_PACKED_ROWS = 2**15


@dataclass(frozen=True, eq=False)
class CellTable:
    """The cells of some variables. In memory each row is a cell; in a stream, rows with equal levels are merged.

    Attributes
    ----------
    weights, counts : (cells,) or None
        The total weight before rescaling, and the number of observations. None stands for ones.
    """

    variables: Key
    groupings: GroupingCache
    weights: Floats | None
    counts: Floats | None

    @property
    def cell_count(self) -> int:
        return len(self.groupings[self.variables[:1]][1].codes)

    def get_groups(self, key: Key) -> tuple[Grouping, Factorization]:
        """Return the grouping of a `key` made of the table's variables, and the factorization of the cells by it."""
        if key not in self.groupings:
            (prefix, prefix_codes), (last, last_codes) = self.get_groups(key[:-1]), self.groupings[key[-1:]]
            crossed = cross_factorizations(prefix_codes, last_codes)
            levels = prefix.variable_levels + last.variable_levels
            self.groupings[key] = Grouping(key, levels, (*prefix.crossings, crossed.lookup)), crossed
        return self.groupings[key]

    def evaluate_numeric(self, variable: Node) -> Floats:
        """Return the (cells,) values of one of the table's variables."""
        grouping, factorization = self.groupings[variable,]
        return as_numbers(variable, grouping.variable_levels[0].values).take(factorization.codes)

    def filter(self, keep: Mask) -> CellTable:
        weights, counts = (None if values is None else values[keep] for values in (self.weights, self.counts))
        return CellTable(self.variables, filter_groupings(self.groupings, keep), weights, counts)


def build_cell_tables(rows: RowView, keys: Sequence[Key], weighting: Weighting) -> list[CellTable]:
    """Return a table for each of `keys`. The factorizations are cached in `rows`."""

    def encode(variable: Node) -> tuple[Grouping, Factorization]:
        slices = rows.split(SLICE_LENGTH // 4)
        levels, factorization = factorize_slices(lambda i: slices[i].evaluate(variable), list(map(len, slices)))
        return Grouping((variable,), (levels,)), factorization

    def encode_packed(variable: Node) -> tuple[Grouping, Factorization] | None:
        return _factorize_short_text(rows, variable) if variable in text_keys else encode(variable)

    pending = [v for v in dict.fromkeys(v for variables in keys for v in variables) if (v,) not in rows.groupings]
    is_large = len(rows) > _MIN_PACKED_ROWS
    text_keys = [node for node in pending if is_large and _is_string(rows.slice(0, 1).evaluate(node))]
    # Long strings are factorized in parallel by rows; other keys are factorized in parallel by variable.
    is_parallel = len(rows) >= _MIN_PARALLEL_ROWS
    for variable, encoded in zip(pending, (map_parallel if is_parallel else map)(encode_packed, pending)):
        rows.groupings[variable,] = encoded or encode(variable)
    weights = _collect_weights(rows, Weighting(weighting.weights, weighting.counts))
    counts = _collect_weights(rows, Weighting(None, weighting.counts)) if weighting.weights else weights
    return [CellTable(variables, rows.groupings, weights, counts) for variables in keys]


def _is_string(values: Values) -> bool:
    return isinstance(values, pl.Series) and values.dtype == pl.String


def _factorize_short_text(rows: RowView, variable: Node) -> tuple[Grouping, Factorization] | None:
    """Factorize a column of strings by their packed keys. Return None for an expression, or if a string is too long."""
    column = rows.chunk.columns[variable.value] if variable.kind == "name" else None
    if not isinstance(column, ArrowText | pl.Series) or rows.chunk.length > 8 * len(rows):
        return None
    packed_count = 0

    def iter_keys() -> Iterator[Integers]:
        nonlocal packed_count
        for start in range(0, len(rows), _BLOCK_ROWS):
            indices = rows.row_index[start : start + _BLOCK_ROWS]
            if (keys := pack_text(column, span := get_span(indices))) is None:
                return
            packed_count += len(indices)
            yield keys if isinstance(indices, range) else keys.take(indices - span.start)

    factorization = factorize_in_range(iter_keys(), len(rows), None, len(rows))
    if packed_count < len(rows):
        return None
    return Grouping((variable,), (Levels(unpack_text(factorization.lookup.values)),)), factorization


def _collect_weights(rows: RowView, weighting: Weighting) -> Floats | None:
    if weighting.weights is None and weighting.counts is None:
        return None
    weights = allocate_zeros(len(rows))

    def fill_block(block: slice) -> None:
        weights[block] = weighting.compute_weights(rows.slice(block.start, block.stop))

    map_parallel(fill_block, split_range(len(rows), 2 * _BLOCK_ROWS))
    return weights
