"""Prints results to standard output."""

import json
from collections.abc import Mapping
from typing import Any


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False, allow_nan=False))


def print_scores(scores: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(scores)
        return
    width = max(map(len, scores))
    for name, value in scores.items():
        print(f"{name:{width}} {format_score(value)}")


def format_score(value: Any) -> str:
    if value is None:
        return "null"
    return f"{value:.4f}" if isinstance(value, float) else str(value)
