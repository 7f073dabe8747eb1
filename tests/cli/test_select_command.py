"""The select command gives the library's model."""

import json

import polars as pl
from pytest import approx

import paribus as pb
from paribus.cli import main

FORMULA = "log(wage) ~ educ + tenure + female * married + nonwhite + region"
ARGUMENTS = ["select", FORMULA, "--example", "wages"]


def test_json_has_the_search(capsys):
    options = ["--method", "exhaustive", "--criterion", "cv", "--folds", "5", "--seed", "1", "--keep", "nonwhite"]
    assert main([*ARGUMENTS, *options, "--format", "json"]) == 0
    record = json.loads(capsys.readouterr().out)
    expected = pb.select(
        FORMULA, pb.example("wages"), method="exhaustive", criterion="cv", folds=5, seed=1, keep="nonwhite"
    )
    assert (record["formula"], record["steps"], record["seed"]) == (expected.formula, expected.steps.to_dicts(), 1)


def test_csv_has_the_coefficients_and_says_why_there_are_no_p_values(capsys):
    assert main([*ARGUMENTS, "--format", "csv", "--where", "educ > 8"]) == 0
    output, wages = capsys.readouterr(), pb.example("wages")
    expected = pb.regress(pb.select(FORMULA, wages, where="educ > 8").formula, wages, where="educ > 8")
    assert dict(pl.read_csv(output.out.encode()).iter_rows()) == approx(dict(expected.coef))
    assert "p-values" in output.err and "outside the condition" in output.err


def test_fold_option_without_cross_validation_is_an_error(capsys):
    assert main([*ARGUMENTS, "--folds", "5"]) == 2
    assert "--criterion cv" in capsys.readouterr().err


def test_saved_model_has_the_selected_terms(tmp_path):
    assert main([*ARGUMENTS, "--save", str(tmp_path / "model.json")]) == 0
    assert dict(pb.load(tmp_path / "model.json").coef) == approx(dict(pb.select(FORMULA, pb.example("wages")).coef))
