"""A first call of a tool, read off its schema: a slot for each required scalar, and a value for each."""

import math
import re
import unicodedata
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from rules.canonical import Json
from rules.pack.parameters import Parameters

_MOST_STEPS = 200  # Through references, a short schema can require any number of values.
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_FORMATS = {
    "date": "2027-01-05",
    "date-time": "2027-01-05T10:00:00Z",
    "time": "10:00:00",
    "email": "ada@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


@dataclass
class Sketch:
    parameters: Parameters
    values: dict[str, list[Any]] = field(default_factory=dict)  # The candidates of each slot.
    steps: int = 0

    def arguments(self, schema: Any, name: str = "", within: tuple[int, ...] = ()) -> Any:
        """The least that the schema requires, with a placeholder for each scalar."""
        parts = self._parts(schema, within)
        merged = {key: value for part in reversed(parts) for key, value in part.items()}
        merged |= {key: int(merged[key]) for key in _COUNTS if key in merged}  # 2.0 is an integer too.
        kind, inside = _kind(merged), (*within, *map(id, parts))
        self.steps += 1
        if "const" in merged or _recurs(parts, within) or self.steps > _MOST_STEPS:
            return merged.get("const")
        if kind == "object" or not within:
            properties = Parameters.properties(parts)
            required = dict.fromkeys(key for part in parts for key in part.get("required", ()))
            return {key: self.arguments(properties.get(key), key, inside) for key in required}
        if kind == "array":
            is_recursive = _recurs(self._parts(merged.get("items"), inside), inside)
            wanted = merged.get("minItems") or (0 if is_recursive else 1)
            items = merged.get("prefixItems") or [merged.get("items")] * min(wanted, _MOST_STEPS)
            return [self.arguments(each, name, inside) for each in items[: merged.get("maxItems")]]
        values = _values(merged, kind, name)
        if values[0] is None or isinstance(values[0], bool):
            return values[0]  # Nobody says `true`, so it makes no slot.
        self.values[slot := identifier(name, self.values)] = values
        return f"{{{slot}}}"

    def _parts(self, schema: Any, within: tuple[int, ...]) -> list[Json]:
        """With one branch of each choice. Pydantic writes an optional value as a choice with null."""
        parts = list(self.parameters.parts(schema))
        for part in list(parts):
            branches = [self._parts(each, within) for key in ("anyOf", "oneOf") for each in part.get(key, ())]
            parts += min(branches, key=lambda each: (_recurs(each, within), _is_null(each)), default=[])
        return parts


def _recurs(parts: list[Json], within: tuple[int, ...]) -> bool:
    return any(id(part) in within for part in parts if "properties" in part)


def _is_null(parts: list[Json]) -> bool:
    return any(part.get("type") == "null" for part in parts)


def identifier(name: str, taken: Container[str], fallback: str = "value") -> str:
    """A name that both Python and placeholders allow, and that is not among those taken."""
    unaccented = "".join(
        each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each)
    )
    stem = re.sub(r"\W+", "_", unaccented, flags=re.ASCII).strip("_") or fallback
    found = stem = f"_{stem}" if stem[0].isdigit() else stem
    number = 1
    while found in taken:
        number += 1
        found = f"{stem}_{number}"
    return found


def _kind(schema: Json) -> str:
    declared = schema.get("type", "object" if "properties" in schema else "string")
    kinds = [declared] if isinstance(declared, str) else declared
    return str(next((kind for kind in kinds if kind != "null"), "null"))


def _values(schema: Json, kind: str, name: str) -> list[Any]:
    examples = schema.get("examples")
    examples = examples if isinstance(examples, list) else [examples]
    for offered in (schema.get("enum"), examples, [schema.get("default")]):
        if values := [each for each in offered or () if isinstance(each, str | int | float) and each != ""]:
            return values
    if kind in ("integer", "number"):
        return [_number(schema)]
    if kind == "string":
        text = _FORMATS.get(str(schema.get("format")), f"TODO-{identifier(name, ())}")
        return [text.ljust(min(schema.get("minLength", 0), 1000), "x")[: schema.get("maxLength")]]
    return [False if kind == "boolean" else None]


def _number(schema: Json) -> Any:
    low = max(schema.get("minimum", -math.inf), schema.get("exclusiveMinimum", -math.inf))
    high = min(schema.get("maximum", math.inf), schema.get("exclusiveMaximum", math.inf))
    whole = 2  # Or the nearest that is inside the bounds.
    if low >= whole:
        whole = math.floor(low) + 1
    elif high <= whole:
        whole = math.ceil(high) - 1
    if low < whole < high:
        return whole
    return schema.get("minimum", schema.get("maximum", (low + high) / 2))
