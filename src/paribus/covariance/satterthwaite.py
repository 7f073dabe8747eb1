"""Degrees of freedom for cr2: Satterthwaite's for one contrast, and Pustejovsky and Tipton's HTZ for several.

Both match the variance of the estimated covariance, which is a sum over pairs of clusters of tr(PP) + tr(P)², where
P(g, h) = a(g)' B(g, h) a(h) and a = AWQ. Off the diagonal P is -T(g)' C T(h), with T = L'a. The sum is quadratic in
each cluster's matrices, so any number of clusters condense into a few.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paribus.arrays import Floats, Mask
from paribus.covariance.cluster_hat import ClusterDesign
from paribus.covariance.covariance import SmallSampleCorrection
from paribus.errors import EstimationError
from paribus.messages import Argument
from paribus.numerics.batched_linalg import condense_stack
from paribus.numerics.factorization import split_range
from paribus.runtime import limits
from paribus.runtime.threads import map_parallel, numerical_context

_MAX_PRECOMPUTED_ENTRIES = 200
_CHUNK_VALUES = 2**20


@dataclass(frozen=True, eq=False)
class AdjustedClusters:
    """A batch of clusters after the CR2 adjustment.

    Attributes
    ----------
    span : ClusterDesign
        L, with m columns.
    adjusted : (b, d, k)
        a.
    identified : (b, d, k)
        A square root of P(g, g).
    is_high_leverage : (b,)
        The clusters with leverage near one, whose T would cause cancellation if added and subtracted again.
    """

    span: ClusterDesign
    adjusted: Floats
    identified: Floats
    is_high_leverage: Mask


@dataclass(frozen=True, eq=False)
class PairwiseProducts:
    """P for q directions, with all but the high-leverage clusters condensed.

    Attributes
    ----------
    mean : (q, q)
        The sum of P(g, g), which is the expected covariance.
    diagonal : (any, q, q)
        P(g, g).
    excess : (any, q, q)
        T'CT, which the sum over all pairs of low-leverage clusters includes instead of P(g, g).
    factors : (any, q, m)
        T'. The first `high_leverage_count` are single clusters.
    """

    mean: Floats
    diagonal: Floats
    excess: Floats
    factors: Floats
    high_leverage_count: int
    middle: Floats | None

    def compute_df(self, contrasts: Floats) -> Floats:
        size = max(len(self.factors) ** 2, self.factors.size, self.diagonal.size)
        chunks = split_range(len(contrasts), max(_CHUNK_VALUES // size, 1))
        with numerical_context():
            normalized = contrasts / np.sqrt(np.vecdot(contrasts @ self.mean, contrasts))[:, None]
            return 2 / np.concatenate(map_parallel(lambda rows: self._compute_variance(normalized[rows, None]), chunks))

    def compute_joint_correction(self, contrasts: Floats) -> tuple[float, float]:
        q = len(contrasts)
        with numerical_context():
            values, vectors = np.linalg.eigh(contrasts @ self.mean @ contrasts.T)
            standardized = (vectors / np.sqrt(values)).T @ contrasts
            wishart_df = float(q * (q + 1) / self._compute_variance(standardized[None])[0])
        if not wishart_df > q - 1:
            raise EstimationError(
                f"Under 'cr2' the clusters are too few or too unequal to test {q} restrictions.", "Test fewer at once."
            )
        return (wishart_df - q + 1) / wishart_df, wishart_df - q + 1

    def compute_second_moments(self) -> Floats:
        """Return the (q², q²) sum of vec(P) vec(P)' over all pairs of clusters, which determines every df."""
        size = len(self.mean) ** 2
        diagonal, excess = self.diagonal.reshape(-1, size), self.excess.reshape(-1, size)
        moments = diagonal.T @ diagonal - excess.T @ excess
        right_factors = (self.factors if self.middle is None else self.factors @ self.middle).mT
        for index, factor in enumerate(self.factors):
            pairs = (factor @ right_factors).reshape(-1, size)
            pairs[index] *= index >= self.high_leverage_count
            moments += pairs.T @ pairs
        return moments

    def _compute_variance(self, contrasts: Floats) -> Floats:
        """Return the summed variance (c,) of the estimated covariance's entries, for `contrasts` (c, q, k)."""
        (c, q, _), (count, _, m) = contrasts.shape, self.factors.shape
        stacked = contrasts[:, None]
        total = _sum_trace_terms(stacked @ self.diagonal @ stacked.mT)
        total -= _sum_trace_terms(stacked @ self.excess @ stacked.mT)
        factors = (stacked @ self.factors).reshape(c, count * q, m)
        right_factors = (factors if self.middle is None else factors @ self.middle).mT.copy()
        for part in split_range(count, max(_CHUNK_VALUES // (count * q * q), 1)):
            rows = factors[:, part.start * q : part.stop * q]
            pairs = (rows @ right_factors).reshape(c, rows.shape[1] // q, q, count, q).swapaxes(2, 3)
            indices = np.arange(part.start, min(part.stop, self.high_leverage_count))
            pairs[:, indices - part.start, indices] = 0
            total += _sum_trace_terms(pairs).sum(axis=1)
        return total


def _sum_trace_terms(stack: Floats) -> Floats:
    traces = np.einsum("...ii->...", stack)
    return np.einsum("...gij,...gji->...", stack, stack) + np.vecdot(traces, traces)


def _build_products(
    batches: Sequence[AdjustedClusters], middle: Floats | None, directions: Floats | None
) -> PairwiseProducts:
    def condense_batch(batch: AdjustedClusters) -> tuple[Floats, ...]:
        adjusted, identified = batch.adjusted, batch.identified
        if directions is not None:
            adjusted, identified = adjusted @ directions.T, identified @ directions.T
        diagonal, factors = identified.mT.copy() @ identified, batch.span.compute_cross_products(adjusted)
        low_leverage = factors[~batch.is_high_leverage]
        excess = low_leverage @ (low_leverage.mT.copy() if middle is None else middle @ low_leverage.mT)
        return (
            diagonal.sum(axis=0),
            factors[batch.is_high_leverage],
            *map(condense_stack, (diagonal, excess, low_leverage)),
        )

    means, high_leverage, *stacks = zip(*map_parallel(condense_batch, batches))
    diagonal, excess, low_leverage = (condense_stack(np.concatenate(stack)) for stack in stacks)
    factors = np.concatenate([*high_leverage, low_leverage])
    return PairwiseProducts(np.sum(means, axis=0), diagonal, excess, factors, sum(map(len, high_leverage)), middle)


@dataclass(frozen=True, eq=False)
class _LazyPairwiseProducts:
    """Computes P for each request, in a model too wide to hold it for all directions."""

    batches: Sequence[AdjustedClusters]
    middle: Floats | None

    def compute_df(self, contrasts: Floats) -> Floats:
        def compute_contrast_df(i: int) -> float:
            return _build_products(self.batches, self.middle, contrasts[i : i + 1]).compute_df(np.ones((1, 1)))[0]

        with numerical_context():
            return np.array(map_parallel(compute_contrast_df, range(len(contrasts))))

    def compute_joint_correction(self, contrasts: Floats) -> tuple[float, float]:
        q, m, count = len(contrasts), self.batches[0].span.width, sum(len(batch.adjusted) for batch in self.batches)
        depth = min(count, m * q)
        if count * m * q > limits.MAX_CR2_VALUES or depth * m * q * (count + depth * q) > limits.MAX_CR2_JOINT_FLOPS:
            raise EstimationError(
                f"Under 'cr2' a joint test of {q:,} restrictions with {count:,} clusters would exceed the limit of "
                f"{limits.MAX_CR2_JOINT_FLOPS:.0e} operations.",
                t"Test fewer at once, or use {Argument('vcov', 'cr3')}.",
            )
        with numerical_context():
            return _build_products(self.batches, self.middle, contrasts).compute_joint_correction(np.eye(q))


def condense_products(correction: SmallSampleCorrection, max_values: int) -> PairwiseProducts | None:
    """Return P for all directions, or None if its second moments take over `max_values` values, or too long."""
    if not isinstance(correction, _LazyPairwiseProducts):
        return correction if isinstance(correction, PairwiseProducts) else None
    batches = correction.batches
    k, m, count = batches[0].adjusted.shape[-1], batches[0].span.width, sum(len(batch.adjusted) for batch in batches)
    depth = min(count, m * k)
    flop_count = (count * depth + depth**2 * k) * m * k + (count + depth**2) * k**4
    if k**4 > max_values or count * m * k > limits.MAX_CR2_VALUES or flop_count > limits.MAX_CR2_JOINT_FLOPS:
        return None
    return _build_products(batches, correction.middle, None)


def build_satterthwaite_correction(batches: Sequence[AdjustedClusters], middle: Floats | None) -> SmallSampleCorrection:
    """Return the degrees of freedom of CR2. `middle` is C, or None for the identity."""
    entries = batches[0].span.width * batches[0].adjusted.shape[-1]
    if entries > _MAX_PRECOMPUTED_ENTRIES:
        return _LazyPairwiseProducts(batches, middle)
    return _build_products(batches, middle, None)
