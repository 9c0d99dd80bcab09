"""Entries of tools.json."""

from typing import Any

from rules.canonical import Json, canonical
from rules.pack.references import BadReference, applied


def model_facing(tool: Json) -> Json:
    """What a model is shown: none of the `x-` flags."""
    function = tool["function"]
    shown = {key: function[key] for key in ("description", "strict") if function.get(key) is not None}
    shown |= {"name": function["name"], "parameters": function.get("parameters")}
    return {"type": tool.get("type", "function"), "function": shown}


def parameters_of(tool: Json) -> Json:
    parameters = tool["function"].get("parameters")
    return parameters if isinstance(parameters, dict) else {}


def property_of(tool: Json, name: str) -> object:
    """The schema written for a top-level parameter, or None. The tool need not be sound."""
    properties = parameters_of(tool).get("properties")
    return properties.get(name) if isinstance(properties, dict) else None


def listed_values(tool: Json, name: str) -> list[Any]:
    """A parameter's `enum`. Pydantic puts it behind `$ref` or `anyOf`, and writes a lone value as `const`."""
    try:
        parts = applied(parameters_of(tool), property_of(tool, name))
    except BadReference:
        return []
    lists = list(map(_listed, parts))
    values = lists[0] if lists and lists[0] else [value for each in lists for value in each]
    return list({canonical(value): value for value in values}.values())


def _listed(schema: Json) -> list[Any]:
    if "enum" in schema:
        return schema["enum"] if isinstance(schema["enum"], list) else []
    return [schema["const"]] if "const" in schema else []


def mutates(tool: Json) -> bool:
    return tool.get("x-mutates") is True


def needs_confirmation(tool: Json) -> bool:
    return tool.get("x-requires-confirmation") is True


def tool_place(name: str) -> str:
    return f"tool {name}"
