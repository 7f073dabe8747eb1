"""`where` skips Parquet row groups and partitions, and the result is that of the same rows in memory."""

import datetime
import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pyarrow import parquet

import paribus as pb
from paribus.data.sources import source

ROW_COUNT = 1200


@pytest.fixture(autouse=True, params=[0, 2**29], ids=["streamed", "loaded"])
def read_once_bytes(request, monkeypatch):
    monkeypatch.setattr("paribus.postestimation.prediction.augment.READ_ONCE_BYTES", 2**29)
    monkeypatch.setattr(source, "READ_ONCE_BYTES", request.param)


@pytest.fixture(scope="module")
def frame():
    rng, index = np.random.default_rng(0), np.arange(ROW_COUNT)
    return pl.DataFrame(
        {
            "y": rng.normal(size=ROW_COUNT),
            "x": np.where(index % 37, rng.normal(size=ROW_COUNT), np.nan),
            "g": rng.choice(list("abcdefgh"), ROW_COUNT),
            "t": index,
            "score": np.where(index // 100 == 3, np.nan, index / 10),
            "label": [f"s{i // 100:02}" for i in index],
            "day": pl.Series(index).cast(pl.Date),
            "year": 2000 + index // 400,
        }
    )


@pytest.fixture
def directory(frame, tmp_path):
    for (year,), partition in frame.group_by("year"):
        (tmp_path / f"year={year}").mkdir()
        partition.drop("year").write_parquet(tmp_path / f"year={year}/0.parquet", row_group_size=100)
    return tmp_path


def corrupt_row_group(path, group):
    metadata, content = parquet.read_metadata(path).row_group(group), bytearray(path.read_bytes())
    for chunk in map(metadata.column, range(metadata.num_columns)):
        start = chunk.dictionary_page_offset or chunk.data_page_offset
        content[start : start + chunk.total_compressed_size] = b"\xff" * chunk.total_compressed_size
    path.write_bytes(content)


def assert_same_fit(directory, frame, where):
    actual, expected = (pb.regress("y ~ x | g", data, where=where) for data in (directory, frame))
    assert (actual.n, actual.dropped) == (expected.n, expected.dropped)
    assert actual.coef["x"] == pytest.approx(expected.coef["x"], rel=1e-10)
    assert_frame_equal(actual.augment(), expected.augment())
    assert_frame_equal(pickle.loads(pickle.dumps(actual)).augment(), expected.augment())
    standard_errors = [fit.with_vcov(cluster="label").se["x"] for fit in (actual, expected)]
    assert standard_errors[0] == pytest.approx(standard_errors[1], rel=1e-9)


@pytest.mark.parametrize(
    "where",
    [
        "t >= 250",
        "250 < t <= 900 & abs(y) < 2",
        "t < 50 | t > 1000",
        "year == 2001",
        "YEAR in [2001, 2002] & y > -1",
        "label >= 's04'",
        "day > '1970-12-01'",
        pl.col("t").is_between(250, 900),
        (pl.col("year") > 2000) & (pl.col("y") > -1),
    ],
    ids=str,
)
def test_excluded_row_group_is_not_read(directory, frame, where):
    corrupt_row_group(directory / "year=2000/0.parquet", 1)
    actual, expected = (pb.regress("y ~ x | g", data, where=where) for data in (directory, frame))
    assert actual.dropped == expected.dropped
    assert_frame_equal(actual.augment(), expected.augment())


@pytest.mark.parametrize(
    "where",
    [
        "t < 150 | t > 1000",
        "t < 150.5 | missing(score)",
        "t < 150 | year == 2002",
        "score != 5 & year < 2002",
        "!(t > 250)",
        "year != 2001 & t > -1",
        pl.col("score").is_null() | (pl.col("t") > 1000),
        ~(pl.col("score") < 90),
        pl.col("day") < datetime.date(1971, 1, 1),
        (pl.col("t") > pl.col("t").median()) & (pl.col("year") < 2002),
    ],
    ids=str,
)
def test_result_equals_that_in_memory(directory, frame, where):
    assert_same_fit(directory, frame, where)


def test_every_row_group_excluded(directory):
    with pytest.raises(pb.DataError, match="None of the 1,200 rows"):
        pb.regress("y ~ x", directory, where="t < 0")


def test_lags_use_the_excluded_rows(directory, frame):
    actual, expected = (pb.regress("y ~ lag(x, time=t)", data, where="t >= 400") for data in (directory, frame))
    assert actual.dropped == expected.dropped
