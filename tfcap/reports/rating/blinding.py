"""Writes a page on which people rate captions without seeing their source, and its key."""

import logging
import random
import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

import regex

from tfcap.errors import UserError
from tfcap.images.thumbnails import create_thumbnail, encode_data_url
from tfcap.models.caption_model import CaptionModel
from tfcap.models.evaluation import caption_split, open_records
from tfcap.reports.rating.study import HUMAN, KEY_FILE_NAME, PAGE_FILE_NAME, SCALE, Item, Study
from tfcap.reports.rendering import render_template
from tfcap.reports.run_inputs import find_shared_images, get_run_names
from tfcap.runs.directory import RunDirectory
from tfcap.settings import DataSettings
from tfcap.storage.atomic_write import write_file_atomically
from tfcap.text.tokenization import is_punctuation
from tfcap.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)

IMAGE_SIZE = 1024
# Typography that is more frequent in human captions than in generated ones.
STYLE_REPLACEMENTS = {
    r"[\u2018\u2019]": "'",
    r"[\u201c-\u201e]": '"',
    r"(\p{Sentence_Terminal})\1+": r"\1",
    r"[\s\p{Sentence_Terminal}]+$": "",
}
rng = random.SystemRandom()  # With a seed, a rater could reconstruct the key.


def write_study(
    directory: Path,
    runs: Sequence[RunDirectory],
    split: str,
    image_paths: Mapping[str, Path],
    image_count: int,
) -> None:
    thumbnails = _sample_thumbnails(list(find_shared_images(runs, split)), image_paths, image_count)
    sources = [f"run {name}" for name in get_run_names(runs)]
    models = list(map(CaptionModel.load, runs))
    captions = {}  # by image and source
    for source, run, model in zip(sources, runs, models, strict=True):
        captioned = caption_split(model, open_records(run, split), thumbnails)
        for reference, caption in zip(captioned.images, captioned.captions, strict=True):
            captions[reference.image, HUMAN] = rng.choice(reference.captions)
            captions[reference.image, source] = caption

    sources_by_item = defaultdict(list)
    normalized = normalize_style(list(captions.values()), models)
    for (image, source), caption in zip(captions, normalized, strict=True):
        sources_by_item[image, caption].append(source)
    items = [Item(*key, item_sources) for key, item_sources in sources_by_item.items()]
    rng.shuffle(items)
    study = Study(secrets.token_hex(8), [HUMAN, *sources], items)

    image_indices = {image: index for index, image in enumerate(thumbnails)}
    page = render_template(
        "rating.html",
        study=study.name,
        items=[{"image": image_indices[item.image], "caption": item.caption} for item in items],
        images=list(thumbnails.values()),
        scale=SCALE,
    )
    study.write(directory / KEY_FILE_NAME)
    write_file_atomically(directory / PAGE_FILE_NAME, page)
    log.info(
        "Send %s to the raters: it has %d captions of %d images. Do not send %s.",
        *(directory / PAGE_FILE_NAME, len(items), len(thumbnails), directory / KEY_FILE_NAME),
    )


def _sample_thumbnails(
    images: list[str], image_paths: Mapping[str, Path], count: int
) -> dict[str, str]:
    """Returns the data URLs of up to `count` random readable images, by name."""
    readable = (
        (image, encode_data_url(thumbnail))
        for image in rng.sample(images, len(images))
        if (thumbnail := create_thumbnail(image_paths.get(image), IMAGE_SIZE))
    )
    if not (thumbnails := dict(islice(readable, count))):
        raise UserError("Raters need the images. Name the run's data with --data or --images.")
    return thumbnails


def normalize_style(captions: Sequence[str], models: Sequence[CaptionModel]) -> list[str]:
    """Removes case, and punctuation that a model cannot write: either would reveal the source."""
    has_punctuation = all(any(map(is_punctuation, model.vocabulary.words)) for model in models)
    is_alphanumeric = any(model.settings.data.tokenizer == "alphanumeric" for model in models)
    settings = DataSettings(
        tokenizer="alphanumeric" if is_alphanumeric else "words",
        preserve_text=False,
        punctuation="keep" if has_punctuation else "drop",
        min_word_count=1,
        min_word_images=1,
        max_vocabulary=sum(map(len, captions)) + 1,
    )
    for pattern, replacement in STYLE_REPLACEMENTS.items():
        captions = [regex.sub(pattern, replacement, caption) for caption in captions]
    vocabulary = Vocabulary.build(captions, settings)
    return vocabulary.decode_texts(list(vocabulary.encode(captions, settings)))
