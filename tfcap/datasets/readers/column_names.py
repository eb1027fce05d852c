"""The conventional names of each column role, as patterns for normalized names."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain

from tfcap.datasets.readers.rows import REVIEW_FIELD

_IDENTIFIER = "(u?id|no|nr|num|number|code|key|n[uú]m[eé]ro|nummer|c[oó]digo|编号|番号|号|번호)"
_PATIENT = "(patient(en)?|paciente|paziente|pacjenta?|пациента?|患者|病人|환자)"
_PRODUCT = "(producto?|produit|produkt|produto|artikel|товара?|商品|产品)"
_CAPTION_METADATA = (
    r"\w*(id|idx|index|num|number|no|count|len|length|lang|language|locale|tokens|source|author"
    r"|by|type|status|score|rating|quality|date|time|model|version|file|path|url)s?$"
)
IMAGE_ID_PATTERN = "(image|photo|img)id"

# Patterns are in order of priority. Two columns that match the same pattern are ambiguous, unless
# their names differ only in digits. All group columns are read.
PATIENT_PATTERNS = [
    *("patientid", "subjectid", "patient", "mrn", f"patient{_IDENTIFIER}", "pid"),
    *("(medicalrecord|nhs|hospital)(no|number)", "participant(id)?"),
    f"subject{_IDENTIFIER}",
    f"{_PATIENT}{_IDENTIFIER}?|{_IDENTIFIER}(del?|du|do)?{_PATIENT}",
    *(f"{noun}{_IDENTIFIER}" for noun in ("(pat|pt)", "subj", "(anon|deid|hashed)patient")),
    *("medicalrecord", "patients?name"),
]
PATTERNS_BY_ROLE = {
    "image": [
        "(image|photo|picture)(file)?(name|path)?s?|file(name|path)s?",
        r"img(file)?(name|path)?s?|files?|paths?|\w+filenames?",
        "(image|img)(bytes|data)|bytes|jpe?g|png|webp",
        "(image|photo|picture|img)(url|link|src)s?",
        "datei(name)?|bild(datei|name)?|fichier|(nombre(de)?)?archivo|imagen|arquivo|imagem|foto"
        "|immagine|bestand(snaam)?|afbeelding|(имя)?файла?|изображение|图片|图像|文件名|画像|ファイル名"
        "|이미지|파일명",
        IMAGE_ID_PATTERN,
        "url",
    ],
    "caption": [
        "captions?",
        rf"(?!has|is|num|ncaption)\w+captions?|caption(?!{_CAPTION_METADATA})\w+|sentences?"
        "|texts?|(image|photo|product)?(descriptions?|alttext)|alt|report"
        "|conversations?|messages",
        "bild(unterschrift|text)|l[ée]gende|leyenda|piedefoto|legenda|didascalia|bijschrift|подпись"
        "|キャプション|캡션",
        "(bild)?beschreibung|descripci[oó]n|descri[cç][aã]o|descrizione|beschrijving|omschrijving|opis"
        "|açıklama|deskripsi|описание|(图片)?描述|説明文?|설명|texte|texto|testo|текст",  # noqa: RUF001
        "comments?",
        "response|completion|phrase|paragraph",
        "raw|prompt",
        "output|suffix|txt|cap|desc",
    ],
    "split": ["split"],
    "group": [
        *PATIENT_PATTERNS,
        *("studyid", "accession(number|no)?", "caseid", "sku", "asin"),
        *(f"{noun}{_IDENTIFIER}" for noun in ("product", "item", "style", "article")),
        *("study(instance)?uid", "variantsku", f"{_PRODUCT}{_IDENTIFIER}|{_IDENTIFIER}{_PRODUCT}"),
        *(f"{noun}{_IDENTIFIER}" for noun in ("exam", "case", "lesion")),
    ],
    "review": [REVIEW_FIELD.pattern],
}
# These names are too generic to suffice if another column has file names.
GENERIC_IMAGE_PATTERNS = ["stem|basename", "id", "key", "name"]


def find_by_patterns(patterns: Sequence[str], header: Sequence[str]) -> list[int]:
    """Returns the indices of the columns that match the first pattern that any column matches."""
    return next(filter(None, _match_patterns(patterns, header)), [])


def find_all_by_patterns(patterns: Sequence[str], header: Sequence[str]) -> list[int]:
    """Returns the indices of the columns that match any pattern, in the order of `patterns`."""
    return list(dict.fromkeys(chain.from_iterable(_match_patterns(patterns, header))))


def _match_patterns(patterns: Sequence[str], header: Sequence[str]) -> Iterator[list[int]]:
    nested_names = [name.rpartition(".")[2] for name in header]  # `image` for `data.image`
    for names in (header, nested_names):
        stems = list(map(get_name_stem, names))
        for pattern in patterns:
            yield [index for index, stem in enumerate(stems) if re.fullmatch(pattern, stem)]


def normalize_name(name: str) -> str:
    return re.sub(r"[\s_.:#()\ufeff-]", "", unicodedata.normalize("NFKC", name[:200]).casefold())


def get_name_stem(name: str) -> str:
    """Returns the normalized name without digits, or "" for a sentence."""
    return re.sub(r"\d", "", normalize_name(name)) if len(name.split(maxsplit=4)) < 5 else ""
