"""Extra rows, notes, spanning headings, decimals, patterns, markup, variable labels and results other than fits."""

import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import docx
import numpy as np
import openpyxl
import polars as pl
import pyreadstat
import pytest

import paribus as pb

WAGES = pb.example("wages")
FITS = [pb.regress(f"log(wage) ~ {terms}", WAGES) for terms in ("educ", "educ + exper", "educ + exper + region")]
SUFFIXES = ["txt", "md", "tex", "html", "docx", "xlsx"]


def export_text(table, path):
    table.save(path)
    if path.suffix == ".docx":
        document = docx.Document(path)
        cells = [cell for row in document.tables[0].rows for cell in row.cells]
        text = " ".join(item.text for item in (*cells, *document.paragraphs))
    elif path.suffix == ".xlsx":
        text = " ".join(str(value) for row in openpyxl.load_workbook(path).active.values for value in row if value)
    else:
        text = path.read_text("utf-8")
    return " ".join(text.split())


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_rows_notes_groups_and_weak_instruments_reach_every_format(suffix, tmp_path):
    data = WAGES.with_columns(noise=np.random.default_rng(0).normal(size=len(WAGES)))
    fits = [*FITS[:2], pb.regress("log(wage) ~ exper | educ ~ noise", data)]
    table = pb.table(
        fits, rows={"Controls": [False, True, "Some"]}, notes="Survey of 1976.", groups={"Direct": 2, "Indirect": 1}
    )
    text = export_text(table, tmp_path / f"table.{suffix}")
    for expected in ("Controls", "Some", "Survey of 1976.", "Direct", "Indirect", "instruments are weak in"):
        assert expected in text


def test_groups_span_their_columns(tmp_path):
    table = pb.table(FITS, groups={"": 1, "A heading that is wider than its two columns": 2})
    _, heading, rule, names, *_ = table.to_text().splitlines()
    assert (
        names.index("(1)") < rule.index("-") <= heading.index("A") < names.index("(2)") < names.index("(3)") < len(rule)
    )
    assert r"\cmidrule(lr){3-4}" in table.to_latex()
    table.save(tmp_path / "table.xlsx")
    assert list(map(str, openpyxl.load_workbook(tmp_path / "table.xlsx").active.merged_cells)) == ["C1:D1"]


def test_decimals_are_fixed():
    text = pb.table(FITS, decimals=4, stars=False, statistics=["r2", "aic"], rows={"p": [0.5, None, 1 / 3]}).to_text()
    assert {len(fraction) for fraction in re.findall(r"\.(\d+)", text)} == {4}
    assert f"({FITS[1].se['exper']:.4f})" in text


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("e*", ["educ", "exper"]), ("region[W*", ["region[West]"]), ("I(educ*tenure)", ["I(educ*tenure)"])],
)
def test_patterns_select_terms(pattern, expected):
    fit = pb.regress("wage ~ educ + exper + region + I(educ*tenure) + I(educ*exper*tenure)", WAGES)
    assert pb.table(fit, keep=pattern).tidy()["term"].to_list() == expected
    assert set(pb.table(fit, drop=pattern).tidy()["term"]) == set(fit.terms) - set(expected)


def test_markup_is_passed_on_but_data_are_still_escaped():
    fit = pb.regress("wage ~ educ * g", WAGES.with_columns(g=pl.format("<i>{}_%", "female")))
    markup = r"$\beta_1$<sup>a</sup>"
    options = {
        "rename": {"g": markup},
        "rows": {markup: [markup]},
        "notes": markup,
        "names": [markup],
        "title": "<i>_%",
    }
    table = pb.table(fit, escape=False, **options)
    for text in (table.to_latex(), table.to_html(), table.to_markdown()):
        # Two terms, the reference level, the extra row's label and cell, the note and the heading.
        assert text.count(markup) == 7
        assert "<i>" not in text
    assert "_%" not in table.to_latex()
    assert markup not in pb.table(fit, **options).to_latex()


