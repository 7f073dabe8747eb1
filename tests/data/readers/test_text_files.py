import csv
import gzip
import io
import subprocess
import sys
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from paribus.data.readers import AmbiguousColumnWarning, read, scan
from paribus.errors import DataError

pytestmark = pytest.mark.filterwarnings("error::paribus.data.readers.AmbiguousColumnWarning")

rng = np.random.default_rng(0)
CLEAN = pl.DataFrame(
    {
        "y": rng.normal(size=30).round(3),
        "x": [None if i == 4 else value for i, value in enumerate((3000 * rng.normal(size=30)).round(2))],
        "pay": rng.integers(500, 90_000, 30),
        "region": ["Côte Ouest", "Nord", "Süd, Ost"] * 10,
    }
)
SUMS, MEANS = (",".join(f"{v:.3f}" for v in row.row(0)[:3]) for row in (CLEAN.sum(), CLEAN.mean()))


def format_csv(sep=",", decimal=".", thousands="", missing="", pad="", **dialect):
    def format_cell(value):
        if isinstance(value, int | float):
            return pad + f"{value:,}".translate({ord(","): thousands, ord("."): decimal}) + pad
        return missing if value is None else value

    text = io.StringIO()
    csv.writer(text, delimiter=sep, **dialect).writerows(
        [CLEAN.columns, *(map(format_cell, row) for row in CLEAN.rows())]
    )
    return text.getvalue()


def read_column(*cells, sep=",", **options):
    """Return the values of column x of a small file, and the metadata."""
    text = f"row{sep}x\n" + "".join(f"r{i}{sep}{cell}\n" for i, cell in enumerate(cells))
    frame, metadata = scan(io.BytesIO(text.encode()), **options).load(["x"])
    return frame["x"].to_list(), metadata


FORMS = {
    "byte-order mark": format_csv().encode("utf-8-sig"),
    "windows": format_csv().encode("cp1252"),
    "unicode text": format_csv(sep="\t").encode("utf-16"),
    "old mac": format_csv(lineterminator="\r"),
    "no final newline": format_csv().rstrip(),
    "gzip": gzip.compress(format_csv().encode()),
    "german": format_csv(sep=";", decimal=",", thousands=".").encode("cp1252"),
    "french": format_csv(sep=";", decimal=",", thousands="\u202f"),
    "swiss": format_csv(sep=";", thousands="'"),
    "american": format_csv(thousands=","),
    "pipes": format_csv(sep="|"),
    "sep line": "sep=;\r\n" + format_csv(sep=";", decimal=","),
    "all quoted": format_csv(quoting=csv.QUOTE_ALL),
    "padded": format_csv(pad=" "),
    "separator at line ends": format_csv().replace("\r\n", ",\n"),
    "title": "Pay, by region\r\n\r\n" + format_csv(),
    "padded title": "Bericht, Stand 2024;;;\r\n;;;\r\n" + format_csv(sep=";", decimal=","),
    "comments": "# made by a, b, c, d\n" + format_csv(),
    "blank lines": format_csv(lineterminator="\n\n"),
    "footnote": format_csv() + "\r\nSource: a survey\r\n",
    "total": format_csv() + f"{SUMS},Total\n",
    "unlabelled total": format_csv() + f"{SUMS},\n",
    "total and mean": format_csv() + f"{SUMS},Total\n{MEANS},Mean\n",
    "mean": format_csv() + f"{MEANS},Average\n",
    "non-breaking space": format_csv().replace("Côte Ouest", "Côte\xa0Ouest", 1),
    "decomposed accent": format_csv().replace("ô", "o\u0302", 1),
    **{f"missing as {marker}": format_csv(missing=marker) for marker in ["NA", "#N/A", "NaN", "null", ".", ".b"]},
}


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_file_equals_the_clean_table(form, write_file):
    assert_frame_equal(read(write_file(FORMS[form])), CLEAN, check_exact=True)


def test_skipped_lines_are_reported(write_file):
    _, metadata = scan(write_file(f"Pay\n\n{format_csv()}{SUMS},Total\n\nSource: a survey\n")).load(["y"])
    notes = " ".join(metadata.notes)
    assert "line 1 " in notes and "line 34 " in notes and "'Source: a survey'" in notes


