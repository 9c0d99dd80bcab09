import pytest

from rules.gate import tool_definitions
from rules.pack.parameters import Parameters

# As Pydantic writes it.
ORDER = {
    "$defs": {
        "Line": {
            "type": "object",
            "properties": {
                "count": {"type": "integer", "minimum": 1},
                "gift": {"type": "boolean", "default": False},
            },
            "required": ["count"],
            "additionalProperties": False,
        }
    },
    "type": "object",
    "title": "Order",
    "properties": {
        "lines": {"type": "array", "items": {"$ref": "#/$defs/Line"}, "maxItems": 2},
        "note": {"anyOf": [{"type": "string", "maxLength": 3}, {"type": "null"}], "default": None},
        "spare": {"anyOf": [{"$ref": "#/$defs/Line"}, {"type": "null"}]},
        "size": {"type": "string", "enum": ["S"], "pattern": "S"},
        "step": {"multipleOf": 5},
    },
    "required": ["lines"],
}


@pytest.mark.parametrize(
    ("arguments", "faults"),
    [
        ({"lines": [{"count": 1.0}], "note": None, "extra": 1}, []),
        ({}, [("missing_required_argument", "lines")]),
        ({"lines": [{"count": True}]}, [("argument_type_mismatch", "lines[0].count")]),
        ({"lines": [], "size": 5}, [("argument_type_mismatch", "size")]),
        ({"lines": [], "size": "M"}, [("argument_not_in_enum", "size"), ("string_pattern_mismatch", "size")]),
        ({"lines": [], "note": "long"}, [("string_too_long", "note")]),
        ({"lines": [], "note": 5}, [("argument_type_mismatch", "note")]),
        ({"lines": [], "step": 7}, [("argument_violates_schema", "step")]),
        (
            {"lines": [{"x": 1}, {"count": 0}, {"count": 1}]},
            [
                ("array_too_long", "lines"),
                ("missing_required_argument", "lines[0].count"),
                ("unknown_argument", "lines[0].x"),
                ("number_below_minimum", "lines[1].count"),
            ],
        ),
    ],
)
def test_faults_have_the_formats_reasons_and_order(arguments, faults):
    parameters = Parameters(ORDER)
    parameters.faults({"lines": [{"count": 1}], "size": "S"})  # What passed before must not excuse anything.
    assert [(fault["reason"], fault["argument"]) for fault in parameters.faults(arguments)] == faults


def test_a_pydantic_schema_passes_the_gate():
    tool = {"type": "function", "function": {"name": "order", "parameters": ORDER}}
    assert list(tool_definitions.check({"order": tool}, "confirm")) == []


def test_defaults_are_filled_at_any_depth_and_a_null_stays():
    filled = Parameters(ORDER).with_defaults({"lines": [{"count": 1, "gift": None}], "spare": {"count": 2}})
    assert filled == {
        "lines": [{"count": 1, "gift": None}],
        "spare": {"count": 2, "gift": False},
        "note": None,
    }


def test_a_default_that_invites_itself_ends():
    schema = {"properties": {"child": {"$ref": "#", "default": {}}}}
    assert Parameters(schema).with_defaults({}) == {"child": {}}


def test_an_annotation_of_any_type_passes_the_gate_but_a_property_of_its_name_is_checked():
    def reasons(properties):
        tools = {"t": {"function": {"name": "t", "parameters": {"properties": properties}}}}
        return [each.problem.code for each in tool_definitions.check(tools, "confirm")]

    assert reasons({"city": {"description": None, "examples": "Oslo"}}) == []
    assert reasons({"description": "string"}) == ["invalid_schema"]
