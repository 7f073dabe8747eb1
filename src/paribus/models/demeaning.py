"""Project absorbed fixed effects out of every column of a design."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from paribus.arrays import Floats
from paribus.design.matrix.design import Design, FixedEffectProjection
from paribus.design.sample.row_view import RowView
from paribus.design.sample.sample import Sample
from paribus.models.cross_products import CrossProducts
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.decomposition import is_well_conditioned
from paribus.numerics.fixed_effects.solver import FixedEffectSolver
from paribus.numerics.matrix import BlockMatrix
lazy from paribus.models.dummy_demeaning import project_dummies
lazy from paribus.numerics.demeaned_dummies import EffectTable

# The index of an effect, and of one of its components: 0 for its dummies, then one for each varying slope.
type ComponentKey = tuple[int, int]


def build_effect_solver(sample: Sample, design: Design) -> tuple[FixedEffectSolver, Design]:
    """Return the solver for the sample's effects, and `design` with an empty projection for each."""
    effects = design.formula.effects
    cells = sample.get_cell_table(sample.specification.effect_variables)
    groupings, factorizations = zip(*(cells.get_groups(effect.key) for effect in effects))
    slopes = [[cells.evaluate_numeric(slope) for slope in effect.slopes] for effect in effects]
    solver = FixedEffectSolver(list(zip(factorizations, slopes)), design.response.compute_cell_weights(cells))
    projections = tuple(
        FixedEffectProjection(effect.name, grouping, effect.slopes, basis, (None,) * (1 + len(effect.slopes)))
        for effect, grouping, basis in zip(effects, groupings, solver.slope_bases)
    )
    return solver, replace(design, projections=projections)


def demean_design(
    sample: Sample,
    design: Design,
    solver: FixedEffectSolver,
    original_norms: Floats | None = None,
    tolerance_factor: float = 1.0,
) -> tuple[Design, Floats, CrossProducts | None]:
    """Subtract what the effects still explain of each column, in one pass.

    Parameters
    ----------
    original_norms : (width,), optional
        The norms that a first call returned, when this call removes the error of that one.
    tolerance_factor : float
        Multiplies the tolerance of the iterative solver.

    Returns
    -------
    design : Design
        With the effects added to its projections.
    column_norms : (width,)
        Before this call's subtraction.
    cross_products : CrossProducts or None
        After it. They come from a difference, and are None if that loses digits which another pass would keep.
    """
    if not design.sparse_width:
        return _demean_dense_columns(sample, design, solver, original_norms, tolerance_factor)
    if original_norms is None:
        projection, dummy_norms = project_dummies(sample, design, solver)
    else:  # The dummies' effects come from a direct solve, and are not refined.
        assert design.dummy_projection is not None
        projection, dummy_norms = design.dummy_projection, original_norms[: design.sparse_width]
    design = _map_tables(design, lambda _, table: table.dense)
    design, dense_norms, _ = _demean_dense_columns(sample, design, solver, original_norms, tolerance_factor)
    return _map_tables(design, partial(EffectTable, projection)), np.concatenate([dummy_norms, dense_norms]), None


def _map_tables(design: Design, function: Callable[[int, Any], Floats | EffectTable]) -> Design:
    """Replace each table of the design's projections by `function` of its effect's index and the table."""
    projections = (
        replace(projection, tables=tuple(None if table is None else function(i, table) for table in projection.tables))
        for i, projection in enumerate(design.projections)
    )
    return replace(design, projections=tuple(projections))


def _demean_dense_columns(
    sample: Sample, design: Design, solver: FixedEffectSolver, original_norms: Floats | None, tolerance_factor: float
) -> tuple[Design, Floats, CrossProducts | None]:
    keys = [(i, j) for i, projection in enumerate(design.projections) for j in range(len(projection.tables))]
    solved_keys = [keys[index] for index in solver.solved_components]
    width = design.width - design.sparse_width
    level_count = sum(sample.count_scattered_levels(component.factorization) for component in solver.components)
    accumulator_size = (level_count + width) * width
    sums = sample.reduce_blocks(
        partial(_add_level_sums, design, solved_keys), design.sparse_block_width, accumulator_size, design.is_tiled
    )
    gram = sums["gram"]
    column_norms = np.sqrt(gram.diagonal())
    scale = column_norms if original_norms is None else np.maximum(column_norms, 1e-3 * original_norms[-width:])
    tables = solver.solve([sums[key] for key in solved_keys], scale * tolerance_factor, gram)

    # Effects that nearly cancel each other are larger than the column, and so is their rounding error.
    remaining = zip(solver.remaining_components, tables[len(solver.eliminated_components) :])
    magnitudes = column_norms**2 + sum(solver.components[j].squared_norms @ np.square(table) for j, table in remaining)
    cross_products = CrossProducts(gram) if is_well_conditioned(gram, magnitudes) else None
    return _add_to_projections(design, dict(zip(solved_keys, tables))), column_norms, cross_products


def _add_level_sums(design: Design, keys: list[ComponentKey], rows: RowView, sums: Accumulator) -> None:
    matrix, weights = design.build_weighted_matrix(rows)
    if matrix.dummies:
        matrix = BlockMatrix(matrix.dense)
    locations, tables = {i: design.projections[i].locate(rows) for i, _ in keys}, []
    for i, j in keys:
        codes, multipliers = locations[i]
        level_count = design.projections[i].grouping.level_count
        tables.append(sums.get_level_table((i, j), codes, level_count, matrix.width, multipliers[j]))
    matrix.add_moments(weights, sums.get_array("gram", matrix.width, matrix.width), tables)


def _add_to_projections(design: Design, increments: dict[ComponentKey, Floats]) -> Design:
    def add_increment(table: Any, increment: Floats | None) -> Floats | None:
        return table if increment is None else increment if table is None else table + increment

    projections = []
    for i, projection in enumerate(design.projections):
        tables = tuple(add_increment(table, increments.get((i, j))) for j, table in enumerate(projection.tables))
        projections.append(replace(projection, tables=tables))
    return replace(design, projections=tuple(projections))


def compute_column_means(design: Design, solver: FixedEffectSolver, columns: int | slice) -> Any:
    """Return the weighted means of some centered dense columns, which equal those of their effects."""
    tables = [table for projection in design.projections for table in projection.tables]
    total = sum(
        component.squared_norms @ (table if isinstance(table, np.ndarray) else table.dense)[:, columns]
        for component, table in zip(solver.components, tables)
        if table is not None and component.values is None
    )
    return total / solver.components[0].squared_norms.sum()
