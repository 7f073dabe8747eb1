"""Event studies, against dense dummy variables and the formulas of their papers."""

import datetime
import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from scipy import stats

import paribus as pb
from paribus.postestimation.event_study import absorbed
from paribus.runtime import limits

METHODS = ["sun_abraham", "imputation", "twfe"]
each_method = pytest.mark.parametrize("method", METHODS)


def make_panel(sizes=frozendict({3: 14, 5: 12, 6: 15, None: 19}), time_count=8, seed=0, missing_share=0.0):
    """`sizes` maps each first treated time to its number of units. Times start at 1."""
    rng = np.random.default_rng(seed)
    starts = np.repeat([start or np.inf for start in sizes], list(sizes.values()))
    unit, time = np.divmod(np.arange(len(starts) * time_count), time_count)
    time, start, n = time + 1, starts[unit], len(unit)
    x = rng.normal(size=n) + 0.3 * (time >= start)
    effect = np.where(time >= start, (1 + time - start.clip(max=time)) * 4 / start, 0)
    data = pl.DataFrame(
        {
            "unit": unit,
            "time": time,
            "start": pl.Series(np.where(np.isinf(start), np.nan, start)).fill_nan(None).cast(pl.Int64),
            "treated": (time >= start) * 1,
            "x": x,
            "y": rng.normal(size=len(starts))[unit] + np.sin(time) + x + effect + rng.normal(size=n),
            "weight": rng.uniform(0.5, 2, n),
            "count": rng.integers(1, 4, n),
            "region": unit % 3,
        }
    )
    return data.filter((rng.random(n) >= missing_share) | (time == 1))


def run_study(data, formula="y ~ 1", **options):
    timing = {} if options.keys() & {"treated", "cohort"} else {"cohort": "start"}
    return pb.event_study(formula, data, **{"unit": "unit", "time": "time"} | timing | options)


def list_statistics(study, column):
    return np.r_[study.tidy()[column], getattr(study.att, column), study.by_cohort()[column]]


def assert_same_study(actual, expected):
    assert actual.tidy()["event_time"].to_list() == expected.tidy()["event_time"].to_list()
    for column in ("estimate", "std_error", "p_value"):
        assert_allclose(list_statistics(actual, column), list_statistics(expected, column), rtol=1e-7, atol=1e-10)
    assert_allclose(actual.pretrend.p_value, expected.pretrend.p_value, rtol=1e-7)


def build_dummies(values):
    return (np.asarray(values)[:, None] == np.unique(values)).astype(float)


def build_nuisance_columns(data, has_controls):
    columns = [build_dummies(data["unit"]), build_dummies(data["time"])]
    if has_controls:
        columns += [data.select("x").to_numpy(), build_dummies(data["region"] * 100 + data["time"])]
    return np.hstack(columns)


def build_averages(data, weights, event_times):
    """Return the (m, n) weights of each event time's mean, of the ATT, and of each cohort's mean."""
    event_time, start = (data["time"] - data["start"]).to_numpy(), data["start"].to_numpy()
    cohorts = np.unique(start[~np.isnan(start)])
    masks = [*(event_time == value for value in event_times), event_time >= 0]
    totals = np.array([*masks, *((start == cohort) & (event_time >= 0) for cohort in cohorts)]) * weights
    return totals / totals.sum(axis=1, keepdims=True)


def fit_dense(columns, data, weights):
    """Return the (k, n) map from outcomes to coefficients, the residuals, and the CR1 factor."""
    operator = np.linalg.pinv(columns * np.sqrt(weights)[:, None], rcond=1e-10) * np.sqrt(weights)
    n, unit_count, y = len(data), data["unit"].n_unique(), data["y"].to_numpy()
    parameter_count = np.linalg.matrix_rank(columns) - unit_count + 1
    return operator, y - columns @ operator @ y, unit_count / (unit_count - 1) * (n - 1) / (n - parameter_count)


