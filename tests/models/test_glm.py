"""Generalized linear models, against statsmodels, dummy variables and a linear program."""

import pickle

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx
from scipy import special, stats
from scipy.optimize import linprog

import paribus as pb

OUTCOMES = {"poisson": "count", "logit": "event", "probit": "event", "gamma": "amount", "negative_binomial": "count"}
each_family = pytest.mark.parametrize(("family", "outcome"), OUTCOMES.items())


def make_panel(row_count=480, level_size=24, seed=0):
    rng = np.random.default_rng(seed)
    unit, x, z = np.arange(row_count) // level_size, *rng.normal(size=(2, row_count))
    eta = 0.5 * x - 0.3 * z + 0.4 * np.sin(unit)
    outcomes = {
        "count": rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, row_count)),
        "event": (rng.logistic(size=row_count) < eta) * 1,
        "amount": rng.gamma(3, np.exp(eta) / 3),
    }
    others = {"t": rng.integers(4, size=row_count), "w": rng.uniform(0.5, 2, row_count)}
    return pl.DataFrame({"id": unit, "x": x, "z": z, **others, **outcomes})


DATA = make_panel()


def fit_statsmodels(family, outcome, columns, data=DATA, alpha=None, offset=None, **options):
    families = {
        "poisson": sm.families.Poisson(),
        "logit": sm.families.Binomial(),
        "probit": sm.families.Binomial(sm.families.links.Probit()),
        "gamma": sm.families.Gamma(sm.families.links.Log()),
        "negative_binomial": sm.families.NegativeBinomial(alpha=alpha or 1),
    }
    matrix = np.column_stack([np.ones(len(data)), *(data[name] for name in columns)])
    model = sm.GLM(data[outcome].to_numpy(), matrix, families[family], offset=offset)
    return model.fit(tol=1e-13, tol_criterion="params", **options)


@each_family
def test_estimates_and_classical_errors_equal_statsmodels(family, outcome):
    fit = pb.glm(f"{outcome} ~ x + z + offset(log(w))", DATA, family, vcov="iid")
    expected = fit_statsmodels(family, outcome, "xz", alpha=fit.dispersion, offset=np.log(DATA["w"].to_numpy()))
    assert_allclose(fit.coef, expected.params, rtol=1e-7)
    assert_allclose(fit.se, expected.bse, rtol=1e-6)
    assert_allclose(fit.p, expected.pvalues, rtol=1e-4)
    assert (fit.deviance, fit.null_deviance) == approx((expected.deviance, expected.null_deviance))
    assert_allclose(fit.augment()["fitted"], expected.fittedvalues, rtol=1e-6)
    assert np.isnan(fit.r2) and pickle.loads(pickle.dumps(fit)).tidy().equals(fit.tidy())


def test_negative_binomial_alpha_maximizes_the_likelihood():
    fit = pb.glm("count ~ x + z", DATA, "negative_binomial")
    model = sm.NegativeBinomial(DATA["count"].to_numpy(), sm.add_constant(DATA["x", "z"].to_numpy()))
    expected = model.fit([0, 0.5, -0.3, 0.5], method="newton", disp=False)
    assert (fit.dispersion, fit.loglik, fit.aic) == approx((expected.params[-1], expected.llf, expected.aic))


@pytest.mark.parametrize(("family", "outcome"), [("poisson", "count"), ("logit", "event")])
def test_clustered_errors_equal_statsmodels(family, outcome):
    expected = fit_statsmodels(family, outcome, "xz", cov_type="cluster", cov_kwds={"groups": DATA["id"].to_numpy()})
    assert_allclose(pb.glm(f"{outcome} ~ x + z", DATA, family, vcov="cr1", cluster="id").se, expected.bse, rtol=1e-6)


@each_family
@pytest.mark.parametrize(
    ("effects", "dummies"), [("id + t", "factor(id) + factor(t)"), ("t[z]", "factor(t) * z")], ids=["two", "slopes"]
)
def test_absorbed_effects_equal_dummies(family, outcome, effects, dummies):
    options = {"vcov": "hc0", "weights": "w", "bias_correction": None}
    actual, expected = (
        pb.glm(f"{outcome} ~ x {tail}", DATA, family, **options) for tail in (f"| {effects}", f"+ {dummies}")
    )
    assert (actual.coef["x"], actual.se["x"], actual.loglik) == approx(
        (expected.coef["x"], expected.se["x"], expected.loglik)
    )