@pytest.mark.parametrize(
    "text", ["g,y\na,1\nb,2\nTotal,7\n", "x,y\n1,1\n2,2\n3,3\n", "rating,y\nAverage,1\nGood,3\nAverage,2\n"]
)
def test_a_last_row_of_data_is_kept(text, write_file):
    assert len(read(write_file(text))) == 3


@pytest.mark.parametrize(
    "cells, values",
    [
        (["007", "12"], ["007", "12"]),
        (["1234567890123456789", "1"], ["1234567890123456789", "1"]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["−1.5", "1e3"], [-1.5, 1000.0]),
        (["TRUE", "false", ""], [True, False, None]),
        (["North", "NA", "None"], ["North", None, "None"]),
        (["2024-01-31", "2024-02-01"], [date(2024, 1, 31), date(2024, 2, 1)]),
        (["31/01/2024", "01/02/2024"], [date(2024, 1, 31), date(2024, 2, 1)]),
        (["1/31/2024", "2/1/2024"], [date(2024, 1, 31), date(2024, 2, 1)]),
        (["31jan2024", "1 February 2024"], [date(2024, 1, 31), date(2024, 2, 1)]),
        (["2024-01-31T10:30:00+02:00"], [datetime(2024, 1, 31, 8, 30)]),
    ],
)
def test_types(cells, values):
    actual, metadata = read_column(*cells)
    assert actual == values and type(actual[0]) is type(values[0]) and not metadata.ambiguous


@pytest.mark.parametrize(
    "cells, sep, expected_text, options, values",
    [
        (["1.234", "2.345"], ";", "decimal=','", {"decimal": ","}, [1234, 2345]),
        (["1,234", "2,345"], "\t", "decimal=','", {"decimal": ","}, [1.234, 2.345]),
        (["01/02/2024"], ",", "{'x': 'dmy'}", {"types": {"x": "mdy"}}, [date(2024, 1, 2)]),
        (["US", "NA", "EU"], ",", "missing='NA'", {"missing": ""}, ["US", "NA", "EU"]),
        (["1", "about 5", "3"], ",", "'about 5' on line 3", {"missing": "about 5"}, [1, None, 3]),
        (["..", "..", "..", "4"], ",", "'..' on line 2", {"missing": ".."}, [None, None, None, 4]),
        (["none"] * 5 + ["4", "5"], ",", "'none'", {"missing": "none"}, [None] * 5 + [4, 5]),
        (["$1.50", "($2)", "3-"], ",", "{'x': 'number'}", {"types": {"x": "number"}}, [1.5, -2, -3]),
        (["12%", "3.5 %"], ",", "{'x': 'number'}", {"types": {"x": "number"}}, [12, 3.5]),
        (["0,5", "0.5"], ";", "mixes decimal marks", {"types": {"x": str}}, ["0,5", "0.5"]),
    ],
)
def test_option_resolves_ambiguous_column(cells, sep, expected_text, options, values):
    actual, metadata = read_column(*cells, sep=sep)
    assert actual == cells and expected_text in metadata.ambiguous["x"].message
    actual, metadata = read_column(*cells, sep=sep, **options)
    assert actual == values and not metadata.ambiguous


def test_read_warns_of_an_ambiguous_column(write_file):
    with pytest.warns(AmbiguousColumnWarning, match="1.234"):
        assert read(write_file("y;x\n1;1.234\n"))["x"].to_list() == ["1.234"]


def test_decimal_mark_is_inferred_from_unselected_column(write_file):
    frame, _ = scan(write_file("y;x\n0,5;1.234\n1,5;2.345\n")).load(["x"])
    assert frame["x"].to_list() == [1234, 2345]


def test_quoted_na_is_a_label(write_file):
    assert read(write_file('"y","g"\n1,"NA"\n2,"US"\n3,NA\n'))["g"].to_list() == ["NA", "US", None]


