"""The imputation estimator of Borusyak, Jaravel and Spiess (2024).

Each estimate is a weighted sum of u y over the rows. On a treated row u is its share of the average, and on an
untreated row it is minus the row's influence on the imputed outcomes. The scores are u times the residuals.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from paribus.arrays import Floats, Integers, Mask
from paribus.covariance.computed_scores import compute_score_covariance
from paribus.covariance.covariance import Covariance
from paribus.covariance.effects import gather_effect_columns, solve_gradients
from paribus.covariance.score_model import ResidualBlock, ResidualOperator
from paribus.covariance.specification import CovarianceSpecification
from paribus.design.matrix.design import build_design
from paribus.design.sample.row_filter import Weighting
from paribus.design.sample.row_view import RowView
from paribus.errors import EstimationError
from paribus.formatting.lists import format_list
from paribus.messages import Argument, Message
from paribus.models.estimator import Within
from paribus.models.least_squares import fit_least_squares
from paribus.models.result import FitResult
from paribus.models.solution import LeastSquaresSolution
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.matrix import BlockMatrix
from paribus.numerics.scatter_gather import multiply_optional
from paribus.postestimation.event_study.dummies import (
    REFERENCE,
    EventDummies,
    build_cell_dummies,
    build_event_time_dummies,
    find_coefficient_indices,
    find_estimated_cells,
    fit_dummies,
)
from paribus.postestimation.event_study.estimates import Contrasts, MethodResult, build_contrasts, build_estimands
from paribus.postestimation.event_study.panel import Panel, trim_panel
from paribus.postestimation.event_study.pretrend import compute_pretrend_test
from paribus.postestimation.prediction.design import PredictionDesign, build_prediction_design

_COLLINEAR_LEADS_NOTE = (
    "There are no estimates before the reference time, because some of their dummy variables are collinear with the "
    "controls and effects. The pre-trend test uses the others."
)


class Imputation(Within):
    short_name = "Imputation"
    title = "imputation"


@dataclass(frozen=True, eq=False)
class _Influence:
    """Computes u and the residuals of m estimates on any rows. It holds no data.

    Attributes
    ----------
    operator : ResidualOperator
        Of the fit on the untreated rows.
    treated_table : (dummies + 1, m)
        u in each treated cell, and then zeros.
    cell_effects : (dummies + 1,)
        The mean effect that is subtracted from the residuals of each treated cell, and then zero.
    control_combinations : (E, m)
        Gives the part of -u that is due to the controls, as `effect_tables` give that due to the absorbed effects.
    lead_operator, lead_combinations : ResidualOperator, (E, leads)
        Give the residuals and u of the estimates before treatment, which come first.
    """

    dummies: EventDummies
    operator: ResidualOperator
    treated_table: Floats
    cell_effects: Floats
    control_combinations: Floats
    effect_tables: dict[int, Floats]
    lead_operator: ResidualOperator | None = None
    lead_combinations: Floats | None = None

    def compute_columns(self, rows: RowView, times_residuals: bool = True) -> Floats:
        cells, block = self.dummies.get_dummy_indices(rows), ResidualBlock(self.operator, rows)
        is_untreated, projections = cells == self.dummies.width, self.operator.design.projections
        columns = gather_effect_columns(projections, self.effect_tables, self.treated_table.shape[1], rows)
        if self.control_combinations.any():
            columns -= block.matrix.multiply(self.control_combinations)
        columns = np.where(is_untreated, columns, self.treated_table.T.take(cells, axis=1))
        if times_residuals:
            columns *= block.residuals - self.cell_effects.take(cells)
        if self.lead_operator is None or self.lead_combinations is None:
            return columns
        block = ResidualBlock(self.lead_operator, rows)
        factors = is_untreated * block.residuals if times_residuals else is_untreated
        return np.vstack([block.matrix.multiply(self.lead_combinations) * factors, columns])


def estimate_by_imputation(panel: Panel, covariance: CovarianceSpecification) -> MethodResult:
    if covariance.kind in ("hc2", "hc3", "cr2", "cr3"):
        raise EstimationError(
            t"{Argument('vcov', covariance.kind)} requires leverage, which the imputation estimator does not have.",
            t"Use {Argument('vcov', covariance.kind[:2] + '1')}, or {Argument('method', 'sun_abraham')}.",
        )
    panel, untreated = _fit_untreated_rows(panel)
    dummies = build_cell_dummies(panel, panel.is_treated)
    estimands = build_estimands(panel, dummies)
    # The regression with a dummy for each treated cell has the same estimates in a balanced panel without controls.
    # It shows which of them rest on one cluster or on few.
    fit = fit_dummies(panel.sample, dummies, Imputation(), covariance)
    contrasts = build_contrasts(fit, estimands.labels, estimands.shares)
    # Estimates of unit classical variance keep the thresholds of a covariance valid.
    norms = np.linalg.norm(contrasts.orthonormal, axis=1)
    estimates, influence = _impute(panel, untreated, dummies, estimands.shares / norms[:, None])

    estimates, all_contrasts, event_times = estimates * norms, [contrasts], estimands.event_times
    leads, lead_times, lead_operator = _fit_leads(panel, untreated, covariance)
    notes: tuple[Message, ...] = ()
    if leads is not None and lead_operator is not None:
        combinations = lead_operator.basis @ leads.orthonormal.T / np.linalg.norm(leads.orthonormal, axis=1)
        influence = replace(influence, lead_operator=lead_operator, lead_combinations=combinations)
        all_contrasts, estimates = [leads, contrasts], np.r_[leads.estimates, estimates]
        event_times = np.r_[lead_times, event_times]
    elif leads is not None:
        notes = (Message(_COLLINEAR_LEADS_NOTE),)
    joint = _compute_covariance(fit, untreated, influence, len(estimates))
    standard_errors = np.concatenate([part.compute_standard_errors() for part in all_contrasts])
    imputed_errors = joint.compute_standard_errors(np.eye(len(estimates))[-len(norms) :]) * norms
    standard_errors[-len(norms) :] = np.where(np.isnan(standard_errors[-len(norms) :]), np.nan, imputed_errors)
    return MethodResult(
        panel,
        fit,
        tuple(all_contrasts),
        event_times,
        estimands.cohorts,
        estimates,
        standard_errors,
        joint.orthonormal_matrix,
        compute_pretrend_test(panel, leads, lead_times),
        notes,
    )


def _fit_untreated_rows(panel: Panel) -> tuple[Panel, LeastSquaresSolution]:
    """Return the panel without the treated rows that cannot be imputed, and the fit on its untreated rows."""
    while True:
        sample = panel.sample.exclude_rows(panel.select_cells(panel.is_treated), "treated")
        assert sample is not None
        solution = fit_least_squares(sample, build_design(sample))
        prediction = build_prediction_design(solution, strict=False)
        find_rows = partial(_find_unpredictable, prediction)
        count = panel.sample.reduce_blocks(partial(_count_rows, find_rows), solution.design.block_width)["count"]
        if not count:
            return panel, solution
        if prediction.omitted and count == panel.sample.statistics.row_count - sample.statistics.row_count:
            raise EstimationError(
                f"No treated outcome can be imputed, because the untreated observations do not identify the "
                f"coefficient of {format_list(prediction.omitted)}.",
                "Remove any control that varies only with the treatment.",
            )
        panel = trim_panel(panel.exclude_rows(find_rows, "no control"), needs_never_treated=False)


def _find_unpredictable(prediction: PredictionDesign, rows: RowView) -> Mask:
    is_unknown = np.logical_or.reduce([rows.find_codes(grouping) < 0 for grouping in prediction.groupings])
    known = rows.filter(~is_unknown) if is_unknown.any() else rows
    if len(known) and (mask := prediction.find_non_estimable(known, prediction.build_matrix(known))) is not None:
        is_unknown[~is_unknown] = mask
    return is_unknown


def _count_rows(find_rows: partial[Mask], rows: RowView, sums: Accumulator) -> None:
    sums.add("count", np.count_nonzero(find_rows(rows)))


def _impute(
    panel: Panel, untreated: LeastSquaresSolution, dummies: EventDummies, shares: Floats
) -> tuple[Floats, _Influence]:
    """Return the (m,) sums of the treated cells' mean effects times `shares` (m, dummies), and their influence."""
    solver, operator, count = untreated.effect_solver, untreated.operator, len(shares)
    assert solver is not None
    # The weights of the untreated sample have their own scale.
    scale = untreated.sample.weighting.scale / panel.sample.weighting.scale
    table = np.vstack([(shares / dummies.sum_by_dummy(panel.weights)).T, np.zeros(count)])
    level_count = sum(component.factorization.level_count for component in solver.components)
    visit = partial(_add_treated_sums, operator, dummies, table / scale)
    sums = panel.sample.reduce_blocks(visit, operator.design.block_width + count, level_count * count)
    effect_sums, weighted_sums, square_sums = sums["cells"][:-1].T
    tables, _ = solve_gradients(solver, [sums["levels", j] * scale for j in range(len(solver.components))])
    control_combinations = operator.basis @ sums["controls"] * scale
    cell_effects = np.append(weighted_sums / square_sums, 0)
    influence = _Influence(dummies, operator, table, cell_effects, control_combinations, tables)
    return effect_sums @ table[:-1] / scale, influence


