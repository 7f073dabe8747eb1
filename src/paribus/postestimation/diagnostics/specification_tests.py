"""The Breusch-Pagan test for heteroskedasticity and Ramsey's RESET of functional form, as sums over one pass."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from paribus.arrays import Floats
from paribus.covariance.computed_scores import compute_score_covariance
from paribus.covariance.covariance import Covariance
from paribus.covariance.sandwich import get_cluster_cells
from paribus.covariance.score_model import ResidualBlock, ResidualOperator
from paribus.covariance.specification import CovarianceSpecification
from paribus.design.matrix.computed import build_computed_design
from paribus.design.matrix.design import Design
from paribus.design.sample.levels import Grouping
from paribus.design.sample.row_view import RowView
from paribus.errors import EstimationError
from paribus.models.demeaning import demean_design
from paribus.models.solution import LeastSquaresSolution
from paribus.models.wald import ChiSquaredTest, Test
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.factorization import is_nested
from paribus.numerics.matrix import BlockMatrix, compute_gram

_MIN_GROUP_COUNT = 30
# Below this mean number of rows per absorbed level, squared residuals within a level are materially correlated.
_MIN_LEVEL_ROWS = 10
_RANK_TOLERANCE = 1e-10


def _compute_cross_products(matrix: BlockMatrix, columns: Floats) -> Floats:
    """Return the (width, m) products of the matrix with (m, n) columns."""
    products = []
    for dummies in matrix.dummies:
        weighted = columns if dummies.values is None else columns * dummies.values
        products.append(np.column_stack([np.bincount(dummies.index, row, dummies.width + 1)[:-1] for row in weighted]))
    return np.vstack([*products, matrix.dense @ columns.T])


def _compute_whitening(matrix: Floats, norms: Floats) -> Floats:
    """Return W with ``W.T @ matrix @ W = I``, dropping directions that are zero relative to `norms`."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix / np.outer(norms, norms))
    is_nonzero = eigenvalues > _RANK_TOLERANCE
    return eigenvectors[:, is_nonzero] / np.sqrt(eigenvalues[is_nonzero]) / norms[:, None]


@dataclass(frozen=True, eq=False)
class BreuschPaganAccumulator:
    """Regresses each row's weighted squared residual, u, on a constant and the untransformed regressors.

    Attributes
    ----------
    raw_design : Design or None
        The design without its absorbed effects, if it has any.
    grouping : Grouping or None
        The clusters, or else the finest effect. Residuals within a level are correlated, so their scores are summed.
    """

    operator: ResidualOperator
    variance: float
    raw_design: Design | None
    grouping: Grouping | None

    def add(self, block: ResidualBlock, squared_residuals: Floats, leverage: Floats, sums: Accumulator) -> None:
        # Absorbed effects shrink the residuals of small groups, which is no sign of heteroskedasticity.
        u = squared_residuals / self.variance - (1 - leverage if self.raw_design else 1)
        matrix = block.matrix
        if self.raw_design:
            matrix = self.raw_design.build_matrix(block.rows).extend(self.operator.extension)
        columns = np.stack([np.ones(len(u)), u])
        weighted_columns = columns if block.counts is None else columns * block.counts
        sums.add("u", weighted_columns @ columns.T)
        sums.add("zu", _compute_cross_products(matrix, weighted_columns))
        if self.grouping:
            scores = BlockMatrix(np.vstack([matrix.multiply(self.operator.basis), columns[0]]))
            codes = block.get_codes(self.grouping)
            sums.add_by_level("by level", codes, self.grouping.level_count, scores, weighted_columns[1])
        elif self.raw_design or self.operator.design.weighting.weights:
            sums.add_gram("zz", matrix, block.counts)

    def test(self, sums: Accumulator) -> ChiSquaredTest | None:
        basis = self.operator.basis
        (n, total), (_, squares) = sums["u"]
        column_sums, products = (basis.T @ sums["zu"]).T
        score, u_variance = products - column_sums * total / n, (squares - total**2 / n) / n
        if self.grouping:
            table = sums["by level"]
            score_covariance = compute_gram((table[:, :-1] - np.outer(table[:, -1], column_sums / n)).T)
            scale = np.square(table[:, :-1]).sum(axis=0)  # Uncentered, so that a constant column has eigenvalue zero.
        else:
            gram = np.eye(len(column_sums)) if sums.get("zz") is None else basis.T @ sums["zz"] @ basis
            score_covariance = (gram - np.outer(column_sums, column_sums) / n) * u_variance
            scale = gram.diagonal() * u_variance
        if not len(score) or u_variance < 1e-16 or not scale.all():
            return None
        z = score @ _compute_whitening(score_covariance, np.sqrt(scale))
        hypothesis = "homoskedasticity: the error variance is the same at all values of the terms"
        return ChiSquaredTest("Breusch-Pagan test", float(z @ z), len(z), hypothesis) if len(z) else None


