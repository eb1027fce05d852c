"""Tables in every format: their cells and their columns."""

import json
import socket
import unicodedata

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.datasets.tables import FORMATS, list_rows, read_data, write_images, write_table
from tfcap.datasets.readers import read_captions
from tfcap.datasets.source import DataSource
from tfcap.errors import UserError

NAMES = st.from_regex(r"[a-z0-9][a-z0-9 ,é_'-]{0,6}\.jpg|0\d{3}", fullmatch=True)
TEXTS = st.text(" \t\n,;|\"'\\#.0aZé狗कि🐕", max_size=15) | st.sampled_from(["", "one", "aN"])
CAPTIONS = st.builds("{}n{}".format, TEXTS, TEXTS)


@pytest.fixture
def directory(tmp_path):
    write_images(tmp_path, "a.jpg", "b.jpg", "c.jpg", "123.jpg", "00123.jpg")
    return tmp_path


@pytest.mark.parametrize("suffix", FORMATS)
@given(
    st.lists(st.tuples(NAMES, CAPTIONS, TEXTS), min_size=1, max_size=5), st.permutations(range(3))
)
def test_a_table_reads_back_as_it_was_written(tmp_path_factory, suffix, rows, order):
    header, *cells = [[row[n] for n in order] for row in [("image", "caption", "notes"), *rows]]
    file = write_table(tmp_path_factory.getbasetemp() / f"written.{suffix}", header, cells)
    table, skipped, _ = read_captions(DataSource(file))
    assert list(table["image"]) == [row[0] for row in rows]
    assert [caption.split() for caption in table["caption"]] == [
        unicodedata.normalize("NFC", row[1]).split() for row in rows
    ]
    assert not skipped


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(("name", "expected"), [(123, "123"), (123.0, "123"), ("00123", "00123")])
def test_cells_are_read_as_typed(directory, suffix, name, expected):
    rows = [(name, caption) for caption in ("None", "NA", "007", None)]
    dataset = read_data(write_table(directory / f"t.{suffix}", ["image", "caption"], rows))
    assert list_rows(dataset) == [(f"{expected}.jpg", caption) for caption in ("None", "NA", "007")]
    assert [reason for _, reason in dataset.skipped] == ["the caption has no words"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_lists_in_cells(directory, suffix):
    rows = [(["a.jpg", "b.jpg"], ["A dog's day", 'Say "hi"']), (["c.jpg"], ["[sic] A cat"])]
    dataset = read_data(write_table(directory / f"t.{suffix}", ["file_names", "captions"], rows))
    assert sorted(list_rows(dataset)) == [
        *((image, text) for image in ("a.jpg", "b.jpg") for text in ("A dog's day", 'Say "hi"')),
        ("c.jpg", "[sic] A cat"),
    ]


def test_lists_as_numpy_and_shops_write_them(directory):
    rows = [("a.jpg, b.jpg", "[red] shoe"), ("c.jpg", "['A cat'\n 'A pet']")]
    assert list_rows(
        read_data(write_table(directory / "t.csv", ["Images", "Description"], rows))
    ) == [
        ("a.jpg", "[red] shoe"),
        ("b.jpg", "[red] shoe"),
        ("c.jpg", "A cat"),
        ("c.jpg", "A pet"),
    ]


def test_numbered_columns_are_all_read_and_inspect_names_them(directory, tfcap):
    header = ["image1", "Image 2", "caption_1", "caption 2", "caption_id", "price"]
    rows = [("a.jpg", "b.jpg", "One", "", 1, 9), ("", "c.jpg", "Two", "Three", 2, 9)]
    dataset = read_data(write_table(directory / "shop.csv", header, rows))
    assert list_rows(dataset) == [
        ("a.jpg", "One"),
        ("b.jpg", "One"),
        ("c.jpg", "Two"),
        ("c.jpg", "Three"),
    ]
    assert not dataset.skipped
    assert tfcap("inspect", f"--data={directory}", "--json").json["columns"] == {
        "shop.csv:1": {"image": header[:2], "caption": header[2:4], "ignored": header[4:]}
    }
    assert "  ignored: caption_id, price\n" in tfcap("inspect", f"--data={directory}").out


def test_flag_selects_among_ambiguous_columns(directory, tfcap):
    header = ["photo", "caption_en", "caption_de", "remark"]
    data = f"--data={write_table(directory / 't.xlsx', header, [('a.jpg', 'Dog', 'Hund', 'ok')])}"
    tfcap("inspect", data).assert_user_error("caption_en and caption_de.*--caption_column")
    assert (
        tfcap("inspect", data, "--caption_column=caption_en,Caption DE", "--json").json["captions"]
        == 2
    )
    tfcap("inspect", data, "--caption_column=caption_en,fr").assert_user_error(
        "columns are photo, "
    )
    tfcap("inspect", data, "--caption_column=remark", "--group_column=sku").assert_user_error("sku")


@pytest.mark.parametrize(
    ("text", "caption"),
    [
        ('image\tcaption\na.jpg\t"Stop"\n', '"Stop"'),
        ('"image"\t"caption"\n"a.jpg"\t"Stop"\n', "Stop"),
        ("image, caption\na.jpg, A dog, wet\n", "A dog, wet"),
        ("image,caption,\na.jpg,A dog, wet,\n", "A dog, wet"),
        ('image,caption\na.jpg, "A dog, wet" \n', "A dog, wet"),
        ('caption,image\n"A dog\nruns",a.jpg\n', "A dog runs"),
        ("caption,file_name\nA dog,a.jpg\n", "A dog"),
        ("Caption file names\nimage,text\na.jpg,A dog\n", "A dog"),
        ("sep=;\nimage;caption\na.jpg;A dog, wet\n", "A dog, wet"),
        ("a.jpg\tA sign, photo, text\n", "A sign, photo, text"),
        ("a.jpg\N{IDEOGRAPHIC SPACE}狗\n", "狗"),
        ("A dog\thttp://127.0.0.1/a.jpg\n", "A dog"),
    ],
)
def test_text_as_people_type_it(directory, text, caption):
    (directory / "t.csv").write_text(text)
    dataset = read_data(directory / "t.csv")
    assert (list_rows(dataset), dataset.skipped) == ([("a.jpg", caption)], [])


@pytest.mark.parametrize(
    "text",
    [
        '123\t"A ""big"" dog"\n',
        '"123","A ""big"" dog"\n',
        'A "big" dog;123\n',
        'Title\n123,A "big" dog\n123,\n',
    ],
)
def test_headerless_table_of_ids(directory, text):
    (directory / "t.txt").write_text(text)
    assert list_rows(read_data(directory / "t.txt")) == [("123.jpg", 'A "big" dog')]


def test_a_workbook_with_notes_a_title_and_merged_cells(directory):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    book.create_sheet("Empty")
    book.create_chartsheet("Chart").add_chart(openpyxl.chart.BarChart())
    sheet = book.create_sheet("Photos")
    for row in [
        ["Title"],
        [],
        ["", "Image", "CAPTION"],
        ["", "a.jpg", "One"],
        ["", "", 2],
        ["", "b.jpg"],
    ]:
        sheet.append(row)
    sheet.merge_cells("B4:B5")
    book.save(directory / "t.xlsx")
    dataset = read_data(directory / "t.xlsx")
    assert list_rows(dataset) == [("a.jpg", "One"), ("a.jpg", "2")]
    assert dataset.skipped == [("t.xlsx:6", "the caption has no words")]

    book.copy_worksheet(sheet)["C4"] = "Newer"
    book.save(directory / "t.xlsx")
    with pytest.raises(UserError, match=r"Photos and Photos Copy.*--sheet"):
        read_data(directory / "t.xlsx")
    assert list_rows(read_data(directory / "t.xlsx", sheet="Photos Copy"))[0] == ("a.jpg", "Newer")


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "json"])
def test_truncated_file_is_refused(directory, suffix):
    file = write_table(directory / f"t.{suffix}", ["image", "caption"], [("a.jpg", "A dog")])
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(UserError, match=r"damaged|not valid JSON"):
        read_data(file)


