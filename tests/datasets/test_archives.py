"""Archives and embedded images are written to the cache, and nowhere else."""

import stat
import tarfile
import zipfile

import pytest

from tests.datasets.layout_writers import encode_png, write_file, write_tar
from tests.datasets.tables import list_rows, read_data, write_table
from tfcap.datasets import limits
from tfcap.errors import UserError

MEMBERS = {"a.png": encode_png(0), "a.txt": b"A dog"}


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TFCAP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def write_archive(path, content_by_name):
    if path.suffix != ".zip":
        return write_tar(path, content_by_name, "w:gz")
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in content_by_name.items():
            archive.writestr(name, content)
    return path


def list_files_outside_cache(directory):
    return {path.name for path in directory.iterdir()} - {"cache"}


@pytest.mark.parametrize("name", ["data.zip", "data.tar.gz"])
@pytest.mark.parametrize("member", ["../../../../x.txt", r"b\..\..\..\..\..\x.txt"])
def test_parent_directory_in_member_name_is_refused(tmp_path, name, member):
    with pytest.raises(UserError, match="outside its directory"):
        read_data(write_archive(tmp_path / name, MEMBERS | {member: b"x"}))
    assert not [*tmp_path.rglob("*.txt")]


@pytest.mark.parametrize("name", ["data.zip", "data.tgz"])
def test_absolute_member_name_stays_in_cache(tmp_path, name, cache_directory):
    members = {f"{tmp_path}/{member}": content for member, content in MEMBERS.items()}
    (path,) = read_data(write_archive(tmp_path / name, members)).table["path"]
    assert path.is_relative_to(cache_directory)
    assert list_files_outside_cache(tmp_path) == {name}


def test_links_are_not_extracted(tmp_path, cache_directory, caplog):
    outside = write_file(tmp_path / "outside.png", encode_png(1))
    with tarfile.open(write_tar(tmp_path / "data.tar", MEMBERS), "a") as archive:
        for name, link_type in (("b.png", tarfile.SYMTYPE), ("c.png", tarfile.LNKTYPE)):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = link_type, str(outside)
            archive.addfile(link)
    with zipfile.ZipFile(write_archive(tmp_path / "data.zip", MEMBERS), "a") as archive:
        link = zipfile.ZipInfo("b.png")
        link.external_attr = stat.S_IFLNK << 16
        archive.writestr(link, str(outside))
    for name in ("data.tar", "data.zip"):
        assert list_rows(read_data(tmp_path / name)) == [("a.png", "A dog")]
    assert {path.name for path in cache_directory.rglob("*.png")} == {"a.png"}
    assert "2 links" in caplog.text


def test_table_in_archive_cannot_name_a_file_outside(tmp_path):
    outside = write_file(tmp_path / "outside.png", encode_png(1))
    members = {"a.png": encode_png(0), "t.csv": f"a.png,A dog\n{outside},Private".encode()}
    assert list_rows(read_data(write_archive(tmp_path / "d.zip", members))) == [("a.png", "A dog")]


def test_changed_archive_is_extracted_again(tmp_path):
    for caption in ("A dog", "A cat"):
        archive = write_archive(tmp_path / "data.zip", MEMBERS | {"a.txt": caption})
        assert list_rows(read_data(archive)) == [("a.png", caption)]


def test_two_archives_with_one_stem_are_both_named(tmp_path):
    for name in ("data.tgz", "data.zip"):
        write_archive(tmp_path / name, MEMBERS)
    with pytest.raises(UserError, match=r"data\.tgz and .*data\.zip"):
        read_data(tmp_path)


def test_images_flag_takes_an_archive(tmp_path):
    file = write_table(tmp_path / "t.csv", ["image", "text"], [("a.png", "A cat")])
    images = write_archive(tmp_path / "images.zip", MEMBERS)
    assert list_rows(read_data(file, images=images)) == [("a.png", "A cat")]


def test_shard_names_give_the_splits(tmp_path):
    for number, split in enumerate(("train", "val", "test")):
        members = {"0.png": encode_png(number), "0.txt": split.encode()}
        write_tar(tmp_path / f"shards/birds-{split}-000000.tar", members)
    table = read_data(tmp_path / "shards").table
    assert list(table["split"]) == list(table["caption"]) == ["test", "train", "val"]


@pytest.mark.parametrize("name", ["data.zip", "data.tgz"])
def test_damaged_archive_leaves_nothing_in_cache(tmp_path, name, cache_directory):
    archive = write_archive(tmp_path / name, MEMBERS)
    archive.write_bytes(archive.read_bytes()[:100])
    with pytest.raises(UserError, match="damaged"):
        read_data(archive)
    with pytest.raises(UserError, match="same path"):
        read_data(write_archive(archive, MEMBERS | {"./a.png": encode_png(1)}))
    assert not [*cache_directory.rglob("*.png")]


def test_tar_truncated_between_members_is_refused(tmp_path):
    archive = write_tar(tmp_path / "data.tar", MEMBERS | {"b.png": encode_png(1)})
    archive.write_bytes(archive.read_bytes()[: 4 * 512 + 100])
    with pytest.raises(UserError, match="damaged"):
        read_data(archive)


@pytest.mark.parametrize("path", ["../../../x.png", "/..", "..", "a" * 999, None])
def test_embedded_image_stays_in_cache_and_is_repaired(tmp_path, cache_directory, path):
    rows = [({"bytes": encode_png(0), "path": path}, "A dog")]
    file = write_table(tmp_path / "t.parquet", ["image", "text"], rows)
    for _ in range(2):
        (image,) = read_data(file).table["path"]
        assert image.resolve().is_relative_to(cache_directory)
        assert image.read_bytes() == encode_png(0)
        image.write_bytes(b"")
    assert list_files_outside_cache(tmp_path) == {"t.parquet"}


def test_archive_inside_an_archive_holds_the_images(tmp_path):
    inner = write_archive(tmp_path / "images.zip", {f"{n}.png": encode_png(n) for n in range(3)})
    members = {"x/images.zip": inner.read_bytes(), "x/t.csv": "1.png,A dog", "__MACOSX/._x": ""}
    assert list_rows(read_data(write_archive(tmp_path / "d.zip", members))) == [("1.png", "A dog")]


def test_inner_archives_share_the_limits_of_the_outer_one(tmp_path, monkeypatch, cache_directory):
    monkeypatch.setattr(limits, "MAX_EXTRACTED_BYTES", 100_000)
    inner = write_archive(tmp_path / "a.tgz", MEMBERS | {"padding": bytes(60_000)}).read_bytes()
    assert list_rows(read_data(write_archive(tmp_path / "one.zip", {"1.tgz": inner})))
    with pytest.raises(UserError, match=r"two\.zip exceeds"):
        read_data(write_archive(tmp_path / "two.zip", {"1.tgz": inner, "2.tgz": inner}))
    assert len([*cache_directory.rglob("padding")]) == 1


def test_shards_are_found_in_split_directories(tmp_path):
    for number, split in enumerate(("test", "train", "val")):
        members = {"0.png": encode_png(number), "0.txt": b"A dog"}
        write_tar(tmp_path / f"repository/data/{split}/0.tar", members)
    assert list(read_data(tmp_path / "repository").table["split"]) == ["test", "train", "val"]


def test_zip_names_in_the_default_code_page_are_read(tmp_path):
    archive = write_archive(tmp_path / "d.zip", {"KXse.png": encode_png(0), "KXse.txt": "Cheese"})
    archive.write_bytes(archive.read_bytes().replace(b"KXse", "Käse".encode("cp437")))
    assert list_rows(read_data(archive)) == [("Käse.png", "Cheese")]
