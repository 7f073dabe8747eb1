"""The fitted model is the one that the formula states, and its output is labelled by meaning."""

import math

import docx
import numpy as np
import pandas as pd
import polars as pl
import pytest

import paribus as pb


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    unit, year = np.repeat(np.arange(20), 4), np.tile(np.arange(4), 20)
    columns = {name: rng.normal(size=80) for name in ("y", "x", "z", "w")}
    columns |= {"unit": unit, "year": year, "treat": (unit < 9) * 1, "age": year + rng.integers(20, 40, 20)[unit]}
    return pl.DataFrame(columns | {"offer": (unit < 12) * 1})


@pytest.mark.parametrize(
    "template",
    [
        "y ~ {treat} | unit + year",
        "y ~ factor(unit) + factor(year) + {treat}",
        "y ~ 1 | unit + year | {treat} ~ {offer}",
    ],
)
def test_explicit_reference_matches_manual_dummies(data, template):
    names = ("treat", "offer")
    actual = pb.regress(template.format(**{name: f"{name}:factor(year, ref=1)" for name in names}), data)
    dummies = {name: " + ".join(f"I({name} * (year == {k}))" for k in (0, 2, 3)) for name in names}
    expected = pb.regress(template.format(**dummies), data)
    for k in (0, 2, 3):
        assert actual.coef[f"treat:year[{k}]"] == pytest.approx(expected.coef[f"I(treat * (year == {k}))"])
        assert actual.se[f"treat:year[{k}]"] == pytest.approx(expected.se[f"I(treat * (year == {k}))"])


def test_two_explicit_references_are_both_omitted(data):
    fit = pb.regress("y ~ factor(treat, ref=0):factor(year, ref=1) | unit + year", data)
    assert fit.terms == tuple(f"treat[1]:year[{k}]" for k in (0, 2, 3))


def test_estimable_reference_keeps_level_order(data):
    fit = pb.regress("y ~ w + I(2 * w) + x:factor(year, ref=1)", data)
    assert fit.terms[2:] == tuple(f"x:year[{k}]" for k in range(4))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x +  + z", "single quotes"),
        ("y ~  + z", "single quotes"),
        ("y ~ x +  - z", "single quotes"),
        ("y ~ I(x +  + z)", "single quotes"),
        ("y ~ x + z-w", "w is subtracted"),
        ("y ~ w + w:x | x ~ z", "cannot be a control"),
        ("y ~ 1 | x ~ diff(x, unit=unit, time=year)", "cannot be an instrument"),
    ],
)
def test_ambiguous_formula_is_rejected(data, formula, message):
    with pytest.raises(pb.FormulaError, match=message):
        pb.regress(formula, data)


def test_dot_excludes_pandas_index(data):
    frame = pd.DataFrame(data.select("y", "x", "year").to_dict(as_series=False)).set_index("year")
    assert pb.regress("y ~ .", frame).terms == pb.regress("y ~ . - year", frame).terms == ("(Intercept)", "x")
    assert "year" in pb.regress("y ~ . + year", frame).terms


@pytest.mark.parametrize(
    "formula", ["y ~ I(age^2) + I(x^2) | unit + year", "y ~ log(age) + I(x^2) + factor(year) | unit"]
)
def test_slope_of_spanned_variable_is_nan(data, formula):
    fit = pb.regress(formula, data)
    slopes = dict(fit.slopes().tidy().select("term", "estimate").rows())
    assert slopes["age"] is None or math.isnan(slopes["age"])
    assert slopes["x"] == pytest.approx(2 * data["x"].mean() * fit.coef["I(x^2)"])
    assert "absorbed effects" in str(fit.explain())


def test_hausman_excludes_term_omitted_by_within_fit(data):
    within = pb.regress("y ~ age + x | unit + year", data)
    result = pb.hausman(within, pb.random_effects("y ~ age + x + factor(year)", data, group="unit"))
    assert {term: value for term, value, _ in result.slopes} == pytest.approx(dict(within.coef))


def test_table_matches_terms_and_effects_by_meaning(data):
    formulas = ["y ~ x * z | unit + year", "y ~ z * x + factor(year) | unit[w]"]
    table = pb.table([pb.regress(formula, data) for formula in formulas], rename={"z:x": "Product"})
    assert table.tidy().filter(label="Product")["term"].to_list() == ["x:z", "z:x"]
    rows = {line.split()[0]: line.split()[2:] for line in table.to_text().splitlines() if " effects " in line}
    assert rows == {"unit": ["Yes", "Yes"], "year": ["Yes", "Yes"], "unit[w]": ["No", "Yes"]}


@pytest.mark.parametrize("formula", ["y ~ x + z + factor(year) + pool", "y ~ pool | year", "treat ~ pool"])
def test_error_names_mostly_missing_column(data, formula):
    data = data.with_columns(pool=pl.when(pl.int_range(80) < 3).then("w"))
    with pytest.raises(pb.ParibusError, match=r"^Missing.*77 of 80 rows \('pool' on 77\)") as raised:
        pb.regress(formula, data)
    assert raised.value.cause.startswith("Missing") and raised.value.fix.startswith("Remove 'pool'")


def test_word_table_escapes_noncharacters(data, tmp_path):
    pb.table({"a\ufffeb": pb.regress("y ~ x", data)}).save(tmp_path / "table.docx")
    assert docx.Document(tmp_path / "table.docx").tables[0].cell(0, 1).text == r"a\ufffeb"