def _add_treated_sums(
    operator: ResidualOperator, dummies: EventDummies, table: Floats, rows: RowView, sums: Accumulator
) -> None:
    cells, block = dummies.get_dummy_indices(rows), ResidualBlock(operator, rows)
    weights = np.ones(len(rows)) if block.weights is None else block.weights
    # Borusyak, Jaravel and Spiess weight the mean effect of a cell by the square of each observation's weight.
    observation_weights = weights if block.counts is None else weights / block.counts
    moments = np.stack([block.residuals, block.residuals * observation_weights, observation_weights])
    sums.add_by_level("cells", cells, len(table), BlockMatrix(moments), block.weights)
    columns = BlockMatrix(table.T.take(cells, axis=1))
    sums.add("controls", (block.compute_orthonormal_columns() * weights) @ columns.dense.T)
    located = [(projection.grouping, *projection.locate(rows)) for projection in operator.design.projections]
    components = [(grouping, codes, multipliers) for grouping, codes, values in located for multipliers in values]
    for j, (grouping, codes, multipliers) in enumerate(components):
        factors = multiply_optional(block.weights, multipliers)
        sums.add_by_level(("levels", j), codes, grouping.level_count, columns, factors)


def _fit_leads(
    panel: Panel, untreated: LeastSquaresSolution, covariance: CovarianceSpecification
) -> tuple[Contrasts | None, Integers, ResidualOperator | None]:
    """Regress the untreated rows on any event-time dummies.

    Returns the coefficients, their event times, and the fit's operator unless a dummy is omitted.
    """
    is_lead = find_estimated_cells(panel) & (panel.event_times < REFERENCE)
    if not len(event_times := np.unique(panel.event_times[is_lead]).astype(np.int64)):
        return None, event_times, None
    dummies = build_event_time_dummies(panel, is_lead)
    fit = fit_dummies(untreated.sample, dummies, Imputation(), covariance)
    is_estimated = find_coefficient_indices(fit) >= 0
    leads = build_contrasts(fit, dummies.get_names(), np.eye(dummies.width)).select(is_estimated)
    return leads, event_times[is_estimated], fit.solution.operator if is_estimated.all() else None


