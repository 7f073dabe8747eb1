"""The covariance of scores that are derived from a fit, as in a score test or a decomposition of coefficients."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from paribus.arrays import Floats
from paribus.covariance.covariance import Covariance
from paribus.covariance.dispatch import compute_covariance
from paribus.covariance.score_model import ResidualOperator, ScoreModel
from paribus.covariance.specification import CovarianceSpecification
from paribus.design.matrix.computed import ColumnFunction, build_computed_design
from paribus.design.sample.row_view import RowView


@dataclass(frozen=True, eq=False)
class ComputedScoreModel(ScoreModel):
    """Its columns are the scores, and its residual is one.

    The rank and the dispersion, and so the small-sample factors, are those of `source`, the model that was estimated.
    """

    source: ScoreModel

    @property
    def rank(self) -> int:
        return self.source.rank

    @property
    def dispersion(self) -> float:
        return self.source.dispersion

    @property
    def has_leverage(self) -> bool:
        return False


def compute_score_covariance(
    source: ScoreModel, specification: CovarianceSpecification, compute_scores: ColumnFunction, width: int
) -> Covariance:
    """Return the covariance of the weighted sums of (width, n) scores.

    `specification` must be a robust covariance that needs no leverage, and `source` must not be a perfect fit.
    """
    design = build_computed_design(source.design, partial(_append_ones, compute_scores), width + 1)
    identity, n = np.eye(width + 1), source.sample.n
    operator = ResidualOperator(design, None, identity[:, :-1], identity[-1])
    # The weights sum to n, which is therefore the sum of squares of a unit residual.
    model = ComputedScoreModel(source.sample, operator, source.effect_solver, n, 1e-10 * n**0.5, source)
    return compute_covariance(model, specification, orthonormal=False)


def _append_ones(compute_scores: ColumnFunction, rows: RowView) -> Floats:
    return np.vstack([compute_scores(rows), np.ones(len(rows))])
