"""A fit that returns to its data finds the same rows, or raises an error."""

import pickle

import duckdb
import numpy as np
import polars as pl
import pytest

import paribus as pb


@pytest.fixture
def frame():
    rng, index = np.random.default_rng(0), np.arange(2000)
    x, z, noise = rng.normal(size=(3, 2000))
    return pl.DataFrame({"id": index, "g": index // 50, "x": x + z, "z": z, "y": x + noise})


QUERIES = {
    "unique": lambda frame: frame.lazy().unique("id"),
    "group_by": lambda frame: frame.lazy().group_by("id").agg(pl.all().first()),
    "join": lambda frame: frame.lazy().drop("g").join(frame.lazy().select("id", "g"), on="id"),
    "duckdb": lambda frame: duckdb.connect().from_arrow(frame.to_arrow()).order("random()"),
}


@pytest.mark.parametrize("kind", QUERIES)
def test_unordered_query_matches_its_frame(frame, kind):
    query, expected = QUERIES[kind](frame), pb.regress("y ~ x", frame, cluster="g")
    fit = pb.regress("y ~ x", query)
    assert fit.with_vcov(cluster="g").se["x"] == pytest.approx(expected.se["x"])
    fitted = np.polyval(np.polyfit(frame["x"], frame["y"], 1), frame["x"].to_numpy())
    for output in fit.augment(), fit.predict(query):
        assert output.sort("id")["fitted"].to_numpy() == pytest.approx(fitted)


def test_streamed_unordered_query_carries_its_columns_or_is_refused(frame, monkeypatch):
    monkeypatch.setattr("paribus.data.sources.source.READ_ONCE_BYTES", 0)
    query, expected = QUERIES["unique"](frame), pb.regress("y ~ x", frame, cluster="g")
    fit = pb.regress("y ~ x", query)
    assert fit.with_vcov(cluster="g").se["x"] == pytest.approx(expected.se["x"])
    assert fit.predict(query).sort("id")["fitted"].to_numpy() == pytest.approx(expected.augment()["fitted"].to_numpy())
    with pytest.raises(pb.DataError, match="order"):
        fit.augment()


@pytest.mark.parametrize("wrap", [dict, pl.DataFrame])
def test_swap_within_an_instrument_is_detected(frame, wrap):
    arrays = {column.name: column.to_numpy().copy() for column in frame}
    fit = pb.regress("y ~ 1 | x ~ z", wrap(arrays))
    arrays["z"][[3, 4]] = arrays["z"][[4, 3]]
    with pytest.raises(pb.DataError, match="'z' was modified"):
        fit.with_vcov("hc1")


@pytest.mark.parametrize("scan", [pl.scan_parquet, duckdb.read_parquet])
def test_augment_keeps_the_file_behind_a_query(frame, scan, tmp_path):
    frame.write_parquet(path := tmp_path / "data.parquet")
    with pytest.raises(pb.DataError, match="is the input"):
        pb.regress("y ~ x", scan(str(tmp_path / "*.parquet"))).augment(path)
    assert pl.read_parquet(path).equals(frame)


def test_pickle_holds_only_the_columns_in_use(frame):
    fit = pb.regress("y ~ x", frame.with_columns(name=pl.lit("private text")))
    payload = pickle.dumps(fit)
    assert b"private text" not in payload
    assert pickle.loads(payload).augment().equals(fit.augment())
    with pytest.raises(pb.DataError, match=r"pickled.*'g'"):
        pickle.loads(payload).with_vcov(cluster="g")
