"""A tool's parameter schema: JSON Schema 2020-12, with local references only."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.exceptions import best_match
from referencing import Registry

from rules.canonical import Json
from rules.pack.references import resolve

# In the order in which one value's faults are listed.
_REASONS = {
    "type": "argument_type_mismatch",
    "enum": "argument_not_in_enum",
    "const": "argument_not_equal_const",
    "minLength": "string_too_short",
    "maxLength": "string_too_long",
    "pattern": "string_pattern_mismatch",
    "minimum": "number_below_minimum",
    "exclusiveMinimum": "number_below_minimum",
    "maximum": "number_above_maximum",
    "exclusiveMaximum": "number_above_maximum",
    "minItems": "array_too_short",
    "maxItems": "array_too_long",
    "required": "missing_required_argument",
    "additionalProperties": "unknown_argument",
}
_RANKS = {keyword: rank for rank, keyword in enumerate(_REASONS)}
_MEMORY = 100_000


class Parameters:
    """The parameter schema of a tool that passed the gate."""

    def __init__(self, schema: Json) -> None:
        self.schema = {key: value for key, value in schema.items() if key != "$schema"}
        self._passed: set[tuple[int, str]] = set()
        dialect = validators.extend(Draft202012Validator, {"properties": self._properties})  # type: ignore[no-untyped-call]
        self._validator = dialect(self.schema, registry=Registry())  # An empty registry fetches nothing.

    def faults(self, arguments: Any) -> list[Json]:
        """Each is {reason, argument}, the argument a path like `a.b[0]`."""
        errors = [_most_telling(error) for error in self._validator.iter_errors(arguments)]
        mistyped = {tuple(error.absolute_path) for error in errors if error.validator == "type"}
        errors.sort(key=lambda error: (_position(arguments, error), _RANKS.get(error.validator, len(_RANKS))))
        faults = [
            fault
            for error in errors
            if error.validator == "type" or tuple(error.absolute_path) not in mistyped
            for fault in _faults(error)
        ]
        return list({str(fault): fault for fault in faults}.values())

    def accepts(self, value: Any, schema: Any) -> bool:
        """Whether a value fits one part of this schema."""
        return next(self._validator.descend(value, schema), None) is None

    def with_defaults(self, value: Any, schema: Any = None, within: tuple[int, ...] = ()) -> Any:
        """The value with each omitted default filled in, at any depth. An explicit null stays."""
        parts = list(self.parts(self.schema if schema is None else schema, value))
        if isinstance(value, list):
            items = {"allOf": [part["items"] for part in parts if "items" in part]}
            return [self.with_defaults(item, items, within) for item in value]
        if not isinstance(value, dict):
            return value
        filled = dict(value)
        for name, child in self.properties(parts).items():
            if name in value:
                filled[name] = self.with_defaults(value[name], child, within)
                continue
            # In a recursive schema a default may invite itself again, without end.
            source = next((part for part in self.parts(child) if "default" in part), None)
            if source and id(source) not in within:
                filled[name] = self.with_defaults(source["default"], child, (*within, id(source)))
        return filled

    def parts(self, schema: Any, value: Any = msgspec.UNSET) -> Iterator[Json]:
        """A schema and all that apply with it: `$ref`, `allOf` and, given a value, the branch taken."""
        if not isinstance(schema, dict):
            return
        yield schema
        others = [resolve(self.schema, schema["$ref"])] if "$ref" in schema else []
        others += schema.get("allOf", [])
        if value is not msgspec.UNSET:
            branches = (*schema.get("anyOf", ()), *schema.get("oneOf", ()))
            others += [branch for branch in branches if self.accepts(value, branch)][:1]
        for other in others:
            yield from self.parts(other, value)

    @staticmethod
    def properties(parts: list[Json]) -> dict[str, Json]:
        """The schema of each property that these parts declare."""
        merged: dict[str, Json] = {}
        for part in parts:
            for name, child in part.get("properties", {}).items():
                merged.setdefault(name, {"allOf": []})["allOf"].append(child)
        return merged

    def _properties(
        self, validator: Any, properties: Json, instance: Any, _: Json
    ) -> Iterator[ValidationError]:
        """The `properties` keyword, remembering what passed: tasks repeat the same few values."""
        for name, value in instance.items() if isinstance(instance, dict) else ():
            if name in properties and (key := (id(properties[name]), repr(value))) not in self._passed:
                errors = list(validator.descend(value, properties[name], path=name, schema_path=name))
                if not errors and len(self._passed) < _MEMORY:
                    self._passed.add(key)
                yield from errors


def _most_telling(error: ValidationError) -> Any:
    """For `anyOf` and `oneOf`, the fault in the branch that the value's type points to."""
    branches = error.context or []
    wrong_type = {
        each.relative_schema_path[0] for each in branches if each.validator == "type" and not each.path
    }
    if fitting := [each for each in branches if each.relative_schema_path[0] not in wrong_type]:
        return best_match(fitting)
    return branches[0] if branches else error


def _position(value: Any, error: ValidationError) -> list[int]:
    position = []
    for key in error.absolute_path:
        position.append(key if isinstance(key, int) else list(value).index(key))
        value = value[key]
    return position


def _faults(error: Any) -> Iterator[Json]:
    path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in error.absolute_path)
    fault = {"reason": _REASONS.get(error.validator, "argument_violates_schema"), "argument": path[1:]}
    if error.validator == "required":
        names = [name for name in error.validator_value if name not in error.instance]
    elif error.validator == "additionalProperties":
        declared, patterns = (error.schema.get(key, {}) for key in ("properties", "patternProperties"))
        names = [name for name in error.instance if name not in declared]
        names = [name for name in names if not any(re.search(pattern, name) for pattern in patterns)]
    else:
        extra = {"expected_type": error.validator_value} if error.validator == "type" else {}
        yield fault | (extra if error.validator in _REASONS else {"keyword": error.validator})
        return
    yield from (fault | {"argument": f"{path}.{name}"[1:]} for name in names)