def test_fused_passes_and_a_dask_frame_solve_the_score_equations():
    import dask.dataframe as dd

    data = make_panel(30_000, 3)
    fit = pb.glm("count ~ x + z | id + t", data, "poisson", cluster="id")
    residuals = fit.augment()["residual"].fill_null(0).to_numpy()
    assert fit.dropped["separated"] == data.filter(pl.col("count").sum().over("id") == 0).height
    assert_allclose([*residuals @ data["x", "z"].to_numpy(), *np.bincount(data["id"], residuals)], 0, atol=1e-6)
    streamed = pb.glm("count ~ x + z | id + t", dd.from_pandas(data.to_pandas(), 2), "poisson", cluster="id")
    assert_allclose([streamed.coef, streamed.se], [fit.coef, fit.se], rtol=1e-7)


def test_a_large_reported_factor_equals_absorbing_it():
    data = make_panel(6_000, 100)
    actual, expected = (pb.glm(f"count ~ x {tail}", data, "poisson") for tail in ("+ factor(id) | t", "| id + t"))
    assert (actual.coef["x"], actual.se["x"]) == approx((expected.coef["x"], expected.se["x"]))


def find_separated_rows(matrix, y, is_binary):
    """Maximize the number of rows that a direction moves toward their bound, while it leaves the others in place."""
    signs = (y == 1) * float(is_binary) - (y == 0)
    count, width = np.count_nonzero(signs), matrix.shape[1]
    result = linprog(
        np.r_[np.zeros(width), -np.ones(count)],
        np.c_[-(signs[:, None] * matrix)[signs != 0], np.eye(count)],
        np.zeros(count),
        np.c_[matrix[signs == 0], np.zeros((len(y) - count, count))],
        np.zeros(len(y) - count),
        [(None, None)] * width + [(0, 1)] * count,
    )
    separated = signs != 0
    separated[signs != 0] = result.x[width:] > 0.5
    return separated


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 10_000), st.sampled_from(["poisson", "logit", "probit"]), st.booleans())
def test_separated_rows_equal_those_of_a_linear_program(seed, family, has_effects):
    rng = np.random.default_rng(seed)
    n = rng.integers(25, 70)
    a, b, z = rng.integers([[6], [5], [3]], size=(3, n))
    x, v = rng.normal(size=n) * (rng.random(n) < 0.15), rng.normal(size=n)
    eta = 2 * x + z + 2 * v - 1
    y = rng.poisson(np.exp(eta - 2)) if family == "poisson" else (rng.logistic(size=n) < eta) * 1
    matrix = np.column_stack([np.ones(n), x, z, v, *([np.eye(6)[a], np.eye(5)[b]] if has_effects else [])])
    expected = find_separated_rows(matrix, y, family != "poisson")
    assume(y.min() < y.max() and not 0 < np.count_nonzero(~expected) < 4)
    call = "y ~ x + z + v" + " | a + b" * has_effects, {"y": y, "x": x, "z": z, "v": v, "a": a, "b": b}, family
    if expected.all():
        with pytest.raises(pb.EstimationError, match="predicted perfectly"):
            pb.glm(*call, bias_correction=None, keep_singletons=True)
    else:
        fit = pb.glm(*call, bias_correction=None, keep_singletons=True)
        assert fit.augment()["fitted"].is_null().to_list() == expected.tolist()


@pytest.mark.parametrize("family", ["logit", "probit"])
def test_a_level_whose_outcomes_are_all_predicted_almost_perfectly_changes_no_slope(family):
    data = make_panel(600, 6).select("event", "x", "id")
    extreme = pl.DataFrame({"event": [1, 1, 0], "x": [900.0, 950.0, -900.0], "id": [-1] * 3}).cast(data.schema)
    actual, expected = (
        pb.glm("event ~ x | id", rows, family, bias_correction=None) for rows in (pl.concat([data, extreme]), data)
    )
    assert (actual.coef["x"], actual.se["x"]) == approx((expected.coef["x"], expected.se["x"]), rel=1e-7)
    assert actual.n == expected.n + 3


