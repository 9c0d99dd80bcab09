"""Tool lists in the shapes that OpenAI's APIs take, and those of Anthropic and MCP."""

from pathlib import Path
from typing import Any

from rules.canonical import Json
from rules.documents.text import closest, parse_json, read_file
from rules.gate import tool_definitions
from rules.pack.formats import Confirmation
from rules.pack.loading import read_tools
from store.errors import Error, Problem, refuse

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")  # Or a misspelling of one.


def read_tool_list(path: Path) -> dict[str, Json]:
    """By name, as tools.json has them. The file is a list, or a request that holds one."""
    name = str(path)
    entries = parse_json(read_file(path), name)
    if isinstance(entries, dict):
        entries = entries.get("tools", entries.get("functions", [entries]))
    if isinstance(entries, list):
        entries = [_nested(entry) for entry in entries]
    if not (tools := read_tools(entries, name)):
        raise Error.at(name, "lists no tool", "Add at least one.")
    defects = (each.problem for each in tool_definitions.check(tools, Confirmation().parameter))
    refuse(Problem(name, f"{each.where}: {each.cause}", each.mend, each.code) for each in defects)
    return tools


def _nested(entry: Any) -> Any:
    """Chat Completions nests the function. The Responses API and the older `functions` do not."""
    if not isinstance(entry, dict):
        return entry
    if "function" not in entry:
        outer = {key: value for key, value in entry.items() if key == "type" or key.startswith("x-")}
        entry = outer | {"function": {key: value for key, value in entry.items() if key not in outer}}
    if isinstance(function := entry["function"], dict) and not function.get("parameters"):
        key = next((key for key in function if closest(key, _SCHEMA_KEYS, 0.85)), "")
        parameters = function.get(key) or {"type": "object", "properties": {}}
        others = {name: value for name, value in function.items() if name != key}
        entry = entry | {"function": others | {"parameters": parameters}}
    return {"type": "function"} | entry
