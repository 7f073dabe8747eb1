"""Additive cell tables for the chunks of a stream. Rows with equal levels are merged into one cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from operator import mul

import numpy as np
import polars as pl

from paribus.arrays import Codes, Floats, Integers
from paribus.data.readers.categories import merge_categories
from paribus.design.sample.cell_table import CellTable
from paribus.design.sample.levels import Grouping, Levels, factorize_values
from paribus.errors import DataError
from paribus.formula.expansion import Key
from paribus.formula.node import Node
from paribus.numerics.factorization import (
    SLICE_LENGTH,
    Factorization,
    factorize_in_range,
    factorize_integers,
    split_range,
)
from paribus.numerics.scatter_gather import sum_by_level
from paribus.runtime import limits
from paribus.runtime.memory import allocate_zeros
from paribus.runtime.threads import map_parallel


@dataclass(frozen=True, eq=False)
class _Partition:
    """The levels and (cells,) codes of each variable. Cells may repeat unless `condensed`. See `CellTable`."""

    levels: tuple[pl.Series, ...]
    codes: tuple[Codes, ...]
    weights: Floats | None
    counts: Floats | None
    condensed: bool

    def __len__(self) -> int:
        return len(self.codes[0])


@dataclass(frozen=True, eq=False)
class CellAccumulator:
    """Partitions are merged when the newer ones outgrow the oldest, which keeps the total cost linear."""

    variables: Key
    partitions: tuple[_Partition, ...]

    @classmethod
    def from_table(cls, cells: CellTable) -> CellAccumulator:
        groupings, factorizations = zip(*(cells.get_groups((variable,)) for variable in cells.variables))
        levels = tuple(grouping.variable_levels[0].values for grouping in groupings)
        codes = tuple(factorization.codes for factorization in factorizations)
        return cls(cells.variables, (_Partition(levels, codes, cells.weights, cells.counts, False),))

    def __add__(self, other: CellAccumulator) -> CellAccumulator:
        partitions = tuple(filter(len, self.partitions + other.partitions)) or self.partitions[:1]
        combined, pending_count = CellAccumulator(self.variables, partitions), sum(map(len, partitions[1:]))
        return combined.condense() if pending_count > max(3 * len(partitions[0]), SLICE_LENGTH) else combined

    def condense(self) -> CellAccumulator:
        if len(self.partitions) == 1 and self.partitions[0].condensed:
            return self
        if sum(map(len, self.partitions)) > limits.MAX_ROWS:
            raise DataError(f"The keys have over the limit of {limits.MAX_ROWS:,} combinations.", "Use coarser keys.")
        levels, codes = zip(*map_parallel(self._merge_levels, range(len(self.variables))))
        counts = self._concatenate_weights([partition.counts for partition in self.partitions])
        unweighted = all(partition.weights is partition.counts for partition in self.partitions)
        weights = counts if unweighted else self._concatenate_weights([p.weights for p in self.partitions])
        cells = _factorize_combinations(codes, list(map(len, levels)))

        def sum_by_cell(values: Floats | None) -> Floats:
            if values is None:
                return cells.counts.astype(float)
            return sum_by_level(cells.codes, cells.level_count, values)

        if cells.level_count < len(cells.codes):
            counts = sum_by_cell(counts)
            weights = counts if unweighted else sum_by_cell(weights)
            codes = tuple(column.take(cells.first_rows) for column in codes)
        return CellAccumulator(self.variables, (_Partition(levels, codes, weights, counts, True),))

    def to_table(self) -> CellTable:
        [partition] = self.condense().partitions
        # Levels and cells are both in order of first appearance, so factorizing again preserves the codes.
        spans = list(split_range(len(partition)))
        factorizations = map_parallel(lambda codes: factorize_integers([codes[s] for s in spans]), partition.codes)
        groupings = [Grouping((node,), (Levels(values),)) for node, values in zip(self.variables, partition.levels)]
        cache = {grouping.key: (grouping, factorization) for grouping, factorization in zip(groupings, factorizations)}
        return CellTable(self.variables, cache, partition.weights, partition.counts)

    def _merge_levels(self, i: int) -> tuple[pl.Series, Codes]:
        level_sets = [partition.levels[i] for partition in self.partitions]
        if len(level_sets) == 1:
            return level_sets[0], self.partitions[0].codes[i]
        levels, merged = factorize_values(*_cast_to_common_type(self.variables[i], level_sets))
        mappings = np.split(merged.codes, np.cumsum(list(map(len, level_sets))))
        codes = allocate_zeros(sum(map(len, self.partitions)), dtype=np.int32)
        for mapping, partition, out in zip(
            mappings, self.partitions, np.split(codes, np.cumsum(list(map(len, self.partitions))))
        ):
            for span in split_range(len(partition), 2**16):
                mapping.take(partition.codes[i][span], out=out[span], mode="clip")
        return levels.values, codes

    def _concatenate_weights(self, values: list[Floats | None]) -> Floats | None:
        if all(partition is None for partition in values):
            return None
        sizes = map(len, self.partitions)
        return np.concatenate([np.ones(size) if array is None else array for array, size in zip(values, sizes)])


def _factorize_combinations(codes: Sequence[Codes], sizes: Sequence[int]) -> Factorization:
    """Factorize the rows' tuples of codes, packing as many columns into each 64-bit key as fit."""
    n, count = len(codes[0]), sum(size < 2**63 for size in accumulate(sizes, mul))

    def pack_codes(span: slice) -> Integers:
        keys = codes[0][span].astype(np.int64)
        for column, size in zip(codes[1:count], sizes[1:count]):
            keys *= size
            keys += column[span]
        return keys

    size = prod(sizes[:count])
    minimum, table_size = (0, size) if size <= 4 * n else (None, n)
    factorization = factorize_in_range(map(pack_codes, split_range(n, 2**17)), n, minimum, table_size)
    if count == len(codes):
        return factorization
    return _factorize_combinations([factorization.codes, *codes[count:]], [factorization.level_count, *sizes[count:]])


def _cast_to_common_type(variable: Node, values: list[pl.Series]) -> list[pl.Series]:
    """Partitions may differ in the width of their numbers, or in the categories that they declare."""
    types = list(dict.fromkeys(series.dtype for series in values))
    if len(types) == 1:
        return values
    common: pl.DataType
    if all(isinstance(dtype, pl.Enum) for dtype in types):
        declared = [dtype.categories for dtype in types if isinstance(dtype, pl.Enum)]
        common = merge_categories(declared)
        return [series.cast(pl.String).cast(common) for series in values]
    if not all(dtype.is_numeric() or dtype == pl.Boolean for dtype in types):
        raise DataError(f"{variable.label!r} has both types {types[0]} and {types[1]} in the data.", "Use one type.")
    common = pl.Float64() if any(dtype.is_float() for dtype in types) else pl.Int64()
    return [series.cast(common) for series in values]
