"""Regressions on dummy variables that depend on a row's cohort and time alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paribus.arrays import Codes, Floats, Mask
from paribus.covariance.specification import CovarianceSpecification
from paribus.design.matrix.design import build_design
from paribus.design.matrix.factors import Factor
from paribus.design.matrix.terms import FactorCoding
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.errors import DataError
from paribus.formula.node import make_column_node
from paribus.messages import Argument
from paribus.models.estimator import Estimator
from paribus.models.fitting import fit_sample
from paribus.models.least_squares import fit_least_squares
from paribus.models.result import FitResult
from paribus.models.solution import LeastSquaresSolution
from paribus.postestimation.event_study.panel import CellIndex, Panel
from paribus.runtime import limits

REFERENCE = -1


@dataclass(frozen=True, eq=False)
class EventDummies(FactorCoding):
    """At most one dummy for each cell of `index`. `dummy_by_cell` is `width` where there is none."""

    index: CellIndex
    dummy_by_cell: Codes

    def get_names(self) -> list[str]:
        return list(self.factor.levels)

    def get_dummy_indices(self, rows: RowView) -> Codes:
        return self.dummy_by_cell.take(self.index.find_cells(rows))

    def sum_by_dummy(self, values: Floats) -> Floats:
        """Return the (width,) sums of the (C, T) `values`."""
        return np.bincount(self.dummy_by_cell, values.ravel(), self.width + 1)[:-1]


def format_event_time(event_time: float) -> str:
    return f"event time {int(event_time)}"


def build_cell_dummies(panel: Panel, is_included: Mask) -> EventDummies:
    """Return a dummy for each of the (C, T) cells `is_included`."""
    names = [
        f"{format_event_time(panel.event_times[cohort, time])} of cohort {panel.cohort_labels[cohort]}"
        for cohort, time in np.argwhere(is_included)
    ]
    return _build_dummies(panel, is_included, np.arange(len(names)), names)


def build_event_time_dummies(panel: Panel, is_included: Mask) -> EventDummies:
    """Return a dummy for each event time of the (C, T) cells `is_included`, in increasing order."""
    event_times, indices = np.unique(panel.event_times[is_included], return_inverse=True)
    return _build_dummies(panel, is_included, indices, list(map(format_event_time, event_times)))


def _build_dummies(panel: Panel, is_included: Mask, indices: np.ndarray, names: Sequence[str]) -> EventDummies:
    if len(names) > limits.MAX_EVENT_DUMMIES:
        raise DataError(
            f"{len(panel.start_steps) - 1:,} cohorts at {len(panel.time_steps):,} times need {len(names):,} dummy "
            f"variables, over the limit of {limits.MAX_EVENT_DUMMIES:,}.",
            t"Use a coarser time, such as quarters for months, or select fewer times with {Argument('where')}.",
        )
    dummy_by_cell = np.full(is_included.shape, len(names), np.int32)
    dummy_by_cell[is_included] = indices
    node, codes = make_column_node("event time"), np.arange(len(names), dtype=np.int32)
    factor = Factor(node, node.label, panel.index.times, tuple(names), codes, 0, "dummy")
    return EventDummies(factor, True, panel.index, dummy_by_cell.ravel())


def find_estimated_cells(panel: Panel) -> Mask:
    """Return the (C, T) cells of treated cohorts that have observations, other than the reference."""
    return np.isfinite(panel.event_times) & (panel.event_times != REFERENCE) & (panel.weights > 0)


def fit_dummies(
    sample: Sample, dummies: EventDummies, estimator: Estimator, covariance: CovarianceSpecification
) -> FitResult:
    """Regress on the formula's controls and then `dummies`, so that a collinear dummy is the one omitted."""

    def solve(sample: Sample) -> tuple[LeastSquaresSolution, Estimator]:
        design = build_design(sample, extra_factor=dummies)
        flop_count = sample.statistics.row_count * (design.width - design.sparse_width) ** 2
        if flop_count > limits.MAX_EVENT_FLOPS:
            raise DataError(
                f"{dummies.width:,} dummy variables beside these absorbed effects need {flop_count:.1e} operations, "
                f"over the limit of {limits.MAX_EVENT_FLOPS:.0e}.",
                "Use a coarser time, or absorb no varying slopes and no further effects with many levels.",
            )
        return fit_least_squares(sample, design), estimator

    return fit_sample(FitResult, solve, sample, covariance)


def find_coefficient_indices(fit: FitResult) -> Codes:
    """Return the index in `fit.coef` of each dummy of `fit_dummies`, or -1 if it is omitted."""
    solution = fit.solution
    indices = np.full(solution.design.width, -1, np.int32)
    indices[solution.column_indices] = np.arange(len(solution.column_indices))
    return indices[solution.design.exogenous[-1].column_indices]
