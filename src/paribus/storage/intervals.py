"""What the intervals of predictions need beside the covariance: the variance of the absorbed effects."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from paribus.arrays import Floats
from paribus.covariance.covariance import Covariance
from paribus.covariance.effects import INFLATION_POWERS
from paribus.design.matrix.design import FixedEffectProjection
from paribus.design.sample.row_view import RowView
from paribus.errors import EstimationError
from paribus.inference.estimability import make_unit_rows
from paribus.models.result import FitResult
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.fixed_effects.leverage import EffectLeverage, count_remaining_levels
from paribus.postestimation.prediction.variance import BlockMeat, EffectColumns, EffectVariance, build_variance_function
from paribus.runtime import limits
from paribus.storage.effects import iter_level_values
from paribus.storage.predictors import encode_weighting
from paribus.storage.schema import (
    EffectVarianceRecord,
    IntervalsRecord,
    MeatRecord,
    ModelRecord,
    encode_number,
    require,
    to_array,
)


def encode_intervals(result: FitResult) -> IntervalsRecord:
    error_variance, group_variance = result.method.get_error_variances(result.solution)
    effects, cause = None, None
    if result.solution.effect_solver:
        try:
            effects = _encode_effect_variance(result)
        except EstimationError as error:
            cause = error.cause
    weighting = encode_weighting(result.solution.sample.weighting)
    return IntervalsRecord(encode_number(error_variance), group_variance, weighting, effects, cause)


def _check_storable(result: FitResult) -> None:
    solution, covariance, solver = result.solution, result.covariance, result.solution.effect_solver
    assert solver is not None
    if not covariance.is_classical and covariance.specification.kind not in INFLATION_POWERS:
        raise EstimationError(
            f"With absorbed effects, they are saved for iid and hc0 to hc3, and the covariance is {covariance.label}."
        )
    if (other_count := count_remaining_levels(solver)) > limits.MAX_SAVED_CROSSED_LEVELS:
        raise EstimationError(
            f"The absorbed effects beside the largest have {other_count:,} levels, over the limit of "
            f"{limits.MAX_SAVED_CROSSED_LEVELS:,} for saving them."
        )
    projections = solution.design.projections
    level_count = sum(projection.grouping.level_count * len(projection.tables) for projection in projections)
    value_count = level_count * (len(solution.coef) + other_count + 1) * (1 if covariance.is_classical else 2)
    if value_count > limits.MAX_SAVED_VALUES:
        raise EstimationError(f"They would add {value_count:,} values, over the limit of {limits.MAX_SAVED_VALUES:,}.")
    row_counts = solution.sample.reduce_blocks(partial(_add_row_counts, projections))
    for index, projection in enumerate(projections):
        if row_counts[index].min() <= len(projection.tables):
            raise EstimationError(
                f"They need the predictors' means by level of {projection.name}, and a level has so few rows that its "
                "means would reveal them."
            )


def _add_row_counts(projections: Sequence[FixedEffectProjection], rows: RowView, sums: Accumulator) -> None:
    for index, projection in enumerate(projections):
        sums.add(index, np.bincount(rows.get_codes(projection.grouping), minlength=projection.grouping.level_count))


def _encode_effect_variance(result: FitResult) -> EffectVarianceRecord:
    _check_storable(result)
    solution, design = result.solution, result.solution.design
    variance = build_variance_function(solution, result.covariance)[0]
    assert isinstance(variance, EffectVariance)
    leverage, owners = variance.effects.leverage, _list_owners(design.projections)
    largest = owners[leverage.eliminated_components[0]]
    order = design.projections[largest].grouping.sort_codes()
    means = iter_level_values(design, make_unit_rows(solution.column_indices.tolist(), design.width).T)

    def encode_meat(meat: BlockMeat | None) -> MeatRecord | None:
        if meat is None:
            return None
        return MeatRecord(meat.gram.tolist(), [table[order].T.tolist() for table in meat.tables])

    return EffectVarianceRecord(
        largest,
        leverage.inverse_norms[:, order].tolist(),
        [table.T.tolist() if table.any() else None for table in means],
        [table.tolist() if table.any() else None for table in _iter_loadings(leverage, design.projections)],
        encode_meat(variance.meat),
        encode_meat(variance.unit_leverage),
    )


def _list_owners(projections: Sequence[FixedEffectProjection]) -> list[int]:
    """Return the index of each component's effect."""
    return [index for index, projection in enumerate(projections) for _ in projection.tables]


