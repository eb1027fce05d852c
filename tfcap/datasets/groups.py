"""Normalizes the identifiers of studies and groups."""

import re
import unicodedata

from tfcap.datasets.image_names import strip_float_suffix

# What a spreadsheet, a database or an anonymizer writes for a missing value, without punctuation.
MISSING_IDENTIFIER = re.compile(
    "|na|nan|nat|null|nil|none|no(id|data|value)|unk|unknown|unassigned|missing|tbd|todo"
    "|not(available|applicable|known|recorded)|ref|value|x{3,}"
    "|anon|anonym(ous|i[sz]ed)?|deidentified|redacted|removed"
    "|ka|nv|nd|unbekannt|inconnu|desconocido|desconhecido|sconosciuto|onbekend|нет|无|未知|不明"
)


def normalize_identifier(text: str) -> str | None:
    """Returns `text` without differences of case, whitespace, Unicode form or a `.0` suffix."""
    words = unicodedata.normalize("NFKC", text).casefold().split()
    return strip_float_suffix(" ".join(words)) or None


def canonicalize_identifier(identifier: str) -> str | None:
    """Also ignores punctuation, leading zeros and `.00`. Returns None for a placeholder."""
    compact = re.sub(r"[\W_]", "", re.sub(r"^(\d+)[.,]00?$", r"\1", identifier.casefold()))
    if identifier == "-1" or MISSING_IDENTIFIER.fullmatch(compact):
        return None
    return re.sub(r"(?<!\d)0+(?=\d)", "", compact)
