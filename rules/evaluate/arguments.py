"""When two calls are the same call."""

import json
import unicodedata
from functools import lru_cache
from typing import Any, NoReturn

from rules.canonical import Json, canonical
from rules.documents.text import nests_too_deep
from rules.evaluate.settings import Scoring
from rules.models.dialects import WireTools
from rules.pack.parameters import Parameters
from rules.pack.tools import parameters_of


class Toolbox:
    """The tools that a task exposes."""

    def __init__(self, tools: list[Json]) -> None:
        self._parameters = {tool["function"]["name"]: Parameters(parameters_of(tool)) for tool in tools}
        self.names = {*self._parameters, *WireTools(tools).real_names}  # Real, and as a server is told.

    def faults(self, name: str, arguments: Json, scoring: Scoring) -> list[Json]:
        """How a call breaks its tool's schema. Each fault is {reason, argument}."""
        if name not in self._parameters:
            return [{"reason": "unknown_tool", "argument": name}]
        if scoring.argument_matching == "canonical_only":
            return []
        parameters = self._parameters[name]
        if scoring.is_fair:
            return parameters.faults(arguments)
        return parameters.faults(arguments) or _inexact_integers(parameters, arguments, parameters.schema, "")

    def comparable(self, name: str, arguments: Json, scoring: Scoring) -> str:
        """Text that is equal for arguments that count as equal."""
        parameters = self._parameters[name]
        if scoring.argument_matching == "schema_then_canonical":
            if scoring.is_fair:
                arguments = _without_nulls(parameters, arguments, parameters.schema)
            if scoring.insert_declared_defaults:
                arguments = parameters.with_defaults(arguments)
        return canonical(_as_json_value(arguments) if scoring.is_fair else arguments)


@lru_cache(maxsize=256)
def toolbox_of(tools: str) -> Toolbox:
    return Toolbox(json.loads(tools))


def parse_arguments(text: str) -> Json | None:
    """None unless the text is strict JSON that holds an object."""
    try:
        value = json.loads(text, parse_constant=_refuse, parse_int=_whole)
        canonical(value).encode()  # Refuses `1e999` and half a surrogate pair.
    except (ValueError, RecursionError, OverflowError):
        return None
    return value if isinstance(value, dict) and not nests_too_deep(value) else None


def _refuse(word: str) -> NoReturn:
    raise ValueError(word)


def _whole(digits: str) -> int:
    """A schema's checks may divide, which overflows for a number past the largest float."""
    number = int(digits)
    float(number)
    return number


def _as_json_value(value: Any) -> Any:
    """JSON has one kind of number, and Unicode has several spellings of one text."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value)
    if isinstance(value, dict):
        return {_as_json_value(key): _as_json_value(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_as_json_value(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _children(parameters: Parameters, value: Any, schema: Any) -> tuple[list[Json], dict[Any, Any]]:
    """The parts of a schema that apply to a value, and the schema of each of its members."""
    parts = list(parameters.parts(schema, value))
    if isinstance(value, list):
        items = {"allOf": [part["items"] for part in parts if "items" in part]}
        return parts, dict.fromkeys(range(len(value)), items)
    if isinstance(value, dict):
        declared = parameters.properties(parts)
        return parts, {key: declared.get(key, {}) for key in value}
    return parts, {}


def _without_nulls(parameters: Parameters, value: Any, schema: Any) -> Any:
    """Null for an optional parameter says what leaving it out says. The value fits the schema."""
    if not isinstance(value, dict | list):
        return value
    parts, children = _children(parameters, value, schema)
    if isinstance(value, list):
        return [_without_nulls(parameters, item, children[index]) for index, item in enumerate(value)]
    required = {name for part in parts for name in part.get("required", ())}
    return {
        key: _without_nulls(parameters, child, children[key])
        for key, child in value.items()
        if child is not None or key in required or not children[key]
    }


def _inexact_integers(parameters: Parameters, value: Any, schema: Any, path: str) -> list[Json]:
    """Under `strict`, `1.0` is no integer, though JSON Schema says that it is."""
    if not isinstance(value, float | dict | list):
        return []
    parts, children = _children(parameters, value, schema)
    if isinstance(value, float):
        if any(map(_demands_an_integer, parts)):
            return [{"reason": "argument_type_mismatch", "argument": path[1:]}]
        return []
    faults = []
    for key, child in children.items():
        step = f"[{key}]" if isinstance(key, int) else f".{key}"
        faults += _inexact_integers(parameters, value[key], child, path + step)
    return faults


def _demands_an_integer(schema: Json) -> bool:
    declared = schema.get("type")
    types = declared if isinstance(declared, list) else [declared]
    return "integer" in types and "number" not in types
