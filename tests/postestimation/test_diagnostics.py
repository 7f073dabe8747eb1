import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal
from pytest import approx
from reference import fit_dense, make_dummies
from statsmodels.stats import multivariate
from statsmodels.stats.diagnostic import het_breuschpagan

import paribus as pb


def build_design_matrix(data):
    return np.column_stack([np.ones(len(data)), data.select("x", "z"), make_dummies(data, "firm")[:, 1:]])


@pytest.mark.parametrize("formula", ["y ~ x + z + factor(firm)", "y ~ x + z | firm", "y ~ 0 + factor(firm) + x + z"])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("indexed", [False, True])
def test_influence_and_breusch_pagan_match_statsmodels(data, formula, weights, indexed, monkeypatch):
    if indexed:
        monkeypatch.setattr("paribus.design.matrix.design._SPARSE_VALUES", 0)
    sqrt_weights = np.sqrt(data[weights].to_numpy()) if weights else np.ones(len(data))
    peer = sm.OLS(data["y"].to_numpy() * sqrt_weights, build_design_matrix(data) * sqrt_weights[:, None]).fit()
    actual, expected = pb.regress(formula, data, weights=weights).diagnostics(), peer.get_influence()
    standard = expected.resid_studentized_internal
    student = standard * np.sqrt((peer.df_resid - 1) / (peer.df_resid - standard**2))
    assert_allclose(actual.influence, np.column_stack([expected.hat_matrix_diag, student, expected.cooks_distance[0]]))
    assert_frame_equal(actual.influential[:, 1:], actual.influence[actual.influential["row"]])
    assert actual.influential["row"].to_list() == np.argsort(-expected.cooks_distance[0])[:5].tolist()
    if "|" not in formula:
        test = actual.breusch_pagan
        assert (test.statistic, test.p_value) == approx(het_breuschpagan(peer.resid, build_design_matrix(data))[:2])


def test_a_studentized_residual_is_the_t_of_a_dummy_for_its_row(data):
    frame = data.with_columns(dummy=pl.int_range(pl.len()) == 7, x=pl.when(pl.col("id") != 0).then("x"))
    actual = pb.regress("y ~ x | id + t", frame).diagnostics().influence
    assert actual["student_residual"][7] == approx(pb.regress("y ~ x + dummy | id + t", frame).t["dummy"])
    assert actual["leverage"].is_null().to_list() == frame["x"].is_null().to_list()


@pytest.mark.parametrize("formula", ["y ~ x + z + g{}", "y ~ 0 + x + z{}", "y ~ 0 + g + x{}", "y ~ x + z{} | id + t"])
@pytest.mark.parametrize("options", [{}, {"weights": "w", "vcov": "iid"}])
def test_reset_is_the_test_of_a_refit_with_powers(data, formula, options):
    fit = pb.regress(formula.format(""), data, **options)
    index = fit.coef["x"] * data["x"] + fit.coef["z"] * data["z"] if "|" in formula else fit.predict(data)["fitted"]
    augmented = pb.regress(formula.format(" + I(u^2) + I(u^3)"), data.with_columns(u=index), **options)
    actual, expected = fit.diagnostics().reset, augmented.test("`I(u^2)` = 0", "`I(u^3)` = 0")
    assert (actual.statistic, actual.df, actual.df_resid) == approx((expected.statistic, 2, expected.df_resid))


@pytest.mark.parametrize("absorbed", ["", "| t"])
@pytest.mark.parametrize("cluster", [None, "id"])
def test_robust_reset_equals_the_dense_score_test(data, absorbed, cluster):
    fit = pb.regress(f"y ~ x + z {absorbed}", data, weights="w", cluster=cluster, vcov="cr1" if cluster else "hc1")
    index = fit.coef["x"] * data["x"] + fit.coef["z"] * data["z"]
    nuisance = make_dummies(data, "t") if absorbed else np.ones((len(data), 1))
    residual, *powers = (
        fit_dense(v, data["x", "z"], nuisance, data["w"]).residual for v in (data["y"], index**2, index**3)
    )
    scores = np.column_stack(powers) * (residual * data["w"].to_numpy())[:, None]
    total = scores.sum(axis=0)
    if cluster:
        expected = multivariate.test_mvmean(make_dummies(data, cluster).T @ scores).statistic
    else:
        expected = total @ np.linalg.solve(scores.T @ scores, total) / 2 * fit.df_resid / fit.n
    assert fit.diagnostics().reset.statistic == approx(expected)


