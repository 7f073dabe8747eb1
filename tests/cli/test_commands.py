"""Each command gives what the library gives, in each format."""

import io
import json
import re
import sys

import click
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

import paribus as pb
from paribus.cli.app import cli
from paribus.cli.messages import format_for_shell
from paribus.data.datasets import EXAMPLES
from paribus.messages import Argument, Call, Message

WAGES, PANEL, ARRESTS, GRUNFELD = map(pb.example, ("wages", "wage_panel", "usarrests", "grunfeld"))
MODEL = "wage ~ educ + exper + female"
FIT = pb.regress(MODEL, WAGES)
NUMBER = re.compile(r"-?\d[\d,]*(?:\.\d+)?")


@pytest.fixture
def run(run):
    WAGES.write_csv("wages.csv")
    WAGES.head(3).write_csv("applicants.csv")
    return run


def parse_csv(output):
    return pl.read_csv(output.out.encode())


def parse_json(output):
    return json.loads(output.out, parse_constant=pytest.fail)


def get_help_example(run, name):
    return run(f"{name} --help").out.splitlines()[-1].strip().removeprefix("paribus ")


def assert_csv_equal(output, expected):
    actual = pl.read_csv(output.out.encode(), schema=expected.schema)
    assert output.out.splitlines()[0] == ",".join(expected.columns)
    # Text that starts like a spreadsheet formula is written with a leading apostrophe.
    assert_frame_equal(
        actual.with_columns(pl.col(pl.String).str.strip_prefix("'")), expected.fill_nan(None), rel_tol=1e-10
    )


def fit_wages():
    return pb.regress("log(wage) ~ educ + exper + I(exper^2) + female", WAGES)


def fit_grunfeld(estimator, effects="", **keywords):
    return estimator(f"inv ~ value + capital{effects}", GRUNFELD, **keywords)


# For each command, the key of its tidy frame in JSON (None for one inlined row), and its help example in Python.
LIBRARY_CALLS = {
    "regress": ("coefficients", lambda: pb.regress("Murder ~ Assault + UrbanPop + Rape", ARRESTS)),
    "between": ("coefficients", lambda: fit_grunfeld(pb.between, group="firm")),
    "random-effects": ("coefficients", lambda: fit_grunfeld(pb.random_effects, group="firm")),
    "hausman": (
        None,
        lambda: pb.hausman(fit_grunfeld(pb.regress, " | firm"), fit_grunfeld(pb.random_effects, group="firm")),
    ),
    "anova": ("rows", lambda: pb.anova(*(pb.regress(f"Murder ~ Assault{x}", ARRESTS) for x in ("", " * UrbanPop")))),
    "test": (None, lambda: pb.regress("wage ~ educ + exper + tenure", WAGES).test("exper = tenure")),
    "estimate": (None, lambda: pb.regress("log(wage) ~ educ + female", WAGES).estimate("exp(female) - 1")),
    "adjust": ("tests", lambda: pb.regress_many("c(wage, tenure, exper) ~ nonwhite", WAGES).adjust("nonwhite", seed=1)),
    "bootstrap": ("coefficients", lambda: pb.regress("Murder ~ Assault + UrbanPop", ARRESTS).bootstrap(seed=1)),
    "jackknife": ("coefficients", lambda: fit_grunfeld(pb.regress, cluster="firm").jackknife()),
    "permute": (None, lambda: pb.regress("Murder ~ Assault + UrbanPop", ARRESTS).permutation_test("UrbanPop", seed=1)),
    "wild": (None, lambda: fit_grunfeld(pb.regress, cluster="firm").wild_bootstrap("capital = 0", seed=1)),
    "explain": ("sentences", lambda: fit_wages().explain(labels={"educ": "education"}, units={"educ": "years"})),
    "slopes": ("slopes", lambda: fit_wages().slopes(at={"exper": [5, 25]})),
    "margins": ("margins", lambda: fit_wages().margins("female", at={"exper": [5, 25]})),
    "controls": (
        "contributions",
        lambda: pb.controls("log(wage) ~ female", {"educ": "educ", "work": "exper + tenure"}, WAGES),
    ),
    "sensitivity": (None, lambda: fit_wages().sensitivity("female", "educ")),
    "diagnostics": ("vif", lambda: fit_wages().diagnostics()),
}
ROW_CALLS = {
    "predict": lambda: pb.regress("wage ~ educ", WAGES).predict(WAGES.head(3), "prediction").with_row_index("row", 1),
    "augment": lambda: ARRESTS.select("State").hstack(pb.regress("Murder ~ Assault", ARRESTS).augment()),
}
PLOT_CALLS = {
    "plot": lambda: pb.plot.lines(pb.regress("wage ~ educ + female", WAGES), "educ", by="female"),
    "bubble": lambda: pb.plot.bubble(
        pb.example("gapminder"), "gdpPercap", "lifeExp", size="pop", color="continent", frame="year"
    ),
}


