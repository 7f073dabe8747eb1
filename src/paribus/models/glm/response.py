"""The linear predictor of a generalized linear model, and the working response and weights at it."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from paribus.arrays import Floats
from paribus.design.matrix.design import Design, FixedEffectProjection
from paribus.design.matrix.response import WorkingResponse
from paribus.design.sample.cell_table import CellTable
from paribus.design.sample.row_view import RowView
from paribus.models.glm.families import Family, LikelihoodTerms
from paribus.numerics.scatter_gather import subtract_by_level

# A working residual is bounded by raising the weight of a row whose outcome is far from its mean.
_MAX_WORKING_RESIDUAL = 1e8


@dataclass(frozen=True, eq=False, slots=True)
class LinearPredictor:
    """A linear function of a row. It holds no data, so it can be sent to wherever the rows are.

    Attributes
    ----------
    design : Design
        Without projections.
    coef : (width,)
        Of the design's centered columns.
    effects : tuple of FixedEffectProjection
        With tables of one column, which are subtracted.
    """

    design: Design
    coef: Floats
    constant: float
    effects: tuple[FixedEffectProjection, ...] = ()

    @classmethod
    def from_residuals(cls, design: Design, combination: Floats) -> LinearPredictor:
        """Return the fitted values of the regression whose residual is `combination` of the demeaned columns."""
        coef = -combination
        coef[design.outcome.start] = 0
        effects = tuple(_transform_tables(projection, -combination[:, None]) for projection in design.projections)
        plain_design = replace(design, projections=(), response=WorkingResponse(design.weighting))
        return cls(plain_design, coef, float(design.centers[design.outcome.start]), effects)

    def scale(self, factor: float) -> LinearPredictor:
        effects = tuple(_transform_tables(effect, np.array([[factor]])) for effect in self.effects)
        return LinearPredictor(self.design, factor * self.coef, factor * self.constant, effects)

    def interpolate(self, other: LinearPredictor, share: float) -> LinearPredictor:
        """Return the point at `share` of the way to `other`."""
        a, b = self.scale(1 - share), other.scale(share)
        return LinearPredictor(self.design, a.coef + b.coef, a.constant + b.constant, a.effects + b.effects)

    def evaluate(self, rows: RowView) -> Floats:
        """Return eta, the offset included."""
        eta = self.design.build_matrix(rows).multiply(self.coef) if self.coef.any() else np.zeros(len(rows))
        for effect in self.effects:
            codes, multipliers = effect.locate(rows)
            for table, values in zip(effect.tables, multipliers):
                if isinstance(table, np.ndarray):
                    subtract_by_level(eta[None], codes, table, values)
        eta += self.design.evaluate_offset(rows) + self.constant
        return eta


def _transform_tables(projection: FixedEffectProjection, matrix: Floats) -> FixedEffectProjection:
    return replace(projection, tables=tuple(None if table is None else table @ matrix for table in projection.tables))


@dataclass(frozen=True, eq=False, slots=True)
class IrlsResponse(WorkingResponse):
    """The weighted least squares problem whose solution is one Newton step from `predictor`.

    Attributes
    ----------
    predictor : LinearPredictor or None
        None for the starting values, which come from the outcome.
    is_observed : bool
        Whether the weights are the observed information, rather than the expected.
    scale : float
        Brings the weights to a mean of one.
    cell_weights : (cells,) or None
        Before scaling.
    stored : (3, n) or None
        For a sample in memory, its eta, working response and unscaled weights, by position in the sample.
    """

    is_linearized: ClassVar[bool] = True

    design: Design
    family: Family
    outcome_mean: float
    predictor: LinearPredictor | None = None
    is_observed: bool = False
    scale: float = 1.0
    cell_weights: Floats | None = None
    stored: Floats | None = None

    def evaluate(self, rows: RowView) -> tuple[Floats, Floats]:
        if self.stored is not None:
            _, response, weights = self.stored[:, rows.offset : rows.offset + len(rows)]
        else:
            y, eta = self.design.evaluate_outcome(rows), self.evaluate_eta(rows)
            response, weights = self.linearize(rows, eta, self.compute_terms(y, eta))
        return response, weights * self.scale

    def compute_cell_weights(self, cells: CellTable) -> Floats:
        assert self.cell_weights is not None
        return self.cell_weights * self.scale

    def evaluate_eta(self, rows: RowView) -> Floats:
        if self.stored is not None:
            return self.stored[0, rows.offset : rows.offset + len(rows)]
        if self.predictor is not None:
            return self.predictor.evaluate(rows)
        y = self.design.evaluate_outcome(rows)
        return self.family.apply_link((y + (0.5 if self.family.is_binary else self.outcome_mean)) / 2)

    def compute_terms(self, y: Floats, eta: Floats) -> LikelihoodTerms:
        """Evaluate the family, with eta limited on rows that are predicted perfectly, so that no weight is zero."""
        low, high = self.family.get_eta_limits(self.outcome_mean)
        if eta.min() < low:
            eta = np.where((y == 0) & (eta < low), low, eta)
        if self.family.is_binary and eta.max() > high:
            eta = np.where((y == 1) & (eta > high), high, eta)
        return self.family.compute_terms(y, eta, observed=self.is_observed)

    def linearize(self, rows: RowView, eta: Floats, terms: LikelihoodTerms) -> tuple[Floats, Floats]:
        """Return the working response, less the offset, and the unscaled weights."""
        information, residuals = terms.information, terms.score / terms.information
        if not -_MAX_WORKING_RESIDUAL < residuals.min() <= residuals.max() < _MAX_WORKING_RESIDUAL:
            information = np.maximum(information, np.abs(terms.score) / _MAX_WORKING_RESIDUAL + 1e-300)
            residuals = terms.score / information
        residuals += eta - self.design.evaluate_offset(rows) if self.design.formula.offset else eta
        prior_weights = self.weighting.compute_weights(rows)
        return residuals, information if prior_weights is None else information * prior_weights
