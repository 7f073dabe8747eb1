"""Commands give the same results from a saved model as from its formula and data."""

import io
import json
import shlex

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from saved_cases import build_data

from paribus.cli import main

MODEL = "'y ~ x + z' data.csv"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run_command(line, exit_code=0):
        assert main(shlex.split(line)) == exit_code
        return capsys.readouterr()[bool(exit_code)]

    monkeypatch.chdir(tmp_path)
    build_data().write_csv("data.csv")
    build_data(seed=1).write_csv("new (1).csv")
    run_command(f"regress {MODEL} --save model.json")
    return run_command


def test_predictions_and_score_equal_least_squares(run):
    old, new = (np.column_stack([np.ones(240), build_data(seed=seed).select("x", "z")]) for seed in (0, 1))
    expected = new @ np.linalg.lstsq(old, build_data()["y"])[0]
    actual = pl.read_csv(io.StringIO(run("predict --model model.json 'new (1).csv' --keep g --interval prediction")))
    assert actual.columns == ["g", "fitted", "std_error", "low", "high"]
    assert_allclose(actual["fitted"], expected)
    score = json.loads(run("score --model model.json 'new (1).csv' --format json"))
    assert_allclose(score["rmse"], np.sqrt(np.mean((build_data(seed=1)["y"].to_numpy() - expected) ** 2)))


@pytest.mark.parametrize(
    "command", [f"regress {MODEL} --cluster unit", f"between {MODEL} --group unit", f"lasso {MODEL} --seed 1"]
)
@pytest.mark.parametrize("output_format", ["text", "csv"])
def test_show_prints_what_the_fit_printed(run, command, output_format):
    expected = run(f"{command} --save other.json --format {output_format}")
    assert run(f"show other.json --format {output_format}") == expected


@pytest.mark.parametrize("command", ["show other.json", "test --model other.json --null x"])
def test_notes_name_options_and_commands(run, capsys, command):
    run(f"regress {MODEL} --cluster unit --save other.json")
    assert main(shlex.split(command)) == 0
    assert "Compare --vcov cr2 or `paribus wild`" in " ".join("".join(capsys.readouterr()).split())


@pytest.mark.parametrize("command", ["test --null 'x = z'", "estimate --of 'x / z'"])
def test_tests_and_estimates(run, command):
    assert run(f"{command} --model model.json --format json") == run(f"{command} {MODEL} --format json")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"regress {MODEL} --save data.csv", "it is the input"),
        (f"regress {MODEL} --by g --save other.json", "--save writes one model"),
        ("predict --model model.json data.csv --output model.json", "it is the input"),
        ("show model.json --output model.json", "it is the input"),
        (f"predict --model model.json {MODEL}", "no formula"),
        ("predict --model model.json data.csv --where 'x > 0'", "--where applies to fitting"),
        ("predict --model model.json", "There is no data"),
        ("predict", "There is no model"),
        (f"test {MODEL} --model model.json --null x", "--model were given"),
        ("show data.csv", "is not a saved model"),
    ],
)
def test_errors(run, line, cause):
    assert cause in run(line, 2)
