"""The same captions under other column names, in other record shapes and beside other files."""

import json
import textwrap

import pytest

from tests.datasets.layout_writers import encode_png, write_file, write_json, write_lines
from tests.datasets.tables import list_rows, read_data, write_images, write_table
from tfcap.datasets.readers.wrapped_lines import split_captions
from tfcap.errors import UserError

ROWS = [(f"{number}.jpg", f"A boat at pier {number}.") for number in range(4)]


@pytest.fixture
def directory(tmp_path):
    write_images(tmp_path, *(image for image, _ in ROWS))
    return tmp_path


def write_extra_column(directory, column, values):
    rows = [(*row, value) for row, value in zip(ROWS, values, strict=True)]
    return write_table(directory / "t.csv", ["image", "caption", column], rows)


def build_messages(image, text):
    return [
        {"role": "user", "content": "Describe it.", "images": [image]},
        {"role": "assistant", "content": text},
    ]


@pytest.mark.parametrize(
    "header", ["Dateiname Beschreibung", "fichier légende", "图片 描述", "image suffix"]
)
def test_column_names_in_other_languages(directory, header):
    assert list_rows(read_data(write_table(directory / "t.csv", header.split(), ROWS))) == ROWS


@pytest.mark.parametrize("column", ["PatID", "id_paciente", "患者ID", "StudyInstanceUID"])
def test_group_columns_in_other_languages(directory, column):
    file = write_extra_column(directory, column, ["17", "17.00", "k.A.", "k.A."])
    units = read_data(file).table["unit"]
    assert list(units.duplicated()) == [False, True, False, False]


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("approved", ["no", "yes", "", "TRUE"]),
        ("AssignmentStatus", ["Rejected", "Approved", "", "Submitted"]),
        ("answer", ["reject", "accept", "accept", "no"]),
    ],
)
def test_rejected_rows_are_skipped(directory, column, values):
    assert list_rows(read_data(write_extra_column(directory, column, values))) == ROWS[1:]


RECORD_SHAPES = {
    "bare conversation": build_messages,
    "pair": lambda image, text: [image, text],
    "one key": lambda image, text: {image: text},
    "two names": lambda image, text: {"image_name": image[0], "image_path": image, "text": text},
    "turns": lambda image, text: {"image": image, "texts": [{"user": "?", "assistant": text}]},
    "escaped name": lambda image, text: {"image": f'"{image.replace(".", "%2E")}"', "text": text},
    "completions": lambda image, text: {
        "data": {"source": image},
        "completions": [{"result": [{"value": {"text": [text]}}]}],
    },
}


@pytest.mark.parametrize("shape", RECORD_SHAPES)
def test_record_shapes(directory, shape):
    write_json(directory / "t.jsonl", [RECORD_SHAPES[shape](*row) for row in ROWS])
    assert list_rows(read_data(directory)) == ROWS


@pytest.mark.parametrize(
    "format_cell",
    [
        lambda text: json.dumps(build_messages("", text)),
        lambda text: json.dumps({"text": [text]}),
        lambda text: repr({"<CAPTION>": text}),
    ],
)
def test_objects_in_csv_cells_are_parsed(directory, format_cell):
    rows = [(image, format_cell(text)) for image, text in ROWS]
    assert list_rows(read_data(write_table(directory / "t.csv", ["image", "text"], rows))) == ROWS


def test_a_conversation_and_another_caption_are_both_named(directory):
    record = {"image": "0.jpg", "blip_caption": "A guess", "messages": build_messages(*ROWS[0])}
    with pytest.raises(UserError, match="blip_caption and messages"):
        read_data(write_json(directory / "t.json", [record]))


def test_embedded_images_precede_their_file_names(tmp_path):
    rows = [({"bytes": encode_png(0), "path": "a.png"}, "elsewhere.png", "A dog")]
    file = write_table(tmp_path / "t.parquet", ["image", "filename", "text"], rows)
    assert list_rows(read_data(file)) == [("a.png", "A dog")]


