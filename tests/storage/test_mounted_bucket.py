import errno
import os

import pytest

from tfcap.errors import UserError
from tfcap.storage.atomic_write import write_file_atomically


def test_file_system_without_rename_is_named(tmp_path, monkeypatch):
    def fail_like_mountpoint(source, target):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS), str(source))

    monkeypatch.setattr(os, "replace", fail_like_mountpoint)
    with pytest.raises(UserError, match=r"run\.json: .*does not support renaming.*local or NFS"):
        write_file_atomically(tmp_path / "run.json", "{}")
    assert not list(tmp_path.iterdir())
