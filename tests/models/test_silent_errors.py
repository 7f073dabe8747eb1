"""Inputs on which a plausible but wrong number is the easy answer."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import paribus as pb


@pytest.fixture
def jittered_panel():
    rng = np.random.default_rng(0)
    day, unit = np.tile(np.arange(20), 30), np.repeat(np.arange(30), 20)
    times = pd.Timestamp("2020-01-01") + pd.to_timedelta(day * 86_400 + rng.integers(0, 60, 600), unit="s")
    return pd.DataFrame({"t": times, "day": day, "id": unit, "x": rng.normal(size=600), "y": rng.normal(size=600)})


def test_newey_west_needs_a_pair_within_the_lags_in_one_unit(jittered_panel):
    with pytest.raises(pb.DataError, match="step="):
        pb.regress("y ~ x", jittered_panel, vcov=pb.NeweyWest(time="t", unit="id", lags=2))


def test_lag_needs_consecutive_times_in_one_unit(jittered_panel):
    with pytest.raises(pb.DataError, match="step="):
        pb.regress("y ~ lag(x, time=t, unit=id)", jittered_panel)


@pytest.mark.parametrize("name", ["data.parquet", "data.feather"])
def test_dot_excludes_a_stored_pandas_index(tmp_path, name):
    import pyarrow.feather

    x, y = np.random.default_rng(0).normal(size=(2, 20))
    data = pd.DataFrame({"y": y, "x": x}, index=pd.date_range("2020-01-01", periods=20, name="date"))
    write = pd.DataFrame.to_parquet if name.endswith("parquet") else pyarrow.feather.write_feather
    write(data, tmp_path / name)
    assert pb.regress("y ~ .", tmp_path / name).terms == ("(Intercept)", "x")


def test_slope_of_a_variable_that_dummies_span_is_not_reported():
    data = pb.example("wage_panel").head(400)
    slopes = pb.regress("lwage ~ I(exper^2) + factor(nr) + factor(year)", data).slopes().tidy()
    assert slopes.filter(term="exper")["estimate"].fill_nan(None).item() is None


def test_contributions_of_controls_use_the_effective_cluster_df():
    rng, state, year = np.random.default_rng(0), np.repeat(np.arange(50), 10), np.tile(np.arange(10), 50)
    data = {"state": state, "year": year, "treated": 1.0 * (state < 3) * (year > 4)}
    data |= {"y": rng.normal(size=500), "z": rng.normal(size=500)}
    result = pb.controls("y ~ treated | state + year", ["z"], data, cluster="state")
    row = result.tidy().row(0, named=True)
    expected_df = min(result.base.term_df[0], result.full.term_df[0])
    assert expected_df < 4
    assert row["p_value"] == pytest.approx(2 * stats.t.sf(abs(row["statistic"]), expected_df))


def test_influence_of_an_unordered_query_carries_its_columns():
    x, y = np.random.default_rng(0).normal(size=(2, 200))
    frame = pl.DataFrame({"id": np.arange(200), "x": x, "y": y})
    actual = pb.regress("y ~ x", frame.lazy().unique("id")).diagnostics().influence.sort("id")
    expected = 1 / 200 + (x - x.mean()) ** 2 / (200 * x.var())
    assert actual["leverage"].to_numpy() == pytest.approx(expected)
