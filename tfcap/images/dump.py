"""Writes an image as the encoder receives it, for `tfcap inspect --dump_images`."""

from pathlib import Path

from tfcap.images.thumbnails import read_rgb_image


def write_encoder_input(image_path: Path, output_path: Path) -> None:
    """Writes the upright 8-bit RGB image before resizing, as a PNG without metadata.

    Raises `ImageError` if `image_path` cannot be decoded.
    """
    image = read_rgb_image(image_path)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    image.save(output_path, "PNG", compress_level=1)
