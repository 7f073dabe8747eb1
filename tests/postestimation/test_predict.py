import datetime

import numpy as np
import polars as pl
import pyreadstat
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from pytest import approx
from reference import make_panel
from scipy import stats

import paribus as pb

PANEL = make_panel()
NEW_DATA = make_panel(1).drop("y").filter(pl.col("t").is_in([0, 3])).cast({"t": float})


def assert_close(actual, expected, rtol=1e-8):
    assert_frame_equal(actual, expected, rel_tol=rtol, abs_tol=1e-10)


@pytest.mark.parametrize("vcov", ["iid", "hc1"])
@pytest.mark.parametrize(("interval", "prefix"), [("confidence", "mean"), ("prediction", "obs")])
def test_intervals_match_statsmodels(interval, prefix, vcov):
    peer = smf.ols("y ~ x * g + z", PANEL.to_pandas()).fit(cov_type="HC1" if vcov == "hc1" else "nonrobust", use_t=True)
    expected = peer.get_prediction(NEW_DATA.to_pandas()).summary_frame(alpha=0.1)
    actual = pb.regress("y ~ x * g + z", PANEL, vcov=vcov).predict(NEW_DATA, interval, 0.9)
    assert_allclose(
        actual.select("fitted", "low", "high"), expected[["mean", f"{prefix}_ci_lower", f"{prefix}_ci_upper"]]
    )


def test_a_new_rows_weight_scales_its_error_variance():
    peer = smf.wls("y ~ x", PANEL.to_pandas(), weights=PANEL["w"].to_numpy()).fit()
    expected = peer.get_prediction(NEW_DATA.to_pandas(), weights=NEW_DATA["w"].to_numpy()).conf_int(obs=True)
    fit = pb.regress("y ~ x", PANEL, weights="w", vcov="iid")
    assert_allclose(fit.predict(NEW_DATA, "prediction").select("low", "high"), expected)
    with pytest.raises(pb.DataError, match="weight"):
        fit.predict(NEW_DATA.drop("w"), "prediction")


def test_counts_equal_repeated_rows():
    repeated = PANEL[np.repeat(np.arange(len(PANEL)), PANEL["c"])]
    fits = pb.regress("y ~ scale(x) | id + t", PANEL, counts="c"), pb.regress("y ~ scale(x) | id + t", repeated)
    assert_close(*(fit.predict(NEW_DATA.drop("c"), "prediction") for fit in fits))


@pytest.mark.parametrize(
    ("effects", "terms"),
    [
        ("id", "C(id)"),
        ("id + t + firm", "C(id) + C(t) + C(firm)"),
        ("id[z] + t", "C(id) * z + C(t)"),
        ("g:t + t", "g * C(t)"),
    ],
)
def test_absorbed_effects_predict_as_dummies_do(effects, terms):
    options = {"weights": "w", "vcov": "iid", "keep_singletons": True}
    fits = pb.regress(f"y ~ x | {effects}", PANEL, **options), pb.regress(f"y ~ x + {terms}", PANEL, **options)
    assert_close(*(fit.predict(NEW_DATA, "prediction", unknown="null") for fit in fits))


def test_effects_nested_in_clusters_give_no_interval():
    fit = pb.regress("y ~ x | id", PANEL, cluster="id")
    assert_allclose(fit.predict(PANEL)["fitted"], fit.augment()["fitted"])
    with pytest.raises(pb.EstimationError, match="nested in the clusters"):
        fit.predict(PANEL, "confidence")


def test_an_interval_under_cr2_is_that_of_the_same_combination():
    fit = pb.regress("y ~ x", PANEL, vcov="cr2", cluster="id")
    assert fit.predict({"x": [3]}, "confidence")["low"][0] == approx(fit.estimate("Intercept + 3*x").conf_low)


@given(st.sampled_from(["poly(x, 3)", "scale(x):g", "I(x - mean(z))", "ordered(t)", "0 + g"]), st.integers(0, 80))
def test_a_row_predicts_the_same_alone(term, row):
    fit = pb.regress(f"y ~ z + {term}", PANEL)
    assert fit.predict(PANEL[row].drop("y"))["fitted"][0] == approx(fit.augment()["fitted"][row])


@given(st.sampled_from([0, 1e3, 1e7]), st.sampled_from([1e-8, 1, 1e8]), st.sampled_from(["", "| id + t"]))
def test_offsets_and_units_change_nothing(offset, unit, effects):
    moved, formula = (pl.col("x") + offset) * unit, f"y ~ x + z + I(x + 2 * x) {effects}"
    actual = pb.regress(formula, PANEL.with_columns(moved)).predict(NEW_DATA.with_columns(moved), "confidence")
    assert_close(actual, pb.regress(formula, PANEL).predict(NEW_DATA, "confidence"), 1e-5)


