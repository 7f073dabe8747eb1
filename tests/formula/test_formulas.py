"""A formula gives the columns that R's model.matrix would, under the names that the manual documents."""

import datetime

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import assert_same_fit, fit_dense, make_panel

import paribus as pb

DATA = make_panel().with_columns(h=pl.when(pl.col("t") < 3).then(pl.lit("a")).otherwise(pl.lit("b")))
Y, X, Z, W = (DATA[name].to_numpy() for name in "yxzw")
INTERCEPT = "(Intercept)"
COLUMNS = {INTERCEPT: np.ones(len(DATA)), "x": X, "z": Z, "w": W} | {
    f"{name}[{level}]": (DATA[name] == level).to_numpy() for name in "gh" for level in DATA[name].unique()
}


def assert_columns(fit, columns, y=Y):
    assert_allclose(np.asarray(fit.coef), fit_dense(y, np.column_stack(columns)).coef, rtol=1e-8)


@pytest.mark.parametrize(
    "rhs, terms",
    [
        ("1", INTERCEPT),
        ("x + z + x", f"{INTERCEPT} x z"),
        ("0 + x", "x"),
        ("x - 1", "x"),
        ("-1 + x + 1", f"{INTERCEPT} x"),
        ("x:z + w", f"{INTERCEPT} w x:z"),
        ("z + x:z + z:x", f"{INTERCEPT} z z:x"),
        ("x*z - x", f"{INTERCEPT} z x:z"),
        ("(x + z + w)^2", f"{INTERCEPT} x z w x:z x:w z:w"),
        ("(x + z + w)**3 - z:x", f"{INTERCEPT} x z w x:w z:w x:z:w"),
        ("(x + z)/w", f"{INTERCEPT} x z x:z:w"),
        ("x:(z + w)", f"{INTERCEPT} x:z x:w"),
        ("g", f"{INTERCEPT} g[north] g[west]"),
        ("0 + x + g + h", "x g[east] g[north] g[west] h[b]"),
        ("x:g", f"{INTERCEPT} x:g[east] x:g[north] x:g[west]"),
        ("x*g", f"{INTERCEPT} x g[north] g[west] x:g[north] x:g[west]"),
        ("h/x", f"{INTERCEPT} h[b] h[a]:x h[b]:x"),
        ("g*h", f"{INTERCEPT} g[north] g[west] h[b] g[north]:h[b] g[west]:h[b]"),
        ("h/g", f"{INTERCEPT} h[b] h[a]:g[north] h[b]:g[north] h[a]:g[west] h[b]:g[west]"),
        ("0 + h:g", "h[a]:g[east] h[b]:g[east] h[a]:g[north] h[b]:g[north] h[a]:g[west] h[b]:g[west]"),
    ],
)
def test_operators_and_contrasts_follow_r(rhs, terms):
    fit = pb.regress(f"y ~ {rhs}", DATA)
    assert fit.terms == tuple(terms.split())
    assert_columns(fit, [np.prod([COLUMNS[part] for part in term.split(":")], axis=0) for term in fit.terms])


@pytest.mark.parametrize(
    "term, values",
    [
        ("log(w)", np.log(W)),
        ("np.log(w)", np.log(W)),
        ("sqrt(w)", np.sqrt(W)),
        ("exp(z)", np.exp(Z)),
        ("abs(x)", np.abs(X)),
        ("log1p(w)", np.log1p(W)),
        ("I(x^2)", X**2),
        ("I(x ** 2)", X**2),
        ("I(-x^2 + 2^-z)", -(X**2) + 2**-Z),
        ("I(w^2^0.5)", W**2**0.5),
        ("I(x - z - w / 2 * z)", X - Z - W / 2 * Z),
        ("I(x > 0 & g != 'west')", (X > 0) & ~COLUMNS["g[west]"]),
        ("ifelse(x > 0, z, 1)", np.where(X > 0, Z, 1)),
        ("center(x)", X - X.mean()),
        ("scale(x)", (X - X.mean()) / X.std(ddof=1)),
        ("I((x - mean(x))^2)", (X - X.mean()) ** 2),
    ],
)
def test_transforms_are_named_as_typed(term, values):
    fit = pb.regress(f"y ~ {term}", DATA)
    assert fit.terms == (INTERCEPT, term)
    assert_columns(fit, [COLUMNS[INTERCEPT], values])


