"""The lasso and ridge commands give what the library does."""

import json
import shlex

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import paribus as pb

WAGES, FORMULA = pb.example("wages"), "wage ~ educ + exper + region"


@pytest.fixture
def run(run):
    return lambda command, options, exit_code=0: run(
        f"{command} {shlex.quote(FORMULA)} --example wages {options}", exit_code
    )


@pytest.mark.parametrize(
    ("command", "options", "keywords"),
    [
        ("lasso", "--seed 1 --rule 1se --keep region", {"seed": 1, "rule": "1se", "keep": "region"}),
        ("lasso", "--penalty 0.2 --l1-ratio 0.5", {"penalty": 0.2, "l1_ratio": 0.5}),
        ("ridge", "--penalty 1 --penalty 0 --folds 3 --seed 2", {"penalty": [1, 0], "folds": 3, "seed": 2}),
    ],
)
def test_every_format_matches_the_library(run, command, options, keywords):
    model = getattr(pb, command)(FORMULA, WAGES, **keywords)
    record = json.loads(run(command, f"{options} --format json").out)
    assert record["penalty"] == model.penalty and record["path"] == model.path.to_dicts()
    assert_frame_equal(pl.read_csv(run(command, f"{options} --format csv").out.encode()), model.tidy())
    assert run(command, options).out.strip() in repr(model)


def test_csv_output_reports_dropped_rows_and_the_seed(run):
    notes = run("lasso", "--where 'female == 1' --format csv").err
    assert f"{(WAGES['female'] == 0).sum()} outside the condition" in notes and "seed" in notes


def test_plot_is_written_only_with_a_path(run, tmp_path):
    assert "--penalty" in run("lasso", "--penalty 1 --plot path.html", 2).err
    assert not (tmp_path / "path.html").exists()
    run("lasso", "--plot path.html")
    assert "Lasso path" in (tmp_path / "path.html").read_text(encoding="utf-8")


def test_saved_model_predicts_as_the_fit_does(run):
    run("ridge", "--seed 1 --save model.json")
    model, loaded = pb.ridge(FORMULA, WAGES, seed=1), pb.load("model.json")
    assert_frame_equal(loaded.predict(WAGES), model.predict(WAGES))
    assert str(loaded.summary()) == repr(model)
    assert_frame_equal(pb.table(loaded).tidy(), pb.table(model).tidy())