@pytest.mark.parametrize("is_general", [False, True], ids=["plain", "unbalanced, weights, controls, effects"])
@pytest.mark.parametrize("method", ["sun_abraham", "twfe"])
def test_regression_methods_equal_dense_dummies(method, is_general):
    data = make_panel(missing_share=0.1 * is_general)
    weights = data["weight"].to_numpy() if is_general else np.ones(len(data))
    event_time = (data["time"] - data["start"]).fill_null(-1).to_numpy()
    keys = event_time + 100 * (data["start"].fill_null(0).to_numpy() * (method == "sun_abraham") + 1)
    dummies = build_dummies(np.where(event_time == -1, 0, keys))[:, 1:]
    operator, residuals, factor = fit_dense(
        np.hstack([dummies, build_nuisance_columns(data, is_general)]), data, weights
    )
    event_times = sorted(set(event_time) - {-1})
    influence = build_averages(data, weights, event_times) @ dummies @ operator[: dummies.shape[1]]
    scores = influence * residuals @ build_dummies(data["unit"])
    estimates, covariance = influence @ data["y"].to_numpy(), factor * scores @ scores.T
    leads = slice(event_times.index(0))

    options = {"formula": "y ~ x | region:time", "weights": "weight"} if is_general else {}
    study = run_study(data, method=method, vcov="cr1", **options)

    assert study.tidy()["event_time"].to_list() == event_times
    assert study.by_cohort()["cohort"].to_list() == [3, 5, 6]
    assert_allclose(list_statistics(study, "estimate"), estimates, rtol=1e-8)
    assert_allclose(list_statistics(study, "std_error"), np.sqrt(covariance.diagonal()), rtol=1e-8)
    wald = estimates[leads] @ np.linalg.solve(covariance[leads, leads], estimates[leads])
    assert_allclose(study.pretrend.p_value, stats.f.sf(wald / leads.stop, leads.stop, 59), rtol=1e-7)


@pytest.mark.parametrize("vcov", ["cr1", "iid", "hc0"])
@pytest.mark.parametrize("is_general", [False, True], ids=["plain", "unbalanced, weights, controls, effects"])
def test_imputation_equals_its_formula(is_general, vcov):
    data = make_panel(missing_share=0.1 * is_general)
    weights = data["weight"].to_numpy() if is_general else np.ones(len(data))
    columns, y, is_treated = (
        build_nuisance_columns(data, is_general),
        data["y"].to_numpy(),
        data["treated"].to_numpy() == 1,
    )
    operator, _, _ = fit_dense(columns[~is_treated], data.filter(~is_treated), weights[~is_treated])
    influence = build_averages(data, weights, range(6))
    influence[:, ~is_treated] = -influence @ columns @ operator
    residuals = y - columns @ operator @ y[~is_treated]
    cells = (100 * data["start"] + data["time"]).to_numpy()
    for cell in np.unique(cells[is_treated]):
        residuals[cells == cell] -= np.average(residuals[cells == cell], weights=weights[cells == cell] ** 2)
    error_variance = (weights * residuals**2)[~is_treated].sum() / (
        (~is_treated).sum() - np.linalg.matrix_rank(columns[~is_treated])
    )
    scores = {
        "cr1": influence * residuals @ build_dummies(data["unit"]),
        "hc0": influence * residuals,
        "iid": influence * np.sqrt(error_variance / weights),
    }[vcov]

    options = {"formula": "y ~ x | region:time", "weights": "weight"} if is_general else {}
    study = run_study(data, method="imputation", window=(0, None), vcov=vcov, **options)

    assert_allclose(list_statistics(study, "estimate"), influence @ y, rtol=1e-8)
    assert_allclose(list_statistics(study, "std_error"), np.linalg.norm(scores, axis=1), rtol=1e-8)


