import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import viz
from viz import InputError
from viz.disk import write_text
from viz.readers.items import items_in, whole_item
from viz.readers.messages import parse_messages, parse_tools
from viz.readers.tables.table import MAX_ITEMS
from viz.readers.text import MAX_TEXT_BYTES, Source

TEXT = "Café “au lait” – 5 €.\n\nDéjà vu"


def parse_items(text, name, column=None):
    return items_in(Source(text, name), column)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("ending", ["", "\n"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline, ending):
    (tmp_path / "a.txt").write_text(TEXT + ending, encoding, newline=newline)
    assert Source.from_path(tmp_path / "a.txt").text == TEXT


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
def test_valid_utf8_is_never_altered(text):
    assert Source(f"a{text}z".encode(), "a.txt").text == f"a{text}z"


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"", "is empty"), (b"\xef\xbb\xbf \r\n", "is empty"), (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x81", "isn't text")],
)
def test_an_empty_or_binary_file(data, message):
    with pytest.raises(InputError, match=f"a.txt {message}"):
        whole_item(Source(data, "a.txt"))


@pytest.mark.parametrize(
    ("text", "encoding", "name"),
    [
        ("Пчёлы делают мёд летом.", "cp1251", "Windows-1251"),
        ("Пчёлы делают мёд летом.", "koi8-r", "KOI8-R"),
        ("Včely dělají med v létě, když kvetou lípy.", "cp1250", "Windows-1250"),
        ("蜂は夏に蜜を作ります。", "cp932", "Shift JIS"),
        ("蜜蜂在夏天酿蜜。", "gbk", "GB18030"),
        ("蜜蜂在夏天釀蜜。", "big5", "Big5"),
        ("벌은 여름에 꿀을 만든다.", "cp949", "EUC-KR"),
        pytest.param("The line is plain.\n" * 15_000 + "Café au lait", "cp1252", "Windows-1252", id="late"),
    ],
)
def test_a_legacy_encoding_is_read_and_named(text, encoding, name):
    item = whole_item(Source(text.encode(encoding), "/home/me/a.txt"))
    assert item.text == text
    assert item.notes[0].startswith(f"a.txt isn't Unicode, and was read as {name}")
    assert whole_item(Source(text.encode(), "a.txt")).notes == ()


def test_the_note_quotes_enough_to_show_a_wrong_guess():
    source = Source("Roma è bella.".encode("cp1252"), "a.txt")
    assert f"“{source.text}”" in source.notes[0]


def test_an_encoding_can_be_given(tmp_path):
    (tmp_path / "a.txt").write_text("Οι μέλισσες", "cp1253")
    (item,) = viz.read_items(tmp_path / "a.txt", encoding="cp1253")
    assert (item.text, item.notes) == ("Οι μέλισσες", ())
    for encoding, message in (("utf-8", "isn't text in utf-8"), ("greekish", "no encoding called"), ("hex", "no enc")):
        with pytest.raises(InputError, match=message):
            viz.read_items(tmp_path / "a.txt", encoding=encoding)


def test_the_encodings_note_reaches_the_trace_and_the_terminal(tiny, tiny_folder, command, tmp_path):
    (tmp_path / "a.txt").write_text("Пчёлы делают мёд летом.", "cp1251")
    assert "Windows-1251" in tiny.score_many(viz.read_items(tmp_path / "a.txt"))[0].notes[0]
    assert "Windows-1251" in command("score", str(tmp_path / "a.txt"), "--model", str(tiny_folder)).err


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "big.txt").open("wb") as file:
        file.truncate(1000 * MAX_TEXT_BYTES)
    with pytest.raises(InputError, match="limit of 10 MB"):
        Source.from_path(tmp_path / "big.txt")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def parts():
        yield "new"
        raise OSError(28, "No space left on device")

    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(InputError, match="no space left"):
        write_text(tmp_path / "a.csv", parts())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "table",
    [
        'id,sentence\n01,"Yes, he said ""no"""\n02,Café',
        'id, sentence\n01, "Yes, he said ""no"""\n02, Café',
        'id;sentence\n01;"Yes, he said ""no"""\n02;Café',
        'id\tsentence\n01\tYes, he said "no"\n02\tCafé',
        'My study,,\n\nid,sentence,\n01,"Yes, he said ""no""",\n,,\n\n02,Café,',
        'sentence\nid; Sentence \n01;"Yes, he said ""no"""\n02;Café',
    ],
)
def test_item_tables(tmp_path, table):
    (tmp_path / "items.csv").write_text(table, "cp1252", newline="\r\n")
    assert [(item.text, item.labels) for item in viz.read_items(tmp_path / "items.csv", "sentence")] == [
        ('Yes, he said "no"', {"item": 1, "id": "01"}),
        ("Café", {"item": 2, "id": "02"}),
    ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("id,text\n1,a", "no column “sentence”.*id, text"),
        ('id, "a, sentence, b"\n1, a', "no column “sentence”"),
        ("id,sentence\n1,Yes, he said", "line 2 has more cells"),
        ('id,sentence\n1,a\n2,"never closed\n3,b', "quotation mark is out of place after line 2"),
        ("sentence,sentence\na,b", "more than one column"),
        ("id,sentence\n1,", "no text to score"),
        pytest.param("sentence" + ",x" * 2000 + "\na" * 2000, "limit of 2,000,000 cells", id="wide"),
    ],
)
def test_a_malformed_table(table, message):
    with pytest.raises(InputError, match=message):
        parse_items(table, "items.csv", "sentence")


