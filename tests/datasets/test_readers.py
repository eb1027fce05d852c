import json

import pytest

from tests.datasets.tables import list_rows
from tests.image_files import draw_scene, encode_image
from tfcap.datasets.dataset import read_dataset
from tfcap.datasets.examples import read_examples
from tfcap.datasets.source import DataSource
from tfcap.errors import UserError

ROWS = [("a.jpg", "A dog, wet"), ("b.jpg", 'The "café"'), ("c.jpg", "None")]
CLEAN = 'image,caption\na.jpg,"A dog, wet"\nb.jpg,"The ""café"""\nc.jpg,None\n'
TYPED = "".join(f"{image}\t{caption}\n" for image, caption in ROWS)


@pytest.fixture
def read_saved(tmp_path):
    """Reads a caption file beside a directory of three images."""
    (tmp_path / "images").mkdir()
    for number, (name, _) in enumerate(ROWS):
        draw_scene(number, 16, 16).save(tmp_path / "images" / name)

    def read_content(content, name="captions.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_dataset(DataSource(tmp_path / name, **options))

    return read_content


VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "title and empty rows": "My photos,\n,\n" + CLEAN + ",\n\n",
    "capitals": CLEAN.replace("image,caption", "File Name,CAPTION"),
    "no header": CLEAN.removeprefix("image,caption\n"),
    "semicolons": "image;caption\n" + TYPED.replace("\t", ";"),
    "unquoted": "image,caption\n" + TYPED.replace("\t", ","),
    "spaced": CLEAN.replace("jpg,", "jpg, ").replace("image,", "image, "),
    "tabs": "image\tcaption\n" + TYPED,
    "bars": "image_name| comment_number| comment\n" + TYPED.replace("\t", "| 0| "),
    "line break": CLEAN.replace(", wet", ",\nwet"),
    "windows path": CLEAN.replace("a.jpg", r"C:\Photos\images\a.jpg"),
    "no suffix": CLEAN.replace(".jpg", ""),
    "other case": CLEAN.replace(".jpg", ".JPG"),
    "decomposed": CLEAN.replace("é", "e\N{COMBINING ACUTE ACCENT}"),
    "flickr8k": TYPED.replace("\t", "#0\t"),
    "flickr8k through a spreadsheet": CLEAN.split("\n", 1)[1].replace(".jpg", ".jpg#0"),
    "flickr8k with trailing tabs": TYPED.replace("\t", "#0\t").replace("\n", "\t\n"),
    "flickr8k with spaces": TYPED.replace("\t", "#zhc#0 "),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_table_reads_the_same_however_it_was_saved(read_saved, variant):
    dataset = read_saved(VARIANTS[variant])
    assert list_rows(dataset) == ROWS
    assert not dataset.skipped


def test_unclosed_quote_does_not_merge_rows(read_saved):
    dataset = read_saved('image\tcaption\na.jpg\t"Open\nb.jpg\tNA\nc.jpg\tA nail of 2"\n')
    assert list(dataset.table["caption"]) == ['"Open', "NA", 'A nail of 2"']


def test_a_name_of_digits_stays_text(read_saved, tmp_path):
    draw_scene(7, 16, 16).save(tmp_path / "00123.png")
    draw_scene(8, 16, 16).save(tmp_path / "123.png")
    assert list_rows(read_saved("image,caption\n00123,A cat\n")) == [("00123.png", "A cat")]


def test_skipped_rows_have_line_numbers(read_saved, tmp_path):
    (tmp_path / "page.jpg").write_text("<html>")
    dataset = read_saved(CLEAN + "gone.jpg,A cat\npage.jpg,A cat\na.jpg,\nb.jpg A cat\n")
    assert list_rows(dataset) == ROWS
    reasons = dict(dataset.skipped)
    assert sorted(reasons) == [f"captions.csv:{line}" for line in (5, 6, 7, 8)]
    assert "gone.jpg: not found" in reasons["captions.csv:5"]
    assert "page.jpg: not an image" in reasons["captions.csv:6"]


def test_name_never_matches_another_image(read_saved, tmp_path):
    for directory in ("cats", "dogs"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "1.jpg").write_bytes(
            encode_image(draw_scene(len(directory)), "JPEG")
        )
    dataset = read_saved(CLEAN + "dogs/1.jpg,A dog\n1.jpg,Which\nbirds/1.jpg,A bird\na.png,Other\n")
    assert dataset.table["path"].iloc[-1] == tmp_path / "dogs/1.jpg"
    assert [reason for _, reason in dataset.skipped] == [
        "1.jpg: could be cats/1.jpg or dogs/1.jpg",
        "birds/1.jpg: not found",
        "a.png: not found",
    ]


def test_names_are_not_merged_by_dropping_directories(read_saved, tmp_path):
    content = "b.jpg,B\nimages/b.jpg,B\nc.jpg,C\ncats/a.jpg,A cat\ndogs/a.jpg,A dog\n"
    dataset = read_saved(content, images=tmp_path / "images")
    assert list(dataset.table["image"]) == ["b.jpg", "b.jpg", "c.jpg"]
    assert "could be cats/a.jpg or dogs/a.jpg" in dataset.skipped[0].reason


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), r"captions.csv:3 .*--encoding"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        ("image,photo,caption\na.jpg,b.jpg,A dog\n", "--image_column"),
        ("pic,words\na.jpg,A dog\n", "--image_column and --caption_column"),
        ("image,caption\n", "no captions"),
        ("image,caption\nx.jpg,A dog\ny.jpg,A cat\na.jpg,A cow\n", "1 of 3 images .*--images"),
        ("image,caption,split\na.jpg,A dog,trian\n", "captions.csv:2 .*Did you mean train"),
        ("image,caption,split\na.jpg,A dog,train\na.jpg,A cat,test\n", "captions.csv:3 .*second"),
    ],
)
def test_ambiguous_or_invalid_table_is_refused(read_saved, content, message):
    with pytest.raises(UserError, match=message):
        read_saved(content)