def _iter_loadings(leverage: EffectLeverage, projections: Sequence[FixedEffectProjection]) -> Iterator[Floats]:
    """Yield each component's (r, levels) contribution to the orthonormal columns of the smaller effects."""
    for effect, projection in enumerate(projections):
        order = projection.grouping.sort_codes().astype(np.int32)
        for component in range(len(projection.tables)):
            located = [
                (
                    order * (i == effect),
                    [np.full(len(order), (i, j) == (effect, component)) for j in range(len(other.tables))],
                )
                for i, other in enumerate(projections)
            ]
            loadings = np.empty((leverage.inverse_factor.shape[1], len(order)))
            if loadings.size:
                leverage.fill_orthonormal(located, loadings)
            yield loadings


def decode_means(record: ModelRecord, variance: EffectVarianceRecord) -> list[Floats]:
    sizes = [len(component.estimates) for effect in record.effects for component in effect.components]
    require(
        len(variance.means) == len(variance.loadings) == len(sizes) > 0, "`means` and `loadings` must be by component"
    )
    k = len(record.names)
    require(sum(sizes) * k <= limits.MAX_GROUP_MEANS, f"`means` is over the limit of {limits.MAX_GROUP_MEANS:,} values")
    return [
        np.zeros((size, k)) if table is None else to_array(table, (k, size), "means").T
        for table, size in zip(variance.means, sizes)
    ]


def decode_effect_variance(
    record: EffectVarianceRecord, covariance: Covariance, projections: tuple[FixedEffectProjection, ...]
) -> tuple[EffectVariance, int]:
    """Return the variance function, and the number of values that it stores per row."""
    require(record.largest < len(projections), "`largest` must be the index of an effect")
    owners, r = _list_owners(projections), max(len(table or ()) for table in record.loadings)
    sizes = [projections[owner].grouping.level_count for owner in owners]
    eliminated = [index for index, owner in enumerate(owners) if owner == record.largest]
    remaining = [index for index, owner in enumerate(owners) if owner != record.largest and record.loadings[index]]
    p, size, offsets = len(eliminated), sizes[eliminated[0]], np.cumsum([0, *(sizes[index] for index in remaining)])
    is_small = r <= offsets[-1] <= limits.MAX_DENSE_LEVELS and p * size * r <= limits.MAX_GROUP_MEANS
    require(is_small, "`loadings` is too large for its effects")

    def to_loadings(index: int) -> Floats:
        table = record.loadings[index]
        return np.zeros((sizes[index], r)) if table is None else to_array(table, (r, sizes[index]), "loadings").T

    # The largest effect's loadings become its means on r further levels, whose own loadings are the identity.
    leverage = EffectLeverage(
        eliminated,
        remaining,
        to_array(record.inverse_norms, (p, size), "inverse_norms"),
        offsets.astype(np.int32),
        np.ascontiguousarray(np.vstack([*map(to_loadings, remaining), np.eye(r)])),
        np.arange(size + 1) * r,
        np.tile(offsets[-1] + np.arange(r), size).astype(np.int32),
        -np.column_stack([to_loadings(index).ravel() for index in eliminated]),
    )
    m = len(covariance.orthonormal_matrix) + r

    def decode_meat(meat: MeatRecord | None) -> BlockMeat | None:
        if meat is None:
            return None
        return BlockMeat(
            to_array(meat.shared, (m, m), "shared"), list(to_array(meat.by_level, (p, p + m, size), "by_level").mT)
        )

    is_robust = not covariance.is_classical and covariance.error_variance > 0
    require(is_robust == (record.meat is not None), "the effects need a `meat` if and only if the covariance is robust")
    columns = EffectColumns(leverage, projections)
    return EffectVariance(covariance, columns, decode_meat(record.meat), decode_meat(record.single_row)), 2 * (p + m)