def test_clustered_breusch_pagan_equals_the_dense_score_test(data):
    fit = pb.regress("y ~ x + z", data, cluster="id")
    regressors = data["x", "z"].to_numpy()
    squares = fit_dense(data["y"], regressors, np.ones((len(data), 1))).residual ** 2
    scores = (regressors - regressors.mean(axis=0)) * (squares / fit.root_mse**2 - 1)[:, None]
    scores = make_dummies(data, "id").T @ scores
    total = scores.sum(axis=0)
    assert fit.diagnostics().breusch_pagan.statistic == approx(total @ np.linalg.solve(scores.T @ scores, total))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", {"cluster": ["id", "t"]}),
        ("y ~ x", {"vcov": pb.NeweyWest(time="t", unit="id", lags=1)}),
        ("y ~ x | id", {"cluster": "t"}),
    ],
)
def test_breusch_pagan_is_omitted_without_independent_groups(data, formula, options):
    diagnostics = pb.regress(formula, data, **options).diagnostics()
    assert diagnostics.breusch_pagan is None and "independent groups" in " ".join(diagnostics.notes)


def test_breusch_pagan_is_omitted_without_leverage(data, monkeypatch):
    monkeypatch.setattr("paribus.postestimation.diagnostics.diagnostics.MAX_EAGER_LEVELS", 1)
    diagnostics = pb.regress("y ~ x | id + t", data).diagnostics()
    assert diagnostics.breusch_pagan is None and "needs the leverage" in " ".join(diagnostics.notes)


def test_breusch_pagan_holds_its_size_within_small_groups_and_still_has_power():
    rng, unit = np.random.default_rng(0), np.repeat(np.arange(200), [2] * 150 + [6] * 50)
    rejected = []
    for strength in [0.0] * 100 + [0.6] * 5:
        x = 2.0 * (unit >= 150) + rng.normal(size=200)[unit] + 0.3 * rng.normal(size=len(unit))
        y = x + rng.normal(size=len(unit)) * np.exp(strength * np.tanh(x))
        rejected.append(pb.regress("y ~ x | i", {"y": y, "x": x, "i": unit}).diagnostics().breusch_pagan.p_value < 0.05)
    assert np.mean(rejected[:100]) <= 0.1 and all(rejected[100:])


def test_vifs_follow_their_definitions(data):
    correlations = np.corrcoef(np.column_stack([make_dummies(data, "firm")[:, 1:], data.select("z", "x")]).T)
    det = np.linalg.det
    generalized = det(correlations[:-2, :-2]) * det(correlations[-2:, -2:]) / det(correlations)
    for formula in "y ~ factor(firm) + z + x", "y ~ 0 + factor(firm) + z + x":
        actual = pb.regress(formula, data).diagnostics().vif
        assert actual["factor(firm)"] == approx(generalized)
        assert actual["z"] == approx(1 / (1 - pb.regress("z ~ factor(firm) + x", data).r2))
    within = pb.regress("x ~ p | id", data, weights="w").within_r2
    assert pb.regress("y ~ x + p | id", data, weights="w").diagnostics().vif["x"] == approx(1 / (1 - within))


@pytest.mark.parametrize("formula", ["y ~ x + z + g", "y ~ x + z | id"])
def test_scans_and_counts_agree_with_repeated_rows(data, repeated, scanned, formula):
    actual = pb.regress(formula, scanned(data), counts="c", vcov="hc1").diagnostics()
    expected = pb.regress(formula, repeated, vcov="hc1").diagnostics()
    assert_frame_equal(actual.influence[np.repeat(np.arange(len(data)), data["c"])], expected.influence)
    assert actual.reset.statistic == approx(expected.reset.statistic)
    assert actual.breusch_pagan.statistic == approx(expected.breusch_pagan.statistic)
    assert (
        actual.influential["row"].to_list() == np.argsort(-actual.influence["cooks_distance"].to_numpy())[:5].tolist()
    )


