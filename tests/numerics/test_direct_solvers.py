"""The envelope and sparse factorizations, and the order of groups, against dense algebra and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import orth

from paribus.numerics.factorization import factorize_integers
from paribus.numerics.fixed_effects import border, envelope, nullity, schur, schur_solver
from paribus.numerics.fixed_effects.solver import FixedEffectSolver
from paribus.runtime import limits
from paribus.runtime.threads import numerical_context

ROWS = np.arange(600)


@pytest.fixture(autouse=True)
def disable_dense_solver(monkeypatch):
    monkeypatch.setattr(schur_solver, "DIRECT_LEVELS", 0)
    monkeypatch.setattr(border, "_MAX_BORDER_LEVELS", 6)
    with numerical_context():
        yield


def build_solver(effects, weights):
    return FixedEffectSolver([(factorize_integers([codes]), slopes) for codes, *slopes in effects], weights)


def assert_matches_dummies(effects, rng):
    weights, block = rng.lognormal(size=len(ROWS)), rng.normal(size=(3, len(ROWS)))
    dummies = [np.eye(codes.max() + 1)[codes] * np.c_[value] for codes, *slopes in effects for value in [1, *slopes]]
    basis, weighted = orth(np.hstack(dummies) * np.sqrt(weights)[:, None], 1e-10), block * np.sqrt(weights)
    solver = build_solver(effects, weights)
    solver.residualize(block, np.linalg.norm(weighted, axis=1))
    assert_allclose(block * np.sqrt(weights), weighted - weighted @ basis @ basis.T, atol=1e-7)
    assert solver.rank == basis.shape[1]
    return solver.schur_solver


@pytest.mark.parametrize("shape", ["blocks", "blocks with slopes", "ring", "chain"])
def test_envelope_factor_matches_dummies(shape, monkeypatch):
    monkeypatch.setattr(schur, "_MAX_UNSORTED_LEVELS", 0)
    monkeypatch.setattr(envelope, "_MAX_CACHED_ENTRIES", 0)
    monkeypatch.setattr(envelope, "_SAMPLE_GROUPS", 10)
    monkeypatch.setattr(envelope, "_MAX_FACTOR_FLOPS_PER_CELL", 30)
    rng = np.random.default_rng(0)
    pupil, slope = rng.integers(120, size=len(ROWS)), rng.integers(4, size=len(ROWS)) / 2
    teacher = pupil % 10 * 4 + rng.integers(4, size=len(ROWS))
    effects = {
        "blocks": [(pupil,), (teacher,)],
        "blocks with slopes": [(pupil, slope), (teacher, slope), (ROWS % 3,)],
        "ring": [(ROWS // 4,), (ROWS % 4,), (ROWS % 70,)],
        "chain": [(ROWS // 6,), ((ROWS + 3) // 6,)],
    }[shape]
    assert not assert_matches_dummies(effects, rng).iterative


def test_sorted_groups_match_dummies(monkeypatch):
    monkeypatch.setattr(schur, "_MAX_UNSORTED_LEVELS", 0)
    monkeypatch.setattr(schur_solver, "assemble_schur_matrix", lambda *_: None)
    rng = np.random.default_rng(0)
    exporter, importer, year = rng.integers([[9], [9], [4]], size=(3, len(ROWS)))
    effects = [(exporter * 9 + importer,), (exporter * 4 + year,), (importer * 4 + year,)]
    solver = assert_matches_dummies(effects, rng)
    assert not np.array_equal(solver._sorted_inner.columns, solver.schur.columns)


@pytest.mark.parametrize("iteration_count", [0, 300], ids=["solution and rank", "rank only"])
@pytest.mark.parametrize("seed", range(3))
def test_sparse_factor_matches_dummies(seed, iteration_count, monkeypatch):
    monkeypatch.setattr(envelope, "MAX_ENTRIES_PER_CELL", -1)
    monkeypatch.setattr(limits, "MAX_DENSE_LEVELS", 70)
    monkeypatch.setattr(schur_solver, "ITERATIONS_BEFORE_FACTORIZATION", iteration_count)
    monkeypatch.delattr(nullity, "_find_blocks")  # Further probes would call it.
    rng = np.random.default_rng(seed)
    firm = rng.integers(45, size=len(ROWS))[np.cumsum((ROWS % 6 == 0) | (rng.random(len(ROWS)) < 0.15)) - 1]
    year = ROWS % 6
    solver = assert_matches_dummies([(ROWS // 6, year / 1), (firm, year / 1), (year,)], rng)
    _, _, factor_rank = solver._method
    assert factor_rank == (None if iteration_count else solver.rank)


@pytest.mark.parametrize("log_deviation", [1, 5, 7])
def test_chain_with_uneven_weights_has_cell_means_as_fitted_values(log_deviation):
    rng, rows = np.random.default_rng(0), np.arange(60_000)
    weights, block = rng.lognormal(0, log_deviation, len(rows)), rng.normal(size=(1, len(rows)))
    # The graph is a tree, so the effects fit the mean of each edge exactly.
    edges = rows // 5
    expected = block[0] - (np.bincount(edges, weights * block[0]) / np.bincount(edges, weights))[edges]
    scale = np.sqrt(block**2 @ weights)
    build_solver([(rows // 10,), ((rows + 5) // 10,)], weights).residualize(block, scale)
    assert np.sqrt((block[0] - expected) ** 2 @ weights) < 1e-8 * scale[0]
