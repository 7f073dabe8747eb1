"""The commands that take many models give what single calls and `regress_many` give."""

import io
import json
import shlex
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import paribus as pb
from paribus.data.readers.reader import Files

WAGES = pb.example("wages")
NO_WEST = WAGES.with_columns(wage=pl.when(pl.col("region") != "West").then("wage"))
REGIONS = ["North Central", "Northeast", "South"]


@pytest.fixture
def run(run):
    WAGES.write_csv("wages.csv")
    NO_WEST.write_csv("no~west.csv")
    return run


def test_regress_reports_levels_and_failures_in_every_format(run):
    line = "regress 'wage ~ educ' no~west.csv --by region --level 0.9"
    expected = pl.concat(pb.regress("wage ~ educ", WAGES.filter(region=name)).tidy(0.9) for name in REGIONS)
    text, csv, record = (run(f"{line} --format {name}") for name in ("text", "csv", "json"))
    assert all("Not fitted with region = West" in output.err for output in (text, csv, record))
    assert "region = Northeast" in text.out
    record = json.loads(record.out)
    for frame in pl.read_csv(csv.out.encode()), pl.DataFrame(record["coefficients"]):
        assert frame["region"].unique(maintain_order=True).to_list() == REGIONS
        assert_frame_equal(frame.drop("model", "formula", "region"), expected)
    assert [model["n"] for model in record["models"]] == [WAGES.filter(region=name).height for name in REGIONS]
    assert [(failure["formula"], failure["level"]) for failure in record["failed"]] == [("wage ~ educ", "West")]


def test_regress_takes_several_formulas_a_family_and_a_common_sample(run):
    formulas = ["married ~ educ", "married ~ log(tenure)"]
    output = run(f"regress {shlex.join(formulas)} --example wages --family logit --common-sample --format csv")
    expected = pl.concat(pb.glm(formula, WAGES, "logit", where="tenure > 0").tidy() for formula in formulas)
    assert_frame_equal(pl.read_csv(output.out.encode()).drop("model", "formula"), expected)


def test_a_style_prints_each_summary(run):
    output = run("regress 'wage ~ sw(educ, exper)' wages.csv --style r").out
    assert all(str(pb.regress(f"wage ~ {x}", WAGES).summary("r")) in output for x in ("educ", "exper"))


@pytest.mark.parametrize("name", ["text", "markdown", "latex", "html", "csv", "json"])
def test_a_table_shows_levels_and_failures(run, name):
    output = run(f"table 'wage ~ csw(educ, exper)' no~west.csv --by region --format {name}")
    assert "Northeast" in output.out
    assert "region = West" in output.err
    assert name == "csv" or "West" in output.out


@pytest.mark.parametrize("command", ["regress", "table"])
def test_the_file_is_read_once(run, monkeypatch, command):
    calls, load = [], Files.load
    monkeypatch.setattr(Files, "load", lambda *arguments, **options: calls.append(1) or load(*arguments, **options))
    line = f"{command} 'wage ~ csw(educ, exper)' 'tenure ~ married | region' {{}} --by female"
    expected = run(line.format("wages.csv")).out
    assert len(calls) == 1
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(WAGES.write_csv().encode())))
    assert run(line.format("-")).out == expected


def test_hypotheses_and_estimates_span_models(run):
    men, women = (pb.regress("wage ~ educ", WAGES.filter(female=level), vcov="hc1") for level in (0, 1))
    difference, variance = women.coef["educ"] - men.coef["educ"], women.se["educ"] ** 2 + men.se["educ"] ** 2
    arguments = "'wage ~ educ' wages.csv --by female --format json"
    test = json.loads(run(f"test {arguments} --null 'm1.educ = m2.educ'").out)
    estimate = json.loads(run(f"estimate {arguments} --of 'm2.educ - m1.educ'").out)
    assert test["statistic"] == pytest.approx(difference**2 / variance)
    assert (estimate["estimate"], estimate["std_error"] ** 2) == pytest.approx((difference, variance))
    assert [model["n"] for model in test["models"]] == [men.n, women.n]


def test_anova_takes_a_common_sample(run):
    output = run("anova 'wage ~ csw(educ, log(tenure))' wages.csv --common-sample --format json")
    expected = pb.regress("wage ~ educ + log(tenure)", WAGES).t["log(tenure)"] ** 2
    assert json.loads(output.out)["rows"][1]["statistic"] == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["specification-curve", "coefficients"])
def test_plots_take_many_models(run, monkeypatch, kind):
    figures = []
    monkeypatch.setattr("paribus.cli.commands.reporting.save_figure", lambda figure, path: figures.append(figure))
    run(f"plot {kind} 'wage ~ educ + sw0(exper)' --example wages --by female --term educ --level 0.9 --output a.html")
    fits = pb.regress_many("wage ~ educ + sw0(exper)", WAGES, by="female")
    assert figures[0].to_json() == getattr(pb.plot, kind.replace("-", "_"))(fits, "educ", level=0.9).to_json()


@pytest.mark.parametrize(
    "line, cause",
    [
        ("bootstrap 'wage ~ sw(educ, exper)' wages.csv", "regress, anova, test, estimate, adjust, table and plot"),
        ("predict 'c(wage, educ) ~ exper' wages.csv", "takes one model"),
        ("between 'wage ~ csw(educ, exper)' wages.csv --group region", "takes one model"),
        ("plot qq 'wage ~ sw(educ, exper)' wages.csv --output a.html", "specification-curve"),
        ("plot qq 'wage ~ educ' wages.csv --common-sample --output a.html", "does not take --common-sample"),
        ("plot specification-curve 'wage ~ sw(educ, exper)' wages.csv --output a.html", "--term"),
        ("test 'wage ~ educ' wages.csv --by female --null 'educ = 0'", "m1.educ"),
        ("table 'y ~ mvsw(a, b, c, d, e, f)' wages.csv", "paribus plot specification-curve"),
        ("regress 'wage ~ educ' wages.csv --by regoin", "region"),
        ("regress wages.csv", "not a formula"),
    ],
)
def test_a_user_error_names_its_cause(run, line, cause):
    output = run(line, exit_code=2)
    assert cause in output.err
    assert not output.out
