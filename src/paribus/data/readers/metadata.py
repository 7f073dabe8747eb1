"""What a reader returns besides the data: notes, labels and ambiguous columns."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import polars as pl

PIECE_ROWS = 2**20
# A Boolean column that is added when rows are skipped. Where it is false, the other columns hold placeholders.
IS_READ_COLUMN = "__paribus_is_read__"

# A picklable task that reads a range of rows.
Piece = Callable[[], pl.DataFrame | Iterator[pl.DataFrame]]
ValueLabels = Mapping[str, Mapping[float | str, str]]


class SkippedRowsNote(str):
    """A note about skipped lines that could have been intended as observations."""


class AmbiguousColumnWarning(UserWarning):
    """A column was left as text because it can be parsed in more than one way."""


@dataclass(frozen=True)
class Ambiguity:
    """Why a column was left as text. If `fine_as_key`, its values can still identify groups."""

    message: str
    is_valid_key: bool


@dataclass(frozen=True)
class SourceMetadata:
    """Notes on what was skipped or inferred. The mappings are keyed by column name."""

    notes: tuple[str, ...] = ()
    value_labels: ValueLabels = frozendict()
    ambiguous: Mapping[str, Ambiguity] = frozendict()
    variable_labels: Mapping[str, str] = frozendict()


def iter_frames(piece: Piece) -> Iterator[pl.DataFrame]:
    """Run `piece`, and iterate over the one or more frames that it returns."""
    result = piece()
    return iter([result]) if isinstance(result, pl.DataFrame) else result


def quote_value(value: str) -> str:
    """Quote `value` for a message, truncated to 60 characters."""
    return repr(value if len(value) <= 60 else value[:57] + "...")
