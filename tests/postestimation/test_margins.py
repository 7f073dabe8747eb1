"""Margins against averaged predictions, and absorbed effects against dummies."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats

import paribus as pb
from paribus.models.estimator import Within
from paribus.models.glm.families import Poisson


def make_panel(n=240, seed=0):
    rng = np.random.default_rng(seed)
    unit, x, z = rng.integers(0, 12, n), rng.normal(5, 1, n), rng.normal(size=n)
    group = rng.choice(list("cab"), n)
    y = 3 + x * (1 + (group == "b")) + np.sin(unit) + rng.normal(size=n) * (1 + np.abs(z))
    columns = {"y": y, "x": x, "z": z, "g": group, "id": unit, "half": unit % 2, "t": rng.integers(0, 5, n)}
    columns |= {"d": rng.integers(0, 2, n), "site": rng.integers(0, 40, n), "iv": x + rng.normal(size=n)}
    return pl.DataFrame(columns | {"w": rng.uniform(0.5, 2, n), "copies": rng.integers(1, 4, n)})


DATA = make_panel()
COVARIANCES = [
    *({"vcov": kind} for kind in ("iid", "hc0", "hc1", "hc2", "hc3")),
    {"vcov": "hc3", "weights": "w"},
    {"vcov": "iid", "weights": "w"},
    {"vcov": "hc2", "counts": "copies"},
    {"vcov": "cr1", "cluster": "site"},
]
MODELS = [
    ("y ~ x * g | id", "y ~ x * g + factor(id)"),
    ("y ~ x * g | id + t + half", "y ~ x * g + factor(id) + factor(t)"),
    ("y ~ x * g | id[z] + t", "y ~ x * g + factor(id) * z + factor(t)"),
]


def assert_same_estimates(actual, expected):
    columns = ["estimate", "std_error", "conf_low"]
    assert_allclose(actual.tidy()[columns], expected.tidy()[columns], rtol=1e-7, equal_nan=False)


@pytest.mark.parametrize(
    "fit",
    [
        pb.regress("y ~ x * g + I(x^2) + z:d", DATA),
        pb.regress("y ~ 0 + g + log(x)", DATA),
        pb.regress("y ~ 0 + x + x:g", DATA),
        pb.regress("y ~ x * g | id + t", DATA),
        pb.regress("y ~ g | x ~ iv", DATA),
        pb.regress("y ~ g | id | x ~ iv", DATA),
        pb.random_effects("y ~ x * g", DATA, group="id"),
    ],
    ids=lambda fit: fit.formula,
)
@pytest.mark.parametrize("by", [None, "half"])
def test_margins_average_the_predictions(fit, by):
    for row in fit.margins("g", at={"x": [4, 6]}, by=by).tidy().to_dicts():
        rows = DATA.filter(half=row["half"]) if by else DATA
        predictions = fit.predict(rows.with_columns(g=pl.lit(row["g"]), x=row["x"]))
        assert row["estimate"] == approx(predictions["fitted"].mean())


def test_weighted_standard_errors_follow_from_the_mean_row():
    fit = pb.regress("y ~ d * x", DATA, weights="w")
    mean = np.average(DATA["x"], weights=DATA["w"])
    rows = np.array([[1, 0, mean, 0], [1, 1, mean, mean]])
    margins = fit.margins("d").tidy()
    assert margins.columns[:2] == ["d", "estimate"]
    assert_allclose(margins["estimate"], rows @ np.asarray(fit.coef))
    assert_allclose(margins["std_error"], np.sqrt(np.diag(rows @ fit.vcov @ rows.T)))


@pytest.mark.parametrize("options", COVARIANCES, ids=str)
@pytest.mark.parametrize("formulas", MODELS, ids=str)
def test_absorbed_effects_equal_dummies(formulas, options):
    absorbed, dummies = (pb.regress(formula, DATA, **options) for formula in formulas)
    for factors, keywords in [((), {}), (("g",), {"at": {"x": [4, 6]}}), (("g",), {"by": "d"})]:
        actual, expected = absorbed.margins(*factors, **keywords), dummies.margins(*factors, **keywords)
        assert_same_estimates(actual, expected)
    assert_same_estimates(actual.pairwise(), expected.pairwise())
    new_rows = DATA.head(9).with_columns(x=pl.col("x") + 1, t=pl.col("t").reverse())
    assert_allclose(absorbed.predict(new_rows, "confidence"), dummies.predict(new_rows, "confidence"), rtol=1e-7)


def test_margins_set_absorbed_variables():
    absorbed, dummies = (pb.regress(formula, DATA, vcov="hc1") for formula in MODELS[2])
    assert_same_estimates(absorbed.margins("t", by="d"), dummies.margins("t", by="d"))
    assert_same_estimates(absorbed.margins(at={"z": [0, 1]}), dummies.margins(at={"z": [0, 1]}))


def test_a_wide_factor_beside_absorbed_effects_equals_dummies():
    data = make_panel(6_000).with_columns(site=pl.col("site") + 40 * pl.col("d"))
    absorbed, dummies = (
        pb.regress(f"y ~ x + factor(site) {effect}", data, vcov="hc1") for effect in ("| id", "+ factor(id)")
    )
    assert_same_estimates(absorbed.margins("site", by="t"), dummies.margins("site", by="t"))


def test_a_singleton_has_no_robust_standard_error():
    data = DATA.with_columns(id=pl.when(pl.int_range(pl.len()) == 0).then(99).otherwise("id"))
    fits = [pb.regress(formula, data, vcov="hc1", keep_singletons=True) for formula in MODELS[0]]
    actual, expected = (fit.predict(data.head(3).with_columns(x=9), "confidence").to_numpy() for fit in fits)
    assert np.isnan(actual[0, 1])
    assert_allclose(actual, expected)


@pytest.mark.parametrize("vcov", [None, "cr2"])
def test_nested_effects_leave_standard_errors_to_contrasts(vcov):
    fit = pb.regress("y ~ x + g | id + t", DATA, cluster="id", vcov=vcov)
    margins = fit.margins("g")
    assert np.isfinite(margins.estimates).all() and np.isnan(margins.standard_errors).all()
    assert "nested in the clusters" in " ".join(margins.notes)
    first = margins.pairwise(None).tidy().row(0, named=True)
    assert (first["std_error"], first["p_value"]) == approx((fit.se["g[b]"], fit.p["g[b]"]))


def test_period_effects_have_no_driscoll_kraay_variance():
    fit = pb.regress("y ~ x | t", DATA, vcov=pb.DriscollKraay(time="t", lags=1))
    assert np.isnan(fit.margins(at={"x": [4, 6]}).standard_errors).all()


def test_unidentified_margins_are_nan():
    data = DATA.filter((pl.col("g") != "c") | (pl.col("d") == 0))
    assert np.isnan(pb.regress("y ~ g * d", data).margins("g").estimates).tolist() == [False, False, True]
    assert np.isnan(pb.regress("y ~ x + half | id", DATA).margins("half").estimates).all()
    assert np.isnan(pb.regress("y ~ x | id + half", DATA).margins("half").estimates).all()


def test_a_multiplier_gives_the_delta_method():
    class Exponential(Within):
        family = Poisson()

    fit, dummies = (pb.regress(f"y ~ x {effect}", DATA, vcov="hc1") for effect in ("| t", "+ factor(t)"))
    rows = np.column_stack([np.ones(len(DATA)), np.full(len(DATA), 2), np.eye(5)[DATA["t"], 1:]])
    predictions = np.exp(rows @ np.asarray(dummies.coef))
    gradient = predictions @ rows / len(DATA)
    margins = replace(fit, method=Exponential()).margins(at={"x": 2})
    expected = predictions.mean(), (gradient @ dummies.vcov @ gradient) ** 0.5
    assert (*margins.estimates, *margins.standard_errors) == approx(expected)


def test_tukey_equals_scipy():
    actual = pb.regress("y ~ factor(t)", DATA).margins("t").pairwise("tukey").tidy(0.9)
    expected = stats.tukey_hsd(*(DATA.filter(t=level)["y"] for level in range(5)))
    earlier, later = map(list, zip(*combinations(range(5), 2)))
    assert actual["comparison"].to_list()[:2] == ["1 - 0", "2 - 0"]
    assert_allclose(actual["estimate"], expected.statistic[later, earlier])
    assert_allclose(actual["p_value"], expected.pvalue[later, earlier])
    assert_allclose(actual["conf_low"], expected.confidence_interval(0.9).low[later, earlier])


def test_slopes_are_compared_within_each_term():
    fit = pb.regress("y ~ x * g + z", DATA)
    slopes = fit.slopes(by="g", variables=["x", "z"])
    raw, adjusted = slopes.pairwise(None).tidy(), slopes.pairwise().tidy()
    assert raw["term"].to_list() == ["x"] * 3 + ["z"] * 3
    assert raw["p_value"][2] == approx(fit.estimate("`x:g[c]` - `x:g[b]`").p_value)
    assert_allclose(adjusted["p_value"][:3], pb.adjust(raw["p_value"][:3]))
    assert (raw["estimate"][3:] == 0).all() and raw["p_value"][3:].is_nan().all()


def test_plots_show_the_estimates():
    fit = pb.regress("y ~ x * g + z", DATA)
    margins = fit.margins("g", at={"x": range(3, 12)})
    lines = [trace for trace in margins.plot().data if trace.mode == "lines"]
    assert [trace.name for trace in lines] == ["a", "b", "c"]
    assert_allclose(np.concatenate([trace.y for trace in lines]), margins.estimates)
    slopes = fit.slopes(by="g", variables=["x", "z"])
    assert_allclose(np.concatenate([trace.y for trace in slopes.plot().data]), slopes.estimates)
    for result in (fit.margins(), fit.slopes(), slopes.pairwise()):
        figure = result.plot(title="Title")
        assert figure.layout.title.text == "Title" and result.title in str(result)
        assert_allclose(figure.data[0].x, result.estimates)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.margins("x"), "no levels"),
        (lambda fit: fit.margins("gg"), "do not use"),
        (lambda fit: fit.margins(3), "variable names"),
        (lambda fit: fit.margins().pairwise(), "only one"),
        (lambda fit: fit.margins("g").pairwise("sidak"), "tukey"),
        (lambda fit: fit.margins(at={"x": range(60)}).pairwise("tukey"), "limit"),
        (lambda fit: fit.slopes(variables="y"), "do not use"),
    ],
)
def test_invalid_arguments_are_named(call, message):
    with pytest.raises(pb.ParibusError, match=message):
        call(pb.regress("y ~ x + g", DATA))
