"""A penalized least squares problem on standardized columns, with the unpenalized ones partialled out."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg.lapack import dpstrf, dtrtrs

from paribus.arrays import Floats, Integers
from paribus.design.matrix.design import Design
from paribus.errors import DataError
from paribus.numerics.decomposition import COLLINEARITY_TOLERANCE
from paribus.postestimation.prediction.design import PredictionDesign

# A column that keeps less of its sum of squares is indistinguishable from the rounding error of a Gram matrix.
_MIN_RESIDUAL_SHARE = 1e-12
# Likewise for the error of absorbed effects, relative to the column's sum of squares before they are projected out.
_MIN_DEMEANED_SHARE = 1e-16
# A new row's departure from a collinearity that is ignored, relative to the size of its columns.
_ALIAS_TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class ColumnRoles:
    """The columns of `design` that are penalized, and the other regressors with any intercept first."""

    design: Design
    penalized: Integers
    unpenalized: Integers


@dataclass(frozen=True, eq=False)
class Moments:
    """The weighted sums of a design's centered columns over some rows.

    Attributes
    ----------
    gram : (width, width)
        After any absorbed effects are projected out.
    squares, totals : (width,)
        Before that.
    """

    gram: Floats
    squares: Floats
    totals: Floats
    weight: float

    @classmethod
    def from_gram(cls, gram: Floats, constant_index: int) -> Moments:
        return cls(gram, gram.diagonal(), gram[constant_index], float(gram[constant_index, constant_index]))


class PenalizedProblem:
    """Minimize b'Gb / 2 - `correlations` @ b plus a penalty on b. Rows of G are computed as a solver needs them.

    Attributes
    ----------
    columns : (p,)
        The penalized columns that vary, apart from what the unpenalized columns and the effects explain.
    kept_columns : (k,)
        The unpenalized columns that are not collinear. `omitted_columns` are the others.
    scales : (p,)
        The reciprocal of each standard deviation, with divisor n.
    weight : float
        The total weight of the rows, whose mean in the whole sample is one.
    outcome_scale : float
        The root mean square of the outcome's residual, or 0 if that is rounding error.
    """

    def __init__(self, moments: Moments, roles: ColumnRoles) -> None:
        gram, weight, design = moments.gram, moments.weight, roles.design
        if not np.isfinite(moments.squares).all():
            raise DataError("The products of the model's columns overflow.", "Rescale the largest, as in I(x / 1e9).")
        self._gram, self.weight, self._outcome = gram, weight, design.outcome.start
        self._squares, self._unpenalized = moments.squares, roles.unpenalized
        thresholds = _MIN_RESIDUAL_SHARE * gram.diagonal() + _MIN_DEMEANED_SHARE * moments.squares
        thresholds += weight * (COLLINEARITY_TOLERANCE * design.centers) ** 2
        self.kept_columns, self._factor = _factorize_columns(gram, roles.unpenalized, thresholds)
        self._coordinates = self._solve_triangular(gram[self.kept_columns], transpose=True)
        residual_squares = gram.diagonal() - np.square(self._coordinates).sum(axis=0)
        centered_squares = moments.squares - moments.totals**2 / weight
        has_variance = centered_squares > np.maximum(thresholds, _MIN_RESIDUAL_SHARE * moments.squares)
        varies = residual_squares > thresholds
        self.columns = roles.penalized[(varies & has_variance)[roles.penalized]]
        self.scales = np.sqrt(weight / centered_squares[self.columns])
        self.outcome_scale = float(np.sqrt(residual_squares[-1] / weight)) if varies[self._outcome] else 0.0
        self.outcome_varies = bool(has_variance[self._outcome])
        self._penalized_coordinates = self._coordinates[:, self.columns]
        self.correlations = self._compute_products(np.array([self._outcome]))[0] * varies[self._outcome]

    @property
    def omitted_columns(self) -> Integers:
        return np.setdiff1d(self._unpenalized, self.kept_columns)

    def compute_rows(self, indices: Integers) -> Floats:
        """Return the (m, p) rows of G."""
        return self._compute_products(self.columns[indices]) * self.scales[indices, None]

    def _compute_products(self, columns: Integers) -> Floats:
        products = self._gram.take(columns, 0).take(self.columns, 1)
        products -= self._coordinates.take(columns, 1).T @ self._penalized_coordinates
        products *= self.scales / self.weight
        return products

    def to_design_columns(self, standardized: Floats) -> Floats:
        """Convert (m, p) solutions to (m, width) coefficients on the centered design, with the unpenalized ones."""
        coefficients = np.zeros((len(standardized), len(self._gram)))
        coefficients[:, self.columns] = slopes = standardized * self.scales
        coordinates = self._coordinates[:, self._outcome, None] - self._penalized_coordinates @ slopes.T
        coefficients[:, self.kept_columns] = self._solve_triangular(coordinates).T
        return coefficients

    def attach_aliases(self, prediction_design: PredictionDesign) -> PredictionDesign:
        """No penalty identifies collinear unpenalized columns, so new rows must have the same collinearity."""
        design, columns = prediction_design.design, self.omitted_columns
        aliases = np.zeros((len(self._gram), len(columns)))
        aliases[self.kept_columns] = -self._solve_triangular(self._coordinates[:, columns])
        aliases[columns, np.arange(len(columns))] = 1
        magnitudes = np.sqrt(self._squares / self.weight) + _ALIAS_TOLERANCE * np.abs(design.centers)
        return replace(
            prediction_design,
            aliases=aliases,
            alias_tolerances=_ALIAS_TOLERANCE * magnitudes @ np.abs(aliases),
            omitted=tuple(f"{design.names[column]!r} (collinear)" for column in columns),
        )

    def _solve_triangular(self, values: Floats, transpose: bool = False) -> Floats:
        return dtrtrs(self._factor, values, trans=transpose)[0] if values.size else values


def _factorize_columns(gram: Floats, columns: Integers, thresholds: Floats) -> tuple[Integers, Floats]:
    """Return a subset of `columns` whose pivots exceed their `thresholds`, and its upper Cholesky factor."""
    columns = columns[gram.diagonal()[columns] > thresholds[columns]]
    if not len(columns):
        return columns, np.zeros((0, 0))
    # Of equally good pivots the earlier column is taken, so an intercept is always first.
    scales = np.sqrt(thresholds[columns] * (1 + 1e-9 * np.arange(len(columns))))
    factor, pivots, rank, _ = dpstrf(gram[np.ix_(columns, columns)] / np.outer(scales, scales), tol=1.0)
    order = pivots[:rank] - 1
    return columns[order], np.triu(factor[:rank, :rank]) * scales[order]
