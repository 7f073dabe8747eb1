"""The rows at one level of a key, for models that are fitted level by level."""

from dataclasses import dataclass

import numpy as np

from paribus.arrays import Codes, Integers
from paribus.data.sources.table import Chunk
from paribus.design.sample.levels import Grouping
from paribus.design.sample.row_filter import RowFilter
from paribus.design.sample.row_view import RowView


@dataclass(frozen=True, eq=False)
class Partition:
    """The levels of a key among the rows that pass `row_filter`. It sorts each chunk once, for all its levels."""

    row_filter: RowFilter
    grouping: Grouping

    def list_columns(self) -> list[str]:
        return [name for node in self.grouping.key for name in node.list_columns()]

    def sort_rows(self, chunk: Chunk) -> tuple[Codes, Integers]:
        """Return the chunk's row indices in order of code, and where each code's indices start and end."""
        if self not in chunk.partitions:
            rows = self.row_filter(chunk)[0]
            codes = rows.get_codes(self.grouping) if len(rows) else np.zeros(0, np.int32)
            # A stable sort of 16-bit integers is a radix sort.
            order = np.argsort(codes.astype(np.min_scalar_type(self.grouping.level_count)), kind="stable")
            counts = np.bincount(codes, minlength=self.grouping.level_count)
            chunk.partitions[self] = rows.to_indices().astype(np.int32)[order], np.append(0, counts.cumsum())
        return chunk.partitions[self]


@dataclass(frozen=True, eq=False)
class Subgroup:
    """One level of a partition.

    Attributes
    ----------
    values : mapping
        The value of each variable of the key, by its label.
    label : str
        Such as ``region = West``.
    condition : str
        The condition that selects the level, in the syntax of `where`.
    """

    partition: Partition
    code: int
    values: frozendict[str, object]
    label: str
    condition: str

    def select_rows(self, chunk: Chunk) -> RowView:
        indices, starts = self.partition.sort_rows(chunk)
        selected = indices[starts[self.code] : starts[self.code + 1]]
        if len(selected) and selected[-1] - selected[0] == len(selected) - 1:
            return RowView(chunk, range(int(selected[0]), int(selected[-1]) + 1))
        return RowView(chunk, selected)
