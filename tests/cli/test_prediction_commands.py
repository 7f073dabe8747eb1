import json

import polars as pl
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import paribus as pb

WAGES = pb.example("wages")
NEW = pl.DataFrame({"educ": [12, 85, None], "wage": [5.0, 9.0, 4.0]})


@pytest.fixture
def run(run):
    NEW.write_csv("new.csv")

    def run_line(line, exit_code=0):
        output = run(line, exit_code)
        return output.out, " ".join(output.err.split())

    return run_line


def test_predict_says_its_scale_and_counts_extrapolated_rows(run):
    command = "predict 'log(wage) ~ educ' --example wages --new new.csv"
    out, err = run(command)
    assert out.splitlines()[0] == "row,fitted"
    assert "are of log(wage). For wage itself, give --scale original." in err
    assert "range in the fit: 1 of 3 rows" in err and "unknown level: 1 of 3 rows" in err
    out, err = run(command + " --scale original --extrapolation")
    actual, expected = pl.read_csv(out.encode()), pb.regress("log(wage) ~ educ", WAGES).predict(NEW, scale="original")
    assert_allclose(actual["fitted"], expected["fitted"])
    assert actual["extrapolated"].to_list() == [False, True, None] and "mean of wage" in err


def test_score(run):
    record = json.loads(run("score 'wage ~ educ' --example wages --new new.csv --format json")[0])
    assert record["rmse"] == approx(pb.regress("wage ~ educ", WAGES).score(NEW).rmse)
    assert (record["n"], record["dropped"]) == (2, {"missing": 1})
    assert "--new" in run("score 'wage ~ educ' --example wages", 2)[1]


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--folds 5 --seed 1", {"folds": 5, "seed": 1}),
        ("--folds loo --cluster region", {"folds": "loo", "group": "region"}),
        ("--cluster region --group False --seed 2", {"seed": 2}),
        ("--folds 3 --time exper", {"folds": 3, "time": "exper"}),
    ],
)
def test_cross_validate(run, flags, options):
    record = json.loads(run(f"cross-validate 'married ~ educ' --example wages --family logit {flags} --format json")[0])
    assert record["deviance"] == approx(pb.glm("married ~ educ", WAGES, "logit").cross_validate(**options).deviance)


def test_a_nested_effect_is_an_error_that_names_options(run):
    _, error = run("cross-validate 'wage ~ educ | region' --example wages --cluster region", 2)
    assert "give --group False or --time;" in error
