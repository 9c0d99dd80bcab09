"""The scalars inside a call's arguments, and what the tool's schema says of each."""

from collections.abc import Iterable, Iterator
from typing import Any

from rules.canonical import Json, canonical
from rules.generate.expected_trace import ExpectedCall, Trace
from rules.pack.parameters import Parameters

Path = tuple[str | int, ...]


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(child, (*path, key))
    else:
        yield path, value


def with_leaf(value: Any, path: Path, leaf: Any) -> Any:
    if not path:
        return leaf
    copy = value.copy()
    copy[path[0]] = with_leaf(value[path[0]], path[1:], leaf)
    return copy


def argument_name(call: ExpectedCall, path: Path) -> str:
    return call.function_name + "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)


def values_by_place(traces: Iterable[Trace]) -> dict[tuple[int, Path], list[Any]]:
    """The distinct values that the tasks of one template have, by call number and path."""
    found: dict[tuple[int, Path], dict[str, Any]] = {}
    for trace in traces:
        for number, call in enumerate(trace.calls):
            for path, value in leaves(call.arguments):
                found.setdefault((number, path), {})[canonical(value)] = value
    return {place: list(values.values()) for place, values in found.items()}


def schemas_at(parameters: Parameters, arguments: Json, path: Path) -> list[Json]:
    """Every part of the schema that applies to one argument."""
    value: Any = arguments
    parts = list(parameters.parts(parameters.schema, value))
    for key in path:
        if isinstance(key, int):
            child: Any = {"allOf": [part["items"] for part in parts if "items" in part]}
        else:
            child = Parameters.properties(parts).get(key)
        value = value[key]
        parts = list(parameters.parts(child, value))
    return parts
