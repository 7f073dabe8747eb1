"""Subtotals, status flags, label rows and second tables."""

import pytest
import xlsxwriter

from paribus import DataError, read
from paribus.data.readers.reader import scan


@pytest.fixture(params=["csv", "xlsx"])
def write_table(request, write_file, tmp_path):
    def write_lines(*lines):
        if request.param == "csv":
            return write_file("\n".join(lines) + "\n")
        with xlsxwriter.Workbook(path := tmp_path / "data.xlsx", {"strings_to_numbers": True}) as book:
            sheet = book.add_worksheet()
            for index, line in enumerate(lines):
                sheet.write_row(index, 0, line.split(","))
        return path

    return write_lines


@pytest.mark.parametrize(
    "rows",
    [["a,1,3", "b,2,4", "North total,3,7", "c,5,1", "d,6,3"], ["Total,14,11", "a,1,3", "b,2,4", "c,5,1", "d,6,3"]],
)
def test_subtotals_are_refused_unless_declared_as_data(write_table, rows):
    path = write_table("g,x,y", *rows)
    with pytest.raises(DataError, match="total or subtotal"):
        scan(path).load(["y"])
    assert len(read(path, types={"g": "text"})) == 5


def test_unlabelled_subtotals_are_refused_unless_declared_as_data(write_table):
    path = write_table(
        "g,h,x,y", "a,p,120,3.5", "b,p,215,4.25", ",,335,7.75", "c,q,50,1", "d,q,61,3", ",,111,4", "e,r,1,2"
    )
    with pytest.raises(DataError, match=r"Data row 3 .* is a subtotal"):
        scan(path).load(["y"])
    assert len(read(path, types={"g": "text"})) == 7


@pytest.mark.parametrize("rows", [["a,1,2", "b,2,2", ",3,4"], ["a,120,3.5", "b,215,4.25", ",335,9"]])
def test_blank_label_with_coincidental_sums_is_data(write_table, rows):
    assert len(read(write_table("g,x,y", *rows, "c,5,1", "d,7,7"))) == 5


def test_company_named_total_is_data(write_table):
    assert len(read(write_table("g,x,y", "BP,1,3", "Eni,2,4", "Total,3,9", "Shell,5,1"))) == 4


def test_label_row_becomes_variable_labels(write_table):
    frame, metadata = scan(write_table("a,b", "Age,Score", "20,1", "30,5", "40,2")).load(["a"])
    assert frame["a"].to_list() == [20, 30, 40]
    assert metadata.variable_labels == {"a": "Age", "b": "Score"}
    assert "as variable labels" in metadata.notes[0]


def test_placeholders_in_the_first_row_are_not_labels(write_table):
    assert len(scan(write_table("a,b", "unknown,unknown", "20,1", "30,5", "40,2")).load(["a"])[0]) == 4


def test_flagged_numbers_are_ambiguous(write_table):
    path = write_table("x,y", "125 b,1", "3 e,5", "40*,2")
    assert "'125 b'" in scan(path).load(["x"])[1].ambiguous["x"].message
    assert read(path, types={"x": "number"})["x"].to_list() == [125, 3, 40]
    assert read(path, types={"x": "text"})["x"].to_list() == ["125 b", "3 e", "40*"]


@pytest.mark.parametrize("row_count", [3, 150])
def test_second_table_is_refused(write_table, row_count):
    rows = [f"{index},{index % 7}" for index in range(row_count)]
    with pytest.raises(DataError, match="second table"):
        read(write_table("x,y", *rows, "", "Yearly", "u,v", *rows))


def test_r_row_names_with_space_separator(write_file):
    assert read(write_file('"u" "v"\n"a" 1 2\n"b" 3 5\n')).rows() == [("a", 1, 2), ("b", 3, 5)]
