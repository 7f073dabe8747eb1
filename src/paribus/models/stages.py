"""From an orthonormal basis of the controls and instruments to one of the regressors."""

from dataclasses import dataclass, field

import numpy as np
from scipy.linalg.lapack import dtrtri

from paribus.arrays import Floats, Integers
from paribus.design.matrix.design import Design
from paribus.errors import EstimationError
from paribus.numerics.decomposition import Decomposition


@dataclass(frozen=True, eq=False, slots=True)
class StageSolution:
    """The fields of `LeastSquaresSolution`, for centered columns.

    Attributes
    ----------
    rotation : (r, k) or None
        Maps the decomposition's basis to `basis`; None for the identity.
    aliased_columns : dict
        Each endogenous column that is collinear, with the combination of columns that is zero.
    """

    column_indices: Integers
    basis: Floats
    residual_combination: Floats
    orthonormal_coef: Floats
    r_inverse: Floats
    rss: float
    rotation: Floats | None = None
    aliased_columns: dict[int, Floats] = field(default_factory=dict)


def solve_single_stage(decomposition: Decomposition, target: int) -> StageSolution:
    """Regress the decomposition's target of index `target` on its regressors."""
    return StageSolution(
        decomposition.independent_columns,
        decomposition.basis,
        decomposition.residual_combinations[:, target].copy(),
        decomposition.coordinates[:, target].copy(),
        decomposition.to_original_columns(decomposition.basis)[decomposition.independent_columns],
        float(decomposition.residual_gram[target, target]),
    )


def count_control_columns(design: Design, decomposition: Decomposition) -> int:
    """Count the leading columns of the basis that span the controls. The rest span what the instruments add."""
    controls = design.get_column_indices(design.exogenous, intercept=True)
    return int(np.isin(decomposition.independent_columns, controls).sum())


def solve_two_stages(design: Design, decomposition: Decomposition) -> StageSolution:
    """Solve two-stage least squares, in which the endogenous columns and the outcome are the targets."""
    coordinates, targets = decomposition.coordinates, decomposition.targets
    control_count, outcome = count_control_columns(design, decomposition), targets.index(design.outcome.start)
    controls, instruments = slice(control_count), slice(control_count, None)
    endogenous, aliased_columns = _find_independent_endogenous(design, decomposition, control_count)
    instrument_basis, triangle = _factorize_first_stages(design, decomposition, control_count, endogenous)
    inverse = dtrtri(triangle)[0]
    orthonormal_coef = np.concatenate(
        [coordinates[controls, outcome], instrument_basis.T @ coordinates[instruments, outcome]]
    )
    # The structural residual is this combination of the targets, less its projection on the controls.
    target_weights = np.zeros(len(targets))
    target_weights[endogenous], target_weights[outcome] = -inverse @ orthonormal_coef[instruments], 1
    residual_coordinates = coordinates[instruments] @ target_weights
    rotation = np.zeros((len(coordinates), len(orthonormal_coef)))
    rotation[controls, controls], rotation[instruments, instruments] = np.eye(control_count), instrument_basis
    control_columns = decomposition.independent_columns[controls]
    control_inverse = decomposition.to_original_columns(decomposition.basis)[control_columns, controls]
    r_inverse = np.block(
        [
            [control_inverse, -control_inverse @ coordinates[controls, endogenous] @ inverse],
            [np.zeros((len(endogenous), control_count)), inverse],
        ]
    )
    # The endogenous terms are reported first, after any intercept.
    first_slope = int(design.formula.intercept)
    order = [*range(first_slope), *range(control_count, len(orthonormal_coef)), *range(first_slope, control_count)]
    return StageSolution(
        np.concatenate([control_columns, np.array(targets)[endogenous]])[order],
        decomposition.basis @ rotation,
        decomposition.residual_combinations @ target_weights
        + decomposition.basis[:, instruments] @ residual_coordinates,
        orthonormal_coef,
        r_inverse[order],
        float(target_weights @ decomposition.residual_gram @ target_weights + np.sum(residual_coordinates**2)),
        rotation,
        aliased_columns,
    )


def _factorize_first_stages(
    design: Design, decomposition: Decomposition, control_count: int, endogenous: list[int]
) -> tuple[Floats, Floats]:
    """Return the QR factors of the endogenous columns' coordinates on the instruments, if they have full rank."""
    coordinates = decomposition.coordinates[control_count:, endogenous]
    if len(coordinates) < len(endogenous):
        indices = design.get_column_indices(design.instruments)
        aliased = [design.names[index] for index in indices if index in decomposition.aliased_columns]
        reason = f" ({', '.join(aliased[:5])} is collinear with the controls and effects)" if aliased else ""
        raise EstimationError(
            "The model needs an instrument for each endogenous term, "
            f"and has {len(coordinates)} for {len(endogenous)}{reason}.",
            "Add an instrument, or treat a term as a control.",
        )
    basis, triangle = np.linalg.qr(coordinates)
    norms = np.sqrt(np.vecdot(coordinates.T, coordinates.T) + decomposition.residual_gram.diagonal()[endogenous])
    if (is_unidentified := np.abs(triangle.diagonal()) <= 1e-10 * norms).any():
        name = design.names[decomposition.targets[endogenous[is_unidentified.argmax()]]]
        raise EstimationError(
            f"The instruments do not predict {name} once the other terms are held constant, "
            "so its coefficient is not identified.",
            "Use another instrument.",
        )
    return basis, triangle


def _find_independent_endogenous(
    design: Design, decomposition: Decomposition, control_count: int
) -> tuple[list[int], dict[int, Floats]]:
    """Return the targets that are not collinear with the controls and each other, and the dependencies of the rest."""
    coordinates = decomposition.coordinates[control_count:]
    gram = coordinates.T @ coordinates + decomposition.residual_gram
    net_of_controls = decomposition.to_original_columns(
        decomposition.residual_combinations + decomposition.basis[:, control_count:] @ coordinates
    )
    independent: list[int] = []
    aliased_columns = {}
    columns = (column for term in design.endogenous for column in term.order_references_last())
    for j in map(decomposition.targets.index, columns):
        weights = np.zeros(len(decomposition.targets))
        weights[independent] = -np.linalg.solve(gram[np.ix_(independent, independent)], gram[independent, j])
        weights[j] = 1
        dependency = net_of_controls @ weights
        rounding_error = np.abs(dependency) @ decomposition.rounding_error_bounds
        if weights @ gram @ weights > max(1e-13 * gram[j, j], rounding_error**2):
            independent.append(j)
        else:
            aliased_columns[decomposition.targets[j]] = dependency
    if not independent:
        raise EstimationError(
            f"The endogenous term {design.endogenous[0].label} does not vary once the controls and effects are held "
            "constant, so no instrument can identify it.",
            "Remove the control or effect that is collinear with it.",
        )
    return sorted(independent), aliased_columns
