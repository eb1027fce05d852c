"""Search with the bundled model, from the features of test images to text, against PyTorch."""

import shutil
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from benchmarks.inputs import Inputs
from benchmarks.peers import torch_search
from benchmarks.table import Workload, print_comparison, print_comparison_header
from benchmarks.tfcap_tasks import build_export_search, build_python_search
from benchmarks.timing import Candidate, time_candidates
from tfcap.export.versions import export_next_version
from tfcap.models.caption_model import CaptionModel
from tfcap.runs.directory import BUNDLED_RUN, RunDirectory

SINGLE_REQUESTS, LARGE_BATCH_SIZE = 100, 1000
PEER_ROWS = {"float32": [400], "bfloat16": [400, 1500]}  # hypotheses in a batch, to try


class Case(NamedTuple):
    name: str
    search: dict
    images: int  # in a request


CASES = [
    Case(f"{name}, {images:,} at once", search, images)
    for name, search in [
        ("Beam 3", {"search": "beam", "beam_size": 3, "no_repeat": 0}),
        ("Beam 20", {"search": "beam", "beam_size": 20, "no_repeat": 0}),
        ("Consensus", {}),
    ]
    for images in (1, LARGE_BATCH_SIZE)
]


def run_section(inputs: Inputs) -> None:
    print_comparison_header("Search", "Images/s")
    table = inputs.select_images("test", LARGE_BATCH_SIZE).drop_duplicates("image")
    encoded = inputs.encode_images(table, BUNDLED_RUN.read_manifest().settings.data.encoder)
    features = np.stack([encoded[digest] for digest in table["digest"]])
    decoder = RunDirectory(shutil.copytree(BUNDLED_RUN.path, inputs.scratch / "decoder"))
    decoder.write_manifest(replace(decoder.read_manifest(), encoder=None))  # It exports faster.
    for case in CASES:
        if inputs.is_selected(case.name):
            _compare_case(
                case, features[:SINGLE_REQUESTS] if case.images == 1 else features, decoder, inputs
            )


def _compare_case(case: Case, features: np.ndarray, decoder: RunDirectory, inputs: Inputs) -> None:
    requests = np.split(features, len(features) // case.images)
    operations = _count_operations(CaptionModel.load(BUNDLED_RUN, **case.search), features)
    candidates, workloads = [], []
    for precision in reversed(inputs.precisions):
        search = case.search | {"caption_precision": precision}
        export = export_next_version(decoder, inputs.scratch / "export", **search)
        for label, build in [
            (f"Python, {precision}", partial(build_python_search, requests, search)),
            (f"SavedModel, {precision}", partial(build_export_search, requests, export)),
        ]:
            candidates.append(Candidate(f"tfcap {label}", label, build))
            workloads.append(Workload(case.name, len(features), operations, precision))
    if width := case.search.get("beam_size"):
        peer = partial(torch_search.build_search, BUNDLED_RUN, requests, width)
        candidates += [
            Candidate(f"PyTorch, {precision}", f"{rows} rows", partial(peer, precision, rows))
            for precision in inputs.precisions
            for rows in ([width] if case.images == 1 else PEER_ROWS[precision])
        ]
    print_comparison(workloads, time_candidates(candidates, inputs.rounds), _format_agreement)


def _count_operations(model: CaptionModel, features: np.ndarray) -> float:
    """Counts the recurrent and the output product of each step, on a sample of the images."""
    (decoder,), rows = model.decoder.members, tf.Variable(0)
    begin = decoder.start_search

    def begin_with_counter(*arguments: object) -> tuple:
        step, state = begin(*arguments)

        def count_and_step(words: tf.Tensor, state: object) -> tuple:
            rows.assign_add(tf.size(words))
            return step(words, state)

        return count_and_step, state

    decoder.start_search = begin_with_counter
    tf.function(model.search, autograph=False)(features[:SINGLE_REQUESTS])
    units = decoder.rnn.output_size
    operations_per_row = 2 * units * (4 * units + decoder.vocabulary_size)
    return operations_per_row * int(rows) * len(features) / SINGLE_REQUESTS


def _format_agreement(ours: list[str], theirs: list[str]) -> str:
    return f"{np.mean(np.equal(ours, theirs)):.0%} identical"