def test_every_command_is_listed_and_compared_with_the_library(run):
    listed = re.findall(r"^  ([a-z][a-z-]+)  ", run("").out, re.MULTILINE)
    assert set(listed) == {
        *LIBRARY_CALLS,
        *ROW_CALLS,
        *PLOT_CALLS,
        "event-study",
        "score",
        "show",
        "lasso",
        "ridge",
        "select",
        "cross-validate",
        "describe",
        "correlate",
        "examples",
        "table",
        "report",
    }
    assert set(listed) == set(cli.commands)


@pytest.mark.parametrize("name", LIBRARY_CALLS)
def test_help_example_matches_the_library_in_every_format(run, name):
    key, call = LIBRARY_CALLS[name]
    line, result = get_help_example(run, name), call()
    expected, record = result.tidy(), parse_json(run(f"{line} --format json"))
    assert_csv_equal(run(f"{line} --format csv"), expected)
    actual = pl.DataFrame(record[key] if key else [record], schema=expected.schema)
    assert_frame_equal(actual, expected.fill_nan(None), rel_tol=1e-10)
    # Notes go to standard error, and references in the rest of the text are worded for the shell.
    actual_text, expected_text = run(line).out, str(result).partition("\n\nNotes\n")[0]
    assert NUMBER.findall(actual_text) == NUMBER.findall(expected_text)
    assert set(result.build_document().notes) <= set(record["notes"])


@pytest.mark.parametrize("name", ROW_CALLS)
def test_rows_match_the_library_in_every_format(run, name):
    line, expected = get_help_example(run, name), ROW_CALLS[name]()
    assert_csv_equal(run(line), expected)
    assert_frame_equal(pl.DataFrame(parse_json(run(f"{line} --format json"))["rows"], expected.schema), expected)
    run(f"{line} --output rows.parquet")
    assert_frame_equal(pl.read_parquet("rows.parquet"), expected, check_dtypes=False)
    last_column = [float(row.split()[-1]) for row in run(f"{line} --format text").out.splitlines()[2:]]
    assert_allclose(last_column, expected[:, -1], rtol=1e-5)


@pytest.mark.parametrize("name", PLOT_CALLS)
def test_plots_match_the_library(run, tmp_path, name):
    run(line := get_help_example(run, name))
    PLOT_CALLS[name]().write_html(tmp_path / "expected.html", auto_play=False)
    assert hash_html(tmp_path / line.split()[-1]) == hash_html(tmp_path / "expected.html")


def hash_html(path):
    """Return a hash of the page without Plotly's random element ids, which keeps a failure's diff short."""
    return hash(re.sub(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "", path.read_text(encoding="utf-8")))


def test_report_matches_the_library(run, tmp_path):
    run(f"report '{MODEL}' wages.csv --output actual.html")
    pb.regress(MODEL, "wages.csv").report("expected.html")
    assert hash_html(tmp_path / "actual.html") == hash_html(tmp_path / "expected.html")


def test_table_matches_the_library(run):
    line = get_help_example(run, "table")
    fits = [pb.regress(f"log(wage) ~ female{control}", WAGES) for control in ("", " + educ")]
    table = pb.table(fits, rename={"educ": "Years of schooling"})
    for name in "text", "markdown", "latex":
        assert run(f"{line} --format {name}").out == getattr(table, f"to_{name}")() + "\n"
    assert_csv_equal(run(f"{line} --format csv"), table.tidy())
    models = parse_json(run(f"{line} --format json"))["models"]
    assert [model["coefficients"] for model in models] == [fit.tidy().to_dicts() for fit in fits]


def test_table_as_csv_notes_different_samples(run):
    assert "samples differ" in run("table 'wage ~ educ' 'wage ~ log(tenure)' wages.csv --format csv").err
    assert "samples differ" not in run("table 'wage ~ educ' 'wage ~ tenure' wages.csv --format csv").err


def test_correlate_matches_the_library(run):
    line, expected = get_help_example(run, "correlate"), pb.correlate(ARRESTS, method="spearman")
    assert_csv_equal(run(f"{line} --format csv"), expected.tidy())
    assert parse_json(run(f"{line} --format json"))["correlations"] == expected.tidy().to_dicts()
    assert run(f"{line} --format latex").out == expected.to_latex() + "\n"


def test_describe_matches_polars(run):
    record = parse_json(run(f"{get_help_example(run, 'describe')} --column lifeExp --format json"))
    values, [column] = pb.example("gapminder")["lifeExp"], record["columns"]
    assert record["rows"] == len(values)
    assert_allclose([column["min"], column["mean"], column["max"]], [values.min(), values.mean(), values.max()])


