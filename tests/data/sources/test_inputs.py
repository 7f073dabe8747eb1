"""The same numbers give the same fit, whatever holds them."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from reference import assert_same_fit, fit_dense, make_panel

import paribus as pb
from paribus.data.datasets import EXAMPLES

DATA = make_panel()
Y, ID, T = (DATA[name].to_numpy() for name in ("y", "id", "t"))
DATA_WITH_NULLS = DATA.with_columns(
    pl.when(pl.int_range(90) % (11 + i) > 0).then(name) for i, name in enumerate(["x", "g", "id"])
)


def write_file(write, path):
    write(path)
    return path


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda d, _: d.lazy(), id="lazy"),
        pytest.param(lambda d, _: pl.concat(d.iter_slices(7), rechunk=False), id="chunks"),
        pytest.param(lambda d, _: d.to_arrow(), id="arrow"),
        pytest.param(lambda d, _: d.to_arrow().combine_chunks().to_batches()[0], id="record batch"),
        pytest.param(lambda d, _: d.to_pandas(), id="pandas"),
        pytest.param(lambda d, _: d.to_pandas().convert_dtypes(), id="nullable pandas"),
        pytest.param(lambda d, _: d.to_pandas(use_pyarrow_extension_array=True), id="arrow pandas"),
        pytest.param(lambda d, _: d.to_pandas().astype(object), id="object pandas"),
        pytest.param(lambda d, _: d.to_pandas().set_index(["id", "t"]), id="index levels"),
        pytest.param(lambda d, _: d.to_dict(as_series=False), id="lists"),
        pytest.param(lambda d, _: {s.name: s.to_numpy() for s in d}, id="arrays"),
        pytest.param(lambda d, directory: write_file(d.write_csv, directory / "d.csv"), id="csv"),
        pytest.param(lambda d, directory: str(write_file(d.write_parquet, directory / "d.parquet")), id="parquet"),
    ],
)
def test_every_container(convert, tmp_path):
    formula, options = "y ~ x + g | id + t", {"weights": "w", "cluster": "firm", "where": "z > -1"}
    fit, expected = (
        pb.regress(formula, convert(DATA_WITH_NULLS, tmp_path), **options),
        pb.regress(formula, DATA_WITH_NULLS, **options),
    )
    assert (fit.terms, fit.dropped) == (expected.terms, expected.dropped)
    assert_same_fit(fit, expected)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u4", "u8", "f2", "f4", ">f8", ">i4", "g", "O"])
def test_arithmetic_is_in_float64(dtype):
    a = np.arange(30, 120)
    fit = pb.regress("y ~ I(a * a) + I(-a) + a:b", {"y": Y, "a": a.astype(dtype), "b": (20 * T).astype(dtype)})
    assert_allclose(np.asarray(fit.coef), fit_dense(Y, np.column_stack([a**0, a * a, -a, 20 * a * T])).coef, rtol=1e-9)


DAYS = 18_262 + ID * 3
DATES = DAYS.astype("M8[D]")
MONTHS = (600 + ID).astype("M8[M]")


@pytest.mark.parametrize(
    "values, numbers",
    [
        (T > 2, T > 2),
        (pl.Series(T > 2), T > 2),
        ([decimal.Decimal(int(i)) / 4 for i in ID], ID / 4),
        (DATES, DAYS),
        (DATES.astype("M8[ns]"), DAYS),
        (DATES + np.timedelta64(6, "h"), DAYS + 0.25),
        (MONTHS, MONTHS.astype("M8[D]").astype(int)),
        (DATES.tolist(), DAYS),
        (ID.astype("m8[D]"), ID),
        ([datetime.timedelta(hours=int(i)) for i in ID], ID / 24),
    ],
)
def test_booleans_dates_and_durations_are_numbers(values, numbers):
    fit = pb.regress("y ~ v", {"y": Y, "v": values})
    assert fit.terms == ("(Intercept)", "v")
    assert_allclose(np.asarray(fit.coef), fit_dense(Y, np.column_stack([Y**0, numbers])).coef, rtol=1e-9)


@pytest.mark.parametrize(
    "key",
    [
        pytest.param(ID + 2**62, id="past 53 bits"),
        pytest.param(ID.astype("u8") + 2**63, id="unsigned"),
        pytest.param(pl.Series([10**20 + int(i) for i in ID], dtype=pl.Int128), id="past 64 bits"),
        pytest.param([decimal.Decimal(10**20 + int(i)) for i in ID], id="long decimals"),
        pytest.param(-ID * 7_000_000_000_000_001, id="sparse"),
        pytest.param((ID * 17 - 120).astype("i1"), id="int8"),
        pytest.param(np.where(T % 2, ID / 10, np.where(ID, ID / 10, -0.0)), id="floats"),
        pytest.param(["0" * int(i) + "1" for i in ID], id="padded"),
        pytest.param(pl.Series(ID).cast(pl.String).cast(pl.Categorical), id="categorical"),
        pytest.param(DATES, id="dates"),
    ],
)
def test_keys_are_taken_as_they_are(key):
    fit = pb.regress("y ~ x | key", {**DATA.to_dict(), "key": key}, cluster="key")
    assert_same_fit(fit, pb.regress("y ~ x | id", DATA, cluster="id"))


@pytest.mark.parametrize(
    "values, levels",
    [
        (pd.Categorical.from_codes(T % 3, [30, 10, 20]), ["10", "20"]),
        (pd.cut(T, [-1, 1, 3, 10]), ["(1, 3]", "(3, 10]"]),
        (pl.Series(T % 3).cast(pl.String).cast(pl.Categorical), ["1", "2"]),
        (pa.DictionaryArray.from_arrays(T % 3, ["lo", "mid", "hi"], ordered=True), ["mid", "hi"]),
        (pa.array(T % 3).dictionary_encode(), ["1", "2"]),
    ],
)
def test_declared_categories_are_factors_whatever_their_labels(values, levels):
    assert pb.regress("y ~ v", {"y": Y, "v": values}).terms[1:] == tuple(f"v[{level}]" for level in levels)


def test_masked_values_are_missing():
    assert pb.regress("y ~ t", {"y": Y, "t": np.ma.masked_equal(T, 0)}).dropped == {"missing": (T == 0).sum()}


@pytest.mark.parametrize(
    "data",
    [
        None,
        np.ones((9, 2)),
        pd.Series(Y),
        {},
        {"y": Y, "x": Y[1:]},
        {"y": Y, "x": 1},
        {"y": Y, "x": np.ones((90, 2))},
        {"y": Y, "x": T + 1j},
        {"y": Y, "x": [[1, 2]] * 90},
        {"y": Y, "x": pd.DataFrame({"x": T})},
        {"y": pd.Series(Y), "x": pd.Series(T).sort_values()},
        pd.DataFrame(np.eye(3), columns=["y", "x", "x"]),
        DATA.clear(),
    ],
)
def test_what_cannot_be_data_is_refused(data):
    with pytest.raises(pb.DataError):
        pb.regress("y ~ x", data)


def test_every_example_fits_its_own_formula():
    for name, example in EXAMPLES.items():
        data = pb.example(name)
        assert pb.regress(example.formula, data).n == len(data)


def test_two_hours_with_one_clock_time_stay_apart():
    rng = np.random.default_rng(0)
    hours = pd.date_range("2024-11-03", periods=4, freq="h", tz="America/New_York").repeat(5)
    data = pd.DataFrame({"y": rng.normal(size=20), "x": rng.normal(size=20), "t": hours, "i": np.arange(20) // 5})
    expected = pb.regress("y ~ x | i", data)
    assert pb.regress("y ~ x | t", data.astype({"t": "category"})).coef == pytest.approx(expected.coef)
    coarser = data.assign(t=data["t"].dt.as_unit("ms"))
    assert_allclose(pb.regress("y ~ x | t", data).predict(coarser), expected.predict(data))


def test_fractional_decimal_identifiers_stay_distinct():
    identifiers = [decimal.Decimal(f"1234567890123456789.{level:02}") for level in ID]
    amounts = [decimal.Decimal(f"{value * 1e12:.2f}") for value in DATA["x"]]
    data = DATA.with_columns(key=pl.Series(identifiers), amount=pl.Series(amounts))
    actual = pb.regress("y ~ amount | key", data)
    assert actual.df_resid == len(DATA) - len(set(ID)) - 1
    assert actual.coef["amount"] * 1e12 == pytest.approx(pb.regress("y ~ x | id", DATA).coef["x"])
