"""Workbooks, and the formats that store their columns' types."""

import io
from datetime import date, datetime

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest
from polars.testing import assert_frame_equal

from paribus.data.readers import labelled, read, scan
from paribus.data.readers.metadata import iter_frames
from paribus.errors import DataError

DAYS = [date(1959, 12, 31), date(2024, 2, 29), None, date(2000, 1, 1)]
TIMESTAMPS = [datetime(2024, 2, 29, 10, 30, 15), None, datetime(1999, 1, 1), datetime(2001, 1, 1, 23, 59)]
TOWNS = ["Zürich", "Besançon", None, "Århus"]
LABELS = {1: "Süd", 2: "Other", 3: "Other"}


def build_survey():
    return pd.DataFrame({"y": [0.1, np.nan, 1e-12, 4], "region": [2, 1, 3, 7], "town": [t or "" for t in TOWNS]})


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def check_survey(path):
    files = scan(path)
    frame, metadata = files.load(files.names)
    assert frame.select("y", "region", "town").rows() == list(zip([0.1, None, 1e-12, 4], [2, 1, 3, 7], TOWNS))
    assert frame["day"].to_list() == DAYS and frame["moment"].to_list() == TIMESTAMPS
    assert metadata.value_labels == {"region": {1: "Süd", 2: "Other", 3: "Other (2)"}}
    region = read(path, labels=["region"])["region"]
    assert region.dtype == pl.Enum(["Süd", "Other", "Other (2)", "7"])
    assert region.to_list() == ["Other", "Süd", "Other (2)", "7"]
    assert_frame_equal(read(io.BytesIO(path.read_bytes())), frame)


@pytest.mark.parametrize("version", [114, 117, 118, 119])
def test_stata_from_pandas(version, tmp_path):
    data = build_survey().assign(day=pd.to_datetime(DAYS), moment=pd.to_datetime(TIMESTAMPS))
    dates = {"day": "td", "moment": "tc"}
    path = tmp_path / "data.dta"
    data.to_stata(path, write_index=False, version=version, convert_dates=dates, value_labels={"region": LABELS})
    check_survey(path)


@pytest.mark.parametrize("name, options", [("a.dta", {}), ("a.sav", {}), ("a.zsav", {"compress": True})])
def test_stata_and_spss_from_pyreadstat(name, options, tmp_path):
    data = build_survey().assign(day=DAYS, moment=pd.to_datetime(TIMESTAMPS))
    write = pyreadstat.write_dta if name.endswith("dta") else pyreadstat.write_sav
    write(data, tmp_path / name, variable_value_labels={"region": LABELS}, **options)
    check_survey(tmp_path / name)


def test_stata_missing_codes_are_missing_and_name_no_level(tmp_path):
    pyreadstat.write_dta(
        pd.DataFrame({"x": [1, "a", 2, "b"]}),
        tmp_path / "data.dta",
        missing_user_values={"x": ["a", "b"]},
        variable_value_labels={"x": {1: "Yes", 2: "No", "a": "Refused"}},
    )
    frame, metadata = scan(tmp_path / "data.dta").load(["x"])
    assert frame["x"].to_list() == [1, None, 2, None]
    assert metadata.value_labels == {"x": {1: "Yes", 2: "No"}}


def test_spss_declared_missing_codes_are_missing(tmp_path):
    data = pd.DataFrame({"x": [1, 97, 99, -1], "g": ["a", "X", "b", "a"]})
    missing_ranges = {"x": [{"lo": 97, "hi": 99}, -1], "g": ["X"]}
    pyreadstat.write_sav(data, tmp_path / "data.sav", missing_ranges=missing_ranges)
    assert read(tmp_path / "data.sav").rows() == [(1, "a"), (None, None), (None, "b"), (None, "a")]


def test_stata_periods_stay_counts(tmp_path):
    data = pd.DataFrame({name: pd.to_datetime(["1961-04-01"]) for name in ["year", "quarter"]})
    data.to_stata(tmp_path / "data.dta", write_index=False, convert_dates={"year": "ty", "quarter": "tq"})
    frame, metadata = scan(tmp_path / "data.dta").load(["year", "quarter"])
    assert frame.rows() == [(1961, 5)] and "quarters since 1960" in metadata.notes[0]


