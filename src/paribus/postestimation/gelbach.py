"""Gelbach's (2016) decomposition of the change in coefficients among groups of controls, with standard errors.

Group g adds H = X_g b_g to the full model's prediction. Its contribution is the base model's coefficient when H is the
outcome. That has two sources of error: the residual v of this auxiliary regression, and the sampling error in b_g.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from paribus.arrays import Floats
from paribus.covariance.computed_scores import compute_score_covariance
from paribus.covariance.leverage import build_leverage_function, compute_leverage_inflation
from paribus.covariance.score_model import ResidualBlock, ResidualOperator
from paribus.design.sample.row_view import RowView
from paribus.models.result import FitResult
from paribus.models.solution import LeastSquaresSolution
from paribus.numerics.accumulator import Accumulator


@dataclass(frozen=True, eq=False)
class _Scores:
    """The influence functions of the contributions of g groups to m base slopes.

    Each array holds combinations of a matrix's extended columns.

    Attributes
    ----------
    base, extended, full : ResidualOperator
        The base model; with every control term added; and with every absorbed effect added too.
    base_loadings : (E, m)
        On `extended`. They multiply an outcome to give each base coefficient.
    auxiliary_residuals : (E, g)
        On `extended`. They give each group's v.
    error_loadings : (E, g m)
        On `full`. They multiply its error term to give the error that comes from b_g.
    full_loadings : (E, m)
        On `full`. They multiply the outcome to give each full coefficient.
    leverages : tuple or None
        Under hc2 and hc3, the leverage functions of the base and the full model, and the power of 1 / (1 - h).
    """

    base: ResidualOperator
    extended: ResidualOperator
    full: ResidualOperator
    base_loadings: Floats
    auxiliary_residuals: Floats
    error_loadings: Floats
    full_loadings: Floats
    leverages: tuple[Callable[[ResidualBlock], Floats], Callable[[ResidualBlock], Floats], float] | None = None

    def compute_factors(self, rows: RowView) -> tuple[Floats, Floats, Floats, Floats]:
        """Return x (m, n), v (g + 2, n), the error loadings (g + 2, m, n) and the full model's residuals.

        After the g groups come the remainder and the total.
        """
        full, base = ResidualBlock(self.full, rows), ResidualBlock(self.base, rows)
        extended = full if self.extended is self.full else ResidualBlock(self.extended, rows)
        x, v, e = (
            extended.matrix.multiply(self.base_loadings),
            extended.matrix.multiply(self.auxiliary_residuals),
            full.residuals,
        )
        loadings = full.matrix.multiply(self.error_loadings).reshape(len(v), len(x), len(rows))
        total, total_loadings = base.residuals - e, x - full.matrix.multiply(self.full_loadings)
        v = np.vstack([v, total - v.sum(axis=0), total])
        loadings = np.concatenate([loadings, [total_loadings - loadings.sum(axis=0), total_loadings]])
        if self.leverages:
            base_leverage, full_leverage, power = self.leverages
            v = v * compute_leverage_inflation(base_leverage(base))[0] ** power
            e = e * compute_leverage_inflation(full_leverage(full))[0] ** power
        return x, v, loadings, e

    def __call__(self, rows: RowView) -> Floats:
        x, v, loadings, e = self.compute_factors(rows)
        return (v[:, None] * x + loadings * e).reshape(-1, len(rows))

    def add_squares(self, block: ResidualBlock, sums: Accumulator) -> None:
        _, v, loadings, _ = self.compute_factors(block.rows)
        weights = np.ones(len(block.rows)) if block.weights is None else block.weights
        sums.add("v", v**2 @ weights)
        sums.add("loadings", loadings**2 @ weights)


def decompose_change(
    base: FitResult, extended: LeastSquaresSolution, full: FitResult, groups: Sequence[set[str]]
) -> tuple[Floats, Floats]:
    """Return (g + 2, m) contributions and standard errors: of each group, of the remainder, and of the total.

    The terms of `extended` start with the base model's. `groups` hold the names of the others.
    """
    start, k = int(extended.design.formula.intercept), len(base.terms)
    solution, r_inverse = full.solution, extended.r_inverse
    term_indices = {term: i for i, term in enumerate(full.terms)}
    slopes, control_terms = [term_indices[term] for term in base.terms[start:]], extended.terms[k:]
    # Q = X @ r_inverse is triangular, so its last columns are the controls less what the base terms explain of them.
    inverse = solve_triangular(r_inverse[k:, k:], np.eye(len(r_inverse) - k))
    auxiliary_coef = -r_inverse[start:k, k:] @ inverse
    scales = np.linalg.norm(r_inverse[start:k, :k], axis=1)[:, None]
    contributions, residuals, loadings = [], [], []
    for names in groups:
        members = [i for i, term in enumerate(control_terms) if term in names and term in term_indices]
        indices = [term_indices[control_terms[i]] for i in members]
        contributions.append(auxiliary_coef[:, members] @ solution.coef[indices])
        residuals.append(inverse[:, members] @ solution.coef[indices])
        loadings.append(auxiliary_coef[:, members] @ solution.r_inverse[indices] / scales)
    total = base.solution.coef[start:] - solution.coef[slopes]
    values = np.vstack([*contributions, total - sum(contributions), total])
    scores = _Scores(
        base.solution.operator,
        extended.operator,
        solution.operator,
        extended.operator.basis[:, :k] @ (r_inverse[start:k, :k] / scales).T,
        extended.operator.basis[:, k:] @ np.reshape(residuals, (len(groups), len(inverse))).T,
        solution.operator.basis @ np.reshape(loadings, (len(groups) * len(slopes), len(term_indices))).T,
        solution.operator.basis @ (solution.r_inverse[slopes] / scales).T,
    )
    errors = _compute_standard_errors(base, full, scores, values.shape) * scales.T
    errors[:, np.isnan(np.asarray(base.se)[start:] + np.asarray(full.se)[slopes])] = np.nan
    return values, errors


def _compute_standard_errors(base: FitResult, full: FitResult, scores: _Scores, shape: tuple[int, ...]) -> Floats:
    solution, specification, width = full.solution, full.covariance.specification, math.prod(shape)
    if not (solution.rss and solution.df_resid):
        return np.full(shape, np.nan)
    if full.covariance.is_classical:
        sums = solution.reduce_blocks(scores.add_squares)
        errors = np.sqrt(sums["v"][:, None] / base.df_resid + sums["loadings"] * full.covariance.error_variance)
        return np.where(errors > 1e-10 * full.root_mse, errors, np.nan)
    if specification.kind in ("hc2", "hc3"):
        power = 0.5 if specification.kind == "hc2" else 1.0
        leverages = build_leverage_function(base.solution), build_leverage_function(solution), power
        scores, specification = replace(scores, leverages=leverages), replace(specification, kind="hc0")
    return (
        compute_score_covariance(solution, specification, scores, width)
        .compute_standard_errors(np.eye(width))
        .reshape(shape)
    )
