"""The joint covariance of estimates from several models on one table, from their stacked scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
import polars as pl
from scipy import sparse
from scipy.linalg import block_diag

from paribus.arrays import Floats
from paribus.covariance.covariance import Covariance
from paribus.covariance.sandwich import iter_cluster_intersections, sum_scores_by_level
from paribus.covariance.score_model import ResidualBlock, ResidualOperator, ScoreModel
from paribus.data.sources.table import Chunk
from paribus.design.sample.levels import factorize_values
from paribus.design.sample.passes import InMemoryRows, StreamedRows, map_blocks
from paribus.design.sample.row_filter import RowFilter
from paribus.design.sample.row_view import RowView
from paribus.design.sample.shared_passes import map_sharing_passes, reduce_stream
from paribus.formula.expansion import Key
from paribus.numerics.factorization import cross_factorizations
from paribus.numerics.matrix import compute_gram

_MAX_BLOCK_VALUES = 2**22
# Scores are multiplied as a sparse matrix if under one in this many is nonzero.
_MIN_SPARSITY = 20

# The indices of some rows or clusters, and a model's (r, count) scores on them.
type _Scores = tuple[np.ndarray, Floats]


@dataclass(frozen=True, eq=False, slots=True)
class StackedModel:
    """One model's part of a joint covariance.

    Attributes
    ----------
    covariance : Covariance
        The model's own hc1 or cr1 covariance.
    directions : (r, k)
        Orthonormal contrasts, in the model's orthonormal coordinates.
    """

    model: ScoreModel
    covariance: Covariance
    directions: Floats

    @property
    def scale(self) -> float:
        """The unit of its stacked coordinates, which makes them comparable whatever the outcomes' units are."""
        return self.covariance.error_variance**0.5

    def project(self, matrix: Floats | None) -> Floats:
        directions = self.directions
        return np.zeros((len(directions),) * 2) if matrix is None else directions @ matrix @ directions.T


@dataclass(frozen=True, eq=False, slots=True)
class SmallestDf:
    """The smallest degrees of freedom that any model has for its part of a contrast."""

    parts: tuple[StackedModel, ...]

    def compute_df(self, contrasts: Floats) -> Floats:
        df = np.full(len(contrasts), np.inf)
        for part, columns in zip(self.parts, _list_slices(self.parts)):
            if len(rows := np.flatnonzero(contrasts[:, columns].any(axis=1))):
                part_df = part.covariance.compute_degrees_of_freedom(contrasts[rows, columns] @ part.directions)
                df[rows] = np.minimum(df[rows], part_df)
        return df

    def compute_joint_correction(self, contrasts: Floats) -> tuple[float, float]:
        return 1.0, float(self.compute_df(contrasts).min())


def compute_stacked_covariance(parts: Sequence[StackedModel]) -> Covariance:
    """Return the covariance of each part's directions, in turn, each in units of the part's scale."""
    specification = parts[0].covariance.specification
    widths = [len(part.directions) for part in parts]
    factors = np.repeat([part.covariance.small_sample_factor**0.5 / part.scale for part in parts], widths)
    group_counts: dict[str, int] = {}
    one_way: list[Floats] = []
    if specification.clusters:
        meat = np.zeros((len(factors), len(factors)))
        for key, sign in iter_cluster_intersections(specification.clusters):
            gram, cluster_count = _sum_by_cluster(parts, key)
            meat += sign * gram
            if len(one_way) < len(specification.clusters):
                group_counts[":".join(node.label for node in key)] = cluster_count
                one_way.append(gram * np.outer(factors, factors))
    else:
        meat = _sum_by_row(parts)
    # What one row or one cluster determines in its own model stays undetermined across models.
    cluster_grams = [part.covariance.single_cluster_grams for part in parts]
    determined = (
        part.project(part.covariance.unit_leverage_gram) + sum(part.project(matrix) for _, matrix in grams)
        for part, grams in zip(parts, cluster_grams)
    )
    return Covariance(
        specification,
        parts[0].covariance.label,
        meat * np.outer(factors, factors),
        min(part.covariance.df for part in parts),
        1.0,
        group_counts,
        block_diag(*determined),
        tuple(dict.fromkeys(note for part in parts for note in part.covariance.notes))[:1],
        SmallestDf(tuple(parts)),
        fallbacks=tuple(one_way) if len(one_way) > 1 else (),
    )


