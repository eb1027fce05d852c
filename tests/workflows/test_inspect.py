import shutil

import pytest
from PIL import Image

from tests.datasets.tables import write_images, write_table
from tfcap.errors import UserError
from tfcap.workflows.inspect import inspect_dataset


def write_dataset(directory, names, captions=None):
    write_images(directory, *names)
    rows = list(zip(names, captions or names, strict=True))
    return write_table(directory / "captions.csv", ["image", "caption"], rows)


def test_cleaned_captions_are_counted_in_text_and_json(tmp_path, tfcap):
    captions = ["<b>A hat</b>", "<start> <i>A cap</i> <end>", "A shoe", "TBD"]
    data = f"--data={write_dataset(tmp_path, ['a.jpg', 'b.jpg', 'c.jpg', 'd.jpg'], captions)}"
    summary = tfcap("inspect", data, "--json").json
    assert summary["cleaned"] == {"HTML": 2, "special tokens": 1}
    assert summary["skipped"] == [
        {"where": "captions.csv:5", "reason": "the caption is a placeholder"}
    ]
    assert (
        "Cleaned\n  HTML: 2 captions\n  special tokens: 1 captions\n" in tfcap("inspect", data).out
    )
    assert "placeholder" in tfcap("inspect", data, "--list").err


def test_identical_files_in_given_splits_are_reported_and_not_moved(tmp_path, tfcap):
    table = write_dataset(tmp_path, ["train/a.jpg", "train/b.jpg", "val/c.jpg", "test/d.jpg"])
    assert inspect_dataset(table).warnings == []
    shutil.copy(tmp_path / "train/b.jpg", tmp_path / "test/d.jpg")
    result = tfcap("inspect", f"--data={table}", "--json")
    assert "identical to a train image, such as d.jpg and b.jpg" in result.err
    assert result.json["splits"] == {"train": 2, "val": 1, "test": 1}


def test_a_placeholder_image_is_reported(tmp_path):
    table = write_dataset(tmp_path, [f"{number}.jpg" for number in range(12)])
    for number in range(1, 4):
        shutil.copy(tmp_path / "0.jpg", tmp_path / f"{number}.jpg")
    (warning,) = inspect_dataset(table).warnings
    assert warning.startswith("4 images") and "0.jpg and 1.jpg" in warning


def test_dumped_images_are_named_by_relative_path_inside_the_directory(tmp_path):
    table = write_dataset(tmp_path / "data", ["x/a.jpg", "b.png", "../c.jpg"])
    inspect_dataset(table, dump_images=tmp_path / "dump")
    paths = sorted(path for path in (tmp_path / "dump").rglob("*") if path.is_file())
    names = [path.relative_to(tmp_path / "dump").as_posix() for path in paths]
    assert names == ["__/c.jpg.png", "b.png.png", "x/a.jpg.png"]
    with Image.open(paths[1]) as image:
        assert (image.format, image.mode, image.getpixel((1, 0))) == ("PNG", "RGB", (1, 1, 1))


def test_a_dump_never_replaces_an_input_or_follows_a_link(tmp_path):
    data = tmp_path / "data"
    table = write_dataset(data, ["x/a.jpg", "b.jpg", "dump/b.jpg.png"])
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/x").symlink_to(data)
    expected = {path: path.read_bytes() for path in data.rglob("*.*")}
    for directory, message in (
        (data / "dump", "is an image of the data set"),
        (data, "would be read as an image"),
        (tmp_path / "linked", "leaves the directory"),
    ):
        with pytest.raises(UserError, match=message):
            inspect_dataset(table, dump_images=directory)
    assert {path: path.read_bytes() for path in data.rglob("*.*")} == expected


def test_an_unknown_option_is_refused(tmp_path):
    with pytest.raises(UserError, match="caption_column"):
        inspect_dataset(tmp_path, captions_column="text")
