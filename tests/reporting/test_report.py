"""The report is one file that works in a browser with no network."""

import base64
import html
import json
import re
import shutil

import numpy as np
import polars as pl
import pytest
from reference import make_panel
lazy from playwright.sync_api import sync_playwright

import paribus as pb
from paribus.reporting.report.call import format_call

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
MARKUP = "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def page():
    if BROWSER is None:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=BROWSER) as browser:
        yield browser.new_context(offline=True).new_page()


def test_plots_draw_and_respond_to_hover_offline(page, tmp_path):
    wages = pb.example("wages").with_columns(pl.col("region").cast(pl.String).replace("West", MARKUP))
    pb.regress("log(wage) ~ educ + exper + region", wages).report(path := tmp_path / "report.html")
    errors, requests = [], []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("dialog", errors.append)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())

    count = page.locator("script[type='application/json']").count()
    page.wait_for_function(f"document.querySelectorAll('.js-plotly-plot .scatterlayer').length === {count}")
    assert count >= 8
    point = page.locator(".js-plotly-plot .scatterlayer .point").first
    point.hover(force=True)
    assert "estimate" in page.wait_for_selector(".hovertext").text_content()
    assert MARKUP in page.inner_text("body")
    assert not errors
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


def test_the_call_in_a_report_gives_the_same_fit(tmp_path):
    data = make_panel()
    fit = pb.regress("y ~ x + g | id", data, where="z > -1", weights="w", cluster="id")
    fit.report(path := tmp_path / "report.html")
    namespace = {"data": data}
    exec(
        html.unescape(re.search(r"<code>(import paribus.*?)</code>", path.read_text("utf-8"), re.DOTALL)[1]), namespace
    )
    assert np.array_equal(namespace["fit"].vcov, fit.vcov)


def test_the_call_reproduces_read_options_and_estimator_arguments(tmp_path):
    make_panel().slice(3).write_csv(data_path := tmp_path / "panel.csv", separator=";")
    fit = pb.between("y ~ x", pb.scan(data_path, separator=";"), group="id", weighted=True)
    namespace = {}
    exec(call := format_call(fit), namespace)
    assert 'separator=";"' in call
    assert np.array_equal(namespace["fit"].vcov, fit.vcov)


def test_the_report_shows_the_notes_with_references_as_code(tmp_path):
    pb.regress("wage ~ educ", pb.example("wages"), cluster="region", vcov="cr1").report(
        path := tmp_path / "report.html"
    )
    assert "<code>wild_bootstrap()</code>" in path.read_text("utf-8")


@pytest.mark.parametrize(
    "fit_model",
    [
        lambda data: pb.regress("y ~ 1", data),
        lambda data: pb.regress("y ~ g | id | x ~ z", data),
        lambda data: pb.regress("y ~ x | id[t]", data, counts="c"),
        lambda data: pb.between("y ~ x", data, group="id"),
        lambda data: pb.random_effects("y ~ x + g", data, group="id"),
    ],
)
def test_every_kind_of_fit_has_a_report(fit_model, tmp_path):
    fit = fit_model(make_panel())
    fit.report(path := tmp_path / "report.html")
    assert all(html.escape(term) in path.read_text("utf-8") for term in fit.terms)


def test_the_size_does_not_grow_with_rows(tmp_path):
    pb.regress("y ~ x + z + g", make_panel(units=40_000, periods=5)).report(path := tmp_path / "report.html")
    assert path.stat().st_size < 7e6


def read_report_figures(fit, path):
    fit.report(path)
    scripts = re.findall(r'<script type="application/json">(.*?)</script>', path.read_text("utf-8"))
    return {figure["layout"]["title"]["text"]: figure for figure in map(json.loads, scripts)}


def test_the_coefficient_plot_does_not_depend_on_units(tmp_path):
    positions = []
    for scale in (1, 1e6):
        fit = pb.regress("wage ~ educ + female", pb.example("wages").with_columns(pl.col("educ") * scale))
        x = read_report_figures(fit, tmp_path / "report.html")["Coefficients"]["data"][0]["x"]
        positions.append(np.frombuffer(base64.b64decode(x["bdata"])))
    assert positions[0] == pytest.approx(positions[1])
    assert positions[1][0] > 0.8


def test_each_curved_term_is_plotted(tmp_path):
    fit = pb.regress("wage ~ educ + tenure + exper + I(exper^2)", pb.example("wages"))
    titles = [title for title in read_report_figures(fit, tmp_path / "report.html") if title.startswith("Predicted")]
    assert titles == ["Predicted wage by educ", "Predicted wage by exper"]


def test_rows_are_numbered_from_one_and_include_dropped_rows(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(2, 40))
    x[2], x[9], y[9] = np.nan, 20, 50
    pl.DataFrame({"x": x, "y": y}).write_csv(data_path := tmp_path / "data.csv")
    figures = read_report_figures(pb.regress("y ~ x", data_path), path := tmp_path / "report.html")
    assert "the largest is row 10." in path.read_text("utf-8")
    assert figures["Residuals against fitted values"]["data"][0]["text"][:3] == [f"data row {i}" for i in (1, 2, 4)]
