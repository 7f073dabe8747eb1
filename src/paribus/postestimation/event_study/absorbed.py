"""Sun and Abraham's regression on a large panel, with the cells of cohort and time absorbed as an effect.

The dummies and the time effects span the same space as the cells, so each coefficient is a double difference of cell
effects. A unit's weighted residuals sum to zero, so the scores of a cluster of whole units need no demeaned columns.
"""

from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from paribus.arrays import Floats
from paribus.covariance.cluster_shares import MAX_SHARE
from paribus.covariance.computed_scores import ComputedScoreModel
from paribus.covariance.dispatch import compute_covariance
from paribus.covariance.score_model import ResidualBlock, ResidualOperator
from paribus.covariance.specification import CovarianceSpecification
from paribus.design.matrix.design import Design, build_design
from paribus.design.sample.passes import InMemoryRows
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.formula.expansion import Effect
from paribus.formula.node import make_column_node
from paribus.models.estimator import Estimator
from paribus.models.least_squares import fit_least_squares
from paribus.models.result import FitResult
from paribus.numerics.factorization import is_nested
from paribus.numerics.matrix import BlockMatrix, SparseDummies
from paribus.numerics.scatter_gather import sum_by_level
from paribus.postestimation.event_study.dummies import REFERENCE, EventDummies
from paribus.postestimation.event_study.estimates import Contrasts, Estimands
from paribus.postestimation.event_study.panel import Panel

# On fewer rows, the regression on dummies takes no longer.
MIN_ROW_COUNT = 50_000
# No formula can name this column.
_CELL = make_column_node("\0cell")


@dataclass(frozen=True, eq=False)
class _ScoreDesign(Design):
    """A dummy for each level of the last effect of `source`, and then its residuals."""

    source: ResidualOperator = field(kw_only=True)

    @property
    def block_width(self) -> int:
        return self.sparse_block_width

    def build_matrix(self, rows: RowView, **options: Any) -> BlockMatrix:
        dummies = SparseDummies(self.sparse_width, rows.get_codes(self.projections[-1].grouping))
        return BlockMatrix(ResidualBlock(self.source, rows).residuals[None], (dummies,))


def fit_absorbed_cells(
    panel: Panel, dummies: EventDummies, estimands: Estimands, estimator: Estimator, covariance: CovarianceSpecification
) -> tuple[FitResult, Contrasts] | None:
    """Return the same estimates as the regression on `dummies`, or None if they require that regression.

    They do with controls or further effects, and where the rules for few clusters might apply.
    """
    if not _is_supported(panel, covariance):
        return None
    sample = _attach_cells(panel)
    solution = fit_least_squares(sample, build_design(sample))
    solver, projection = solution.effect_solver, solution.design.projections[-1]
    assert solver is not None
    cells = projection.grouping.get_level_values()[0].to_numpy()
    is_connected = solver.rank == panel.index.units.level_count + len(cells) - len(panel.weights)
    if solver.schur_solver is None or solver.remaining_components != [2] or not is_connected:
        return None
    # Subtracting a constant from the rows of a cohort changes no double difference, and tightens the bound below.
    basis, cohorts = solver.schur_solver.inverse_factor.copy(), cells // len(panel.time_steps)
    for cohort in range(len(panel.weights)):
        basis[cohorts == cohort] -= basis[cohorts == cohort].mean(axis=0)
    clusters = sample.get_cell_table(covariance.clusters[0]).get_groups(covariance.clusters[0])[1]
    norms = np.vecdot(basis, basis).take(solver.components[2].factorization.codes)
    traces = sum_by_level(
        clusters.codes, clusters.level_count, norms * (1 if solver.weights is None else solver.weights)
    )
    if traces.max() > MAX_SHARE:  # They bound each cluster's share of any estimate's variance.
        return None

    attributes = {attribute.name: getattr(solution.design, attribute.name) for attribute in fields(Design)}
    attributes |= {"names": ("",) * (len(cells) + 1), "sparse_width": len(cells), "is_tiled": False}
    design = _ScoreDesign(**attributes, source=solution.operator)
    operator = ResidualOperator(design, None, np.pad(basis, ((0, 1), (0, 0))), np.r_[np.zeros(len(cells)), 1])
    model = ComputedScoreModel(sample, operator, solver, solution.rss, solution.rounding_error_bound, solution)
    estimated = compute_covariance(model, covariance, orthonormal=False)
    gradients = _compute_gradients(panel, dummies, estimands.shares)[:, cells]
    effects = np.asarray(projection.tables[0])[:, -1]
    contrasts = Contrasts(estimated, estimands.labels, gradients @ effects, gradients @ basis)
    # A table lists the effects of the formula, which must not depend on the size of the sample.
    stated = replace(solution.operator, design=replace(solution.design, formula=panel.sample.specification.formula))
    return FitResult(replace(solution, operator=stated), estimated, estimator), contrasts


def _is_supported(panel: Panel, covariance: CovarianceSpecification) -> bool:
    sample, formula = panel.sample, panel.sample.specification.formula
    is_two_way = not formula.terms and len(formula.effects) == 2 and not any(e.slopes for e in formula.effects)
    is_large = sample.in_memory and sample.statistics.row_count >= MIN_ROW_COUNT
    if not (is_two_way and is_large and covariance.kind == "cr1" and len(covariance.clusters) == 1):
        return False
    cells = sample.get_cell_table((*panel.index.units.key, *covariance.clusters[0]))
    return is_nested(cells.get_groups(panel.index.units.key)[1], cells.get_groups(covariance.clusters[0])[1])


def _attach_cells(panel: Panel) -> Sample:
    """Return the sample with each row's cell as a third absorbed effect."""
    sample, row_source = panel.sample, panel.sample.row_source
    assert isinstance(row_source, InMemoryRows)
    rows, formula = row_source.rows, sample.specification.formula
    column = panel.index.find_cells(rows)
    if not rows.is_whole_chunk:
        column, cells = np.zeros(rows.chunk.length, np.int32), column
        column[rows.to_indices()] = cells
    effect = Effect(f"cohort:{panel.index.times.name}", (_CELL,))
    return replace(
        sample,
        specification=replace(sample.specification, formula=replace(formula, effects=(*formula.effects, effect))),
        row_source=replace(row_source, rows=rows.with_columns({_CELL.value: column})),
    )


def _compute_gradients(panel: Panel, dummies: EventDummies, shares: Floats) -> Floats:
    """Convert (m, dummies) `shares` to (m, cells) multipliers of the cell effects."""
    gradients = np.pad(shares, ((0, 0), (0, 1)))[:, dummies.dummy_by_cell].reshape(-1, *panel.weights.shape)
    gradients -= gradients.sum(axis=2, keepdims=True) * (panel.event_times == REFERENCE)
    gradients[:, -1] = -gradients.sum(axis=1)
    return gradients.reshape(len(shares), -1)
