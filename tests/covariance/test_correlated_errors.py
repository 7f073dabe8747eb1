from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import assert_same_fit, fit_dense, make_dummies, make_panel

import paribus as pb


def make_panel_with_gaps(seed=0):
    """Return an unbalanced, shuffled panel in which two periods are missing."""
    data = make_panel(seed, units=12, periods=14, keep=0.8).filter(~pl.col("t").is_in([4, 5]))
    return data.sample(fraction=1, shuffle=True, seed=seed)


@pytest.mark.parametrize("effects", [[], ["id", "firm"]])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("lags", [0, 1, 3, 50])
@pytest.mark.parametrize("within_units", [True, False])
def test_serial_errors_equal_the_sum_over_all_pairs(effects, weights, lags, within_units):
    data = make_panel_with_gaps()
    nuisance = np.hstack([np.ones((len(data), 1)), *(make_dummies(data, effect) for effect in effects)])
    reference = fit_dense(data["y"], data["x", "z"], nuisance, data[weights] if weights else None)
    t, unit = data["t"].to_numpy(), data["id"].to_numpy()
    kernel = (1 - np.abs(t - t[:, None]) / (lags + 1)).clip(0) * ((unit == unit[:, None]) | (not within_units))
    vcov = pb.NeweyWest(time="t", unit="id", lags=lags) if within_units else pb.DriscollKraay(time="t", lags=lags)

    fit = pb.regress(" | ".join(filter(None, ["y ~ x + z", " + ".join(effects)])), data, weights=weights, vcov=vcov)

    assert_allclose(
        fit.vcov[-2:, -2:], reference.sandwich(kernel) * 12 / 11 * (len(data) - 1) / reference.df, rtol=1e-9
    )
    assert fit.term_df == 11


TIME_FORMATS = {
    "every five years": 1950 + 5 * pl.col("t"),
    "quarters as fractions": 2001 + pl.col("t") / 4,
    "months as fractions": 2001 + pl.col("t") / 12,
    "month ends": pl.lit(date(2019, 7, 1)).dt.offset_by(pl.format("{}mo", "t")).dt.month_end(),
    "quarter starts": pl.lit(date(2019, 7, 1)).dt.offset_by(pl.format("{}q", "t")),
    "yyyymm": pl.lit(date(2019, 7, 1)).dt.offset_by(pl.format("{}mo", "t")).dt.to_string("%Y%m").cast(pl.Int64),
    "weeks": pl.lit(date(2019, 7, 1)) + pl.duration(weeks="t"),
    "ISO text": (pl.lit(date(2019, 7, 1)) + pl.duration(days="t")).cast(pl.String),
    "hours over a clock change": pl.datetime(2021, 3, 27, 20, time_zone="Europe/Paris") + pl.duration(hours="t"),
}


@pytest.mark.parametrize("time_format", TIME_FORMATS)
def test_time_format_does_not_change_the_fit(time_format):
    data = make_panel_with_gaps().with_columns(when=TIME_FORMATS[time_format])
    for vcov in lambda t: pb.NeweyWest(time=t, unit="id", lags=2), lambda t: pb.DriscollKraay(time=t, lags=2):
        actual, plain = (pb.regress(f"y ~ lag(x, unit=id, time={t})", data, vcov=vcov(t)) for t in ("when", "t"))
        assert_same_fit(actual, plain)
        assert any("one lag of when is" in note for note in actual.notes)


def test_observed_steps_close_the_gaps():
    data = make_panel_with_gaps().with_columns(rank=pl.col("t").rank("dense"))
    observed = pb.regress("y ~ x", data, vcov=pb.DriscollKraay(time="t", lags=2, step="observed"))
    assert_same_fit(observed, pb.regress("y ~ x", data, vcov=pb.DriscollKraay(time="rank", lags=2)))


def test_duplicate_unit_and_time_are_reported():
    data = make_panel_with_gaps()
    duplicated = pl.concat([data, data[7]])
    with pytest.raises(pb.DataError, match=f"id = {data['id'][7]} and t = {data['t'][7]}"):
        pb.regress("y ~ x", duplicated, vcov=pb.NeweyWest(time="t", unit="id", lags=1))
    with pytest.raises(pb.DataError, match="unit="):
        pb.regress("y ~ x", data, vcov=pb.NeweyWest(time="t", lags=1))
    with pytest.raises(pb.DataError, match="More than one row"):
        pb.regress("y ~ x", data, counts="c", vcov=pb.NeweyWest(time="t", unit="id", lags=1))


def compute_great_circle_distances(lat, lon):
    lat, lon = np.radians(lat), np.radians(lon)
    haversine = np.sin((lat - lat[:, None]) / 2) ** 2
    haversine += np.cos(lat) * np.cos(lat[:, None]) * np.sin((lon - lon[:, None]) / 2) ** 2
    return 2 * 6371 * np.arcsin(np.sqrt(haversine.clip(0, 1)))


@given(
    seed=st.integers(0, 99),
    units=st.sampled_from([8, 40, 150]),
    km=st.sampled_from([1, 150, 700, 2500]),
    centre=st.sampled_from([(45, 5), (0, 180), (78, 0)]),
)
def test_conley_equals_the_sum_over_all_pairs_even_by_a_pole_or_the_date_line(seed, units, km, centre):
    data, rng = make_panel(seed, units=units), np.random.default_rng(seed)
    location_indices = rng.integers(len(data), size=len(data))
    lat = (centre[0] + rng.uniform(-12, 12, len(data)))[location_indices]
    lon = (centre[1] + rng.uniform(-40, 40, len(data))[location_indices] + 180) % 360 - 180
    reference = fit_dense(data["y"], data["x", "z"], make_dummies(data, "t"), data["w"])
    expected = reference.sandwich(compute_great_circle_distances(lat, lon) <= km) * len(data) / reference.df

    vcov = pb.Conley(lat="lat", lon="lon", km=km)
    fit = pb.regress("y ~ x + z | t", data.with_columns(lat=lat, lon=lon), weights="w", vcov=vcov)

    assert_allclose(fit.vcov, expected, rtol=1e-8, atol=1e-14)


def test_counts_equal_repeated_rows():
    data = make_panel_with_gaps().with_columns(lat=pl.col("z"), lon=pl.col("x"))
    for vcov in pb.DriscollKraay(time="t", lags=2), pb.Conley(lat="lat", lon="lon", km=50):
        repeated = data[np.repeat(np.arange(len(data)), data["c"])]
        assert_same_fit(pb.regress("y ~ x", data, counts="c").with_vcov(vcov), pb.regress("y ~ x", repeated, vcov=vcov))


def test_swapped_coordinates_raise():
    data = make_panel().with_columns(lat=pl.col("z") + 140, lon=pl.col("x"))
    with pytest.raises(pb.DataError, match="not a latitude"):
        pb.regress("y ~ x", data, vcov=pb.Conley(lat="lat", lon="lon", km=50))