def test_flags_select_columns_and_encoding(read_saved):
    content = CLEAN.replace("image,caption", "pic,words").encode("cp1252")
    options = {"image_column": ["pic"], "caption_column": ["words"], "encoding": "windows-1252"}
    assert list_rows(read_saved(content, **options)) == ROWS


def test_coco_json_keeps_its_ids(read_saved):
    images = [{"id": 7 + n, "file_name": image} for n, (image, _) in enumerate(ROWS)]
    annotations = [
        {"image_id": 7 + n, "caption": f"{text}\n\ud83d"} for n, (_, text) in enumerate(ROWS)
    ]
    annotations += [{"image_id": 99, "caption": "A stray"}, {"image_id": 7}]
    dataset = read_saved(
        json.dumps({"images": images, "annotations": annotations}), "captions.json"
    )
    assert list_rows(dataset) == ROWS
    assert list(dataset.table["image_id"]) == [7, 8, 9]
    assert len(dataset.skipped) == 2


@pytest.mark.slow
def test_flickr8k(test_data, tfcap):
    summary = tfcap("inspect", f"--data={test_data}/flickr8k", "--json").json
    assert (summary["images"], summary["captions"]) == (8091, 40455)
    assert summary["splits"] == {"train": 6000, "val": 1000, "test": 1000}
    assert [entry["reason"] for entry in summary["skipped"]] == [
        "2258277193_586949ec62.jpg.1: not found"
    ] * 5


@pytest.mark.slow
def test_kaggles_flickr8k_has_the_originals_captions(test_data):
    features = test_data / "features/flickr8k_siglip.npz"
    original, kaggle = (
        read_examples(DataSource(test_data / name, features=features))
        for name in ("flickr8k", "captions/flickr8k_kaggle.txt")
    )
    assert list_rows(kaggle) == list_rows(original)
    assert len(kaggle.table) == 40455


def test_coco_gets_a_test_split_apart_from_validation(test_data):
    dataset = read_dataset(DataSource(test_data / "coco"))
    counts = dataset.count_images_by_split()
    assert counts == {"train": 50, "val": 26, "test": 24}  # by each image's hash
    assert {path.parent.name for path in dataset.get_split("test")["path"]} == {"val2017"}
