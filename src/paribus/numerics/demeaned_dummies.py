"""Sparse dummies with absorbed effects projected out, without writing out their columns.

The demeaned matrix is (X - F M) C. The *expanded* matrix X holds the design's K dummies, the dummies of the small
effects, and the dense columns, which are already demeaned. F holds the dummies of the largest effect, whose levels are
called groups, and M holds the sparse group means of the dummies of X. C subtracts the small effects.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, diags_array

from paribus.arrays import Codes, Floats, Mask
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.factorization import split_range
from paribus.numerics.matrix import BlockMatrix, SparseDummies
from paribus.numerics.sparse_sums import (
    MAX_SLICE_VALUES,
    add_cross_products,
    build_indicator_rows,
    compute_bilinear_forms,
    sum_rows_by_level,
    to_sparse_rows,
)


@dataclass(frozen=True, eq=False)
class DummyProjection:
    """The projection of K dummies on the absorbed effects.

    Attributes
    ----------
    small_effects : dict
        Maps the index of each effect whose dummies are in X to its rows of `coefficients`.
    coefficients : (L, K)
        The small effects on the dummies.
    group_effect : int or None
        The index of the effect F, or None if every effect is small.
    means : (groups, K + L)
        M. Without F it has one row of zeros.
    absorbed : (K,)
        The dummies that the effects span.
    is_accurate : bool
        False if a dummy is nearly absorbed, so that sums over X lose digits and the columns must be written out.
    """

    small_effects: dict[int, slice]
    coefficients: Floats
    group_effect: int | None
    means: csr_array
    absorbed: Mask
    is_accurate: bool = True

    @classmethod
    def without_effects(cls, width: int) -> DummyProjection:
        return cls({}, np.zeros((0, width)), None, csr_array((1, width)), np.zeros(width, bool))

    def expand(self, combinations: Floats) -> Floats:
        """Return C @ `combinations`: the same combinations in terms of the columns of X - F M."""
        dummies, dense = np.split(combinations, [len(self.absorbed)])
        return np.concatenate([dummies, -self.coefficients @ dummies, dense])

    def contract_gram(self, gram: Floats) -> Floats:
        """Return C' `gram` C, with exact zeros for the absorbed dummies."""
        for _ in range(2):
            dummies, effects, dense = np.split(gram, [len(self.absorbed), self.means.shape[1]])
            gram = np.vstack([dummies - self.coefficients.T @ effects, dense])
            gram[: len(self.absorbed)][self.absorbed] = 0
            gram = gram.T
        return (gram + gram.T) / 2

    def get_means(self, width: int) -> csr_array:
        """Return M, with columns of zeros up to `width`."""
        return csr_array((self.means.data, self.means.indices, self.means.indptr), (self.means.shape[0], width))

    def compute_effects(self, effect: int, combination: Floats) -> Floats:
        """Return the (levels,) values of the effect with index `effect` on a (K,) `combination` of the dummies."""
        if effect == self.group_effect:
            return self.means @ self.expand(combination)
        return self.coefficients[self.small_effects[effect]] @ combination

    def compute_gram(self, sums: Accumulator) -> Floats:
        """Return Z'WZ for the demeaned matrix Z, from the `sums` of `DemeanedMatrix.add_gram_sums`."""
        gram = sums["gram"]
        if self.group_effect is not None:
            means, correction = self.get_means(len(gram)), np.zeros_like(gram)
            halves = diags_array(sums["group weights"][:, 0] / 2) @ means
            add_cross_products(correction, means, sums["group sums"].compute_total() - halves)
            gram = gram - correction - correction.T
        return self.contract_gram(gram)

    def compute_cluster_gram(self, sums: Accumulator) -> Floats:
        """Return S'S for the clusters' sums S of the demeaned rows, from the `sums` of `add_cluster_sums`."""
        table = sums["cluster sums"].compute_total()
        gram = np.zeros((table.shape[1],) * 2)
        if self.group_effect is None:
            add_cross_products(gram, table, table)
            return self.contract_gram(gram)
        weights, means = sums["cluster weights"].compute_total(), self.get_means(len(gram))
        entries_per_cluster = min(weights.nnz * means.nnz / (means.shape[0] * table.shape[0]), len(gram))
        for clusters in split_range(table.shape[0], max(int(MAX_SLICE_VALUES / (1 + entries_per_cluster)), 1)):
            demeaned = table[clusters] - weights[clusters] @ means
            add_cross_products(gram, demeaned, demeaned)
        return self.contract_gram(gram)


@dataclass(frozen=True, eq=False)
class EffectTable:
    """One effect's (levels, width) table: implicit for the dummies, and the array `dense` for the other columns."""

    projection: DummyProjection
    effect: int
    dense: Floats

    def __matmul__(self, combination: Floats) -> Floats:
        dummies, dense = np.split(combination, [len(self.projection.absorbed)])
        return self.projection.compute_effects(self.effect, dummies) + self.dense @ dense


