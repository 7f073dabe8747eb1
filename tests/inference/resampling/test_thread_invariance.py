"""Resampling results do not depend on the thread count."""

import numpy as np

import paribus as pb


def test_permutations_on_a_weakly_connected_graph_do_not_depend_on_the_threads(monkeypatch):
    rng, row = np.random.default_rng(5), np.arange(40_000)
    data = {"y": rng.normal(size=len(row)), "x": rng.normal(size=len(row)), "id": row // 5, "firm": row % 1001}
    fit, draws = pb.regress("y ~ x | id + firm", data), []
    for threads in "1", "4":
        monkeypatch.setenv("PARIBUS_THREADS", threads)
        draws.append(fit.permutation_test("x", draws=200, seed=1).draws)
    assert draws[0].equals(draws[1])