@pytest.mark.parametrize(
    "table",
    [
        "word\ncat\nWord, he said\nword\nfish",
        'Stimuli, word, version 2\nid,word\n1,cat\n2,"Word, he said"\n3,word\n4,fish',
        ',word,notes\n0,cat,\n1,"Word, he said",\n2,word,x\n3,fish,',
    ],
)
def test_a_title_or_an_item_is_not_taken_for_the_header(table):
    assert [item.text for item in parse_items(table, "a.csv", "word")] == ["cat", "Word, he said", "word", "fish"]


@pytest.mark.parametrize("title", ["note", "note, long", "two\nlines"])
def test_a_quoted_title_after_a_space(title):
    assert parse_items(f'id, word, "{title}"\n1, cat, x', "a.csv", "word") == [
        viz.Item("cat", {"item": 1, "id": "1", title: "x"})
    ]


def test_a_title_with_commas_leaves_the_spaces_that_lead_items():
    table = "Stimuli, word, version 2\nid,word\n1, cat\n2, dog"
    assert [item.text for item in parse_items(table, "a.csv", "word")] == [" cat", " dog"]


def test_a_private_file_stays_private(tmp_path):
    (tmp_path / "a.csv").touch(0o600)
    write_text(tmp_path / "a.csv", ["new"])
    assert (tmp_path / "a.csv").stat().st_mode & 0o777 == 0o600


def test_a_blank_column_name_is_refused():
    with pytest.raises(InputError, match="Name the column"):
        parse_items("id,sentence\n1,a", "a.csv", " ")


def test_lines():
    assert [item.text for item in parse_items("a\n\n b\u2028c\n \n", "a.txt")] == ["a", " b\u2028c"]
    with pytest.raises(InputError, match="limit of 100,000 items"):
        parse_items("a\n" * (MAX_ITEMS + 1), "a.txt")


@pytest.mark.parametrize("layout", ["[{}, {}]", "```json\n[{}, {}]\n```", "{}\n{}", '{{"messages": [{}, {}]}}'])
def test_a_file_of_messages(layout):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    assert [message.to_dict() for message in parse_messages(layout.format(*map(json.dumps, chat)))] == chat


def test_one_row_of_chat_data_is_a_file_of_messages():
    row = {"system": "Be brief.", "conversations": [{"from": "Human", "value": "Hi"}], "functions": [{"name": "f"}]}
    system, user = parse_messages(json.dumps([row]))
    assert [(one.role, one.content) for one in (system, user)] == [("system", "Be brief."), ("user", "Hi")]
    assert user.tools == parse_tools(json.dumps(row)) == ({"type": "function", "function": {"name": "f"}},)
    with pytest.raises(InputError, match="holds 2 conversations"):
        parse_messages(json.dumps([row, row]))


def test_messages_that_python_printed_are_named_as_that():
    with pytest.raises(InputError, match="printed Python object"):
        parse_messages(str([{"role": "user", "content": "Hi"}]))


def test_saving_refuses_an_option_that_it_would_ignore(tmp_path):
    with pytest.raises(InputError, match=r"Save it as \.csv"):
        viz.save([], tmp_path / "words.json", by="word")


def test_the_export_of_a_file_whose_name_is_not_unicode_opens(tiny, tmp_path):
    viz.save(tiny.score_many([viz.Item("Tea", {"file": "caf\udce9.txt"})]), tmp_path / "a.json")
    assert viz.read(tmp_path / "a.json")[0].labels == {"file": r"caf\udce9.txt"}


def test_a_label_that_is_not_unicode_is_saved(tmp_path):
    trace = viz.Trace(model="m", finish="scored", tokens=(), labels={"file": "caf\udce9.txt"})
    viz.save(trace, tmp_path / "a.html")
    assert r"caf\udce9.txt" in (tmp_path / "a.html").read_text()
