"""Tables hold each estimate in its cell, and escape users' text in every format."""

import re
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import docx
import numpy as np
import openpyxl
import polars as pl
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st

import paribus as pb

WAGES = pb.example("wages")
SHORT = pb.regress("log(wage) ~ female", WAGES)
LONG = pb.regress("log(wage) ~ female + educ + region", WAGES, vcov="hc1")
MARKUP = "=1+1 <script>&amp; \\input{x} 5% $_#^~ | *a* é"


def parse_numbers(text, label):
    [line] = [line for line in text.splitlines() if line.startswith(f"{label} ")]
    return [float(number) for number in re.findall(r"-?\d[\d.]*(?:e[-+]?\d+)?", line.replace(",", ""))]


@settings(max_examples=25, deadline=None)
@given(st.integers(-12, 12), st.integers(2, 6))
def test_significant_digits_are_kept_at_any_scale(power, digits):
    fit = pb.regress("wage ~ educ", WAGES.with_columns(pl.col("educ") * 10.0**power))
    [actual] = parse_numbers(pb.table(fit, digits=digits).to_text(), "educ")
    assert actual == pytest.approx(fit.coef["educ"], rel=0.51 * 10.0 ** (1 - digits), abs=0)


def test_terms_are_selected_ordered_and_renamed():
    table = pb.table([SHORT, LONG], keep=["region", "female"], rename={"female": "Woman"})
    rows = table.tidy().filter(model="(2)")
    assert set(rows["term"]) == {term for term in LONG.terms if term.startswith(("region", "female"))}
    assert table.to_text().index("West") < table.to_text().index("Woman")
    assert any("educ" in note for note in table.notes)


def test_stars_follow_the_p_values():
    for row in pb.table(LONG).tidy().iter_rows(named=True):
        [line] = [line for line in pb.table(LONG).to_text().splitlines() if line.startswith(row["label"])]
        assert line.count("*") == sum(row["p_value"] < threshold for threshold in (0.05, 0.01, 0.001))


def test_samples_are_compared_by_rows_and_not_by_size():
    def has_sample_note(*frames):
        return "samples differ" in pb.table([pb.regress("wage ~ educ", frame) for frame in frames]).to_text()

    assert has_sample_note(WAGES.head(300), WAGES.tail(300))
    assert not has_sample_note(WAGES, WAGES.reverse())


def test_effects_and_standard_errors_get_rows():
    panel = pb.example("wage_panel")
    fits = [pb.regress("lwage ~ union", panel), pb.regress("lwage ~ union | nr", panel, cluster="nr")]
    text = pb.table(fits, rename={"nr": "Person"}).to_text()
    assert re.search(r"Person.* no +yes", text, re.IGNORECASE)
    assert "CR1" in text


@pytest.fixture(scope="module")
def markup_table():
    return pb.table({MARKUP: LONG}, rename={"educ": MARKUP}, title=MARKUP)


def test_html_escapes(markup_table):
    texts, tags, parser = [], [], HTMLParser()
    parser.handle_data, parser.handle_starttag = texts.append, lambda tag, _: tags.append(tag)
    parser.feed(markup_table.to_html())
    assert "".join(texts).count(MARKUP) == 3
    assert "script" not in tags


def test_markdown_keeps_its_columns(markup_table):
    rows = [line for line in markup_table.to_markdown().splitlines() if line.startswith("|")]
    assert {len(re.findall(r"(?<!\\)\|", row)) for row in rows} == {3}


def test_excel_holds_text_and_numbers_but_no_formula(markup_table, tmp_path):
    markup_table.save(tmp_path / "table.xlsx")
    cells = [cell for row in openpyxl.load_workbook(tmp_path / "table.xlsx").active for cell in row]
    assert {cell.data_type for cell in cells} == {"s", "n"}
    assert [cell.value for cell in cells].count(MARKUP) == 3


def test_word_holds_the_labels(markup_table, tmp_path):
    markup_table.save(tmp_path / "table.docx")
    assert MARKUP in [cell.text for cell in docx.Document(tmp_path / "table.docx").tables[0].column_cells(0)]


def test_latex_escapes(markup_table):
    text = markup_table.to_latex()
    assert "\\input" not in text
    assert "5\\%" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("package", ["booktabs", "longtable", "graphicx"])
