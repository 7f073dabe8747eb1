"""Absorbed effects equal dummies, in their slopes and in their rank, on every shape of graph."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import assert_same_fit, fit_dense, make_dummies, make_panel
from threadpoolctl import threadpool_limits

import paribus as pb
from paribus.numerics.fixed_effects import envelope, schur_solver
from paribus.runtime import limits

SHAPES = ["crossed", "islands", "age, year and cohort", "nested", "chain"]


def make_graph(shape, rows, levels, seed=0):
    rng = np.random.default_rng(seed)
    a, b, c = rng.integers(levels, size=(3, rows))
    if shape == "islands":
        island = rng.integers(5, size=rows)
        a, b, c = (key - key % 5 + island for key in (a, b, c))
    elif shape == "age, year and cohort":
        b, c = b % 8, a + b % 8
    elif shape == "nested":
        b = a // 3
    elif shape == "chain":
        b, c = a + b % 2, a // 2 + c % 2
    x = rng.normal(size=rows) + np.sin(a) + b / levels
    y = x + rng.normal(size=rows) + np.cos(b) + c % 3
    s, w = 2000 + rng.integers(4, size=rows), rng.lognormal(size=rows)
    return pl.DataFrame({"y": y, "x": x, "a": a, "b": b, "c": c, "s": s, "w": w})


def assert_equals_dummies(data, effects, weights=None):
    fit = pb.regress("y ~ x | " + " + ".join(effects), data, weights=weights, vcov="iid", keep_singletons=True)
    columns = [make_dummies(data, effect[0]) for effect in effects]
    columns += [
        indicators * (data.select("s").to_numpy() - 2000) for indicators, e in zip(columns, effects) if "[s]" in e
    ]
    with threadpool_limits(1):  # BLAS's threads crawl on a busy machine.
        expected = fit_dense(data["y"], data["x"], np.hstack(columns), data[weights] if weights else None)
    assert fit.df_resid == expected.df
    assert_allclose([fit.coef["x"], fit.vcov[0, 0]], [expected.coef[0], expected.iid()[0, 0]], rtol=1e-8)
    assert_allclose(fit.augment()["residual"], expected.residual, atol=1e-6)
    return fit


@pytest.mark.parametrize("direct_levels", [schur_solver.DIRECT_LEVELS, 0], ids=["direct", "iterative"])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("effects", ["a b", "c b a", "a[s]", "a[s] b", "a b[s] c"])
def test_small_graphs(shape, effects, direct_levels, monkeypatch):
    monkeypatch.setattr(schur_solver, "DIRECT_LEVELS", direct_levels)
    for weights in None, "w":
        assert_equals_dummies(make_graph(shape, 150, 25), effects.split(), weights)


@pytest.mark.parametrize(
    "shape, levels, effects", [("chain", 560, "ab"), ("islands", 280, "abc"), ("age, year and cohort", 540, "abc")]
)
def test_graphs_too_large_to_solve_directly(shape, levels, effects, monkeypatch):
    monkeypatch.setattr(envelope, "MAX_ENTRIES_PER_CELL", -1)
    fit = assert_equals_dummies(make_graph(shape, 1_500, levels), effects, "w")
    assert fit.solution.effect_solver.schur_solver.iterative


def test_a_nearly_saturated_graph_with_slopes():
    assert_equals_dummies(make_graph("chain", 1_100, 260), ["a", "b[s]", "c[s]"], "w")


@pytest.mark.parametrize("shape, lost", [("crossed", 2), ("islands", 10), ("age, year and cohort", 3)])
def test_large_dense_graphs_leave_residuals_orthogonal_to_every_level(shape, lost):
    data = make_graph(shape, 120_000, 700)
    fit = pb.regress("y ~ x | a + b + c", data, keep_singletons=True)
    data = data.with_columns(fit.augment())
    assert fit.df_resid == len(data) - 1 - sum(data[key].n_unique() for key in "abc") + lost
    assert abs(data["residual"].dot(data["x"])) < 1e-6
    for key in "abc":
        assert data.group_by(key).agg(pl.col("residual").mean())["residual"].abs().max() < 1e-8


@given(st.integers(0, 999), st.sampled_from(SHAPES), st.permutations("abc"))
def test_the_order_of_rows_and_effects_and_the_labels_do_not_matter(seed, shape, order):
    data = make_graph(shape, 120, 15, seed)
    other = data.sample(fraction=1, shuffle=True, seed=seed).with_columns(pl.col("a").hash(), pl.format("b{}", "b"))
    fit = pb.regress("y ~ x | " + " + ".join(order), other, cluster="a")
    assert_same_fit(fit, pb.regress("y ~ x | a + b + c", data, cluster="a"))


@pytest.mark.parametrize("key", ["a:b", "a^b"])
def test_combined_keys(key):
    data = make_graph("crossed", 600, 13)
    fit = pb.regress(f"y ~ x | {key}", data.with_columns(pl.col("a").cast(pl.String)))
    assert_same_fit(fit, pb.regress("y ~ x | both", data.with_columns(both=pl.col("a") * 100 + pl.col("b"))))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("effects", ["a", "b + a", "a + b + c", "a[s] + b", "c + a[s]"])
def test_the_effects_add_up_to_the_fitted_values(shape, effects):
    data = make_graph(shape, 150, 25)
    fit = pb.regress(f"y ~ x | {effects}", data, weights="w", keep_singletons=True)
    total = fit.coef["x"] * data["x"]
    for name, table in fit.fixed_effects().items():
        rows = data.join(table, left_on=name[0], right_on="level", maintain_order="left")
        total += rows["estimate"] + (rows["slope[s]"].fill_null(0) * rows["s"] if "[s]" in name else 0)
    assert_allclose(total, fit.augment()["fitted"], atol=1e-7)


def test_the_first_effect_carries_the_constant():
    data = make_panel()
    effects = pb.regress("y ~ x | g + id", data).fixed_effects()
    expected = np.asarray(pb.regress("y ~ 0 + g + factor(id) + x", data).coef)
    assert effects["g"]["level"].to_list() == ["east", "north", "west"]
    assert_allclose(effects["g"]["estimate"], expected[:3])
    assert_allclose(effects["id"]["estimate"], [0, *expected[3:-1]], atol=1e-10)


def test_a_solver_that_cannot_converge_gives_an_error(monkeypatch):
    monkeypatch.setattr(schur_solver, "DIRECT_LEVELS", 0)
    monkeypatch.setattr(envelope, "MAX_ENTRIES_PER_CELL", -1)
    monkeypatch.setattr(limits, "MAX_DENSE_LEVELS", 0)
    monkeypatch.setattr(schur_solver, "solve_conjugate_gradient", lambda *_: False)
    with pytest.raises(pb.EstimationError, match="did not converge"):
        pb.regress("y ~ x | a + b", make_graph("chain", 300, 50))


@pytest.mark.parametrize("seed", range(12))
def test_very_uneven_weights_leave_the_rank_as_it_is(seed):
    rng, n = np.random.default_rng(seed), 400
    a, t, x = rng.integers(90, size=n), rng.integers(6, size=n), rng.normal(size=n)
    keys = {"a": a, "b": a // 3 + rng.integers(2, size=n), "c": a % 7 + t, "t": t}
    data = {"y": x + rng.normal(size=n), "x": x, "w": np.exp(rng.uniform(-13, 13, n)), **keys}
    fit = pb.regress("y ~ x | a + b + c + t", data, weights="w", keep_singletons=True)
    design = np.column_stack([x, *(np.eye(90)[codes] for codes in keys.values())])
    assert fit.df_resid == n - np.linalg.matrix_rank(design)
    assert_allclose(fit.predict(data)["fitted"], fit.augment()["fitted"], atol=1e-6)
