"""Predictions on the rows that a model was fitted on."""

import os
from dataclasses import replace

import numpy as np
import polars as pl

from paribus.data.sources.source import DetachedSource
from paribus.design.sample.passes import FilteredRows
from paribus.design.sample.sample import Sample
from paribus.errors import DataError, EstimationError
from paribus.messages import Argument
from paribus.postestimation.prediction.augment import augment_rows, check_row_array, collect_or_write
from paribus.postestimation.prediction.model import FitModel, PredictiveModel, SampleModel
from paribus.postestimation.prediction.predict import PredictionOptions, predict_rows

_GIVE_DATA = t"Give the values at which to predict as {Argument('data')}."


def predict_sample_rows(
    model: PredictiveModel, options: PredictionOptions, path: str | os.PathLike[str] | None
) -> pl.DataFrame:
    """Return a prediction for each input row, which is null where the row was dropped."""
    if not isinstance(model, SampleModel):
        raise DataError("This model does not hold the rows that it was fitted on.", _GIVE_DATA)
    sample = model.sample
    if isinstance(model, FitModel):
        if options.interval is None and options.scale == "response" and not options.extrapolation:
            return augment_rows(model.result, path, ("fitted",))
        if model.result.solution.sample is not sample:
            raise EstimationError(
                t"This fit's observations are group means, so its input rows have no {Argument('interval')} or other "
                t"{Argument('scale')}.",
                _GIVE_DATA,
            )
    is_used = _find_used_rows(sample)
    data = sample.load_input_columns() if isinstance(sample.source, DetachedSource) else sample.source
    predictions = predict_rows(model, data, replace(options, unknown="null"))
    masked = predictions.select(pl.when(is_used).then(pl.col(name)).alias(name) for name in predictions.columns)
    return collect_or_write([masked], path, sample.source.paths)


def _find_used_rows(sample: Sample) -> pl.Series:
    check_row_array(sample)
    sample.check_unmodified()
    return pl.Series(np.concatenate(list(sample.row_source.map(_mark_rows))))


def _mark_rows(filtered: FilteredRows) -> np.ndarray:
    is_used = np.zeros(filtered[0].chunk.length, bool)
    is_used[filtered[0].to_indices()] = True
    return is_used
