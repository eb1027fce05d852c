import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from tests.datasets.tables import write_table
from tests.dicom_files import build_dicom, serialize_dicom
from tests.image_files import draw_scene
from tfcap.datasets import copies
from tfcap.datasets.copy_names import find_source_names
from tfcap.datasets.dataset import read_dataset
from tfcap.datasets.source import DataSource


def read_directory(directory, splits=None, **options):
    names = sorted(path.name for path in directory.glob("*.*") if path.suffix != ".csv")
    rows = [(name, f"Caption of {name}", (splits or {}).get(name, "")) for name in names]
    table = write_table(directory / "captions.csv", ["image", "caption", "split"], rows)
    return read_dataset(DataSource(table, **options))


def get_units(dataset):
    return sorted(dataset.table.groupby("unit")["image"].agg(sorted))


def draw_product(color="navy", logo_box=(50, 50, 60, 60)):
    image = Image.new("RGB", (128, 128), "white")
    draw = ImageDraw.Draw(image)
    draw.rounded_rectangle((36, 24, 92, 104), 8, color)
    draw.rectangle(logo_box, "white")
    return image


def draw_phantom(seed):
    """Returns the same body outline for each `seed`, with different faint structures inside."""
    y, x = np.mgrid[-1:1:128j, -1:1:128j]
    noise = np.random.default_rng(seed).integers(0, 30, (16, 16), np.uint8)
    structures = np.asarray(Image.fromarray(noise).resize((128, 128)))
    return Image.fromarray((200 * np.exp(-3 * x**2 - y**2) + structures).astype(np.uint8))


