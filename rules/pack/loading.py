"""Parsing a snapshot into a pack, with every mistake of every file in one error."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from rules.canonical import Json
from rules.documents.nodes import Node, parse_yaml
from rules.documents.text import decode_text, parse_json
from rules.documents.typed import read, read_leniently
from rules.generate.placeholders import PLACEHOLDER
from rules.pack.endpoint import Endpoint, read_endpoint
from rules.pack.formats import Case, Manifest, Template
from rules.pack.held_out import HeldOut, read_held_out
from rules.pack.snapshot import Snapshot
from store.errors import Error, Problem, refuse
from store.objects import Objects

T = TypeVar("T")


@dataclass(frozen=True)
class Pack:
    manifest: Manifest
    tools: dict[str, Json]  # By name, as in tools.json.
    fixtures: Json | None
    templates: list[Template]  # With `tools_present` filled in and `edge_signatures` sorted.
    cases: list[Case]
    held_out: HeldOut | None
    system_prompt: str | None
    endpoint: Endpoint | None
    nodes: dict[str, Node]  # The YAML files by role, for their lines and their other keys.

    def is_reserved(self, template: Template) -> bool:
        return self.held_out is not None and template.template_id in self.held_out.declared.templates


def load_pack(snapshot: Snapshot, objects: Objects) -> Pack:
    files = objects.get(snapshot.files).files
    problems: list[Problem] = []
    nodes: dict[str, Node] = {}

    def load(role: str, parse: Callable[[bytes, str], T]) -> T | None:
        if entry := snapshot.roles.get(role):
            try:
                return parse(objects.get(files[entry].content), entry)
            except Error as error:
                problems.extend(error.problems)
        return None

    def load_yaml(role: str, convert: Callable[[Node], T]) -> T | None:
        return load(role, lambda data, entry: convert(nodes.setdefault(role, parse_yaml(data, entry))))

    manifest = load_yaml("manifest", lambda node: read(node, Manifest))
    tools = load("tools", lambda data, entry: read_tools(parse_json(data, entry), entry)) or {}
    fixtures = load("fixtures", _fixtures)
    templates = load_yaml("templates", lambda node: _templates(node, list(tools))) or []
    cases = load_yaml("validation_cases", _cases) or []
    prompt = load("system_prompt", decode_text)
    endpoint = load("endpoint", read_endpoint)
    held_out = None
    if manifest and not problems:
        ids = [template.template_id for template in templates]
        held_out = load_yaml("held_out", lambda node: read_held_out(node, manifest, fixtures, ids))
    refuse(problems)
    assert manifest
    prompt = (manifest.system_prompt or "").strip() or (prompt or "").strip() or None
    return Pack(manifest, tools, fixtures, templates, cases, held_out, prompt, endpoint, nodes)


def read_tools(entries: Any, entry: str) -> dict[str, Json]:
    shape = 'Each tool is {"type": "function", "function": {"name": ..., "parameters": ...}}.'
    if not isinstance(entries, list):
        raise Error.at(entry, "is not an array of tools", shape)
    tools: dict[str, Json] = {}
    problems = []
    for number, tool in enumerate(entries):
        match tool:
            case {"function": {"name": str(name)}} if name.strip():
                if tools.setdefault(name, tool) is not tool:
                    problems.append(Problem(entry, f"two tools are named `{name}`", "Rename one."))
            case _:
                problems.append(Problem(entry, f"item [{number}] has no function.name", shape))
    refuse(problems)
    return tools


def _fixtures(data: bytes, entry: str) -> Json:
    fixtures = parse_json(data, entry)
    if not isinstance(fixtures, dict):
        raise Error.at(entry, "is not an object", 'Write {"collection": [{...}, {...}]}.')
    return fixtures


def _cases(node: Node) -> list[Case]:
    cases, problems = _items(node, Case, "id")
    refuse(problems)
    return [case for case, _ in cases]


def _templates(node: Node, tools: list[str]) -> list[Template]:
    templates, problems = _items(node, Template, "template_id")
    if not node.value:
        raise Error.at(node.where, "has no template", "Add one. `bfcl init DIR` writes examples.")
    normalized = []
    for template, item in templates:
        listed = template.tools_present
        present = tools if listed is None else [name.strip() for name in listed]
        edges = sorted(name.strip() for name in template.edge_signatures)
        normalized.append(msgspec.structs.replace(template, tools_present=present, edge_signatures=edges))
        for key, cause, mend in _template_faults(normalized[-1], tools):
            problems.append(Problem(item.place(key), f"{key} of {template.template_id} {cause}", mend))
    refuse(problems)
    return normalized


def _template_faults(template: Template, tools: list[str]) -> Iterator[tuple[str, str, str]]:
    present = template.tools_present or []
    for key, names in (("tools_present", present), ("edge_signatures", template.edge_signatures)):
        if len(set(names)) < len(names):
            yield key, "repeats a name", "List each once."
    # A name that is no tool at all is the gate's to report.
    if set(present) <= set(tools) and (hidden := set(template.required_tools) & set(tools) - set(present)):
        yield "tools_present", f"lacks the required tool {min(hidden)}", "Add it."
    prefix = template.call_order_prefix
    if (prefix is None) == (template.call_order == "prefix"):
        yield "call_order_prefix", "goes with `call_order: prefix`, and only with it", "Set both or neither."
    elif prefix and prefix > len(template.required_tools):
        yield "call_order_prefix", "is longer than required_tools", "Lower it."
    for name in template.slots:
        braced = f"{{{name}}}"
        if not PLACEHOLDER.fullmatch(braced) and any(braced in text for text in template.texts):
            yield "slots", f"has `{name}`, which no placeholder can name", "Use only A to Z, digits and `_`."
    if not template.opening:
        yield "user_turn_templates", "is missing", "Add the user's opening message, by language."


def _items(node: Node, kind: type[T], id_key: str) -> tuple[list[tuple[T, Node]], list[Problem]]:
    """The sound items of a YAML list, and the mistakes in the others."""
    if not isinstance(node.value, list | None):
        raise Error.at(node.where, "is not a list", f"Start each item with `- {id_key}:`.")
    items = []
    problems: list[Problem] = []
    first: dict[Any, Node] = {}
    for item in node.value or ():
        value, mistakes = read_leniently(item, kind, whole="this item")
        problems += mistakes
        if mistakes:
            continue
        if (earlier := first.get(name := getattr(value, id_key))) is not None:
            problems.append(
                Problem(item.where, f"`{name}` is also the {id_key} at {earlier.where}", "Rename one.")
            )
        first[name] = item
        items.append((value, item))
    return items, problems