def test_extreme_predictions_are_not_separation():
    data = DATA.with_columns(x=pl.when(pl.int_range(pl.len()) < 3).then(-200.0).otherwise("x"))
    data = data.with_columns(event=pl.when(pl.col("x") == -200).then(0).otherwise("event"))
    fit = pb.glm("event ~ x", data, "logit")
    assert not fit.dropped
    assert_allclose(fit.coef, fit_statsmodels("logit", "event", "x", data[3:]).params, rtol=1e-7)


def test_bias_correction_equals_its_formula():
    data = make_panel(600, 6)
    plain = pb.glm("event ~ x | id", data, "logit", bias_correction=None)
    rows = (
        data.with_columns(plain.augment()["fitted"])
        .drop_nulls()
        .with_columns(w=pl.col("fitted") * (1 - pl.col("fitted")))
    )
    w, mean = pl.col("w"), pl.col("fitted")
    x = pl.col("x") - (w * pl.col("x")).sum().over("id") / w.sum().over("id")
    shift = rows.select((w * (1 - 2 * mean) * x / w.sum().over("id") / 2).sum() / (w * x**2).sum()).item()
    assert pb.glm("event ~ x | id", data, "logit").coef["x"] == approx(plain.coef["x"] + shift)
    with pytest.raises(pb.EstimationError, match="bias_correction=None"):
        pb.glm("event ~ x | id", make_panel(600, 3), "logit")


def test_the_second_level_of_a_factor_is_the_event():
    data = DATA.with_columns(answer=pl.col("event").replace_strict({0: "no", 1: "yes"}))
    assert_allclose(pb.glm("answer ~ x", data, "logit").coef, pb.glm("event ~ x", data, "logit").coef)


def test_an_offset_in_least_squares_is_subtracted_from_the_outcome():
    actual, expected = pb.regress("amount ~ x + offset(z) | id", DATA), pb.regress("I(amount - z) ~ x | id", DATA)
    assert_allclose([actual.coef, actual.se], [expected.coef, expected.se])
    assert_allclose(actual.augment()["fitted"], expected.augment()["fitted"] + DATA["z"])
    assert_allclose(actual.predict(DATA)["fitted"], actual.augment()["fitted"])


@pytest.mark.parametrize(("family", "outcome"), [("poisson", "count"), ("probit", "event"), ("gamma", "amount")])
def test_likelihood_ratios_equal_differences_of_deviance(family, outcome):
    null, small, other, large = (fit_statsmodels(family, outcome, columns) for columns in ("", "x", "z", "xz"))
    fit, nested = (pb.glm(f"{outcome} ~ {terms}", DATA, family, vcov="iid") for terms in ("x + z", "x"))
    gains = np.array([null.deviance - small.deviance, small.deviance - large.deviance, other.deviance - large.deviance])
    assert_allclose(pb.anova(fit).tidy()["statistic"], gains[:2] / large.scale, rtol=1e-6)
    assert_allclose(pb.anova(fit, type=2).tidy()["statistic"], gains[:0:-1] / large.scale, rtol=1e-6)
    assert pb.anova(nested, fit).tidy()["p_value"][1] == approx(stats.chi2.sf(gains[1] / large.scale, 1), rel=1e-5)
    robust = fit.with_vcov("hc1")
    assert pb.anova(nested, robust).tidy()["statistic"][1] == approx(robust.t["z"] ** 2)
    with pytest.raises(pb.EstimationError, match="not nested"):
        pb.anova(pb.glm(f"{outcome} ~ w", DATA, family), fit)


@pytest.mark.parametrize("tail", ["", " | id"])
def test_pairs_draws_are_refits_on_resampled_clusters(tail):
    data = DATA.filter(pl.col("id") < 2)
    draws = pb.glm(f"event ~ x + offset(z){tail}", data, "logit", cluster="id").bootstrap(40, seed=0).draws["x"]
    clusters = data.partition_by("id")
    resamples = (
        pl.concat([clusters[i], clusters[j].with_columns(id=pl.col("id") + 2)]) for i, j in [(0, 0), (0, 1), (1, 1)]
    )
    expected = [pb.glm(f"event ~ x + offset(z){tail}", resample, "logit").coef["x"] for resample in resamples]
    assert_allclose(np.unique(draws.to_numpy().round(6)), sorted(expected), atol=1e-6)


