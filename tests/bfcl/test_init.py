import json
import re

import pytest
import yaml

import bfcl
from tests.support.project import Project

# As Pydantic 2 writes them: references, optionals, a recursive model, a tagged union and a tuple.
GUEST = {
    "type": "object",
    "title": "Guest",
    "properties": {
        "name": {"type": "string", "minLength": 12},
        "age": {"anyOf": [{"type": "integer", "minimum": 18}, {"type": "null"}]},
        "sponsor": {"anyOf": [{"$ref": "#/$defs/Guest"}, {"type": "null"}]},
        "children": {"type": "array", "items": {"$ref": "#/$defs/Guest"}},
    },
    "required": ["name", "age", "sponsor", "children"],
}
CARD = {
    "type": "object",
    "properties": {
        "kind": {"const": "card", "type": "string"},
        "token": {"type": "string", "format": "uuid"},
    },
    "required": ["kind", "token"],
}
BOOKING = {
    "$defs": {"Guest": GUEST, "Card": CARD, "Floor": {"enum": ["low", "high"], "type": "string"}},
    "type": "object",
    "properties": {
        "from": {"type": "string", "format": "date"},
        "floor": {"$ref": "#/$defs/Floor"},
        "guests": {"type": "array", "items": {"$ref": "#/$defs/Guest"}, "minItems": 1},
        "payment": {"oneOf": [{"$ref": "#/$defs/Card"}], "discriminator": {"propertyName": "kind"}},
        "deposit-share": {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        "spot": {"type": "array", "prefixItems": [{"type": "integer"}] * 2, "minItems": 2, "maxItems": 2},
        "breakfast": {"type": "boolean"},
        "notes": {
            "anyOf": [{"type": "object", "additionalProperties": True}, {"type": "null"}],
            "default": None,
        },
        "confirm": {"type": "boolean", "default": False},
    },
    "required": ["from", "floor", "guests", "payment", "deposit-share", "spot", "breakfast"],
}
BOOK = {"name": "rooms.book", "description": 'Book a """room""" for $5.\nimport os\0', "parameters": BOOKING}
TOOLS = [
    {"type": "function", "function": BOOK, "x-requires-confirmation": True},
    {"type": "function", "function": {"name": "reset"}},
]


def scaffolded(folder, tools):
    (folder / "tools.json").write_text(json.dumps(tools))
    bfcl.init(folder / "my hôtel", from_tools=folder / "tools.json")
    return Project(folder / "my hôtel", folder / "store")


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "bfcl.yaml").write_text("mine")
    with pytest.raises(bfcl.Error, match="exists already"):
        bfcl.init(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["bfcl.yaml"]


def test_a_file_is_no_place_for_a_project(tmp_path):
    (tmp_path / "tools.json").touch()
    with pytest.raises(bfcl.Error, match="is a file"):
        bfcl.init(tmp_path / "tools.json")


def test_the_gate_says_what_is_left_and_passes_once_it_is_filled_in(tmp_path):
    project = scaffolded(tmp_path, TOOLS)
    left = project.refusal()
    assert {problem.code for problem in left.problems} == {"raised", "representative_surface_guard_violation"}
    assert re.search(r"write rooms_book \(backend.py:\d+\)", str(left))

    booking = 'return {"status": "booked" if arguments["confirm"] else "awaiting_confirmation"}'
    project.edit("backend.py", 'raise NotImplementedError("write rooms_book")', booking)
    project.edit("backend.py", 'raise NotImplementedError("write reset_2")', "return {}")
    for _ in TOOLS:
        project.edit(
            "validation_cases.yaml", "expect: {result_class: structured_error}", "coverage: negative"
        )
    project.edit("task_templates.yaml", "TODO: ask as a user would for rooms.book", "A room, please")
    project.edit("task_templates.yaml", "TODO: ask as a user would for reset", "Start again")
    assert project.build().published_rows == 3
    assert project.out.name == "my_hotel"
    assert json.loads((project.pack / "tools.json").read_text())[0] == TOOLS[0]


@pytest.mark.parametrize(
    "shaped",
    [
        [BOOK],
        [{"type": "function", **BOOK}],
        {"model": "m", "tools": [{"function": BOOK}]},
        {"functions": [BOOK]},
        [{"name": BOOK["name"], "description": BOOK["description"], "input_schema": BOOKING}],
        {"tools": [{"name": BOOK["name"], "description": BOOK["description"], "inputSchema": BOOKING}]},
    ],
    ids=["functions", "responses", "request", "older request", "anthropic", "mcp"],
)
def test_each_shape_of_tool_list_is_read(tmp_path, shaped):
    written = json.loads((scaffolded(tmp_path, shaped).pack / "tools.json").read_text())
    assert written == [{"type": "function", "function": BOOK}]


@pytest.mark.parametrize(
    ("tools", "told"),
    [
        ([], "lists no tool"),
        ("text", "is not an array of tools"),
        ([BOOK, BOOK], "two tools are named"),
        ([{"type": "web_search"}], "has no function.name"),
        ([{"name": "a", "parameters": {"$ref": "#/nowhere"}}], "tool a: a `$ref` leads nowhere"),
    ],
)
def test_a_bad_tool_list_is_refused_and_nothing_is_written(tmp_path, tools, told):
    with pytest.raises(bfcl.Error, match=re.escape(told)):
        scaffolded(tmp_path, tools)
    assert [path.name for path in tmp_path.iterdir()] == ["tools.json"]


@pytest.mark.parametrize(
    ("schema", "source"),
    [
        ({"examples": "Paris"}, 'literal:["Paris"]'),
        ({"type": "number", "examples": 1.5}, "literal:[1.5]"),
        ({"maxLength": 4.0, "format": ["odd"]}, 'literal:["TODO"]'),
    ],
)
def test_a_loosely_written_schema_gives_a_slot(tmp_path, schema, source):
    parameters = {"properties": {"city": schema}, "required": ["city"]}
    project = scaffolded(tmp_path, [{"name": "visit", "parameters": parameters}])
    (template,) = yaml.safe_load((project.pack / "task_templates.yaml").read_text())
    assert template["slots"]["city"]["source"] == source


def test_a_schema_that_requires_a_billion_values_gives_a_small_scaffold(tmp_path):
    levels = {
        f"L{n}": {
            "properties": {key: {"$ref": f"#/$defs/L{n + 1}"} for key in "abcdefghij"},
            "required": [*"abcdefghij"],
        }
        for n in range(9)
    }
    schema = {"$defs": levels | {"L9": {"type": "string"}}, "$ref": "#/$defs/L0"}
    project = scaffolded(tmp_path, [{"name": "deep", "parameters": schema}])
    (template,) = yaml.safe_load((project.pack / "task_templates.yaml").read_text())
    assert 0 < len(template["slots"]) <= 200
