"""Small files that expand past a limit are refused, in a process that could not hold them."""

import gzip
import json
import os
import struct
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io

from tests.datasets.tables import list_rows, read_data, write_images, write_table
from tfcap.datasets.image_names import NameIndex
from tfcap.datasets.limits import MAX_CAPTION_CHARACTERS
from tfcap.datasets.readers import delimited

GIB, HEADER = 1 << 30, ["image", "caption"]
CAPPED_SCRIPT = """
import contextlib, io, json, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
from tfcap.cli.main import main
for flags in json.loads(sys.argv[1]):
    with contextlib.redirect_stderr(io.StringIO()) as stderr:
        status = main(["inspect", *flags])
    print(status, stderr.getvalue().strip())
"""


def rewrite_zip(file, transform=lambda name, content: content, declared_sizes=()):
    with zipfile.ZipFile(file) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, transform(name, content))
        for name, size in declared_sizes:
            archive.getinfo(name).file_size = size


def write_oversized_files(directory):
    """Yields each file's flags and the limit that it exceeds."""

    def write_small_table(name):
        return write_table(directory / name, HEADER, [("a.jpg", "A dog")])

    os.truncate(write_small_table("long.csv"), 3 * GIB)
    yield ["--data=long.csv"], "1 GiB"
    (directory / "lines.csv").write_text("image,caption" + "\n" * 50_000_001)
    yield ["--data=lines.csv"], "50,000,000 lines"
    rewrite_zip(
        write_small_table("zipped.xlsx"), declared_sizes=[("xl/worksheets/sheet1.xml", 3 * GIB)]
    )
    yield ["--data=zipped.xlsx"], "1 GiB"

    book = openpyxl.load_workbook(write_small_table("stray.xlsx"))
    book.active["XFD1048576"] = 1
    book.save(directory / "stray.xlsx")
    yield ["--data=stray.xlsx"], "stray cell"

    def repeat_shared_string(name, content):
        rows = b"".join(b'<row><c r="A%d" t="s"><v>0</v></c></row>' % n for n in range(3, 4_000))
        return content.replace(b"</sheetData>", rows + b"</sheetData>")

    rewrite_zip(write_small_table("shared.xlsx"), repeat_shared_string)
    with zipfile.ZipFile(directory / "shared.xlsx", "a") as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'a' * 10**6}</t></si></sst>")
    yield ["--data=shared.xlsx"], "1 GiB"

    text = pa.DictionaryArray.from_arrays(np.zeros(8_000, np.int32), ["a" * 500_000])
    for name, column in ("flat", text), ("nested", pa.ListArray.from_arrays([0, 8_000], text)):
        table = pa.table({"image": ["a.jpg"] * len(column), "caption": column})
        pq.write_table(table, directory / f"{name}.parquet", store_schema=False)
        yield [f"--data={name}.parquet"], "1 GiB"
    table = pa.table(dict.fromkeys(HEADER, pa.nulls(26_000_000)))
    pq.write_table(table, directory / "rows.parquet")
    yield ["--data=rows.parquet"], "50,000,000 cells"

    write_small_table("small.csv")
    np.savez(directory / "zipped.npz", names=["a.jpg"], features=np.ones((1, 2)))
    rewrite_zip(directory / "zipped.npz", declared_sizes=[("features.npy", 40 * GIB)])
    yield ["--data=small.csv", "--features=zipped.npz"], "32 GiB"
    np.savez(directory / "header.npz", names=["a.jpg"], features=np.ones((1, 2)))
    huge = b"(1, 2), }" + b" " * 10, b"(1, 20000000000), }"
    rewrite_zip(directory / "header.npz", lambda _, content: content.replace(*huge))
    yield ["--data=small.csv", "--features=header.npz"], "does not fit in memory"
    scipy.io.savemat(directory / "huge.mat", {"feats": np.ones((7, 9))})
    shapes = (np.array(shape, "<i4").tobytes() for shape in [(7, 9), (10**5, 10**5)])
    (directory / "huge.mat").write_bytes((directory / "huge.mat").read_bytes().replace(*shapes))
    yield ["--data=small.csv", "--features=huge.mat"], "32 GiB"


