import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.dicom_files import build_dicom, serialize_dicom
from tests.image_files import draw_scene, encode_image
from tfcap.images.thumbnails import create_thumbnail
from tfcap.reports.gallery import order_by_bisection


@given(st.integers(1, 5000), st.integers(2, 500))
def test_every_prefix_of_the_bisection_order_covers_the_range(count, prefix_length):
    order = order_by_bisection(count)
    assert sorted(order) == list(range(count))
    indices = sorted(order[:prefix_length])
    assert (indices[0], indices[-1]) == (0, count - 1)
    assert np.diff(indices, prepend=0).max() <= 2 * count / (prefix_length - 1) + 1


def encode_rotated_jpeg():
    exif = Image.Exif()
    exif[0x0112], exif[0x010E] = 6, "secret"
    return encode_image(Image.new("RGB", (800, 400), (9, 9, 9)), "JPEG", exif=exif)


@pytest.mark.parametrize(
    ("contents", "size", "gray"),
    [
        (encode_rotated_jpeg(), (50, 100), 9),
        (
            encode_rotated_jpeg().replace(b"\x01\x0e\0\x02", b"\x01\x1a\0\x02"),
            (50, 100),
            9,
        ),  # text as a number
        (encode_image(Image.new("RGB", (20, 10)), exif=b"no EXIF at all"), (20, 10), 0),
        (encode_image(Image.new("RGBA", (20, 10))), (20, 10), 255),
        (encode_image(Image.fromarray(np.full((10, 10), 2048, np.uint16))), (10, 10), 128),
        (serialize_dicom(build_dicom(np.uint16([[0, 900]] * 2).repeat(8, 1))), (16, 2), 0),
    ],
    ids=["rotated", "invalid tag", "invalid EXIF", "transparent", "12 bits", "DICOM"],
)
def test_thumbnail_is_upright_on_white_without_metadata(tmp_path, contents, size, gray):
    (tmp_path / "file").write_bytes(contents)
    jpeg = create_thumbnail(tmp_path / "file", 100)
    image = Image.open(io.BytesIO(jpeg))
    assert (image.size, image.getpixel((0, 0))) == (size, pytest.approx((gray,) * 3, abs=3))
    assert b"secret" not in jpeg


def test_truncated_image_has_no_thumbnail(tmp_path):
    (tmp_path / "file").write_bytes(encode_image(draw_scene(0), "JPEG")[:2000])
    assert create_thumbnail(tmp_path / "file", 100) == b""