def test_outcome_mean_is_weighted_and_on_the_sample():
    fit = pb.regress("log(wage) ~ exper | region", WAGES, weights="educ", where="female == 1")
    women = WAGES.filter(female=1)
    expected = np.average(np.log(women["wage"]), weights=women["educ"])
    assert f"{expected:.8f}" in pb.table(fit, statistics="outcome_mean", decimals=8).to_text()


def test_variable_labels_replace_names_unless_ambiguous(tmp_path):
    labels = {"wage": "Hourly wage", "educ": "Schooling", "exper": "Years", "tenure": "Years", "female": "Sex"}
    pyreadstat.write_dta(WAGES.select(*labels).to_pandas(), path := tmp_path / "wages.dta", column_labels=labels)
    fit = pb.regress("log(wage) ~ educ + exper + tenure + female", path)
    table = pb.table(fit, rename={"female": "Woman"})
    assert table.tidy()["label"].to_list() == ["Schooling", "exper", "tenure", "Woman", "(Intercept)"]
    assert "log(Hourly wage)" in table.to_text()
    assert "Schooling" not in pb.table(fit, labels=False).to_text()


def test_any_result_with_tidy_is_a_column():
    fit = FITS[1]
    jackknife, slopes = fit.jackknife(), fit.slopes(by="female")
    other = SimpleNamespace(tidy=lambda: pl.DataFrame({"term": ["educ"], "estimate": [0.25]}).to_pandas())
    table = pb.table([fit, jackknife, slopes, other], rename={"educ": "Schooling"})
    estimates = table.tidy()
    assert estimates.filter(label="Schooling")["model"].to_list() == ["(1)", "(2)", "(4)"]
    assert estimates.filter(model="(2)", term="educ")["std_error"].item() == jackknife.se["educ"]
    assert estimates.filter(model="(3)")["estimate"].to_list() == slopes.tidy()["estimate"].to_list()
    assert "Schooling, female = 1" in table.to_text()
    with pytest.raises(pb.ParibusError, match="estimate"):
        pb.table(fit.test("educ = 0"))


def test_latex_is_plain_and_full_size():
    text = pb.table([*FITS, *FITS[:2]], title="Wages").to_latex()
    assert not re.search(r"phantom|[lr]lap|resizebox|\\small\b|scriptsize", text)
    assert "lccccc" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("label", ["Έτη εκπαίδευσης", "Стаж, ґ ў ђ đ é", "Φ β Ж Μισθός"])
def test_latex_compiles_with_greek_and_cyrillic(label, tmp_path):
    table = pb.table(FITS, rename={"educ": label}, groups={label: 3}, notes=label, title=label)
    (tmp_path / "table.tex").write_text(table.to_latex(standalone=True), encoding="utf-8")
    subprocess.run(
        ["pdflatex", "-halt-on-error", "table.tex"], cwd=tmp_path, capture_output=True, check=True, timeout=60
    )
    assert "Missing character" not in (tmp_path / "table.log").read_text("latin-1")


@pytest.mark.parametrize(
    "options",
    [{"rows": {"a": "abc"}}, {"rows": [1]}, {"groups": {"a": 2}}, {"groups": "a"}, {"decimals": -1}, {"keep": "z*"}],
)
def test_invalid_options_raise(options):
    with pytest.raises(pb.ParibusError):
        pb.table(FITS, **options)


def test_command_equals_the_function():
    options = ["--row", 'Controls=No,"a, b",', "--note", "$x$", "--group", "=1", "--group", "a=b=2", "--decimals", "0"]
    arguments = ["table", *(fit.formula for fit in FITS), "--example", "wages", "--format", "latex", "--no-escape"]
    actual = subprocess.run(
        [sys.executable, "-m", "paribus", *arguments, *options], capture_output=True, encoding="utf-8", check=True
    )
    rows, groups = {"Controls": ["No", "a, b", ""]}, {"": 1, "a=b": 2}
    expected = pb.table(FITS, rows=rows, notes="$x$", groups=groups, decimals=0, escape=False)
    assert actual.stdout.strip() == expected.to_latex()
