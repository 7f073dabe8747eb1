"""Row accessors, standardized coefficients, counts of missing values, and errors for unknown attributes."""

import pickle

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from pytest import approx

import paribus as pb
from paribus.data.sources import source
from paribus.postestimation.prediction import augment


@pytest.fixture
def data():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.normal(size=(120, 3)), columns=["y", "x", "z"])
    frame = frame.assign(g=rng.choice(list("abc"), 120), id=np.arange(120) // 6, w=rng.uniform(1, 3, 120))
    frame.loc[[3, 40], "x"] = np.nan
    frame.loc[[40, 41, 90], "z"] = np.nan
    return frame


def test_row_values_match_dummies_and_are_read_only(data):
    fit = pb.regress("y ~ x + z | id", data, weights="w", where="id > 0")
    rows = data.query("id > 0").dropna()
    expected = smf.wls("y ~ x + z + C(id)", rows, weights=rows["w"]).fit()
    assert fit.residuals == approx(expected.resid.reindex(data.index).to_numpy(), nan_ok=True)
    assert fit.fitted == approx(expected.fittedvalues.reindex(data.index).to_numpy(), nan_ok=True)
    assert not fit.fitted.flags.writeable
    assert pickle.loads(pickle.dumps(fit)).predict()["fitted"].to_numpy() == approx(fit.fitted, nan_ok=True)


def test_row_values_are_refused_without_a_stable_order(data):
    fit = pb.regress("y ~ x", duckdb.connect().from_df(data).query("t", "select distinct * from t"))
    with pytest.raises(pb.DataError, match="order may differ"):
        _ = fit.residuals


def test_streamed_row_values_and_their_limit(data, tmp_path, monkeypatch):
    expected = pb.regress("y ~ x + z", data)
    data.to_parquet(tmp_path / "data.parquet")
    monkeypatch.setattr(source, "READ_ONCE_BYTES", 0)
    fit = pb.regress("y ~ x + z", tmp_path / "data.parquet")
    assert fit.residuals == approx(expected.residuals, nan_ok=True)
    assert fit.missing == {"z": 3, "x": 2}
    monkeypatch.setattr(augment, "READ_ONCE_BYTES", 80)
    with pytest.raises(pb.DataError, match="limit of 10"):
        _ = fit.fitted


def test_intervals_on_the_fitted_rows(data):
    actual = pb.regress("y ~ x + z", data, where="id > 0").predict(interval="prediction")
    expected = smf.ols("y ~ x + z", data.query("id > 0")).fit().get_prediction().summary_frame()
    assert actual.height == len(data)
    assert actual["low"].drop_nulls().to_numpy() == approx(expected["obs_ci_lower"].to_numpy())


def test_scalars_and_records_equal_columns(data):
    fit = pb.regress("y ~ x + g", data)
    expected = fit.predict({"x": [1.0, 1.0], "g": ["a", "c"]})
    assert fit.predict({"x": np.int64(1), "g": ["a", "c"]}).equals(expected)
    assert fit.predict([{"x": 1, "g": "a"}, {"g": "c", "x": 1.0}]).equals(expected)
    assert fit.predict({"x": 1, "g": "a"}).equals(expected.head(1))
    with pytest.raises(pb.DataError, match="index 1 has no key 'g'"):
        fit.predict([{"x": 1, "g": "a"}, {"x": 2}])


@pytest.mark.parametrize("effects", ["", " | id"])
def test_standardized_uses_weighted_deviations_of_columns(data, effects):
    data = data.dropna().assign(x=lambda frame: frame["x"] + 1e6)
    fit = pb.regress("y ~ x + z * g" + effects, data, weights="w")
    columns = {"x": data["x"], "g[b]": data["g"] == "b", "z:g[c]": data["z"] * (data["g"] == "c")}
    rows = {row["term"]: row for row in fit.standardized().tidy().to_dicts()}
    assert "(Intercept)" not in rows
    for term, column in columns.items():
        ratio = np.sqrt(np.cov(column, aweights=data["w"]) / np.cov(data["y"], aweights=data["w"]))
        assert (rows[term]["estimate"], rows[term]["std_error"]) == approx(
            (fit.coef[term] * ratio, fit.se[term] * ratio)
        )


def test_standardized_with_a_large_factor():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"y": rng.normal(size=5000), "x": rng.normal(size=5000), "g": rng.integers(60, size=5000)})
    fit = pb.regress("y ~ x * factor(g)", frame)
    actual, dummy = fit.standardized().tidy()["estimate"], (frame["g"] == 59).cast(float)
    assert actual[-1] == approx(np.asarray(fit.coef)[-1] * (dummy * frame["x"]).std() / frame["y"].std())
    assert actual[59] == approx(np.asarray(fit.coef)[60] * dummy.std() / frame["y"].std())


def test_missing_counts_each_column_once_per_row(data):
    data.loc[7, "w"] = np.inf
    fit = pb.regress("y ~ x + I(x^2) + I(x * z) + I(z + w)", data, where="id < 15")
    assert list(fit.missing.items()) == [("x", 2), ("z", 2), ("w", 1)]
    assert "x (2 rows), z (2 rows), w (1 row)" in str(fit)
    assert pb.between("y ~ x", data, group="id").missing == {"x": 2}
    assert pb.regress("y ~ id", data).missing == {}


@pytest.mark.parametrize(("name", "expected"), [("resid", "fit.residuals"), ("nobs", "fit.n"), ("coeff", "'coef'")])
def test_unknown_attribute_gives_the_equivalent(data, name, expected):
    fit = pb.regress("y ~ x", data)
    assert not hasattr(fit, name)
    with pytest.raises(AttributeError, match=expected):
        getattr(fit, name)


def test_notebook_traceback_has_only_the_callers_frames(data):
    with pytest.raises(pb.DataError) as caught:
        pb.regress("y ~ height", data)
    frame, message = caught.value._render_traceback_()
    assert 'pb.regress("y ~ height", data)' in frame
    assert message == f"DataError: {caught.value}"


def test_an_empty_dict_of_new_observations_is_an_error():
    with pytest.raises(pb.DataError, match="empty"):
        pb.regress("wage ~ 1", pb.example("wages")).predict({})
