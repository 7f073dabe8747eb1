"""The standard errors and critical values of predictions."""

from dataclasses import dataclass, replace

import numpy as np

from paribus.arrays import Floats
from paribus.covariance.covariance import Covariance
from paribus.data.sources.source import Source
from paribus.design.sample.row_filter import Weighting
from paribus.design.sample.row_view import RowView
from paribus.errors import DataError
from paribus.messages import Argument
from paribus.models.coefficients import compute_critical_value
from paribus.models.estimator import Operation
from paribus.models.result import FitResult
from paribus.numerics.matrix import BlockMatrix
from paribus.postestimation.prediction.design import to_centered_columns
from paribus.postestimation.prediction.variance import VarianceFunction, build_variance_function


@dataclass(frozen=True, eq=False)
class ErrorVariance:
    """The variance of a new outcome about its mean: that of its error at a weight of one, and of a random effect."""

    unit_variance: float
    group_variance: float
    weighting: Weighting

    def evaluate(self, rows: RowView) -> Floats | float:
        if (weights := self.weighting.compute_weights(rows)) is None:
            return self.unit_variance + self.group_variance
        if (weights < 0).any():
            raise DataError("A new row's weight is negative.", "Correct it, or make it missing.")
        is_valid = (weights > 0) & np.isfinite(weights)
        return np.where(is_valid, self.unit_variance / weights + self.group_variance, np.nan)


@dataclass(frozen=True, eq=False)
class PredictionVariance:
    """The sampling variance of predictions.

    Attributes
    ----------
    loadings : (width, k)
        Map a row of the matrix to its orthonormal contrast.
    compute_variances : VarianceFunction
        It stores `width` values per row.
    error_term : ErrorVariance or None
        None for a confidence interval.
    """

    covariance: Covariance
    loadings: Floats
    compute_variances: VarianceFunction
    width: int
    error_term: ErrorVariance | None
    level: float

    def __call__(self, rows: RowView, matrix: BlockMatrix) -> tuple[Floats, Floats | float]:
        """Return each row's standard error and critical value."""
        covariance, contrasts = self.covariance, matrix.multiply(self.loadings).T
        variances = self.compute_variances(rows, contrasts)
        if self.error_term is not None:
            variances += self.error_term.evaluate(rows)
        df = covariance.compute_degrees_of_freedom(contrasts)
        return np.sqrt(variances), compute_critical_value(self.level, df)


def build_prediction_variance(result: FitResult, source: Source, interval: str, level: float) -> PredictionVariance:
    if interval == "prediction":
        result.method.require(Operation.PREDICTION_INTERVAL, "A prediction interval")
    solution, covariance = result.solution, result.covariance
    compute_variances, width = build_variance_function(solution, covariance)
    if solution.effect_solver:  # The small-sample correction is for contrasts of the coefficients alone.
        covariance = replace(covariance, small_sample=None)
    error_term = None
    if interval == "prediction":
        variances = result.method.get_error_variances(solution)
        error_term = build_error_variance(*variances, solution.sample.weighting, covariance, source)
    loadings = to_centered_columns(solution, solution.r_inverse)
    return PredictionVariance(covariance, loadings, compute_variances, width, error_term, level)


def build_error_variance(
    unit_variance: float, group_variance: float, weighting: Weighting, covariance: Covariance, source: Source
) -> ErrorVariance:
    if weighting.weights is None or not covariance.is_classical:
        return ErrorVariance(unit_variance, group_variance, Weighting())
    if source.find(weighting.weights.value) is None:
        raise DataError(
            f"A new outcome's variance depends on its weight, but there is no column {weighting.weights.label!r} in "
            f"{source.name}.",
            t"Add it, or use {Argument('interval', 'confidence')}.",
        )
    return ErrorVariance(unit_variance, group_variance, replace(weighting, counts=None))