def test_examples_lists_every_data_set(run):
    expected = {name: example.formula for name, example in EXAMPLES.items()}
    assert dict(parse_csv(run("examples --format csv")).select("name", "formula").rows()) == expected


@pytest.mark.parametrize(
    "line, call",
    [
        (
            "bootstrap --seed 3 --draws 99 --interval percentile",
            lambda: FIT.bootstrap(99, seed=3).tidy(0.8, "percentile"),
        ),
        ("jackknife", lambda: FIT.jackknife().tidy(0.8)),
        ("slopes", lambda: FIT.slopes().tidy(0.8)),
        ("regress", lambda: FIT.tidy(0.8)),
    ],
)
def test_text_uses_the_confidence_level(run, line, call):
    text, expected = run(f"{line} '{MODEL}' wages.csv --level 0.8").out, call()
    assert "80%" in text
    assert "95%" not in text
    actual = re.search(r"^educ .*", text, re.MULTILINE)[0].split()[-2:]
    row = expected.filter(pl.nth(0) == "educ")
    assert_allclose(list(map(float, actual)), row.select("conf_low", "conf_high").row(0), rtol=1e-3)


@pytest.mark.parametrize(
    "name, template, expected",
    [
        (
            "regress",
            t"{Argument('vcov', 'hc1')} or {Argument('keep_singletons', True)}",
            "--vcov hc1 or --keep-singletons",
        ),
        ("regress", t"{Argument('cluster', ['a b', 'c'])}", "--cluster 'a b' --cluster c"),
        ("regress", t"{Argument('types', {'zip': 'text'})}", "--type zip=text"),
        ("regress", t"{Argument('seed', 1)} in {Call('wu_hausman')}", "seed=1 in wu_hausman()"),
        (
            "regress",
            t"{Call('bootstrap')} with {Argument('method', 'pairs')}",
            "`paribus bootstrap` with --method pairs",
        ),
        ("regress", t"{Call('wild_bootstrap')}, {Call('random_effects')}", "`paribus wild`, `paribus random-effects`"),
        ("regress", t"A label such as vcov='hc1' or regress()", "A label such as vcov='hc1' or regress()"),
        ("regress", t"lag() needs {Argument('unit')}", "lag() needs unit="),
        ("wild", t"{Argument('weights', 'webb')}, {Argument('weights')}", "--distribution webb, --weights"),
    ],
)
def test_references_are_rendered_for_the_shell(name, template, expected):
    with click.Context(cli.commands[name], click.Context(cli)):
        assert format_for_shell(Message(template)) == expected


@pytest.mark.parametrize(
    "words, expected",
    [
        ("ran", ["random-effects"]),
        ("regress f --clu", ["--cluster"]),
        ("regress f --vcov cr", ["cr1", "cr2", "cr3"]),
        ("regress f --example wage", ["wages", "wage_panel"]),
        ("regress f --format j", ["json"]),
    ],
)
def test_shell_completion(run, monkeypatch, words, expected):
    monkeypatch.setenv("_PARIBUS_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"paribus {words}")
    monkeypatch.setenv("COMP_CWORD", str(len(words.split())))
    assert run("").out.split() == [f"plain,{word}" for word in expected]


def test_help_and_version(run):
    assert run("help regress").out == run("regress -h").out == run("regress --help").out
    assert run("--version").out == f"paribus {pb.__version__}\n"


@pytest.mark.parametrize(
    "options, keywords",
    [
        ("", {}),
        ("--where 'exper > 3' --weights hours", {"where": "exper > 3", "weights": "hours"}),
        ("--counts exper --vcov HC3", {"counts": "exper", "vcov": "hc3"}),
        ("--cluster nr --cluster year", {"cluster": ["nr", "year"]}),
        ("--vcov newey-west --time year --unit nr --lags 2", {"vcov": pb.NeweyWest(time="year", unit="nr", lags=2)}),
        ("--vcov driscoll-kraay --time year --lags 1", {"vcov": pb.DriscollKraay(time="year", lags=1)}),
        ("--vcov conley --lat educ --lon exper --km 200", {"vcov": pb.Conley(lat="educ", lon="exper", km=200)}),
    ],
)
def test_options_reach_the_fit(run, options, keywords):
    fit = pb.regress("lwage ~ union + married", PANEL, **keywords)
    record = parse_json(run(f"regress 'lwage ~ union + married' --example wage_panel --format json {options}"))
    assert record["coefficients"] == fit.tidy().to_dicts()
    assert (record["n"], record["dropped"]) == (fit.n, fit.dropped)


@pytest.mark.parametrize(
    "line, call",
    [
        ("anova --ss 2", lambda: pb.anova(FIT, type=2)),
        ("test --null 'educ = 0.5' --null exper", lambda: FIT.test("educ = 0.5", "exper")),
        ("estimate --of 'educ / exper' --level 0.9", lambda: FIT.estimate("educ / exper", 0.9)),
        ("bootstrap --seed 0 --draws 50 --method wild", lambda: FIT.bootstrap(50, method="wild", seed=0)),
        ("permute --replace --seed 3", lambda: FIT.permutation_test(replace=True, seed=3)),
        ("wild --null exper --distribution webb --seed 3", lambda: FIT.wild_bootstrap("exper", weights="webb", seed=3)),
        ("between --group tenure --weighted", lambda: pb.between(MODEL, WAGES, group="tenure", weighted=True)),
        ("slopes --by region", lambda: FIT.slopes("region")),
    ],
)
def test_command_options_reach_the_library(run, line, call):
    assert_csv_equal(run(f"{line} '{MODEL}' wages.csv --format csv"), call().tidy())


def test_predictions_keep_a_row_for_each_row(run):
    new = WAGES.head(4).with_columns(educ=pl.Series([12, None, 16, 8]))
    new.write_csv("new.csv")
    actual = parse_csv(run(f"predict '{MODEL}' wages.csv --new new.csv --interval prediction"))
    assert actual["row"].to_list() == [1, 2, 3, 4]
    assert_allclose(actual["low"], FIT.predict(new, "prediction")["low"])


def test_standard_input_is_read_like_a_file(run, monkeypatch):
    text = WAGES.write_csv(separator=";", decimal_comma=True).encode("utf-16")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text)))
    assert run(f"regress '{MODEL}' -").out == f"{FIT}\n"


