"""Stream results that have a row for each row of the data, and so may not fit in memory."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import polars as pl

from paribus.cli.output import print_notes, write_text
from paribus.cli.serialization import to_json
from paribus.data.csv_output import iter_csv
from paribus.data.output import write_frames
from paribus.errors import DataError
from paribus.formatting.document import TextTable
from paribus.formatting.numbers import format_significant
lazy from paribus.reporting.tables.frames import read_columns

_BATCH_ROWS = 2**17


def show_rows(args: SimpleNamespace, data: Any, write_parquet: Callable[[str], Any], notes: Sequence[str]) -> None:
    with _stage_rows(write_parquet) as rows:
        _write_rows(args, data, rows, notes)


def show_predictions(
    args: SimpleNamespace, data: Any, write_parquet: Callable[[str], Any], notes: Sequence[str]
) -> None:
    """Do as `show_rows`, with notes that count the rows which are extrapolated or have no prediction."""
    with _stage_rows(write_parquet) as rows:
        counts = rows.select(pl.len(), pl.col("extrapolated").sum(), pl.col("fitted").null_count())
        total, extrapolated, missing = counts.collect().row(0)
        notes = [
            *notes,
            f"Extrapolated, with an input outside its range in the fit: {extrapolated:,} of {total:,} rows.",
        ]
        if missing:
            notes.append(f"No prediction, for a missing input or an unknown level: {missing:,} of {total:,} rows.")
        _write_rows(args, data, rows if args.extrapolation else rows.drop("extrapolated"), notes)


@contextmanager
def _stage_rows(write_parquet: Callable[[str], Any]) -> Iterator[pl.LazyFrame]:
    """Have `write_parquet` save the rows to a temporary path first, so that an error leaves no partial output."""
    with TemporaryDirectory() as directory:
        write_parquet(path := os.path.join(directory, "rows.parquet"))
        yield pl.scan_parquet(path, glob=False)


def _write_rows(args: SimpleNamespace, data: Any, rows: pl.LazyFrame, notes: Sequence[str]) -> None:
    frames = _attach_labels(rows, read_columns(data, args.keep)[0] if args.keep else None)
    if args.format == "parquet":
        write_frames(frames, args.output)
    elif args.format == "csv":
        write_text(args.output, iter_csv(frames), machine_readable=True)
    else:
        write_text(args.output, _iter_json(frames, notes) if args.format == "json" else map(_format_frame, frames))
    print_notes(notes)


def _attach_labels(results: pl.LazyFrame, label_frames: Iterator[pl.DataFrame] | None) -> Iterator[pl.DataFrame]:
    """Yield batches with the labels, or else row numbers, in front. A null row alone would be a blank line in CSV."""
    if label_frames is None:
        row_count = results.select(pl.len()).collect().item()
        label_frames = (
            pl.int_range(start + 1, min(start + _BATCH_ROWS, row_count) + 1, eager=True).to_frame("row")
            for start in range(0, max(row_count, 1), _BATCH_ROWS)
        )
    offset = 0
    for frame in label_frames:
        for labels in frame.iter_slices(_BATCH_ROWS) if len(frame) else [frame]:
            batch = results.slice(offset, len(labels)).collect()
            if duplicates := set(labels.columns) & set(batch.columns):
                raise DataError(f"The result has its own column {duplicates.pop()!r}.", "Leave it out of --keep.")
            offset += len(labels)
            yield labels.hstack(batch)


def _iter_json(frames: Iterator[pl.DataFrame], notes: Sequence[str]) -> Iterator[str]:
    prefix, separator = '{"rows": [', ""
    for frame in filter(len, frames):
        yield prefix + separator + to_json(frame, None)[1:-1]
        prefix, separator = "", ", "
    yield f'{prefix}], "notes": {to_json(notes, None)}}}\n'


def _format_frame(frame: pl.DataFrame) -> str:
    rows = [[format_significant(v, 6) if isinstance(v, float | None) else str(v) for v in row] for row in frame.rows()]
    return TextTable(frame.columns, rows, frame.columns.index("fitted")).render_text() + "\n"
