"""Tool definitions in the dialect of Berkeley's function docs: one named type a value, and no references."""

from typing import Any

from rules.canonical import Json
from rules.pack.parameters import Parameters
from rules.pack.tools import parameters_of

_TYPE_NAMES = {"object": "dict", "number": "float"}
_TYPES_OF_VALUES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
}
_RESOLVED = {"$ref", "$defs", "definitions", "allOf", "anyOf", "oneOf", "properties", "items"}


def function_doc(tool: Json) -> Json:
    parameters = Parameters(parameters_of(tool))
    schema = {"properties": {}, "required": [], **_flat(parameters, parameters.schema, ()), "type": "dict"}
    function = tool["function"]
    return {"name": function["name"], "description": function.get("description", ""), "parameters": schema}


def _flat(parameters: Parameters, schema: Any, within: tuple[int, ...]) -> Json:
    parts = _parts(parameters, schema)
    merged = {key: value for part in reversed(parts) for key, value in part.items()}
    flat = {key: value for key, value in merged.items() if key not in _RESOLVED} | {"type": _type(merged)}
    if required := [name for part in parts for name in part.get("required", ())]:
        flat["required"] = list(dict.fromkeys(required))
    if flat["type"] == "float":
        flat.setdefault("description", "")  # `bfcl-eval` appends to it.
    if not isinstance(flat.get("additionalProperties", False), bool):
        del flat["additionalProperties"]
    if any(id(part) in within for part in parts):  # A schema that holds itself ends here.
        return flat
    within = (*within, *(id(part) for part in parts if "properties" in part or "items" in part))
    if properties := parameters.properties(parts):
        flat["properties"] = {name: _flat(parameters, child, within) for name, child in properties.items()}
    if flat["type"] == "array":
        flat["items"] = _flat(parameters, merged.get("items"), within)
    return flat


def _parts(parameters: Parameters, schema: Any) -> list[Json]:
    """All that applies to a value. A union of one type and null counts as that type."""
    parts = list(parameters.parts(schema))
    for part in parts.copy():
        branches = (*part.get("anyOf", ()), *part.get("oneOf", ()))
        if len(others := [each for each in branches if each != {"type": "null"}]) == 1:
            parts += _parts(parameters, others[0])
    return parts


def _type(schema: Json) -> str:
    values = schema.get("enum") or [schema.get("const")]
    stated = schema.get("type") or (
        "object" if "properties" in schema else [_TYPES_OF_VALUES.get(type(each)) for each in values]
    )
    names = ({stated} if isinstance(stated, str) else set(stated)) - {"null", None}
    if names == {"integer", "number"}:
        return _TYPE_NAMES["number"]
    name = names.pop() if len(names) == 1 else "any"
    return _TYPE_NAMES.get(name, name)
