"""Classical, heteroskedasticity-robust and clustered covariances."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, combinations

import numpy as np

from paribus.arrays import Floats
from paribus.covariance.cluster_shares import EffectiveDf, compute_cluster_shares
from paribus.covariance.covariance import Covariance
from paribus.covariance.score_model import ScoreModel
from paribus.covariance.scores import ScoreVisitor, accumulate_scores, transform_meat
from paribus.covariance.specification import CovarianceSpecification
from paribus.design.sample.cell_table import CellTable
from paribus.design.sample.levels import Grouping
from paribus.design.sample.sample import Sample
from paribus.errors import DataError
from paribus.formula.expansion import Key
from paribus.messages import Argument, Call, Message, Text
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.factorization import is_nested
from paribus.numerics.matrix import compute_table_gram
lazy from paribus.covariance.determined import find_determined
lazy from paribus.covariance.score_moments import ScoreMoments
lazy from paribus.covariance.sparse_scores import compute_sparse_meats

MIN_CLUSTER_COUNT = 30
FEW_CLUSTERS_WARNING = "so the standard errors may be too small."
# Sparse tables of scores are faster once a dense one has this many values per row of the data.
_MAX_TABLE_VALUES_PER_ROW = 16


def compute_classical_covariance(model: ScoreModel, specification: CovarianceSpecification) -> Covariance:
    matrix = np.eye(model.coefficient_count) * model.classical_variance
    return Covariance(specification, "classical (iid)", matrix, model.df_resid, model.classical_variance)


def compute_meats(
    model: ScoreModel,
    groupings: Sequence[Grouping | None],
    traced: Sequence[Grouping],
    accumulator_size: int,
    by_copy: bool = False,
    moments: ScoreMoments | None = None,
) -> tuple[list[Floats], Accumulator, Floats | None]:
    """Return the Gram matrix of each grouping's scores, the sums with the traces, and the unit-leverage Gram matrix.

    See `ScoreVisitor` for the parameters. `accumulator_size` is that of dense tables of scores.
    """
    if moments and (result := moments.compute_meats(model, groupings, traced)):
        return result
    design = model.design
    value_count = design.sparse_width * sum(grouping.level_count for grouping in groupings if grouping)
    is_large = value_count > _MAX_TABLE_VALUES_PER_ROW * model.sample.statistics.row_count
    if projection.is_accurate if (projection := design.dummy_projection) else is_large:
        return compute_sparse_meats(model, groupings, traced, by_copy)
    visit = ScoreVisitor(model, groupings, traced, by_copy)
    sums, unit_leverage_gram = accumulate_scores(model, visit, accumulator_size)
    meats = [sums[i] if grouping is None else compute_table_gram(sums[i]) for i, grouping in enumerate(groupings)]
    return meats, sums, unit_leverage_gram


def compute_robust_covariance(
    model: ScoreModel, specification: CovarianceSpecification, moments: ScoreMoments | None = None
) -> Covariance:
    (meat,), _, unit_leverage_gram = compute_meats(
        model, [None], (), model.design.width**2, by_copy=True, moments=moments
    )
    factor = model.sample.n / model.df_resid if specification.kind == "hc1" else 1
    label, matrix = f"robust ({specification.kind})", transform_meat(model, meat) * factor
    covariance = Covariance(specification, label, matrix, model.df_resid, model.dispersion, {}, unit_leverage_gram)
    return replace(covariance, small_sample_factor=factor)


def get_cluster_cells(
    model: ScoreModel, specification: CovarianceSpecification
) -> tuple[CellTable, dict[str, int], tuple[str, ...]]:
    """Return the cell table of the fixed effects and clusters, the cluster counts, and a note if there are few."""
    cells = _get_cell_table(model, specification.clusters)
    groupings = [cells.get_groups(key)[0] for key in specification.clusters]
    group_counts = {grouping.name: grouping.level_count for grouping in groupings}
    name, count = min(group_counts.items(), key=lambda item: item[1])
    if count < 2:
        raise DataError(
            f"Cannot cluster by {name!r}: all {model.sample.n:,} observations share one value.",
            t"Choose a column with several groups, or use {Argument('vcov', 'hc1')}.",
        )
    if count >= MIN_CLUSTER_COUNT:
        return cells, group_counts, ()
    warning = f"There are only {count} clusters of {name}, {FEW_CLUSTERS_WARNING}"
    return cells, group_counts, (Message(warning, suggest_cluster_methods(model, specification)),)


def _get_cell_table(model: ScoreModel, keys: tuple[Key, ...]) -> CellTable:
    return model.sample.get_cell_table((*model.sample.specification.effect_variables, *chain(*keys)))


def suggest_cluster_methods(model: ScoreModel, specification: CovarianceSpecification) -> Text:
    """Return advice for few clusters that names only methods which `model` supports."""
    if len(specification.clusters) > 1:
        return "Compare clustering by that column alone."
    if not model.has_leverage:
        return t"Compare {Call('bootstrap')} with {Argument('method', 'pairs')}."
    # Projections without absorbed effects remove group means, as in random effects. Resampling cannot split the groups.
    for projection in () if model.effect_solver else model.design.projections:
        keys = projection.grouping.key, specification.clusters[0]
        cells = _get_cell_table(model, keys)
        if not is_nested(*(cells.get_groups(key)[1] for key in keys)):
            return f"Compare clustering by {projection.grouping.name}."
    if specification.kind == "cr1" and not model.is_asymptotic:
        return t"Compare {Argument('vcov', 'cr2')} or {Call('wild_bootstrap')}."
    return t"Compare {Call('wild_bootstrap')}."


def format_cluster_label(specification: CovarianceSpecification, group_counts: dict[str, int]) -> str:
    groups = " and ".join(f"{name} ({count:,})" for name, count in group_counts.items())
    return f"clustered ({specification.kind}) by {groups}"


def find_nested_effects(model: ScoreModel, keys: tuple[Key, ...], cells: CellTable | None = None) -> list[int]:
    """Return the indices of the fixed effects that are nested in the groups of any of `keys`."""
    if not keys or model.effect_solver is None:
        return []
    cells = cells or _get_cell_table(model, keys)
    return [
        index
        for index, effect in enumerate(model.design.formula.effects)
        if any(is_nested(cells.get_groups(effect.key)[1], cells.get_groups(key)[1]) for key in keys)
    ]


def compute_nested_rank(model: ScoreModel, keys: tuple[Key, ...], cells: CellTable | None = None) -> int:
    """Return the rank of the fixed effects that are nested in the groups of any of `keys`."""
    nested = find_nested_effects(model, keys, cells)
    return model.effect_solver.compute_subset_rank(nested) if nested and model.effect_solver else 0


def compute_cluster_factor(
    model: ScoreModel, cells: CellTable, specification: CovarianceSpecification, cluster_count: int
) -> float:
    """Return G/(G-1) (n-1)/(n-K), where all fixed effects nested in the clusters count as one parameter of K."""
    rank = model.rank - max(compute_nested_rank(model, specification.clusters, cells) - 1, 0)
    return cluster_count / (cluster_count - 1) * (model.sample.n - 1) / (model.sample.n - rank)


def iter_cluster_intersections(clusters: tuple[Key, ...]) -> Iterator[tuple[Key, int]]:
    """Yield each key and sign of inclusion and exclusion (Cameron, Gelbach and Miller 2011), one-way keys first."""
    for way_count in range(1, len(clusters) + 1):
        for keys in combinations(clusters, way_count):
            yield tuple(dict.fromkeys(chain(*keys))), (-1) ** (way_count + 1)


def find_cluster_signs(
    sample: Sample, cells: CellTable, clusters: tuple[Key, ...]
) -> tuple[Counter[Grouping | None], int]:
    """Return the sign of each grouping's meat, and the number of table rows that a pass writes to.

    None stands for groups of one row each, which need no table of sums.
    """
    signs: Counter[Grouping | None] = Counter()
    table_rows = 0
    for key, sign in iter_cluster_intersections(clusters):
        grouping, factorization = cells.get_groups(key)
        needs_table = grouping.level_count < sample.statistics.row_count
        signs[grouping if needs_table else None] += sign
        table_rows += sample.count_scattered_levels(factorization) if needs_table else 0
    return signs, table_rows


def compute_clustered_covariance(
    model: ScoreModel,
    specification: CovarianceSpecification,
    orthonormal: bool = True,
    moments: ScoreMoments | None = None,
) -> Covariance:
    """Return CR1. Multiway clusters are combined by inclusion and exclusion."""
    cells, group_counts, notes = get_cluster_cells(model, specification)
    signs, table_rows = find_cluster_signs(model.sample, cells, specification.clusters)
    one_way = [cells.get_groups(key)[0] for key in specification.clusters]
    traced = one_way if orthonormal else []
    grams, sums, unit_leverage_gram = compute_meats(
        model, list(signs), traced, table_rows * model.design.width, moments=moments
    )
    meats = dict(zip(signs, grams))
    meat = np.sum([sign * meats[group] for group, sign in signs.items()], axis=0)
    cluster_count = min(group_counts.values())
    factor = compute_cluster_factor(model, cells, specification, cluster_count)
    fallbacks = tuple(
        transform_meat(model, meats[grouping if grouping in meats else None])
        * compute_cluster_factor(model, cells, CovarianceSpecification("cr1", (key,)), grouping.level_count)
        for key, grouping in zip(specification.clusters, one_way)
        if len(group_counts) > 1
    )
    label, matrix = format_cluster_label(specification, group_counts), transform_meat(model, meat) * factor
    covariance = Covariance(
        specification, label, matrix, cluster_count - 1, model.dispersion, group_counts, unit_leverage_gram, notes
    )
    covariance = replace(covariance, small_sample_factor=factor, fallbacks=fallbacks)
    return apply_cluster_shares(model, covariance, traced, sums)


def apply_cluster_shares(
    model: ScoreModel, covariance: Covariance, groupings: list[Grouping], sums: Accumulator
) -> Covariance:
    """Add the directions that one cluster determines, and effective-cluster df. `sums` holds their traces."""
    for grouping in groupings:
        traces = sums["traces", grouping.name][:, 0]
        if shares := compute_cluster_shares(model, grouping, traces):
            if (matrix := find_determined(model, shares, traces)) is not None and matrix.any():
                covariance = replace(
                    covariance, single_cluster_grams=(*covariance.single_cluster_grams, (shares, matrix))
                )
            if covariance.specification.effective_df:
                covariance = replace(covariance, small_sample=EffectiveDf(shares))
    return covariance


def sum_scores_by_level(model: ScoreModel, grouping: Grouping) -> tuple[Floats, Floats | None]:
    """Return each group's score (levels, k) in orthonormal coordinates, and the unit-leverage Gram matrix."""
    visit = ScoreVisitor(model, [grouping])
    sums, unit_leverage_gram = accumulate_scores(model, visit, grouping.level_count * model.design.width)
    return sums[0] @ model.operator.basis, unit_leverage_gram
