import pickle
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx
from reference import fit_dense, make_dummies, make_panel
from scipy import stats

import paribus as pb

DATA = make_panel()


def compute_wald_statistic(fit, rows, values):
    rows = np.array(rows, float)
    discrepancies = rows @ np.asarray(fit.coef) - values
    return discrepancies @ np.linalg.solve(rows @ fit.vcov @ rows.T, discrepancies) / len(rows)


def test_a_restriction_equals_the_comparison_with_the_restricted_fit():
    full = fit_dense(DATA["y"], DATA.select("x", "z"), make_dummies(DATA, "id"))
    restricted = fit_dense(DATA["y"] - DATA["x"], 2 * DATA["x"] + DATA["z"], make_dummies(DATA, "id"))
    rss, restricted_rss = full.residual @ full.residual, restricted.residual @ restricted.residual
    test = pb.regress("y ~ x + z | id", DATA).test("x - 1 = 2*z")
    assert (test.statistic, test.df, test.df_resid) == approx(((restricted_rss - rss) / rss * full.df, 1, full.df))


@pytest.mark.parametrize("options", [{}, {"vcov": "hc1"}, {"cluster": "id"}, {"weights": "w"}, {"counts": "c"}])
def test_restrictions_use_the_fits_covariance(options):
    fit = pb.regress("y ~ x + z + t", DATA, **options)
    test = fit.test("(x + z) / 2 = 0.4", "3*t - (Intercept) == -2^2")
    assert test.statistic == approx(compute_wald_statistic(fit, [[0, 0.5, 0.5, 0], [-1, 0, 0, 3]], [0.4, -4]))
    assert test.df_resid == (14 if "cluster" in options else fit.df_resid)


@pytest.mark.parametrize(
    "texts", [("x = z = 0",), ("x = 0 & z = 0",), (["x", "z"],), ("X", "z", "x + z = 0"), ("x = z", "x + z")]
)
def test_spellings_of_one_hypothesis_agree(texts):
    fit = pb.regress("y ~ x + z + t", DATA)
    test = fit.test(*texts)
    assert (test.df, test.statistic) == approx((2, compute_wald_statistic(fit, [[0, 1, 0, 0], [0, 0, 1, 0]], 0)))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("g[west]", "g[west]"),
        ("g[west]:x", "x:g[west]"),
        ("I(z ^ 2)", "I(z^2)"),
        ("`I(z^2)`", "I(z^2)"),
        ("log(w)", "log(w)"),
        ("poly(t, 2)[2]", "poly(t, 2)[2]"),
        ("`GDP per head`", "GDP per head"),
        ("Intercept", "(Intercept)"),
    ],
)
def test_odd_terms_can_be_named(text, name):
    fit = pb.regress(
        "y ~ x * g + I(z^2) + w + log(w) + poly(t, 2) + `GDP per head`", DATA.rename({"c": "GDP per head"})
    )
    assert fit.estimate(f"2 * {text}").estimate == approx(2 * fit.coef[name])
    assert fit.test(name).statistic == approx(fit.t[name] ** 2)


@pytest.mark.parametrize("text", ["factor(t)", "C(t)", "t"])
def test_a_bare_term_tests_all_its_coefficients(text):
    fit, restricted = pb.regress("y ~ x + factor(t)", DATA), pb.regress("y ~ x", DATA)
    assert fit.test(text).statistic == approx((restricted.rss - fit.rss) / 5 / fit.root_mse**2)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ((), "nothing to test"),
        ((3,), "Give text"),
        (("xx = 0",), "Did you mean"),
        (("x * z = 1",), "not linear"),
        (("x > 0",), "equalities"),
        (("x = 0", "x = 1"), "contradict"),
        (("x = x",), "says nothing"),
        (("x / 0 = 1",), "not finite"),
        (("g = 1",), "whole term"),
        (("id",), "absorbed"),
        (("I(2*x)",), "omitted"),
        (("__import__('os') = 0",), "not among"),
    ],
)
def test_bad_hypotheses_are_explained(texts, message):
    with pytest.raises(pb.ParibusError, match=message):
        pb.regress("y ~ x + z + g + I(2*x) | id", DATA).test(*texts)


FUNCTIONS = {
    "-x / (2*z)": lambda x, z: -x / (2 * z),
    "exp(z) - 1": lambda x, z: np.exp(z) - 1,
    "x^z * z^2": lambda x, z: x**z * z**2,
    "log(x) + log1p(x) + log2(x) * log10(x)": lambda x, z: np.log(x) + np.log1p(x) + np.log2(x) * np.log10(x),
    "sqrt(x) * sin(z) + cos(x) / expm1(z)": lambda x, z: np.sqrt(x) * np.sin(z) + np.cos(x) / np.expm1(z),
    "abs(z) + asinh(x)": lambda x, z: -z + np.arcsinh(x),
    "x + 10*z": lambda x, z: x + 10 * z,
}


