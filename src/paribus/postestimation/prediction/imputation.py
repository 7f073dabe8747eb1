"""Predictions for rows that a model does not determine, for callers that need a number for every row."""

from copy import copy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from paribus.design.sample.levels import Grouping
from paribus.design.sample.row_filter import Weighting
from paribus.design.sample.row_view import RowView
from paribus.numerics.accumulator import Accumulator
from paribus.postestimation.prediction.design import PredictionDesign
from paribus.postestimation.prediction.model import SampleModel
from paribus.runtime.threads import numerical_context


@dataclass(frozen=True, eq=False)
class _ImputingDesign(PredictionDesign):
    """A design that replaces an unknown level of each grouping in `modes` by its code there."""

    modes: tuple[tuple[Grouping, int], ...]

    def filter_known_rows(self, rows: RowView) -> RowView:
        rows = super().filter_known_rows(rows)
        for grouping, code in self.modes:
            rows.impute_codes(grouping, code)
        return rows


def build_imputing_model(model: SampleModel) -> SampleModel:
    """Return `model` with the most frequent level in place of an unknown one, and zero for an omitted coefficient."""
    original = model.predictor.prediction_design
    groupings = tuple(dict.fromkeys(original.groupings))
    model.sample.check_unmodified()
    with numerical_context():
        sums = model.sample.reduce_blocks(partial(_add_level_weights, groupings, model.weighting), len(groupings) + 1)
    modes = []
    for index, grouping in enumerate(groupings):
        order = grouping.sort_codes()  # A tie goes to the first level.
        modes.append((grouping, int(order[sums[f"weights {index}"][order + 1].argmax()])))
    unchecked = replace(original, groupings=(), omitted=(), null_vector=())
    imputing = copy(model)
    imputing.predictor = replace(
        model.predictor, prediction_design=_ImputingDesign(**vars(unchecked), modes=tuple(modes))
    )
    return imputing


def _add_level_weights(groupings: tuple[Grouping, ...], weighting: Weighting, rows: RowView, sums: Accumulator) -> None:
    """Index 0 is for the levels that the fit dropped, such as those that separate its outcome."""
    weights = weighting.compute_weights(rows)
    for index, grouping in enumerate(groupings):
        sums.add(f"weights {index}", np.bincount(rows.find_codes(grouping) + 1, weights, grouping.level_count + 1))
