"""Descriptive statistics and correlations agree with NumPy, SciPy, repeated rows and regressions."""

import json
from datetime import date, timedelta

import numpy as np
import polars as pl
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pytest import approx
from scipy import stats

import paribus as pb
from paribus.cli import main

REFERENCES = {"pearson": stats.pearsonr, "spearman": stats.spearmanr}


def make_data(seed=0, row_count=80):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, row_count))
    y = np.round(x + rng.normal(size=row_count))
    x[:5], z[3:9], z[9] = np.nan, np.nan, np.inf
    labels = {"g": rng.choice(["a", "b"], row_count), "f": rng.choice(["p", "q", "r"], row_count)}
    return pl.DataFrame({"x": x, "y": y, "z": z, "w": rng.integers(4, size=row_count), **labels})


def repeat_rows(data):
    return data[np.repeat(np.arange(len(data)), data["w"])]


def test_statistics_match_numpy():
    data = make_data()
    for name, group, *actual in pb.describe(data, ["x", "y", "z"], by="g").tidy().rows():
        column = data.filter(g=group)[name].to_numpy()
        values = column[np.isfinite(column)]
        moments = values.mean(), values.std(ddof=1), values.min(), np.median(values), values.max()
        assert actual == approx([len(values), len(column) - len(values), *moments])


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_integer_weights_equal_repeated_rows(seed):
    data, columns = make_data(seed), ["x", "y", "z"]
    weighted = pb.describe(data, [*columns, "f"], weights="w").tidy()
    repeated = pb.describe(repeat_rows(data), [*columns, "f"]).tidy()
    selection = "mean", "min", "median", "max", pl.col("sd") ** 2 * (1 - 1 / pl.col("n"))
    assert_frame_equal(weighted.select(selection), repeated.select(selection))
    for method in REFERENCES:
        expected = pb.correlate(repeat_rows(data), columns, method=method).tidy()["estimate"].to_list()
        assert pb.correlate(data, columns, method=method, weights="w").tidy()["estimate"].to_list() == approx(expected)


@pytest.mark.parametrize("weights", [None, "w"])
def test_differences_equal_the_hc2_regression(weights):
    data = make_data().with_columns(q=(pl.col("f") == "q").cast(float))
    result = pb.describe(data, ["x", "f", "q"], by="g", weights=weights)
    for variable, outcome in ("x", "x"), ("f[q]", "q"):
        fit = pb.regress(f"{outcome} ~ g", data, weights=weights, vcov="hc2")
        actual = result.differences.filter(variable=variable).row(0)[1:]
        standardized = fit.coef["g[b]"] / (result.tidy().filter(variable=outcome)["sd"] ** 2).mean() ** 0.5
        assert actual == approx((fit.coef["g[b]"], fit.se["g[b]"], fit.p["g[b]"], standardized))
    level, dummy = (result.tidy().filter(variable=name).drop("variable") for name in ("f[q]", "q"))
    assert_frame_equal(level, dummy)


@pytest.mark.parametrize("method", REFERENCES)
@pytest.mark.parametrize("row_count", [80, 50_000, 200_000])
def test_correlations_match_scipy_on_complete_pairs(method, row_count):
    data = make_data(row_count=row_count)
    for x, y, estimate, p_value, n in pb.correlate(data, method=method).tidy().rows():
        complete = data.filter(pl.col(x).is_finite(), pl.col(y).is_finite())
        assert (estimate, p_value, n) == approx((*REFERENCES[method](complete[x], complete[y]), len(complete)))


@pytest.mark.parametrize("scale, shift", [(1e200, 0), (1e-200, 0), (1, 1e9)])
def test_results_do_not_depend_on_units(scale, shift):
    data = make_data().select("y", "z")
    scaled = data.with_columns(pl.col("y") * scale + shift)
    assert_frame_equal(pb.correlate(scaled).tidy(), pb.correlate(data).tidy())
    assert pb.describe(scaled).tidy()["sd"][0] / scale == approx(data["y"].std())


def test_pair_far_from_the_column_center_keeps_its_digits():
    x, y = np.random.default_rng(0).normal(size=(2, 100))
    x[:70], y[:70] = 1e12, np.nan
    assert pb.correlate({"x": x, "y": y}).tidy()["estimate"][0] == approx(np.corrcoef(x[70:], y[70:])[0, 1])


@pytest.mark.parametrize("method", REFERENCES)
def test_constant_and_empty_columns_have_no_correlation(method):
    data = {"x": [1.0, 2, 4], "constant": [0.1] * 3, "empty": [np.nan] * 3}
    result = pb.correlate(data, method=method)
    assert result.tidy()["estimate"].is_nan().all() and result.tidy()["n"].to_list() == [3, 0, 0]
    assert pb.describe(data).tidy()["sd"].to_list()[1:] == [0, None]


