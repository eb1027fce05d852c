"""The stored formats of run.json, and the migration from each to the next.

Keys and defaults here are frozen: they say what a stored run meant, whatever tfcap's defaults are
now. To add or rename a setting, add a format version and its migration.
"""

from collections.abc import Callable
from typing import Any

from tfcap.storage.hashing import hash_json

Document = dict[str, Any]

FORMAT_VERSION = 2

FORMAT_1_DEFAULTS: Document = {"undecodable": [], "encoder": None, "parent": None, "identity": ""}
FORMAT_1_ENCODER_DEFAULTS: Document = {"file": None, "grid_size": 0, "image_size": 224}
FORMAT_1_SETTINGS: Document = {
    "encoder": "siglip2",
    "image_size": 224,
    "tokenizer": "words",
    "keep_case": False,
    "punctuation": "auto",
    "min_word_count": 0,
    "max_vocabulary": 10000,
    "drop_rare_words": False,
    "max_words": 0,
    "branches": ["lstm"],
    "ratios": [],
    "depth": 1,
    "hidden_size": 512,
    "embedding_size": 512,
    "word_vectors": "",
    "activation": "relu",
    "image_input": "every_step",
    "grid_size": 0,
    "attention_size": 256,
    "tie_embeddings": True,
    "members": 1,
    "standardize_features": True,
    "epochs": 12,
    "batch_size": 200,
    "min_epoch_steps": 60,
    "optimizer": "adam",
    "learning_rate": 0.003,
    "schedule": "one_cycle",
    "decay_steps": 0,
    "decay_rate": 0.96,
    "loss_per": "token",
    "weight_decay": 0.5,
    "clip_value": 0.0,
    "clip_norm": 0.0,
    "dropout": 0.15,
    "feature_dropout": 0.3,
    "word_dropout": 0.1,
    "label_smoothing": 0.1,
    "average_epochs": 0.0,
    "patience": 0,
    "self_critical_epochs": 0,
    "self_critical_rate": 0.0003,
    "select_by": "cider",
    "precision": "auto",
    "seed": 0,
    "search": "consensus",
    "beam_size": 16,
    "length_bonus": 0.8,
    "samples": 32,
    "temperature": 0.8,
    "top_k": 0,
    "top_p": 1.0,
    "sample_seed": 0,
    "rerank_weight": 0.0,
    "no_repeat": -1,
    "min_length": 1,
    "max_length": 0,
    "caption_precision": "float32",
}

# The values with which a run of format 1 keeps its behavior.
SETTINGS_ADDED_IN_2: Document = {"preserve_text": False, "min_word_images": 1, "log_images": False}
SETTING_NAMES = frozenset(FORMAT_1_SETTINGS | SETTINGS_ADDED_IN_2)


def migrate_document(document: Document) -> Document:
    """Returns the content of a run.json in the current format, without its version."""
    version = document.pop("format_version")
    for old_version in range(version, FORMAT_VERSION):
        document = MIGRATIONS[old_version](document)
    if missing := SETTING_NAMES - document["settings"].keys():
        raise ValueError(f"The setting {min(missing)} is missing.")
    return document


def _migrate_1_to_2(document: Document) -> Document:
    document = FORMAT_1_DEFAULTS | document
    settings = FORMAT_1_SETTINGS | document["settings"]
    fingerprints = [document["data_fingerprint"], document["vocabulary_fingerprint"]]
    encoder = document["encoder"]
    return document | {
        "settings": settings | SETTINGS_ADDED_IN_2,
        "encoder": encoder and FORMAT_1_ENCODER_DEFAULTS | encoder | {"preprocessing_version": 1},
        "identity": document["identity"] or hash_json([*fingerprints, settings]),
        "recipe": None,
        "changes": [],
    }


MIGRATIONS: dict[int, Callable[[Document], Document]] = {1: _migrate_1_to_2}