def test_a_between_fit_is_checked_as_its_means(data):
    actual = pb.between("y ~ x + z", data, group="id").diagnostics()
    expected = pb.regress("y ~ x + z", data.group_by("id").agg(pl.mean("y", "x", "z")).sort("id")).diagnostics()
    assert actual.reset.statistic == approx(expected.reset.statistic)
    assert actual.breusch_pagan.statistic == approx(expected.breusch_pagan.statistic)
    assert_allclose(actual.influential, expected.influential)


def test_each_violation_is_reported_and_a_correct_model_passes():
    rng = np.random.default_rng(1)
    x, z, noise = rng.normal(size=(3, 300))
    first = np.arange(300) == 0

    def get_findings(formula, **columns):
        frame = {"x": x, "z": z, "y": x + noise, "first": first} | columns
        return " ".join(pb.regress(formula, frame).diagnostics().findings)

    assert get_findings("y ~ x + z") == ""
    assert "hc3" in get_findings("y ~ x", y=x + noise * np.exp(x / 2))
    assert "RESET" in get_findings("y ~ x", y=x + x**2 + noise)
    assert "nearly determine x and z" in get_findings("y ~ x + z", z=x + z / 20)
    assert "same variable" in get_findings("y ~ x + I(x^2)", x=x + 20)
    assert "1 observation has a studentized" in get_findings("y ~ x", y=x + noise + 10 * first)
    assert "the largest is row 0" in get_findings("y ~ x", x=x + 30 * first)
    assert "1 observation has leverage one" in get_findings("y ~ x + first")


def test_findings_never_advise_what_the_model_has():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(20, 23, (2, 400))
    frame = {"x": x, "z": z, "stored": x**2, "y": np.exp(3 * (x - 21.5) ** 3 + 5 * (x - 20) + z + rng.normal(size=400))}
    frame["spike"] = np.where(np.arange(400) == 0, 50, rng.normal(size=400))

    def get_findings(formula, **options):
        return " ".join(pb.regress(formula, frame, **options).diagnostics().findings)

    assert "try the logarithm of y or a square of one of x and z or an interaction" in get_findings("y ~ x + z")
    findings = get_findings("log(y) ~ x + stored + z")
    assert "try a square of z or an interaction" in findings and "same variable" in findings
    assert "drop one" not in findings and "logarithm" not in findings
    assert "centering" not in get_findings("y ~ center(x) + I(center(x)^3) + I(center(x)^5)")
    assert "hc3" in get_findings("z ~ spike", vcov="hc1") and "hc3" not in get_findings("z ~ spike", vcov="hc3")


def test_findings_count_each_copy_of_a_row(data):
    frame = data.with_columns(y=pl.col("y") + 50 * (pl.int_range(pl.len()) == 0), c=3)
    assert "3 observations have a studentized" in " ".join(
        pb.regress("y ~ x", frame, counts="c").diagnostics().findings
    )


def test_weak_instruments_are_a_finding(data):
    assert "instruments are weak" in pb.regress("y ~ z | x ~ part", data).diagnostics().findings[0]


def test_unsupported_diagnostics_are_reported(data):
    for fit in pb.regress("y ~ z | x ~ p", data), pb.random_effects("y ~ x + z", data, group="id"):
        actual = fit.diagnostics()
        assert actual.reset is actual.breusch_pagan is None and fit.estimator in str(actual) and len(actual.vif) == 2
        with pytest.raises(pb.EstimationError, match=fit.estimator):
            _ = actual.influence
    assert pb.regress("y ~ d", data).diagnostics().reset is None
    assert "perfect" in str(pb.regress("log(p) ~ x", data).diagnostics())
    assert pb.regress("y ~ 1 | id", data).diagnostics().influence["leverage"].to_list() == approx([0.2] * len(data))


@pytest.mark.parametrize(("vcov", "expected"), [("iid", "use robust standard errors"), ("hc1", "more often")])
def test_outlier_advice_suits_the_covariance(vcov, expected):
    x, y = np.random.default_rng(0).normal(size=(2, 60))
    y[0] = 20
    findings = pb.regress("y ~ x", {"x": x, "y": y}, vcov=vcov).diagnostics().findings
    assert [expected in finding for finding in findings if finding.startswith("Outliers")] == [True]
