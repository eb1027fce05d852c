"""The built-in data set: coloured shapes, drawn from a fixed seed."""

import random
from itertools import product
from pathlib import Path

import pandas as pd
from PIL import Image, ImageDraw

from tfcap.storage.cache import ensure_cached_directory

COLOURS = {
    "red": "#dd2222",
    "green": "#22aa33",
    "blue": "#2255ee",
    "yellow": "#f5d400",
    "purple": "#9922bb",
}
SHAPES = ("circle", "square", "triangle")
BACKGROUNDS = ("white", "black")
CAPTION_TEMPLATES = (
    "A {colour} {shape} on a {background} background.",
    "A {colour} {shape} against a {background} background.",
    "There is a {colour} {shape} on a {background} background.",
)
SPLIT_BY_COPY_INDEX = ("train",) * 7 + ("val", "test")
IMAGE_SIZE = 224


def get_shapes_directory() -> Path:
    """Returns the set's directory in the cache, and draws it there on first use."""
    return ensure_cached_directory("shapes-v1", draw_shapes)


def draw_shapes(directory: Path) -> None:
    directory.mkdir()
    rng = random.Random(0)
    rows = []
    combinations = product(enumerate(SPLIT_BY_COPY_INDEX), COLOURS, SHAPES, BACKGROUNDS)
    for (copy, split), colour, shape, background in combinations:
        name = f"{colour}_{shape}_on_{background}_{copy}.png"
        _draw_shape(colour, shape, background, rng).save(directory / name)
        words = {"colour": colour, "shape": shape, "background": background}
        rows += [(name, template.format(**words), split) for template in CAPTION_TEMPLATES]
    table = pd.DataFrame(rows, columns=["image", "caption", "split"])
    table.to_csv(directory / "captions.csv", index=False)


def _draw_shape(colour: str, shape: str, background: str, rng: random.Random) -> Image.Image:
    image = Image.new("RGB", (IMAGE_SIZE, IMAGE_SIZE), background)
    canvas = ImageDraw.Draw(image)
    radius = rng.randint(45, 85)
    centre = rng.randint(radius, IMAGE_SIZE - radius), rng.randint(radius, IMAGE_SIZE - radius)
    if shape == "circle":
        canvas.circle(centre, radius, fill=COLOURS[colour])
    else:
        sides = 4 if shape == "square" else 3
        canvas.regular_polygon((centre, radius), sides, rng.uniform(-10, 10), COLOURS[colour])
    return image