def test_poly_is_orthonormal():
    q, r = np.linalg.qr(np.vander(X, 4, increasing=True))
    fit = pb.regress("y ~ poly(x, 3)", DATA)
    assert fit.terms[1:] == ("poly(x, 3)[1]", "poly(x, 3)[2]", "poly(x, 3)[3]")
    assert_columns(fit, [COLUMNS[INTERCEPT], (q * np.sign(r.diagonal()))[:, 1:]])


def test_transforms_are_estimated_on_the_final_sample():
    data = DATA.with_columns(pl.when(pl.col("z") < 1).then("z"), pl.when(pl.col("id") > 2).then("id").otherwise("x"))
    formula = "y ~ scale(x) + poly(z, 2) | id"
    kept = data.filter(pl.col("t") > 0).drop_nulls().filter(pl.len().over("id") > 1)
    assert_same_fit(pb.regress(formula, data, where="t > 0"), pb.regress(formula, kept))


def test_dot_excludes_columns_used_by_options():
    fit = pb.regress("y ~ . | id", DATA.drop("g", "h", "t"), weights="w", counts="c", cluster="firm")
    assert fit.terms == ("x", "z")


@pytest.mark.parametrize("name", ["GDP per head", "a`b", "y ~ x | z", "1", "*", "^.*$", "größe", "in", "log(x)"])
def test_backticks_take_any_name(name):
    fit = pb.regress(f"y ~ `{name.replace('`', '``')}`", {"y": Y, name: X})
    assert fit.terms == (INTERCEPT, name)
    assert_columns(fit, [COLUMNS[INTERCEPT], X])


def test_a_name_may_differ_in_case_and_outer_spaces():
    assert_columns(pb.regress("y ~ income", {"Y": Y, " Income ": X}), [COLUMNS[INTERCEPT], X])
    assert_columns(pb.regress("y ~ a", {"y": Y, "A": Z, "a": X}), [COLUMNS[INTERCEPT], X])
    with pytest.raises(pb.DataError, match="'Ab' or 'AB'"):
        pb.regress("y ~ ab", {"y": Y, "Ab": X, "AB": Z})
    with pytest.raises(pb.DataError, match="Did you mean 'income'"):
        pb.regress("y ~ incme", {"y": Y, "income": X})


def test_a_misspelt_removal_is_an_error():
    with pytest.raises(pb.ParibusError, match="nope"):
        pb.regress("y ~ . - nope", DATA)


@pytest.mark.parametrize("formula", ["y ~ . - X", "y ~ x + X:g"])
def test_two_spellings_of_a_column_are_one_variable(formula):
    assert_same_fit(pb.regress(formula, DATA), pb.regress(formula.lower(), DATA))


def test_levels_are_sorted_by_code_point_or_by_value():
    data = DATA.with_columns(pl.col("g").replace({"east": "élan", "west": "Zed"}), k=pl.col("c") ** 3 + 1.0)
    assert pb.regress("y ~ g + C(k)", data).terms[1:] == ("g[north]", "g[élan]", "k[9]", "k[28]")


def test_the_reference_is_the_first_declared_level_in_use():
    data = DATA.with_columns(pl.col("g").cast(pl.Enum(["south", "west", "north", "east"])))
    assert pb.regress("y ~ g", data).terms[1:] == ("g[north]", "g[east]")
    assert pb.regress("y ~ g", data, where="g != 'west'").terms[1:] == ("g[east]",)


@pytest.mark.parametrize(
    "term, names",
    [("g, ref='west'", ("g[east]", "g[north]")), ("c, ref=2", ("c[1]", "c[3]")), ("b, ref=True", ("b[False]",))],
)
def test_explicit_reference_level(term, names):
    assert pb.regress(f"y ~ factor({term})", DATA.with_columns(b=pl.col("x") > 0)).terms[1:] == names


@pytest.mark.parametrize(
    "coding, contrasts",
    [
        ("steps", {"g[east - west]": [-1, 1, 0], "g[north - east]": [0, -1, 1]}),
        ("dummy", {"g[east]": [-1, 1, 0], "g[north]": [-1, 0, 1]}),
        ("poly", {"g[linear]": np.array([-1, 0, 1]) / 2**0.5, "g[quadratic]": np.array([1, -2, 1]) / 6**0.5}),
    ],
)
def test_ordered_codings_are_contrasts_of_the_means(coding, contrasts):
    means = [Y[COLUMNS[f"g[{level}]"]].mean() for level in ("west", "east", "north")]
    fit = pb.regress(f"y ~ ordered(g, levels=['west', 'east', 'north'], coding='{coding}')", DATA)
    assert {term: fit.coef[term] for term in fit.terms[1:]} == pytest.approx(
        {term: np.dot(weights, means) for term, weights in contrasts.items()}
    )


