"""Data of many blocks: indexed factors, threads and forks."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_same_fit, make_panel

import paribus as pb
from paribus.design.matrix import design
from paribus.design.sample import passes


@pytest.fixture(scope="module")
def large():
    return make_panel(units=25_000, periods=9, keep=0.95).with_columns(
        pl.when(pl.col("z") < 2).then("x"), pl.col("firm") % 900, town=pl.format("town {}", pl.col("id") % 12)
    )


def test_many_blocks_equal_one_dense_computation(large):
    fit = pb.regress(
        "y ~ x + z + town", pl.concat(large.iter_slices(70_001), rechunk=False), weights="w", cluster="firm"
    )
    data = large.drop_nulls()
    y, w = data["y"].to_numpy(), data["w"].to_numpy()
    towns = [(data["town"] == term[5:-1]).to_numpy() for term in fit.terms[3:]]
    x = np.column_stack([y**0, data["x"], data["z"], *towns])
    bread = np.linalg.inv(x.T * w @ x)
    coef = bread @ (x.T @ (w * y))
    scores = np.array([np.bincount(data["firm"], column) for column in x.T * w * (y - x @ coef)])
    (n, k), g = x.shape, data["firm"].n_unique()
    assert_allclose(np.asarray(fit.coef), coef, rtol=1e-8)
    assert_allclose(fit.vcov, bread @ scores @ scores.T @ bread * g / (g - 1) * (n - 1) / (n - k), rtol=1e-6)
    assert_allclose(fit.augment()["residual"].drop_nulls(), y - x @ coef, atol=1e-8)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + factor(firm) + factor(t)",
        "y ~ 0 + factor(t) + x",
        "y ~ factor(t) * x + z",
        "y ~ g * factor(t) + I(t > 2) + I(x + 1e6)",
        "y ~ factor(id) + factor(id // 5) + ordered(t)",
    ],
)
@pytest.mark.parametrize("options", [{}, {"weights": "w", "counts": "c"}, {"cluster": ["id", "firm"]}])
def test_indexed_factors_equal_written_out_dummies(formula, options, monkeypatch):
    data = make_panel(units=40, periods=30)
    expected_fit = pb.regress(formula, data, **options)
    monkeypatch.setattr(design, "_SPARSE_VALUES", 0)
    monkeypatch.setattr(passes, "choose_block_size", lambda width: 500)
    fit = pb.regress(formula, data, **options)
    assert fit.solution.design.sparse_width and not expected_fit.solution.design.sparse_width
    assert (fit.terms, fit.omitted) == (expected_fit.terms, expected_fit.omitted)
    assert_same_fit(fit, expected_fit, rtol=1e-7)


@pytest.mark.parametrize(
    "formula, options",
    [
        ("y ~ scale(x) + z + town", {"weights": "w"}),
        ("y ~ x + z | id + firm + t", {"cluster": ["id", "firm"]}),
        ("y ~ x | town[t] + id", {"counts": "c"}),
    ],
)
def test_the_number_of_threads_changes_no_bit(formula, options, large, monkeypatch):
    fits = []
    for threads in "1", "2", "5":
        monkeypatch.setenv("PARIBUS_THREADS", threads)
        fits.append(pb.regress(formula, large, **options))
    for fit in fits[1:]:
        assert (dict(fit.coef), fit.rss, fit.tss) == (dict(fits[0].coef), fits[0].rss, fits[0].tss)
        assert_array_equal(fit.vcov, fits[0].vcov)


def test_fits_can_run_side_by_side(large):
    def slope(_):
        return pb.regress("y ~ x | id + t", large).coef["x"]

    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(slope, range(3))) == {slope(0)}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_fit(large):
    columns = {name: large[name].to_numpy() for name in ("y", "z", "id", "t")}

    def slope():
        return pb.regress("y ~ z | id + t", columns, cluster="id").coef["z"]

    expected, context = slope(), multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(slope()))
    child.start()
    try:
        assert receiver.poll(30) and receiver.recv() == expected
    finally:
        child.kill()
        child.join()
