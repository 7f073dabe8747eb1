"""Inputs large enough for the parallel and iterative code paths."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import paribus as pb


@pytest.mark.parametrize("firms", ["dense", "ring", "two dense"])
def test_large_graphs_leave_residuals_that_sum_to_zero_in_every_level(firms):
    rng, n = np.random.default_rng(1), 300_000
    keys = {"id": np.arange(n) // 10, "t": rng.integers(12, size=n)}
    keys["firm"] = np.arange(n) % 2003 if firms == "ring" else rng.integers(2003, size=n)
    keys |= {"town": rng.integers(18_000, size=n)} if firms == "two dense" else {}
    x = rng.normal(size=(9, n)) + np.sin(sum(keys.values()))
    data = {"y": x.sum(axis=0) + rng.normal(size=n), **{f"x{j}": x[j] for j in range(9)}, **keys}
    fit = pb.regress(f"y ~ . | {' + '.join(keys)}", data, keep_singletons=True)
    residual = fit.augment()["residual"].to_numpy()
    assert_allclose(x @ residual, 0, atol=1e-5)
    assert max(np.abs(np.bincount(codes, residual)).max() for codes in keys.values()) < 1e-7
    assert fit.df_resid == n - 9 - 1 - sum(len(np.unique(codes)) - 1 for codes in keys.values())
    assert_allclose(fit.rss, residual @ residual, rtol=1e-12)