@pytest.mark.parametrize("separator", [": ", " - "])
def test_separator_after_a_name_is_no_text(directory, separator):
    assert list_rows(read_data(write_lines(directory / "t.txt", map(separator.join, ROWS)))) == ROWS


@pytest.mark.parametrize("label", ["3", "gsd:0.14\n1 2 3 4 5 6 7 8 plane 0"])
def test_label_files_are_not_captions(directory, label):
    for image, _ in ROWS:
        write_file((directory / image).with_suffix(".txt"), label)
    with pytest.raises(UserError, match="labels"):
        read_data(directory)


@pytest.mark.parametrize(
    ("text", "caption_count"),
    [
        ("Ein Hund\nläuft über die grüne\nWiese.", 1),
        ("A brown dog runs\nacross wet grass", 1),
        ("A dog is being looked at\nA cat sits", 2),
        ("a brown dog runs\none cat sits", 2),
    ],
)
def test_only_wrapped_lines_are_joined(text, caption_count):
    assert len(split_captions([text])[0]) == caption_count


@pytest.mark.parametrize("width", [30, 36])
@pytest.mark.parametrize(
    "template",
    [
        "a {} boat drifts past two cranes in thick morning fog",
        "ein {} boot treibt langsam am hafen vorbei",
    ],
)
def test_hard_wrapped_lower_case_captions_are_joined(template, width):
    captions = [template.format(word) for word in ("rot", "blau", "neon", "beige", "oliv", "lila")]
    texts = [textwrap.fill(caption, width) for caption in captions]
    assert [[line.text for line in lines] for lines in split_captions(texts)] == [
        [caption] for caption in captions
    ]


@pytest.mark.parametrize(
    "text",
    [
        "red boat drifting past two cranes\ngrey ferry leaving the old harbor",
        "a red boat drifts past two cranes\na boat",
    ],
)
def test_lower_case_captions_of_regular_lengths_are_not_joined(text):
    assert [len(lines) for lines in split_captions([text] * 8)] == [2] * 8


@pytest.mark.parametrize("suffix", ["json", "csv", "parquet"])
def test_a_list_of_tokens_is_one_caption(directory, suffix):
    tokens = [
        ["A", "boat", "'s", "mast", "."],
        ["two", "boats"],
        ["船", "在", "海上"],
        ["a", "pier"],
    ]
    rows = [(image, cell) for (image, _), cell in zip(ROWS, tokens, strict=True)]
    dataset = read_data(write_table(directory / f"t.{suffix}", ["image", "caption"], rows))
    assert list(dataset.table["caption"]) == ["A boat's mast.", "two boats", "船在海上", "a pier"]


def test_a_list_of_tokens_in_coco_json_is_one_caption(directory):
    images = [{"id": i, "file_name": ROWS[i][0]} for i in range(4)]
    annotations = [{"image_id": i, "caption": ROWS[i][1].split()} for i in range(4)]
    write_json(directory / "t.json", {"images": images, "annotations": annotations})
    assert list_rows(read_data(directory)) == ROWS


@pytest.mark.parametrize("captions", [["boat", "ferry"], ["一艘船在海上", "码头边的小船"] * 2])
def test_a_list_of_captions_without_spaces_is_not_joined(directory, captions):
    write_json(directory / "t.json", {image: captions for image, _ in ROWS})
    assert set(read_data(directory).table["caption"]) == set(captions)


def test_a_list_of_tokens_or_labels_names_both_readings(directory):
    write_json(directory / "t.json", {image: ["red", "boat", "sails", "home"] for image, _ in ROWS})
    with pytest.raises(UserError, match="tokens of one caption or one-word captions"):
        read_data(directory)


