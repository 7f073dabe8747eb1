"""Figures and the report as static files."""

import shutil
import subprocess
import sys
from xml.etree import ElementTree

import docx
import pytest

import paribus as pb

needs_browser = pytest.mark.skipif(shutil.which("chromium") is None, reason="needs Chromium on the PATH")


@pytest.fixture(scope="module")
def fit():
    return pb.regress("wage ~ educ", pb.example("wages"))


@needs_browser
@pytest.mark.parametrize(("suffix", "signature"), [("PNG", b"\x89PNG"), ("pdf", b"%PDF"), ("html", b"<")])
def test_the_suffix_sets_the_format(fit, suffix, signature, tmp_path):
    pb.plot.save(pb.plot.coefficients(fit), path := tmp_path / f"figure.{suffix}")
    assert path.read_bytes().startswith(signature)
    assert list(tmp_path.iterdir()) == [path]


@needs_browser
def test_the_command_writes_svg_with_a_literal_title(tmp_path):
    title, path = "<b>$1 & $2</b>", tmp_path / "lines.svg"
    arguments = ["lines", "wage ~ region", "--example", "wages", "--x", "region", "--no-points", "--title", title]
    subprocess.run([sys.executable, "-m", "paribus", "plot", *arguments, "--output", path], check=True)
    root = ElementTree.parse(path).getroot()
    assert {title, "Northeast"} <= set(root.itertext())
    assert len(root.findall(".//*[@class='errorbar']")) == 4


def test_a_missing_browser_leaves_the_existing_file(fit, tmp_path, monkeypatch):
    monkeypatch.setenv("BROWSER_PATH", str(tmp_path / "missing"))
    (path := tmp_path / "figure.png").write_text("previous")
    with pytest.raises(pb.DataError, match="Chrome"):
        pb.plot.save(pb.plot.qq(fit), path)
    assert path.read_text() == "previous"
    assert list(tmp_path.iterdir()) == [path]


def test_a_missing_extra_is_named(tmp_path):
    code = "import sys; sys.modules['kaleido'] = None; from paribus.__main__ import run; run()"
    arguments = ["plot", "qq", "wage ~ educ", "--example", "wages", "--output", tmp_path / "figure.png"]
    assert (
        "paribus[images]"
        in subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True).stderr
    )


def test_invalid_arguments_are_rejected(fit, tmp_path):
    with pytest.raises(pb.DataError, match=r"\.png"):
        pb.plot.save(pb.plot.qq(fit), tmp_path / "figure.gif")
    with pytest.raises(pb.FormulaError, match="Expected a figure"):
        pb.plot.save(fit, tmp_path / "figure.png")


@needs_browser
def test_the_word_report_has_tables_and_figures(fit, tmp_path):
    fit.report(path := tmp_path / "report.docx")
    document = docx.Document(path)
    headings = [paragraph.text for paragraph in document.paragraphs if paragraph.style.name == "Heading 1"]
    assert headings[:4] == ["Estimates", "Interpretation", "Diagnostics", "Added-variable plots"]
    assert len(document.inline_shapes) == 5
    row = next(row for row in document.tables[0].rows if row.cells[0].text == "educ")
    assert float(row.cells[1].text) == pytest.approx(fit.coef["educ"], rel=1e-3)
