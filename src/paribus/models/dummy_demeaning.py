"""Project absorbed fixed effects out of a design's sparse dummies."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array, diags_array

from paribus.arrays import Floats
from paribus.design.matrix.design import Design
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.demeaned_dummies import DemeanedMatrix, DummyProjection
from paribus.numerics.fixed_effects.solver import FixedEffectSolver
from paribus.numerics.sparse_sums import add_cross_products

# A dummy that retains less of its squared norm loses over five digits in a difference of sums.
_MIN_RETAINED_SHARE = 1e-5
# The relative norm up to which a demeaned dummy is rounding error.
_ABSORBED_TOLERANCE = 1e-11


def project_dummies(sample: Sample, design: Design, solver: FixedEffectSolver) -> tuple[DummyProjection, Floats]:
    """Return the projection of the K sparse columns on effects without slopes, and the columns' original (K,) norms."""
    (group_effect,), dummy_count = solver.eliminated_components, design.sparse_width
    group_weights = solver.components[group_effect].squared_norms
    small_effects, level_count = {}, 0
    for effect in solver.remaining_components:
        small_effects[effect] = slice(
            level_count, level_count := level_count + len(solver.components[effect].squared_norms)
        )
    width = dummy_count + level_count
    projection = DummyProjection(
        small_effects,
        np.zeros((level_count, dummy_count)),
        group_effect,
        csr_array((len(group_weights), width)),
        np.zeros(dummy_count, bool),
    )
    sums = sample.reduce_blocks(partial(_add_dummy_sums, design, projection), design.sparse_block_width, width**2)
    group_sums, explained = sums["group sums"].compute_total(), np.zeros((width, width))
    means = diags_array(1 / group_weights) @ group_sums
    means.sort_indices()
    add_cross_products(explained, means, group_sums)
    squared_norms, within = sums["gram"].diagonal(), sums["gram"] - explained
    right_sides, coefficients = within[dummy_count:, :dummy_count], projection.coefficients
    if solver.schur_solver:
        inverse_factor = solver.schur_solver.inverse_factor
        coefficients = inverse_factor @ (inverse_factor.T @ right_sides)
    projection = replace(projection, means=means, coefficients=coefficients)

    retained = within.diagonal()[:dummy_count] - np.vecdot(coefficients.T, right_sides.T)
    magnitudes = squared_norms[:dummy_count] + squared_norms[dummy_count:] @ np.square(coefficients)
    is_cancelled = retained <= _MIN_RETAINED_SHARE * magnitudes
    if _are_absorbed(sample, design, projection, np.where(is_cancelled, magnitudes, 0)):
        projection = replace(projection, absorbed=is_cancelled)
    else:
        projection = replace(projection, is_accurate=False)
    if len(group_weights) <= dummy_count:
        projection = _expand_group_effect(projection, group_effect)
    return projection, np.sqrt(squared_norms[:dummy_count])


def _build_dummy_matrix(
    design: Design, projection: DummyProjection, rows: RowView
) -> tuple[DemeanedMatrix, Floats | None]:
    matrix, weights = design.build_weighted_matrix(rows, raw=True)
    matrix.dense = matrix.dense[:0]
    codes = [rows.get_codes(effect.grouping) for effect in design.projections]
    return DemeanedMatrix.from_codes(matrix, codes, projection), weights


def _add_dummy_sums(design: Design, projection: DummyProjection, rows: RowView, sums: Accumulator) -> None:
    matrix, weights = _build_dummy_matrix(design, projection, rows)
    matrix.add_gram_sums(sums, weights)


def _are_absorbed(sample: Sample, design: Design, projection: DummyProjection, magnitudes: Floats) -> bool:
    """Whether the effects span every dummy with a positive entry in `magnitudes`, judged by a random combination."""
    if not (is_selected := magnitudes > 0).any():
        return True
    combination = np.zeros(len(magnitudes))
    combination[is_selected] = (
        np.random.default_rng(0).uniform(1, 2, is_selected.sum()) / magnitudes[is_selected] ** 0.5
    )
    sums = sample.reduce_blocks(partial(_add_squares, design, projection, combination), design.sparse_block_width)
    return bool(sums["squares"] <= _ABSORBED_TOLERANCE**2 * is_selected.sum())


def _add_squares(
    design: Design, projection: DummyProjection, combination: Floats, rows: RowView, sums: Accumulator
) -> None:
    matrix, weights = _build_dummy_matrix(design, projection, rows)
    values = matrix.multiply(combination)
    sums.add("squares", values @ (values if weights is None else values * weights))


def _expand_group_effect(projection: DummyProjection, effect: int) -> DummyProjection:
    """Treat the largest effect as a small one, which is faster if its few groups have dense means."""
    level_count, dummy_count = projection.coefficients.shape
    coefficients = np.vstack([projection.coefficients, projection.means @ projection.expand(np.eye(dummy_count))])
    return replace(
        projection,
        small_effects=projection.small_effects | {effect: slice(level_count, len(coefficients))},
        coefficients=coefficients,
        group_effect=None,
        means=csr_array((1, dummy_count + len(coefficients))),
    )
