"""The fixed effects solver, its Schur complement and its leverage, against algebra on dense dummies."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import orth

from paribus.numerics.fixed_effects import border, envelope, schur_solver
from paribus.numerics.fixed_effects import solver as solver_module
from paribus.numerics.fixed_effects.assembly import assemble_schur_matrix
from paribus.numerics.fixed_effects.components import Effect
from paribus.numerics.fixed_effects.leverage import build_effect_leverage
from paribus.numerics.fixed_effects.solver import FixedEffectSolver
from paribus.runtime.simd import LANES, split_into_panels
from paribus.runtime.threads import numerical_context

ROW_COUNT = 240
rng = np.random.default_rng(0)
WEIGHTS, BLOCK, SLOPES = rng.lognormal(size=ROW_COUNT), rng.normal(size=(9, ROW_COUNT)), rng.random((2, ROW_COUNT))
UNIT, PERIOD, FIRM = rng.integers([[24], [5], [9]], size=(3, ROW_COUNT))


def make_effect(codes, *slopes):
    return Effect(codes.astype(np.int32), codes.max() + 2, slopes)  # The last level is empty.


DESIGNS = {
    "one-way": [make_effect(UNIT)],
    "nested": [make_effect(UNIT // 4), make_effect(UNIT)],
    "one-way slopes": [make_effect(UNIT, *SLOPES)],
    "two-way": [make_effect(UNIT), make_effect(FIRM)],
    "disconnected": [make_effect(UNIT), make_effect(FIRM + 9 * (UNIT % 2))],
    "chain": [make_effect(np.arange(ROW_COUNT) // 6), make_effect((np.arange(ROW_COUNT) + 3) // 6)],
    "age, period and cohort": [make_effect(FIRM), make_effect(PERIOD), make_effect(FIRM + PERIOD)],
    "slopes": [make_effect(UNIT, SLOPES[0]), make_effect(FIRM, SLOPES[1], FIRM / 3), make_effect(PERIOD)],
}
all_designs = pytest.mark.parametrize("effects", DESIGNS.values(), ids=DESIGNS)
multiway_designs = pytest.mark.parametrize("effects", list(DESIGNS.values())[3:], ids=list(DESIGNS)[3:])


@pytest.fixture(autouse=True)
def single_threaded_blas():
    with numerical_context():
        yield


@pytest.fixture(params=["direct", "envelope", "iterative"])
def method(request, monkeypatch):
    if request.param == "iterative":
        monkeypatch.setattr(envelope, "MAX_ENTRIES_PER_CELL", -1)
    if request.param != "direct":
        monkeypatch.setattr(schur_solver, "DIRECT_LEVELS", 0)


def build_solver(effects, weights=WEIGHTS):
    return FixedEffectSolver([effect.factorize() for effect in effects], weights)


def build_basis(effects, weights=WEIGHTS):
    """Return an orthonormal basis of the weighted dummies."""
    dummies = [
        np.eye(effect.level_count)[effect.codes] * np.c_[value] for effect in effects for value in [1, *effect.slopes]
    ]
    return orth(np.hstack(dummies) * np.sqrt(weights)[:, None], 1e-10)


def compute_residuals(effects, weights=WEIGHTS):
    """Return the weighted residuals of `BLOCK`."""
    basis, block = build_basis(effects, weights), BLOCK * np.sqrt(weights)
    return block - block @ basis @ basis.T


def build_columns(solver, indices):
    blocks = []
    for component in (solver.components[j] for j in indices):
        dummies = np.diag(component.squared_norms > 0)[component.factorization.codes]
        blocks.append(dummies * component.multiply_values(np.ones(ROW_COUNT))[:, None])
    return blocks


def solve_block(solver, initial_tables=None):
    """Return the effects on `BLOCK`, its weighted residuals and their Gram matrix."""
    columns, weighted = build_columns(solver, solver.solved_components), BLOCK * solver.weights
    gram = weighted @ BLOCK.T
    sums = [dummies.T @ weighted.T for dummies in columns]
    tables = solver.solve(sums, np.sqrt(gram.diagonal()), gram, initial_tables)
    return tables, (BLOCK - (np.hstack(columns) @ np.vstack(tables)).T) * np.sqrt(solver.weights), gram


@all_designs
def test_solution_and_rank(effects, method):
    solver, expected = build_solver(effects), compute_residuals(effects)
    _, residuals, gram = solve_block(solver)
    assert_allclose(residuals, expected, atol=1e-8)
    assert_allclose(gram, expected @ expected.T, atol=1e-9)
    assert solver.rank == build_basis(effects).shape[1]


@all_designs
@pytest.mark.parametrize("weights", [WEIGHTS[::-1].copy(), WEIGHTS**3], ids=["similar", "uneven"])
def test_reweighting_from_the_previous_solution(effects, weights, method):
    solver = build_solver(effects)
    reweighted = solver.with_weights(weights)
    _, residuals, _ = solve_block(reweighted, solve_block(solver)[0])
    assert_allclose(residuals, compute_residuals(effects, weights), atol=1e-7)
    assert reweighted.rank == build_basis(effects).shape[1]
    assert_allclose(solve_block(solver)[1], compute_residuals(effects), atol=1e-8)


def test_reweighting_repeats_neither_the_rank_nor_a_converged_solve(monkeypatch):
    monkeypatch.setattr(schur_solver, "DIRECT_LEVELS", 0)
    monkeypatch.setattr(envelope, "MAX_ENTRIES_PER_CELL", -1)
    solver = build_solver(DESIGNS["age, period and cohort"])
    tables, expected, _ = solve_block(solver)
    reweighted, iterations = solver.with_weights(WEIGHTS / 2), []
    monkeypatch.delattr(schur_solver, "count_null_vectors")
    monkeypatch.setattr(
        "paribus.numerics.fixed_effects.conjugate_gradient.raise_if_cancelled", lambda: iterations.append(1)
    )
    assert_allclose(solve_block(reweighted, tables)[1], expected / np.sqrt(2), atol=1e-9)
    assert not iterations
    assert reweighted.schur_solver.schur.columns is solver.schur_solver.schur.columns


@all_designs
@pytest.mark.parametrize("max_numpy_rows", [0, ROW_COUNT])
def test_residualizing_weighted_columns(effects, max_numpy_rows, monkeypatch):
    monkeypatch.setattr(solver_module, "MAX_NUMPY_ROWS", max_numpy_rows)
    solver = FixedEffectSolver.from_effects(effects, np.sqrt(WEIGHTS)).prepare_for_threads()
    assert_allclose(solver.residualize_columns(BLOCK * np.sqrt(WEIGHTS)), compute_residuals(effects), atol=1e-9)


@all_designs
def test_orthonormal_dummies_complete_the_span(effects):
    absorbed = effects[1:]
    dummies = FixedEffectSolver.from_effects(absorbed, np.sqrt(WEIGHTS)).build_orthonormal_dummies(effects[:1])
    actual = np.hstack([dummies.T, build_basis(absorbed)]) if absorbed else dummies.T
    expected = build_basis(effects)
    assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-9)


def test_small_resampling_jobs_do_not_load_numba():
    script = """
