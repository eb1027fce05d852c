import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.dicom_files import build_dicom, serialize_dicom
from tests.image_files import (
    OVERSIZED_SIDE,
    RED,
    build_oversized_files,
    build_red_png,
    encode_animation,
    encode_image,
    encode_red_square,
    encode_tiff,
    patch_bytes,
)
from tfcap.images.limits import MAX_FILE_BYTES, MAX_PIXELS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The memory cap needs Linux")

MAX_SIDE = 16_384


def read_under_cap(route, megabytes, directory):
    command = [sys.executable, "-m", "tests.images.read_under_cap", route, str(megabytes)]
    project = Path(__file__).parents[2]
    return json.loads(
        subprocess.check_output([*command, *sorted(directory.iterdir())], cwd=project)
    )


def write_files(directory, files):
    for name, contents in files.items():
        (directory / name).write_bytes(contents)


def declare_tiff_size(side, band_count):
    samples = np.zeros((1, 1, band_count), np.uint16)
    file = io.BytesIO(encode_tiff(samples, photometric="minisblack", planarconfig="contig"))
    with tifffile.TiffFile(file) as tiff:
        for name in ("ImageWidth", "ImageLength"):
            tiff.pages.first.tags[name].overwrite(side)
    return file.getvalue()


@pytest.mark.slow
def test_oversized_images_and_files_are_refused_from_the_header(tmp_path):
    files = build_oversized_files() | {
        "a.bmp": patch_bytes(
            encode_red_square(8, "BMP"), 18, "<2i", OVERSIZED_SIDE, OVERSIZED_SIDE
        ),
        "a.tif": declare_tiff_size(OVERSIZED_SIDE, 5),
        "a.dcm": serialize_dicom(
            build_dicom(np.uint16([[0]]), Rows=OVERSIZED_SIDE, Columns=OVERSIZED_SIDE)
        ),
    }
    write_files(
        tmp_path,
        files
        | {"long.jpg": encode_red_square(8, "JPEG"), "bands.tif": declare_tiff_size(5000, 200)},
    )
    os.truncate(tmp_path / "long.jpg", MAX_FILE_BYTES + 1)
    results = read_under_cap("header", 50, tmp_path)
    assert "more than 2,000,000,000 bytes" in results.pop("long.jpg")
    assert "bytes when decoded" in results.pop("bands.tif")
    assert results == dict.fromkeys(files, "more than 268,435,456 pixels; scale it down")


@pytest.mark.slow
def test_graph_refuses_oversized_images_and_decodes_one_frame_of_many(tmp_path):
    gif, webp = encode_red_square(1000, "GIF"), encode_animation(1000, "WEBP")
    gif = gif[:-1] + gif[gif.index(b"," + bytes(4)) : -1] * 1000 + b";"
    webp += webp[webp.rindex(b"ANMF") :] * 1000
    videos = {"video.gif": gif, "video.webp": patch_bytes(webp, 4, "<I", len(webp) - 8)}
    write_files(tmp_path, build_oversized_files() | videos)
    results = read_under_cap("graph", 400, tmp_path)
    assert [results.pop(name) for name in videos] == [RED, RED]
    assert results.keys() == build_oversized_files().keys()
    assert all("more than 268,435,456 pixels" in message for message in results.values())


@pytest.mark.slow
def test_images_at_the_limit_and_long_scans_are_read_in_little_memory(tmp_path):
    assert MAX_SIDE**2 == MAX_PIXELS
    gray = Image.new("L", (MAX_SIDE, MAX_SIDE), 100)
    frame_count = MAX_FILE_BYTES // 10**6 - 1
    video = serialize_dicom(
        build_dicom(np.full((1000, 1000), 100, np.uint8), NumberOfFrames=frame_count)
    )
    files = {
        "a.png": build_red_png(MAX_SIDE),
        "a.jpg": encode_image(gray, "JPEG"),
        "a.tif": encode_image(gray, "TIFF", compression="packbits"),
        "video.dcm": patch_bytes(video, len(video) - 10**6 - 4, "<I", frame_count * 10**6),
    }
    write_files(tmp_path, files)
    os.truncate(tmp_path / "video.dcm", len(video) + (frame_count - 1) * 10**6)
    expected = dict.fromkeys(files, [100] * 3) | {"a.png": RED}
    assert read_under_cap("both", 1700, tmp_path) == expected
