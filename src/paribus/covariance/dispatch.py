"""Select the covariance estimator for a specification."""

import math
from dataclasses import replace

import numpy as np

from paribus.covariance.covariance import Covariance
from paribus.covariance.sandwich import (
    compute_classical_covariance,
    compute_clustered_covariance,
    compute_robust_covariance,
    get_cluster_cells,
)
from paribus.covariance.score_model import ScoreModel
from paribus.covariance.specification import Conley, CovarianceSpecification
from paribus.errors import EstimationError
from paribus.messages import Argument
lazy from paribus.covariance.hac import compute_hac_covariance
lazy from paribus.covariance.leverage import compute_leverage_adjusted_covariance
lazy from paribus.covariance.score_moments import ScoreMoments
lazy from paribus.covariance.spatial import compute_conley_covariance


def compute_covariance(
    model: ScoreModel,
    specification: CovarianceSpecification,
    *,
    orthonormal: bool = True,
    moments: ScoreMoments | None = None,
) -> Covariance:
    """Return the covariance of `model`, whose sample must already read the columns that `specification` names.

    `orthonormal` is False if the basis gives arbitrary scores, for which cluster shares are undefined. `moments`
    may save the pass over the rows.
    """
    covariance = _estimate_covariance(model, specification, orthonormal, moments)
    return replace(covariance, df=math.inf) if model.is_asymptotic and not specification.clusters else covariance


def _estimate_covariance(
    model: ScoreModel, specification: CovarianceSpecification, orthonormal: bool, moments: ScoreMoments | None
) -> Covariance:
    kind = specification.kind
    if kind == "iid":
        return compute_classical_covariance(model, specification)
    if kind in ("hc2", "hc3", "cr2", "cr3") and not model.has_leverage:
        raise EstimationError(
            f"{kind!r} requires leverage, which is not defined for 2SLS.", t"Use {Argument('vcov', kind[:2] + '1')}."
        )
    if kind == "cr2" and model.is_asymptotic:
        raise EstimationError("'cr2' is derived for linear models.", t"Use {Argument('vcov', 'cr3')}.")
    if not model.df_resid or not model.rss:
        group_counts = get_cluster_cells(model, specification)[1] if specification.clusters else {}
        variance = 0.0 if model.df_resid else math.nan
        return Covariance(
            specification, str(kind), np.eye(model.coefficient_count) * variance, model.df_resid, variance, group_counts
        )
    if kind in ("hc0", "hc1"):
        return compute_robust_covariance(model, specification, moments)
    if kind == "cr1":
        return compute_clustered_covariance(model, specification, orthonormal, moments)
    if isinstance(kind, str):
        return compute_leverage_adjusted_covariance(model, specification)
    if isinstance(kind, Conley):
        return compute_conley_covariance(model, specification, kind)
    return compute_hac_covariance(model, specification, kind)
