"""The change in the coefficients when each cluster is left out, for CR3 and the cluster jackknife."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from paribus.arrays import Floats, Integers, Mask
from paribus.covariance.cluster_blocks import Clusters, build_clusters, map_cluster_batches
from paribus.covariance.cluster_columns import make_column_builder
from paribus.covariance.cluster_hat import ClusterDesign, SparseColumns, adjust_regressors
from paribus.covariance.covariance import Covariance
from paribus.covariance.score_model import ResidualBlock, ScoreModel
from paribus.covariance.specification import CovarianceSpecification
from paribus.design.matrix.design import FixedEffectProjection
from paribus.design.sample.levels import Grouping
from paribus.errors import EstimationError
from paribus.messages import Argument
from paribus.numerics.batched_linalg import compute_inverse_power
from paribus.numerics.fixed_effects.components import Effect
from paribus.numerics.fixed_effects.solver import FixedEffectSolver
from paribus.numerics.matrix import compute_gram
from paribus.runtime import limits
from paribus.runtime.threads import map_parallel

# Selected clusters are processed alone if they hold under one in this many of the rows.
_MIN_SELECTION_RATIO = 8


@dataclass(frozen=True, eq=False)
class LeaveOuts:
    """Leave-one-cluster-out estimates.

    Attributes
    ----------
    coefficient_deviations : (G, k)
        The change in the orthonormal coefficients.
    non_estimable : (G, k)
        The terms that cannot be estimated without each cluster.
    non_estimable_gram : (k, k)
        The Gram matrix of the directions that cannot be estimated without some cluster.
    """

    coefficient_deviations: Floats
    non_estimable: Mask
    non_estimable_gram: Floats


def compute_cr3_covariance(model: ScoreModel, specification: CovarianceSpecification) -> Covariance:
    clusters = build_clusters(model, specification)
    deviations, count = compute_leave_outs(model, clusters, "'cr3'"), clusters.size
    matrix = compute_gram(deviations.coefficient_deviations.T) * (1 - 1 / count)
    non_estimable_gram = deviations.non_estimable_gram if deviations.non_estimable_gram.any() else None
    return clusters.build_covariance(model, specification, matrix, non_estimable_gram)


def compute_leave_outs(
    model: ScoreModel, clusters: Clusters, operation_name: str, r_inverse: Floats | None = None
) -> LeaveOuts:
    """Re-estimate the model without each cluster, fixed effects included: in closed form, unless refits are cheaper."""
    r_inverse = np.eye(model.coefficient_count) if r_inverse is None else r_inverse
    plan = clusters.choose_column_plan(model, False)
    closed_form_flops = clusters.estimate_flop_count(plan)
    level_count = plan.other_width + plan.crossed_width + plan.sparse_width
    refit_flops = clusters.size * (500.0 * clusters.row_count * (plan.k + 1) + 3e7) if level_count else np.inf
    if min(closed_form_flops, refit_flops) > (limit := limits.MAX_CLUSTER_LEVERAGE_FLOPS):
        cause = f"{level_count:,} absorbed levels that cross the clusters" if level_count else f"{plan.k:,} terms"
        raise EstimationError(
            t"{operation_name} would exceed the limit of {limit:.0e} operations, "
            t"with {cause} and {clusters.size:,} clusters.",
            t"Use {Argument('vcov', 'cr1')}, or absorb effects that are nested in the clusters.",
        )
    if refit_flops < closed_form_flops and (model.sample.in_memory or closed_form_flops > limit):
        results = _refit_without_each_cluster(model, clusters, operation_name, r_inverse)
    else:
        columns = make_column_builder(model, plan)
        results = map_cluster_batches(model, clusters, columns, partial(_solve_closed_form, r_inverse))[0]
    shifts, lost = np.empty((clusters.size, plan.k)), np.empty((clusters.size, plan.k), bool)
    for codes, result in results:
        shifts[codes], lost[codes] = result.coefficient_deviations, result.non_estimable
    return LeaveOuts(
        shifts, lost, sum((result.non_estimable_gram for _, result in results), np.zeros((plan.k, plan.k)))
    )


def compute_non_estimable_gram(model: ScoreModel, clusters: Clusters, candidates: Mask) -> Floats:
    """Return `LeaveOuts.non_estimable_gram`, given that only the clusters in `candidates` (G,) contribute to it."""
    selection = clusters.select(candidates)
    plan = selection.choose_column_plan(model, False)
    is_small = _MIN_SELECTION_RATIO * selection.row_count < clusters.row_count
    if not (is_small and selection.estimate_flop_count(plan) <= limits.MAX_CLUSTER_LEVERAGE_FLOPS):
        return compute_leave_outs(model, clusters, "Cluster leverage").non_estimable_gram
    columns = make_column_builder(model, plan)
    results = map_cluster_batches(model, selection, columns, partial(_compute_null_directions, plan.k))[0]
    directions = [batch for batch in results if batch is not None]
    return compute_gram(np.vstack(directions).T) if directions else np.zeros((plan.k, plan.k))


def _compute_null_directions(k: int, codes: Integers, rows: Floats, sparse: SparseColumns | None) -> Floats | None:
    directions = adjust_regressors(ClusterDesign(rows[..., :-1], sparse), k, 1).null_components
    return None if directions is None else directions.reshape(-1, k)


def find_dependent_terms(r_inverse: Floats, directions: Floats) -> Mask:
    """Return a mask (..., k) of the terms that are not orthogonal to `directions` (..., d, k)."""
    components = directions @ r_inverse.T
    return np.einsum("...dk,...dk->...k", components, components) > 1e-12 * np.vecdot(r_inverse, r_inverse)


def _solve_closed_form(
    r_inverse: Floats, codes: Integers, rows: Floats, sparse: SparseColumns | None
) -> tuple[Integers, LeaveOuts]:
    """Compute each change as -Q'(I - ZZ')⁻e on the cluster's rows."""
    columns = adjust_regressors(ClusterDesign(rows[..., :-1], sparse), len(r_inverse), 1)
    shifts = -np.einsum("bdk,bd->bk", columns.adjusted, rows[..., -1])
    return codes, _build_leave_outs(r_inverse, shifts, columns.null_components)


