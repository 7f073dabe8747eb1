"""Every figure of a fit, against statsmodels on the design with its dummies written out."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from reference import make_dummies, make_panel

import paribus as pb

DATA = make_panel(keep=0.6, units=20)
Y, X = DATA["y"].to_numpy(), DATA.select("x", "z").to_numpy()
NUISANCE = {
    "y ~ x + z": np.ones((len(Y), 1)),
    "y ~ 0 + x + z": np.ones((len(Y), 0)),
    "y ~ 0 + x + z + g": make_dummies(DATA, "g"),
    "y ~ x + z | id": make_dummies(DATA, "id"),
    "y ~ x + z | id + t": np.hstack([make_dummies(DATA, "id"), make_dummies(DATA, "t")[:, 1:]]),
}


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("formula", NUISANCE)
def test_figures_equal_the_dummy_fit(formula, weights):
    w = (DATA["w"] / DATA["w"].mean()).to_numpy() if weights else 1.0
    expected = sm.WLS(Y, np.hstack([X, NUISANCE[formula]]), w).fit()
    fit = pb.regress(formula, DATA, weights=weights, vcov="iid", keep_singletons=True)

    assert (fit.n, fit.df_resid) == (expected.nobs, expected.df_resid)
    assert_allclose(
        [fit.rss, fit.ess, fit.tss, fit.r2, fit.adj_r2, fit.root_mse**2, fit.loglik],
        [
            expected.ssr,
            expected.ess,
            expected.ssr + expected.ess,
            expected.rsquared,
            expected.rsquared_adj,
            expected.scale,
            expected.llf,
        ],
    )
    # R counts the noise variance as a parameter, and statsmodels does not.
    assert_allclose([fit.aic, fit.bic], [expected.aic + 2, expected.bic + np.log(fit.n)])
    table = np.column_stack([expected.params, expected.bse, expected.tvalues, expected.pvalues, expected.conf_int(0.1)])
    assert_allclose(fit.tidy(0.9).filter(pl.col("term").is_in(["x", "z"])).drop("term").to_numpy(), table[:2])
    assert_allclose([fit.coef["z"], fit.se["z"], fit.t["z"], fit.p["z"]], table[1, :4])
    assert_allclose(fit.augment()["fitted"], expected.fittedvalues)
    if "|" in formula:
        null = sm.WLS(Y, NUISANCE[formula], w).fit()
        assert_allclose(fit.within_r2, 1 - expected.ssr / null.ssr)
        assert_allclose([fit.f.statistic, fit.f.p_value, fit.f.df], expected.compare_f_test(null))
    else:
        assert_allclose(
            [fit.f.statistic, fit.f.p_value, fit.f.df], [expected.fvalue, expected.f_pvalue, expected.df_model]
        )


@pytest.mark.parametrize("options", [{"vcov": "hc1"}, {"cluster": "id"}])
def test_the_overall_f_does_not_depend_on_how_the_constant_is_written(options):
    with_constant, without = (pb.regress(f"y ~ {one} + x + g", DATA, **options).f for one in "10")
    assert (with_constant.df, with_constant.statistic) == pytest.approx((without.df, without.statistic))


def test_an_uncentered_r2_is_labelled():
    assert "uncentered" in str(pb.regress("y ~ 0 + x", DATA))
    assert "uncentered" not in str(pb.regress("y ~ 0 + x + g", DATA))


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 0 + x", "y ~ x | t"])
def test_a_constant_outcome_is_an_error(formula):
    with pytest.raises(pb.DataError, match="nothing to explain"):
        pb.regress(formula, DATA.with_columns(y=0.1), weights="w")


@pytest.mark.parametrize("effects", ["", "| id", "| id + t"])
@pytest.mark.parametrize("options", [{}, {"cluster": "firm"}])
def test_a_perfect_fit_keeps_its_coefficients(effects, options):
    fit = pb.regress(f"I(3 * x - z / 7 + 1) ~ x + z {effects}", DATA, **options)
    assert_allclose([fit.coef["x"], fit.coef["z"], fit.r2], [3, -1 / 7, 1])
    assert np.isnan(np.asarray(fit.se)).all() and "perfect" in " ".join(fit.notes)


def test_too_few_rows():
    assert np.isnan(pb.regress("y ~ x + z", DATA.head(3)).se["x"])
    with pytest.raises(pb.EstimationError, match="4 terms but only 3 observations"):
        pb.regress("y ~ x + z + w", DATA.head(3))


def test_the_summary_says_what_was_done_and_nothing_else_is_printed(capsys):
    data = DATA.with_columns(pl.when(pl.col("t") > 0).then("z"), twice=2 * pl.col("x"))
    fit = pb.regress("y ~ x + twice + z + g", data, cluster="id")
    assert capsys.readouterr().out == ""
    for text in str(fit), fit._repr_html_():
        for fact in "g = east", "twice = 2*x", f"{data['z'].null_count()} with a missing value", "clusters":
            assert fact in text


@pytest.mark.parametrize("scale", [1e-15, 1e-5, 1, 1e7, 1e15])
def test_the_summary_keeps_significant_digits(scale):
    fit = pb.regress("y ~ x", DATA.with_columns(pl.col("x") * scale))
    [row] = [line.replace(",", "").split() for line in str(fit).splitlines() if line.startswith("x ")]
    assert_allclose([float(row[1]), float(row[2])], [fit.coef["x"], fit.se["x"]], rtol=1e-3)


def test_labels_stay_text_in_a_notebook_and_a_terminal():
    fit = pb.regress("y ~ g", DATA.with_columns(pl.col("g").replace({"west": "w<script>\x1b[2J"})))
    assert "<script>" not in fit._repr_html_() and "\x1b" not in str(fit)


@pytest.mark.parametrize("name, noted", [("city", True), ("region_id", True), ("educ", False), ("children", False)])
def test_codes_used_as_numbers_get_a_note(name, noted):
    fit = pb.regress(f"y ~ {name}", DATA.rename({"c": name}))
    assert (f"factor({name})" in " ".join(fit.notes)) == noted
