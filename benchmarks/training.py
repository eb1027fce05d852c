"""Training in tfcap, from its records, against Keras and PyTorch, from batches in memory."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.inputs import Inputs
from benchmarks.peers import keras_training, torch_training
from benchmarks.peers.batches import Captions
from benchmarks.reward import compare_rewards
from benchmarks.table import Workload, print_comparison, print_comparison_header
from benchmarks.tfcap_tasks import build_epoch, create_trainer
from benchmarks.timing import Candidate, time_candidates
from tfcap.records.preparation import write_split
from tfcap.records.tfrecords import Records
from tfcap.runtime.precision import choose_precision
from tfcap.settings import Settings
from tfcap.settings.recipes import load_recipe
from tfcap.text.vocabulary import Vocabulary
from tfcap.training.trainer import Trainer

DEFAULT, MIX6V4 = (load_recipe(name, min_epoch_steps=1) for name in ("default", "mix6v4"))
LSTM_H512 = MIX6V4.override(branches=("lstm",), ratios=(), hidden_size=512, embedding_size=512)


class Case(NamedTuple):
    name: str
    settings: Settings
    images: int  # enough for an epoch of a second or two
    captions_joined: int = 1


CASES = [
    Case("Mix6v4", MIX6V4, 1200),
    Case("LSTM-h512", LSTM_H512, 800),
    Case(
        "Two LSTMs of 256, stacked", MIX6V4.override(branches=("lstm",), ratios=(), depth=2), 1200
    ),
    Case("`default`", DEFAULT, 800),
    Case("Hidden 128", DEFAULT.override(hidden_size=128, embedding_size=128), 1200),
    Case("Hidden 1,024", DEFAULT.override(hidden_size=1024, embedding_size=1024), 240),
    Case("Four branches", MIX6V4.override(branches=("lstm",) * 4, ratios=(), hidden_size=128), 800),
    Case("100-word reports", DEFAULT.override(batch_size=50), 60, captions_joined=9),
    Case("Batch 8", DEFAULT.override(batch_size=8), 120),
    Case("Self-critical", DEFAULT.override(self_critical_epochs=1), 480),
]


def run_section(inputs: Inputs) -> None:
    print_comparison_header("Training", "Captions/s")
    for case in CASES:
        if inputs.is_selected(case.name):
            _compare_case(case, inputs)


def _compare_case(case: Case, inputs: Inputs) -> None:
    settings, directory = case.settings, Path(tempfile.mkdtemp(dir=inputs.scratch))
    words = _write_records(directory, case, inputs)
    trainer = create_trainer(settings, directory, words)
    (pool,) = Records(directory, "train").iterate_pools()
    captions = Captions(
        pool.features[pool.image_indices],
        np.split(pool.tokens, np.cumsum(pool.lengths)[:-1]),
        words,
        weight_count=sum(w.shape.num_elements() for w in trainer.decoder.trainable_weights),
    )
    candidates = [Candidate("tfcap", "", partial(build_epoch, settings, directory, words))]
    if not settings.training.self_critical_epochs:
        candidates += _list_peers(settings, captions, inputs)
    load = Workload(
        case.name, trainer.caption_count, _count_operations(trainer), choose_precision()
    )
    print_comparison([load], time_candidates(candidates, inputs.rounds))
    if settings.training.self_critical_epochs:
        compare_rewards(directory, inputs.rounds)


def _write_records(directory: Path, case: Case, inputs: Inputs) -> int:
    """Takes the first training images, with the vocabulary of them all, and returns its size."""
    all_captions = inputs.dataset.get_split("train")["caption"]
    # Every case uses lowercase words, whatever its recipe's rules for text.
    settings = case.settings.override(punctuation="drop", preserve_text=False, min_word_images=1)
    vocabulary = Vocabulary.build(list(all_captions), settings.data)
    table = inputs.select_images("train", case.images)
    joined = all_captions.to_numpy()[: len(table) * case.captions_joined].reshape(len(table), -1)
    table = table.assign(caption=list(map(" ".join, joined)))
    features = inputs.encode_images(table, case.settings.data.encoder)
    write_split(directory, "train", table, features, vocabulary, settings)
    return len(vocabulary)


def _list_peers(settings: Settings, captions: Captions, inputs: Inputs) -> Iterator[Candidate]:
    for precision in inputs.likely_precisions:
        for xla in (False, True) if inputs.all_settings else [False]:
            build = partial(keras_training.build_epoch, settings, captions, precision, xla)
            yield Candidate("Keras", f"bucketed, {precision}{', XLA' * xla}", build)
        for batching in ("packed", "bucketed"):
            build = partial(
                torch_training.build_epoch, settings, captions, precision, batching == "packed"
            )
            yield Candidate("PyTorch", f"{batching}, {precision}", build)


def _count_operations(trainer: Trainer) -> int:
    """Counts two per use of a weight, and two for each of its gradients. Excludes padding."""
    (decoder,) = trainer.decoder.members
    cells = sum(w.shape.num_elements() for w in decoder.rnn.weights if len(w.shape) == 2)
    output = decoder.rnn.output_size * decoder.vocabulary_size
    tokens, captions = (trainer.statistics.lengths + 1).sum(), trainer.caption_count
    image = 4 * decoder.image_kernel.shape.num_elements()
    if decoder.image_input == "first_input":
        image += 3 * cells  # That step's recurrent product is of zeros.
    passes = 4 if trainer.settings.training.self_critical_epochs else 3  # Sampling is one more.
    return 2 * passes * tokens * (cells + output) + captions * image
