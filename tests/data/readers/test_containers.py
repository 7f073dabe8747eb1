"""Compression, R files, table directories and declared categories."""

import zipfile
from compression import bz2, gzip, lzma, zstd
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
import rdata

import paribus as pb

DATA = pd.DataFrame({"y": [1.5, 2.5, 4.5], "x": [2.0, 3.0, 7.0]})


@pytest.mark.parametrize("codec", [bz2, gzip, lzma, zstd])
@pytest.mark.parametrize("writer", ["to_csv", "to_stata", "to_parquet", "to_feather", "to_excel"])
def test_compressed_file_matches_frame(tmp_path, codec, writer):
    getattr(DATA, writer)(path := tmp_path / "data.xlsx")
    (compressed := tmp_path / "data.z").write_bytes(codec.compress(path.read_bytes()))
    assert pb.read(compressed)["y"].to_list() == DATA.y.tolist()


@pytest.mark.parametrize("name", ["data.zip", "data"])
def test_zip_archive_is_read_if_it_holds_one_file(tmp_path, name):
    with zipfile.ZipFile(path := tmp_path / name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("wave/a.csv", DATA.to_csv(index=False))
        archive.writestr("__MACOSX/wave/._a.csv", b"\0")
    assert pb.read(path).to_dict(as_series=False) == DATA.to_dict("list")
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", "y\n1\n")
    with pytest.raises(pb.DataError, match=r"ZIP archive of 2 files.*b\.csv"):
        pb.read(path)


@pytest.mark.parametrize("writer", ["to_parquet", "to_feather"])
def test_category_order_is_kept(tmp_path, writer):
    data = pd.DataFrame({"dose": pd.Categorical(["hi", "lo", None], ["lo", "hi"]), "code": pd.Categorical([10, 2, 2])})
    getattr(data, writer)(path := tmp_path / "data")
    assert pb.read(path).dtypes == [pl.Enum(["lo", "hi"]), pl.Enum(["2", "10"])]


def test_r_frame_is_selected_by_name(tmp_path):
    data = DATA.assign(dose=pd.Categorical(["hi", "lo", None], ["lo", "hi"]), n=pd.array([1, None, 3], "Int32"))
    rdata.write_rda(path := tmp_path / "data.RData", {"first": DATA, "second": data})
    with pytest.raises(pb.DataError, match="'first', 'second'"):
        pb.read(path)
    actual = pb.read(path, sheet="second")
    assert actual.select("dose", "n").rows() == [("hi", 1), ("lo", None), (None, 3)]
    assert actual["dose"].dtype == pl.Enum(["lo", "hi"])


def test_r_dates_are_converted(tmp_path):
    objects = rdata.conversion.convert_python_to_r_data(pd.DataFrame({"day": [19723.0, float("nan")]}))
    factor = rdata.conversion.convert_python_to_r_object(pd.Categorical(["a"]))
    class_attribute = factor.attributes.value[1]
    class_attribute.value[0].value[0].value = b"Date"
    column = objects.object.value[0]
    column.attributes, column.info.attributes, column.info.object = class_attribute, True, True
    rdata.unparser.unparse_file(path := tmp_path / "data.rds", objects)
    assert pb.read(path)["day"].cast(pl.String).to_list() == ["2024-01-01", None]


def test_workspace_saved_by_r_gives_its_data_frame():
    actual = pb.read(Path(__file__).parent / "fixtures" / "workspace.RData")
    assert actual["y"].to_list() == [1.5, None, 4]
    assert actual["start"].dt.to_string("%F %R %Z").to_list() == ["2020-03-08 01:30 EST", "2020-03-08 03:30 EDT", None]
    assert actual["stay"].dt.total_hours().to_list() == [36, None, 6]
    assert actual["dose"].to_list() == ["high", None, "low"] and actual["dose"].dtype == pl.Enum(["low", "high"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [(DATA.to_json(orient="records"), "JSON"), (DATA.to_json(indent=2), "JSON"), (DATA.to_html(), "HTML")],
    ids=["records", "columns", "html"],
)
def test_markup_is_not_read_as_delimited_text(tmp_path, text, expected):
    (path := tmp_path / "export.xls").write_text(text, encoding="utf-8")
    with pytest.raises(pb.DataError, match=f"{expected}.* document, which paribus does not read"):
        pb.read(path)


def test_directory_skips_cycles_duplicates_and_temporary_files(tmp_path):
    for name in "a", "_temporary":
        (tmp_path / name).mkdir()
        DATA.to_parquet(tmp_path / name / "part.parquet")
    (tmp_path / "b").symlink_to(tmp_path / "a")
    (tmp_path / "a" / "cycle").symlink_to(tmp_path)
    assert len(pb.read(tmp_path)) == len(DATA)
    (tmp_path / "_delta_log").mkdir()
    for location in tmp_path, tmp_path / "*" / "*.parquet":
        with pytest.raises(pb.DataError, match="Delta format"):
            pb.read(location)