def test_dates_identifiers_and_dropped_rows_are_counted():
    data = pl.DataFrame(
        {
            "day": [date(2020, 1, 1) + timedelta(index) for index in range(40)],
            "id": [f"id{index}" for index in range(40)],
            "text": ["u", " ", None, "v"] * 10,
            "nested": [[1]] * 40,
            "n": [None, " "] + ["a", "b"] * 19,
            "w": [1.0] * 38 + [0.0, None],
        }
    )
    result = pb.describe(data, by="n", weights="w")
    assert result.dropped == {"missing n": 2, "missing weight": 1, "zero weight": 1}
    assert result.tidy().filter(n_group="a")["variable"].to_list() == ["day", "id", "text[u]", "text[v]", "nested"]
    assert result.tidy().filter(variable="text[u]")["missing"].to_list() == [9, 9]
    assert "2020-01-03 to 2020-02-07" in str(result)
    assert len(pb.describe(data, "id").tidy()) == 40


def test_weighted_correlation_of_many_rows_matches_numpy():
    data = make_data(row_count=300_000)
    complete = data.filter(pl.col("x").is_finite())
    covariance = np.cov(complete["x"], complete["y"], aweights=complete["w"])
    actual = pb.correlate(data, ["x", "y"], weights="w").tidy()["estimate"][0]
    assert actual == approx(covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]))


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Float64, pl.Int8])
def test_levels_that_first_occur_late_are_found(dtype):
    group = pl.Series(["2"] * 5000 + ["1", "1", None]).cast(dtype)
    assert pb.describe({"x": np.arange(5003), "g": group}, by="g").tidy()["n"].to_list() == [2, 5000]


def test_every_container_gives_the_same_result(tmp_path):
    data = make_data()
    data.write_parquet(path := tmp_path / "data.parquet")
    categorical = data.with_columns(pl.col("f").cast(pl.Categorical), pl.col("g").cast(pl.Enum(["a", "c", "b"])))
    for source in data.to_pandas(), data.lazy(), data.to_arrow(), data.to_dict(as_series=False), categorical, path:
        assert_frame_equal(pb.describe(source, by="g").tidy(), pb.describe(data, by="g").tidy(), check_dtypes=False)
        assert_frame_equal(pb.correlate(source).tidy(), pb.correlate(data).tidy())


def test_labels_of_a_stata_file_are_printed(tmp_path):
    frame, path = make_data().select("x", "y", treated=pl.col("w") % 2).to_pandas(), tmp_path / "data.dta"
    labels = {"treated": {0: "Control", 1: "Treatment"}}
    pyreadstat.write_dta(frame, path, column_labels={"x": "Income"}, variable_value_labels=labels)
    assert all(text in str(pb.describe(path, by="treated")) for text in ("Income", "Treatment minus Control"))
    assert pb.describe(path, "factor(treated)").tidy()["variable"].to_list() == [
        "treated[Control]",
        "treated[Treatment]",
    ]
    assert "Income" in str(pb.correlate(path)) and "Income" in pb.plot.pairs(path).to_json()


@pytest.mark.parametrize("suffix", ["txt", "md", "tex", "html", "docx", "xlsx", "csv"])
def test_tables_export(suffix, tmp_path):
    data, path = make_data().rename({"x": "=<b>"}), tmp_path / f"table.{suffix}"
    for table in pb.describe(data, by="g"), pb.correlate(data):
        table.save(path)
        assert path.stat().st_size > 100
        if suffix == "html":
            assert "=&lt;b&gt;" in path.read_text()
        if suffix == "csv":
            assert pl.read_csv(path).shape == table.tidy().shape and pl.read_csv(path)[0, 0] == "'=<b>"


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda data: pb.describe(data, weights="y"), "negative"),
        (lambda data: pb.describe(data, weights="g"), "not numbers"),
        (lambda data: pb.describe(data, by="f").differences, "two groups"),
        (lambda data: pb.describe(data, []), "no columns"),
        (lambda data: pb.describe(data.clear()), "no rows"),
        (lambda data: pb.correlate(data, ["x", "g"]), "not numeric"),
        (lambda data: pb.correlate(data, "x"), "1 numeric column"),
        (lambda data: pb.correlate(data, method="kendall"), "spearman"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(pb.ParibusError, match=message):
        call(make_data())


def test_figures_hold_the_data():
    data = make_data()
    first_histogram, first_group = pb.plot.pairs(data, ["y", "w", "x"], color="g").data[:2]
    assert sum(first_histogram.y) == len(data)
    assert list(zip(first_group.x, first_group.y)) == data.filter(g="a").select("y", "w").rows()
    assert pb.correlate(data, ["x", "y", "w"]).plot().data[0].z[1][1] == approx(np.corrcoef(data["y"], data["w"])[0, 1])
    dated = data.with_columns(day=pl.date(2020, 1, pl.col("w") + 1))
    assert sum(pb.plot.pairs(dated, ["day", "z"], color="x").data[0].y) == data["x"].is_finite().sum()


def test_describe_command_takes_groups(capsys):
    assert main(["describe", "--example", "wages", "--column", "wage", "--by", "female", "--format", "json"]) == 0
    expected = pb.regress("wage ~ female", pb.example("wages")).coef["female"]
    assert json.loads(capsys.readouterr().out)["differences"][0]["estimate"] == approx(expected)
