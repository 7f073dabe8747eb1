"""Each cluster's share c'A c of a unit contrast's classical variance, where A is Q'WQ on the cluster's rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpstrf

from paribus.arrays import Codes, Floats, Integers
from paribus.covariance.score_model import ResidualBlock, ScoreModel
from paribus.design.sample.levels import Grouping
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.factorization import split_range
from paribus.numerics.group_grams import add_group_grams
from paribus.numerics.matrix import BlockMatrix
lazy from paribus.numerics.demeaned_dummies import DemeanedMatrix
lazy from paribus.numerics.sparse_sums import to_sparse_rows

MIN_EFFECTIVE_CLUSTERS = 10
# If no cluster's share exceeds this, there are at least MIN_EFFECTIVE_CLUSTERS effective clusters.
MAX_SHARE = 1 / MIN_EFFECTIVE_CLUSTERS
_MAX_VALUES = 2**23
_MAX_CLUSTERS = 4096
# Demeaned dummies are treated as sparse if a group has under one in this many of the columns.
_MIN_SPARSITY = 16


@dataclass(frozen=True, eq=False)
class ClusterShares:
    """The eigendecomposition of A for the clusters with the largest traces, up to the size limits.

    Attributes
    ----------
    codes : (h,)
        The stored clusters.
    starts : (h,)
        The index of each cluster's first row in `eigenvectors`.
    eigenvectors : (r, k)
        Each is scaled by the square root of its eigenvalue.
    dispersion : float
        The sum of squares of the remaining clusters' shares of their total trace.
    """

    grouping: Grouping
    codes: Integers
    starts: Integers
    eigenvectors: Floats
    dispersion: float

    @property
    def name(self) -> str:
        return self.grouping.name

    def compute_shares(self, contrasts: Floats) -> Floats:
        """Return the shares (m, h) of `contrasts` (m, k), which are zero for a zero contrast."""
        norms = np.vecdot(contrasts, contrasts)[:, None]
        variances = np.add.reduceat(np.square(contrasts @ self.eigenvectors.T), self.starts, axis=1)
        return variances / np.where(norms, norms, 1)

    def count_effective(self, contrasts: Floats) -> Floats:
        """Return the effective number of clusters (m,): the inverse of the sum of squared shares."""
        squares = np.zeros(len(contrasts))
        for batch in split_range(len(contrasts), max(2**18 // len(self.eigenvectors), 64)):
            shares = self.compute_shares(contrasts[batch])
            squares[batch] = np.vecdot(shares, shares) + self.dispersion * (1 - shares.sum(axis=1)) ** 2
        return np.divide(1, squares, out=np.full(len(squares), np.inf), where=contrasts.any(axis=1) & (squares > 0))

    def describe_largest_cluster(self, contrast: Floats) -> str:
        """Return the label of the cluster with the largest share of `contrast` (k,)."""
        code = int(self.codes[self.compute_shares(contrast[None]).argmax()])
        return f"{self.grouping.name} = {', '.join(str(values[code]) for values in self.grouping.get_level_values())}"


@dataclass(frozen=True, eq=False)
class EffectiveDf:
    """G* - 1 degrees of freedom, and at least 1, where G* < MIN_EFFECTIVE_CLUSTERS. Otherwise G - 1."""

    shares: ClusterShares

    def compute_df(self, contrasts: Floats) -> Floats:
        return compute_effective_df(self.shares.count_effective(contrasts), self.shares.grouping.level_count - 1)

    def compute_joint_correction(self, contrasts: Floats) -> tuple[float, float]:
        return 1.0, float(self.compute_df(contrasts).min())


def compute_effective_df(effective_counts: Floats, usual_df: float) -> Floats:
    is_small = effective_counts < MIN_EFFECTIVE_CLUSTERS - 1e-9
    return np.where(is_small, np.maximum(effective_counts - 1, 1), usual_df)


def compute_cluster_shares(model: ScoreModel, grouping: Grouping, traces: Floats) -> ClusterShares | None:
    """Return None if no contrast has a share over MAX_SHARE, without a pass if the `traces` (G,) of A imply it."""
    if not traces.max() > MAX_SHARE:
        return None
    basis, is_sparse = model.operator.basis, bool(model.design.sparse_width)
    if projection := model.design.dummy_projection:
        is_sparse = projection.is_accurate and _MIN_SPARSITY * projection.means.nnz < projection.means.shape[0] * len(
            basis
        )
        basis = projection.expand(basis) if is_sparse else basis
    width, k = basis.shape
    limit = _MAX_CLUSTERS if is_sparse else min(_MAX_CLUSTERS, max(_MAX_VALUES // width**2, 1))
    codes = np.argsort(-traces, kind="stable")[:limit]
    indices = np.full(grouping.level_count, -1, np.int32)
    indices[codes] = np.arange(len(codes))
    visit = partial(_add_grams, grouping, indices, len(codes), is_sparse)
    if is_sparse:
        grams = model.reduce_blocks(visit, len(codes) * width, block_width=model.design.sparse_block_width)["grams"]
        factors = _factor_sparse_grams(grams, basis)
        eigenvectors, sizes = np.vstack(factors), np.array([len(part) for part in factors])
    else:
        blocks = basis.T @ model.reduce_blocks(visit, len(codes) * width**2)["grams"] @ basis
        if np.square(blocks).sum(axis=(1, 2)).max() <= MAX_SHARE**2:
            return None
        values, vectors = np.linalg.eigh(blocks)
        eigenvectors, sizes = (vectors.mT * np.sqrt(values.clip(0))[..., None]).reshape(-1, k), np.full(len(codes), k)
    if np.vecdot(eigenvectors, eigenvectors).max() <= MAX_SHARE:
        return None
    codes = codes[: len(sizes)]
    others = np.delete(traces, codes)
    dispersion = float(others @ others / others.sum() ** 2) if others.sum() > 0 else 0.0
    return ClusterShares(grouping, codes, np.cumsum(sizes) - sizes, eigenvectors, dispersion)


def _add_grams(
    grouping: Grouping, indices: Codes, count: int, is_sparse: bool, block: ResidualBlock, sums: Accumulator
) -> None:
    """Z'WZ by cluster: sparse (count * width, width), or dense (count, width, width)."""
    codes, matrix, weights = indices.take(block.get_codes(grouping)), block.matrix, block.weights
    if count < grouping.level_count:
        rows = np.flatnonzero(codes >= 0)
        codes, matrix, weights = codes[rows], matrix.take(rows), None if weights is None else weights[rows]
    if is_sparse:
        sums.add("grams", _compute_sparse_grams(matrix, codes, count, weights))
        return
    add_group_grams(
        sums.get_array("grams", count, matrix.width, matrix.width), BlockMatrix(matrix.dense), codes, weights
    )


