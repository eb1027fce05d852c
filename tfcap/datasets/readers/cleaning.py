"""Removes markup and special tokens from a row's caption, or rejects a row that has no caption."""

import html
import html.entities
import re
import unicodedata
from collections.abc import Callable, Sequence

import regex

from tfcap.datasets.image_names import CAPTION_NUMBER
from tfcap.datasets.limits import MAX_CAPTION_CHARACTERS, MAX_NAME_CHARACTERS
from tfcap.datasets.readers.rows import Row, Skipped

# The error values of Excel, Sheets and Calc in their main languages, and an unevaluated formula.
SPREADSHEET_ERROR = re.compile(
    r"#[¡¿]?(DIV/0|NAME|NOM|NOME|NAAM|NAMN|NAZWA|AD|REF|RIF|VALUE|VALOR|VALORE|VALEUR|WERT|WAARDE"
    r"|BEZUG|NULL?O?|NUM|NÚM|NOMBRE|ZAHL|SPILL|CALC|FIELD|BLOCKED|CONNECT|BUSY|UNKNOWN|PYTHON|ERROR"
    r"|ÜBERLAUF|DESBORDAMIENTO|VERW|GETAL|DEEL/0|ARG|ADR|LICZBA|DZIEL/0|DEĞER|BAŞV|SAYI(/0)?|SAKNAS"
    r"|VÄRDEFEL|REFERENS|ЗНАЧ|ССЫЛКА|ЧИСЛО|ДЕЛ/0|ПУСТО|ИМЯ)[!?]"
    r"|#(N/[ADB](!| N/A)?|NV|YOK|Н/Д|GETTING_DATA|REF|VALUE|NAME|DIV/0)|Err:\d{3}"  # noqa: RUF001
    r"|=[A-Z][A-Z_.]+\(.*\)"
)
# pandas and databases write these for a missing value, but among one-word labels they may be words.
NULL_MARKERS = frozenset(("nan", "NaN", "NAN", "null", "Null", "NULL"))
# `None` and `NA` are absent: each can be a finding or an abbreviation.
_TEXT = "((image|photo) )?(caption|description|alt text)"
PLACEHOLDER = re.compile(
    r"\W*(tb[dac]|t\.b\.[dac]|to[- ]?do|fixme|wip|placeholder|n/a|n\.a|undefined|x{3,4}"
    r"|object Object|to be (determined|done|added|written|confirmed)|pending|not available"
    rf"|(no|missing|needs) {_TEXT}( available| provided| yet)?( for this image)?"
    rf"|(add|insert|enter|write) (a |your )?{_TEXT}( here)?"
    rf"|(your )?{_TEXT} ((goes )?here|not available|unavailable|needed|missing|pending|coming soon)"
    r"|sin descripción|keine Beschreibung|(pas de|aucune) description|sem descrição|нет описания"
    r"|暂无描述|(olympus|minolta) digital camera|sony dsc)\W*"
    rf"|[\[({{<]+ ?({_TEXT}|blank|empty|missing|NA) ?[\])}}>]+|(?-i:\\N|NaN|(TODO|TBD) - .*)"
    r"|\W*(todo|fixme|tbd):.*|lorem ipsum.*",
    re.IGNORECASE,
)
# Content management systems fill an empty caption with the name of the upload.
CAMERA_FILE_NAME = re.compile(r"(IMG|DSC[FN]?|PXL)[_-]?\d[\d_]{3,}(\.\w{3,4})?", re.IGNORECASE)