class QuadraticForm:
    """Evaluates z' `bread` z for the demeaned rows z of matrices that have `projection`."""

    def __init__(self, projection: DummyProjection, bread: Floats) -> None:
        self._bread = np.ascontiguousarray(projection.expand(projection.expand(bread).T))
        self._means = means = projection.get_means(len(self._bread))
        self._group_norms = compute_bilinear_forms(means, self._bread, means, np.arange(means.shape[0], dtype=np.int32))

    def evaluate(self, matrix: DemeanedMatrix) -> Floats:
        rows, groups = matrix.expanded_rows, matrix.groups
        norms = compute_bilinear_forms(rows, self._bread, rows, np.arange(len(groups), dtype=np.int32))
        return norms - 2 * compute_bilinear_forms(rows, self._bread, self._means, groups) + self._group_norms[groups]


class DemeanedMatrix(BlockMatrix):
    """A block (X - F M) C that is not written out unless `dense` is read. `groups` (n,) holds the codes of F."""

    dummies = ()

    def __init__(self, expanded: BlockMatrix, groups: Codes, projection: DummyProjection) -> None:
        self.expanded, self.groups, self.projection = expanded, groups, projection

    @classmethod
    def from_codes(cls, matrix: BlockMatrix, codes: Sequence[Codes], projection: DummyProjection) -> DemeanedMatrix:
        """Demean the dummies of `matrix`, given the rows' `codes` for each effect."""
        effects = (SparseDummies(rows.stop - rows.start, codes[i]) for i, rows in projection.small_effects.items())
        group_effect = projection.group_effect
        groups = np.zeros(matrix.dense.shape[1], np.int32) if group_effect is None else codes[group_effect]
        return cls(BlockMatrix(matrix.dense, (*matrix.dummies, *effects)), groups, projection)

    @property
    def width(self) -> int:
        return len(self.projection.absorbed) + len(self.expanded.dense)

    @cached_property
    def expanded_rows(self) -> csr_array:
        """X, with shape (n, L + width)."""
        return to_sparse_rows(self.expanded)

    @cached_property
    def dense(self) -> Floats:  # type: ignore[override]
        coefficients, rows = self.projection.coefficients, self.subtract_means()
        effect_count, dummy_count = coefficients.shape
        dense = np.empty((self.width, len(self.groups)))
        dense[:dummy_count], dense[dummy_count:] = rows[:, :dummy_count].toarray().T, self.expanded.dense
        if effect_count:
            dense[:dummy_count] -= (rows[:, dummy_count : dummy_count + effect_count] @ coefficients).T
        return dense

    def subtract_means(self) -> csr_array:
        """Return X - F M."""
        return self.expanded_rows - self.projection.get_means(self.expanded.width)[self.groups]

    def multiply(self, weights: Floats) -> Floats:
        weights, means, groups = self.projection.expand(weights), self.projection.means, self.groups
        if 8 * len(groups) < means.shape[0] * weights[0].size:
            means, groups = self._select_groups()
        return self.expanded.multiply(weights) - (means @ weights[: means.shape[1]]).take(groups, axis=0).T

    def extend(self, combinations: Floats | None) -> DemeanedMatrix:
        if combinations is None:
            return self
        dense = np.vstack([self.expanded.dense, self.multiply(combinations)])
        return DemeanedMatrix(BlockMatrix(dense, self.expanded.dummies), self.groups, self.projection)

    def take(self, rows: np.ndarray) -> DemeanedMatrix:
        return DemeanedMatrix(self.expanded.take(rows), self.groups[rows], self.projection)

    def compute_squared_norms(self, basis: Floats, bread: Floats | None) -> Floats:
        if bread is None or not self.projection.is_accurate:
            return super().compute_squared_norms(basis, None)
        means, groups = self._select_groups()
        projection = replace(self.projection, means=means)
        return QuadraticForm(projection, bread).evaluate(DemeanedMatrix(self.expanded, groups, projection))

    def add_gram_sums(self, sums: Accumulator, weights: Floats | None) -> None:
        """Add X'WX, F'WX and the diagonal of F'WF to `sums`."""
        sums.add_gram("gram", self.expanded, weights)
        if self.projection.group_effect is not None:
            groups, group_count = self.groups, self.projection.means.shape[0]
            sums.add("group sums", sum_rows_by_level(self.expanded_rows, groups, group_count, weights))
            sums.add_by_level("group weights", groups, group_count, BlockMatrix(np.ones((1, len(groups)))), weights)

    def add_cluster_sums(self, sums: Accumulator, codes: Codes, cluster_count: int, weights: Floats) -> None:
        """Add each cluster's weighted sums of the rows of X and of F to `sums`."""
        sums.add("cluster sums", sum_rows_by_level(self.expanded_rows, codes, cluster_count, weights))
        if self.projection.group_effect is not None:
            indicators = build_indicator_rows(self.groups, self.projection.means.shape[0])
            sums.add("cluster weights", sum_rows_by_level(indicators, codes, cluster_count, weights))

    def _select_groups(self) -> tuple[csr_array, Codes]:
        """Return the means of the groups that occur in this block, and each row's index in them."""
        levels, indices = np.unique(self.groups, return_inverse=True)
        return self.projection.means[levels], indices.astype(np.int32)
