"""Every command once, as a separate process: on the built-in shapes, and on --data."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from benchmarks.commands import TFCAP, Cost, measure_command
from benchmarks.inputs import Inputs
from benchmarks.table import print_header, print_row
from tfcap.datasets.shapes import get_shapes_directory

IMAGE_COUNT, PHONE_SIZE = 100, (4032, 3024)
IN_PYTHON = "import sys, tfcap; tfcap.Captioner.load(sys.argv[1]).caption(sys.argv[2:])"
IN_TENSORFLOW = """
import sys, tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
for start in range(2, len(sys.argv), 8):
    files = [open(file, "rb").read() for file in sys.argv[start : start + 8]]
    model.signatures["serving_default"](image_bytes=tf.constant(files))
"""


def run_section(inputs: Inputs) -> None:
    files = list(inputs.select_images("test", IMAGE_COUNT)["path"].unique())
    if inputs.is_selected("Every command"):
        print_header("Every command", "Command", "Shapes", "--data")
        (images := inputs.scratch / "images").mkdir()
        for file in files:
            Image.open(file).resize(PHONE_SIZE).save(images / file.name, "JPEG", quality=90)
        tiny = _measure_commands(get_shapes_directory(), inputs.scratch / "tiny", files[:1])
        large = _measure_commands(inputs.data, inputs.scratch / "large", sorted(images.iterdir()))
        for (name, one), (_, other) in zip(tiny, large, strict=True):
            print_row(name, one, other)
    if inputs.is_selected("Bulk"):
        _time_bulk(inputs, files)


def _measure_commands(
    data: Path, directory: Path, images: list[Path]
) -> Iterator[tuple[str, Cost]]:
    run, export, study = directory / "run", directory / "export", directory / "study"
    training, model = [f"--data={data}", "--epochs=1"], f"--model={run}"

    def measure_tfcap(command: str, *flags: object) -> tuple[str, Cost]:
        return f"`{command}`", measure_command(TFCAP, command, *flags)

    measure_command(TFCAP, "prepare", *training, f"--out={directory}/cached")
    yield measure_tfcap("inspect", f"--data={data}")
    yield measure_tfcap("prepare", *training, f"--out={run}")
    yield measure_tfcap("train", *training, f"--out={run}")
    yield measure_tfcap("evaluate", model)
    yield measure_tfcap("score", f"--captions={run}/test_captions.json", f"--references={data}")
    yield measure_tfcap("export", model, f"--out={export}")
    yield measure_tfcap("report", run)
    yield measure_tfcap("run", *training, f"--out={directory}/pipeline")
    yield measure_tfcap("sweep", *training, f"--out={directory}/sweep")
    yield measure_tfcap("rank", model, "--epochs=1")
    yield measure_tfcap("blind", run, f"--out={study}")
    key = json.loads((study / "key.json").read_text())
    saved = {"study": key["name"], "rater": "A", "ratings": [3] * len(key["items"])}
    (study / "saved.json").write_text(json.dumps(saved))
    yield measure_tfcap("unblind", f"--key={study}", study / "saved.json")
    for kind, path in ("run", run), ("export", export):
        yield f"`caption`, from the {kind}", measure_tfcap("caption", f"--model={path}", *images)[1]
        yield (
            f"Python, from the {kind}",
            measure_command(sys.executable, "-c", IN_PYTHON, path, *images),
        )
    yield (
        "The SavedModel alone",
        measure_command(sys.executable, "-c", IN_TENSORFLOW, export / "1", *images),
    )


def _time_bulk(inputs: Inputs, files: list[Path]) -> None:
    """Uses a minimal model, so that the overhead around it dominates."""
    print_header("Bulk", "Images", "`caption --out`", "The same command again")
    run = inputs.scratch / "small"
    small = "--image_size=64", "--beam_size=1", "--caption_precision=auto", "--epochs=3"
    measure_command(TFCAP, "train", f"--data={get_shapes_directory()}", f"--out={run}", *small)
    for count in (5_000, 100_000):
        (directory := inputs.scratch / str(count)).mkdir()
        for index in range(count):
            (directory / f"{index}.jpg").symlink_to(files[index % len(files)].absolute())
        command = TFCAP, "caption", f"--model={run}", f"--out={directory}.csv", directory
        print_row(f"{count:,}", measure_command(*command), measure_command(*command))
        assert len(Path(f"{directory}.csv").read_bytes().splitlines()) == 1 + count
