"""Splits text files into captions: one per line, except that a wrapped sentence is one caption."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, pairwise
from statistics import fmean
from typing import NamedTuple

import regex

WRAPPED_LINES = ("wrapped lines",)  # the value of `Row.cleaned` for a joined caption
SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}…][\p{Pe}\p{Quotation_Mark}]*$")
# No caption ends in a comma or in one of these English words.
UNFINISHED_END = regex.compile(
    r"(?:[,、，]|\b(?:a|an|the|of|and|or|with|its|their|at|from|into|onto|to|for|beside|near))$"  # noqa: RUF001
)
CAPTION_START = regex.compile(r"An? \p{Ll}|The \p{Ll}")
UNSPACED_SCRIPT = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}、。，]{2}")  # noqa: RUF001
# Few captions end or start with these words, but wrapped lines often do.
DOUBTFUL_END = regex.compile(r"\b(?:in|on|by|is|are|his|her|while|through|over|under|two)$")
DOUBTFUL_START = regex.compile(
    r"(?:of|and|or|with|in|on|at|to|by|from|into|is|are|as|while|that|near|next|beside|behind"
    r"|under|over|through|across|along) "
)
ARTICLE_START = regex.compile(r"(?:an?|the) ")
MIN_WRAP_WIDTH = 24
MIN_MARGIN_FRACTION = 0.3  # of all breaks; the longest line reaches the margin in any text
MIN_MID_SENTENCE_FRACTION = 0.2  # of the breaks at the margin
MIN_MARGIN_BREAK_COUNT, MAX_LAST_LINE_FRACTION = 5, 0.8  # for a decision by line lengths alone


class Line(NamedTuple):
    number: int
    text: str
    is_joined: bool = False


class _LineBreak(NamedTuple):
    """A line break that does not follow the end of a sentence."""

    is_unfinished: bool  # The line before it cannot be a complete caption.
    ends_later: bool  # A later line ends a sentence, or only the first line is capitalized.
    continues_sentence: bool  # The letter case suggests that the sentence goes on.


def split_captions(texts: Sequence[str]) -> list[list[Line]]:
    """Returns the captions of each text.

    One file cannot distinguish a wrapped sentence from a caption that lacks its full stop, so the
    majority of the line breaks in all `texts` decides.
    """
    paragraphs_by_text = [list(_split_paragraphs(text)) for text in texts]
    multiline_paragraphs = [p for p in chain.from_iterable(paragraphs_by_text) if len(p) > 1]
    breaks = [b for paragraph in multiline_paragraphs for b in _classify_breaks(paragraph) if b]
    wrap_count = sum(b.is_unfinished or (b.ends_later and b.continues_sentence) for b in breaks)
    is_wrapped = 2 * wrap_count >= len(breaks)
    width = _find_wrap_width(multiline_paragraphs)
    return [
        [line for paragraph in paragraphs for line in _join_lines(paragraph, is_wrapped, width)]
        for paragraphs in paragraphs_by_text
    ]


def join_fragments(texts: Iterable[str]) -> str:
    """Joins non-empty `texts` with spaces, except within a script that has none."""
    return "".join(
        text if not previous or UNSPACED_SCRIPT.match(previous[-1] + text[0]) else f" {text}"
        for previous, text in pairwise(["", *texts])
    )


def _find_wrap_width(paragraphs: Sequence[list[Line]]) -> int | None:
    """Returns the column at which `paragraphs` are hard-wrapped, ignoring case and full stops."""
    width = max((len(line.text) for paragraph in paragraphs for line in paragraph), default=0)
    pairs = [pair for paragraph in paragraphs for pair in pairwise(line.text for line in paragraph)]
    margin_pairs = [pair for pair in pairs if _is_margin_break(*pair, width)]
    if width < MIN_WRAP_WIDTH or len(margin_pairs) < MIN_MARGIN_FRACTION * len(pairs):
        return None
    if fmean(_is_mid_sentence(*pair) for pair in margin_pairs) >= MIN_MID_SENTENCE_FRACTION:
        return width
    # Separate captions do not all end at one margin, unless they follow a template.
    has_margin = (
        len(margin_pairs) == len(pairs) >= MIN_MARGIN_BREAK_COUNT
        and fmean(len(lines[-1].text) for lines in paragraphs) < MAX_LAST_LINE_FRACTION * width
        and 2 * sum(bool(ARTICLE_START.match(next_text)) for _, next_text in pairs) < len(pairs)
    )
    return width if has_margin else None


def _is_margin_break(text: str, next_text: str, width: int) -> bool:
    """True if the sentence may continue, and its next word would have exceeded `width`."""
    next_word = next_text.split(maxsplit=1)[0]
    return (
        " " in text
        and len(text) + 1 + len(next_word) > width
        and not (SENTENCE_END.search(text[-20:]) or next_word[0].isupper())
    )


def _is_mid_sentence(text: str, next_text: str) -> bool:
    has_open_end = any(pattern.search(text[-20:]) for pattern in (UNFINISHED_END, DOUBTFUL_END))
    return has_open_end or bool(DOUBTFUL_START.match(next_text))


def _split_paragraphs(text: str) -> Iterator[list[Line]]:
    lines = (Line(number, line.strip()) for number, line in enumerate(text.split("\n"), 1))
    for is_text, paragraph in groupby(lines, lambda line: bool(line.text)):
        if is_text:
            yield list(paragraph)


def _classify_breaks(paragraph: list[Line]) -> Iterator[_LineBreak | None]:
    if len(paragraph) == 1:
        return
    ends = [bool(SENTENCE_END.search(line.text[-20:])) for line in paragraph]
    end_indices = [index for index, is_end in enumerate(ends) if is_end]
    is_one_sentence = end_indices == [len(paragraph) - 1]
    has_capitals = paragraph[0].text[0].isupper()
    is_one_phrase = has_capitals and all(line.text[0].islower() for line in paragraph[1:])
    for index, (line, next_line) in enumerate(pairwise(paragraph)):
        yield (
            None
            if ends[index]
            else _LineBreak(
                is_unfinished=bool(UNFINISHED_END.search(line.text[-20:]))
                and not CAPTION_START.match(next_line.text),
                ends_later=index < end_indices[-1] if end_indices else is_one_phrase,
                continues_sentence=not next_line.text[0].isupper()
                and (has_capitals or is_one_sentence),
            )
        )


def _join_lines(paragraph: list[Line], is_wrapped: bool, width: int | None) -> Iterator[Line]:
    groups = [[paragraph[0]]]
    for line, line_break in zip(paragraph[1:], _classify_breaks(paragraph), strict=True):
        if line_break and (
            line_break.is_unfinished
            or (is_wrapped and line_break.ends_later)
            or (width and _is_margin_break(groups[-1][-1].text, line.text, width))
        ):
            groups[-1].append(line)
        else:
            groups.append([line])
    for lines in groups:
        text = join_fragments(line.text for line in lines)
        yield Line(lines[0].number, text, is_joined=len(lines) > 1)
