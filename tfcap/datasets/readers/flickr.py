"""Lines of a name and a caption, as in Flickr8k (`name#number caption`), Flickr30k and ROCO."""

import re
from pathlib import Path

from tfcap.datasets.image_names import CAPTION_NUMBER, is_image_name
from tfcap.datasets.limits import MAX_CAPTION_CHARACTERS
from tfcap.datasets.readers.box_labels import BOX_LABEL_REASON, is_box_label
from tfcap.datasets.readers.rows import Row, Skipped
from tfcap.datasets.readers.wrapped_lines import SENTENCE_END, WRAPPED_LINES

CAPTION_FILES = ("Flickr8k.token.txt", "results_20130124.token")
# A digit or a dot distinguishes an image's name from the first word of a header.
NAMED_LINE = re.compile(r"\s*+(?=[^\s,;|]*[\d.])[^\s,;|]++[^\S\n]++[^\t\n]++\s*?$", re.MULTILINE)
PLAIN_WORD = re.compile(r"[^\W\d_]+[.,;!?]?")
SEPARATOR = re.compile(r"^[-\u2013\u2014:=]\s+(?!\d)")  # as in `a.jpg - A wren.`


def starts_with_name(text: str) -> bool:
    return bool(NAMED_LINE.match(text[:20_000]))


def read_rows(file: Path, text: str) -> list[Row | Skipped]:
    entries: list[Row | Skipped] = []
    for number, line in enumerate(text.split("\n"), 1):
        where = f"{file.name}:{number}"
        match line.split(maxsplit=1):
            case [word, *_] if entries and (row := _get_wrapped_row(entries[-1], word, line)):
                entries[-1] = row._replace(caption=f"{row.caption} {line}", cleaned=WRAPPED_LINES)
            case [_, caption] if is_box_label(caption):
                entries.append(Skipped(where, BOX_LABEL_REASON))
            case [name, caption]:
                name = CAPTION_NUMBER.sub("", name.rstrip(":"))
                entries.append(Row(name, SEPARATOR.sub("", caption), where))
            case [_]:
                entries.append(Skipped(where, "no caption after the image's name"))
    return entries


def _get_wrapped_row(previous: Row | Skipped, first_word: str, line: str) -> Row | None:
    """Returns `previous` if `line` has no name, and continues its unfinished sentence."""
    if (
        not isinstance(previous, Row)
        or "\t" in line.strip()
        or not PLAIN_WORD.fullmatch(first_word)
    ):
        return None
    is_finished = SENTENCE_END.search(previous.caption.rstrip()[-20:])
    is_too_long = len(previous.caption) > MAX_CAPTION_CHARACTERS
    return previous if is_image_name(previous.image) and not (is_finished or is_too_long) else None