def _compute_covariance(
    fit: FitResult, untreated: LeastSquaresSolution, influence: _Influence, width: int
) -> Covariance:
    covariance, sample = fit.covariance, fit.solution.sample
    if not covariance.error_variance > 0:
        return Covariance(covariance.specification, covariance.label, np.zeros((width, width)), covariance.df, 0.0)
    if covariance.is_classical:
        visit = partial(_add_gram, influence, sample.weighting)
        gram = sample.reduce_blocks(visit, untreated.design.block_width + 2 * width)["gram"]
        variance = untreated.dispersion * sample.weighting.scale / untreated.sample.weighting.scale
        # A classical `Covariance` would assume that the estimates are orthonormal.
        return Covariance(CovarianceSpecification("hc0"), covariance.label, gram * variance, covariance.df, variance)
    joint = compute_score_covariance(fit.solution, covariance.specification, influence.compute_columns, width)
    # Their clustered variance has no small-sample factor.
    factor = joint.small_sample_factor if covariance.specification.clusters else 1
    fallbacks = tuple(matrix / factor for matrix in joint.fallbacks)
    return replace(joint, orthonormal_matrix=joint.orthonormal_matrix / factor, fallbacks=fallbacks)


def _add_gram(influence: _Influence, weighting: Weighting, rows: RowView, sums: Accumulator) -> None:
    columns = influence.compute_columns(rows, times_residuals=False)
    sums.add_gram("gram", BlockMatrix(columns), weighting.compute_weights(rows))
