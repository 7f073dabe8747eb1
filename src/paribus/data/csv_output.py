"""Frames as CSV that is safe to open in a spreadsheet."""

from collections.abc import Iterable, Iterator

import polars as pl


def iter_csv(frames: Iterable[pl.DataFrame]) -> Iterator[str]:
    """Yield the header and then the rows of each frame."""
    for index, frame in enumerate(frames):
        if index == 0:
            yield _sanitize_column(pl.Series(frame.columns)).to_frame().transpose().write_csv(include_header=False)
        yield pl.DataFrame([_sanitize_column(column) for column in frame]).write_csv(include_header=False)


def _sanitize_column(column: pl.Series) -> pl.Series:
    """Replace NaN by null, and prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        return column.cast(pl.String).str.replace(r"^(\s*[=+\-@]|[\t\r])", "'${1}")
    return column.fill_nan(None) if column.dtype.is_float() else column