def test_lags_keep_the_step_of_the_fit():
    fit = pb.regress("y ~ lag(x, unit=id, time=t)", PANEL)
    assert_close(fit.predict(PANEL), fit.augment().select("fitted"))
    assert fit.predict(PANEL.filter(pl.col("t") % 2 == 0))["fitted"].is_null().all()


@pytest.mark.parametrize("effects", ["", "| id"])
def test_2sls_uses_the_actual_regressors_and_no_instruments(effects):
    fit = pb.regress(f"y ~ w {effects} | x ~ t + firm", PANEL)
    assert_allclose(fit.predict(PANEL.select("x", "w", "id"))["fitted"], fit.augment()["fitted"])
    first = fit.first_stage["x"].predict(NEW_DATA.drop("x"), "confidence")
    assert_close(first, pb.regress(f"x ~ w + t + firm {effects}", PANEL).predict(NEW_DATA, "confidence"))


def test_2sls_intervals_use_its_covariance():
    fit = pb.regress("y ~ w | x ~ t + firm", PANEL, vcov="hc1")
    rows = np.column_stack([np.ones(len(NEW_DATA)), NEW_DATA["x"], NEW_DATA["w"]])
    assert_allclose(fit.predict(NEW_DATA, "confidence")["std_error"] ** 2, np.diag(rows @ fit.vcov @ rows.T))


@pytest.mark.parametrize("estimator", ["between", "random_effects"])
def test_panel_fits_predict_from_their_coefficients(estimator):
    fit = getattr(pb, estimator)("y ~ x + log(w)", PANEL, group="id")
    rows = np.column_stack([np.ones(len(NEW_DATA)), NEW_DATA["x"], np.log(NEW_DATA["w"])])
    actual = fit.predict(NEW_DATA.select("x", "w"), "confidence")
    assert_allclose(actual["fitted"], rows @ np.asarray(fit.coef))
    assert_allclose(actual["std_error"] ** 2, np.diag(rows @ fit.vcov @ rows.T))


def test_a_mean_alone_needs_no_column():
    actual = pb.regress("y ~ 1", PANEL).predict(NEW_DATA, "confidence")
    assert len(actual) == len(NEW_DATA)
    assert actual.row(0)[2:] == approx(stats.ttest_1samp(PANEL["y"], 0).confidence_interval())


def test_missing_inputs_and_empty_frames():
    fit = pb.regress("y ~ log(w) + g | id", PANEL)
    new = {"w": [1, None, 0, 1, 1, float("nan")], "g": ["east", "new", "east", "", "east", "east"]}
    actual = fit.predict({**new, "id": [1, 1, 1, 1, None, 1]}, "prediction")
    assert actual.null_count().row(0) == (5,) * 4 and actual["low"][0] < actual["high"][0]
    assert fit.predict(PANEL.clear(), "confidence").shape == (0, 4)
    assert fit.predict({"w": [1], "g": [None], "id": [1]}).rows() == [(None,)]


INCOMPLETE_PANEL = PANEL.with_columns(
    s=pl.col("x") + pl.col("z"),
    tall=pl.col("id") * 0.1,
    island=pl.col("id") // 5 * 10 + pl.col("t"),
    age=pl.col("t") - pl.col("firm"),
    v=pl.when(pl.col("id") == 0).then(1).otherwise("z"),
).filter((pl.col("g") != "west") | (pl.col("t") != 0) & (pl.col("id") != 0))


@pytest.mark.parametrize(
    ("right", "change", "message"),
    [
        ("x + g", {"g": "south"}, "south"),
        ("x | id", {"id": 99}, "99"),
        ("x | g:t", {"g": "west", "t": 0}, "west"),
        ("g * factor(t)", {"g": "west", "t": 0}, "omitted"),
        ("x + z + s", {"s": 9.0}, "omitted"),
        ("x + tall | id", {"tall": 9.0}, "absorbed by id"),
        ("z | x + s ~ w + t", {"s": 9.0}, "omitted"),
        ("x | id + island", {"island": 21}, "connect"),
        ("x | t + firm + age", {"age": 1, "t": 2, "firm": 2}, "connect"),
        ("x | id[v]", {"v": 2.0}, "slope"),
    ],
)
def test_non_estimable_predictions_are_refused(right, change, message):
    fit = pb.regress(f"y ~ {right}", INCOMPLETE_PANEL, keep_singletons=True)
    assert_close(fit.predict(INCOMPLETE_PANEL), fit.augment().select("fitted"))
    new = pl.concat([INCOMPLETE_PANEL[0], INCOMPLETE_PANEL[0].update(pl.DataFrame(change))], how="vertical_relaxed")
    with pytest.raises(pb.DataError, match=message):
        fit.predict(new)
    assert fit.predict(new, "confidence", unknown="null")["low"].is_null().to_list() == [False, True]


