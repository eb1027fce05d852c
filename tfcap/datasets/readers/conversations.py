"""Chat conversations, as used to fine-tune LLaVA and Qwen. The first reply is the caption."""

import re
from typing import Any

from tfcap.datasets.readers.cells import convert_cell_to_text

ASSISTANT_ROLES = ("assistant", "gpt", "model", "bot")
IMAGE_TAG = re.compile(r"<img>([^<]+)</img>")  # Qwen-VL


def is_conversation(cell: Any) -> bool:
    return isinstance(cell, list) and any(
        isinstance(message, dict)
        and (message.keys() >= {"from", "value"} or message.keys() >= {"role", "content"})
        for message in cell[:4]
    )


def list_replies(messages: list[Any]) -> list[str]:
    return [
        convert_cell_to_text(_get_content(message))
        for message in messages
        if isinstance(message, dict)
        and str(message.get("from") or message.get("role")).lower().strip("<|>") in ASSISTANT_ROLES
    ]


def list_images(messages: list[Any]) -> list[Any]:
    """Returns the images that the messages name: in a field, in tags or in content parts."""
    images = []
    for message in messages:
        match message:
            case {"images": list(names)}:
                images += names
        content = _get_content(message)
        for part in content if isinstance(content, list) else [content]:
            match part:
                case str():
                    images += IMAGE_TAG.findall(part)
                case {"image_url": {"url": image}}:
                    images.append(image)
                case {"type": "image" | "image_url"} | {"image": str()}:
                    images += filter(None, map(part.get, ("image", "image_url", "url", "path")))
    return images


def _get_content(message: Any) -> Any:
    return message.get("value", message.get("content")) if isinstance(message, dict) else None
