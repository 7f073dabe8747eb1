"""Directions that one cluster determines: those with eigenvalue 1 in its block of the full hat matrix."""

from contextlib import suppress

import numpy as np

from paribus.arrays import Floats
from paribus.covariance.cluster_blocks import Clusters, build_clusters
from paribus.covariance.cluster_columns import build_column_plan
from paribus.covariance.cluster_shares import MAX_SHARE, ClusterShares
from paribus.covariance.leave_out import compute_non_estimable_gram
from paribus.covariance.score_model import ScoreModel
from paribus.covariance.specification import CovarianceSpecification
from paribus.errors import DataError, EstimationError
from paribus.numerics.factorization import cross_factorizations, is_nested

_UNIT_EIGENVALUE = 1 - 1e-8
# The two bounds are not exactly additive beside nested effects, so their sum is compared with less than 1.
_CANDIDATE_EIGENVALUE = 0.75
_MAX_CHEAP_FLOPS = 1e9


def find_determined(model: ScoreModel, shares: ClusterShares, traces: Floats) -> Floats | None:
    """Return the matrix (k, k) whose quadratic form is a contrast's classical variance in those directions, if any.

    `traces` (G,) bounds the eigenvalues of every cluster, including those that `shares` does not hold.
    """
    eigenvalues = np.vecdot(shares.eigenvectors, shares.eigenvectors)
    threshold = _UNIT_EIGENVALUE
    if model.effect_solver:
        clusters = build_clusters(model, CovarianceSpecification("cr3", (shares.grouping.key,)))
        all_bounds = _compute_effect_leverage_bounds(model, clusters)
        bounds = all_bounds[shares.codes]
        largest = np.maximum.reduceat(eigenvalues, shares.starts)
        candidates = largest[(bounds > 0) & (largest > MAX_SHARE) & (largest + bounds > _CANDIDATE_EIGENVALUE)]
        if len(candidates) and (
            candidates.max() > 0.5
            or clusters.estimate_flop_count(build_column_plan(model, clusters.cells, clusters.factorization, False))
            < _MAX_CHEAP_FLOPS
        ):
            with suppress(EstimationError, DataError):
                return compute_non_estimable_gram(model, clusters, traces + all_bounds > _CANDIDATE_EIGENVALUE)
            # Beyond the limits of exact leverage, a direction that lies almost wholly in one cluster counts.
            threshold = 1 - MAX_SHARE
    directions = shares.eigenvectors[eigenvalues > threshold]
    return directions.T @ directions if len(directions) else None


def _compute_effect_leverage_bounds(model: ScoreModel, clusters: Clusters) -> Floats:
    """Return each cluster's largest share (G,) of one level's weight, summed over effects that cross the clusters."""
    cells, bounds = clusters.cells, np.zeros(clusters.size)
    for effect in model.design.formula.effects:
        levels = cells.get_groups(effect.key)[1]
        if is_nested(levels, clusters.factorization):
            continue
        if effect.slopes:
            return np.ones(clusters.size)
        pairs = cross_factorizations(levels, clusters.factorization).codes
        shares = np.bincount(pairs, cells.weights)[pairs] / np.bincount(levels.codes, cells.weights)[levels.codes]
        largest = np.zeros(clusters.size)
        np.maximum.at(largest, clusters.factorization.codes, shares)
        bounds += largest
    return bounds
