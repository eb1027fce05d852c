"""Generated images, identical on every machine."""

import io
import struct
import zlib

import numpy as np
import tifffile
from PIL import Image, ImageCms

RED = [255, 0, 0]
OVERSIZED_SIDE = 17_000


def draw_scene(seed, width=320, height=240):
    """Returns waves with rectangles on them: smooth regions, sharp edges and no symmetry."""
    rng = np.random.RandomState(seed)
    y, x = np.mgrid[:height, :width][..., None]
    x_frequency, y_frequency, phase = rng.uniform(0.01, 0.09, (3, 3))
    pixels = 127 + 120 * np.sin(x_frequency * x + y_frequency * y + 70 * phase)
    for _ in range(6):
        top, left = rng.randint(height), rng.randint(width)
        pixels[top : top + height // 4, left : left + width // 5] = rng.randint(256, size=3)
    return Image.fromarray(pixels.astype(np.uint8))


def draw_logo(color):
    """Returns a rectangle of `color` on a transparent background."""
    image = Image.new("RGBA", (60, 40))
    image.paste(color, (10, 10, 40, 30))
    return image


def encode_image(image, image_format="PNG", **options):
    image.save(file := io.BytesIO(), image_format, **options)
    return file.getvalue()


def encode_tiff(samples, **options):
    options.setdefault("photometric", "rgb" if samples.shape[2:] in [(3,), (4,)] else None)
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


def compute_mean_error(actual, expected):
    return np.abs(np.asarray(actual, float) - np.asarray(expected)).mean()


def build_exif(orientation, byte_order=">"):
    exif = Image.Exif()
    exif.endian = byte_order
    exif.update({0x010F: "a camera", 0x0112: orientation})
    return exif.tobytes()


def build_srgb_profile():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def build_bgr_profile():
    """Returns sRGB with the red and blue primaries exchanged."""
    profile = build_srgb_profile().replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ")
    return profile.replace(b"temp", b"bXYZ")


def build_reference_files():
    """The inputs of `encoders/make_references.py`: larger than, equal to and smaller than 224."""
    return [
        encode_image(draw_scene(0, 640, 427)),
        encode_image(draw_scene(1, 224, 224)),
        encode_image(draw_scene(2, 90, 160)),
    ]


def encode_red_square(side, image_format, **options):
    return encode_image(Image.new("RGB", (side, side), "red"), image_format, **options)


def encode_animation(side, image_format):
    frames = [Image.new("RGB", (side, side), "blue")]
    options = {"save_all": True, "append_images": frames, "lossless": True, "method": 0}
    return encode_red_square(side, image_format, **options)


def patch_bytes(contents, offset, layout, *values):
    contents = bytearray(contents)
    struct.pack_into(layout, contents, offset, *values)
    return bytes(contents)


def build_red_png(side):
    """Returns a palette image of one bit per pixel, which is small until it is decoded."""
    chunks = [
        b"IHDR" + struct.pack(">2I5B", side, side, 1, 3, 0, 0, 0),
        b"PLTE" + bytes(RED),
        b"IDAT" + zlib.compress(bytes(side * (1 + side // 8)), 1),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def build_oversized_files():
    """Returns small files, by name, whose headers declare a size past the pixel limit."""
    jpeg, gif = encode_red_square(8, "JPEG"), encode_red_square(8, "GIF")
    frame_offset, size = gif.index(b"," + struct.pack("<4H", 0, 0, 8, 8)), [OVERSIZED_SIDE] * 2
    return {
        "a.jpg": patch_bytes(jpeg, jpeg.index(b"\xff\xc0") + 5, ">2H", *size),
        "a.png": build_red_png(OVERSIZED_SIDE),
        "screen.gif": patch_bytes(gif, 6, "<2H", *size),
        "frame.gif": patch_bytes(gif, frame_offset + 5, "<2H", *size),
        "a.webp": patch_bytes(encode_animation(8, "WEBP"), 24, "<HxH", *size),
    }
