"""Each file is compared with the 8-bit image from which the test made it."""

import io
import logging
import struct
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from tests.image_files import (
    build_bgr_profile,
    build_exif,
    build_srgb_profile,
    compute_mean_error,
    draw_logo,
    draw_scene,
    encode_image,
    encode_tiff,
)
from tfcap.images.dump import write_encoder_input
from tfcap.images.files import check_header, read_image_bytes, walk_images
from tfcap.images.limits import ImageError
from tfcap.images.thumbnails import read_rgb_image

SCENE = ImageOps.autocontrast(draw_scene(0, 96, 64))
RGB = np.asarray(SCENE)
GRAY = RGB[..., 0]
RGB_12_BIT = np.round(RGB / 255 * 4095).astype(np.uint16)


@pytest.fixture
def dump_pixels(tmp_path):
    def dump_file(contents):
        (tmp_path / "image").write_bytes(contents)
        check_header(tmp_path / "image")
        write_encoder_input(tmp_path / "image", tmp_path / "dump/image.png")
        with Image.open(tmp_path / "dump/image.png") as image:
            assert (image.format, image.mode, image.info) == ("PNG", "RGB", {})
            return np.asarray(image)

    return dump_file


def convert_to_rgb(pixels):
    return np.asarray(Image.fromarray(pixels).convert("RGB"))


def add_bands(samples, band_count):
    return np.dstack([samples, *[samples[::-1, :, :1]] * band_count])


def encode_heic(image, **options):
    pillow_heif.from_pillow(image).save(file := io.BytesIO(), quality=95, chroma=444, **options)
    return file.getvalue()


COLOR_TIFFS = {
    "float in [0, 1]": (np.float32(RGB / 255), {}),
    "float in [0, 255]": (np.float64(RGB), {}),
    "float in [-1, 1]": (np.float16(RGB / 127.5 - 1), {}),
    "12 bits in 16": (RGB_12_BIT, {}),
    "packed 12 bits": (RGB_12_BIT, {"bitspersample": 12}),
    "16 bits, big-endian": (np.uint16(RGB) * 257, {"byteorder": ">", "compression": "lzw"}),
    "32 bits": (np.uint32(RGB) << 24, {"bigtiff": True}),
    "signed": (np.int16(RGB) * 30 - 2000, {"tile": (32, 32), "compression": "zstd"}),
    "planar": (RGB_12_BIT.transpose(2, 0, 1), {"planarconfig": "separate"}),
    "near-infrared band": (add_bands(RGB_12_BIT, 1), {"extrasamples": ["unspecified"]}),
    "near infrared declared as alpha": (
        np.dstack([RGB_12_BIT, np.arange(GRAY.size, dtype=np.uint16).reshape(GRAY.shape)]),
        {"extrasamples": ["unassalpha"]},
    ),
    "8-bit near-infrared band": (add_bands(RGB, 1), {"extrasamples": ["unspecified"]}),
    "13 bands": (
        add_bands(RGB_12_BIT, 10),
        {"photometric": "minisblack", "planarconfig": "contig"},
    ),
    "3 gray bands": (RGB, {"photometric": "minisblack", "planarconfig": "contig"}),
    "rows as pages": (add_bands(RGB_12_BIT, 3), {"photometric": None}),
    "8-bit rows as pages": (add_bands(RGB, 3), {"photometric": None}),
    "16-bit CMYK": (np.uint16(SCENE.convert("CMYK")) * 257, {"photometric": "separated"}),
    "pages": (np.stack([RGB_12_BIT, RGB_12_BIT[::-1]]), {}),
    "rotated": (np.rot90(RGB_12_BIT), {"extratags": [(274, "H", 1, 6)]}),
    "8-bit rotated": (np.rot90(RGB), {"extratags": [(274, "H", 1, 6)]}),
    "profile": (np.uint16(RGB[..., ::-1]) * 257, {"iccprofile": build_bgr_profile()}),
}