@pytest.mark.parametrize(
    "length, label",
    [
        ("week", lambda day: day.strftime("%G-W%V")),
        ("month", lambda day: day.strftime("%Y-%m")),
        ("quarter", lambda day: f"{day.year}-Q{(day.month + 2) // 3}"),
        ("year", lambda day: f"in {day.year}"),
    ],
)
def test_periods_are_factors_and_can_be_absorbed(length, label):
    days = [datetime.date(2020, 11, 20) + datetime.timedelta(i) for i in range(len(DATA))]
    data = DATA.with_columns(date=pl.Series(days), named=pl.Series(map(label, days)))
    fit, expected = pb.regress(f"y ~ x + period(date, '{length}')", data), pb.regress("y ~ x + factor(named)", data)
    assert fit.terms == tuple(term.replace("named", "date").replace("in ", "") for term in expected.terms)
    assert_same_fit(fit, expected)
    assert_allclose(pb.regress(f"y ~ x | period(date, '{length}')", data).coef["x"], expected.coef["x"])


@pytest.mark.parametrize(
    "labels, example, fix",
    [
        (["1", "2", "n/a"], "'n/a'", "factor"),
        (["$5", "7%", "$9"], "$5", "factor"),
        (["West", "west", "b"], "'West'", "lower"),
    ],
)
def test_suspicious_text_is_rejected_as_a_term_but_valid_as_a_key(labels, example, fix):
    data = DATA.with_columns(q=pl.Series(labels * 30))
    with pytest.raises(pb.DataError) as raised:
        pb.regress("y ~ q", data)
    assert example in str(raised.value) and f"{fix}(q)" in str(raised.value)
    assert pb.regress("y ~ x + factor(q)", data).df_resid == pb.regress("y ~ x | q", data, cluster="q").df_resid == 86


def test_ranges_are_labels_and_lower_merges_spellings():
    data = DATA.with_columns(age=pl.Series(["18-24", "25-64", "65+"] * 30), q=pl.Series(["A", "a", "b", "B", "b"] * 18))
    assert pb.regress("y ~ age + lower(q)", data).terms[1:] == ("age[25-64]", "age[65+]", "q[b]")


@pytest.mark.parametrize(
    "formula, message",
    [
        ("y = x", "needs a ~"),
        ("y ~ log(x", "never closed"),
        ("y ~ x +", "stops too soon"),
        ("y ~ x^2", "I(x^2)"),
        ("y ~ 2 * x", "I(2 * x)"),
        ("y ~ x > 0", "inside I()"),
        ("y ~ lgo(x)", "'log'"),
        ("y + z ~ x", "I(a + b)"),
        ("y ~ y + x", "is the outcome"),
        ("y ~ Y", "is the outcome"),
        ("y ~ 0", "no terms"),
        ("y ~ x | id * t", "firm + state:year"),
        ("y ~ x | id | t", "known order"),
        ("y ~ ordered(g)", "levels="),
        ("y ~ ordered(g, levels=['east', 'west'])", "'north'"),
        ("y ~ factor(g, ref='West')", "'west'"),
        ("y ~ poly(c, 3)", "Lower the degree"),
        ("y ~ period(x, 'month')", "must be dates"),
        ("y ~ log(g)", "must be numbers"),
        ("y ~ __import__('os')", "no function"),
    ],
)
def test_invalid_formula_error_names_its_cause(formula, message):
    with pytest.raises(pb.ParibusError) as raised:
        pb.regress(formula, DATA)
    assert message in str(raised.value)


@pytest.mark.parametrize("formula, token", [("y ~ x + * z", "*"), ("y ~ x z", "z"), ("y ~ " + "x + " * 99 + "$", "$")])
def test_syntax_error_marks_the_token(formula, token):
    with pytest.raises(pb.FormulaError) as raised:
        pb.regress(formula, DATA)
    *_, text, carets = str(raised.value).splitlines()
    assert text[carets.index("^")] == token


@pytest.mark.parametrize("variant", ["West.", "\uff37est"])
def test_near_duplicate_label_requires_explicit_factor(variant):
    data = {"y": [1, 2, 4, 3, 7], "region": ["East", "East", "West", "West", variant]}
    with pytest.raises(pb.DataError, match="has both"):
        pb.regress("y ~ region", data)
    assert len(pb.regress("y ~ factor(region)", data).terms) == 3
