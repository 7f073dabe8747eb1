import threading

import polars as pl
import pytest
from pytest import approx
from reference import assert_identical_report

import paribus as pb
from paribus.data.readers.reader import Files
from paribus.data.sources.table import LocalStream
from paribus.design.sample import shared_passes


@pytest.fixture
def passes(monkeypatch, streaming):
    """A list that grows by one for each read of a stream."""
    calls, reduce = [], LocalStream.reduce
    monkeypatch.setattr(LocalStream, "reduce", lambda *args: calls.append(1) or reduce(*args))
    return calls


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("c(y, cost) ~ x + mvsw(z, g, scale(w)) | sw0(name, id + t)", {"cluster": "firm"}),
        ("y ~ sw(z, g) | id | x ~ cost", {"vcov": "hc1", "weights": "w"}),
        ("c ~ csw(x, z, g) | t", {"family": "poisson", "where": "x > -1"}),
        ("y ~ csw(x, z) | g", {"by": "t", "common_sample": True}),
        ("y ~ csw(x, z) | t", {"by": "g", "cluster": "id"}),
    ],
)
def test_a_scan_gives_the_fits_in_memory(jobs, directory, passes, formula, options):
    actual, expected = (pb.regress_many(formula, data, **options) for data in (f"{directory}/*.parquet", jobs))
    assert passes
    for pair in zip(actual, expected, strict=True):
        assert_identical_report(*pair)
    assert actual.test("m1.x = m2.x").statistic == approx(expected.test("m1.x = m2.x").statistic)


@pytest.mark.parametrize("options", [{}, {"family": "poisson"}, {"by": "g"}])
def test_more_models_take_no_more_passes(directory, passes, options):
    counts = []
    for formula in "c ~ x + w + cost + lat | t", "c ~ x + mvsw(w, cost, lat) | t":
        passes.clear()
        pb.regress_many(formula, f"{directory}/*.parquet", cluster="id", **options)
        counts.append(len(passes))
    assert counts[1] <= counts[0] + 2


def test_a_small_file_is_loaded_once(directory, monkeypatch):
    calls, load = [], Files.load
    monkeypatch.setattr(Files, "load", lambda *args: calls.append(1) or load(*args))
    assert len(pb.regress_many("c(y, z) ~ sw(x, g) | sw0(id)", directory / "all.csv", by="c")) == 24
    assert len(calls) == 1


def test_an_error_in_one_level_leaves_the_others(jobs, streaming, monkeypatch):
    monkeypatch.setattr(shared_passes, "_MAX_COROUTINES", 3)
    data = jobs.with_columns(w=pl.when(pl.col("t") == 2).then(-1.0).otherwise("w"))
    fits = pb.regress_many("y ~ sw(x, z)", data.lazy(), by="t", weights="w")
    assert [(item.level, "negative" in str(item.error)) for item in fits.failed] == [(2, True)] * 2
    assert_identical_report(fits[-1], pb.regress("y ~ z", data, where="t == 4", weights="w"))


def test_an_interrupt_ends_every_thread(jobs, streaming, monkeypatch):
    def interrupt(*_):
        started.update(set(threading.enumerate()) - before)
        raise KeyboardInterrupt

    before, started = set(threading.enumerate()), set()
    monkeypatch.setattr(LocalStream, "reduce", interrupt)
    with pytest.raises(KeyboardInterrupt):
        pb.regress_many("y ~ x | sw(id, t, g)", jobs.lazy())
    for thread in started:
        thread.join(10)
    assert len(started) == 3 and not any(thread.is_alive() for thread in started)
