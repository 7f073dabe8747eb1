"""Documents align their tables and escape their text, both as text and as HTML."""

from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st

from paribus.formatting.document import BulletList, DefinitionList, Document, TextTable
from paribus.formatting.table import Row, TableLayout, make_numeric_cell
from paribus.messages import Argument, Message

NUMBERS = st.lists(st.floats(0.001, 99) | st.floats(-99, -0.001), min_size=1, max_size=6)


@given(NUMBERS, st.data())
def test_text_table_aligns_decimal_points(values, data):
    cells = [f"{value:.{data.draw(st.integers(1, 5))}f}" for value in values]
    _, _, *lines = TextTable(("term", "estimate"), [("x", cell) for cell in cells]).render_text().splitlines()
    assert [line.split() for line in lines] == [["x", cell] for cell in cells]
    assert len({line.index(".") for line in lines}) == 1


@given(NUMBERS)
def test_framed_table_aligns_decimal_points_despite_stars_and_parentheses(values):
    rows = [Row("x", [make_numeric_cell(v, 4, suffix="**")], [make_numeric_cell(v / 9, 4, "(", ")")]) for v in values]
    text = TableLayout(Row("", ["model"]), [rows], ["left", "center"], is_framed=True).render_text()
    lines = text.splitlines()[3:-1]
    assert len(lines) == 2 * len(values)
    assert len({line.index(".") for line in lines}) == 1


def test_wide_characters_take_two_columns():
    lines = TextTable(("a", "b"), [("東京", "1"), ("Oslo", "2")]).render_text().splitlines()
    assert lines[2:] == ["東京   1", "Oslo   2"]


def test_html_table_has_each_value_in_its_cell():
    rows = [["term", "estimate", "p"], ["x", "1.5", "<0.0001"], ["z", "-2", ""]]
    root = ElementTree.fromstring(TextTable(rows[0], rows[1:]).render_html())
    assert [[cell.text or "" for cell in row] for row in root.iter("tr")] == rows


def build_document(text):
    elements = [text, TextTable([text], [[text]]), DefinitionList([(text, text)]), BulletList(text, [text])]
    return Document(text, elements, [text])


@given(st.text("<>&;\"'$/ab", min_size=1))
def test_html_escapes_every_element(text):
    root = ElementTree.fromstring(build_document(text).render_html())
    assert "".join(root.itertext()).replace("\n", "") == text * 8 + "Notes" + text


def test_text_escapes_control_characters_in_every_element():
    assert build_document("a\x1b[2J\u202e").render_text().count("a\\x1b[2J\\u202e") == 9


def test_notes_come_last_and_references_are_code_in_html():
    document = Document("Title", ["Body", BulletList("Empty", [])], [Message(t"Use {Argument('vcov', '<hc1>')}.")])
    assert document.render_text() == "Title\n\nBody\n\nNotes\n- Use vcov='<hc1>'."
    assert ElementTree.fromstring(document.render_html()).find("ul/li/code").text == "vcov='<hc1>'"
