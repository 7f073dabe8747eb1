"""Files of several blocks, in which a type change or an invalid line occurs after the first block."""

import gzip
import pickle

import numpy as np
import polars as pl
import pyarrow.parquet
import pytest
from polars.testing import assert_frame_equal

from paribus.data.readers import columnar, delimited, read, scan, untyped
from paribus.data.readers.metadata import iter_frames
from paribus.errors import DataError

ROW_COUNT = 50_000
rng = np.random.default_rng(0)
TABLE = pl.DataFrame(
    {
        "y": rng.normal(size=ROW_COUNT).round(6),
        "x": rng.normal(size=ROW_COUNT).round(6),
        "pay": rng.integers(500, 90_000, ROW_COUNT),
        "g": rng.choice(["North", "St. Paul"], ROW_COUNT),
    }
).with_columns(x=pl.when(pl.int_range(ROW_COUNT) % 50 != 7).then("x"))
PLAIN = TABLE.write_csv()
GERMAN = TABLE.write_csv(separator=";", decimal_comma=True)
LATE_ROW = 40_000


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1)
    monkeypatch.setattr(untyped, "PIECE_ROWS", 10_000)
    monkeypatch.setattr(columnar, "PIECE_ROWS", 10_000)


def insert_line(line, text=PLAIN):
    lines = text.splitlines()
    return "\n".join([*lines[: LATE_ROW + 1], line, *lines[LATE_ROW + 1 :], ""])


def load_and_compare_pieces(path):
    """Return the result of `load`, after checking that the pickled pieces read the same rows."""
    files = scan(path)
    loaded, metadata = files.load(files.names)
    pieces, piece_metadata = files.split_pieces(files.names)
    frames = [frame for piece in pieces for frame in iter_frames(pickle.loads(pickle.dumps(piece)))]
    assert max(map(len, frames)) < ROW_COUNT
    assert_frame_equal(pl.concat(frames), loaded, check_exact=True)
    assert (metadata.notes, set(metadata.ambiguous)) == (piece_metadata.notes, set(piece_metadata.ambiguous))
    return loaded, metadata


FORMS = {
    "plain": PLAIN,
    "windows lines": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "r": TABLE.write_csv(quote_style="non_numeric", null_value="NA"),
    "nan": TABLE.write_csv(null_value="NaN"),
    "stata": TABLE.write_csv(null_value="."),
    "german": GERMAN,
    "gzip": gzip.compress(f"Pay\n\n{PLAIN}".encode(), 1),
    "utf-16": f"Löhne\n\n{PLAIN}".encode("utf-16"),
    "old mac": PLAIN.replace("\n", "\r"),
    "title and footnote": f'Pay in 5" steps\n\n{PLAIN}\nSource: a survey\n',
    "blank lines below": PLAIN + "\n\n,,,\n",
    "blank line inside": insert_line(""),
    "total": PLAIN + ",".join(f"{v:.3f}" for v in TABLE.drop("g").sum().row(0)) + ",Total\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_load_and_pieces_equal_the_table(form, write_file):
    assert_frame_equal(load_and_compare_pieces(write_file(FORMS[form]))[0], TABLE, check_exact=True)


@pytest.mark.parametrize(
    "content, row",
    [
        (insert_line("1,2,236.5,North"), (1, 2, 236.5, "North")),
        (insert_line("1,2,007,North"), (1, 2, "007", "North")),
        (insert_line("1 ,n/a,3,North"), (1, None, 3, "North")),
        (insert_line('1,2,3,5" pipe\n1,2,3,2" nail'), (1, 2, 3, '5" pipe')),
        (insert_line('1,2,3,"two\nlines"'), (1, 2, 3, "two\nlines")),
        (insert_line("1,2,3,Süd"), (1, 2, 3, "Süd")),
        (insert_line("1,2,3,Süd").encode("cp1252"), (1, 2, 3, "Süd")),
        (insert_line("1,2,3,東京\n" * 3 + "1,2,3,東京").encode("utf-16"), (1, 2, 3, "東京")),
        (insert_line("1.234;2,5;3;North", GERMAN), (1234, 2.5, 3, "North")),
    ],
    ids=["fraction", "code", "padding", "stray quotes", "line break", "utf-8", "cp1252", "utf-16", "thousands"],
)
def test_late_irregular_row_is_parsed(content, row, write_file):
    frame, metadata = load_and_compare_pieces(write_file(content))
    assert frame.row(LATE_ROW) == row and not metadata.ambiguous
    assert frame["y"].tail(ROW_COUNT - LATE_ROW).equals(TABLE["y"][LATE_ROW:])


def test_a_late_word_leaves_every_number_as_it_was_written(write_file):
    frame, metadata = load_and_compare_pieces(
        write_file(insert_line("about 5,2,3,North").replace("\n", "\n0.50,2,3,North\n", 1))
    )
    assert frame["y"][0] == "0.50"
    assert f"'about 5' on line {LATE_ROW + 3} " in metadata.ambiguous["y"].message


def test_a_late_quoted_na_stays_a_code(write_file):
    codes = TABLE.with_columns(g=pl.lit("US")).write_csv(quote_style="non_numeric")
    frame, _ = load_and_compare_pieces(write_file(insert_line('1,2,3,"NA"\n1,2,3,NA', codes)))
    assert frame["g"][LATE_ROW : LATE_ROW + 2].to_list() == ["NA", None]


@pytest.mark.parametrize("line", ["1,2,3,Washington, DC", "1,2,3"])
def test_ragged_line_is_rejected_when_selected_columns_are_intact(line, write_file):
    with pytest.raises(DataError, match=f"Line {LATE_ROW + 2} "):
        scan(write_file(insert_line(line))).load(["y"])


def test_a_second_encoding_is_refused(write_file):
    with pytest.raises(DataError, match=r"S\\xfcd.*encoding="):
        read(write_file(insert_line("1,2,3,Süd").encode("cp1252").replace(b"North", "Côte".encode(), 1)))


@pytest.mark.parametrize("group", [3_000, ROW_COUNT])
def test_parquet_pieces_equal_the_table(group, tmp_path):
    pyarrow.parquet.write_table(TABLE.to_arrow(), tmp_path / "data.parquet", row_group_size=group)
    assert_frame_equal(load_and_compare_pieces(tmp_path / "data.parquet")[0], TABLE)


def test_arrow_pieces_equal_the_table(tmp_path):
    TABLE.write_ipc(tmp_path / "data.arrow")
    assert_frame_equal(load_and_compare_pieces(tmp_path / "data.arrow")[0], TABLE)


@pytest.mark.parametrize("name", ["data.csv", "data.parquet"])
@pytest.mark.parametrize("change", ["shorten", "delete"])
def test_a_file_that_changes_after_opening_is_refused(name, change, tmp_path):
    path = tmp_path / name
    write = getattr(pl.DataFrame, f"write_{path.suffix[1:]}")
    write(TABLE, path)
    files = scan(path)
    pieces, _ = files.split_pieces(["y"])
    if change == "delete":
        path.unlink()
    else:
        write(TABLE.head(100), path)
    for operation in files.check_unchanged, lambda: files.load(["y"]), lambda: list(iter_frames(pieces[0])):
        with pytest.raises(DataError, match="has changed"):
            operation()
