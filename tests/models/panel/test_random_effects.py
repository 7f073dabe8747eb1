import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx
from reference import assert_same_fit, fit_dense, make_dummies, make_panel

import paribus as pb

FORMULA = "y ~ x + z + s + factor(t)"


def build_columns(data):
    return np.column_stack([np.ones(len(data)), data["x", "z", "s"], make_dummies(data, "t")[:, 1:]])


def fit_by_matrices(data):
    """The variances that equate two quadratic forms to their expectations, and the inverse root of the covariance."""
    y, x, groups = data["y"].to_numpy(), build_columns(data), make_dummies(data, "id")
    same, mean, eye = groups @ groups.T, groups @ np.linalg.pinv(groups), np.eye(len(y))

    def make_annihilator(space):
        u, sizes, _ = np.linalg.svd(space @ x, full_matrices=False)
        return space - u[:, sizes > 1e-9] @ u[:, sizes > 1e-9].T

    forms = make_annihilator(eye - mean), make_annihilator(mean)
    expectations = [[form.trace(), (form @ same).trace()] for form in forms]
    noise, effect = np.linalg.solve(expectations, [y @ form @ y for form in forms])
    values, vectors = np.linalg.eigh(eye + effect / noise * same)
    return noise, effect, (vectors / np.sqrt(values)) @ vectors.T


def test_equals_gls_with_the_whole_covariance_matrix(data):
    noise, effect, root = fit_by_matrices(data)
    y, x = root @ data["y"].to_numpy(), root @ build_columns(data)
    expected, null = fit_dense(y, x), fit_dense(y, x[:, 0])
    fit = pb.random_effects(FORMULA, data, group="id")
    assert effect > 0 and dict(fit.variance_components) == approx({"group": effect, "idiosyncratic": noise})
    assert_allclose(np.asarray(fit.coef), expected.coef)
    assert_allclose(fit.vcov, expected.iid(), atol=1e-12)
    rss, tss = expected.residual @ expected.residual, null.residual @ null.residual
    assert (fit.r2, fit.f.statistic) == approx((1 - rss / tss, (tss - rss) / 7 / rss * expected.df))
    sizes = data.group_by("id").len().sort("id")["len"].to_numpy()
    assert_allclose(fit.theta["theta"], 1 - np.sqrt(noise / (noise + sizes * effect)))
    assert fit.glance()["sigma_u"].item() == approx(effect**0.5) and "Theta" in str(fit)


@pytest.mark.parametrize(
    "errors",
    [{"vcov": "hc1"}, {"vcov": "hc3"}, {"cluster": "id"}, {"cluster": "region"}, {"vcov": "cr2", "cluster": "id"}],
)
def test_robust_errors_are_those_of_the_transformed_rows(data, errors):
    root = fit_by_matrices(data)[2]
    columns = {f"x{j}": column for j, column in enumerate((root @ build_columns(data)).T)}
    transformed = data.with_columns(y=root @ data["y"].to_numpy(), **columns)
    expected = pb.regress("y ~ 0 + " + " + ".join(columns), transformed, **errors)
    assert_same_fit(pb.random_effects(FORMULA, data, group="id", **errors), expected)
    assert_same_fit(pb.random_effects(FORMULA, data, group="id").with_vcov(**errors), expected)


def test_a_negative_variance_gives_pooled_least_squares(data):
    data = data.with_columns(y=pl.col("y") - pl.col("y").mean().over("id"))
    fit = pb.random_effects("y ~ x", data, group="id")
    assert_same_fit(fit, pb.regress("y ~ x", data))
    assert "set to zero" in " ".join(fit.notes)


def test_huge_effects_leave_the_within_slopes_and_still_show_collinearity(data):
    data = data.with_columns(y=pl.col("y") + 1e7 * pl.col("id").cos(), twice=0.3 * pl.col("s") + 0.1)
    fit = pb.random_effects("y ~ x + s + twice", data, group="id")
    assert fit.coef["x"] == approx(pb.regress("y ~ x | id", data).coef["x"]) and list(fit.omitted) == ["twice"]


def test_counts_repeat_rows(data):
    repeated = data[np.repeat(np.arange(len(data)), data["c"])]
    fit = pb.random_effects(FORMULA, data, group="id", counts="c", cluster="id")
    assert_same_fit(fit, pb.random_effects(FORMULA, repeated, group="id", cluster="id"))


def test_fitted_values_are_on_the_outcomes_scale(data):
    fit = pb.random_effects("y ~ x", data, group="id", where="t > 0")
    fitted = pl.when(pl.col("t") > 0).then(fit.coef["(Intercept)"] + fit.coef["x"] * pl.col("x"))
    assert_allclose(fit.augment(), data.select(fitted=fitted, residual=pl.col("y") - fitted))
    assert_allclose(fit.predict(data.filter(pl.col("t") > 0))["fitted"], fit.augment()["fitted"].drop_nulls())


def test_a_scan_and_a_pickle_give_the_same_fit(data, scanned):
    expected = pb.random_effects(FORMULA, data, group="id", cluster="region")
    fit = pb.random_effects(FORMULA, scanned(data), group="id")
    assert not fit.solution.sample.in_memory
    assert_same_fit(fit.with_vcov(cluster="region"), expected)
    again = pickle.loads(pickle.dumps(expected))
    assert str(again) == str(expected) and again.theta.equals(expected.theta)
    assert_allclose(again.augment(), expected.augment())


@given(st.integers(0, 999), st.sampled_from([1e-9, 1.0, 1e9]), st.sampled_from([0.0, 1e6]))
def test_units_offsets_order_and_labels_do_not_matter(seed, unit, offset):
    data = make_panel(seed, keep=0.8)
    other = data.with_columns(x=(pl.col("x") + offset) * unit, id=pl.format("w{}", "id")).reverse()
    for estimator in (pb.random_effects, pb.between):
        fit, moved = (estimator("y ~ x + z", frame, group="id") for frame in (data, other))
        assert (moved.coef["x"] * unit, moved.t["x"], moved.r2) == approx((fit.coef["x"], fit.t["x"], fit.r2))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"weights": "w"}, "no weights"),
        ("y ~ x | t", {}, "absorb no effects"),
        ("y ~ x", {"group": "id:t"}, "several observations"),
        ("I(id / 7) ~ x", {}, "no idiosyncratic error"),
        ("y ~ x + factor(id)", {}, "fit the means"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(pb.ParibusError, match=message):
        pb.random_effects(formula, make_panel(), **{"group": "id"} | options)