def test_score_wild_test_equals_least_squares_on_the_working_response():
    fit = pb.glm("count ~ x + z", DATA, "poisson", cluster="id")
    mean = fit.augment()["fitted"]
    working = DATA.with_columns(response=mean.log() + (pl.col("count") - mean) / mean, weight=mean)
    linear = pb.regress("response ~ x + z", working, weights="weight", cluster="id")
    actual, expected = (model.wild_bootstrap("x = 0.45", draws=499, seed=0) for model in (fit, linear))
    assert (actual.p_value, actual.conf_low) == approx((expected.p_value, expected.conf_low))


def test_diagnostics_equal_their_definitions():
    binary, counts = pb.glm("event ~ x + t", DATA, "logit"), pb.glm("count ~ x + z", DATA, "poisson", vcov="iid")
    fitted, events = binary.augment()["fitted"].to_numpy(), DATA["event"].to_numpy() == 1
    assert binary.diagnostics().auc == approx((fitted[events, None] > fitted[~events]).mean())
    deciles = np.argsort(fitted).reshape(10, -1)
    assert_allclose(binary.diagnostics().calibration["observed"], events[deciles].mean(axis=1))
    expected = fit_statsmodels("poisson", "count", "xz")
    assert counts.diagnostics().pearson_dispersion == approx(expected.pearson_chi2 / expected.df_resid)
    assert "overdispersion" in counts.diagnostics().findings[0]
    assert_allclose(binary.diagnostics().plot("roc").data[-1].y[[0, -1]], [0, 1])


@pytest.mark.parametrize(
    "operation",
    [
        lambda fit: fit.jackknife(),
        lambda fit: fit.permutation_test("x"),
        lambda fit: fit.bootstrap(method="residual"),
        lambda fit: fit.sensitivity("x"),
        lambda fit: str(fit.summary("excel")),
        lambda fit: pb.plot.added_variable(fit, "x"),
    ],
)
def test_least_squares_operations_are_refused(operation):
    with pytest.raises(pb.EstimationError, match="does not suit this logit fit"):
        operation(pb.glm("event ~ x + z", DATA, "logit"))


def test_layouts_report_the_likelihood():
    fit, expected = pb.glm("event ~ x + z", DATA, "logit"), fit_statsmodels("logit", "event", "xz")
    assert all(part in str(fit.summary("stata")) for part in ("P>|z|", "Wald chi2(2)", f"{expected.llf:.3f}"[:-1]))
    assert all(part in str(fit.summary("r")) for part in ("z value", f"Residual deviance: {expected.deviance:.2f}"))


@pytest.mark.parametrize("family", ["logit", "probit"])
def test_prediction_intervals_come_from_the_link_scale(family):
    fit = pb.glm("event ~ x + offset(z)", DATA, family)
    reference = fit_statsmodels(family, "event", "x", offset=DATA["z"].to_numpy())
    expected = reference.get_prediction(reference.model.exog[:5], offset=DATA["z"].to_numpy()[:5]).summary_frame()
    actual = fit.predict(DATA[:5], "confidence")
    assert_allclose(actual["fitted", "std_error", "low", "high"].to_numpy(), expected.to_numpy(), rtol=1e-6)
    inverse_link = special.expit if family == "logit" else special.ndtr
    assert_allclose(inverse_link(fit.predict(DATA[:5], scale="link")["fitted"].to_numpy()), actual["fitted"])
    with pytest.raises(pb.EstimationError, match="confidence"):
        fit.predict(DATA, "prediction")


