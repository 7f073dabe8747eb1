"""Results in a notebook that is executed and exported to HTML."""

import shutil

import nbformat
import pytest
lazy from nbclient import NotebookClient
lazy from nbconvert import HTMLExporter
lazy from playwright.sync_api import sync_playwright


@pytest.mark.skipif(shutil.which("chromium") is None, reason="needs Chromium on the PATH")
def test_plots_draw_offline_and_the_stata_layout_does_not_wrap(tmp_path):
    sources = [
        "import paribus as pb; fit = pb.regress('wage ~ educ', pb.example('wages')); fit.summary('stata')",
        "pb.plot.coefficients(fit)",
        "pb.plot.qq(fit).show()",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    NotebookClient(notebook).execute()
    (path := tmp_path / "notebook.html").write_text(HTMLExporter().from_notebook_node(notebook)[0], "utf-8")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        page = browser.new_context(offline=True, viewport={"width": 500, "height": 800}).new_page()
        page.goto(path.as_uri())
        page.wait_for_function("document.querySelectorAll('.js-plotly-plot .scatterlayer').length === 2")
        table = page.locator(".paribus pre").last
        assert table.evaluate("element => element.scrollWidth > element.clientWidth")