@pytest.mark.parametrize("kind", COLOR_TIFFS)
def test_color_tiff_gives_the_8_bit_image(kind, dump_pixels):
    samples, options = COLOR_TIFFS[kind]
    contents = encode_tiff(samples, **{"photometric": "rgb"} | options)
    assert compute_mean_error(dump_pixels(contents), RGB) < 0.5
    assert compute_mean_error(Image.open(io.BytesIO(read_image_bytes(contents))), RGB) < 0.5


GRAY_TIFFS = {
    "signed 8 bits": (np.int8(GRAY.astype(int) - 128), {}),
    "small floats": (GRAY * 1e-4, {}),
    "floats with an offset": (np.float32(GRAY / 25 + 200), {}),
    "16 bits with an offset": (np.uint16(GRAY) * 4 + 29_000, {}),
    "white is zero": (np.uint16(255 - GRAY) * 257, {"photometric": "miniswhite"}),
    "two bands": (add_bands(RGB_12_BIT[..., :1], 1), {"planarconfig": "contig"}),
}


@pytest.mark.parametrize("kind", GRAY_TIFFS)
def test_gray_tiff_gives_the_8_bit_image(kind, dump_pixels):
    samples, options = GRAY_TIFFS[kind]
    pixels = dump_pixels(encode_tiff(samples, **options))
    assert compute_mean_error(pixels, convert_to_rgb(GRAY)) < 0.5


@pytest.mark.parametrize(
    ("dtype", "nodata", "is_declared"),
    [("i2", 30000, True), ("u2", 65535, True), ("f4", -1e20, True)]
    + [("f4", value, False) for value in (np.nan, -np.inf, -9999, np.finfo("f4").min)],
)
def test_missing_data_is_black_and_does_not_set_the_range(dtype, nodata, is_declared, dump_pixels):
    samples = np.pad((GRAY * (1023 / 255)).astype(dtype), 8, constant_values=nodata)
    tags = [(42113, "s", 0, str(nodata))] if is_declared else []
    pixels = dump_pixels(encode_tiff(samples, extratags=tags))
    assert compute_mean_error(pixels[..., 0], np.pad(GRAY, 8)) < 0.5


@pytest.mark.parametrize(
    ("dtype", "encode"),
    [("u2", imagecodecs.png_encode), ("u2", encode_tiff), ("i4", encode_tiff), ("f4", encode_tiff)],
)
@pytest.mark.parametrize("channels", [0, slice(3)], ids=["gray", "color"])
def test_hot_pixels_do_not_set_the_range(dtype, encode, channels, dump_pixels):
    samples = RGB_12_BIT[..., channels].astype(dtype)
    samples[5, 10:14] = 65535
    assert compute_mean_error(dump_pixels(encode(samples)), convert_to_rgb(RGB[..., channels])) < 1


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, encode_tiff])
def test_16_bit_alpha_is_composited(encode, dump_pixels):
    alpha = np.full(GRAY.shape, 65535, np.uint16)
    alpha[:20], expected = 0, RGB.copy()
    expected[:20] = 255
    assert compute_mean_error(dump_pixels(encode(np.dstack([RGB_12_BIT, alpha]))), expected) < 0.5


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
@pytest.mark.parametrize("image_format", ["HEIC", "AVIF"])
def test_phone_formats_are_upright_and_in_srgb(image_format, orientation, dump_pixels):
    stored = Image.fromarray(RGB[..., ::-1])
    stored.info = {"exif": build_exif(orientation), "icc_profile": build_bgr_profile()}
    if image_format == "HEIC":
        contents = encode_heic(Image.fromarray(RGB[..., ::-1]), **stored.info)
    else:
        contents = encode_image(stored, "AVIF", quality=95, subsampling="4:4:4", **stored.info)
    expected = np.asarray(ImageOps.exif_transpose(stored))[..., ::-1]
    assert compute_mean_error(dump_pixels(contents), expected) < 3


