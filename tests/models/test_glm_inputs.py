"""Generalized linear models on extreme scales, with counts, and with offsets that differ between models."""

from functools import partial

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import optimize, stats

import paribus as pb


def make_data(row_count=400):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, row_count))
    columns = {"id": np.arange(row_count) // 10, "x": x, "z": z, "copies": rng.integers(1, 4, row_count)}
    return pl.DataFrame({**columns, "y": rng.poisson(np.exp(0.5 * x) * rng.gamma(2, 0.5, row_count))})


DATA = make_data()


@pytest.mark.parametrize("scale", [1e-14, 1e14])
@pytest.mark.parametrize("options", [{}, {"cluster": "id"}, {"vcov": "hc3"}])
def test_robust_poisson_inference_is_invariant_to_the_outcome_scale(scale, options):
    expected = pb.glm("y ~ x + z | id", DATA, "poisson", **options)
    fit = pb.glm("y ~ x + z | id", DATA.with_columns(pl.col("y") * scale), "poisson", **options)
    assert fit.se["x"] == approx(expected.se["x"])
    assert fit.test("x = z").p_value == approx(expected.test("x = z").p_value)
    assert_allclose(fit.slopes().tidy()["std_error"] / scale, expected.slopes().tidy()["std_error"], rtol=1e-6)
    assert fit.bootstrap(10, seed=1).se["x"] == approx(expected.bootstrap(10, seed=1).se["x"])


@pytest.mark.parametrize(("mean", "alpha"), [(1e3, 5e-4), (1e7, 5e-7)])
def test_a_small_alpha_maximizes_the_likelihood_of_large_counts(mean, alpha):
    rng = np.random.default_rng(1)
    y = rng.poisson(mean * np.exp(0.3 * DATA["x"].to_numpy()) * rng.gamma(1 / alpha, alpha, len(DATA)))
    fit = pb.glm("y ~ x", DATA.with_columns(y=y), "negative_binomial")

    def compute_loss(log_alpha):
        return -stats.nbinom.logpmf(y, np.exp(-log_alpha), 1 / (1 + np.exp(log_alpha) * fit.fitted)).sum()

    expected = optimize.minimize_scalar(compute_loss, bounds=np.log([alpha / 20, alpha * 20]))
    assert fit.dispersion == approx(np.exp(expected.x), rel=1e-3)
    assert fit.loglik == approx(-expected.fun)


@pytest.mark.parametrize("mean", [3, 1e8])
def test_a_negative_binomial_without_overdispersion_equals_poisson(mean):
    data = DATA.with_columns(y=(mean * (0.3 * pl.col("x")).exp() + pl.col("z")).round().abs())
    fit, expected = pb.glm("y ~ x", data, "negative_binomial"), pb.glm("y ~ x", data, "poisson", vcov="iid")
    assert fit.dispersion == 0
    assert (fit.se["x"], fit.loglik) == approx((expected.se["x"], expected.loglik), rel=1e-6)


@pytest.mark.parametrize("fit_model", [pb.regress, partial(pb.glm, family="poisson")])
def test_a_wald_comparison_requires_equal_offsets(fit_model):
    restricted = fit_model("y ~ x + offset(z)", DATA, vcov="hc1")
    with pytest.raises(pb.EstimationError, match="different offsets"):
        pb.anova(restricted, fit_model("y ~ x + z", DATA, vcov="hc1"))
    larger = fit_model("y ~ x + z + offset(z)", DATA, vcov="hc1")
    assert pb.anova(restricted, larger).tidy()["p_value"][-1] == approx(larger.p["z"], rel=1e-6, abs=0)


def test_a_comparison_names_separation_as_the_cause_of_different_samples():
    data = DATA.with_columns(flag=(pl.col("y") == 0) & (pl.col("id") < 5), x=pl.when(pl.col("id") < 39).then("x"))
    with pytest.raises(pb.EstimationError, match="leaves out the separated rows"):
        pb.anova(pb.glm("y ~ x", data, "poisson"), pb.glm("y ~ x + flag", data, "poisson"))


@pytest.mark.parametrize(
    ("family", "outcome"), [("logit", "I(y > 0)"), ("gamma", "I(y + 1)"), ("negative_binomial", "y")]
)
def test_counts_equal_repeated_rows(family, outcome):
    formula = f"{outcome} ~ x + offset(z / 3) | id"
    fit = pb.glm(formula, DATA, family, counts="copies")
    expected = pb.glm(formula, DATA[np.arange(len(DATA)).repeat(DATA["copies"])], family)
    assert (fit.coef["x"], fit.se["x"], fit.bic) == approx((expected.coef["x"], expected.se["x"], expected.bic))
    assert pb.glm(f"{outcome} ~ 1", DATA, family).pseudo_r2 == 0


@pytest.mark.parametrize("family", ["logit", "probit"])
def test_a_bias_correction_that_overshoots_is_refused(family):
    rng = np.random.default_rng(0)
    x, error = rng.normal(size=2000), rng.logistic(size=2000)
    data = {"id": np.arange(2000) // 5, "x": x, "strong": error < 4 * x, "unrelated": error < 0}
    with pytest.raises(pb.EstimationError, match="overshoots"):
        pb.glm("strong ~ x | id", data, family)
    assert pb.glm("strong ~ x | id", data, family, bias_correction=None).coef["x"] > 0
    assert abs(pb.glm("unrelated ~ x | id", data, family).t["x"]) < 3
