"""The share of separated rows in an average. Their predictions are at the limit, which equals their outcome."""

from functools import partial

import numpy as np

from paribus.arrays import Floats
from paribus.design.sample.levels import Grouping
from paribus.design.sample.row_filter import Weighting
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.formula.node import Node
from paribus.models.estimator import Estimator
from paribus.models.glm.estimator import GeneralizedLinearModel
from paribus.models.glm.families import Family
from paribus.models.glm.separation import get_bound_signs
from paribus.numerics.accumulator import Accumulator


def sum_separated_rows(sample: Sample, method: Estimator, grouping: Grouping | None) -> Floats:
    """Return the (2, groups) sums of their weights and weighted outcomes, for the groups of `sample`."""
    assert isinstance(method, GeneralizedLinearModel)
    full_sample = method.full_sample.attach_columns(grouping.key if grouping else (), complete=False)
    visit = partial(_add_bounded_rows, method.family, sample.specification.formula.outcome, sample.weighting, grouping)
    return full_sample.reduce_blocks(visit)["sums"] - sample.reduce_blocks(visit)["sums"]


def _add_bounded_rows(
    family: Family, outcome: Node, weighting: Weighting, grouping: Grouping | None, rows: RowView, sums: Accumulator
) -> None:
    y, weights = rows.evaluate_numeric(outcome), weighting.compute_weights(rows)
    weights = np.abs(get_bound_signs(family, y)) * (1.0 if weights is None else weights)
    # A group that has only separated rows has the code -1, and no estimate.
    bins = rows.find_codes(grouping) + 1 if grouping else np.ones(len(y), np.intp)
    bin_count = 1 + (grouping.level_count if grouping else 1)
    sums.add("sums", np.array([np.bincount(bins, values, bin_count)[1:] for values in (weights, weights * y)]))