EDITS = {
    "recompressed": lambda image: image,
    "reduced": lambda image: image.resize((100, 75)),
    "stretched": lambda image: image.resize((256, 256)),
    "mirrored": ImageOps.mirror,
    "rotated": lambda image: image.rotate(90, expand=True),
    "darkened": lambda image: ImageEnhance.Brightness(image).enhance(0.9),
    "grayscale": ImageOps.grayscale,
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_copy_is_in_its_originals_unit_and_split(tmp_path, edit):
    for number in range(5):
        draw_scene(number).save(tmp_path / f"a{number}.jpg", quality=95)
        EDITS[edit](draw_scene(number)).save(tmp_path / f"b{number}.jpg", quality=50)
    dataset = read_directory(tmp_path)
    assert get_units(dataset) == [[f"a{number}.jpg", f"b{number}.jpg"] for number in range(5)]
    assert dataset.table.groupby("unit")["split"].nunique().max() == 1


def test_similar_images_are_not_copies(tmp_path):
    images = [
        *(draw_product(color) for color in ("navy", "darkred", "darkgreen", "black", "silver")),
        *(draw_product(logo_box=(60, top, 76, top + 8)) for top in (30, 60, 80)),
        *(draw_phantom(seed) for seed in range(20)),
        *(Image.new("RGB", (64, 64), (shade,) * 3) for shade in (100, 120)),
    ]
    for number, image in enumerate(images):
        image.save(tmp_path / f"{number}.png")
    assert len(get_units(read_directory(tmp_path))) == len(images)


@pytest.mark.slow
def test_real_aerial_tiles_are_not_copies(test_data):
    images = read_dataset(DataSource(test_data / "ucm", split_column="")).table
    assert images["unit"].nunique() >= 0.99 * images["digest"].nunique()


def test_a_link_between_nearly_all_images_is_ignored_with_a_warning(tmp_path):
    for quality in range(80, 90):
        draw_product().save(tmp_path / f"{quality}.jpg", quality=quality)
    dataset = read_directory(tmp_path)
    dataset.require_trainable()
    assert "10 images, nearly all, are nearly identical" in dataset.warnings[0]


def test_verification_is_linear_even_if_all_images_are_candidates(monkeypatch):
    signatures = np.zeros(300, copies.SIGNATURE)
    noise = np.random.default_rng(0).integers(0, 8, (300, 32, 32))
    signatures["luma"] = 0.9 * np.asarray(draw_phantom(0).resize((32, 32))) + noise
    pair_counts, verify_pairs = [], copies._verify_pairs
    monkeypatch.setattr(
        copies,
        "_verify_pairs",
        lambda *pair: pair_counts.append(len(pair[0])) or verify_pairs(*pair),
    )
    copies.match_signatures(signatures)
    assert 300 <= sum(pair_counts) <= 10 * 300


def test_signatures_are_cached_and_an_unwritable_cache_is_skipped(tmp_path, monkeypatch):
    for number in range(3):
        draw_scene(number // 2).save(tmp_path / f"{number}.jpg", quality=70 + number)
    monkeypatch.setenv("TFCAP_CACHE", str(tmp_path / "0.jpg/cache"))
    expected = get_units(read_directory(tmp_path))
    assert expected == [["0.jpg", "1.jpg"], ["2.jpg"]]
    monkeypatch.setenv("TFCAP_CACHE", str(tmp_path / "cache"))
    read_directory(tmp_path)
    monkeypatch.delattr(copies, "compute_signature")
    assert get_units(read_directory(tmp_path)) == expected


def test_a_truncated_image_has_no_signature(tmp_path):
    draw_scene(0).save(file := io.BytesIO(), "JPEG")
    (tmp_path / "a.jpg").write_bytes(file.getvalue()[:1000])
    assert copies.compute_signature(tmp_path / "a.jpg") == b""


@pytest.mark.parametrize(
    ("copy_names", "other_names", "source"),
    [
        ([f"val/gate_jpg.rf.{32 * '0'}.jpg", f"gate_jpg.rf.{32 * 'a'}.jpg"], [], "gate"),
        (["gate_flip.jpg", "Gate - Copy (2).JPG", "aug_3_gate.png"], ["gate.jpg"], "gate.jpg"),
        (["a_rotate_-7.5.jpg", "a_gaussian_noise.jpg", "a - Kopie.jpg"], ["a.jpg"], "a.jpg"),
        (["augmented/a_1_0.jpg", "a_1_aug_0_4821.jpg"], ["a_1.jpg", "a.jpg"], "a_1.jpg"),
        (["augmented/gate_rot90_hflip.jpg"], ["raw/gate.jpg"], "raw/gate.jpg"),
        (["dogs/1_mirrored.jpg"], ["cats/1.jpg", "dogs/1.jpg"], "dogs/1.jpg"),
        (["img012_aug1.jpg", "img012_aug_2.jpg", "img012_rotated.jpg"], [], "img012"),
        (["x_original_7.jpg_12345678-1234-1234-1234-123456789abc.jpg"], ["7.jpg"], "7.jpg"),
        ([], ["leaf_rot_1.jpg", "2024_aug_1.jpg", "aug_1.jpg", "trip.jpg", "trip (2).jpg"], ""),
        ([], ["aug_14_2023.jpg", "aug_14_001.jpg", "aug_15_001.jpg", "crop_3_1.jpg"], ""),
    ],
)
def test_copies_are_recognized_by_name(copy_names, other_names, source):
    assert find_source_names(copy_names + other_names) == dict.fromkeys(copy_names, source)


def test_freely_rotated_augmentations_are_joined_by_name(tmp_path):
    for number in range(3):
        for angle in (15, 40):
            draw_scene(number).rotate(angle).save(tmp_path / f"img{number}_rot{angle}.jpg")
    assert [len(unit) for unit in get_units(read_directory(tmp_path))] == [2, 2, 2]


def write_dicom_files(directory, patient_ids):
    for number, patient_id in enumerate(patient_ids):
        pixels = np.random.default_rng(number).integers(0, 256, (32, 32), np.uint8)
        content = serialize_dicom(build_dicom(pixels, PatientID=patient_id))
        (directory / f"{number}.dcm").write_bytes(content)


def test_dicom_headers_join_a_patient_without_exposing_the_id(tmp_path):
    write_dicom_files(tmp_path, ["KX1", "KX2", "KX3"] * 2)
    dataset = read_directory(tmp_path)
    assert get_units(dataset) == [[f"{number}.dcm", f"{number + 3}.dcm"] for number in range(3)]
    assert "kx" not in dataset.table.drop(columns="path").to_csv().lower()
    assert len(get_units(read_directory(tmp_path, group_column=""))) == 6

    given_splits = {"0.dcm": "train", "1.dcm": "val", "3.dcm": "test"}
    (warning,) = read_directory(tmp_path, given_splits).warnings
    assert "same patient" in warning and "3.dcm and 0.dcm" in warning and "KX" not in warning


def test_an_anonymizers_constant_id_joins_nobody(tmp_path):
    write_dicom_files(tmp_path, ["123456"] * 6)
    dataset = read_directory(tmp_path)
    assert len(get_units(dataset)) == 6
    assert "DICOM" in dataset.warnings[0]