def test_10_bit_heic_is_read(dump_pixels):
    container = pillow_heif.from_bytes("RGB;16", SCENE.size, (np.uint16(RGB) * 257).tobytes())
    container.save(file := io.BytesIO(), quality=95, chroma=444)
    assert compute_mean_error(dump_pixels(file.getvalue()), RGB) < 3


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_color_profile_is_applied_once(image_format, dump_pixels):
    options = {"quality": 98, "subsampling": 0} if image_format == "JPEG" else {"lossless": True}
    stored = Image.fromarray(RGB[..., ::-1])
    contents = encode_image(stored, image_format, icc_profile=build_bgr_profile(), **options)
    assert compute_mean_error(dump_pixels(contents), RGB) < 2
    assert compute_mean_error(dump_pixels(read_image_bytes(contents)), RGB) < 2
    assert read_image_bytes(Image.open(io.BytesIO(contents))) == read_image_bytes(contents)


def test_color_profile_applies_to_a_palette_and_keeps_alpha(dump_pixels):
    contents = encode_image(draw_logo("blue").quantize(), icc_profile=build_bgr_profile())
    assert dump_pixels(contents)[[0, 20], 20].tolist() == [[255, 255, 255], [255, 0, 0]]


def test_gray_profile_is_applied(dump_pixels):
    profile = bytearray(build_srgb_profile().replace(b"RGB ", b"GRAY", 1).replace(b"rTRC", b"kTRC"))
    struct.pack_into(">H2xi", profile, profile.index(b"para") + 8, 0, 1 << 16)  # gamma 1
    contents = encode_image(Image.new("L", (8, 8), 55), icc_profile=bytes(profile))
    assert dump_pixels(contents)[0, 0].tolist() == pytest.approx([128] * 3, abs=1)


def test_cmyk_profile_is_applied(dump_pixels):
    identity_curve, neutral_gray = bytes(range(256)), bytes([137, 128, 128])  # L* of sRGB 128
    table = b"mft1\0\0\0\0\4\3\2\0" + (np.eye(3) * 65536).astype(">i4").tobytes()
    table += identity_curve * 4 + neutral_gray * 2**4 + identity_curve * 3
    header = build_srgb_profile()[4:128].replace(b"mntrRGB XYZ ", b"scnrCMYKLab ")
    profile = struct.pack(">I124sI4s2I", 144 + len(table), header, 1, b"A2B0", 144, len(table))
    contents = encode_image(SCENE.convert("CMYK"), "JPEG", icc_profile=profile + table)
    assert compute_mean_error(dump_pixels(contents), 128) < 2


@pytest.mark.parametrize("profile", [build_srgb_profile(), b"invalid"], ids=["srgb", "invalid"])
def test_file_with_an_srgb_or_invalid_profile_is_not_converted(profile):
    contents = encode_image(SCENE, "JPEG", icc_profile=profile)
    assert read_image_bytes(contents) == contents


@pytest.mark.parametrize("image_format", ["JPEG", "TIFF"])
def test_large_image_is_reduced_before_its_color_conversion(image_format):
    image = SCENE.resize((1600, 1400))
    contents = encode_image(image, image_format, icc_profile=build_bgr_profile())
    converted = Image.open(io.BytesIO(read_image_bytes(contents)))
    assert compute_mean_error(converted, np.asarray(image.reduce(2))[..., ::-1]) < 3


@pytest.mark.parametrize(("color", "background"), [("white", 0), ("#f8f8f0", 0), ("#ccc", 255)])
def test_background_is_black_only_for_content_that_white_would_hide(color, background, dump_pixels):
    assert dump_pixels(encode_image(draw_logo(color)))[0, 0].tolist() == [background] * 3


@pytest.mark.parametrize("chunk_type", ["zTXt", "iTXt"])
def test_png_with_large_text_is_read(chunk_type, dump_pixels):
    metadata = PngImagePlugin.PngInfo()
    add_chunk = metadata.add_text if chunk_type == "zTXt" else metadata.add_itxt
    add_chunk("parameters", "a" * 3 * 10**6, zip=True)
    assert np.array_equal(dump_pixels(encode_image(SCENE, pnginfo=metadata)), RGB)