def test_latex_compiles(package, markup_table, tmp_path):
    long_fit = pb.regress("wage ~ factor(exper)", WAGES)
    table = {"booktabs": markup_table, "longtable": pb.table(long_fit), "graphicx": pb.table([SHORT] * 14)}[package]
    assert package in table.to_latex()
    (tmp_path / "table.tex").write_text(table.to_latex(standalone=True), encoding="utf-8")
    subprocess.run(
        ["pdflatex", "-halt-on-error", "table.tex"], cwd=tmp_path, capture_output=True, check=True, timeout=60
    )
    assert (tmp_path / "table.pdf").exists()


def read_text(path):
    lines = [line for line in path.read_text("utf-8").splitlines() if not line.startswith("--")]
    boundary = (lines[0].index("(1)") + lines[0].index("(2)") + 3) // 2
    label_width = max(map(len, LONG.terms))
    return [[line[:label_width], line[label_width:boundary], line[boundary:]] for line in lines]


def read_markdown(path):
    return [line.replace("\\", "").split("|")[1:-1] for line in path.read_text("utf-8").splitlines()]


def read_latex(path):
    text = re.sub(r"\\hphantom\{.*?\}|\\\\.*|\\[lr]lap|[{}$^]", "", path.read_text("utf-8"))
    return [line.split("&") for line in text.splitlines()]


def read_html(path):
    table = re.search("<table.*</table>", path.read_text("utf-8"), re.DOTALL)[0].replace("<br>", "")
    rows = [["".join(cell.itertext()) for cell in row] for row in ElementTree.fromstring(table).iter("tr")]
    return [[""] * (3 - len(row)) + row for row in rows]  # A label spans two rows.


def read_word(path):
    rows = ([cell.text.partition("\n") for cell in row.cells] for row in docx.Document(path).tables[0].rows)
    return [[cell[index] for cell in row] for row in rows for index in (0, 2)]


def read_excel(path):
    return [
        ["" if value is None else str(value) for value in row] for row in openpyxl.load_workbook(path).active.values
    ]


READERS = {
    "txt": read_text,
    "md": read_markdown,
    "tex": read_latex,
    "html": read_html,
    "docx": read_word,
    "xlsx": read_excel,
}


@pytest.mark.parametrize("suffix", READERS)
def test_each_value_is_in_its_cell(suffix, tmp_path):
    pb.table([SHORT, LONG], digits=5).save(path := tmp_path / f"table.{suffix}")
    rows = [[cell.strip(" *()").replace("−", "-") for cell in row] or [""] for row in READERS[suffix](path)]
    labels = [row[0] for row in rows]
    short = smf.ols("np.log(wage) ~ female", WAGES.to_pandas()).fit()
    long = smf.ols("np.log(wage) ~ female + educ + region", WAGES.to_pandas()).fit(cov_type="HC1")

    def parse_cells(label, offset=0):
        return [float(cell or "nan") for cell in rows[labels.index(label) + offset][1:]]

    for term in ("Intercept", "female", "educ"):
        assert parse_cells(term) == pytest.approx(
            [short.params.get(term, np.nan), long.params[term]], rel=1e-4, nan_ok=True
        )
        assert parse_cells(term, 1) == pytest.approx(
            [short.bse.get(term, np.nan), long.bse[term]], rel=1e-4, nan_ok=True
        )
    assert parse_cells("Observations") == [short.nobs, long.nobs]
    assert parse_cells("R2" if suffix == "tex" else "R²") == pytest.approx([short.rsquared, long.rsquared], abs=1e-5)


def test_notes_of_a_fit_keep_their_references():
    fit = pb.regress("wage ~ educ", WAGES, cluster="region", vcov="cr1")
    table = pb.table([SHORT, fit])
    assert table.warnings == tuple(f"(2): {note}" for note in fit.notes)
    assert "<code>wild_bootstrap()</code>" in table._repr_html_()


@pytest.mark.parametrize("options", [{"keep": "nothing"}, {"below": "z"}, {"names": ["a", "b"]}, {"stars": [5]}])
def test_invalid_options_raise(options):
    with pytest.raises(pb.ParibusError):
        pb.table(LONG, **options)
