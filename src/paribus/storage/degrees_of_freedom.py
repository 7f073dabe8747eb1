"""Degrees of freedom that depend on the contrast, from sums over the clusters in place of each cluster's matrices."""

from dataclasses import dataclass

import numpy as np

from paribus.arrays import Floats
from paribus.covariance.cluster_shares import ClusterShares, EffectiveDf, compute_effective_df
from paribus.covariance.covariance import SmallSampleCorrection
from paribus.covariance.satterthwaite import PairwiseProducts, condense_products
from paribus.errors import EstimationError
from paribus.messages import Argument, Message
from paribus.models.statistics import FitStatistics
from paribus.runtime import limits
from paribus.storage.schema import VaryingDfRecord, decode_number, encode_number, require, to_array

NO_DF_CAUSE = (
    "The degrees of freedom of this covariance depend on the contrast, and the model has too many terms and clusters "
    "for its file to hold more than those of each coefficient."
)
NO_DF_FIX = Message(t"Fit the model again, or save it with {Argument('vcov', 'cr1')} or {Argument('vcov', 'cr3')}.")
_RELATIVE_TOLERANCE = 1e-14


@dataclass(frozen=True, eq=False)
class _MomentEffectiveDf:
    """The sum of the squared shares of a unit contrast c is that of c'Bc over the (any, k, k) `moments` B."""

    moments: Floats
    usual_df: float

    def compute_df(self, contrasts: Floats) -> Floats:
        squares = sum(
            (np.vecdot(contrasts @ matrix, contrasts) ** 2 for matrix in self.moments), np.zeros(len(contrasts))
        )
        counts = np.divide(np.vecdot(contrasts, contrasts) ** 2, squares, out=squares + np.inf, where=squares > 0)
        return compute_effective_df(counts, self.usual_df)

    def compute_joint_correction(self, contrasts: Floats) -> tuple[float, float]:
        return 1.0, float(self.compute_df(contrasts).min())


@dataclass(frozen=True, eq=False)
class _CoefficientDf:
    """Serves only the contrasts that are multiples of a row of `basis`, whose degrees of freedom are `term_df`."""

    basis: Floats
    term_df: Floats
    allows_joint_tests: bool

    def compute_df(self, contrasts: Floats) -> Floats:
        rows, units = (matrix / np.linalg.norm(matrix, axis=1, keepdims=True) for matrix in (self.basis, contrasts))
        indices = np.abs(units @ rows.T).argmax(axis=1)
        nearest = rows[indices]
        if not np.abs(units - nearest * np.vecdot(units, nearest)[:, None]).max(initial=0) < 1e-7:
            raise EstimationError(NO_DF_CAUSE, NO_DF_FIX)
        return self.term_df[indices]

    def compute_joint_correction(self, contrasts: Floats) -> tuple[float, float]:
        if len(contrasts) > 1 and not self.allows_joint_tests:
            raise EstimationError(NO_DF_CAUSE, NO_DF_FIX)
        return 1.0, float(self.compute_df(contrasts).min())


def encode_varying_df(result: FitStatistics) -> VaryingDfRecord | None:
    if (correction := result.covariance.small_sample) is None:
        return None
    term_df = list(map(encode_number, np.asarray(result.term_df, float).tolist()))
    if isinstance(correction, EffectiveDf):
        moments = _compute_share_moments(correction.shares)
        return VaryingDfRecord("effective_clusters", term_df, None if moments is None else moments.tolist())
    if (products := condense_products(correction, limits.MAX_SAVED_VALUES)) is None:
        return VaryingDfRecord("satterthwaite", term_df)
    moments = _factor_gram(products.compute_second_moments())
    return VaryingDfRecord("satterthwaite", term_df, moments.tolist(), products.mean.tolist())


def _compute_share_moments(shares: ClusterShares) -> Floats | None:
    """Return the lower triangles of the moments, or None if they are over the limit."""
    k, cluster_count = shares.eigenvectors.shape[1], len(shares.starts)
    lower, size = np.tril_indices(k), k * (k + 1) // 2
    if min(cluster_count + 1, size) * size > limits.MAX_SAVED_VALUES:
        return None
    grams = np.array([(part.T @ part)[lower] for part in np.split(shares.eigenvectors, shares.starts[1:])])
    rows = np.vstack([grams, np.sqrt(shares.dispersion) * (np.eye(k)[lower] - grams.sum(axis=0))])
    # The principal axes depend on the sum of the rows' outer products alone, and so belong to no cluster.
    _, singular_values, axes = np.linalg.svd(rows, full_matrices=False)
    return (singular_values[:, None] * axes)[singular_values > _RELATIVE_TOLERANCE * singular_values[0]]


def _factor_gram(gram: Floats) -> Floats:
    values, vectors = np.linalg.eigh(gram)
    return (vectors * np.sqrt(values.clip(0))).T[values >= _RELATIVE_TOLERANCE * values[-1]]


def decode_varying_df(record: VaryingDfRecord, basis: Floats, usual_df: float) -> tuple[SmallSampleCorrection, Floats]:
    """Return the correction, and the degrees of freedom of each coefficient."""
    k, is_effective = len(basis), record.rule == "effective_clusters"
    term_df = np.array(list(map(decode_number, record.terms)), float)
    require(len(term_df) == k > 0, "`varying_df.terms` needs a value for each coefficient")
    if record.moments is None:
        return _CoefficientDf(basis, term_df, is_effective), term_df
    count, size = len(record.moments), k * (k + 1) // 2 if is_effective else k * k
    require(count, "`varying_df.moments` is empty")
    values = to_array(record.moments, (count, size), "varying_df.moments")
    if not is_effective:
        mean, zeros = to_array(record.mean, (k, k), "varying_df.mean"), np.zeros((1, k, 1))
        return PairwiseProducts(mean, values.reshape(count, k, k), np.zeros((1, k, k)), zeros, 0, None), term_df
    moments, (rows, columns) = np.empty((count, k, k)), np.tril_indices(k)
    moments[:, rows, columns] = moments[:, columns, rows] = values
    return _MomentEffectiveDf(moments, usual_df), term_df
