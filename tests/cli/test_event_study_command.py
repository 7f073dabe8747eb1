"""The event-study command gives what the library does."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import paribus as pb

CASTLE = pb.example("castle")
COMMAND = "event-study 'homicide ~ poverty' castle.csv --unit state --time year"


@pytest.fixture
def run(run):
    CASTLE.write_csv("castle.csv")
    return lambda options, exit_code=0: run(f"{COMMAND} {options}", exit_code)


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ("--method imputation --window -3 2", {"method": "imputation", "window": (-3, 2)}),
        ("--weights population --step observed", {"weights": "population", "step": "observed"}),
        ("--vcov newey-west --lags 2", {"vcov": pb.NeweyWest(time="year", unit="state", lags=2)}),
    ],
)
def test_every_format_matches_the_library(run, options, keywords):
    study = pb.event_study("homicide ~ poverty", CASTLE, unit="state", time="year", treated="treated", **keywords)
    expected, options = study.tidy(simultaneous=True).fill_nan(None), f"--cohort first_treated {options}"
    record = json.loads(run(f"{options} --format json").out)
    assert_frame_equal(pl.DataFrame(record["effects"]), expected)
    assert record["att"]["estimate"] == pytest.approx(study.att.estimate)
    assert record["pretrend"]["p_value"] == pytest.approx(study.pretrend.p_value)
    assert_frame_equal(pl.DataFrame(record["cohorts"]), study.by_cohort().fill_nan(None))
    assert_frame_equal(pl.read_csv(run(f"{options} --format csv").out.encode()), study.tidy().fill_nan(None))
    assert run(options).out.strip() == str(study).partition("\n\nNotes\n")[0]


def test_it_writes_a_plot_and_words_errors_for_the_shell(run, tmp_path):
    run("--treated treated --plot study.html")
    assert "Treatment starts" in (tmp_path / "study.html").read_text(encoding="utf-8")
    assert "exactly one of --treated and --cohort" in run("", 2).err
