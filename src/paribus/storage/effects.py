"""Absorbed effects: their levels, and tables with a row for each level."""

from collections.abc import Iterator, Sequence

import numpy as np

from paribus.arrays import Floats
from paribus.design.matrix.design import Design, FixedEffectProjection
from paribus.numerics.fixed_effects.components import SlopeBasis
from paribus.postestimation.prediction.model import Predictor
from paribus.runtime import limits
from paribus.storage.expressions import format_expression, parse_expression
from paribus.storage.levels import decode_grouping, encode_levels
from paribus.storage.schema import ComponentRecord, EffectRecord, KeyRecord, require, to_array


def iter_level_values(design: Design, combinations: Floats) -> Iterator[Floats]:
    """Yield the (levels, m) effects on the (width, m) `combinations` of the uncentered columns, for each component.

    Levels are in sorted order. The centers are values of one row, so they are added in and never stored.
    """
    constants: Floats | float = design.centers @ combinations
    for projection in design.projections:
        order = projection.grouping.sort_codes()
        for table in projection.tables:
            values = np.zeros((len(order), combinations.shape[1]))
            if isinstance(table, np.ndarray):
                values = table @ combinations
            elif table is not None:
                for index, combination in enumerate(combinations.T):
                    values[:, index] = table @ combination
            yield values[order] + constants
            constants = 0.0


def encode_effects(predictor: Predictor) -> Iterator[EffectRecord]:
    design, prediction_design = predictor.design, predictor.prediction_design
    # The coefficients are -1 on the outcome, so their negative is the outcome less the terms.
    tables = iter_level_values(design, np.column_stack([-predictor.coefficients, prediction_design.aliases]))
    null_vectors = iter(prediction_design.null_vector)
    for projection in design.projections:
        grouping, order, components = projection.grouping, projection.grouping.sort_codes(), []
        for index, table in zip(range(1 + len(projection.slopes)), tables):
            slope = format_expression(projection.slopes[index - 1]) if index else None
            multiples = _sum_multiples(projection, index)[:, order].tolist() if index else None
            null_vector = next(null_vectors)[order, 0].tolist() if prediction_design.null_vector else None
            aliases = table[:, 1:].T.tolist() or None
            components.append(ComponentRecord(table[:, 0].tolist(), slope, multiples, null_vector, aliases))
        keys = zip(map(format_expression, grouping.key), grouping.get_level_values())
        yield EffectRecord(
            projection.name, [KeyRecord(text, encode_levels(values[order])) for text, values in keys], components
        )


def _sum_multiples(projection: FixedEffectProjection, index: int) -> Floats:
    """Return the (index, levels) multiples of the earlier components. The first step alone is a value of one row."""
    totals = np.zeros((index, projection.grouping.level_count))
    for earlier, multiples in projection.slope_basis.steps[index - 1]:
        totals[earlier] += multiples[:, 0]
    return totals


def decode_effect(record: EffectRecord, alias_count: int) -> FixedEffectProjection:
    """Return the projection whose tables have a column for the estimates, and one for each alias."""
    name, (key, levels) = (
        repr(record.name[:60]),
        ([key.expression for key in record.keys], [key.levels for key in record.keys]),
    )
    grouping = decode_grouping(list(map(parse_expression, key)), levels)
    has_slopes = [component.slope is not None for component in record.components]
    is_valid = has_slopes[:1] == [False] and all(has_slopes[1:]) and len(has_slopes) <= 1 + limits.MAX_VARYING_SLOPES
    require(is_valid, f"the `components` of {name} must be its intercepts, and then its slopes")
    size, tables, steps = grouping.level_count, [], []
    for index, component in enumerate(record.components):
        aliases = to_array(component.aliases or [], (alias_count, size), "aliases")
        tables.append(np.column_stack([to_array(component.estimates, (size,), "estimates"), aliases.T]))
        multiples = to_array(component.orthogonalization or [], (index, size), "orthogonalization")
        steps.append(tuple(enumerate(multiples[:, :, None])))
    slopes = tuple(parse_expression(component.slope or "") for component in record.components[1:])
    return FixedEffectProjection(record.name, grouping, slopes, SlopeBasis(tuple(steps[1:])), tables)


def decode_null_vector(records: Sequence[EffectRecord]) -> tuple[Floats, ...]:
    components = [component for record in records for component in record.components]
    if len(components) < 2:
        return ()
    return tuple(to_array(item.null_vector, (len(item.estimates),), "null_vector")[:, None] for item in components)
