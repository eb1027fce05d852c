"""Recognizes object detection labels, such as YOLO's, which share the file names of captions."""

import re

BOX_LABEL_REASON = "a bounding box label (such as YOLO's), not a caption"
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
MIN_COORDINATES, MAX_CLASS_WORDS = 4, 2


def is_box_label(line: str) -> bool:
    """True for coordinates with little else, as in `3 0.4 0.5 0.2 0.1`."""
    tokens = line[:200].replace(",", " ").replace(";", " ").split()
    if len(tokens) < MIN_COORDINATES or not NUMBER.fullmatch(tokens[2]):
        return False
    number_count = sum(bool(NUMBER.fullmatch(token)) for token in tokens)
    return number_count >= max(
        MIN_COORDINATES, min(0.8 * len(tokens), len(tokens) - MAX_CLASS_WORDS)
    )
