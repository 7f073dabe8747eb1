from itertools import product

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import make_panel

import paribus as pb
from paribus.inference.resampling import random_draws, wild
from paribus.numerics.fixed_effects import dummies


@pytest.mark.parametrize("algorithm", ["sums", "table", "per draw"])
@pytest.mark.parametrize("absorbed", ["", "| id", "| id + t[w]"])
@pytest.mark.parametrize(("cluster", "distribution"), [(None, "rademacher"), (None, "webb"), ("id", "webb")])
def test_draws_equal_refits(monkeypatch, algorithm, absorbed, cluster, distribution):
    if algorithm != "sums":
        monkeypatch.setattr(dummies, "_MAX_DUMMY_VALUES", 0)
        monkeypatch.setattr(wild, "_MAX_TABULATED_UNITS", 100 if algorithm == "table" else 0)
    data, formula = make_panel(), f"y ~ x + z + g {absorbed}"
    codes = np.arange(len(data)) if cluster is None else data[cluster].to_numpy()

    def compute_t(sample):
        combination = pb.regress(formula, sample, weights="w", cluster=cluster).estimate("x + 2*z")
        return (combination.estimate - 0.5) / combination.std_error

    # Under the null x = 0.5 - 2 z.
    null = pb.regress(f"I(y - 0.5 * x) ~ I(z - 2 * x) + g {absorbed}", data, weights="w").augment()["residual"]
    weights = random_draws.run_batches(
        lambda rng, *_: next(random_draws.draw_wild_weights(rng, 99, codes.max() + 1, distribution))[1], 99, 99, 1, ""
    )
    expected = [compute_t(data.with_columns(y=data["y"] - null + null * v[codes])) for v in weights[:3]]
    fit = pb.regress(formula, data, weights="w", cluster=cluster)
    result = fit.wild_bootstrap("x + 2*z = 0.5", draws=99, weights=distribution, seed=1)
    assert_allclose(result.draws["t"][:3], expected, rtol=1e-8)
    assert result.statistic == pytest.approx(compute_t(data))
    assert result.estimate == pytest.approx(fit.coef["x"] + 2 * fit.coef["z"])
    assert result.p_value == (1 + (result.draws["t"].abs() >= abs(result.statistic)).sum()) / 100


def test_few_clusters_are_enumerated():
    data = make_panel(units=5)
    null = pb.regress("z ~ y | t", data).augment()["residual"]
    statistics = [
        pb.regress("z ~ x + y | t", data.with_columns(z=data["z"] - null + null * np.repeat(v, 6)), cluster="id").t["x"]
        for v in product([-1, 1], repeat=5)
    ]
    fit = pb.regress("z ~ x + y | t", data, cluster="id")
    result = fit.wild_bootstrap("x", weights="rademacher")
    assert result.exact and result.p_value == np.mean(np.abs(statistics) >= abs(fit.t["x"]) * (1 - 1e-10))
    # The sample and its negation are 2 of 32 cases, however false the null.
    assert fit.wild_bootstrap("x = 1e7", weights="rademacher").p_value == 2 / 32
    assert (result.conf_low, result.conf_high) == (-np.inf, np.inf) and "unbounded" in result.notes[0]
    assert (fit.wild_bootstrap("x").weights, len(fit.wild_bootstrap("x").draws)) == ("webb", 6**5)


@pytest.mark.parametrize("cluster", [None, "id", "firm"])
@pytest.mark.parametrize("level", [0.8, 0.95])
def test_the_interval_contains_the_nulls_that_the_test_accepts(cluster, level):
    fit = pb.regress("y ~ x + z | t", make_panel(), cluster=cluster)
    result = fit.wild_bootstrap("-2*x = 0", draws=999, level=level, seed=1)
    for end, outward in ((result.conf_low, -1e-6), (result.conf_high, 1e-6)):
        inside, outside = (
            fit.wild_bootstrap(f"-2*x = {end + s}", draws=999, seed=1).p_value for s in (-outward, outward)
        )
        assert outside <= 1 - level + 1e-9 < inside


def test_the_statistic_is_cr1_or_hc1_whatever_the_fit_has():
    data = make_panel()
    assert pb.regress("y ~ x", data).wild_bootstrap("x").statistic == pytest.approx(
        pb.regress("y ~ x", data, vcov="hc1").t["x"]
    )
    expected = pb.regress("y ~ x", data, cluster="id").wild_bootstrap("x = 2", seed=1).tidy()
    for result in (
        pb.regress("y ~ x", data, cluster="id", vcov="cr3").wild_bootstrap("x = 2", seed=1),
        pb.regress("y ~ x", data).wild_bootstrap("x = 2", cluster="id", seed=1),
    ):
        assert_allclose(result.tidy().row(0)[1:], expected.row(0)[1:])


@pytest.mark.parametrize("cluster", [None, "id"])
def test_counts_equal_repeated_rows(cluster):
    data = make_panel()
    counted, repeated = (
        pb.regress("y ~ x + z | t", rows, counts=counts, cluster=cluster).wild_bootstrap("x = 2", draws=50, seed=1)
        for rows, counts in ((data, "c"), (data[np.arange(len(data)).repeat(data["c"])], None))
    )
    assert_allclose(counted.draws, repeated.draws, rtol=1e-8)


def test_a_term_without_a_robust_standard_error_is_refused():
    data = make_panel().with_columns(singleton=pl.int_range(pl.len()) == 3)
    with pytest.raises(pb.EstimationError, match="one observation"):
        pb.regress("y ~ x + singleton", data).wild_bootstrap("singleton = 0")
