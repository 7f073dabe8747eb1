"""The rank of absorbed effects equals that of their dense design matrix, on every route that counts it."""

import itertools

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

import paribus as pb
from paribus.numerics.factorization import factorize_integers
from paribus.numerics.fixed_effects import nullity, schur_solver
from paribus.numerics.fixed_effects.solver import FixedEffectSolver

ROUTES = {
    "default": {},
    "probes": {"PROBES_BEFORE_FACTORIZATION": 10**6},
    "few pair vectors": {"MAX_PAIR_VECTORS": 3},
    "factorization": {"MAX_PAIR_VECTORS": 0, "PROBES_BEFORE_FACTORIZATION": 0},
}


def draw_effects(seed):
    """Two to four effects, each on a random pair of keys, some with slopes, in up to five disconnected blocks."""
    rng = np.random.default_rng(seed)
    row_count = rng.integers(60, 300)
    keys = [rng.integers(rng.integers(2, 12), size=row_count) for _ in range(4)]
    block = rng.integers(rng.choice([1, 1, 5]), size=row_count)
    effects = []
    for first, second in rng.permutation(list(itertools.combinations(range(4), 2)))[: rng.integers(2, 5)]:
        slopes = [keys[rng.integers(4)] / 10] if rng.random() < 0.3 else []
        effects.append((factorize_integers([block * 400 + keys[first] * 20 + keys[second]]), slopes))
    return effects, [None, rng.lognormal(size=row_count), np.exp(rng.uniform(-8, 8, row_count))][seed % 3]


def compute_dense_rank(effects):
    columns = [np.eye(key.level_count)[key.codes] * np.c_[value] for key, slopes in effects for value in [1, *slopes]]
    with threadpool_limits(1):
        return np.linalg.matrix_rank(np.hstack(columns))


@pytest.mark.parametrize("route", ROUTES)
def test_random_designs_have_the_dense_rank(route, monkeypatch):
    monkeypatch.setattr(schur_solver, "DIRECT_LEVELS", 0)
    for name, value in ROUTES[route].items():
        monkeypatch.setattr(nullity, name, value)
    for seed in range(20):
        effects, weights = draw_effects(seed)
        with threadpool_limits(1):
            solver = FixedEffectSolver(effects, weights)
            assert (solver.rank, solver.rank_error) == (compute_dense_rank(effects), 0), seed


def build_grid(**sizes):
    keys = np.indices(tuple(sizes.values())).reshape(len(sizes), -1)
    x, y = np.random.default_rng(0).normal(size=(2, keys.shape[1]))
    return pl.DataFrame(dict(zip(sizes, keys)) | {"x": x, "y": y})


@pytest.fixture
def no_factorization(monkeypatch):
    monkeypatch.setattr(schur_solver, "DIRECT_LEVELS", 0)
    monkeypatch.setattr(nullity, "PROBES_BEFORE_FACTORIZATION", 10**6)


@pytest.mark.parametrize("scan", [False, True])
@pytest.mark.parametrize(
    "sizes, effects, expected_df",
    [
        ({"p": 3000, "i": 2, "j": 2, "t": 2}, "p:i:t + p:j:t + p:i:j", 3000),
        ({"p": 3000, "i": 2, "j": 2, "t": 2}, "p:i:t + p:j:t + p:i:j + i:j:t", 2999),
        ({"p": 1500, "side": 2, "t": 6}, "p:side[t] + p:t", 1500 * 4),
        ({"i": 5, "j": 6, "t": 300}, "i:t + j:t + i:j", 4 * 5 * 299),
    ],
)
def test_balanced_designs_have_the_anova_df(sizes, effects, expected_df, scan, no_factorization, tmp_path):
    data = build_grid(**sizes)
    if scan:
        data.write_parquet(tmp_path / "data.parquet")
        data = pl.scan_parquet(tmp_path / "data.parquet")
    fit = pb.regress(f"y ~ x | {effects}", data)
    assert fit.df_resid == expected_df - 1
    assert not any("rank" in note for note in fit.notes)


def test_leverage_and_predictions_agree_with_the_rank(monkeypatch):
    monkeypatch.setattr(schur_solver, "DIRECT_LEVELS", 0)
    grid = build_grid(p=30, side=2, t=5)
    data = grid.filter((pl.col("p") > 0) | (pl.col("side") == 0) | (pl.col("t") == 0))
    fit = pb.regress("y ~ x | p:side[t] + p:t", data, keep_singletons=True)
    assert_allclose(fit.diagnostics().influence["leverage"].sum(), fit.n - fit.df_resid)
    assert fit.predict(grid, unknown="null")["fitted"].fill_nan(None).null_count() == len(grid) - len(data)


def test_estimated_rank_is_within_one_percent_of_df_resid_with_a_note(no_factorization, monkeypatch):
    monkeypatch.setattr(nullity, "MAX_PAIR_VECTORS", 0)
    monkeypatch.setattr(nullity, "MAX_PROBES", 16)
    fit = pb.regress("y ~ x | i:t + j:t + i:j", build_grid(i=30, j=30, t=30))
    assert abs(fit.df_resid - (29**3 - 1)) <= fit.solution.effect_solver.rank_error <= 0.01 * fit.df_resid
    assert any("rank" in note for note in fit.notes)


def test_estimated_rank_beyond_one_percent_of_df_resid_is_an_error(no_factorization, monkeypatch):
    monkeypatch.setattr(nullity, "MAX_PAIR_VECTORS", 0)
    monkeypatch.setattr(nullity, "MAX_PROBES", 8)
    data = build_grid(i=30, j=30, t=30).filter((pl.col("i") + pl.col("j") + pl.col("t")) % 30 < 4)
    with pytest.raises(pb.EstimationError, match="rank of the absorbed effects"):
        pb.regress("y ~ x | i:t + j:t + i:j", data)
