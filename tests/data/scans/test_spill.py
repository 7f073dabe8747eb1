"""A streamed CSV file is parsed once, into a temporary file."""

import gc
import gzip
import pickle
import tempfile

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import paribus as pb
from paribus.data.readers import delimited, spill, untyped
from paribus.data.readers.metadata import iter_frames

ROW_COUNT = 40_000


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch, streaming):
    monkeypatch.setattr("paribus.postestimation.prediction.augment.READ_ONCE_BYTES", 2**29)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1)
    monkeypatch.setattr(untyped, "PIECE_ROWS", 10_000)


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    values = {name: rng.normal(size=ROW_COUNT).round(6) for name in ("y", "x")}
    return pl.DataFrame(values | {"g": rng.choice(["a", "b", "c"], ROW_COUNT), "id": rng.integers(99, size=ROW_COUNT)})


@pytest.fixture
def path(frame, tmp_path):
    frame.write_csv(tmp_path / "data.csv")
    return tmp_path / "data.csv"


def test_each_row_is_parsed_once(frame, path, monkeypatch):
    monkeypatch.setattr(delimited.DelimitedTable, "read_spans", lambda *_: pytest.fail("The text was parsed again."))
    actual, expected = (pb.regress("y ~ x + g | id", data, cluster="id") for data in (path, frame))
    assert not actual.solution.sample.in_memory
    assert actual.se["x"] == pytest.approx(expected.se["x"], rel=1e-10)
    assert_frame_equal(actual.augment(), expected.augment())


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize(
    ("early", "late"),
    [
        ("1", "1.5"),
        ("1", "007"),
        ("0.5", "text"),
        (None, "3"),
        ("01/02/2020", "01/25/2020"),
        ("2020-01-01", "2020-01-01 10:00:00"),
        ("US", "NA"),
    ],
)
def test_type_determined_by_a_later_block(frame, tmp_path, early, late, is_compressed):
    column = pl.Series([early] * (ROW_COUNT - 500) + [late] * 500, dtype=pl.String)
    content = frame.with_columns(z=column).write_csv().encode()
    path = tmp_path / ("data.csv.gz" if is_compressed else "data.csv")
    path.write_bytes(gzip.compress(content, 1) if is_compressed else content)
    files = pb.scan(path)
    pieces, _ = files.split_pieces(files.names, spill=True)
    actual = pl.concat(frame for piece in pieces for frame in iter_frames(piece))
    assert_frame_equal(actual, files.load(files.names)[0], check_exact=True)


def test_spill_file_is_closed_with_the_fit_and_not_pickled(path, monkeypatch):
    opened, open_file = [], tempfile.TemporaryFile
    monkeypatch.setattr(spill.tempfile, "TemporaryFile", lambda **kwargs: opened.append(open_file()) or opened[-1])
    fit = pb.regress("y ~ x", path)
    expected, pickled = fit.augment(), pickle.dumps(fit)
    assert [file.closed for file in opened] == [False]
    del fit
    gc.collect()
    assert opened[0].closed
    assert_frame_equal(pickle.loads(pickled).augment(), expected, check_exact=True)


def test_fit_needs_no_temporary_directory(frame, path, monkeypatch):
    expected = pb.regress("y ~ x", frame).coef["x"]
    monkeypatch.setattr(tempfile, "tempdir", str(path.parent / "absent"))
    assert pb.regress("y ~ x", path).coef["x"] == pytest.approx(expected, rel=1e-10)
