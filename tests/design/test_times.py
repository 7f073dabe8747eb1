"""Times give the same model whatever their source."""

import zipfile
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import paribus as pb


def make_frame(times):
    x, y = np.random.default_rng(3).normal(size=(2, len(times)))
    return pd.DataFrame({"t": times, "x": x, "y": y})


@pytest.mark.parametrize(
    "times",
    [
        [f"Q{index % 4 + 1} {1998 + index // 4}" for index in range(14)],
        [f"{1998 + index // 12}-{index % 12 + 1:02}" for index in range(14)],
        [(1998 + index // 4) * 100 + index % 4 + 1 for index in range(14)],
        [float(f"{1998 + index // 4}.{index % 4 + 1}") for index in range(14)],
        pd.date_range("2022-03-08 09:00", periods=14, tz="America/New_York"),
        pd.date_range("2022-03-08", periods=14, tz="+05:45"),
    ],
)
def test_lag_of_regular_times_is_the_previous_row(tmp_path, times):
    frame = make_frame(times)
    frame.to_csv(path := tmp_path / "series.csv", index=False)
    expected = np.polyfit(frame.x[:-1], frame.y[1:], 1)[::-1]
    for data in frame, path:
        assert np.asarray(pb.regress("y ~ lag(x, time=t)", data).coef) == pytest.approx(expected)


def test_jittered_timestamps_require_a_step():
    frame = make_frame(pd.date_range("2022-01-01", periods=20) + pd.to_timedelta(np.arange(20) ** 2 % 7, unit="s"))
    with pytest.raises(pb.DataError, match="step="):
        pb.regress("y ~ lag(x, time=t)", frame)
    assert pb.regress("y ~ lag(x, time=t, step='day')", frame).n == len(frame) - 1


def test_zoned_literal_compares_as_an_instant():
    frame = make_frame(pd.date_range("2022-01-01", periods=40, freq="h", tz="Europe/Paris"))
    cutoff = "2022-01-01T10:00-05:00"
    assert pb.regress("y ~ x", frame, where=f"t < '{cutoff}'").n == (frame.t < cutoff).sum()


def test_spss_durations_and_quarters(tmp_path):
    quarter = date(2001, 7, 1)
    frame = pl.DataFrame({"stay": [36 * 3600.0], "quarter": [(quarter - date(1582, 10, 14)).total_seconds()]})
    pyreadstat.write_sav(frame, path := tmp_path / "a.sav", variable_format={"stay": "TIME8", "quarter": "QYR8"})
    assert pb.read(path).rows() == [(pd.Timedelta(hours=36), quarter)]


def test_opendocument_durations_are_days(tmp_path):
    cells = ['office:value-type="string"><text:p>stay</text:p>'] + [
        f'office:value-type="time" office:time-value="{value}">' for value in ("PT06H00M00S", "PT36H00M00S", "-PT12H")
    ]
    rows = "".join(f"<table:table-row><table:table-cell {cell}</table:table-cell></table:table-row>" for cell in cells)
    with zipfile.ZipFile(path := tmp_path / "stays.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="a">{rows}</table:table>')
    assert pb.read(path)["stay"].to_list() == [6 / 24, 36 / 24, -12 / 24]


@pytest.mark.parametrize(
    "times", [pd.period_range("2020-01", periods=14, freq="M"), pd.date_range("2020-01-25", periods=14, tz="+05:30")]
)
def test_parquet_times_match_the_frame(tmp_path, times):
    frame = make_frame(times)
    frame.to_parquet(path := tmp_path / "series.parquet")
    for data in frame, path:
        assert pb.regress("y ~ lag(x, time=t)", data).n == len(frame) - 1
        assert pb.regress("y ~ x", data, where="t >= '2020-02-01'").n == (frame.t >= "2020-02-01").sum()


@pytest.mark.parametrize("offset", ["+03:30", "-03:30"])
def test_offset_without_a_named_zone_is_not_compared_as_utc(offset):
    frame = make_frame(pd.date_range("2020-01-25", periods=14, freq="h", tz=offset))
    assert pb.regress("y ~ x", frame, where=f"t >= '2020-01-25T05:00{offset}'").n == 9
    for formula, where in ("y ~ x", "t >= '2020-01-25T05:00'"), ("y ~ x | period(t, 'month')", None):
        with pytest.raises(pb.ParibusError, match="named zone"):
            pb.regress(formula, frame, where=where)


@pytest.mark.parametrize("offset", ["+03:30", "-03:30"])
@pytest.mark.parametrize("frequency", ["D", "MS", "ME"])
def test_lags_follow_the_calendar_under_any_offset(offset, frequency):
    frame = make_frame(pd.date_range("2020-01-01", periods=14, freq=frequency, tz=offset))
    expected = np.polyfit(frame.x[:-1], frame.y[1:], 1)[0]
    assert list(pb.regress("y ~ lag(x, time=t)", frame).coef.values())[1] == pytest.approx(expected)


@pytest.mark.parametrize("date_format", ["%b %Y", "%B %Y", "%b-%Y"])
def test_month_and_year_in_a_file_is_a_date(tmp_path, date_format):
    months = pd.date_range("2019-06-01", periods=14, freq="MS")
    make_frame(months.strftime(date_format)).to_csv(path := tmp_path / "series.csv", index=False)
    assert pb.read(path)["t"].to_list() == list(months.date)


@pytest.mark.parametrize("extension", ["parquet", "feather"])
def test_file_with_fractional_offset_keeps_local_times_and_categories(tmp_path, extension):
    frame = make_frame(pd.date_range("2020-01-25", periods=14, tz="+05:30"))
    frame["dose"] = pd.Categorical(["low", "high"] * 6 + [None, "low"], ["low", "high"])
    getattr(frame, f"to_{extension}")(path := tmp_path / f"series.{extension}")
    actual, expected = (pb.regress("y ~ x + dose", data, where="t >= '2020-01-27'") for data in (path, frame))
    assert actual.n == 11 and dict(actual.coef) == pytest.approx(dict(expected.coef))