@pytest.mark.parametrize("text", FUNCTIONS)
def test_the_delta_method_matches_complex_step_derivatives(text):
    fit, function = pb.regress("y ~ x + z | id", DATA, cluster="id"), FUNCTIONS[text]
    coef = np.asarray(fit.coef)
    gradient = np.array([function(*(coef + 1e-30j * step)).imag * 1e30 for step in np.eye(2)])
    error, actual = np.sqrt(gradient @ fit.vcov @ gradient), fit.estimate(text, level=0.9)
    low = function(*coef) - stats.t.ppf(0.95, 14) * error
    assert (actual.estimate, actual.std_error, actual.conf_low) == approx((function(*coef), error, low), rel=1e-12)


@pytest.mark.parametrize("options", [{}, {"vcov": "cr2", "cluster": "id"}])
def test_the_estimate_of_one_term_is_its_row_of_the_fit(options):
    fit = pb.regress("y ~ x + z", DATA, **options)
    actual = pickle.loads(pickle.dumps(fit.estimate("z")))
    assert actual.tidy().row(0) == approx(fit.tidy().row(2))
    assert actual.p_value == approx(fit.test("z").p_value)


@pytest.mark.parametrize(
    ("text", "message"), [("log(z)", "finite"), ("x = 1", "no ="), ("2 + 2", "does not vary"), ("x % 2", "cannot")]
)
def test_bad_expressions_are_explained(text, message):
    with pytest.raises(pb.ParibusError, match=message):
        pb.regress("y ~ x + z", DATA).estimate(text)


def test_names_stay_text_in_a_notebook():
    fit = pb.regress("y ~ `<b>`", DATA.rename({"x": "<b>"}))
    for result in fit.test("<b>"), fit.estimate("`<b>` * 2"), pb.anova(fit):
        assert "&lt;b&gt;" in result._repr_html_() and "<b>" not in result._repr_html_()


@given(st.lists(st.floats(0, 1), min_size=1, max_size=6), st.sampled_from(["holm", "bonferroni", "bh"]))
def test_adjustment_matches_its_definition_and_skips_missing_values(p, method):
    subsets = [subset for size in range(len(p)) for subset in combinations(p, size + 1)]
    expected = {
        "bonferroni": np.minimum(np.multiply(p, len(p)), 1),
        # Holm's is the closed test: every subset that holds a hypothesis must be rejected by Bonferroni.
        "holm": [min(1, max(len(subset) * min(subset) for subset in subsets if p_value in subset)) for p_value in p],
        "bh": stats.false_discovery_control(p),
    }[method]
    assert_allclose(pb.adjust(pl.Series([None, *p]), method), [np.nan, *expected], atol=1e-300)


def test_adjustment_keeps_names_and_leaves_its_input_alone():
    fit, p = pb.regress("y ~ x + z", DATA), np.array([0.1, 0.2])
    assert pb.adjust(fit.p, "bonferroni")["z"] == approx(3 * fit.p["z"])
    assert pb.adjust(p)[0] == 2 * p[0]


@pytest.mark.parametrize("arguments", [([1.5],), (["a"],), (0.1,), ([0.1], "sidak")])
def test_adjustment_refuses_bad_input(arguments):
    with pytest.raises(pb.ParibusError):
        pb.adjust(*arguments)


@pytest.mark.parametrize("vcov", ["iid", "hc1"])
def test_an_estimate_keeps_its_t_at_any_scale_that_floats_hold(vcov):
    fit = pb.regress("Murder ~ Assault", pb.example("usarrests"), vcov=vcov)
    for scale in ("1e-200", "1e200"):
        assert fit.estimate(f"{scale} * Assault").statistic == pytest.approx(fit.t["Assault"])
    for text in ("Assault - 1e308", "1e-320 * Assault", "1e308 * Assault"):
        with pytest.raises(pb.EstimationError, match="Rescale"):
            fit.estimate(text)


def test_restrictions_may_be_given_as_numbers():
    fit = pb.regress("wage ~ educ + exper", pb.example("wages"))
    assert fit.wald([0, 1, -1], 0.5).statistic == pytest.approx(fit.test("educ - exper = 0.5").statistic)
    for invalid in ([[1, 0]], 0), ([0, 1, 0], [0, 1]), ([0, np.nan, 0], 0), ("educ", 0):
        with pytest.raises(pb.FormulaError, match="each of the 3 terms"):
            fit.wald(*invalid)
