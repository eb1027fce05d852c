"""Builds a `Trainer` on the records of a prepared run."""

from tfcap.records.statistics import SplitStatistics
from tfcap.records.tfrecords import Records
from tfcap.runs.directory import RunDirectory
from tfcap.text.tokens import FIRST_WORD
from tfcap.training.trainer import Trainer

# Settings under which a step is a deterministic function that NumPy can reproduce.
UNREGULARIZED = dict.fromkeys(["dropout", "feature_dropout", "word_dropout", "label_smoothing"], 0)
UNREGULARIZED |= {"optimizer": "rmsprop", "weight_decay": 0, "precision": "float32"}


def build_trainer(run_path, cluster=None, **overrides):
    run = RunDirectory(run_path)
    records = Records(run.records, "train")
    statistics = SplitStatistics.from_records(records, FIRST_WORD + len(run.read_vocabulary()))
    return Trainer(run.read_manifest().settings.override(**overrides), records, statistics, cluster)