def test_notes_go_to_standard_error_with_flags(run):
    output = run("regress 'inv ~ value' --example grunfeld --cluster firm --format csv")
    assert parse_csv(output).height == 2
    assert "--vcov cr2" in " ".join(output.err.split())


def test_a_standard_error_that_cannot_be_estimated_is_null(run):
    record = parse_json(run("regress 'wage ~ educ' wages.csv --where 'wage > 22.5' --format json"))
    assert record["coefficients"][0]["std_error"] is None


def test_labels_stay_text(run):
    labels = ["!", "=1+1", "\x1b[2Jgone"]
    pl.DataFrame({"y": [1.0, 2, 4, 3, 5, 9], "=g": labels * 2}).write_csv("odd.csv")
    assert "\x1b" not in run("regress 'y ~ .' odd.csv").out
    assert all(term[0] != "=" for term in parse_csv(run("regress 'y ~ .' odd.csv --format csv"))["term"])


@pytest.mark.parametrize(
    "line, cause",
    [
        ("regres 'y ~ x'", "regress"),
        ("'wage ~ educ' wages.csv", "put regress before it"),
        ("regress 'wage ~ educ'", "no data"),
        ("regress 'wage ~ educ' absent.csv", "absent.csv"),
        ("regress 'wage ~ edu' wages.csv", "educ"),
        ("regress wage '~' educ wages.csv", "quotes"),
        ("regress 'wage ~ educ' wages.csv --clustr region", "--cluster"),
        ("regress 'wage ~ educ' wages.csv --level 95", "0.95"),
        ("regress 'wage ~ educ' wages.csv --vcov robust", "hc1"),
        ("regress 'wage ~ educ' wages.csv --lags 2", "would be ignored"),
        ("regress 'wage ~ educ' wages.csv --example wages", "Leave one out"),
        ("regress 'wage ~ educ' wages.csv --output nowhere/out.csv", "nowhere"),
        ("regress 'inv ~ value' --example grunfeld --vcov newey-west --time year", "--lags"),
        ("regress 'wage ~ educ' wages.csv --type educ", "zip=text"),
        ("regress 'wage ~ educ' wages.csv --output out.xyz", "--format"),
        ("table 'wage ~ educ' wages.csv --format word", "--output"),
        ("plot lines 'wage ~ educ' wages.csv --output a.html", "--x"),
    ],
)
def test_a_user_error_exits_2_and_names_its_cause(run, line, cause):
    output = run(line, exit_code=2)
    assert cause in output.err
    assert not output.out


def test_an_output_never_replaces_the_input(run, tmp_path):
    before = (tmp_path / "wages.csv").read_bytes()
    (tmp_path / "link.csv").symlink_to("wages.csv")
    for output in "wages.csv", "./link.csv":
        run(f"augment '{MODEL}' wages.csv --output {output}", exit_code=2)
    assert (tmp_path / "wages.csv").read_bytes() == before


def test_a_failure_leaves_the_old_output(run, tmp_path):
    (tmp_path / "out.csv").write_text("old")
    before = set(tmp_path.iterdir())
    run("regress 'wage ~ nothing' wages.csv --output out.csv", exit_code=2)
    assert (tmp_path / "out.csv").read_text() == "old"
    assert set(tmp_path.iterdir()) == before