def test_imputation_estimates_leads_from_untreated_rows_alone():
    data = make_panel().with_columns(lead=(pl.col("time") - pl.col("start")).fill_null(-1))
    fit = pb.regress(
        "y ~ x + factor(lead, ref=-1) | unit + time", data, where="treated == 0", cluster="unit", vcov="cr1"
    )
    study = run_study(data, "y ~ x", method="imputation", vcov="cr1")
    leads = study.tidy().filter(pl.col("event_time") < 0)
    assert_frame_equal(leads.drop("event_time"), fit.tidy()[1:].drop("term"))
    assert_allclose(study.pretrend.p_value, fit.test("lead").p_value)


def test_imputation_fits_unit_trends_where_the_regression_cannot():
    data = make_panel({4: 15, 6: 15, None: 15}).with_columns(y=pl.col("y") + 0.1 * pl.col("unit") * pl.col("time"))
    units, y, is_treated = build_dummies(data["unit"]), data["y"].to_numpy(), data["treated"].to_numpy() == 1
    columns = np.hstack([build_nuisance_columns(data, False), units * data.select("time").to_numpy()])
    residuals = y - columns @ np.linalg.lstsq(columns[~is_treated], y[~is_treated])[0]
    study = run_study(data, "y ~ 1 | unit[time]", method="imputation")
    assert_allclose(study.att.estimate, residuals[is_treated].mean())
    assert study.tidy()["event_time"].min() == 0
    assert study.pretrend.df == 3
    with pytest.raises(pb.EstimationError, match="not identified"):
        run_study(data, "y ~ 1 | unit[time]")


def test_imputation_drops_treated_rows_that_it_cannot_impute():
    data = make_panel().with_columns(region=pl.when(pl.col("unit") < 5).then(9).otherwise("region"))
    study = run_study(data, "y ~ 1 | region:time", method="imputation")
    assert study.dropped == {"no control": 5 * 6}
    remaining = data.filter((pl.col("unit") >= 5) | (pl.col("treated") == 0))
    assert_same_study(study, run_study(remaining, "y ~ 1 | region:time", method="imputation"))


@pytest.mark.parametrize("options", [{}, {"weights": "weight", "where": "unit != 7"}, {"cluster": "pair"}], ids=str)
def test_absorbed_cells_equal_dummies(monkeypatch, options):
    data = make_panel({3: 500, 4: 400, None: 450}, 5, missing_share=0.1).with_columns(pair=pl.col("unit") // 2)
    expected = run_study(data, **options)
    monkeypatch.setattr(absorbed, "MIN_ROW_COUNT", 0)
    actual = run_study(data, **options)
    assert "cohort:time" in str(actual)
    assert str(pb.table(actual, statistics=["outcome_mean"])) == str(pb.table(expected, statistics=["outcome_mean"]))
    assert_same_study(actual, expected)
    assert_frame_equal(actual.tidy(simultaneous=True), expected.tidy(simultaneous=True))
    assert "cohort:time" not in str(run_study(make_panel({3: 2, 4: 400, None: 450}, 5)))


@each_method
def test_many_cohorts_as_sparse_dummies_equal_written_out_dummies(monkeypatch, method):
    data = make_panel(dict.fromkeys([*range(2, 28, 3), None], 15), 30, missing_share=0.05)
    actual = run_study(data, "y ~ x", method=method)
    assert actual.result.solution.design.sparse_width
    monkeypatch.setattr("paribus.design.matrix.design._SPARSE_VALUES", np.inf)
    assert_same_study(actual, run_study(data, "y ~ x", method=method))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from(METHODS), st.integers(0, 99), st.integers(-50, 3000), st.sampled_from([1, 2, 5]))
def test_row_order_unit_names_and_the_origin_of_time_do_not_matter(method, seed, shift, step):
    data = make_panel(seed=seed, missing_share=0.1)
    transformed = data.sample(fraction=1, shuffle=True, seed=seed).with_columns(
        pl.col("time", "start") * step + shift, unit=pl.format("unit {}", "unit")
    )
    assert_same_study(run_study(transformed, "y ~ x", method=method), run_study(data, "y ~ x", method=method))


