"""The files of a scaffold. Whatever only its author can know fails the gate until it is filled in."""

import builtins
import json
import keyword
import textwrap
from pathlib import Path
from string import Template
from typing import Any

import yaml

from bfcl.scaffold.calls import Sketch, identifier
from bfcl.scaffold.tool_lists import read_tool_list
from rules.canonical import Json, canonical
from rules.lint.arguments import leaves, with_leaf
from rules.pack.formats import Confirmation
from rules.pack.parameters import Parameters
from rules.pack.tools import mutates, needs_confirmation, parameters_of

_FILES = Path(__file__).with_name("files")
_CONFIRMATION = Confirmation()
_RESERVED = {*keyword.kwlist, *dir(builtins), "copy", "state", "error", "TOOLS"}
_RESERVED |= {"list_tools", "reset", "call_tool", "get_state", "close"}


def scaffold(tool_list: Path, project: str) -> dict[str, bytes]:
    tools = read_tool_list(tool_list)
    names: dict[str, str] = {}  # Each tool's name in Python, which also names its template.
    templates, cases = [], []
    for name, tool in tools.items():
        names[name] = identifier(name, {*_RESERVED, *names.values()}, "tool")
        sketch = Sketch(Parameters(parameters_of(tool)))
        arguments = sketch.arguments(sketch.parameters.schema)
        templates.append(_template(names[name], tool, arguments, sketch.values))
        cases += _cases(names[name], tool, _filled(arguments, sketch.values))
    fields = {
        "pack_id": json.dumps(identifier(project, (), "benchmark")),
        "stubs": "\n\n".join(_stub(names[name], tool) for name, tool in tools.items()),
        "table": "".join(f"    {json.dumps(name, ensure_ascii=False)}: {names[name]},\n" for name in tools),
        "templates": "\n".join(map(_item, templates)),
        "cases": "\n".join(map(_item, cases)),
        "tools": json.dumps(list(tools.values()), indent=2, ensure_ascii=False),
    }
    files = {}
    for path in sorted(_FILES.rglob("*.in")):
        text = Template(path.read_text("utf-8")).substitute(fields)
        files[str(path.relative_to(_FILES).with_suffix(""))] = text.encode()
    return files


def _template(name: str, tool: Json, arguments: Json, values: dict[str, list[Any]]) -> Json:
    called = tool["function"]["name"]
    details = "".join(f", {slot} {{{slot}}}" for slot in values)
    milestones = [{"type": "tool_call", "tool": called, "args": arguments}, {"type": "final_answer"}]
    template = {
        "template_id": name,
        "category": name,
        "turn_policy": "single_turn",
        "mutates": mutates(tool),
        "slots": {
            slot: {"source": f"literal:{canonical(each)}", "visible_in_first_turn": True}
            for slot, each in values.items()
        },
        "user_turn_templates": {"en": f"TODO: ask as a user would for {called}{details}."},
        "assistant_milestones": milestones,
        "required_tools": [called],
        "success_assertions": ["assert_request_served"],
    }
    if not needs_confirmation(tool):
        return template
    milestones[0]["args"] = arguments | {_CONFIRMATION.parameter: True}
    return template | {
        "turn_policy": "confirmation",
        "assistant_milestones": [{"type": "ask_confirm"}, *milestones],
        "user_simulator_turns": [{"after": "ask_confirm", "content_template": {"en": "Yes, go ahead."}}],
    }


def _cases(name: str, tool: Json, arguments: Json) -> list[Json]:
    def case(suffix: str, result_class: str, confirms: bool = True) -> Json:
        approval = {_CONFIRMATION.parameter: confirms} if needs_confirmation(tool) else {}
        return {
            "id": f"{name}_{suffix}",
            "tool": tool["function"]["name"],
            "arguments": arguments | approval,
            "expect": {"result_class": result_class},
        }

    cases = [case("succeeds", "success"), case("refuses", "structured_error")]
    if needs_confirmation(tool):
        cases.append(case("waits", "awaiting_confirmation", confirms=False))
    return cases


def _filled(arguments: Json, values: dict[str, list[Any]]) -> Json:
    first = {f"{{{slot}}}": each[0] for slot, each in values.items()}
    for path, leaf in list(leaves(arguments)):
        if leaf in first:
            arguments = with_leaf(arguments, path, first[leaf])
    return arguments


def _stub(name: str, tool: Json) -> str:
    properties = Parameters.properties(list(Parameters(schema := parameters_of(tool)).parts(schema)))
    about = f"{tool['function'].get('description') or ''} Arguments: {', '.join(properties) or 'none'}."
    # As a comment of printable characters, so that no description can become code.
    printable = "".join(each if each.isprintable() else " " for each in about).strip()
    comment = textwrap.fill(printable, 110, initial_indent="    # ", subsequent_indent="    # ")
    return f'def {name}(ctx, arguments):\n{comment}\n    raise NotImplementedError("write {name}")\n'


def _item(value: Json) -> str:
    return yaml.safe_dump([value], sort_keys=False, allow_unicode=True, default_flow_style=None, width=110)