@pytest.mark.parametrize("format", ["dta", "sav", "xport"])
def test_labelled_pieces_equal_load(format, tmp_path, monkeypatch):
    monkeypatch.setattr(labelled, "_PIECE_ROWS", 500)
    data = pd.DataFrame({"y": np.arange(1200) / 4, "late": [np.nan] * 1100 + [1.5] * 100})
    getattr(pyreadstat, f"write_{format}")(data, tmp_path / "data")
    files = scan(tmp_path / "data")
    frames = [frame for piece in files.split_pieces(["late", "y"])[0] for frame in iter_frames(piece)]
    assert list(map(len, frames)) == [500, 500, 200]
    assert_frame_equal(pl.concat(frames), files.load(["late", "y"])[0])
    assert_frame_equal(pl.concat(frames), pl.from_pandas(data[["late", "y"]]))


WRITERS = {
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "parquet": pd.DataFrame.to_parquet,
    "arrow": pd.DataFrame.to_feather,
    "xlsx": pd.DataFrame.to_excel,
}


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("share", [0.001, 0.6])
def test_a_truncated_file_is_refused(suffix, share, tmp_path):
    path = tmp_path / f"data.{suffix}"
    WRITERS[suffix](pd.DataFrame({"y": np.arange(500) / 7}), path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(DataError, match="copy it again"):
        read(path)


def test_a_sheet_keeps_every_digit_and_skips_what_is_not_data(tmp_path):
    rows = [(1.234567890123e-10, 3, "Süd", DAYS[1], True), (1.234, None, "007", DAYS[3], False)]
    sheet_rows = [["Pay by region"], [], ["y", "n", "g", "day", "ok"], rows[0], [], rows[1], [], ["Source: a survey"]]
    files = scan(write_workbook(tmp_path / "data.xlsx", data=sheet_rows))
    frame, metadata = files.load(files.names)
    assert frame.rows() == rows and len(metadata.notes) == 3
    assert_frame_equal(pl.concat(f for piece in files.split_pieces(files.names)[0] for f in iter_frames(piece)), frame)


def test_text_late_in_a_sheet_is_not_dropped(tmp_path):
    path = write_workbook(
        tmp_path / "data.xlsx", data=[["y", "x"], *([i, i] for i in range(1100)), [1, "about 5"], [2, 3]]
    )
    assert "'about 5' on row 1102" in scan(path).load(["x"])[1].ambiguous["x"].message


def test_summaries_below_a_sheet_are_skipped(tmp_path):
    rows = [["g", "y"], ["a", 1], ["b", 2], ["c", 6], ["Total", 9], ["Mean", 3], ["Max", 6]]
    assert read(write_workbook(tmp_path / "data.xlsx", data=rows))["y"].to_list() == [1, 2, 6]


def test_choosing_a_sheet(tmp_path):
    path = write_workbook(tmp_path / "data.xlsx", Cover=[["Read me"]], A=[["y", "x"], [1, 2]], B=[["y", "x"], [3, 4]])
    frame, metadata = scan(path).load(["y"])
    assert frame.item() == 1 and "sheet 'A'" in metadata.notes[0]
    assert read(path, sheet="b").rows() == read(path, sheet=3).rows() == [(3, 4)]
    with pytest.raises(DataError, match="no sheet 'C'"):
        read(path, sheet="C")


def test_an_empty_sheet_is_refused(tmp_path):
    with pytest.raises(DataError, match="no data"):
        read(write_workbook(tmp_path / "data.xlsx", data=[]))


def test_partition_directories_become_columns(tmp_path):
    table = pl.DataFrame({"y": [1.5, 2.5, 3.5], "year": [2020, 2020, 2021]})
    table.to_pandas().to_parquet(tmp_path / "panel", partition_cols=["year"], index=False)
    assert_frame_equal(read(tmp_path / "panel"), table)


def test_overrides_apply_to_stored_types(tmp_path):
    pl.DataFrame({"y": [1.0, -99.0], "zip": [10115.0, 80331.0], "x": ["0,5", "1"]}).write_parquet(tmp_path / "a.pq")
    frame = read(tmp_path / "a.pq", missing=-99, types={"zip": "text", "x": "number"})
    assert frame.rows() == [(1.0, "10115", 0.5), (None, "80331", 1.0)]
