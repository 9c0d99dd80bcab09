"""Schemas as Pydantic writes them, and references without end."""

import pytest

from rules.gate import tool_definitions
from rules.pack.tools import listed_values

SIZE = {"$ref": "#/$defs/Size"}


def tool(size, **definitions):
    definitions = {"Size": {"enum": ["S", "L"], "type": "string"}} | definitions
    return {"function": {"name": "wrap", "parameters": {"$defs": definitions, "properties": {"size": size}}}}


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        (SIZE, ["S", "L"]),
        ({"allOf": [SIZE], "default": "S"}, ["S", "L"]),
        ({"anyOf": [SIZE, {"type": "null"}], "default": None}, ["S", "L"]),
        ({"anyOf": [SIZE, {"const": "XL"}, {"const": "L"}]}, ["S", "L", "XL"]),
        (SIZE | {"enum": ["L"]}, ["L"]),
        ({"$ref": "#/properties/size"}, []),
        ({"$ref": 5, "enum": "S"}, []),
        ({"type": "string"}, []),
    ],
)
def test_an_enum_is_found_behind_references_and_choices(schema, values):
    assert listed_values(tool(schema), "size") == values


@pytest.mark.parametrize(("levels", "width"), [(12, 10), (70, 1)])
def test_references_that_multiply_or_go_on_are_refused(levels, width):
    chain = {f"L{n}": {"allOf": [{"$ref": f"#/$defs/L{n + 1}"}] * width} for n in range(levels)}
    tools = {"wrap": tool({"$ref": "#/$defs/L0"}, **chain, **{f"L{levels}": {"type": "string"}})}
    (failure,) = tool_definitions.check(tools, "confirm")
    assert "apply to one value" in failure.problem.cause
