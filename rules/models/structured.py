"""Asking a model for a JSON object, and finding it in the reply."""

import json
import re
from typing import Any

from rules.canonical import Json, canonical

# A chat template may have opened it already, and the limit on tokens may have cut it off.
_REASONING = re.compile(r"\A(.*?</think>|<think>.*)", re.DOTALL)


def closed_object(**properties: Json) -> Json:
    """The form that every server's structured output accepts."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def response_format(name: str, schema: Json) -> Json:
    return {"type": "json_schema", "json_schema": {"name": name, "strict": True, "schema": schema}}


def object_in(content: str | None) -> Json | None:
    """A server that ignores the response format may put reasoning or a code fence around it."""
    text = (content or "").strip()
    if not text.startswith("{"):  # Otherwise the tag is part of what the object says.
        text = _REASONING.sub("", text)
    try:
        found: Any = json.loads(text[text.index("{") : text.rindex("}") + 1])
        # As a cache will give it back. NaN and half a surrogate pair can be written to none.
        return dict(json.loads(canonical(found).encode()))
    except (ValueError, RecursionError):
        return None