def test_far_ends_of_a_long_chain_are_connected():
    rng, worker = np.random.default_rng(0), np.repeat(np.arange(2_000), 4)
    data = {"worker": worker, "firm": worker + np.tile([0, 0, 1, 1], 2_000), "x": rng.normal(size=8_000)}
    fit = pb.regress("y ~ x | worker + firm", {**data, "y": data["x"] + np.sin(worker) + np.cos(data["firm"])})
    assert fit.predict({"worker": [0], "firm": [2_000], "x": [1]})["fitted"][0] == approx(1 + np.cos(2_000))


def test_a_factor_takes_its_value_labels_or_its_codes(tmp_path):
    labels = {"c": {1: "low", 2: "middle", 3: "high"}}
    pyreadstat.write_dta(PANEL.select("y", "c").to_pandas(), tmp_path / "d.dta", variable_value_labels=labels)
    fit = pb.regress("y ~ factor(c)", tmp_path / "d.dta")
    for value in 3, "high":
        assert fit.predict({"c": [value]})["fitted"][0] == approx(PANEL.filter(c=3)["y"].mean())


def test_text_takes_the_level_order_of_the_fit():
    data = PANEL.with_columns(pl.col("g").cast(pl.Enum(["west", "east", "north"])))
    fit = pb.regress("y ~ I(g > 'east')", data)
    assert_allclose(fit.predict(PANEL)["fitted"], fit.augment()["fitted"])


def test_numbers_are_not_taken_for_dates():
    fit = pb.regress("y ~ day", PANEL.with_columns(day=datetime.date(2020, 1, 1) + pl.duration(days="t")))
    with pytest.raises(pb.DataError, match="dates"):
        fit.predict({"day": [2020]})


def test_a_scan_streams_to_a_file(scanned, tmp_path, monkeypatch):
    expected = pb.regress("y ~ poly(x, 2) + g | id + t", PANEL).predict(PANEL, "prediction")
    fit = pb.regress("y ~ poly(x, 2) + g | id + t", scanned(PANEL))
    assert_close(fit.predict(scanned(PANEL), "prediction"), expected)
    monkeypatch.setattr("paribus.postestimation.prediction.predict.READ_ONCE_BYTES", 100)
    with pytest.raises(pb.DataError, match="path"):
        fit.predict(scanned(PANEL))
    fit.predict(scanned(PANEL), "prediction", path=tmp_path / "out.parquet")
    assert_close(pl.read_parquet(tmp_path / "out.parquet"), expected)


def test_a_failure_leaves_no_file_and_an_input_is_never_replaced(scanned, tmp_path):
    PANEL.write_parquet(path := tmp_path / "in.parquet")
    fit = pb.regress("y ~ x | id", path, where="id < 14")
    with pytest.raises(pb.DataError, match="14"):
        fit.predict(scanned(PANEL), path=tmp_path / "out.csv")
    with pytest.raises(pb.DataError, match="input"):
        fit.predict(PANEL.head(), path=path)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("options", [{"interval": "mean"}, {"level": 95}, {"unknown": "zero"}, {"path": 3}])
def test_bad_options_are_refused(options):
    with pytest.raises(pb.ParibusError):
        pb.regress("y ~ x", PANEL).predict(NEW_DATA, **options)


def test_random_effects_intervals_cover_rows_of_new_groups():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(2_000), 4)
    x = rng.normal(size=8_000)
    data = pl.DataFrame({"id": group, "x": x, "y": x + 3 * rng.normal(size=2_000)[group] + rng.normal(size=8_000)})
    actual = pb.random_effects("y ~ x", data[:4_000], group="id").predict(data[4_000:], "prediction")
    assert ((actual["low"] < data["y"][4_000:]) & (data["y"][4_000:] < actual["high"])).mean() == approx(0.95, abs=0.02)


@pytest.mark.parametrize("text", ["educ\n1\n\n3\n", "who,educ\nA,1\nB,2\nC,6\nAverage,3\n"])
def test_a_new_file_is_refused_if_its_rows_would_not_line_up(text, tmp_path):
    (tmp_path / "new.csv").write_text(text)
    with pytest.raises(pb.DataError, match="line up"):
        pb.regress("wage ~ educ", pb.example("wages")).predict(tmp_path / "new.csv")


@pytest.mark.parametrize("dtypes", [(pl.Float32, pl.Float64), (pl.Float64, pl.Float32)])
@pytest.mark.parametrize("formula", ["y ~ factor(dose)", "y ~ 1 | dose"])
def test_fractional_levels_match_across_float_widths(dtypes, formula):
    data = pl.DataFrame({"dose": [0.1, 0.1, 0.5, 0.5], "y": [1.0, 3, 4, 8]})
    fit = pb.regress(formula, data.cast({"dose": dtypes[0]}))
    new_data = pl.DataFrame({"dose": [0.5, 0.1, 0.3]}, {"dose": dtypes[1]})
    assert fit.predict(new_data, unknown="null").to_series().to_list() == pytest.approx([6, 2, None])
