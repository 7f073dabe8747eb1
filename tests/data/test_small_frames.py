"""A small pandas frame of floats is converted at once, and a specification is shared between calls."""

import pickle

import numpy as np
import pandas as pd
import pytest

import paribus as pb


def solve(frame):
    rows = frame[["y", "a", "b"]].dropna().to_numpy(float)
    return np.linalg.lstsq(np.column_stack([np.ones(len(rows)), rows[:, 1:]]), rows[:, 0])[0]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["float64", "Float64"])
def test_repeated_fits_follow_the_data(order, dtype):
    rng = np.random.default_rng(0)
    for names in (["b", "unused", "y", "a"], ["y", "a", "b", "unused"]):
        frame = pd.DataFrame(np.asarray(rng.normal(size=(40, 4)), order=order), columns=names, copy=False)
        frame.loc[3, "a"] = frame.loc[5, "unused"] = np.nan
        frame["b"] = (frame["b"] * 2).astype(dtype)
        fit = pb.regress("y ~ a + b", frame)
        assert fit.n == 39
        assert list(fit.coef.values()) == pytest.approx(solve(frame))


def test_fit_is_independent_of_later_edits_and_unused_columns():
    frame = pd.DataFrame(np.random.default_rng(1).normal(size=(40, 4)), columns=["y", "a", "b", "unused"])
    expected = pb.regress("y ~ a + b", frame.copy(), vcov="hc1").se["a"]
    fit = pb.regress("y ~ a + b", frame)
    frame.loc[0, "y"] = 100.0
    assert fit.with_vcov("hc1").se["a"] == pytest.approx(expected)
    assert frame["unused"].to_numpy()[:1].tobytes() not in pickle.dumps(fit)
