"""From JPEG files to features, and to captions, against transformers, PyTorch and ONNX Runtime."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.inputs import Inputs
from benchmarks.peers.encoders import build_onnx_encoding, build_torch_encoding
from benchmarks.table import Workload, print_comparison, print_comparison_header
from benchmarks.tfcap_tasks import build_captioning, build_encoding
from benchmarks.timing import Candidate, time_candidates
from tfcap.cli.main import main as tfcap
from tfcap.encoders.pretrained import PretrainedEncoder
from tfcap.encoders.siglip import DEPTH, PATCH, WIDTH
from tfcap.export.versions import export_next_version
from tfcap.metrics.scores import compute_scores
from tfcap.runs.directory import BUNDLED_RUN, RunDirectory
from tfcap.runtime.precision import choose_unscaled_precision
from tfcap.settings import FULL_IMAGE_SIZE
from tfcap.workflows.captioner import Captioner

IMAGE_COUNT = 64
VGG16_OPERATIONS = 2 * 15.47e9


def count_siglip_operations(image_size: int = FULL_IMAGE_SIZE) -> float:
    tokens = (image_size // PATCH) ** 2
    return 2 * tokens * WIDTH * (DEPTH * (12 * WIDTH + 2 * tokens) + 3 * WIDTH)


def run_section(inputs: Inputs) -> None:
    print_comparison_header("Encoding", "Images/s")
    files = list(inputs.select_images("test", IMAGE_COUNT)["path"].unique())
    if inputs.is_selected("VGG-16"):
        _compare_encoders("VGG-16", "vgg16", VGG16_OPERATIONS, files, inputs)
    if inputs.is_selected("SigLIP"):
        _compare_encoders("SigLIP", "siglip2", count_siglip_operations(), files, inputs)
    if inputs.is_selected("File to caption"):
        _compare_recipes(files, inputs)


def _compare_encoders(
    title: str, name: str, operations: float, files: list[Path], inputs: Inputs
) -> None:
    ours = [
        Candidate(f"tfcap in {dtype}", dtype, partial(build_encoding, name, files, dtype))
        for dtype in reversed(inputs.precisions)
    ]
    timings = time_candidates([*ours, *_list_peers(name, files, inputs)], inputs.rounds)
    workloads = [
        Workload(title, IMAGE_COUNT, IMAGE_COUNT * operations, candidate.setting)
        for candidate in ours
    ]
    print_comparison(workloads, timings, _format_cosine)


def _compare_recipes(files: list[Path], inputs: Inputs) -> None:
    """The peers only encode."""
    fast = inputs.fast_run or inputs.scratch / "fast"
    if not inputs.fast_run:
        tfcap(["train", "--config=fast", f"--data={inputs.data}", f"--out={fast}"])
    ours, workloads = [], []
    for name, run in ("`fast`", RunDirectory(fast)), ("`default`", BUNDLED_RUN):
        settings = run.read_manifest().settings
        export = export_next_version(run, inputs.scratch / "export")
        for label, model, precision in [
            ("Python", run.path, choose_unscaled_precision(settings.search.caption_precision)),
            ("SavedModel", export, "float32"),
        ]:
            ours.append(
                Candidate(f"tfcap {name} {label}", label, partial(build_captioning, model, files))
            )
            operations = IMAGE_COUNT * count_siglip_operations(settings.data.image_size)
            workloads.append(
                Workload(f"File to caption, {name}", IMAGE_COUNT, operations, precision)
            )
    print_comparison(
        workloads, time_candidates([*ours, *_list_peers("siglip2", files, inputs)], inputs.rounds)
    )

    images = inputs.dataset.get_split("test").groupby("path")["caption"].agg(list)
    scores = compute_scores(Captioner.load(fast).caption(images.index), list(images))
    print(f"\nFrom the test split's files, `fast` scores CIDEr {scores['cider']:.3f}.")


def _list_peers(name: str, files: list[Path], inputs: Inputs) -> Iterator[Candidate]:
    arguments = name, PretrainedEncoder.find(name).file, files
    library = "PyTorch" if name == "vgg16" else "transformers"
    for precision in inputs.likely_precisions:
        for size in (4, 16):
            yield Candidate(
                library,
                f"{precision}, batch {size}",
                partial(build_torch_encoding, *arguments, precision, size),
            )
    for precision in ["float32"] if name == "vgg16" else ["float32", "int8"]:
        build = partial(build_onnx_encoding, *arguments, precision, inputs.scratch)
        yield Candidate(f"ONNX Runtime, {precision}", "batch 8", build)


def _format_cosine(ours: np.ndarray, theirs: np.ndarray) -> str:
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return f"cosine {np.mean((ours * theirs).sum(axis=1) / lengths):.4f}"
