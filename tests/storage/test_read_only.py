"""Reads and writes on a real read-only mount, which also stops root."""

import pytest

from tests.fault_checks import write_photos
from tfcap.encoders.pretrained import PretrainedEncoder
from tfcap.errors import UserError
from tfcap.storage.atomic_write import write_file_atomically
from tfcap.storage.cache import CacheEntries, ensure_cached_directory, get_cache_directory

READ_ONLY_BIND = '--bind -o ro "$0"'


def test_read_only_cache_is_read_but_not_written(mount, tmp_path, monkeypatch):
    monkeypatch.setenv("TFCAP_CACHE", str(tmp_path))
    with CacheEntries(tmp_path / "features").open_writer() as write_entry:
        write_entry("abcd", b"content")
    ensure_cached_directory("shapes", lambda path: path.mkdir())

    monkeypatch.setenv("TFCAP_CACHE", str(directory := mount(READ_ONLY_BIND, tmp_path)))
    entries = CacheEntries(get_cache_directory() / "features")
    assert dict(entries) == {"abcd": b"content"}
    assert ensure_cached_directory("shapes", pytest.fail) == directory / "shapes"
    message = f"the cache {directory}: Read-only file system. Set TFCAP_CACHE"
    with pytest.raises(UserError, match=message), entries.open_writer():
        pytest.fail("The writer opened.")
    with pytest.raises(UserError, match=message):
        ensure_cached_directory("other", pytest.fail)


def test_prepare_fails_before_loading_the_encoder(tfcap, cache, mount, tmp_path, monkeypatch):
    cache.mkdir(exist_ok=True)
    monkeypatch.setenv("TFCAP_CACHE", str(mount(READ_ONLY_BIND, cache) / "absent"))
    monkeypatch.setattr(PretrainedEncoder, "load", lambda *_: pytest.fail("It was loaded."))
    result = tfcap(
        "prepare", f"--data={write_photos(tmp_path / 'photos', 6)}", f"--out={tmp_path}/run"
    )
    assert result.status == 1
    assert "cache/absent: Read-only file system. Set TFCAP_CACHE" in result.err


def test_write_error_names_the_directory_and_not_the_staging_path(mount, tmp_path):
    directory = mount(READ_ONLY_BIND, tmp_path)
    with pytest.raises(OSError, match="Read-only") as error:
        write_file_atomically(directory / "file", "text")
    assert error.value.filename == str(directory)
