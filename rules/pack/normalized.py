"""What is written out from a parsed pack: its normalized files, the oracle's copy, and where things are."""

import msgspec
import yaml

from rules.canonical import Json, json_file
from rules.documents.nodes import Node
from rules.oracle.spec import Code
from rules.pack.formats import Template
from rules.pack.loading import Pack
from rules.pack.snapshot import Snapshot
from rules.pack.tools import model_facing
from store.objects import Objects


def normalized_files(pack: Pack) -> dict[str, bytes]:
    manifest = pack.nodes["manifest"].plain()
    as_typed = ("pack_id", "version", "default_language", "languages")
    manifest |= {key: getattr(pack.manifest, key) for key in as_typed if key in manifest}
    templates = map(_template, pack.templates, pack.nodes["templates"].value or ())
    files = {
        "pack_manifest.json": json_file(manifest),
        "tools_normalized.json": json_file([model_facing(tool) for tool in pack.tools.values()]),
        "tools_normalized_internal.json": json_file(list(pack.tools.values())),
        "fixtures_normalized.json": json_file(pack.fixtures or {}),
        "task_templates_normalized.yaml": _yaml_file(list(templates)),
        "validation_cases_normalized.yaml": _yaml_file(pack.nodes["validation_cases"].plain() or []),
    }
    if pack.held_out:
        files["held_out_normalized.json"] = json_file(pack.held_out.normalized())
    return files


def oracle_code(pack: Pack, snapshot: Snapshot, objects: Objects, *, with_reserved_rows: bool) -> Code:
    """The pack without its templates and cases, so that editing those changes no episode's key."""
    roles = snapshot.roles
    left_out = {
        entry for role in ("templates", "validation_cases") for entry in (roles[role], f"declared/{role}")
    }
    files = {name: file for name, file in objects.get(snapshot.files).files.items() if name not in left_out}
    if pack.fixtures is not None:
        visible = pack.fixtures
        if pack.held_out and not with_reserved_rows:
            visible = pack.held_out.visible(visible)
        original, rewritten = files[roles["fixtures"]], objects.put_file(msgspec.json.encode(visible))
        files = {name: rewritten if file == original else file for name, file in files.items()}
    return Code.of(objects.put_tree(files), roles)


def places(pack: Pack, snapshot: Snapshot) -> dict[str, str]:
    """For each name that a problem may give as its place, the snapshot entry and the line."""
    found = dict(snapshot.roles) | {f"tool {name}": snapshot.roles["tools"] for name in pack.tools}
    found |= {f"manifest {key}": node.where for key, node in pack.nodes["manifest"].value.items()}
    for case, node in zip(pack.cases, pack.nodes["validation_cases"].value or (), strict=True):
        found[f"case {case.id}"] = node.where
    for template, node in zip(pack.templates, pack.nodes["templates"].value or (), strict=True):
        found[name := f"template {template.template_id}"] = node.where
        found |= {f"{name}, slot {slot}": node.place("slots", slot) for slot in template.slots}
    return found


def _template(template: Template, node: Node) -> Json:
    fields: Json = node.plain()
    fields.pop("first_turn_templates", None)
    keys = ("template_id", "call_order", "success_assertions", "edge_signatures", "tools_present")
    fields |= {key: getattr(template, key) for key in keys}
    return fields | {"user_turn_templates": template.opening, "paraphrase": fields.get("paraphrase") or {}}


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _yaml_file(value: object) -> bytes:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, encoding="utf-8")
