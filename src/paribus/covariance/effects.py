"""The covariance of estimates that depend on the absorbed effects as well as on the coefficients.

An estimate with the gradient d with respect to the effects has the extra score column D (D'WD)⁻ d. That column is
orthogonal to Q, so the orthonormal coordinates extend to it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from paribus.arrays import Floats, Mask
from paribus.covariance.computed_scores import compute_score_covariance
from paribus.covariance.covariance import MAX_DETERMINED_SHARE, Covariance
from paribus.covariance.leverage import build_leverage_function, compute_leverage_inflation
from paribus.covariance.sandwich import find_nested_effects
from paribus.covariance.score_model import ResidualBlock, ResidualOperator, ScoreModel
from paribus.covariance.scores import compute_squared_scores
from paribus.covariance.specification import DriscollKraay, Vcov
from paribus.design.matrix.design import FixedEffectProjection
from paribus.design.sample.row_view import RowView
from paribus.formatting.lists import format_list
from paribus.messages import Argument, Message
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.fixed_effects.solver import FixedEffectSolver
from paribus.numerics.matrix import BlockMatrix
from paribus.numerics.scatter_gather import subtract_by_level

_RELATIVE_TOLERANCE = 1e-12
# For independent observations, the power of 1 / (1 - leverage) that multiplies a squared residual.
INFLATION_POWERS: frozendict[Vcov, int] = frozendict({"hc0": 0, "hc1": 0, "hc2": 1, "hc3": 2})


@dataclass(frozen=True, eq=False)
class JointCovariance:
    """A covariance for gradients (m, k + d) with respect to the coefficients and d orthonormal effect columns.

    Attributes
    ----------
    coefficients : Covariance
        The fit's, which serves every gradient that is zero for the effects.
    basis : (k, r)
        Orthonormal columns that span the coefficient part of the gradients.
    joint : Covariance or None
        Of those r directions and the d effect columns. None if it cannot be estimated.
    nested_gram : (d, d)
        The classical covariance of the effect columns that lies in effects whose cluster scores are zero.
    limitation : str or None
        The reason that some gradients have no standard error.
    """

    coefficients: Covariance
    basis: Floats
    joint: Covariance | None
    nested_gram: Floats
    limitation: str | None

    def compute_standard_errors(self, gradients: Floats) -> Floats:
        contrasts, effects, uses_effects = self._split(gradients)
        errors = np.full(len(gradients), np.nan)
        if self.joint is not None:
            errors = self.joint.compute_standard_errors(np.hstack([contrasts @ self.basis, effects]))
            errors[_is_nested(self.nested_gram, effects)] = np.nan
        return np.where(uses_effects, errors, self.coefficients.compute_standard_errors(contrasts))

    def compute_degrees_of_freedom(self, gradients: Floats) -> Floats:
        contrasts, _, uses_effects = self._split(gradients)
        df = np.full(len(gradients), float(self.coefficients.df))
        if not uses_effects.all():
            df[~uses_effects] = self.coefficients.compute_degrees_of_freedom(contrasts[~uses_effects])
        return df

    def _split(self, gradients: Floats) -> tuple[Floats, Floats, Mask]:
        contrasts, effects = np.hsplit(gradients, [len(self.basis)])
        return contrasts, effects, np.vecdot(effects, effects) > _RELATIVE_TOLERANCE * np.vecdot(gradients, gradients)


def _is_nested(nested_gram: Floats, effects: Floats) -> Mask:
    return np.vecdot(effects @ nested_gram, effects) > MAX_DETERMINED_SHARE * np.vecdot(effects, effects)


def build_joint_covariance(
    model: ScoreModel, covariance: Covariance, contrasts: Floats, effect_gradients: Sequence[Floats]
) -> tuple[JointCovariance, Floats]:
    """Return the joint covariance, and the orthonormal coordinates (g, d) of the effect gradients.

    Parameters
    ----------
    contrasts : (m, k)
        The coefficient parts of the gradients.
    effect_gradients : sequence of (levels, g)
        For each component of the effects.
    """
    solver = model.effect_solver
    assert solver is not None
    tables, gram = solve_gradients(solver, effect_gradients)
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    is_nonzero = eigenvalues > _RELATIVE_TOLERANCE * eigenvalues[-1]
    roots, eigenvectors = np.sqrt(eigenvalues[is_nonzero]), eigenvectors[:, is_nonzero]
    whitening, coordinates = eigenvectors / roots, eigenvectors * roots

    nested_gram, limitation = np.zeros((len(roots), len(roots))), None
    if nested := list_unidentified_effects(model, covariance):
        gradients = [table for table, part in zip(effect_gradients, solver.components) if part.effect in nested]
        if len(nested) < len(solver.effects):
            gram = solve_gradients(FixedEffectSolver([solver.effects[i] for i in nested], solver.weights), gradients)[1]
        nested_gram = whitening.T @ gram @ whitening
        limitation = (
            f"{describe_unidentified_effects(model, covariance, nested)} A margin that depends on them has no "
            "standard error. A pairwise difference in which they cancel has one."
        )
    elif covariance.specification.kind in ("cr2", "cr3"):
        limitation = Message(
            t"The absorbed effects have no {covariance.specification.kind} covariance, so a margin that depends on "
            t"them has no standard error. Make them terms with factor(), or use {Argument('vcov', 'cr1')}."
        )
    _, singular_values, directions = np.linalg.svd(contrasts, full_matrices=False)
    basis = directions[singular_values > _RELATIVE_TOLERANCE * singular_values.max(initial=0)].T
    joint = None
    is_all_nested = np.linalg.eigvalsh(nested_gram).min(initial=1) > MAX_DETERMINED_SHARE
    if not is_all_nested and covariance.specification.kind not in ("cr2", "cr3"):
        negated = {j: table @ -whitening for j, table in tables.items()}
        columns = partial(gather_effect_columns, model.design.projections, negated, len(roots))
        joint = extend_covariance(model, covariance, basis, columns, len(roots))
    return JointCovariance(covariance, basis, joint, nested_gram, limitation), coordinates


def list_unidentified_effects(model: ScoreModel, covariance: Covariance) -> list[int]:
    """Return the indices of the effects whose scores sum to zero in every cluster or period."""
    specification = covariance.specification
    is_by_period = isinstance(specification.kind, DriscollKraay)
    return find_nested_effects(model, (specification.variables,) if is_by_period else specification.clusters)


def describe_unidentified_effects(model: ScoreModel, covariance: Covariance, indices: Sequence[int]) -> str:
    names = format_list([model.design.formula.effects[index].name for index in indices])
    groups = "clusters" if covariance.specification.clusters else "periods"
    return f"The absorbed effects of {names} are nested in the {groups}, so their variance is not identified."


def solve_gradients(solver: FixedEffectSolver, gradients: Sequence[Floats]) -> tuple[dict[int, Floats], Floats]:
    """Return (D'WD)⁻ d for each solved component, and d'(D'WD)⁻ d."""
    solved = solver.solved_components
    squares = np.max([solver.components[j].inverse_squared_norms @ gradients[j] ** 2 for j in solved], axis=0)
    tables = dict(zip(solved, solver.solve([gradients[j].copy() for j in solved], np.sqrt(squares))))
    gram = np.sum([gradients[j].T @ table for j, table in tables.items()], axis=0)
    return tables, (gram + gram.T) / 2


def gather_effect_columns(
    projections: Sequence[FixedEffectProjection], negated_tables: dict[int, Floats], width: int, rows: RowView
) -> Floats:
    """Return the (width, n) sums of the effects on `rows`, given the negated table of each component."""
    located = [projection.locate(rows) for projection in projections]
    components = [(codes, multipliers) for codes, values in located for multipliers in values]
    columns = np.zeros((width, len(rows)))
    for j, table in negated_tables.items():
        subtract_by_level(columns, components[j][0], table, components[j][1])
    return columns


def extend_covariance(
    model: ScoreModel, covariance: Covariance, basis: Floats, compute_columns: Callable[[RowView], Floats], width: int
) -> Covariance:
    """Return the covariance of the coefficient directions `basis` (k, r) and of `width` orthonormal effect columns.

    It has the kind and the small-sample factor of `covariance`, which must not be cr2 or cr3.
    """
    specification, size = covariance.specification, basis.shape[1] + width
    if covariance.is_classical or not covariance.error_variance > 0:
        return replace(covariance, orthonormal_matrix=np.eye(size) * covariance.error_variance)
    combinations = np.column_stack([model.operator.residual_combination, model.operator.basis @ basis])
    block_width = model.design.block_width + 2 * size
    if (power := INFLATION_POWERS.get(specification.kind)) is not None:
        visit = partial(
            _add_meat, combinations, compute_columns, build_leverage_function(model) if power else None, power
        )
        meat = model.reduce_blocks(visit, size**2, block_width=block_width)["meat"]
        extended = replace(covariance, orthonormal_matrix=meat * covariance.small_sample_factor)
    else:
        model.reduce_blocks(_skip_block)  # Computed scores do not check that the data is unchanged.
        compute_scores = partial(_compute_scores, model.operator, combinations, compute_columns)
        extended = compute_score_covariance(model, specification, compute_scores, size)

    def extend_gram(gram: Floats) -> Floats:
        return block_diag(basis.T @ gram @ basis, np.zeros((width, width)))

    unit_leverage_gram = covariance.unit_leverage_gram
    return replace(
        extended,
        unit_leverage_gram=None if unit_leverage_gram is None else extend_gram(unit_leverage_gram),
        single_cluster_grams=tuple((shares, extend_gram(gram)) for shares, gram in covariance.single_cluster_grams),
    )


def _build_columns(combinations: Floats, compute_columns: Callable[[RowView], Floats], block: ResidualBlock) -> Floats:
    """Return the orthonormal columns. The first of `combinations` gives the residuals, which the block keeps."""
    products = block.matrix.multiply(combinations)
    block.residuals = products[0]
    return np.vstack([products[1:], compute_columns(block.rows)])


def _add_meat(
    combinations: Floats,
    compute_columns: Callable[[RowView], Floats],
    leverage: Callable[[ResidualBlock], Floats] | None,
    power: int,
    block: ResidualBlock,
    sums: Accumulator,
) -> None:
    matrix = BlockMatrix(_build_columns(combinations, compute_columns, block))
    factors = compute_squared_scores(block)
    if leverage is not None:
        factors *= compute_leverage_inflation(leverage(block))[0] ** power
    sums.add_gram("meat", matrix, factors)


def _compute_scores(
    operator: ResidualOperator, combinations: Floats, compute_columns: Callable[[RowView], Floats], rows: RowView
) -> Floats:
    block = ResidualBlock(operator, rows)
    return _build_columns(combinations, compute_columns, block) * block.residuals


def _skip_block(block: ResidualBlock, sums: Accumulator) -> None:
    pass
