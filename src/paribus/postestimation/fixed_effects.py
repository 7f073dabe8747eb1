"""The estimates of the absorbed effects, by level."""

import numpy as np
import polars as pl

from paribus.arrays import Floats
from paribus.design.matrix.design import FixedEffectProjection
from paribus.errors import EstimationError
from paribus.models.solution import LeastSquaresSolution
from paribus.numerics.fixed_effects.components import Component
from paribus.numerics.fixed_effects.schur import build_schur_complement, find_connected_components


def build_effect_frames(solution: LeastSquaresSolution) -> dict[str, pl.DataFrame]:
    """Return a frame for each effect.

    The first effect includes the constant. In the others, the first level of each connected component is zero.
    """
    design, solver = solution.design, solution.effect_solver
    if solver is None:
        raise EstimationError("The model absorbs no effects.", "Name them after a bar, as in y ~ x | firm + year.")
    combination = solution.decomposition.to_original_columns(solution.operator.residual_combination)
    values = [_compute_level_coefficients(projection, combination) for projection in design.projections]
    values[0][0] += design.centers @ combination
    components = [[component for component in solver.components if component.effect == i] for i in range(len(values))]
    frames = {}
    orders = [projection.grouping.sort_codes() for projection in design.projections]
    for effect_values, effect_components, order in list(zip(values, components, orders))[1:]:
        _normalize_effect(values[0][0], components[0][0], effect_values[0], effect_components[0], order)
    for projection, effect_values, effect_components, order in zip(design.projections, values, components, orders):
        slopes = {
            f"slope[{slope.label}]": np.where(component.squared_norms > 0, column, np.nan)
            for slope, column, component in zip(projection.slopes, effect_values[1:], effect_components[1:])
        }
        frame = pl.DataFrame(
            {"level": projection.grouping.get_level_names(), "estimate": effect_values[0], **slopes}, nan_to_null=True
        )
        frames[projection.name] = frame[order]
    return frames


def _compute_level_coefficients(projection: FixedEffectProjection, combination: Floats) -> list[Floats]:
    """Return each level's intercept and slopes on the original, unorthogonalized variables."""
    values = [
        np.zeros(projection.grouping.level_count) if table is None else table @ combination
        for table in projection.tables
    ]
    for j in range(len(values) - 1, 0, -1):
        for earlier, multiples in projection.slope_basis.steps[j - 1]:
            values[earlier] -= multiples[:, 0] * values[j]
    return values


def _normalize_effect(
    first: Floats, first_component: Component, other: Floats, other_component: Component, order: np.ndarray
) -> None:
    """Move the value of the first level in each connected component from `other` to `first`, in place."""
    labels = find_connected_components(build_schur_complement([first_component], [other_component], None), 0)
    reference_values = other[order[np.unique(labels[order], return_index=True)[1]]]
    other -= reference_values[labels]
    first += reference_values[labels[other_component.factorization.codes[first_component.factorization.first_rows]]]
