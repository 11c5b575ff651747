"""Item tables in each format, against the programs that write them."""

import csv
import io
import json
import zipfile
from xml.sax.saxutils import escape

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from viz import InputError
from viz.readers.items import Item, columns_in, items_in, whole_item
from viz.readers.questions import questions_in
from viz.readers.text import Source

CELLS = st.text(st.sampled_from("ab é猫\"',;|\n\\"), min_size=1, max_size=8).filter(str.strip)
ROWS = st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=6)


def read(content, column="text", **options):
    return items_in(Source(content, "a", **options), column)


def texts(content):
    return [item.text for item in read(content)]


def parquet(**columns):
    return pd.DataFrame(columns).to_parquet()


def workbook(shared=(), **sheets):
    """Each sheet maps a cell's name to text, a float, or the index of a shared string."""

    def cell(name, value):
        if isinstance(value, str):
            return f'<row><c r="{name}" t="inlineStr"><is><t>{escape(value)}</t></is></c></row>'
        return f'<row><c r="{name}" t="{"s" if isinstance(value, int) else "n"}"><v>{value}</v></c></row>'

    def links(*targets):
        rows = (f'<Relationship Id="{key}" Type="{kinds}/{kind}" Target="{path}"/>' for key, kind, path in targets)
        return f"<Relationships>{''.join(rows)}</Relationships>"

    kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
    parts = {
        "_rels/.rels": links(("book", "officeDocument", "xl/workbook.xml")),
        "xl/workbook.xml": f'<workbook xmlns:r="{kinds}"><sheets>{listed}</sheets></workbook>',
        "xl/_rels/workbook.xml.rels": links(*((name, "worksheet", f"worksheets/{name}.xml") for name in sheets)),
        "xl/sharedStrings.xml": f"<sst>{''.join(f'<si><t>{text}</t></si>' for text in shared)}</sst>",
    }
    for name, cells in sheets.items():
        rows = "".join(cell(*pair) for pair in cells.items())
        parts[f"xl/worksheets/{name}.xml"] = f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, markup in parts.items():
            archive.writestr(name, markup)
    return data.getvalue()


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@given(ROWS)
def test_what_the_csv_module_writes_comes_back(delimiter, quoting, rows):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([("note", "text"), *rows])
    assert [(item.labels["note"], item.text) for item in read(file.getvalue().encode())] == rows


@given(ROWS)
def test_what_pandas_writes_comes_back(rows):
    frame = pd.DataFrame(rows, columns=["note", "text"])
    for data in (frame.to_json(orient="records", lines=True), frame.to_json(orient="records"), frame.to_parquet()):
        assert [(item.labels["note"], item.text) for item in read(data)] == rows
        assert columns_in(Source(data, "a")) == ["note", "text"]


@given(st.lists(st.text('ab ",', min_size=1, max_size=6).filter(str.strip), min_size=1, max_size=6))
def test_quotation_marks_never_merge_the_rows_of_a_tsv(cells):
    items = read("id\ttext\n" + "".join(f"{number}\t{cell}\n" for number, cell in enumerate(cells)))
    assert [item.labels["id"] for item in items] == [str(number) for number in range(len(cells))]


@pytest.mark.parametrize(
    "cells",
    [
        ['"Sit down.', "He sat.", 'Stay there."', "He did."],
        ['"Sit."', 'He said "no".', "He stood."],
        ['"Sit, now."', '"Go."', "He went."],
    ],
)
def test_a_tsv_with_no_quoting_keeps_its_quotation_marks(cells):
    assert texts("id\ttext\n" + "\n".join(f"1\t{cell}" for cell in cells)) == cells


def test_marks_that_excel_may_have_put_around_a_comma_are_dropped_with_a_note():
    _, item = read('id\ttext\n1\tHe sat.\n2\t"Sit, now."')
    assert item.text == "Sit, now." and "as on line 3" in item.notes[0]
    (item,) = read('id\ttext\n1\t"""Sit, now."""')
    assert (item.text, item.notes) == ('"Sit, now."', ())


def test_lines_that_may_have_been_joined_are_noted():
    first, _ = read('text\n"Sit down.\nStay there."\nHe did.')
    assert first.text == "Sit down.\nStay there." and "join line 2" in first.notes[0]


@pytest.mark.parametrize("delimiter", " \t,")
def test_rs_row_names(delimiter):
    table = '"id"·"text"\n"1"·7·"Bees hum."\n"2"·8·"Say \\"hi\\", Jo."'.replace("·", delimiter)
    assert read(table) == [
        Item("Bees hum.", {"item": 1, "row_name": "1", "id": "7"}),
        Item('Say "hi", Jo.', {"item": 2, "row_name": "2", "id": "8"}),
    ]
    assert columns_in(Source(table, "a")) == ["row_name", "id", "text"]


@pytest.mark.parametrize(
    ("content", "place"),
    [
        ("id,text\n1,a\n2,\n3,b", "line 3"),
        ('text\na\n""\nb', "line 3"),
        ('{"text": "a"}\n{"id": 2}\n{"text": "b"}', "row 2"),
        ('{"text": "a"}\n{"text": NaN}\n{"text": "b"}', "row 2"),
        pytest.param(parquet(text=["a", None, "b"]), "row 2", id="parquet"),
        pytest.param(workbook(S={"A2": "id", "B2": "text", "B3": "a", "A4": 2.0, "B5": "b"}), "row 4", id="workbook"),
    ],
)
def test_a_row_with_no_text_is_reported(content, place):
    note = f"In a, {place} has no text in the column “text”."
    assert [(item.text, item.notes) for item in read(content)] == [("a", ()), ("", (note,)), ("b", ())]


