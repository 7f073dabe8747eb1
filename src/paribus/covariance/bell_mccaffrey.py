"""CR2 (Bell and McCaffrey 2002), in the notation of `leverage_adjustment`."""

from dataclasses import replace
from functools import partial

import numpy as np

from paribus.arrays import Floats, Integers
from paribus.covariance.cluster_blocks import build_clusters, map_cluster_batches
from paribus.covariance.cluster_columns import ColumnBuilder, make_column_builder
from paribus.covariance.cluster_hat import (
    AdjustedColumns,
    ClusterDesign,
    SparseColumns,
    adjust_regressors,
    apply_adjustment_matrices,
)
from paribus.covariance.covariance import Covariance
from paribus.covariance.leverage_adjustment import build_middle_matrix, compute_adjustment_matrices
from paribus.covariance.satterthwaite import AdjustedClusters, build_satterthwaite_correction
from paribus.covariance.score_model import ScoreModel
from paribus.covariance.specification import CovarianceSpecification
from paribus.errors import EstimationError
from paribus.messages import Argument
from paribus.numerics.matrix import compute_gram
from paribus.runtime import limits
from paribus.runtime.threads import map_parallel


def compute_cr2_covariance(model: ScoreModel, specification: CovarianceSpecification) -> Covariance:
    clusters = build_clusters(model, specification)
    plan = clusters.choose_column_plan(model, model.design.weighting.weights is not None)
    value_count = clusters.estimate_depths(plan).sum() * plan.width + clusters.size * plan.sparse_width
    if clusters.estimate_flop_count(plan) > limits.MAX_CLUSTER_LEVERAGE_FLOPS or value_count > limits.MAX_CR2_VALUES:
        raise EstimationError(
            f"'cr2' would exceed the limit of {limits.MAX_CLUSTER_LEVERAGE_FLOPS:.0e} operations or "
            f"{limits.MAX_CR2_VALUES:.0e} stored values, with {clusters.size:,} clusters that each need "
            f"{plan.width + plan.sparse_width - 1:,} columns for the terms and fixed effects.",
            t"Use {Argument('vcov', 'cr3')} or {Argument('vcov', 'cr1')}, or absorb effects nested in the clusters.",
        )
    columns = make_column_builder(model, plan)
    middle = None
    if plan.oblique:
        batches, unit_leverage_gram = map_cluster_batches(model, clusters, columns, lambda _, rows, __: rows)
        p = columns.rank
        weighted_designs = (rows[..., p : 2 * p].reshape(len(rows) * rows.shape[1], p).T for rows in batches)
        middle = build_middle_matrix(sum(map(compute_gram, weighted_designs), np.zeros((p, p))))
        results = map_parallel(partial(_adjust_weighted_batch, columns, middle), batches)
    else:
        results, unit_leverage_gram = map_cluster_batches(model, clusters, columns, partial(_adjust_batch, plan.k))
    scores, adjusted_batches = zip(*results)
    covariance = clusters.build_covariance(model, specification, compute_gram(np.vstack(scores).T), unit_leverage_gram)
    correction = build_satterthwaite_correction(adjusted_batches, middle) if plan.k else None
    return replace(covariance, small_sample=correction)


def _adjust_batch(k: int, _: Integers, rows: Floats, sparse: SparseColumns | None) -> tuple[Floats, AdjustedClusters]:
    design = ClusterDesign(np.ascontiguousarray(rows[..., :-1]), sparse)
    return _summarize_batch(design, design.dense[..., :k], adjust_regressors(design, k, 0.5), rows[..., -1])


def _adjust_weighted_batch(columns: ColumnBuilder, middle: Floats, rows: Floats) -> tuple[Floats, AdjustedClusters]:
    p, k = columns.rank, columns.plan.k
    factors, loadings = np.ascontiguousarray(rows[..., : 2 * p]), rows[..., p : p + k]
    nested_leverage: Floats | float = 0.0
    if columns.plan.nested_width:
        # With unequal weights, the nested effects' I - H is an oblique projection, which B has on both sides.
        nested, weighted = np.split(rows[..., 2 * p : -1], 2, axis=-1)
        identity = np.eye(rows.shape[1])
        within = identity - nested @ weighted.mT
        factors, nested_leverage = within @ factors, identity - within @ within.mT
    result = apply_adjustment_matrices(*compute_adjustment_matrices(factors, middle, 0.5, nested_leverage), loadings)
    return _summarize_batch(ClusterDesign(factors), loadings, result, rows[..., -1])


def _summarize_batch(
    span: ClusterDesign, loadings: Floats, columns: AdjustedColumns, residuals: Floats
) -> tuple[Floats, AdjustedClusters]:
    """Return the (b, k) scores Q'WAe of a batch of clusters, and the inputs of its degrees of freedom."""
    adjusted, (b, _, k) = columns.adjusted, loadings.shape
    scores = np.einsum("bdk,bd->bk", adjusted, residuals)
    identified = loadings.copy() if columns.null_components is None else loadings - columns.null_components
    if 2 * k * span.width <= span.dense[0].size:
        # The degrees of freedom depend on L and a through a'L alone, which is smaller here.
        span, adjusted = ClusterDesign(span.compute_cross_products(adjusted)), np.broadcast_to(np.eye(k), (b, k, k))
    return scores, AdjustedClusters(span, adjusted, identified, columns.is_high_leverage)