@pytest.mark.parametrize(
    "array",
    [RGB, RGB / 255, np.float32(RGB), np.int64(RGB), np.uint16(RGB) * 257, np.asfortranarray(RGB)],
    ids=["uint8", "unit floats", "floats", "int64", "uint16", "column-major"],
)
def test_array_gives_the_pixels_of_the_pillow_image(array):
    assert read_image_bytes(array) == read_image_bytes(SCENE)


@pytest.mark.parametrize("mode", ["1", "L", "LA", "RGBA"])
def test_array_may_be_gray_or_have_alpha(mode):
    image = draw_logo("orange").convert(mode)
    assert read_image_bytes(np.asarray(image)) == read_image_bytes(image)


def test_file_object_is_read_from_its_start():
    SCENE.save(file := io.BytesIO(), "JPEG")
    assert read_image_bytes(file) == file.getvalue()


def open_and_close(contents, is_loaded):
    with Image.open(file := io.BytesIO(contents)) as image:
        if is_loaded:
            image.load()
            image.close()
    file.close()
    return image


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (RGB.transpose(2, 0, 1), r"shape \(3, 64, 96\)"),
        (np.zeros((0, 4, 3)), "shape"),
        (RGB / 127.5 - 1, "from -1 to 1"),
        (np.full((4, 4), np.nan), "nan"),
        (np.array([["a"]]), "expected numbers"),
        (None, "type NoneType"),
        (io.StringIO("text"), "text mode"),
        (open_and_close(encode_image(SCENE), is_loaded=True), "closed"),
        (open_and_close(encode_image(SCENE), is_loaded=False), "closed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_object_is_refused(image, message):
    with pytest.raises(ImageError, match=message):
        read_image_bytes(image)


@pytest.mark.parametrize(
    "contents",
    [encode_heic(SCENE), encode_image(SCENE, "AVIF"), encode_tiff(RGB_12_BIT, compression="zlib")],
    ids=["heic", "avif", "tiff"],
)
def test_truncated_file_is_refused_without_diagnostics(contents, caplog, recwarn):
    for length in [*range(0, 40, 3), *range(40, len(contents) * 3 // 4, len(contents) // 20)]:
        with pytest.raises(ImageError):
            read_image_bytes(contents[:length])
    assert (caplog.text, list(recwarn)) == ("", [])


def test_reduced_image_is_upright_and_keeps_its_aspect_ratio(tmp_path):
    image = draw_scene(0, 1200, 800)
    image.rotate(90, expand=True).save(tmp_path / "a.jpg", exif=build_exif(6))
    assert compute_mean_error(read_rgb_image(tmp_path / "a.jpg", 60), image.resize((60, 40))) < 3


def test_unreadable_directory_is_reported(tmp_path):
    errors = []
    assert not list(walk_images(tmp_path / "missing", errors.append))
    assert [error.filename for error in errors] == [str(tmp_path / "missing")]


def test_reading_in_threads_leaves_global_state_unchanged(monkeypatch):
    def get_state():
        logger = logging.getLogger("tifffile")
        return Image.MAX_IMAGE_PIXELS, list(warnings.filters), logger.level, list(logger.filters)

    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    files = [encode_image(SCENE, "BMP"), encode_tiff(RGB_12_BIT)]
    expected_pixels, expected_state = list(map(read_image_bytes, files)), get_state()
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(read_image_bytes, files * 10)) == expected_pixels * 10
    assert get_state() == expected_state


def test_first_use_changes_no_setting_of_pillow_and_imports_only_what_it_needs(tmp_path):
    SCENE.save(tmp_path / "a.tif")
    program = """
import sys, warnings, numpy
from PIL import Image
expected = Image.MAX_IMAGE_PIXELS, list(warnings.filters)
from tfcap.images.files import read_image_bytes
read_image_bytes(sys.argv[1])
assert (Image.MAX_IMAGE_PIXELS, warnings.filters) == expected
assert not {"pydicom", "tifffile", "pi_heif", "tensorflow"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "a.tif"], check=True)
