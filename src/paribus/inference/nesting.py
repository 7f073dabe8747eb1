"""Check that one fit is nested in another on the same rows, and find the restrictions that it imposes."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import numpy as np

from paribus.arrays import Floats
from paribus.covariance.score_model import ResidualBlock, ResidualOperator, ScoreModel
from paribus.design.sample.passes import InMemoryRows
from paribus.design.sample.row_view import RowView
from paribus.errors import DataError, EstimationError, ParibusError
from paribus.inference.estimability import find_linear_dependencies, find_testable_contrasts, make_unit_rows
from paribus.inference.samples import add_row_mismatches, check_row_mismatches, check_same_size, make_sample_error
from paribus.models.solution import LeastSquaresSolution
from paribus.numerics.accumulator import Accumulator
from paribus.numerics.fixed_effects.solver import FixedEffectSolver
from paribus.numerics.matrix import BlockMatrix
from paribus.numerics.scatter_gather import multiply_optional


def find_nesting_restrictions(
    restricted: LeastSquaresSolution, unrestricted: LeastSquaresSolution, *, with_contrasts: bool
) -> Floats:
    """Return orthonormal contrasts (m, k) of `unrestricted` that are zero in `restricted`, fixed effects aside.

    Without `with_contrasts` the nesting is only checked, and the result may be empty.
    """
    check_same_size(restricted, unrestricted)
    contrasts = _compare_by_name(restricted, unrestricted)
    return _compare_by_rows(restricted, unrestricted, with_contrasts) if contrasts is None else contrasts


def _compare_by_name(restricted: LeastSquaresSolution, unrestricted: LeastSquaresSolution) -> Floats | None:
    """Return the contrasts without a pass if `restricted` has a subset of the columns, and otherwise None."""
    design, formula, nested_formula = unrestricted.design, unrestricted.design.formula, restricted.design.formula
    if nested_formula.intercept != formula.intercept or nested_formula.outcome != formula.outcome:
        return None
    if set(nested_formula.effects) != set(formula.effects):
        return None
    indices = {design.names[index]: index for index in design.get_column_indices(design.terms, intercept=True)}
    kept = set(restricted.terms)
    if not kept <= indices.keys():
        return None
    added = [index for name, index in indices.items() if name not in kept]
    aliases = find_linear_dependencies(unrestricted)[1]
    contrasts = find_testable_contrasts(unrestricted, make_unit_rows(added, design.width), aliases)
    discrepancies = contrasts @ unrestricted.orthonormal_coef
    implied_rss = unrestricted.rss + float(discrepancies @ discrepancies)
    matches = _is_same_rss(implied_rss, restricted.rss, unrestricted) and math.isclose(restricted.tss, unrestricted.tss)
    return contrasts if matches and len(contrasts) == unrestricted.rank - restricted.rank else None


def _is_same_rss(first_rss: float, second_rss: float, fit: LeastSquaresSolution) -> bool:
    return abs(first_rss**0.5 - second_rss**0.5) <= 1e-10 * fit.null_rss**0.5 + 4 * fit.rounding_error_bound


@dataclass(frozen=True, eq=False)
class _Probes:
    """Two random vectors in the span of the restricted model: one of its terms, and one of its fixed effects.

    With probability one, both lie in the unrestricted model's span only if the models are nested. `rows` are the
    restricted model's rows, if both samples are in memory.
    """

    operator: ResidualOperator
    rows: RowView | None
    combination: Floats
    tables: list[Floats]


def _compare_by_rows(
    restricted: LeastSquaresSolution, unrestricted: LeastSquaresSolution, with_contrasts: bool
) -> Floats:
    rng, row_source = np.random.default_rng(0), restricted.sample.row_source
    components = restricted.effect_solver.components if restricted.effect_solver else []
    tables = [
        rng.standard_normal(component.factorization.level_count) * np.sqrt(component.inverse_squared_norms)
        for component in components
    ]
    rows = row_source.rows if isinstance(row_source, InMemoryRows) and unrestricted.sample.in_memory else None
    combination = restricted.operator.basis @ rng.standard_normal(len(restricted.coef))
    probes = _Probes(restricted.operator, rows, combination, tables)
    absorbed = unrestricted.effect_solver.components if unrestricted.effect_solver else []
    accumulator_size = sum(2 * component.factorization.level_count for component in absorbed)
    # Effects that both fits absorb are orthogonal to the unrestricted model's regressors already.
    other_effects = set(restricted.design.formula.effects) - set(unrestricted.design.formula.effects)
    has_other_effects = with_contrasts and bool(other_effects)
    visit = partial(_add_probe_products, probes, unrestricted.operator, with_contrasts, has_other_effects)
    if rows is not None:
        restricted.sample.check_unmodified()
        sums = unrestricted.reduce_blocks(visit, accumulator_size)
    else:
        sums = _attach_restricted_columns(restricted, unrestricted).reduce_blocks(visit, accumulator_size)
    if sums.get("unknown levels"):
        raise make_sample_error(restricted, unrestricted)
    check_row_mismatches(restricted, unrestricted, sums)
    if not _is_same_rss(sums["restricted rss"], restricted.rss, restricted):
        raise make_sample_error(restricted, unrestricted)

    squares = sums["squares"]
    explained = np.square(sums["coordinates"]).sum(axis=0) + _compute_absorbed_squares(unrestricted.effect_solver, sums)
    # The larger fit's residuals must also be orthogonal to the difference between the fits.
    tolerance = 1e-7 * (restricted.rss * unrestricted.rss) ** 0.5
    tolerance += 4 * unrestricted.rounding_error_bound * restricted.null_rss**0.5
    if abs(sums["crossed"]) > tolerance or (squares - explained > 1e-9 * squares).any():
        raise EstimationError(
            f"The models are not nested: {restricted.design.formula.text!r} is not a special case of "
            f"{unrestricted.design.formula.text!r}.",
            "Compare each with a model that has the terms of both, or compare their AIC.",
        )
    if not with_contrasts:
        return np.zeros((0, len(unrestricted.coef)))
    shared = [sums["shared"]]
    for j, component in enumerate(components if has_other_effects else []):
        scale = np.sqrt(component.inverse_squared_norms)[:, None]
        shared.append(sums["effect", j] @ unrestricted.operator.basis * scale)
    stacked = np.vstack(shared)
    eigenvalues, vectors = np.linalg.eigh(stacked.T @ stacked)
    return vectors[:, eigenvalues < 1e-10].T


def _attach_restricted_columns(restricted: ScoreModel, unrestricted: ScoreModel) -> ScoreModel:
    """Return `unrestricted` on a scan that also reads the columns of `restricted`."""
    specification, sample = restricted.sample.specification, unrestricted.sample
    for node in specification.lag_terms:
        if node not in sample.specification.lag_terms:
            raise EstimationError(
                f"{node.text} cannot be compared with a fit on a scan.", "Load the data and fit both."
            )
    try:
        return replace(unrestricted, sample=sample.attach_columns(specification.required_variables))
    except ParibusError:
        raise make_sample_error(restricted, unrestricted) from None


def _add_probe_products(
    probes: _Probes,
    unrestricted: ResidualOperator,
    with_contrasts: bool,
    has_other_effects: bool,
    block: ResidualBlock,
    sums: Accumulator,
) -> None:
    rows = block.rows
    if probes.rows is not None:
        rows = probes.rows.slice(rows.offset, rows.offset + len(rows))
    try:
        restricted = ResidualBlock(probes.operator, rows)
        located = [projection.locate(rows) for projection in probes.operator.design.projections]
    except DataError:  # A level that is not in the restricted model's sample.
        sums.add("unknown levels", 1)
        return
    add_row_mismatches(restricted, block, sums)
    weights = 1.0 if block.weights is None else block.weights
    sums.add("restricted rss", restricted.summarize_residuals().rss)
    sums.add("crossed", block.compute_weighted_residuals() @ (restricted.residuals - block.residuals))

    probe_values = np.vstack([restricted.matrix.multiply(probes.combination), np.zeros(len(rows))])
    components = [(codes, multipliers) for codes, values in located for multipliers in values]
    for j, ((codes, multipliers), table) in enumerate(zip(components, probes.tables)):
        probe_values[1] += multiply_optional(table.take(codes), multipliers)
        if has_other_effects:
            row_weights = multiply_optional(block.weights, multipliers)
            sums.add_by_level(("effect", j), codes, len(table), block.matrix, row_weights)
    weighted_q = block.compute_orthonormal_columns() * weights
    sums.add("squares", np.vecdot(probe_values * weights, probe_values))
    sums.add("coordinates", weighted_q @ probe_values.T)
    if with_contrasts:
        sums.add("shared", restricted.compute_orthonormal_columns() @ weighted_q.T)
    indices, probe_matrix = count(), BlockMatrix(probe_values)
    for projection in unrestricted.design.projections:
        codes, values = projection.locate(block.rows)
        for multipliers in values:
            row_weights = multiply_optional(block.weights, multipliers)
            sums.add_by_level(
                ("sums", next(indices)), codes, projection.grouping.level_count, probe_matrix, row_weights
            )


def _compute_absorbed_squares(solver: FixedEffectSolver | None, sums: Accumulator) -> Floats | float:
    """Return the squared norm of each probe's projection onto the fixed effects."""
    if solver is None:
        return 0.0
    right_sides = [sums["sums", j] for j in solver.solved_components]
    tables = solver.solve([table.copy() for table in right_sides], np.sqrt(sums["squares"]))
    return sum(np.vecdot(table.T, level_sums.T) for table, level_sums in zip(tables, right_sides))
