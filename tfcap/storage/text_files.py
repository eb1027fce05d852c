"""Decodes a text file."""

import codecs
from pathlib import Path

import webencodings


def find_encoding(name: str) -> webencodings.Encoding | None:
    """Accepts a WHATWG label, such as windows-1252, or a Python codec's name, such as cp932."""
    if encoding := webencodings.lookup(name):
        return encoding
    try:
        "a".encode(name)  # Rejects codecs that are not for text, such as zlib.
    except LookupError, ValueError:
        return None
    codec = codecs.lookup(name)
    # Through the canonical name, latin-1 means the same as the label latin1.
    return webencodings.lookup(codec.name) or webencodings.Encoding(codec.name, codec)


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """Reads a user's file. A byte-order mark overrides `encoding`."""
    content = path.read_bytes()
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):  # WHATWG has no UTF-32.
        return content.decode("utf-32")
    return webencodings.decode(content, find_encoding(encoding) or encoding, errors="strict")[0]