@pytest.mark.parametrize("table", ["csv\nid,text\n1,a", 'json\n{"id": 1, "text": "a"}'])
def test_a_table_copied_with_its_markdown_fence(table):
    assert read(f"```{table}\n```\n") == [Item("a", {"item": 1, "id": "1"})]


def test_a_workbook():
    sheet = {"A1": "My study", "A3": "id", "B3": "text", "A4": 7.0, "B4": 0, "A5": "007", "B5": 0.1 + 0.2}
    book = workbook(["Bees hum."], About={"A1": "read me"}, First=sheet, Second=sheet)
    items = read(book)
    assert [(item.text, item.labels) for item in items] == [
        ("Bees hum.", {"item": 1, "id": "7"}),
        ("0.3", {"item": 2, "id": "007"}),
    ]
    assert items[0].notes == ("Of a, only the sheet “First” was read, not “Second”.",)
    assert columns_in(Source(book, "a")) == ["read me", "id", "text"]
    with pytest.raises(InputError, match=r"is a table.*id, text"):
        whole_item(Source(book, "a"))


@pytest.mark.parametrize(
    "table",
    ["id,text\n1,a", "My study\n\nid;text\n1;a, b\n2;c", "My study,\nid,text\n1,a\n2,b", ",id,text\n0,1,a\n1,2,b"],
)
def test_the_columns_that_a_picker_offers(table):
    assert columns_in(Source(table, "a")) == ["id", "text"]


REFUSED = {
    "repeated in parquet": (parquet(text=["x" * 100_000] * 20), "Unpacked, a is larger than the limit of 1 MB"),
    "rows in parquet": (parquet(text=["x"] * 100_001), "limit of 100,000 items"),
    "repeated in a sheet": (workbook(["x" * 30_000], S={f"A{n}": 0 for n in range(1, 999)}), "Unpacked"),
    "long in a sheet": (workbook(S={"A1": "text", "A2": "x" * 2**21}), "Unpacked, a is larger than the limit of 1 MB"),
    "far cell": (workbook(S={"A1": "text", "XFD1048576": "x"}), "reaches XFD1048576"),
    "xls": (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504), r"old Office format.*Save it as \.xlsx"),
    "nested": (json.dumps({"text": ["a"]}), "holds lists or objects"),
    "no object": ('{"text": "a"}\n7', "row 2 isn't a JSON object"),
    "cut short": ('{"text": "a"}\n{"text": "b', "cut short.*line 2"),
    "half a character": ('{"text": "a", "id": "\\ud83d"}', "half of a Unicode character"),
    "other keys": ('{"prompt": "a"}', "no column “text”.*prompt"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_table_that_cannot_be_used(case):
    content, message = REFUSED[case]
    with pytest.raises(InputError, match=message):
        read(content, limit=2**20)


@pytest.mark.parametrize("whole", [parquet(text=["a", "b"]), workbook(S={"A1": "text", "A2": "a"})], ids=["pq", "xlsx"])
@given(data=st.data())
def test_a_damaged_file_is_read_or_gets_a_message(whole, data):
    place = data.draw(st.integers(0, len(whole) - 1))
    rest = data.draw(st.sampled_from([b"", b"\xff" + whole[place + 1 :]]))
    try:
        items = read(whole[:place] + rest)
    except InputError as error:
        refusal = str(error)
    else:
        assert any(item.text for item in items)
        return
    assert "a " in refusal


@pytest.mark.parametrize(
    "table",
    [
        '| id | text       |\n|---:|:-----------|\n|  7 | "Go."      |\n|  8 | P(A\\|B)    |\n',
        'Items\n\nid | text\n--- | ---\n7 | "Go."\n8 | P(A\\|B)\n',
        '|id|text|\r\n|-|-|\r\n|7|"Go."|\r\n|8|P(A\\|B)|\r\n',
    ],
)
def test_a_markdown_tables_rule_and_padding_are_not_scored(table):
    assert read(table) == [Item('"Go."', {"item": 1, "id": "7"}), Item("P(A|B)", {"item": 2, "id": "8"})]
    assert columns_in(Source(table, "a")) == ["id", "text"]


def test_a_row_of_dashes_in_a_table_with_bars_stays():
    assert texts("id|text\n7| Go.\n-|-\n") == [" Go.", "-"]


@pytest.mark.parametrize(
    ("prompt", "filled"),
    [
        ("Is a {item} {KIND}?", "Is a fig sweet?"),
        (r'{kind}: \boxed{x}, {"a": {"b": 1}}, {1, 2}, {{kind}}', r'sweet: \boxed{x}, {"a": {"b": 1}}, {1, 2}, {kind}'),
    ],
)
def test_a_questions_placeholders(prompt, filled):
    (question,) = questions_in(Source("item,Kind\nfig,sweet", "a"), prompt, ["Yes", "No"])
    assert question.prompt == filled


def test_a_misspelt_placeholder_is_not_put_to_the_model():
    with pytest.raises(InputError, match=r"no column for \{txet\}.*a has: text, a, b"):
        questions_in(Source("text,a,b\nWho?,x,y", "a"), "Q: {txet}", ["{a}", "{b}"])
