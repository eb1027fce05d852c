"""Renders as many images as fit the page, evenly spaced from the worst caption to the best."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from markupsafe import Markup

from tfcap.images.thumbnails import create_thumbnail, encode_data_url
from tfcap.reports.analysis import RunAnalysis
from tfcap.reports.rendering import render_template

MAX_CARD_COUNT, THUMBNAIL_SIZE = 500, 320


def render_cards(
    analyses: Mapping[str, RunAnalysis], image_paths: Mapping[str, Path], max_bytes: int
) -> list[Markup]:
    """Returns a card per image, the worst first. `analyses` is by run name."""
    references = next(iter(analyses.values())).references
    ranking = sorted(
        references,
        key=lambda image: sum(analysis.cider_by_image[image] for analysis in analyses.values()),
    )
    ranks = order_by_bisection(len(ranking))[:MAX_CARD_COUNT]
    images = [ranking[rank] for rank in ranks]
    explanations = {name: analysis.explain_captions(images) for name, analysis in analyses.items()}
    thumbnails = _create_thumbnails([image_paths.get(image) for image in images])

    cards = {}
    for rank, image, thumbnail in zip(ranks, images, thumbnails, strict=True):
        generated = [
            {
                "run_name": name,
                "cider": analysis.cider_by_image[image],
                "tokens": explanations[name][image],
                "has_repetition": image in analysis.images_with_repetitions,
            }
            for name, analysis in analyses.items()
        ]
        card = render_template(
            "card.html",
            image=image,
            thumbnail=encode_data_url(thumbnail),
            generated=generated,
            references=references[image],
        )
        if (size := len(card.encode())) <= max_bytes:
            cards[rank] = Markup(card)
            max_bytes -= size
    return [cards[rank] for rank in sorted(cards)]


def _create_thumbnails(paths: Sequence[Path | None]) -> list[bytes]:
    with ThreadPoolExecutor() as executor:
        return list(executor.map(lambda path: create_thumbnail(path, THUMBNAIL_SIZE), paths))


def order_by_bisection(count: int) -> list[int]:
    """Orders `range(count)` so that every prefix covers it evenly: ends, middle, quarters, ..."""
    rng, order = np.random.default_rng(0), []
    for depth in range(count.bit_length() + 1):
        order += rng.permutation(np.linspace(0, count - 1, 2**depth + 1)).round().tolist()
    return list(dict.fromkeys(map(int, order)))
