"""Recognizes a run's images in another data set whose digests are not comparable."""

from tfcap.datasets.dataset import Dataset
from tfcap.records.tfrecords import Records
from tfcap.runs.directory import RunDirectory


def match_stored_images(run: RunDirectory, split: str, dataset: Dataset) -> dict[int, str]:
    """Maps record indices of `split` to digests in `dataset`, by an equal name and caption."""
    records, table = Records(run.records, split), dataset.table
    digests = dict(
        zip(zip(table["image"], table["caption"], strict=True), table["digest"], strict=True)
    )
    return {
        index: digests[reference.image, caption]
        for index, reference in enumerate(records.iterate_references() if records.files else [])
        for caption in reference.captions
        if (reference.image, caption) in digests
    }