def build_breusch_pagan(
    solution: LeastSquaresSolution, specification: CovarianceSpecification
) -> BreuschPaganAccumulator | None:
    """Return None if the observations cannot be partitioned into groups with independent squared residuals."""
    if not isinstance(specification.kind, str) or len(specification.clusters) > 1:
        return None
    design, n = solution.design, solution.sample.n
    effects = [projection.grouping for projection in design.projections]
    short_effects = [effect for effect in effects if n < _MIN_LEVEL_ROWS * effect.level_count]
    grouping = max(effects, key=lambda effect: effect.level_count, default=None)
    if specification.clusters:
        cells = get_cluster_cells(solution, specification)[0]
        grouping, clusters = cells.get_groups(specification.clusters[0])
        if not all(is_nested(cells.get_groups(effect.key)[1], clusters) for effect in short_effects):
            return None
    elif grouping and not short_effects and grouping.level_count < max(_MIN_GROUP_COUNT, 2 * len(solution.coef)):
        grouping = None
    if grouping and grouping.level_count <= len(solution.coef):
        return None
    raw_design = replace(design, projections=()) if design.projections else None
    return BreuschPaganAccumulator(solution.operator, solution.rss / solution.df_resid, raw_design, grouping)


@dataclass(frozen=True, eq=False)
class ResetAccumulator:
    """Adds the square and the cube of the linear predictor, without any absorbed effects, to the model.

    Attributes
    ----------
    index_coef : (width,)
        Gives that predictor from the centered columns, in standard deviations of the outcome.
    powers : Design
        The two columns, with the absorbed effects projected out.
    norms : (2,) or None
        Their norms before the projection, if there are effects.
    """

    index_coef: Floats
    powers: Design
    norms: Floats | None

    def add(self, block: ResidualBlock, sums: Accumulator) -> None:
        if self.powers.projections:
            powers = self.powers.build_matrix(block.rows).dense
        else:
            padded_coef = np.pad(self.index_coef, (0, block.matrix.width - len(self.index_coef)))
            powers = _compute_powers(block.matrix.multiply(padded_coef))
        weighted = powers if block.weights is None else powers * block.weights
        sums.add("pp", weighted @ powers.T)
        sums.add("pe", weighted @ block.residuals)
        sums.add("zp", _compute_cross_products(block.matrix, weighted))

    def test(self, solution: LeastSquaresSolution, covariance: Covariance, sums: Accumulator) -> Test | None:
        coordinates = solution.operator.basis.T @ sums["zp"]
        norms = np.sqrt(sums["pp"].diagonal()) if self.norms is None else self.norms
        if not norms.all():
            return None
        whitening = _compute_whitening(sums["pp"] - coordinates.T @ coordinates, norms)
        orthonormal_coef, added_count = sums["pe"] @ whitening, whitening.shape[1]
        if not added_count or (df := solution.df_resid - added_count) < 1:
            return None
        hypothesis = ("the functional form is correct: powers of the fitted values have zero coefficients",)
        explained = float(orthonormal_coef @ orthonormal_coef)
        rss = max(solution.rss - explained, 0.0)
        if covariance.is_classical or rss < 1e-12 * solution.rss:
            return Test(explained / added_count / (rss / df) if rss else math.inf, added_count, df, hypothesis)
        specification = covariance.specification
        if specification.kind in ("hc2", "hc3", "cr2", "cr3"):
            specification = replace(specification, kind=f"{str(specification.kind)[:2]}1")
        # A score test on the null residuals: the powers have high leverage, so a robust Wald test over-rejects.
        explained_combination = solution.operator.basis @ coordinates @ whitening
        scores = partial(_compute_reset_scores, solution.operator, self.powers, whitening, explained_combination)
        try:
            score_covariance = compute_score_covariance(solution, specification, scores, added_count)
            statistic, robust_df = score_covariance.compute_wald_statistic(np.eye(added_count), orthonormal_coef)
        except EstimationError:
            return None
        if len(specification.clusters) == 1:
            # The score statistic cannot exceed the number of clusters, so it is converted to Hotelling's F.
            [cluster_count] = score_covariance.group_counts.values()
            share = statistic * added_count * score_covariance.small_sample_factor / cluster_count
            robust_df = cluster_count - added_count
            statistic = share / (1 - share) * robust_df / added_count if share < 1 else math.inf
        return Test(statistic, added_count, robust_df, hypothesis)


def build_reset(solution: LeastSquaresSolution) -> ResetAccumulator:
    design = solution.design
    index_coef = np.zeros(design.width)
    index_coef[solution.column_indices] = solution.coef
    if solution.constant_direction is not None and design.constant_index is not None:
        # With a constant in the model, centering the prediction changes nothing but the rounding.
        mean = solution.orthonormal_coef @ solution.constant_direction / math.sqrt(solution.sample.n)
        index_coef[design.constant_index] += design.centers @ index_coef - mean
    index_coef /= math.sqrt(solution.tss / solution.sample.n)
    raw_design = replace(design, projections=()) if design.projections else design
    compute_powers = partial(_evaluate_powers, raw_design, index_coef)
    powers = build_computed_design(design, compute_powers, 2, with_effects=True)
    if solution.effect_solver:
        return ResetAccumulator(index_coef, *demean_design(solution.sample, powers, solution.effect_solver)[:2])
    return ResetAccumulator(index_coef, powers, None)


def _evaluate_powers(design: Design, index_coef: Floats, rows: RowView) -> Floats:
    return _compute_powers(design.build_matrix(rows).multiply(index_coef))


def _compute_powers(values: Floats) -> Floats:
    powers = np.empty((2, len(values)))
    np.multiply(np.square(values, out=powers[0]), values, out=powers[1])
    return powers


def _compute_reset_scores(
    operator: ResidualOperator, powers: Design, whitening: Floats, explained_combination: Floats, rows: RowView
) -> Floats:
    block = ResidualBlock(operator, rows)
    q = whitening.T @ powers.build_matrix(rows).dense - block.matrix.multiply(explained_combination)
    return q * block.residuals
