"""A corrupt file is always detected, and the same command writes it again."""

import json
import shutil
import struct

import pytest

from tests.fault_checks import assert_same_run, read_tree, write_photos
from tests.image_files import draw_scene, encode_image
from tfcap.records import feature_cache
from tfcap.records.tfrecords import Records

SHARD = "records/test-00000-of-00001.tfrecord"


def truncate_file(file):
    file.write_bytes(file.read_bytes()[:-3])


def flip_bit(file):
    content = bytearray(file.read_bytes())
    content[-9] ^= 1
    file.write_bytes(content)


def keep_one_record(file):
    content = file.read_bytes()
    file.write_bytes(content[: 16 + struct.unpack_from("<Q", content)[0]])  # a length, two sums


def delete_file(file):
    file.unlink()


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        (SHARD, truncate_file),
        (SHARD, keep_one_record),
        (SHARD, flip_bit),
        (SHARD, delete_file),
        ("records/test.index", truncate_file),
        ("vocabulary.txt", truncate_file),
        ("best.safetensors", truncate_file),
        ("best.safetensors", flip_bit),
    ],
)
def test_corrupt_file_is_refused_and_restored_by_train(
    tfcap, minimal_flags, reference_run, run, name, damage
):
    damage(run / name)
    tfcap("evaluate", f"--model={run}").assert_user_error("is damaged.*`tfcap (prepare|train)`")
    assert "damaged" in tfcap("train", *minimal_flags, f"--out={run}").err
    assert_same_run(run, reference_run)


def test_training_resumes_from_the_previous_checkpoint(tfcap, minimal_flags, reference_run, run):
    truncate_file(run / "checkpoint.safetensors")
    stderr = tfcap("train", *minimal_flags, f"--out={run}").err
    assert "checkpoint.safetensors is damaged. Going on from the end of epoch 2." in stderr
    assert_same_run(run, reference_run)


@pytest.mark.parametrize("damage", [truncate_file, delete_file])
def test_best_weights_survive_the_loss_of_both_checkpoints(tfcap, minimal_flags, run, damage):
    for file in run.glob("checkpoint*"):
        damage(file)
    before = read_tree(run)
    tfcap("train", *minimal_flags, f"--out={run}").assert_user_error(
        f"would replace.*--init_from={run}"
    )
    assert read_tree(run) == before


def test_newer_run_format_is_refused(tfcap, minimal_flags, run):
    manifest = json.loads((run / "run.json").read_text())
    manifest["format_version"] += 1
    (run / "run.json").write_text(json.dumps(manifest | {"settings": {"to_come": 1}}))
    before = read_tree(run)
    for command in (["train", *minimal_flags, f"--out={run}"], ["export", f"--model={run}"]):
        tfcap(*command).assert_user_error("newer format .*Upgrade tfcap")
    assert read_tree(run) == before


@pytest.fixture
def photos(cache, tmp_path):
    return write_photos(tmp_path / "photos", 15)


@pytest.fixture
def encoded_files(monkeypatch):
    encode, names = feature_cache.encode_in_full_batches, []

    def record_names(function, images, *args):
        names.extend(image.name for image in images.values())
        return encode(function, images, *args)

    monkeypatch.setattr(feature_cache, "encode_in_full_batches", record_names)
    return names


def test_only_corrupt_entries_and_changed_images_are_encoded_again(
    tfcap, photos, cache, encoded_files, tmp_path
):
    def prepare_records(name):
        encoded_files.clear()
        assert tfcap("prepare", f"--data={photos}", f"--out={tmp_path / name}").status == 0
        return read_tree(tmp_path / name / "records")

    records, original = prepare_records("first"), read_tree(cache)
    names = sorted(name for name in original if name.startswith("features-"))
    truncate_file(cache / names[0])
    flip_bit(cache / names[1])
    (cache / names[2]).write_bytes(b"")
    shutil.copy(cache / names[4], cache / names[3])
    assert (prepare_records("second"), read_tree(cache), len(encoded_files)) == (
        records,
        original,
        4,
    )

    (photos / "3.jpg").write_bytes(encode_image(draw_scene(99), "JPEG"))
    assert prepare_records("third") != records
    assert encoded_files == ["3.jpg"]


def test_image_modified_during_encoding_is_not_cached(tfcap, photos, cache, monkeypatch):
    encode = feature_cache.encode_in_full_batches

    def modify_image(function, images, *args):
        next(iter(images.values())).write_bytes(encode_image(draw_scene(99), "JPEG"))
        return encode(function, images, *args)

    monkeypatch.setattr(feature_cache, "encode_in_full_batches", modify_image)
    tfcap("prepare", f"--data={photos}", f"--out={photos}/run").assert_user_error(
        "changed just now"
    )
    assert not list(cache.glob("features-*/??/*"))


def test_newer_cache_entry_is_refused_and_kept(tfcap, photos, cache, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("tfcap.storage.cache.FORMAT_VERSION", 2)
        assert tfcap("prepare", f"--data={photos}", f"--out={tmp_path}/newer").status == 0
    before = read_tree(cache)
    tfcap("prepare", f"--data={photos}", f"--out={tmp_path}/run").assert_user_error("newer format")
    assert read_tree(cache) == before


def test_undecodable_image_may_be_deleted(tfcap, photos, tmp_path):
    run, corrupt_image = tmp_path / "run", photos / "2.jpg"
    command = ["prepare", f"--data={photos}", f"--out={run}"]
    corrupt_image.write_bytes(corrupt_image.read_bytes()[:2000])
    assert "2.jpg: damaged" in tfcap(*command).err
    records = [Records(run / "records", split) for split in ("train", "val", "test")]
    assert sum(len(list(split.iterate_references())) for split in records) == 14
    before = read_tree(run)
    corrupt_image.unlink()
    shutil.rmtree(run / "records")
    assert tfcap(*command).status == 0
    assert read_tree(run) == before
    (photos / "4.jpg").unlink()
    assert "other data" in tfcap(*command).err


def test_training_resumes_from_its_records_without_the_data(tfcap, run):
    assert "from epoch 4" in tfcap("train", f"--out={run}", "--epochs=4").err
    (run / SHARD).unlink()
    tfcap("train", f"--out={run}").assert_user_error("incomplete or damaged.*--data")
