"""Predictions on new rows, on the requested scale and with any interval."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from paribus.arrays import Floats
from paribus.data.sources.dispatch import open_source
from paribus.data.sources.source import READ_ONCE_BYTES
from paribus.data.sources.table import Chunk
from paribus.design.sample.passes import map_blocks
from paribus.design.sample.row_view import RowView
from paribus.errors import DataError, FormulaError
from paribus.messages import Argument, Message
from paribus.models.coefficients import check_confidence_level
from paribus.postestimation.prediction.augment import STREAM_TO_FILE, collect_or_write
from paribus.postestimation.prediction.intervals import PredictionVariance
from paribus.postestimation.prediction.model import PredictiveModel, Predictor
from paribus.postestimation.prediction.new_data import map_new_data
from paribus.postestimation.prediction.ranges import InputRanges, find_extrapolated
from paribus.postestimation.prediction.retransformation import Logarithm, Smearing, find_logarithm, require_logarithm
from paribus.runtime.threads import numerical_context

_COLUMNS = ("fitted", "std_error", "low", "high")


@dataclass(frozen=True, slots=True)
class PredictionOptions:
    """The arguments of `Fit.predict`, which are validated here."""

    interval: str | None = None
    level: float = 0.95
    scale: str = "response"
    extrapolation: bool = False
    unknown: str = "error"

    def __post_init__(self) -> None:
        if self.interval not in (None, "confidence", "prediction"):
            raise FormulaError(
                t"{Argument('interval', self.interval)} is invalid.",
                "Give 'confidence' for the mean, or 'prediction' for a new outcome.",
            )
        if self.scale not in ("response", "original", "link"):
            raise FormulaError(t"{Argument('scale', self.scale)} is invalid.", "Give 'response', 'original' or 'link'.")
        if self.unknown not in ("error", "null"):
            raise FormulaError(t"{Argument('unknown', self.unknown)} is invalid.", "Give 'error' or 'null'.")
        check_confidence_level(self.level)


def predict_rows(
    model: PredictiveModel, data: Any, options: PredictionOptions, path: str | os.PathLike[str] | None = None
) -> pl.DataFrame:
    predictor, source = model.predictor.with_strictness(options.unknown == "error"), open_source(data)
    with numerical_context():
        variance = model.build_variance(source, options.interval, options.level) if options.interval else None
        is_original = options.scale == "original"
        logarithm = require_logarithm(predictor.design, predictor.family is None) if is_original else None
        predict_chunk = _ChunkPredictor(
            predictor,
            variance,
            options.scale != "link",
            logarithm,
            model.smearing if logarithm else None,
            model.input_ranges if options.extrapolation else None,
        )
        weight = variance.error_term.weighting.weights if variance and variance.error_term else None
        inputs = (*predictor.prediction_design.inputs, *([weight] if weight else []))
        frames, streamed = map_new_data(predictor.input_format, source, inputs, predict_chunk)
    if streamed and path is None:
        frames = _limit_size(frames)
    return collect_or_write(frames, path, (*source.paths, *model.input_paths))


def describe_scale(predictor: Predictor, scale: str) -> Message:
    """Say what the predictions are."""
    design, family = predictor.design, predictor.family
    outcome, logarithm = design.names[design.outcome.start], None if family else find_logarithm(design)
    if family and scale == "link":
        return Message(f"The predictions are the linear predictor of {outcome}, on the {family.link_name} scale.")
    if logarithm and scale == "original":
        return Message(f"The predictions are of the mean of {logarithm.argument.label}, by Duan's smearing estimate.")
    if logarithm:
        original = Argument("scale", "original")
        return Message(t"The predictions are of {outcome}. For {logarithm.argument.label} itself, give {original}.")
    return Message(
        f"The predictions are of the {'probability' if family and family.is_binary else 'mean'} of {outcome}."
    )


def _limit_size(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    value_count = 0
    for frame in frames:
        value_count += frame.height * frame.width
        if 8 * value_count > READ_ONCE_BYTES:
            raise DataError(
                f"Predictions for {value_count // frame.width:,} rows or more do not fit in memory.", STREAM_TO_FILE
            )
        yield frame


@dataclass(frozen=True, eq=False)
class _ChunkPredictor:
    """A prediction and its limits pass through any inverse link or logarithm. Its error is by the delta method."""

    predictor: Predictor
    variance: PredictionVariance | None
    applies_inverse_link: bool
    logarithm: Logarithm | None
    smearing: Smearing | None
    ranges: InputRanges | None

    def __call__(self, chunk: Chunk) -> pl.DataFrame:
        out = np.empty((len(_COLUMNS) if self.variance else 1, chunk.length))
        width = self.predictor.block_width + (self.variance.width if self.variance else 0)
        with numerical_context():
            has_nan = any(map_blocks(partial(self._fill_block, out), width, RowView(chunk)))
        frame = pl.DataFrame([pl.Series(name, values, nan_to_null=has_nan) for name, values in zip(_COLUMNS, out)])
        if self.ranges is None:
            return frame
        is_outside = pl.Series(np.concatenate(map_blocks(partial(find_extrapolated, self.ranges), 4, RowView(chunk))))
        return frame.with_columns(extrapolated=pl.when(pl.col("fitted").is_not_null() | is_outside).then(is_outside))

    def _fill_block(self, out: Floats, block: RowView) -> bool:
        """Write a block's predictions to `out`, and return whether any is NaN."""
        if not len(block):
            return False
        rows = self.predictor.prediction_design.filter_known_rows(block)
        block_output = out[:, block.offset : block.offset + len(block)]
        if len(rows) == len(block):
            self._predict_into(rows, block_output)
            return bool(np.isnan(block_output[-1].sum()))
        block_output[:] = np.nan
        if len(rows):
            block_output[:, rows.to_indices() - block.offset] = self._predict_into(
                rows, np.empty((len(out), len(rows)))
            )
        return True

    def _predict_into(self, rows: RowView, out: Floats) -> Floats:
        matrix, logarithm, smearing = self.predictor.prediction_design.build_matrix(rows), self.logarithm, self.smearing
        out[0] = link = self.predictor.evaluate_link(rows, matrix)
        is_for_mean = not (self.variance and self.variance.error_term)
        if self.variance:
            errors, critical_value = self.variance(rows, matrix)
            if logarithm and smearing and is_for_mean:
                errors = np.sqrt(errors**2 + smearing.variance / logarithm.log_base**2)
            out[1] = errors + 0 * link  # It is NaN where the prediction is.
            margin = errors * critical_value
            np.subtract(link, margin, out=out[2])
            np.add(link, margin, out=out[3])
        if (family := self.predictor.family) and self.applies_inverse_link:
            out[1:2] *= family.differentiate_mean(link)[0]
            out[0], out[2:] = family.apply_inverse_link(link), family.apply_inverse_link(out[2:])
        elif logarithm and smearing:
            # The limits for a new outcome are quantiles, which need no smearing.
            out[0] = logarithm.invert(link, smearing.factor)
            out[1:2] *= logarithm.log_base * (out[0] + logarithm.shift)
            out[2:] = logarithm.invert(out[2:], smearing.factor if is_for_mean else 1)
        return out