@pytest.mark.parametrize("marker", ["nan", "NaN", "null", "NULL"])
def test_a_null_marker_among_sentences_is_skipped(directory, marker):
    rows = [*ROWS, ("0.jpg", "None"), ("1.jpg", "NA"), ("2.jpg", marker)]
    dataset = read_data(write_table(directory / "t.csv", ["image", "caption"], rows))
    assert list_rows(dataset) == rows[:-1]
    assert [entry.where for entry in dataset.skipped] == ["t.csv:8"]


def test_a_null_marker_among_one_word_labels_is_a_caption(directory):
    rows = [("0.jpg", "roti"), ("1.jpg", "nan"), ("2.jpg", "pita")]
    assert (
        list_rows(read_data(write_table(directory / "t.csv", ["image", "caption"], rows))) == rows
    )


def test_a_null_marker_is_not_joined_to_another_column(directory):
    table = write_extra_column(directory, "remark", ["NULL"] * 4)
    assert list_rows(read_data(table, caption_column=("caption+remark",))) == ROWS


@pytest.mark.parametrize(
    ("patient_ids", "record_numbers", "expected_units"),
    [
        (["", "", "", ""], [7, 7, 8, 8], [0, 0, 1, 1]),
        (["N/A", "N/A", "p1", "p1"], [7, 7, "", ""], [0, 0, 1, 1]),
        (["p1", "p1", "", "p2"], ["", 7, "007", 8], [0, 0, 0, 1]),
        ([1, 2, 3, 4], [4, 3, 2, 1], [0, 1, 2, 3]),
    ],
    ids=["empty", "complementary", "transitive", "equal values in different columns"],
)
def test_every_identifier_column_links_images(
    directory, patient_ids, record_numbers, expected_units
):
    rows = [(*row, *ids) for row, *ids in zip(ROWS, patient_ids, record_numbers, strict=True)]
    write_table(directory / "t.csv", ["image", "caption", "patient_id", "MRN"], rows)
    assert list(read_data(directory).table["unit"]) == expected_units


def test_an_identifier_that_many_patients_share_is_ignored_with_a_warning(directory):
    rows = [(*row, "", number, "trial 1") for number, row in enumerate(ROWS)]
    write_table(directory / "t.csv", ["image", "caption", "patient_id", "MRN", "study_id"], rows)
    dataset = read_data(directory)
    assert dataset.table["unit"].nunique() == 4
    assert "column studyid" in dataset.warnings[0]


def test_a_wrapped_line_after_a_name_is_joined(directory):
    lines = [f"{image} {text.replace(' at', '\n  at')}" for image, text in ROWS]
    dataset = read_data(write_lines(directory / "t.txt", lines))
    assert list_rows(dataset) == ROWS
    assert dataset.count_cleaned_captions() == {"wrapped lines": 4}


def test_an_id_that_contradicts_a_file_name_names_both_columns(directory):
    header = ["image_id", "source", "caption"]
    rows = [(number, *row) for number, row in enumerate(ROWS)]
    assert list_rows(read_data(write_table(directory / "t.csv", header, rows))) == ROWS
    rows = [(3 - number, *row) for number, row in enumerate(ROWS)]
    with pytest.raises(UserError, match="image_id and source"):
        read_data(write_table(directory / "t.csv", header, rows))


@pytest.mark.parametrize("wrap_text", [lambda text: [text], lambda text: {"caption": text}])
def test_stems_that_resemble_splits_are_keys(tmp_path, wrap_text):
    write_images(tmp_path, "test_1.jpg", "train_1.jpg")
    write_json(tmp_path / "t.json", {"test_1": wrap_text("A"), "train_1": wrap_text("B")})
    assert list_rows(read_data(tmp_path)) == [("test_1.jpg", "A"), ("train_1.jpg", "B")]


def test_patients_in_coco_json_are_groups(directory):
    images = [{"id": i, "file_name": ROWS[i][0], "patient_id": i // 2} for i in range(4)]
    annotations = [{"image_id": i, "caption": "A scan."} for i in range(4)]
    write_json(directory / "t.json", {"images": images, "annotations": annotations})
    assert read_data(directory).table["unit"].nunique() == 2