@each_method
def test_counts_equal_repeated_rows(method):
    data = make_panel()
    repeated = data[np.repeat(np.arange(len(data)), data["count"])]
    options = {"method": method, "weights": "weight"}
    assert_same_study(run_study(data, "y ~ x", counts="count", **options), run_study(repeated, "y ~ x", **options))


@each_method
@pytest.mark.parametrize("timing", [{"cohort": "start"}, {"treated": "treated"}], ids=str)
def test_a_scan_equals_memory(tmp_path, method, timing):
    data = make_panel({1: 3, 3: 14, 5: 12, 7: 15}).with_columns(y=pl.when(pl.col("x") < 1.5).then("y"))
    for index, part in enumerate(data.sample(fraction=1, shuffle=True, seed=0).iter_slices(100)):
        part.write_parquet(tmp_path / f"{index}.parquet")
    options = {"method": method, "where": "unit != 9", **timing}
    actual, expected = (
        run_study(pb.scan(tmp_path / "*.parquet"), "y ~ x", **options),
        run_study(data, "y ~ x", **options),
    )
    assert actual.dropped == expected.dropped
    assert_same_study(actual, expected)


def to_month(name):
    return pl.date(2019 + (pl.col(name) + 7) // 12, (pl.col(name) + 7) % 12 + 1, 1)


@pytest.mark.parametrize(
    "columns",
    [
        [to_month("time"), to_month("start")],
        [to_month("time").dt.month_end(), to_month("start").cast(pl.Datetime("ns"))],
        [to_month("time"), to_month("start") - datetime.timedelta(days=9)],
        [to_month(name).cast(pl.Datetime).dt.replace_time_zone("Asia/Tokyo") for name in ("time", "start")],
        [to_month(name).dt.to_string("%Y-%m") for name in ("time", "start")],
        [to_month(name).dt.to_string("%Y%m").cast(pl.Int64) for name in ("time", "start")],
        [pl.col(name) / 4 + 2000 for name in ("time", "start")],
        [pl.col("time").cast(pl.String), pl.col("start").fill_null(0).cast(pl.Float32)],
    ],
    ids=["dates", "month ends", "between dates", "zoned", "text", "digits", "fractions", "mixed types"],
)
def test_dates_equal_numbered_times(columns):
    data = make_panel().filter(pl.col("time") != 6)  # A cohort starts in this gap.
    assert_same_study(run_study(data.with_columns(time=columns[0], start=columns[1])), run_study(data))


def test_uneven_times_can_be_counted():
    data = make_panel()
    uneven = data.with_columns(pl.col("time", "start") ** 2)
    with pytest.raises(pb.DataError, match="step='observed'"):
        run_study(uneven)
    assert_same_study(run_study(uneven, step="observed"), run_study(data))
    letters = pl.col("time", "start").replace_strict(
        range(1, 9), list("hgfedcba"), return_dtype=pl.Enum(list("hgfedcba"))
    )
    assert_same_study(run_study(data.with_columns(letters), step="observed"), run_study(data))


@each_method
def test_rows_outside_the_fit_still_show_the_start(method):
    data = make_panel()
    is_hidden = (pl.col("unit") % 4 == 0) & (pl.col("time") == pl.col("start")).fill_null(False)
    expected = run_study(data.filter(~is_hidden), method=method)
    without_outcome = data.with_columns(y=pl.when(~is_hidden).then("y"))
    assert_same_study(run_study(without_outcome, treated="treated", method=method), expected)
    assert_same_study(run_study(data, treated="treated", where=~is_hidden, method=method), expected)


def test_units_with_an_unknown_start_are_dropped():
    data = make_panel()
    study = run_study(data.filter((pl.col("unit") > 1) | (pl.col("time") != 3)), treated="treated")
    assert study.dropped == {"unknown start": 14}
    assert_same_study(study, run_study(data.filter(pl.col("unit") > 1)))


@pytest.mark.parametrize("timing", [{"cohort": "start"}, {"treated": "treated"}])
def test_a_cohort_without_a_reference_observation_is_dropped(timing):
    data = make_panel().with_columns(y=pl.when(pl.col("start").ne_missing(5) | (pl.col("time") != 4)).then("y"))
    study = run_study(data, **timing)
    assert_same_study(study, run_study(data.filter(pl.col("start").ne_missing(5))))
    assert study.dropped == {"missing": 12, "no reference": 12 * 7}
    assert "Cohort 5 is dropped" in " ".join(study.notes)
    with pytest.raises(pb.DataError, match=r"No cohort .* at the reference time"):
        run_study(data.filter(pl.col("start").is_null() | (pl.col("start") == 5)), **timing)


@pytest.mark.parametrize("separator", ["m", "M", "M0"])
def test_stata_months_equal_numbered_times(separator):
    data = make_panel()
    months = data.with_columns(
        pl.format("{}" + separator + "{}", 2020 + (pl.col(name) + 7) // 12, (pl.col(name) + 7) % 12 + 1)
        .str.replace("M01([0-2])", "M1${1}")
        .alias(name)
        for name in ("time", "start")
    )
    assert_same_study(run_study(months), run_study(data))


def test_a_negative_cohort_code_has_a_note():
    study = run_study(make_panel().with_columns(pl.col("start").fill_null(-1)))
    assert study.dropped["always treated"] == 19 * 8
    assert "start = -1 are read as treated before the first time" in " ".join(study.notes)


@each_method
def test_the_note_on_few_clusters_recommends_only_supported_options(method):
    study = run_study(make_panel({3: 10, None: 10}), method=method)
    for notes in (study.notes, study.att.notes):
        (note,) = (note for note in notes if "only 20 clusters" in note)
        assert "bootstrap" not in note
        assert ("cr2" in note) == (method != "imputation")


def test_the_summary_lists_each_cohort():
    study = run_study(make_panel())
    rows = [line.split() for line in str(study).split("\ncohort ")[1].splitlines()[2:5]]
    assert [row[:2] for row in rows] == [["3", "14"], ["5", "12"], ["6", "15"]]
    assert_allclose([float(row[2]) for row in rows], study.by_cohort()["estimate"], rtol=1e-3)


def test_where_excludes_the_end_of_a_treatment():
    data = make_panel()
    ending = data.with_columns(treated=pl.col("treated") * (pl.col("time") < 8))
    assert_same_study(
        run_study(ending, treated="treated", where="time < 8"), run_study(data.filter(pl.col("time") < 8))
    )


@each_method
def test_the_last_cohort_is_the_control_if_every_unit_is_treated(method):
    data = make_panel({1: 4, 3: 14, 5: 12, 7: 15})
    study = run_study(data, method=method)
    assert study.dropped == {"always treated": 32, "no control": 82}
    assert any("last cohort is the control" in note for note in study.notes)
    expected = data.filter(pl.col("start") > 1, pl.col("time") < 7).with_columns(pl.col("start").replace(7, None))
    assert_same_study(study, run_study(expected, method=method))


def test_a_cohort_of_zero_is_a_time_only_between_other_times():
    data = make_panel()
    assert_same_study(run_study(data.with_columns(pl.col("time", "start") - 5)), run_study(data))
    from_zero = data.with_columns(pl.col("time") - 1, (pl.col("start") - 1).fill_null(0))
    assert_same_study(run_study(from_zero), run_study(data))
    with pytest.raises(pb.DataError, match="ambiguous"):
        run_study(data.with_columns(pl.col("time") - 4, (pl.col("start") - 4).fill_null(0)))


@each_method
def test_an_estimate_that_rests_on_one_unit_has_no_standard_error(method):
    study = run_study(make_panel({2: 1, 4: 30, None: 30}), method=method)
    assert study.tidy().filter(pl.col("std_error").is_nan())["event_time"].to_list() == [5, 6]
    assert study.att.std_error > 0
    assert any("Cohort 2 has one unit" in note for note in study.notes)
    alone = run_study(make_panel({4: 1, None: 30}), method=method)
    assert np.isnan([*list_statistics(alone, "std_error"), alone.pretrend.p_value]).all()
    assert alone.tidy(simultaneous=True)["band_low"].is_nan().all()


@each_method
def test_few_treated_units_lower_the_degrees_of_freedom(method):
    study = run_study(make_panel({5: 4, None: 40}), method=method)
    shares = np.r_[np.full(4, 4.0**-2), np.full(40, 40.0**-2)] / (1 / 4 + 1 / 40)
    assert_allclose(study.att.df, 1 / (shares @ shares) - 1)
    assert run_study(make_panel({5: 4, None: 40}), method=method, vcov="cr1").att.df == 43


def test_the_pretrend_test_has_hotellings_correction_with_few_units():
    data = make_panel({5: 12, None: 30})
    corrected, plain = run_study(data).pretrend, run_study(data, vcov="cr1").pretrend
    welch_df = (1 / 12 + 1 / 30) ** 2 / (1 / 12**2 / 11 + 1 / 30**2 / 29)
    assert_allclose([corrected.df, corrected.df_resid], [3, welch_df - 2])
    assert_allclose(corrected.statistic, plain.statistic * (welch_df - 2) / welch_df)


@each_method
def test_the_band_has_joint_coverage_under_the_estimated_covariance(method):
    """With one cohort and independent errors, the correlation of the estimates is known."""
    study = run_study(make_panel({3: 200, None: 200}, 6), method=method, vcov="iid")
    frame = study.tidy(simultaneous=True)
    identity = np.eye(6)
    baseline = identity[:2].mean(axis=0) if method == "imputation" else identity[1]
    contrasts = np.vstack([identity[0] - identity[1], identity[2:] - baseline])
    contrasts /= np.linalg.norm(contrasts, axis=1, keepdims=True)
    bounds = ((frame["band_high"] - frame["estimate"]) / frame["std_error"]).to_numpy()
    coverage = stats.multivariate_normal(cov=contrasts @ contrasts.T, seed=0).cdf(bounds, lower_limit=-bounds)
    assert coverage == pytest.approx(0.95, abs=0.002)
    assert_frame_equal(frame, study.tidy(simultaneous=True), check_exact=True)


@each_method
def test_a_perfect_fit_has_estimates_but_no_standard_errors(method):
    data = make_panel().with_columns(y=pl.col("unit") + pl.col("time") + 2 * pl.col("treated"))
    study = run_study(data, method=method)
    assert_allclose(study.att.estimate, 2)
    assert np.isnan(list_statistics(study, "std_error")).all()


@each_method
def test_two_times_give_the_difference_in_differences(method):
    data = make_panel({2: 15, None: 15}, 2)
    changes = np.diff(data["y"].to_numpy().reshape(30, 2))
    study = run_study(data, method=method)
    assert_allclose(study.att.estimate, changes[:15].mean() - changes[15:].mean())
    assert np.isnan(study.pretrend.p_value)
    assert "no pre-trend test" in str(study)


def test_the_window_changes_no_estimate():
    full, limited = run_study(make_panel()), run_study(make_panel(), window=(-2, 1))
    assert_frame_equal(limited.tidy(), full.tidy().filter(pl.col("event_time").is_between(-2, 1)))
    assert (limited.att, limited.pretrend) == (full.att, full.pretrend)


def test_a_study_prints_pickles_plots_and_goes_into_a_table():
    data = make_panel().rename({"y": "<b>y"})
    studies = {method: run_study(data, "`<b>y` ~ 1", method=method) for method in METHODS}
    study = studies["imputation"]
    assert "<b>y" not in study._repr_html_()
    assert str(pickle.loads(pickle.dumps(study))) == str(study)
    assert all(name in str(pb.table(*studies.values(), study.att)) for name in ("Sun-Abraham", "TWFE", "ATT"))
    frame, (band, points, _, reference) = study.tidy(0.9, simultaneous=True), study.plot(0.9).data
    assert_allclose(
        [points.x, points.y, points.y + points.error_y.array], frame["event_time", "estimate", "conf_high"].to_numpy().T
    )
    assert_allclose([band.base, np.add(band.base, band.y)], frame["band_low", "band_high"].to_numpy().T)
    assert (reference.x, reference.y) == ((-1,), (0,))
    overlay = pb.plot.event_study(studies)
    assert [trace.name for trace in overlay.data if trace.showlegend is None] == [*METHODS, "Reference"]
    assert "<b>" not in overlay.layout.yaxis.title.text
    with pytest.raises(pb.DataError, match="event_study"):
        pb.plot.event_study(pb.regress("x ~ time", data))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"treated": pl.col("treated") * (pl.col("time") < 8)}, {"treated": "treated"}, "returns to 0 in 41 units"),
        ({"treated": pl.col("treated") * 2}, {"treated": "treated"}, "must be 0 or 1, but it holds 2"),
        ({"treated": pl.lit("yes")}, {"treated": "treated"}, "must be numbers"),
        ({"treated": 0}, {"treated": "treated"}, "No unit in the sample is treated"),
        ({"treated": 1}, {"treated": "treated"}, "treated from its first observation"),
        ({"start": pl.col("start") + pl.col("time") // 8}, {}, "varies within 41 units"),
        ({"start": pl.when(pl.col("treated") == 1).then("start")}, {}, "both 3 and a missing value"),
        ({"start": None}, {}, "No unit in the sample is treated"),
        ({"start": 4}, {}, "no controls"),
        ({"start": 4}, {"method": "imputation"}, "no controls"),
        ({"start": datetime.date(2020, 1, 1)}, {}, "both as numbers, or both as dates"),
        ({}, {"where": "time != 4"}, "Cohort 5 has no observation at the reference time"),
        ({}, {"where": "time != 4 & time != 2 & time != 5", "method": "twfe"}, "No cohort has an observation"),
        ({"start": pl.col("start").cast(pl.String).fill_null("never")}, {}, "not a time, such as 'never'"),
        ({}, {"vcov": pb.DriscollKraay(time="time", lags=1)}, "do not suit"),
        ({}, {"cohort": None}, "exactly one of"),
        ({}, {"cohort": "start", "treated": "treated"}, "exactly one of"),
        ({}, {"cohort": "time"}, "different columns"),
        ({}, {"method": "callaway"}, "no event-study method 'callaway'"),
        ({}, {"window": (3, -3)}, "first and the last event time"),
        ({}, {"window": 3}, "first and the last event time"),
        ({}, {"window": (20, 30)}, "holds no estimate"),
        ({}, {"formula": "y ~ 1 | x ~ weight"}, "no instruments"),
        ({}, {"formula": "y ~ treated", "treated": "treated"}, "cannot also be a control"),
        ({}, {"formula": "y ~ treated"}, "not identified"),
        ({}, {"formula": "y ~ treated", "method": "imputation"}, "No treated outcome can be imputed"),
        ({}, {"method": "imputation", "vcov": "cr2"}, "requires leverage"),
    ],
)
def test_bad_input_names_its_cause(change, options, message):
    with pytest.raises(pb.ParibusError, match=message):
        run_study(make_panel().with_columns(**change), **options)


@pytest.mark.parametrize("name", ["MAX_EVENT_TIMES", "MAX_EVENT_CELLS", "MAX_EVENT_DUMMIES", "MAX_EVENT_FLOPS"])
def test_a_panel_past_a_limit_is_refused(monkeypatch, name):
    monkeypatch.setattr(limits, name, 5)
    with pytest.raises(pb.DataError, match="over the limit of 5"):
        run_study(make_panel())