def test_overrides(write_file):
    assert read_column("-99", "-99.0", "4.5", missing=-99)[0] == [None, None, 4.5]
    assert read_column("007", types={"x": "integer"})[0] == [7]
    assert read_column("20240131", "20240201", types={"x": "%Y%m%d"})[0] == [date(2024, 1, 31), date(2024, 2, 1)]
    assert read_column("20240131 1030", types={"x": "%Y%m%d %H%M"})[0] == [datetime(2024, 1, 31, 10, 30)]
    polish = write_file("a:b\n1:2\nŁódź:3\n".encode("cp1250"))
    assert read(polish, separator=":", skip=1, encoding="cp1250").to_dicts() == [{"1": "Łódź", "2": 3}]


def test_names(write_file):
    files = scan(write_file(" y ,x,x,*,^y$,,z\n1,2,3,4,5,6,7\n"))
    assert files.names == ("y", "x_1", "x_2", "*", "^y$", "column_6", "z")
    assert files.duplicate_names == {"x": ("x_1", "x_2")}
    assert files.load(["^y$", "*"])[0].rows() == [(5, 4)]
    with pytest.raises(DataError, match="Did you mean 'column_6'"):
        files.load(["colum_6"])


def test_stray_quotes_lose_no_rows(write_file):
    frame = read(write_file('y,note\n1,ok\n3,5" pipe\n2,"two\nlines"\n5,2" nail\n4,"\n6,ok\n7,"\n8,ok\n'))
    assert frame["y"].to_list() == [1, 3, 2, 5, 4, 6, 7, 8]
    assert frame["note"][:3].to_list() == ["ok", '5" pipe', "two\nlines"]


@pytest.mark.parametrize(
    "content, options, expected_text",
    [
        ("", {}, "is empty"),
        ("\n\n", {}, "has no data"),
        ("1,2\n3,4\n", {}, "no header"),
        ("a,1.5\nb,2.5\nc,3\n", {}, "no header"),
        ("Title\n\ny,g\n1,a\n2,Washington, DC\n3,b\n", {}, "Line 5 .* 3 fields"),
        ("y,x\n1,2\n3,4\n5", {}, "Line 4 .* truncated"),
        (gzip.compress(format_csv().encode())[:-20], {}, "truncated"),
        (bytes(range(256)), {}, "not in a format"),
        (format_csv().encode("cp1252"), {"encoding": "utf-8"}, "encoding="),
        ("y,x\n1,a\n", {"types": {"x": "number"}}, "'a' on line 2"),
        ("y,x\n1,2\n", {"types": {"x": "real"}}, "not a type"),
        ("y,x\n1,2\n", {"types": {"z": "text"}}, "no column 'z'"),
        ("y,x\n1,2\n", {"sheet": 1}, "not a workbook"),
        ("y,x\n1,2\n", {"labels": ["x"]}, "no value labels"),
        ("y,x\n1,2\n", {"separator": ";;"}, "one plain character"),
        ("y,x\n1,2\n", {"encoding": "martian"}, "no encoding"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause(content, options, expected_text, write_file):
    with pytest.raises(DataError, match=expected_text):
        read(write_file(content), **options)


def test_a_misspelt_path_gets_a_suggestion(write_file):
    with pytest.raises(DataError, match=r"Did you mean 'data\.csv'"):
        read(write_file("y\n1\n").with_name("dta.csv"))


def test_a_pattern_reads_files_in_order_with_one_type(write_file, tmp_path):
    write_file("y,x\n1,2\n", "part2.csv")
    write_file("x,y\n0.5,3\n", "part10.csv")
    assert read(tmp_path / "part*.csv").rows() == [(1, 2.0), (3, 0.5)]
    write_file("y,z\n1,2\n", "part11.csv")
    with pytest.raises(DataError, match=r"part11\.csv has other columns"):
        read(tmp_path / "part*.csv")


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text('ab,;" \n', max_size=8), min_size=1, max_size=8), st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_reads_back(notes, sep):
    rows = [(i + 0.5, f"k{note}k") for i, note in enumerate(notes)]
    text = io.StringIO()
    csv.writer(text, delimiter=sep).writerows([("y", "note"), *rows])
    assert read(io.BytesIO(text.getvalue().encode())).rows() == rows


def test_a_plain_file_imports_no_other_reader(write_file):
    code = "import sys, paribus; paribus.read(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, write_file("y,x\n1,2\n")], text=True).split()
    assert "polars" in loaded
    assert not {"chardet", "fastexcel", "pandas", "pyarrow", "pyreadstat"}.intersection(loaded)