import sys, paribus as pb
fit = pb.regress('inv ~ value | firm + year', pb.example('grunfeld'))
fit.bootstrap(draws=500, seed=0), fit.wild_bootstrap('value', draws=500, seed=0)
fit.permutation_test('value', draws=500, seed=0)
assert 'numba' not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@multiway_designs
@pytest.mark.parametrize("max_border_levels", [0, 5, 64])
def test_schur_complement_in_implicit_and_assembled_form(effects, max_border_levels, monkeypatch):
    monkeypatch.setattr(border, "_MAX_BORDER_LEVELS", max_border_levels)
    solver = build_solver(effects)
    eliminated, remaining = (
        np.hstack(build_columns(solver, indices)) * np.sqrt(WEIGHTS)[:, None]
        for indices in (solver.eliminated_components, solver.remaining_components)
    )
    expected = remaining.T @ (remaining - eliminated @ np.linalg.lstsq(eliminated, remaining)[0])
    schur = solver.schur_solver.schur
    [panel] = split_into_panels(np.random.default_rng(1).normal(size=(schur.size, LANES)))
    assert_allclose(schur.multiply(panel), expected @ panel, atol=1e-10)

    border_columns, inner = border.split_border(schur)
    assembled = assemble_schur_matrix(border_columns, inner, schur.size**2, np.inf)
    assert_allclose(assembled.to_dense(), expected, atol=1e-10)
    for matrix in assembled, inner:
        border.add_border(border_columns, panel, product := matrix.multiply(panel))
        assert_allclose(product, expected @ panel, atol=1e-10)


@all_designs
def test_leverage_is_the_diagonal_of_the_hat_matrix(effects):
    solver = build_solver(effects)
    locations = [
        (factorization.codes, basis.evaluate(factorization.codes, slopes))
        for (factorization, slopes), basis in zip(solver.effects, solver.slope_bases)
    ]
    assert_allclose(WEIGHTS * build_effect_leverage(solver)(locations), np.square(build_basis(effects)).sum(axis=1))
