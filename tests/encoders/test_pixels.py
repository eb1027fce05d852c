import io
import struct
from contextlib import suppress

import imagecodecs
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageCms, ImageOps, PngImagePlugin

from tests.image_files import (
    build_bgr_profile,
    build_exif,
    compute_mean_error,
    draw_logo,
    draw_scene,
    encode_image,
    encode_tiff,
)
from tfcap.encoders.pixels import decode_image, decode_pixels
from tfcap.images.dump import write_encoder_input
from tfcap.images.files import ImageError, read_image_bytes

SIZE = 224
decode_in_graph = tf.function(
    lambda contents: decode_pixels(contents, SIZE), [tf.TensorSpec([], tf.string)], autograph=False
)


def decode_with_pillow(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if profile := image.info.get("icc_profile"):
        srgb, mode = ImageCms.createProfile("sRGB"), "RGBA" if image.mode == "RGBA" else "RGB"
        with suppress(ImageCms.PyCMSError):  # Some gray photos have an RGB profile.
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode=mode)
    image = image.convert("RGBA")
    composited = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return np.asarray(composited.convert("RGB").resize((SIZE, SIZE), Image.Resampling.BICUBIC))


def add_transparent_region(image, alpha=0):
    image = image.convert("RGBA")
    image.paste((10, 200, 30, alpha), (20, 20, 150, 150))
    return image


def test_jpeg_is_decoded_exactly():
    file = encode_image(draw_scene(0, SIZE, SIZE), "JPEG")
    assert np.array_equal(decode_in_graph(file), Image.open(io.BytesIO(file)))


def encode_gif_with_local_palette():
    return encode_image(add_transparent_region(draw_scene(0)), "GIF", include_color_table=True)


def encode_gif_smaller_than_its_screen():
    file = bytearray(encode_image(add_transparent_region(draw_scene(0)), "GIF"))
    frame = file.index(b"," + struct.pack("<4H", 0, 0, 320, 240))
    struct.pack_into("<2H", file, 6, 400, 300)
    struct.pack_into("<2H", file, frame + 1, 50, 10)
    return bytes(file)


FILES = {
    "large": lambda: encode_image(draw_scene(0, 1500, 400), "JPEG"),
    "fine stripes": lambda: encode_image(Image.fromarray(np.tile(np.uint8([0, 255]), (90, 500)))),
    "a long strip": lambda: encode_image(draw_scene(0).resize((70_000, 3))),
    "one pixel": lambda: encode_image(draw_scene(0, 1, 1)),
    "progressive": lambda: encode_image(draw_scene(0), "JPEG", progressive=True),
    "gray jpeg": lambda: encode_image(draw_scene(0).convert("L"), "JPEG"),
    "cmyk": lambda: encode_image(draw_scene(0).convert("CMYK"), "JPEG"),
    "one bit": lambda: encode_image(draw_scene(0).convert("1")),
    "palette": lambda: encode_image(draw_scene(0).quantize(16)),
    "palette with alpha": lambda: encode_image(
        add_transparent_region(draw_scene(0), 100).quantize()
    ),
    "alpha": lambda: encode_image(add_transparent_region(draw_scene(0), 100)),
    "gray with alpha": lambda: encode_image(add_transparent_region(draw_scene(0)).convert("LA")),
    "keyed": lambda: encode_image(
        add_transparent_region(draw_scene(0)).convert("RGB"), transparency=(10, 200, 30)
    ),
    "webp": lambda: encode_image(draw_scene(0), "WEBP"),
    "webp with alpha": lambda: encode_image(add_transparent_region(draw_scene(0), 100), "WEBP"),
    "animated webp": lambda: encode_image(
        draw_scene(0), "WEBP", save_all=True, append_images=[draw_scene(1)]
    ),
    "gif with transparency": lambda: encode_image(add_transparent_region(draw_scene(0)), "GIF"),
    "gif with transparency and a local palette": encode_gif_with_local_palette,
    "gif smaller than its screen": encode_gif_smaller_than_its_screen,
    "gif of two colors": lambda: encode_image(draw_scene(0).convert("1"), "GIF", comment="a" * 600),
    "animated gif": lambda: encode_image(
        draw_scene(0), "GIF", save_all=True, append_images=[draw_scene(1)]
    ),
    "bmp": lambda: encode_image(draw_scene(0), "BMP"),
}


@pytest.mark.parametrize("kind", FILES)
def test_graph_agrees_with_pillow(kind):
    file = FILES[kind]()
    assert compute_mean_error(decode_in_graph(file), decode_with_pillow(file)) < 1


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_upright(orientation, image_format, byte_order):
    file = encode_image(draw_scene(0), image_format, exif=build_exif(orientation, byte_order))
    assert compute_mean_error(decode_in_graph(read_image_bytes(file)), decode_with_pillow(file)) < 1


