"""The interface that delimited text and worksheets share: a table whose cells are still text."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from paribus.data.readers.discovery import InputFile

LineNumbers = Sequence[int] | NDArray[np.intp]


@dataclass(frozen=True)
class BlockSpan:
    """The offsets of a block in its file, from which it can be read again."""

    start: int
    stop: int
    line: int
    row_count: int
    rewritten: bool = False


@dataclass(frozen=True)
class TextBlock:
    """Consecutive rows of the selected columns. `parse_cells` is deferred so that it can run in a worker thread.

    A column is Float64 if it holds plain numbers with an unambiguous decimal mark, and String otherwise.
    """

    parse_cells: Callable[[], pl.DataFrame]
    lines: LineNumbers
    span: BlockSpan


@dataclass(frozen=True)
class Footer:
    """The last rows of a table, and what is known only after every block has been read."""

    last_rows: pl.DataFrame  # All columns. Excluded from the blocks, because these rows may be totals.
    line: int
    notes: tuple[str, ...]
    may_have_totals: bool = True  # False skips the pass over all columns that looks for subtotals.


class CellTable(Protocol):
    """A table of text cells.

    Attributes
    ----------
    row_noun : str
        "line" or "row", for messages.
    head : DataFrame
        The first rows of every column.
    numeric_columns : frozenset of str
        Columns whose non-integer values the file stores as numbers.
    quoted_columns : frozenset of str
        Columns in which a quoted NA is a label, represented by `QUOTED_NA`.
    float_decimal_mark : str
        The decimal mark of the columns that are parsed as Float64.
    """

    file: InputFile
    names: tuple[str, ...]
    duplicate_names: Mapping[str, tuple[str, ...]]
    variable_labels: Mapping[str, str]
    row_noun: str
    head: pl.DataFrame
    comma_separated: bool
    numeric_columns: frozenset[str]
    quoted_columns: frozenset[str]
    float_decimal_mark: str
    seekable: bool

    def estimate_row_count(self) -> int: ...

    def iter_blocks(self, columns: Sequence[str], allow_single_block: bool) -> Iterator[TextBlock | Footer]:
        """Yield every block in order, then the footer."""

    def read_spans(
        self, columns: Sequence[str], spans: Sequence[BlockSpan], float_columns: Collection[str]
    ) -> Iterator[pl.DataFrame]:
        """Yield the cells of `spans`. Only `float_columns` may be parsed as Float64."""


# The space survives parsing, which drops the quotes, and is removed when whitespace is stripped.
QUOTED_NA = "NA "


def build_text_frame(names: Sequence[str], records: Sequence[Sequence[str]]) -> pl.DataFrame:
    values = [[cell or None for cell in record] for record in records]
    return pl.DataFrame(values, dict.fromkeys(names, pl.String), orient="row")


def select_columns(frame: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """Select by exact name. `DataFrame.select` treats `*` and `^x$` as patterns."""
    return pl.DataFrame({name: frame.get_column(name) for name in columns})
