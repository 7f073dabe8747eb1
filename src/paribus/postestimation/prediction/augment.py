"""Fitted values and residuals by row, and absorbed effects by level."""

import os
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from paribus.arrays import Floats
from paribus.data.output import write_frames
from paribus.data.sources.source import READ_ONCE_BYTES
from paribus.design.sample.sample import Sample
from paribus.errors import DataError, FormulaError
from paribus.formatting.document import Document, Element, Printable, TextTable
from paribus.formatting.numbers import format_count, format_significant
from paribus.messages import Argument, Call, Message
from paribus.models.result import FitResult
from paribus.postestimation.fixed_effects import build_effect_frames

_MAX_PRINTED_LEVELS = 10
STREAM_TO_FILE = Message(t"Give {Argument('path')} to stream them to a file.")


def count_input_rows(sample: Sample) -> int:
    return sample.statistics.row_count + sample.statistics.dropped.total()


def augment_rows(
    result: FitResult, path: str | os.PathLike[str] | None, names: Sequence[str] = ("fitted", "residual")
) -> pl.DataFrame:
    """See `Fit.augment`."""
    sample, row_function = result.solution.sample.input_sample, result.method.make_row_function(result.solution)
    row_count = count_input_rows(sample)
    if path is None and not sample.in_memory and 8 * len(names) * row_count > READ_ONCE_BYTES:
        raise DataError(f"The fitted values of {row_count:,} rows do not fit in memory.", STREAM_TO_FILE)
    frames = (frame.select(names) for frame in result.solution.iter_row_frames(row_function))
    return collect_or_write(identify_rows(sample, frames), path, sample.source.paths)


def compute_row_values(result: FitResult, name: str) -> Floats:
    """Return the column `name` of `augment_rows` as a read-only array, with NaN for the dropped rows."""
    check_row_array(result.solution.sample.input_sample)
    frames = result.solution.iter_row_frames(result.method.make_row_function(result.solution))
    values = np.concatenate([frame[name].to_numpy() for frame in frames])
    values.flags.writeable = False
    return values


def check_row_array(sample: Sample) -> None:
    """Raise a `DataError` unless an array can hold a value for each input row, in order."""
    row_count = count_input_rows(sample)
    if not sample.source.has_stable_order:
        raise DataError(
            f"An array cannot be matched to the rows of {sample.source.name}, whose order may differ on each run.",
            t"Use {Call('augment')}, which returns the input columns too, or load the data into a frame and fit that.",
        )
    if not sample.in_memory and 8 * row_count > READ_ONCE_BYTES:
        raise DataError(
            f"An array of {row_count:,} values is over the limit of {READ_ONCE_BYTES // 8:,} for streamed data.",
            t"Use {Call('augment')} with {Argument('path')} to stream the values to a file.",
        )


def identify_rows(sample: Sample, frames: Iterable[pl.DataFrame]) -> Iterable[pl.DataFrame]:
    """Return the frames unchanged if the source's row order is stable, and otherwise with the input columns."""
    if sample.source.has_stable_order:
        return frames
    if not sample.in_memory:
        raise DataError(
            f"Results cannot be matched to the rows of {sample.source.name}, whose order may differ on each run.",
            t"Write the query to a Parquet file and fit that, or use {Call('predict')}, which keeps its columns.",
        )
    return [prepend_inputs(sample.load_input_columns(), pl.concat(frames))]


def prepend_inputs(inputs: pl.DataFrame, outputs: pl.DataFrame) -> pl.DataFrame:
    """Identify each output row by its input columns. An input with the name of an output gets the suffix `_input`."""
    return inputs.rename({name: f"{name}_input" for name in outputs.columns if name in inputs}).hstack(outputs)


def collect_or_write(
    frames: Iterable[pl.DataFrame], path: str | os.PathLike[str] | None, inputs: Iterable[str]
) -> pl.DataFrame:
    """Concatenate the frames, or write them to `path` and return an empty frame."""
    if path is None:
        return pl.concat(frames)
    if not isinstance(path, str | os.PathLike):
        raise FormulaError(
            t"{Argument('path')} takes a file name, not a {type(path).__name__}.", "Give a str or a Path."
        )
    write_frames(frames, path, inputs=inputs)
    return pl.DataFrame()


class FixedEffects(Printable, dict[str, pl.DataFrame]):
    """A dictionary of the absorbed effects, as `Fit.fixed_effects` returns it.

    Each value is a frame with the columns `level` and `estimate`, and one for each varying slope.

    Examples
    --------
    >>> pb.regress("inv ~ value | firm", pb.example("grunfeld")).fixed_effects()["firm"].columns
    ['level', 'estimate']
    """

    def __init__(self, result: FitResult) -> None:
        super().__init__(build_effect_frames(result.solution))

    @property
    def normalisation(self) -> str:
        """A description of the constraints that identify the effects."""
        first, *others = self
        text = f"The estimates of {first} carry the constant."
        if others:
            text += (
                f" In {' and '.join(others)}, the first level of each set that is connected through {first} is zero; "
                "only differences within a set mean anything."
            )
        if len(others) > 1:
            text += " Where three effects overlap further, as age, year and cohort do, their split is arbitrary."
        return text

    def __reduce__(self) -> tuple[type, tuple[dict[str, pl.DataFrame]]]:
        return dict, (dict(self),)

    def build_document(self) -> Document:
        elements: list[Element] = []
        for name, frame in self.items():
            rows = [
                (str(level), *map(format_significant, values))
                for level, *values in frame.head(_MAX_PRINTED_LEVELS).rows()
            ]
            suffix = f", of which the first {_MAX_PRINTED_LEVELS} are shown" if len(frame) > _MAX_PRINTED_LEVELS else ""
            elements += [f"{name}: {format_count(len(frame), 'level')}{suffix}", TextTable(frame.columns, rows)]
        return Document("Absorbed effects", [*elements, self.normalisation])
