from datetime import date

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from reference import make_panel

import paribus as pb

DATA = make_panel().with_columns(price=(pl.col("y") / 4).exp())


@pytest.mark.parametrize(
    ("outcome", "shift"),
    [("log(price)", 0), ("log10(price)", 0), ("I(log2(price))", 0), ("log1p(price)", 1), ("log(price + 2)", 2)],
)
@pytest.mark.parametrize(("effects", "weights"), [("", None), (" | id", "w")])
def test_the_original_scale_is_duans_estimate(outcome, shift, effects, weights):
    natural = pb.regress(
        f"logged ~ x{effects}", DATA.with_columns(logged=(pl.col("price") + shift).log()), weights=weights
    )
    smearing = np.average(np.exp(natural.residuals), weights=weights and DATA[weights])
    expected = np.exp(natural.fitted) * smearing - shift
    fit = pb.regress(f"{outcome} ~ x{effects}", DATA, weights=weights)
    assert_allclose(fit.predict(scale="original")["fitted"], expected)
    score = fit.score(DATA, scale="original")
    assert score.rmse**2 == approx(np.average((DATA["price"] - expected) ** 2, weights=weights and DATA[weights]))
    limits = fit.predict(DATA, "prediction", scale="original").select("low", "high")
    assert_allclose(limits, np.exp(natural.predict(DATA, "prediction").select("low", "high").to_numpy()) - shift)


def test_the_confidence_interval_covers_the_mean_on_the_original_scale():
    rng, is_covered = np.random.default_rng(0), []
    for _ in range(300):
        x = rng.normal(size=400)
        fit = pb.regress("log(y) ~ x", {"y": np.exp(x + rng.normal(size=400)), "x": x})
        _, _, low, high = fit.predict({"x": 0}, "confidence", scale="original").row(0)
        is_covered.append(low < np.exp(0.5) < high)
    assert 0.91 < np.mean(is_covered) < 0.98


def test_other_outcomes():
    for fit in pb.regress("price ~ x", DATA), pb.glm("price ~ x", DATA, "gamma"):
        assert_allclose(fit.predict(DATA, scale="original"), fit.predict(DATA))
    with pytest.raises(pb.EstimationError, match=r"sqrt\(price\)"):
        pb.regress("sqrt(price) ~ x", DATA).predict(DATA, scale="original")


def test_extrapolation_is_judged_on_the_input_columns_of_the_sample():
    data = DATA.with_columns(day=pl.date(2020, pl.col("t") + 1, 1))
    fit = pb.regress("y ~ I(x^2) + day + factor(c) + g | id", data, where="x < 2")
    inside = {"x": 1.0, "day": date(2020, 2, 1), "c": 1, "g": "east", "id": 3}
    changes = [
        {},
        {"x": 2.0},
        {"x": data["x"].min()},
        {"day": date(2020, 6, 2)},
        {"x": None},
        {"id": 99},
        {"id": 99, "x": 9.0},
    ]
    flags = fit.predict([inside | change for change in changes], extrapolation=True, unknown="null")["extrapolated"]
    assert flags.to_list() == [False, True, False, True, None, None, True]
    assert fit.predict(extrapolation=True)["extrapolated"].to_list() == [
        None if np.isnan(v) else False for v in fit.fitted
    ]