PHRASE = regex.compile(r"\S\s+\S|[\p{Han}\p{Hiragana}]{5}|\p{Thai}{12}")
ARABIC_MARK_SEQUENCE = re.compile("([\u064b-\u0652]{2,})")
TERMINAL_ESCAPE = re.compile(r"(\x1b|_x001[Bb]_)(\[[0-?]*+[ -/]*+[@-~]|\(B)")  # such as a color
EXCEL_ESCAPE = re.compile(r"_x00[01][\dA-Fa-f]_")  # a control character, such as a carriage return
# A zero-width space inside a caption may separate words, as in Khmer.
CONTROL_CHARACTER = re.compile(r"[\x01-\x08\x0e-\x1b\x7f\ufeff]|^\u200b|\u200b$")
SPECIAL_TOKEN = re.compile(
    r"<[|\uff5c][\w\u2581]+[|\uff5c]>|\[(CLS|SEP|PAD|[BSE]OS|START|END)\]|^\[start\]|\[end\]$"
    r"|(?i:</?(start|end|stop|[bse]os|pad|image([_ ]?\d|_placeholder)?|startseq|endseq"
    r"|(start|end)_of_\w+)>|\b(start|end)_?seq\b)|^\s*<think>\s*</think>"
    r"|^\s*<s>(?!.*</s>.*\w)|</s>\s*$"
)
# Only the names of HTML elements count, with well-formed attributes: `a<b and c>d` is text.
ATTRIBUTES = (
    r"""(\s+[\w:-]++\s*=\s*("[^"]*+"|'[^']*+'|[^\s<>"']++)|\s+(hidden|nowrap|data-[\w-]++))*+"""
)
BLOCK_TAG = re.compile(
    r"</?(p|br|hr|div|[uod]l|li|d[td]|h[1-6]|table|t[rdh]|thead|tbody|tfoot|img|blockquote|pre"
    r"|section|article|header|footer|figure|figcaption|center|html|head|body|meta|link|iframe"
    rf"|caption|o:p){ATTRIBUTES}\s*/?>",
    re.IGNORECASE,
)
INLINE_TAG = re.compile(
    r"</?(a|b|i|u|s|em|strong|span|font|small|big|mark|code|abbr|cite|ins|del|strike|sub|sup|wbr"
    rf"|label|st1:\w+){ATTRIBUTES}\s*/?>",
    re.IGNORECASE,
)
HIDDEN_ELEMENT = re.compile(
    r"<(script|style)\b[^<>]*>.*?(</\1>|$)|<!--.*?(-->|$)|<!doctype[^<>]*>"
    r"|<!\[CDATA\[|\]\]>",
    re.IGNORECASE | re.DOTALL,
)
SCRIPT_NUMBER = re.compile(r"<(su[bp])>([-+\d]+)</\1>", re.IGNORECASE)
SCRIPT_DIGITS = {
    "sup": str.maketrans("0123456789+-", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻"),
    "sub": str.maketrans("0123456789+-", "₀₁₂₃₄₅₆₇₈₉₊₋"),
}
# `html.unescape` alone would also read `&copy` in `print&copy`.
CHARACTER_REFERENCE = re.compile(r"&(amp;)*(?P<name>#\d{1,7}|#[xX][\da-fA-F]{1,6}|\w{2,32});")


def clean_rows[T](entries: Sequence[Row | T]) -> list[Row | Skipped | T]:
    """Cleans each row, and skips `NULL_MARKERS` unless most other captions are single words."""
    cleaned = [clean_row(entry) if isinstance(entry, Row) else entry for entry in entries]
    captions = [entry.caption for entry in cleaned if isinstance(entry, Row)]
    others = [caption for caption in captions if caption not in NULL_MARKERS]
    if len(others) == len(captions) or 2 * sum(map(is_single_word, others)) > len(others):
        return cleaned
    return [
        Skipped(entry.where, "the caption is a missing value")
        if isinstance(entry, Row) and entry.caption in NULL_MARKERS
        else entry
        for entry in cleaned
    ]


def is_single_word(text: str) -> bool:
    return not PHRASE.search(text)


def clean_row(row: Row) -> Row | Skipped:
    if len(row.caption) > MAX_CAPTION_CHARACTERS:
        return Skipped(row.where, f"the caption is over {MAX_CAPTION_CHARACTERS:,} characters")
    caption, cleaned = row.caption, row.cleaned
    if MARKUP_HINT.search(caption):
        for kind, repair in REPAIRS.items():
            if (repaired := repair(caption)) != caption:
                caption, cleaned = repaired, (*cleaned, kind)
    caption = _normalize_caption(caption)
    if not any(map(str.isalnum, caption)):
        return Skipped(row.where, "the caption has no words")
    if SPREADSHEET_ERROR.fullmatch(caption):
        return Skipped(row.where, "the caption is a spreadsheet error")
    if PLACEHOLDER.fullmatch(caption):
        return Skipped(row.where, "the caption is a placeholder")
    if CAMERA_FILE_NAME.fullmatch(caption):
        return Skipped(row.where, "the caption is a file name")
    if len(row.image) > MAX_NAME_CHARACTERS:
        return Skipped(row.where, f"the image's name is over {MAX_NAME_CHARACTERS:,} characters")
    image = clean_text(row.image).replace("\\", "/")
    if "#" in image and "." in image:
        image = CAPTION_NUMBER.sub("", image)
    return row._replace(image=image, caption=caption, cleaned=cleaned)


def clean_text(text: str) -> str:
    return unicodedata.normalize("NFC", _remove_invalid_characters(text)).strip()


def _normalize_caption(caption: str) -> str:
    """Applies NFC except to stacked Arabic vowel marks, which it would reorder."""
    if caption.isascii():
        return " ".join(caption.replace("\0", "").split())
    parts = ARABIC_MARK_SEQUENCE.split(_remove_invalid_characters(caption))
    parts[::2] = [unicodedata.normalize("NFC", part) for part in parts[::2]]
    return " ".join("".join(parts).split())


def _remove_invalid_characters(text: str) -> str:
    """JSON can hold a NUL or an unpaired surrogate."""
    return text.encode(errors="ignore").decode().replace("\0", "")


def _convert_html(text: str) -> str:
    """Tags are removed again after unescaping, as shop exports escape their HTML."""
    unescaped = CHARACTER_REFERENCE.sub(_unescape_reference, _remove_tags(text))
    return _remove_tags(unescaped)


def _remove_tags(text: str) -> str:
    # Without its tags, `10<sup>3</sup>` would become 103.
    text = SCRIPT_NUMBER.sub(lambda tag: tag[2].translate(SCRIPT_DIGITS[tag[1].lower()]), text)
    return INLINE_TAG.sub("", BLOCK_TAG.sub(" ", HIDDEN_ELEMENT.sub(" ", text)))


def _unescape_reference(reference: re.Match[str]) -> str:
    name = reference["name"]
    if name.startswith("#") or f"{name};" in html.entities.html5:
        return html.unescape(f"&{name};")
    return reference[0].replace("&amp;", "&")


# Most captions need none of the repairs.
MARKUP_HINT = re.compile(r"[<&\[\x01-\x1b\x7f\ufeff\u200b]|_x00|[sS][eE][qQ]")
REPAIRS: dict[str, Callable[[str], str]] = {
    "control characters": lambda text: CONTROL_CHARACTER.sub("", TERMINAL_ESCAPE.sub("", text)),
    "spreadsheet escapes": lambda text: EXCEL_ESCAPE.sub(" ", text),
    "special tokens": lambda text: SPECIAL_TOKEN.sub(" ", text),
    "HTML": _convert_html,
}