@pytest.mark.parametrize(
    "tail", [b"", b"II*\0", b"MM\0*\xff\xff\xff\xff", b"II*\0\x08\0\0\0\xff\xff"]
)
def test_broken_exif_is_ignored(tail):
    file = encode_image(draw_scene(0), "JPEG", exif=b"Exif\0\0" + tail)
    assert np.array_equal(
        decode_in_graph(file), decode_in_graph(encode_image(draw_scene(0), "JPEG"))
    )


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
@pytest.mark.parametrize("bits", [9, 10, 12, 13, 16])
def test_16_bit_gray_keeps_its_contrast(bits, image_format):
    gray = draw_scene(0).convert("L")
    samples = Image.fromarray((np.asarray(gray) / 255 * (2**bits - 1)).astype(np.uint16))
    assert (
        compute_mean_error(
            decode_in_graph(read_image_bytes(encode_image(samples, image_format))),
            decode_with_pillow(encode_image(gray)),
        )
        < 1
    )


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (b"", "no image"),
        (b"<html>Not found</html>", "no image"),
        (encode_image(draw_scene(0), "TIFF"), "is TIFF"),
        (encode_image(draw_scene(0).quantize(), "BMP"), "24-bit"),
        (encode_image(draw_scene(0), "JPEG")[:3000], "JPEG"),
        (encode_image(draw_scene(0), "GIF")[:3000], "GIF"),
        (bytes(128) + b"DICM", "is DICOM"),
    ],
    ids=["empty", "page", "tiff", "palette bmp", "cut off", "cut-off gif", "dicom"],
)
def test_graph_refuses_what_it_cannot_decode(file, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        decode_in_graph(file)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF"])
def test_a_file_cut_off_anywhere_is_refused(image_format):
    file = encode_image(draw_scene(0, 40, 30), image_format)
    for length in [*range(40), *range(40, len(file) * 3 // 4, 61)]:
        with pytest.raises(tf.errors.InvalidArgumentError):
            decode_in_graph(file[:length])
        with pytest.raises((ImageError, tf.errors.InvalidArgumentError)):
            decode_in_graph(read_image_bytes(file[:length]))


def test_one_scene_in_eight_orientations_is_upright(test_data):
    paths = sorted(test_data.glob("images/exif/Landscape_*.jpg"))
    upright, *rotated = (decode_in_graph(path.read_bytes()).numpy() for path in paths)
    assert len(rotated) == 7
    # Each shows a different digit, so they are not quite equal.
    assert (
        max(compute_mean_error(image, upright) for image in rotated)
        < compute_mean_error(upright[:, ::-1], upright) / 5
    )


@pytest.mark.slow
def test_real_photos_and_unusual_files_agree_with_pillow(test_data):
    patterns = "coco/val2017/*.jpg", "images/exif/*.jpg", "images/misc/*", "xray/images/*"
    paths = [path for pattern in patterns for path in test_data.glob(pattern)]
    assert len(paths) == 70
    for path in paths:
        assert (
            compute_mean_error(
                decode_in_graph(read_image_bytes(path)), decode_with_pillow(path.read_bytes())
            )
            < 1
        ), path


def encode_with_hot_pixel(channels):
    samples = np.asarray(draw_scene(0, 200, 600), np.uint16)[..., channels] * 16
    samples[3, 4] = 65535
    return imagecodecs.png_encode(samples)


def encode_webp_with_exif_prefix():
    # Pillow removes one prefix.
    return encode_image(draw_scene(0), "WEBP", exif=b"Exif\0\0" + build_exif(6))


def encode_png_with_large_text():
    (metadata := PngImagePlugin.PngInfo()).add_text("workflow", "a" * 10**7, zip=True)
    return encode_image(draw_scene(0), pnginfo=metadata)


# Files that preprocessing version 1 read incorrectly or refused.
CORRECTED_FILES = {
    "hot pixel": lambda: encode_with_hot_pixel(0),
    "hot pixel in color": lambda: encode_with_hot_pixel(slice(3)),
    "white png": lambda: encode_image(draw_logo("white")),
    "white webp": lambda: encode_image(draw_logo("white"), "WEBP"),
    "white gif": lambda: encode_image(draw_logo("white"), "GIF"),
    "white 16-bit png": lambda: imagecodecs.png_encode(np.uint16(draw_logo("white")) * 257),
    "exif prefix": encode_webp_with_exif_prefix,
    "large text": encode_png_with_large_text,
}


@pytest.mark.parametrize("kind", FILES | CORRECTED_FILES)
def test_dumped_image_is_the_one_that_the_graph_decodes(kind, tmp_path):
    """Both for the bytes that Python passes on, and for the file, as an export receives it."""
    (tmp_path / "image").write_bytes(file := (FILES | CORRECTED_FILES)[kind]())
    write_encoder_input(tmp_path / "image", tmp_path / "dump.png")
    expected = Image.open(tmp_path / "dump.png").resize((SIZE, SIZE), Image.Resampling.BICUBIC)
    assert compute_mean_error(decode_in_graph(read_image_bytes(file)), expected) < 1
    assert compute_mean_error(decode_in_graph(file), expected) < 1


def decode_version_1(file):
    return decode_image(tf.constant(read_image_bytes(file, 1)), 1, tf.identity).numpy()


def test_version_1_keeps_its_pixels():
    scene = np.asarray(draw_scene(0))
    assert np.median(decode_version_1(encode_with_hot_pixel(0))) < 16
    for kind in ("white png", "white gif"):
        assert decode_version_1(CORRECTED_FILES[kind]()).min() == 255
    assert decode_version_1(encode_webp_with_exif_prefix()).shape == scene.shape
    for image_format in ("PNG", "TIFF"):
        file = encode_image(draw_scene(0), image_format, icc_profile=build_bgr_profile())
        assert np.array_equal(decode_version_1(file), scene)
    assert np.array_equal(decode_version_1(encode_tiff(np.uint16(scene) * 16)), scene // 16)
    assert decode_version_1(encode_tiff(np.uint16([[2046]]))).round().max() == 127


def test_version_1_reads_the_files_that_it_refused():
    scene = np.asarray(draw_scene(0))
    assert np.array_equal(
        decode_version_1(encode_tiff(np.float32(scene / 255), photometric="rgb")), scene
    )