@pytest.mark.parametrize(("family", "outcome"), [("poisson", "count"), ("logit", "event"), ("probit", "event")])
def test_slopes_and_margins_equal_numerical_derivatives(family, outcome):
    data = DATA.with_columns(d=pl.col("t") % 2)
    fit = pb.glm(f"{outcome} ~ x * d + I(x^2) + offset(x / 4)", data, family, weights="w")
    inverse_link = {"poisson": np.exp, "logit": special.expit, "probit": special.ndtr}[family]
    x, d, weights = data["x", "d", "w"].to_numpy().T

    def compute_averages(b):
        def compute_mean(x, d):
            columns = {"(Intercept)": 1, "x": x, "d": d, "I(x^2)": x**2, "x:d": x * d}
            eta = sum(value * columns[term] for term, value in zip(fit.terms, b)) + x / 4
            return np.average(inverse_link(eta), weights=weights)

        slope = (compute_mean(x + 1e-4, d) - compute_mean(x - 1e-4, d)) / 2e-4
        return np.array([slope, compute_mean(x, 1) - compute_mean(x, 0), compute_mean(x, 0), compute_mean(x, 1)])

    b = np.asarray(fit.coef)
    jacobian = np.array([(compute_averages(b + h) - compute_averages(b - h)) / 2e-4 for h in 1e-4 * np.eye(5)]).T
    actual = pl.concat([result.tidy()["estimate", "std_error"] for result in (fit.slopes(), fit.margins("d"))])
    assert_allclose(actual["estimate"], compute_averages(b), rtol=1e-6)
    assert_allclose(actual["std_error"], np.sqrt(np.diag(jacobian @ fit.vcov @ jacobian.T)), rtol=1e-5)


def test_separated_rows_stay_in_averages_at_their_limit():
    data = make_panel(300, 5)
    fit = pb.glm("event ~ x | id", data, "logit", bias_correction=None)
    dummies = pb.glm("event ~ x + factor(id)", data, "logit")
    assert fit.dropped["separated"] == dummies.dropped["separated"] > 0
    assert fit.margins().estimates == approx([data["event"].mean()])
    assert fit.slopes().estimates == approx([np.nansum(fit.fitted * (1 - fit.fitted)) * fit.coef["x"] / len(data)])
    assert fit.slopes().standard_errors == approx(dummies.slopes(variables="x").standard_errors)


def test_tables_sentences_and_plots_use_the_right_scale(tmp_path):
    binary, counts = pb.glm("event ~ x + z", DATA, "logit"), pb.glm("count ~ x + z", DATA, "poisson")
    table = pb.table([binary, counts], exponentiate=True, decimals=3).to_text()
    ratio = np.exp(binary.coef["x"])
    assert all(
        part in table for part in ("Odds ratio", "Rate ratio", f"{ratio:.3f}", f"({ratio * binary.se['x']:.3f})")
    )
    assert (
        f"{100 * binary.slopes().estimates[0]:.1f} percentage points higher" in binary.explain().tidy()["sentence"][0]
    )
    assert f"{np.expm1(counts.coef['x']):.1%} higher" in counts.explain().tidy()["sentence"][0]
    curve = pb.plot.lines(binary, "x").data[-1]
    assert_allclose(curve.y, binary.margins(at={"x": list(curve.x)}).estimates)
    for fit in binary, counts:
        fit.report(tmp_path / "report.html")
        html = (tmp_path / "report.html").read_text(encoding="utf-8")
        assert "calibration group" in html and "cannot be shown" not in html


def test_a_logged_outcome_with_zeros_points_to_poisson():
    assert "family='poisson'" in pb.regress("log(count) ~ x", DATA).notes[0]
    assert not pb.regress("log(amount) ~ x", DATA).notes


def test_contrasts_keep_standard_errors_when_effects_are_nested_in_clusters():
    fit = pb.glm("event ~ x + d | id", DATA.with_columns(d=pl.col("t") % 2), "logit", cluster="id")
    margins, contrast = fit.margins("d"), fit.slopes(variables="d")
    assert np.isnan(margins.standard_errors).all()
    assert margins.pairwise().standard_errors == approx(contrast.standard_errors)
    assert contrast.tidy()["statistic"][0] == approx(fit.t["d"], rel=0.05)


@pytest.mark.parametrize(("family", "outcome"), [("poisson", "count"), ("logit", "event")])
def test_an_extreme_value_that_contradicts_the_slope_is_not_separation(family, outcome):
    data = DATA.with_columns()
    data[0, "x"], data[0, outcome] = 999_999_999.0, 0
    fit = pb.glm(f"{outcome} ~ x", data, family)
    residuals, x = fit.residuals, data["x"].to_numpy()
    assert not fit.dropped and fit.coef["x"] < 0
    assert residuals.sum() == approx(0, abs=1e-6) and residuals[1:] @ x[1:] == approx(-residuals[0] * x[0], rel=1e-4)
