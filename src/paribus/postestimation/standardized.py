"""Standardized (beta) coefficients."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from paribus.arrays import Floats
from paribus.design.matrix.design import INTERCEPT, Design
from paribus.design.sample.row_filter import Weighting
from paribus.design.sample.row_view import RowView
from paribus.errors import EstimationError
from paribus.formatting.document import DefinitionList, Document, Printable
from paribus.models.coefficients import build_coefficient_table
from paribus.models.description import describe_sample
from paribus.models.estimator import Operation
from paribus.models.result import FitResult
from paribus.models.solution import LeastSquaresSolution
from paribus.numerics.accumulator import Accumulator
from paribus.runtime.threads import numerical_context

# A standard deviation below this share of the mean is rounding error.
_CONSTANT_TOLERANCE = 1e-13


@dataclass(frozen=True, eq=False, repr=False)
class Standardized(Printable):
    """The slopes in standard deviations, as `Fit.standardized` returns them.

    Attributes
    ----------
    result : Fit
        The fit in its original units.
    ratios : ndarray
        For each of its terms, the standard deviation of the column over that of the outcome.

    Examples
    --------
    >>> pb.regress("wage ~ educ + exper", pb.example("wages")).standardized().tidy()["term"].to_list()
    ['educ', 'exper']
    """

    result: FitResult
    ratios: Floats

    def tidy(self, level: float = 0.95) -> pl.DataFrame:
        """Return the columns of `Fit.tidy` for the slopes. The t statistics and p-values are the fit's.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level.
        """
        scaled = pl.col("estimate", "std_error", "conf_low", "conf_high") * pl.Series(self.ratios)
        return self.result.tidy(level).with_columns(scaled).filter(pl.col("term") != INTERCEPT)

    def build_document(self, level: float = 0.95) -> Document:
        """Return the content of the printed summary."""
        note = (
            f"Each estimate is the difference in {self.result.outcome}, in standard deviations, for one standard "
            "deviation of the term. The standard errors treat the standard deviations as known."
        )
        elements = DefinitionList(describe_sample(self.result)), build_coefficient_table(self.tidy(level), level)
        return Document(f"Standardized coefficients: {self.result.formula}", elements, (note, *self.result.notes))


def standardize_coefficients(result: FitResult) -> Standardized:
    """See `Fit.standardized`."""
    solution = result.solution
    result.method.require(Operation.STANDARDIZATION, "Standardization")
    if all(term == INTERCEPT for term in result.terms):
        raise EstimationError("The model has no slopes to standardize.", "Add a term.")
    with numerical_context():
        deviations = _compute_standard_deviations(solution)
    if not (outcome_deviation := deviations[solution.design.outcome.start]):
        raise EstimationError(f"{result.outcome!r} is constant, so it cannot be standardized.", "Use another outcome.")
    return Standardized(result, deviations[solution.column_indices] / outcome_deviation)


def _compute_standard_deviations(solution: LeastSquaresSolution) -> Floats:
    """Return each design column's weighted standard deviation, before any effect is absorbed, in two passes."""
    sample, design = solution.sample, solution.design
    sample.check_unmodified()
    means = np.zeros(design.width)
    for _ in range(2):
        sums = sample.reduce_blocks(partial(_add_moments, design, sample.weighting, means), design.block_width)
        shifts, squares = sums["moments"] / sums["weight"]
        means = means + shifts
    deviations = np.sqrt(np.maximum(squares - shifts**2, 0))
    return np.where(deviations > _CONSTANT_TOLERANCE * np.abs(means), deviations, 0)


def _add_moments(design: Design, weighting: Weighting, centers: Floats, rows: RowView, sums: Accumulator) -> None:
    """Add the weighted sums of each column's deviations from `centers`, and of their squares."""
    matrix, weights = design.build_matrix(rows, raw=True), weighting.compute_weights(rows)
    weights = np.ones(len(rows)) if weights is None else weights
    moments, total_weight, start = sums.get_array("moments", 2, design.width), float(weights.sum()), 0
    sums.add("weight", total_weight)
    for dummies in matrix.dummies:
        columns = slice(start, start := start + dummies.width)
        deviations = (1 if dummies.values is None else dummies.values) - np.append(centers[columns], 0)[dummies.index]
        zero_weights = total_weight - np.bincount(dummies.index, weights, dummies.width + 1)[:-1]
        for power in 1, 2:
            stored_sums = np.bincount(dummies.index, weights * deviations**power, dummies.width + 1)[:-1]
            moments[power - 1, columns] += stored_sums + zero_weights * (-centers[columns]) ** power
    deviations = matrix.dense - centers[start:, None]
    moments[:, start:] += deviations @ weights, deviations**2 @ weights
