"""Writes the report on one or more runs as one HTML page."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from tfcap.errors import UserError
from tfcap.reports.analysis import RunAnalysis
from tfcap.reports.curves import RUN_COLORS, draw_curves
from tfcap.reports.explanation import get_component_names
from tfcap.reports.gallery import render_cards
from tfcap.reports.rendering import render_template
from tfcap.reports.run_inputs import get_run_names
from tfcap.reports.tables import build_score_rows, build_setting_rows
from tfcap.storage.protected_files import replace_if_unmodified

log = logging.getLogger(__name__)

MAX_PAGE_BYTES = 9_900_000
THUMBNAIL_TAG = b'<img src="data:image/jpeg'  # The curves are PNGs, and users' text is escaped.


class MissingImagesError(UserError):
    """The existing page shows images that the new one could not find."""


def write_report_page(
    path: Path, analyses: Sequence[RunAnalysis], split: str, image_paths: Mapping[str, Path] | None
) -> None:
    """`image_paths` is None for a page that is meant to have no images."""
    names = get_run_names([analysis.run for analysis in analyses])
    scores = [analysis.scores for analysis in analyses]
    settings = [analysis.model.settings for analysis in analyses]
    render_page = partial(
        render_template,
        "report.html",
        names=names,
        colors=RUN_COLORS,
        split=split,
        scores=scores,
        score_rows=list(build_score_rows(scores)),
        diagnostic_rows=list(zip(*(analysis.diagnostics for analysis in analyses), strict=True)),
        curves=draw_curves([analysis.run.read_history() for analysis in analyses]),
        setting_rows=build_setting_rows(settings),
        component_names=[get_component_names(run_settings.model) for run_settings in settings],
    )
    max_card_bytes = MAX_PAGE_BYTES - len(render_page(cards=[]).encode())
    cards = render_cards(dict(zip(names, analyses, strict=True)), image_paths or {}, max_card_bytes)
    content = render_page(cards=cards).encode()
    if image_paths is not None and path.exists():
        _require_no_lost_images(path, content.count(THUMBNAIL_TAG), len(cards))
    with replace_if_unmodified(path) as staged_path:
        staged_path.write_bytes(content)
    log.info("Wrote %s.", path)


def _require_no_lost_images(path: Path, thumbnail_count: int, card_count: int) -> None:
    previous_count = path.read_bytes().count(THUMBNAIL_TAG)
    if thumbnail_count < min(card_count, previous_count):
        raise MissingImagesError(
            f"{path} shows {previous_count} images, but only {thumbnail_count} were found now, so "
            "it was not replaced. Give `tfcap report` their location with --data or --images, or "
            "another --out, or --noreport_images."
        )
