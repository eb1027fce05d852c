"""Rows and lines that are not captions by themselves."""

import csv

import pytest

from tests.datasets.layout_writers import build_messages, write_file, write_json
from tests.datasets.tables import list_rows, read_data, write_images, write_table
from tfcap.datasets.readers.wrapped_lines import split_captions
from tfcap.errors import UserError


@pytest.fixture
def directory(tmp_path):
    write_images(tmp_path, "a.jpg", "b.jpg")
    return tmp_path


def test_repeated_header_is_skipped(directory):
    text = "image,caption,split\na.jpg,A,train\n\ufeffImage,Caption,Split\nb.jpg,B,test\n"
    dataset = read_data(write_file(directory / "t.csv", text))
    assert list_rows(dataset) == [("a.jpg", "A"), ("b.jpg", "B")]
    assert dataset.skipped == [("t.csv:3", "a repeated header")]
    with pytest.raises(UserError, match=r"t\.csv:3 .*another order"):
        read_data(write_file(directory / "t.csv", "image,text\na.jpg,A\ntext,image\nB,b.jpg"))


def build_coco(items):
    annotations = [{"image_id": 1} | item for item in items]
    return {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": annotations}


def build_task(items):
    annotations = [item | {"result": [{"value": {"text": [item["caption"]]}}]} for item in items]
    return [{"data": {"image": "a.jpg"}, "annotations": annotations}]


@pytest.mark.parametrize(
    ("build_document", "flag"),
    [
        (build_coco, {"is_rejected": True}),
        (build_coco, {"is_precanned": True}),
        (build_task, {"was_cancelled": True}),
        (lambda items: [{"image": "a.jpg"} | item for item in items], {"status": "Rejected"}),
        (lambda items: {"a.jpg": items}, {"rejected": "TRUE"}),
    ],
)
def test_rejected_annotation_is_skipped(directory, build_document, flag):
    items = [{"caption": "Good"} | dict.fromkeys(flag, False), {"caption": "Bad"} | flag]
    dataset = read_data(write_json(directory / "t.json", build_document(items)))
    assert list_rows(dataset) == [("a.jpg", "Good")]
    assert [reason for _, reason in dataset.skipped] == ["the annotation is marked as rejected"]


def test_only_the_first_reply_about_one_image_is_a_caption(directory):
    messages = build_messages("Describe it.", "A bus.") + build_messages("Its colour?", "Red.")
    records = [{"images": names, "messages": messages} for names in (["a.jpg"], ["a.jpg", "b.jpg"])]
    dataset = read_data(write_json(directory / "t.jsonl", records))
    assert list_rows(dataset) == [("a.jpg", "A bus.")]
    assert [where for where, _ in dataset.skipped] == ["t.jsonl:1", "t.jsonl:2"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A dog runs\nalong a beach.", ["A dog runs along a beach."]),
        ("a dog runs\nalong a beach.", ["a dog runs along a beach."]),
        ("A dog with a\nball", ["A dog with a ball"]),
        ("A bus that\ndrives through\nold\nParis.", ["A bus that drives through old Paris."]),
        ("A dog\nruns.\nA cat\nsits.", ["A dog runs.", "A cat sits."]),
        ("一只狗在\n草地上跑。", ["一只狗在草地上跑。"]),
        ("a dog runs\na wet dog", ["a dog runs", "a wet dog"]),
        ("A dog runs\nA wet dog.", ["A dog runs", "A wet dog."]),
        ("a dog runs\na wet dog.\na pet.", ["a dog runs", "a wet dog.", "a pet."]),
        ("A dog\n\nin snow.", ["A dog", "in snow."]),
    ],
)
def test_wrapped_sentence_is_one_caption(text, expected):
    assert [line.text for line in split_captions([text])[0]] == expected


def test_other_files_decide_whether_a_line_is_wrapped(directory):
    write_file(directory / "a.txt", "A dog runs\nwet dog on grass.")
    assert list(read_data(directory).table["cleaned"]) == [("wrapped lines",)]
    write_file(directory / "b.txt", "A cat\nA pet\nA cat that sleeps.")
    assert len(read_data(directory).table) == 5


@pytest.mark.parametrize("depth", [900, 5_000, 200_000])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"text":', "}")])
@pytest.mark.parametrize("name", ["t.json", "t.jsonl", "a.json"])
def test_deeply_nested_json_raises_only_user_errors(directory, name, depth, opening, closing):
    caption = f"{opening * depth}null{closing * depth}"
    write_file(directory / name, f'{{"image": "a.jpg", "caption": {caption}}}')
    with pytest.raises(UserError, match=r"nested too deeply|no captions"):
        read_data(directory)


@pytest.mark.parametrize(("encoding", "text"), [("latin-1", "Un vélo"), ("cp932", "赤い①")])
def test_python_codec_names(directory, encoding, text):
    file = write_file(directory / "t.csv", f"image,text\na.jpg,{text}".encode(encoding))
    assert list_rows(read_data(file, encoding=encoding)) == [("a.jpg", text)]
    with pytest.raises(UserError, match="--encoding=hex is unknown"):
        read_data(file, encoding="hex")


def test_csv_field_size_limit_is_unchanged(directory):
    read_data(write_table(directory / "t.csv", ["image", "text"], [("a.jpg", "A")]))
    assert csv.field_size_limit() == 131_072