def _compute_sparse_grams(matrix: BlockMatrix, codes: Codes, count: int, weights: Floats | None) -> sparse.csr_array:
    rows = matrix.subtract_means() if isinstance(matrix, DemeanedMatrix) else to_sparse_rows(matrix)
    (row_count, width), entry_counts = rows.shape, np.diff(rows.indptr)
    values = rows.data if weights is None else rows.data * weights.repeat(entry_counts)
    by_cluster = rows.indices + codes.repeat(entry_counts) * width
    return sparse.csr_array((values, by_cluster, rows.indptr), (row_count, count * width)).T.tocsr() @ rows


def _factor_sparse_grams(grams: sparse.csr_array, basis: Floats) -> list[Floats]:
    """Return the scaled eigenvectors of successive clusters, until they hold _MAX_VALUES values."""
    width, k = basis.shape
    factors, size = [], 0
    for start in range(0, grams.shape[0], width):
        block = grams[start : start + width]
        nonzero = np.flatnonzero(block.diagonal() > 0)
        scaled_vectors = np.zeros((1, k))
        if len(nonzero):
            products = block[nonzero][:, nonzero].toarray()
            scale = np.sqrt(products.diagonal())
            factor, pivots, rank, _ = dpstrf(products / np.outer(scale, scale))
            scaled_vectors = np.triu(factor[:rank]) @ (basis[nonzero] * scale[:, None])[pivots - 1]
            scaled_vectors = np.linalg.eigh(scaled_vectors @ scaled_vectors.T)[1].T @ scaled_vectors
        factors.append(scaled_vectors)
        if (size := size + scaled_vectors.size) > _MAX_VALUES:
            break
    return factors