def _build_leave_outs(r_inverse: Floats, shifts: Floats, directions: Floats | None) -> LeaveOuts:
    k = len(r_inverse)
    if directions is None or not k:
        return LeaveOuts(shifts, np.zeros(shifts.shape, bool), np.zeros((k, k)))
    return LeaveOuts(shifts, find_dependent_terms(r_inverse, directions), compute_gram(directions.reshape(-1, k).T))


def _refit_without_each_cluster(
    model: ScoreModel, clusters: Clusters, operation_name: str, r_inverse: Floats
) -> list[tuple[Integers, LeaveOuts]]:
    projections = model.design.projections
    codes, values = model.collect(partial(_read_codes_and_values, clusters.grouping, projections), operation_name)
    k, slopes = model.coefficient_count, iter(values[model.coefficient_count + 2 :])
    effects = [
        Effect(effect_codes, e.grouping.level_count, tuple(next(slopes) for _ in e.slopes))
        for effect_codes, e in zip(codes[1:], projections)
    ]

    def refit_without(cluster: int) -> tuple[Integers, LeaveOuts]:
        rows = np.flatnonzero(codes[0] != cluster)
        columns, sqrt_weights = values[: k + 1].take(rows, axis=1), values[k + 1, rows]
        solver = FixedEffectSolver.from_effects([effect.take(rows) for effect in effects], sqrt_weights)
        products = compute_gram(solver.residualize_columns(columns))[None]
        inverse, null_projector = compute_inverse_power(np.eye(k) - products[:, :k, :k], 1)
        return np.array([cluster]), _build_leave_outs(r_inverse, products[:, k, :k] @ inverse[0], null_projector)

    return map_parallel(refit_without, range(clusters.size))


def _read_codes_and_values(
    grouping: Grouping, projections: tuple[FixedEffectProjection, ...], block: ResidualBlock
) -> tuple[np.ndarray, Floats]:
    codes = np.stack([block.get_codes(grouping), *(block.get_codes(effect.grouping) for effect in projections)])
    sqrt_weights = np.ones(len(block.residuals)) if block.weights is None else np.sqrt(block.weights)
    slopes = [block.rows.evaluate_numeric(slope) for effect in projections for slope in effect.slopes]
    weighted = np.vstack([block.compute_orthonormal_columns(), block.residuals]) * sqrt_weights
    return codes, np.vstack([weighted, sqrt_weights, *slopes])
