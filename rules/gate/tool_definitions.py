"""Each tool is well formed, and its schema can be satisfied."""

from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, ValidationError
from jsonschema.exceptions import best_match
from referencing.jsonschema import DRAFT202012

from rules.canonical import Json, canonical
from rules.documents.text import closest
from rules.gate.report import Failure, failure
from rules.pack.parameters import Parameters
from rules.pack.references import CHOICES, BadReference, applied
from rules.pack.tools import needs_confirmation, property_of, tool_place

Defect = tuple[str, str, str]  # Reason, cause and mend.

_META = Draft202012Validator(
    Draft202012Validator.META_SCHEMA, format_checker=Draft202012Validator.FORMAT_CHECKER
)
_ANNOTATIONS = {"description", "title", "examples", "format", "deprecated", "readOnly", "writeOnly"}
_KEYWORDS = {*Draft202012Validator.VALIDATORS, *_ANNOTATIONS, "default", "then", "else"}
_KEYWORDS |= {"$schema", "$comment", "$defs", "definitions", "minContains", "maxContains"}
_FLAGS = ("x-mutates", "x-requires-confirmation")
_NEAR_MISS = 0.85
_BOUNDS = (("minimum", "maximum"), ("minLength", "maxLength"), ("minItems", "maxItems"))


def check(tools: dict[str, Json], confirmation_parameter: str) -> Iterator[Failure]:
    for name, tool in tools.items():
        defects = list(_entry_defects(tool)) or list(_schema_defects(tool["function"]["parameters"]))
        if needs_confirmation(tool) and property_of(tool, confirmation_parameter) is None:
            cause = f"x-requires-confirmation needs a `{confirmation_parameter}` parameter"
            defects.append(("missing_confirm_param", cause, "Add it to the properties, as a boolean."))
        yield from (
            failure(reason, tool_place(name), cause, mend, tool=name) for reason, cause, mend in defects
        )


def _entry_defects(tool: Json) -> Iterator[Defect]:
    function = tool["function"]
    parameters = function.get("parameters")
    is_object = isinstance(parameters, dict) and parameters.get("type", "object") == "object"
    demands = [
        ("type", tool.get("type", "function") == "function", '"function"'),
        ("description", isinstance(function.get("description"), str | None), "text"),
        ("strict", isinstance(function.get("strict"), bool | None), "true or false"),
        ("parameters", is_object, 'a schema such as {"type": "object", "properties": {}}'),
        *((flag, isinstance(tool.get(flag, False), bool), "true or false") for flag in _FLAGS),
    ]
    for key, holds, wanted in demands:
        if not holds:
            yield "invalid_tool_definition", f"`{key}` is wrong", f"Make it {wanted}."
    for key in [key for key in tool if key not in _FLAGS] + [key for key in function if key.startswith("x")]:
        if meant := closest(key, _FLAGS, _NEAR_MISS):
            mend = f"Write `{meant}`, beside `function`."
            yield "invalid_tool_definition", f"`{key}` has no effect there", mend


def _schema_defects(schema: Json) -> Iterator[Defect]:
    errors = (each for each in _META.iter_errors(schema) if not _is_about_annotation(each))
    if error := best_match(errors):
        where = ".".join(["parameters", *map(str, error.absolute_path)])
        yield "invalid_schema", f"at {where}, {error.message:.200}", "Follow JSON Schema, draft 2020-12."
        return
    nodes = list(_nodes(schema))
    if references := list(_reference_defects(schema, nodes)):
        yield from references
        return
    parameters = Parameters(schema)
    yield from dict.fromkeys(defect for node in nodes for defect in _node_defects(parameters, node))


def _is_about_annotation(error: ValidationError) -> bool:
    """An annotation decides nothing, so `"description": null` or a lone example is no defect."""
    match list(error.schema_path):
        case [*_, "properties", keyword, "type"]:
            return keyword in _ANNOTATIONS
    return False


def _nodes(schema: Any) -> Iterator[Json]:
    if isinstance(schema, dict):
        yield schema
        for child in sorted(DRAFT202012.subresources_of(schema), key=canonical):
            yield from _nodes(child)


def _reference_defects(root: Json, nodes: list[Json]) -> Iterator[Defect]:
    if any("$dynamicRef" in node or ("$id" in node and node is not root) for node in nodes):
        cause = "`$id` and `$dynamicRef` are not supported"
        yield "unsupported_schema_keyword", cause, "Use `$ref` and `$defs`."
    try:
        for node in nodes:
            applied(root, node, (*CHOICES, "not", "if", "then", "else"))
    except BadReference as error:
        cause, mend = error.args
        yield "invalid_schema_reference", cause, mend


def _node_defects(parameters: Parameters, node: Json) -> Iterator[Defect]:
    for key in sorted(node.keys() - _KEYWORDS):
        if not key.startswith("x-") and (meant := closest(key, sorted(_KEYWORDS), _NEAR_MISS)):
            yield "unsupported_schema_keyword", f"`{key}` is no schema keyword", f"Did you mean `{meant}`?"
    for cause, mend in _contradictions(parameters, node):
        yield "invalid_schema", cause, mend


def _contradictions(parameters: Parameters, node: Json) -> Iterator[tuple[str, str]]:
    declared = Parameters.properties(list(parameters.parts(node)))
    for name in node.get("required", ()):
        if "properties" in node and name not in declared:
            yield f"`{name}` is required but is no property", "Declare it, or do not require it."
    for lower, upper in _BOUNDS:
        if lower in node and upper in node and node[lower] > node[upper]:
            yield f"{lower} is above {upper}", "No value can fit: swap them."
    values = [*node.get("enum", ()), *([node["const"]] if "const" in node else ())]
    if "type" in node and not all(parameters.accepts(value, {"type": node["type"]}) for value in values):
        yield f"not all of {canonical(values):.100} are of the declared type", "Change one or the other."
    if "enum" in node and not parameters.accepts(node["enum"], {"minItems": 1, "uniqueItems": True}):
        yield "an enum is empty or repeats a value", "List each value once."
    # Pydantic writes `"default": null` for any field that defaults to None.
    if node.get("default") is not None and not parameters.accepts(node["default"], node):
        yield f"the default {canonical(node['default']):.100} breaks its own schema", "Change it."