def test_parquet_with_delta_encoding_or_image_structs(directory):
    table, file = pa.table({"image": ["a.jpg"], "text": ["A dog"]}), directory / "t.parquet"
    pq.write_table(table, file, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")
    assert list_rows(read_data(file)) == [("a.jpg", "A dog")]
    write_table(file, ["image", "text"], [({"bytes": None, "path": "a.jpg"}, "A dog")])
    assert list_rows(read_data(file)) == [("a.jpg", "A dog")]
    write_table(file, ["image", "text"], [({"bytes": b"...", "path": "a.jpg"}, "A dog")])
    with pytest.raises(UserError, match="not an image"):  # The file a.jpg is no substitute.
        read_data(file)


def test_invalid_json_line_is_skipped(directory):
    (directory / "t.jsonl").write_text(
        '{"image": "a.jpg", "te\n\n{"image": "b.jpg", "text": "B"}\n'
    )
    dataset = read_data(directory)
    assert list_rows(dataset) == [("b.jpg", "B")]
    assert dataset.skipped == [("t.jsonl:1", "not a valid JSON object")]


@pytest.mark.parametrize(
    "document", [{"a.jpg": ["A", "B"]}, {"tags": [1], "data": [{"image": "a", "text": ["A", "B"]}]}]
)
def test_other_shapes_of_json(directory, document):
    (directory / "t.json").write_text(json.dumps(document))
    assert list_rows(read_data(directory)) == [("a.jpg", "A"), ("a.jpg", "B")]


def test_url_is_matched_locally_and_never_fetched(tmp_path):
    write_images(tmp_path, "images/red café.jpg", "images/cats/1.jpg", "images/b.jpg")
    with socket.create_server(("127.0.0.1", 0)) as server:
        site = f"http://127.0.0.1:{server.getsockname()[1]}"
        paths = ["x/red%20caf%C3%A9.jpg?w=80#top", "cats/1.jpg", "dogs/1.jpg", "b.jpg", "gone.jpg"]
        rows = [(f"{site}/{path}", str(number)) for number, path in enumerate(paths)]
        dataset = read_data(write_table(tmp_path / "t.csv", ["image_url", "alt_text"], rows))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert list_rows(dataset) == [("red café.jpg", "0"), ("1.jpg", "1"), ("b.jpg", "3")]
    assert [where for where, _ in dataset.skipped] == ["t.csv:4", "t.csv:6"]