def write_oversized_archives(directory):
    for name, size, limit in (("ratio", GIB, "100 times"), ("total", 300 * GIB, "256 GiB")):
        with zipfile.ZipFile(directory / f"{name}.zip", "w") as archive:
            archive.writestr("a.jpg", b"0")
            archive.getinfo("a.jpg").file_size = size
        yield [f"--data={name}.zip"], limit
    end_records = struct.pack("<4s28xQ58x", b"PK\6\6", 30_000_000)
    (directory / "members.zip").write_bytes(end_records)
    yield ["--data=members.zip"], "1,000,000 members"

    def write_tar_gz(name, member_type, size, header_count=1):
        info = tarfile.TarInfo("a/b/c/d/e/f/g/h.jpg")
        info.type, info.size = member_type, size
        zeros = gzip.compress(bytes(1 << 24)) * (size >> 24)
        (directory / name).write_bytes(gzip.compress(info.tobuf() * header_count) + zeros)

    write_tar_gz("large.tgz", tarfile.REGTYPE, 3 * GIB)
    yield ["--data=large.tgz"], "100 times"
    write_tar_gz("many.tgz", tarfile.REGTYPE, 0, header_count=10_000)
    yield ["--data=many.tgz"], "100 times"
    write_tar_gz("name.tgz", tarfile.GNUTYPE_LONGNAME, 3 * GIB)
    yield ["--data=name.tgz"], "damaged"

    content = pa.DictionaryArray.from_arrays(np.zeros(8_000, np.int32), [bytes(500_000)])
    table = pa.table({"image": pa.StructArray.from_arrays([content], ["bytes"])})
    table = table.append_column("caption", pa.array(["A dog"] * len(content)))
    pq.write_table(table, directory / "images.parquet", store_schema=False)
    yield ["--data=images.parquet"], "100 times"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS is Linux's")
def test_oversized_files_are_refused_under_a_memory_cap(tmp_path):
    commands, limits = zip(
        *write_oversized_files(tmp_path), *write_oversized_archives(tmp_path), strict=True
    )
    # Each thread and each allocator's arena takes address space that it never uses.
    environment = {
        "OMP_NUM_THREADS": "1",
        "MALLOC_ARENA_MAX": "1",
        "ARROW_DEFAULT_MEMORY_POOL": "system",
    }
    command = [sys.executable, "-c", CAPPED_SCRIPT, json.dumps(commands)]
    process = subprocess.run(
        command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    for line, limit in zip(process.stdout.splitlines(), limits, strict=True):
        assert line.startswith("1 tfcap: ") and limit in line


def test_long_caption_is_never_truncated(tmp_path):
    write_images(tmp_path, "a.jpg")
    longest, too_long = "a" * MAX_CAPTION_CHARACTERS, "A line, and\n" * 20_000
    write_table(tmp_path / "t.csv", HEADER, [("a.jpg", too_long), ("a.jpg", longest)])
    dataset = read_data(tmp_path)
    assert list_rows(dataset) == [("a.jpg", longest)]
    assert dataset.skipped == [("t.csv:2", "the caption is over 10,000 characters")]


def test_unclosed_quotes_take_linear_time(tmp_path, monkeypatch):
    calls, is_record_start = [], delimited._LineParser._is_record_start
    monkeypatch.setattr(
        delimited._LineParser,
        "_is_record_start",
        lambda *line: calls.append(1) or is_record_start(*line),
    )
    write_images(tmp_path, "a.jpg")
    (tmp_path / "t.csv").write_text("image,caption\n" + 'a,x","open\n' * 500)
    assert len(read_data(tmp_path).table) == 500
    assert 0 < len(calls) < 2 * 500


def test_matches_of_a_common_file_name_are_cached():
    index = NameIndex(f"{number}/front.jpg" for number in range(100))
    first, second = (index.find_matches(f"C:/{directory}/front.jpg") for directory in "ab")
    assert first is second and len(first) == 100
