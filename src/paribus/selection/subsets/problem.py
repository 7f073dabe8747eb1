"""Least squares on any subset of a design's columns, with as few rows as the design has rank."""

import math
from dataclasses import dataclass

import numpy as np

from paribus.arrays import EPSILON, Floats
from paribus.models.cross_products import compute_cross_products
from paribus.models.least_squares import FactorizedDesign
from paribus.numerics.decomposition import COLLINEARITY_TOLERANCE

# A column is part of a linear dependency if its share of it exceeds the dependency's error by this factor.
_MIN_SIGNAL_RATIO = 1e4


@dataclass(frozen=True, eq=False)
class SubsetProblem:
    """Matrices with the cross-products of a design's rows. Unlike those, they do not square its condition number.

    Attributes
    ----------
    training, held_out : (rank + 1, width)
        The rows to fit, and any other rows to measure the error on. The outcome is the last column.
    thresholds : (width,)
        A column whose residual has a smaller norm is collinear, or as the outcome is fitted exactly.
    """

    training: Floats
    held_out: Floats | None
    thresholds: Floats


@dataclass(frozen=True, slots=True)
class Criterion:
    """The score n log(RSS) + `rank_penalty` rank, of which lower is better. RSS is held out in a cross-validation.

    Every RSS below `min_rss` is a perfect fit.
    """

    observation_count: int
    rank_penalty: float
    min_rss: float

    @property
    def tolerance(self) -> float:
        """Scores that differ by less are tied."""
        return 1e-7 + 1e-11 * self.observation_count

    def compute_scores(self, rss: Floats, ranks: Floats) -> Floats:
        return self.observation_count * np.log(np.maximum(rss, self.min_rss)) + self.rank_penalty * ranks


def build_problem(factorized: FactorizedDesign) -> SubsetProblem:
    """Return the problem whose rows are coordinates on the decomposition's basis, then on the outcome's residual."""
    decomposition, design = factorized.decomposition, factorized.design
    gram = factorized.cross_products.gram
    if decomposition.extension is not None:
        gram = compute_cross_products(factorized.sample, design, decomposition.extension).gram
    coordinates = np.zeros((decomposition.basis.shape[1] + 1, design.width))
    coordinates[:-1] = decomposition.basis.T @ gram[:, : design.width]
    coordinates[-1, -1] = math.sqrt(max(decomposition.residual_gram[0, 0], 0))
    raw_norms = factorized.column_norms + np.abs(design.centers) * math.sqrt(factorized.sample.n)
    thresholds = np.maximum(decomposition.rounding_error_bounds, COLLINEARITY_TOLERANCE * raw_norms)
    thresholds[-1] = decomposition.rounding_error_bounds[-1]
    errors = decomposition.rounding_error_bounds + 100 * EPSILON * decomposition.column_norms
    # The reciprocal of the norm of each column's residual on all the others.
    inverse_pivots = np.linalg.norm(decomposition.to_original_columns(decomposition.basis), axis=1)
    for column, combination in decomposition.aliased_columns.items():
        coordinates[:, column] -= coordinates @ combination
        magnitudes = np.abs(combination)
        error = magnitudes @ errors
        is_involved = (inverse_pivots > 0) & (magnitudes > _MIN_SIGNAL_RATIO * error * inverse_pivots)
        is_involved[column] = True
        if column == design.outcome.start:
            thresholds[-1] = max(error, COLLINEARITY_TOLERANCE * decomposition.column_norms[-1])
        else:  # Any of these may be the one that a subset finds collinear, with the error of them all.
            thresholds[is_involved] = np.maximum(thresholds[is_involved], error / magnitudes[is_involved])
    return SubsetProblem(coordinates, None, thresholds)
