import polars as pl
import pytest
from polars.testing import assert_frame_equal

from paribus.data.output import write_atomically, write_frames
from paribus.data.readers import read
from paribus.errors import DataError

TABLE = pl.DataFrame({"y": [0.1, None, 1e-20], "g": ["Süd", 'a,"b"', None]})


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
def test_written_frames_read_back_as_one(suffix, tmp_path):
    write_frames([TABLE[:1], TABLE[1:]], tmp_path / f"out{suffix}")
    assert_frame_equal(read(tmp_path / f"out{suffix}"), TABLE, check_exact=True)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_failure_preserves_existing_file(name, write_file, tmp_path):
    def iter_frames():
        yield TABLE
        raise KeyboardInterrupt

    path = write_file("old", name)
    with pytest.raises(KeyboardInterrupt):
        write_frames(iter_frames(), path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_replacement_is_atomic(write_file):
    path = write_file("old")
    path.chmod(0o600)
    mode = path.stat().st_mode
    with write_atomically(path) as temporary:
        temporary.write_text("new")
        assert path.read_text() == "old" and temporary.suffix == ".csv"
    assert path.read_text() == "new" and path.stat().st_mode == mode


def test_the_input_is_never_replaced_even_through_a_link(write_file, tmp_path):
    path, link = write_file("y\n1\n"), tmp_path / "link.csv"
    link.symlink_to(path)
    with pytest.raises(DataError, match="is the input"):
        write_frames([TABLE], link, inputs=[path])
    assert path.read_text() == "y\n1\n"


@pytest.mark.parametrize(
    "name, expected_text",
    [("absent/out.csv", "no directory"), ("directory.csv", "is a directory"), ("out.txt", "output format")],
)
def test_a_bad_target_is_refused(name, expected_text, tmp_path):
    (tmp_path / "directory.csv").mkdir()
    with pytest.raises(DataError, match=expected_text):
        write_frames([TABLE], tmp_path / name)
