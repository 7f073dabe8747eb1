"""Sums from one pass that give the meat of the sandwich for every least squares model on a set of columns.

A model's residual is a combination c of the columns z, so its score for column i is the sum over j of c[j] w z[i] z[j].
That is linear in the products of pairs of columns. The Gram matrix of those products, summed by cluster, therefore
gives each model's meat without another pass.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from paribus.arrays import Floats, Integers
from paribus.covariance.cluster_shares import MAX_SHARE
from paribus.covariance.score_model import ScoreModel
from paribus.covariance.scores import MIN_CANDIDATE_LEVERAGE
from paribus.design.matrix.design import Design
from paribus.design.sample.levels import Grouping
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.formula.expansion import Key
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.matrix import ScoreTargets, compute_table_gram
from paribus.numerics.tiles import TiledMatrix

_MAX_TABLE_VALUES = 2**25
# Passes over fewer values take less time than loading the kernel.
_MIN_SAVED_VALUES = 2_000_000
# A variance that is a smaller share of its addends would keep fewer than ten digits.
_MIN_RETAINED_SHARE = 1e-6
# The number of multiplications in a matrix product that cost as much as one value of a pass.
_FLOPS_PER_VALUE = 16


@dataclass(frozen=True, eq=False, slots=True)
class ScoreMoments:
    """The moments of p products of pairs of a design's columns.

    Attributes
    ----------
    pair_indices : (width, width)
        The index of each pair among the products, or -1.
    grams, tables : mapping
        By the key of each clustering, or None for single rows: the (p, p) Gram matrix, and the (G, p) sums.
    column_norms : (width,)
    row_bound, cluster_bounds : float, mapping
        The largest sum of squares of the normalized regressors in one row, and in one cluster.
    """

    pair_indices: Integers
    grams: Mapping[Key | None, Floats]
    tables: Mapping[Key, Floats]
    column_norms: Floats
    row_bound: float
    cluster_bounds: Mapping[Key, float]

    def select(self, columns: Integers) -> ScoreMoments:
        """Return the moments for a model whose design has `columns`."""
        pair_indices = self.pair_indices.take(columns, 0).take(columns, 1)
        return replace(self, pair_indices=pair_indices, column_norms=self.column_norms[columns])

    def compute_meats(
        self, model: ScoreModel, groupings: Sequence[Grouping | None], traced: Sequence[Grouping]
    ) -> tuple[list[Floats], Accumulator, None] | None:
        """Return what `sandwich.compute_meats` does, or None if that needs a pass over the model's own residuals.

        It does if the columns are ill-conditioned, a row may have leverage one, or the sums cancel.
        """
        basis, combination = model.operator.basis, model.operator.residual_combination
        is_traceable = all(grouping.key in self.tables for grouping in traced)
        if model.operator.extension is not None or not basis.size or not is_traceable:
            return None
        leverage_ratio = np.linalg.norm(basis * self.column_norms[:, None], 2) ** 2
        if not self.row_bound * leverage_ratio <= (MIN_CANDIDATE_LEVERAGE if model.design.projections else 0.5):
            return None
        keys = [grouping.key if grouping else None for grouping in groupings]
        regressors = np.flatnonzero(basis.any(axis=1))
        loadings = np.zeros((len(self.grams[keys[0]]), len(basis)))
        loadings[self.pair_indices[regressors], regressors[:, None]] = combination
        meats = [loadings.T @ self.grams[key] @ loadings for key in keys]
        for key, meat in zip(keys, meats):
            magnitudes = np.sqrt(self.grams[key].diagonal()) @ np.abs(loadings) @ np.abs(basis)
            if not np.linalg.eigvalsh(basis.T @ meat @ basis)[0] > _MIN_RETAINED_SHARE * magnitudes.max() ** 2:
                return None
        sums = Accumulator()
        for grouping in traced:
            traces = np.array([self.cluster_bounds[grouping.key] * leverage_ratio])
            if traces[0] > MAX_SHARE:  # Otherwise the bound already shows that no cluster has a large share.
                traces = self._compute_traces(self.tables[grouping.key], regressors, basis[regressors])
            sums.add(("traces", grouping.name), traces[:, None])
        return meats, sums, None

    def _compute_traces(self, table: Floats, regressors: Integers, basis: Floats) -> Floats:
        """Return each cluster's trace of Q'WQ, or a single bound if that shows that no cluster has a large share."""
        pairs = self.pair_indices[np.ix_(regressors, regressors)]
        traces = table @ np.bincount(pairs.ravel(), (basis @ basis.T).ravel(), table.shape[1])
        blocks = basis.T @ table[traces > MAX_SHARE][:, pairs] @ basis
        return np.array([MAX_SHARE]) if np.square(blocks).sum(axis=(1, 2)).max(initial=0) <= MAX_SHARE**2 else traces


def compute_score_moments(
    sample: Sample,
    design: Design,
    column_norms: Floats,
    models: Sequence[tuple[Integers, Integers]],
    groupings: Sequence[Grouping | None],
    by_copy: bool,
) -> ScoreMoments | None:
    """Make one pass, or return None if a pass for each model costs less.

    Parameters
    ----------
    column_norms : (width,)
        Of the demeaned columns.
    models : sequence
        For each model, the indices in `design` of its regressors or instruments, and of all its columns.
    groupings, by_copy
        As in `ScoreVisitor`.
    """
    is_needed = np.zeros((design.width, design.width), bool)
    for regressors, columns in models:
        is_needed[np.ix_(regressors, columns)] = True
    pairs = np.argwhere(np.triu(is_needed | is_needed.T))
    row_count, count = sample.statistics.row_count, len(pairs)
    level_counts = [row_count if grouping is None else grouping.level_count for grouping in groupings]
    table_size = count * sum(grouping.level_count for grouping in groupings if grouping)
    cost = count + count**2 * sum(level_counts) / (_FLOPS_PER_VALUE * row_count)
    is_too_large = max(table_size, count**2) > _MAX_TABLE_VALUES
    separate_cost = sum(len(columns) + 2 for _, columns in models)
    is_too_small = not design.is_tiled and row_count * separate_cost < _MIN_SAVED_VALUES
    if is_too_large or is_too_small or not count or cost > 2 * separate_cost:
        return None
    pair_indices = np.full(is_needed.shape, -1)
    pair_indices[pairs[:, 0], pairs[:, 1]] = pair_indices[pairs[:, 1], pairs[:, 0]] = np.arange(count)
    squared_norms = np.where(column_norms > 0, column_norms**2, np.inf)
    normalization = (pairs[:, 0] == pairs[:, 1]) / squared_norms[pairs[:, 0]]
    visit = partial(_add_products, design, pairs, normalization, groupings, by_copy)
    sums = sample.reduce_blocks(visit, design.width, (table_size + count**2) * design.width // count, design.is_tiled)
    tables = {grouping.key: sums[i] for i, grouping in enumerate(groupings) if grouping}
    grams: dict[Key | None, Floats] = {key: compute_table_gram(table) for key, table in tables.items()}
    if None in groupings:
        grams[None] = sums[groupings.index(None)]
    cluster_bounds = {key: float((table @ normalization).max()) for key, table in tables.items()}
    return ScoreMoments(pair_indices, grams, tables, column_norms, max(sums["row bounds"]), cluster_bounds)


def _add_products(
    design: Design,
    pairs: Integers,
    normalization: Floats,
    groupings: Sequence[Grouping | None],
    by_copy: bool,
    rows: RowView,
    sums: Accumulator,
) -> None:
    matrix, weights = design.build_weighted_matrix(rows)
    matrix = matrix if isinstance(matrix, TiledMatrix) else TiledMatrix.from_dense(matrix.dense)
    tables = [
        sums.get_level_table(index, rows.get_codes(grouping), grouping.level_count, len(pairs))
        for index, grouping in enumerate(groupings)
        if grouping
    ]
    meat = sums.get_array(groupings.index(None), len(pairs), len(pairs)) if None in groupings else None
    targets = ScoreTargets(meat, design.weighting.get_counts(rows) if by_copy else None, tables)
    sums.add("row bounds", [matrix.add_product_moments(weights, pairs, normalization, targets)])
