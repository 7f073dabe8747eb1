"""The held-out rows that a training fold can predict."""

from collections import Counter

import numpy as np

from paribus.arrays import Floats
from paribus.design.sample.row_view import RowView
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.matrix import BlockMatrix
from paribus.postestimation.prediction.design import PredictionDesign


def build_held_out_matrix(
    prediction_design: PredictionDesign, held_out: RowView, sums: Accumulator
) -> tuple[BlockMatrix, Floats] | None:
    """Return the matrix of the rows with known levels, and their weights, which are zero where not estimable.

    It adds to the "count" and the "weight" of the predicted rows in `sums`, and to the "dropped" rows by reason.
    """
    known = prediction_design.filter_known_rows(held_out) if len(held_out) else held_out
    sums.add("dropped", Counter({"unknown level": len(held_out) - len(known)}))
    if not len(known):
        return None
    matrix, weights = prediction_design.design.build_weighted_matrix(known)
    is_estimable, counts = np.ones(len(known), bool), prediction_design.design.weighting.get_counts(known)
    if (non_estimable := prediction_design.find_non_estimable(known, matrix)) is not None:
        sums.add("dropped", Counter({"not estimable": int(non_estimable.sum())}))
        is_estimable = ~non_estimable
    weights = is_estimable * (1.0 if weights is None else weights)
    sums.add("weight", float(weights.sum()))
    sums.add("count", float(is_estimable.sum() if counts is None else counts @ is_estimable))
    return matrix, weights