def _list_slices(parts: Sequence[StackedModel]) -> list[slice]:
    return [slice(*bounds) for bounds in pairwise([0, *accumulate(len(part.directions) for part in parts)])]


def _sum_by_cluster(parts: Sequence[StackedModel], key: Key) -> tuple[Floats, int]:
    """Return the Gram matrix of the clusters' scores, and their number. Clusters are matched by their values."""
    is_streamed = not parts[0].model.sample.in_memory

    def sum_scores(part: StackedModel) -> tuple[list[pl.Series], Floats]:
        grouping = part.model.sample.get_cell_table(key).get_groups(key)[0]
        return grouping.get_level_values(), part.directions @ sum_scores_by_level(part.model, grouping)[0].T

    levels, scores = zip(*map_sharing_passes(sum_scores, parts, is_streamed))
    clusters, *others = (factorize_values(pl.concat(values))[1] for values in zip(*levels))
    for other in others:
        clusters = cross_factorizations(clusters, other)
    codes = np.split(clusters.codes, list(accumulate(table.shape[1] for table in scores))[:-1])
    return _compute_stacked_gram(list(zip(codes, scores)), clusters.level_count), clusters.level_count


def _sum_by_row(parts: Sequence[StackedModel]) -> Floats:
    """Return the Gram matrix of the rows' scores. Rows are matched by their position in the input."""
    row_sources = [part.model.sample.row_source for part in parts]
    operators = [(part.model.operator, part.model.operator.basis @ part.directions.T) for part in parts]
    for part in parts:
        part.model.sample.check_unmodified()
    if streamed := [source for source in row_sources if isinstance(source, StreamedRows)]:
        prepare = partial(_filter_chunk, [source.row_filter for source in streamed])
        return reduce_stream(streamed[0].stream, prepare, partial(_add_chunk_gram, operators), np.asarray)
    return _add_chunk_gram(operators, None, [source.rows for source in row_sources if isinstance(source, InMemoryRows)])


def _filter_chunk(filters: Sequence[RowFilter], chunk: Chunk) -> list[RowView]:
    views = {row_filter: row_filter(chunk)[0] for row_filter in dict.fromkeys(filters)}
    return [views[row_filter] for row_filter in filters]


def _add_chunk_gram(
    operators: Sequence[tuple[ResidualOperator, Floats]], total: Floats | None, views: Sequence[RowView]
) -> Floats:
    length, width = views[0].chunk.length, sum(basis.shape[1] for _, basis in operators)
    value_count = sum(len(rows) * basis.shape[1] for rows, (_, basis) in zip(views, operators))
    step = max(_MAX_BLOCK_VALUES * length // max(value_count, 1), 1)
    starts = np.arange(0, length + step, step)
    boundaries = [np.searchsorted(rows.to_indices(), starts).tolist() for rows in views]
    total = np.zeros((width, width)) if total is None else total
    for i, start in enumerate(starts[:-1].tolist()):
        scores = []
        for (operator, basis), rows, bounds in zip(operators, views, boundaries):
            rows = rows.slice(bounds[i], bounds[i + 1])
            blocks = map_blocks(partial(_compute_row_scores, operator, basis), operator.design.block_width, rows)
            scores.append((rows.to_indices() - start, np.hstack(blocks)))
        total += _compute_stacked_gram(scores, min(step, length - start))
    return total


def _compute_row_scores(operator: ResidualOperator, basis: Floats, rows: RowView) -> Floats:
    if not len(rows):
        return np.zeros((basis.shape[1], 0))
    block = ResidualBlock(operator, rows)
    scores = block.matrix.multiply(basis) * block.compute_weighted_residuals()
    return scores if block.counts is None else scores / np.sqrt(block.counts)


def _compute_stacked_gram(scores: Sequence[_Scores], length: int) -> Floats:
    """Return the Gram matrix of the stacked scores, which are zero on the others of `length` rows or clusters."""
    width = sum(len(values) for _, values in scores)
    rows = [(indices, row) for indices, values in scores for row in values]
    if _MIN_SPARSITY * sum(values.size for _, values in scores) < width * length:
        indices, values = map(np.concatenate, zip(*rows))
        matrix = sparse.csr_array((values, indices, [0, *accumulate(len(row) for _, row in rows)]), (width, length))
        return (matrix @ matrix.T).toarray()
    stacked = np.zeros((width, length))
    for target, (indices, row) in zip(stacked, rows):
        target[indices] = row
    return compute_gram(stacked)
