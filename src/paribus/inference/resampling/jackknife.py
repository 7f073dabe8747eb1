"""The jackknife by observation or by cluster, in closed form."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from paribus.arrays import Floats, Integers
from paribus.covariance.cluster_blocks import build_clusters
from paribus.covariance.leave_out import compute_leave_outs, find_dependent_terms
from paribus.covariance.leverage import build_leverage_function, compute_leverage_inflation
from paribus.covariance.score_model import ResidualBlock
from paribus.covariance.specification import Cluster, CovarianceSpecification
from paribus.design.sample.levels import Grouping
from paribus.design.sample.passes import FilteredRows
from paribus.inference.resampling.draws import Jackknife
from paribus.inference.resampling.plan import ResamplingPlan, build_plan, find_short_panel_factor
from paribus.messages import Argument, Message
from paribus.models.estimator import Operation
from paribus.models.result import FitResult
from paribus.models.solution import LeastSquaresSolution
from paribus.numerics.accumulator import Accumulator
from paribus.runtime.threads import numerical_context


def run_jackknife(result: FitResult, cluster: Cluster | None = None) -> Jackknife:
    """Leave out each cluster in turn: the fit's, unless `cluster` names others. Without any, leave out each row."""
    with numerical_context():
        result.method.require(Operation.ROW_DELETION, "The jackknife")
        plan = build_plan(result, cluster, Operation.FIXED_DESIGN_RESAMPLING, "The jackknife")
        return _run_by_observation(result) if plan.grouping is None else _run_by_cluster(result, plan)


def _run_by_cluster(result: FitResult, plan: ResamplingPlan) -> Jackknife:
    solution = plan.solution
    clusters = build_clusters(solution, CovarianceSpecification("cr3", plan.specification.clusters))
    updates, order = (
        compute_leave_outs(solution, clusters, "The jackknife", solution.r_inverse),
        clusters.grouping.sort_codes(),
    )
    deviations = updates.coefficient_deviations @ solution.r_inverse.T
    deviations[updates.non_estimable] = np.nan
    return Jackknife(
        result=result,
        deviations=deviations[order],
        df=plan.df,
        cluster=plan.cluster_name,
        resampling_notes=(*plan.notes, *clusters.notes),
        labels=clusters.grouping.get_level_names().gather(order),
    )


def _run_by_observation(result: FitResult) -> Jackknife:
    solution, fix = result.solution, Message(t"Give {Argument('cluster')}, or use {Argument('vcov', 'hc1')}.")
    compute_leverage = build_leverage_function(solution, "The jackknife by observation", fix)
    factor = find_short_panel_factor(solution)
    deviations, effect_leverage, *counts = solution.collect(
        partial(
            _compute_row_deviations,
            compute_leverage,
            solution.r_inverse,
            None if factor is None else _sum_weights(solution, factor),
        ),
        "The jackknife by observation, unlike that by cluster,",
    )
    note = "A row with a count has one draw, which leaves out one of its observations and is weighted by the count."
    return Jackknife(
        result=result,
        deviations=deviations.T,
        df=solution.df_resid,
        resampling_notes=(note,) if counts else (),
        labels=_find_input_indices(solution),
        counts=counts[0] if counts else None,
        # Unweighted, both rows of a two-row level would each count the whole level's influence.
        variance_weights=np.maximum(1 - effect_leverage, 0) if solution.effect_solver or factor else None,
    )


def _sum_weights(solution: LeastSquaresSolution, grouping: Grouping) -> tuple[Grouping, Floats]:
    """Return `grouping` and the total weight of each of its levels."""
    return grouping, solution.reduce_blocks(partial(_add_weights, grouping))["weights"]


def _add_weights(grouping: Grouping, block: ResidualBlock, sums: Accumulator) -> None:
    sums.add("weights", np.bincount(block.get_codes(grouping), block.weights, grouping.level_count))


def _compute_row_deviations(
    compute_leverage: Callable[[ResidualBlock], Floats],
    r_inverse: Floats,
    factor_weights: tuple[Grouping, Floats] | None,
    block: ResidualBlock,
) -> tuple[Floats, ...]:
    """Return the (k, n) deviations -(X'WX)⁻¹x w e / (1 - h), the leverage on the fixed effects, and any counts.

    `factor_weights` describes a factor whose dummies count as fixed effects.
    """
    leverage, q = compute_leverage(block), block.compute_orthonormal_columns()
    inflation, has_unit_leverage = compute_leverage_inflation(leverage)
    weights = np.ones(len(leverage)) if block.weights is None else block.weights
    weights = weights if block.counts is None else weights / block.counts
    deviations = r_inverse @ q
    deviations *= -inflation * weights * block.residuals
    if has_unit_leverage.any():
        non_estimable = find_dependent_terms(
            r_inverse, (q[:, has_unit_leverage] * np.sqrt(weights[has_unit_leverage])).T[:, None]
        )
        deviations[:, has_unit_leverage] = np.where(non_estimable.T, np.nan, 0)
    effect_leverage = leverage - weights * np.einsum("ji,ji->i", q, q)
    if factor_weights:
        grouping, level_weights = factor_weights
        # Exact if no effect is absorbed, or if the panel is balanced.
        effect_leverage += (1 - effect_leverage) * weights / level_weights[block.get_codes(grouping)]
    return (deviations, effect_leverage) if block.counts is None else (deviations, effect_leverage, block.counts)


def _find_input_indices(solution: LeastSquaresSolution) -> pl.Series:
    """Return each observation's row index in the input."""
    start, indices = 0, []
    for length, chunk_indices in solution.sample.row_source.map(_find_chunk_indices):
        indices.append(start + chunk_indices)
        start += length
    return pl.Series("row", np.concatenate(indices))


def _find_chunk_indices(filtered: FilteredRows) -> tuple[int, Integers]:
    return filtered[0].chunk.length, filtered[0].to_indices().astype(np.int64)
