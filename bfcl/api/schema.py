"""`bfcl schema`: JSON Schemas of the files that users write, made from the types that read them."""

from typing import Any

import msgspec

from rules.canonical import Json, json_file
from rules.config.blocks import Settings
from rules.documents.text import suggestion
from rules.pack.formats import Case, HeldOutFile, Manifest, Template, Tool
from store.errors import Error

SCHEMAS = ".schemas"
EDITOR_SETTINGS = ".vscode/settings.json"

# By kind: its type, and the names of its files.
KINDS: dict[str, tuple[Any, str]] = {
    "config": (Settings, "bfcl*.yaml"),
    "manifest": (Manifest, "manifest.yaml"),
    "tools": (list[Tool], "tools.json"),
    "fixtures": (Json, "fixtures.json"),
    "templates": (list[Template], "task_templates.yaml"),
    "validation_cases": (list[Case], "validation_cases.yaml"),
    "held_out": (HeldOutFile, "held_out.yaml"),
}


def schema(kind: str) -> Json:
    """The JSON Schema of `config`, or of one kind of pack file."""
    if kind not in KINDS:
        raise Error.at(kind, "is no kind of file", suggestion(kind, KINDS))
    generated = msgspec.json.schema(KINDS[kind][0])
    if KINDS[kind][1].endswith(".yaml"):
        _loosen(generated)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **generated}


def editor_files() -> dict[str, bytes]:
    """The schemas, and settings that apply them. They go beside the config, so they are no part of a pack."""
    paths = {kind: f"{SCHEMAS}/{kind}.schema.json" for kind in KINDS}
    files = {f"./{paths[kind]}": name for kind, (_, name) in KINDS.items()}
    settings = {
        "yaml.schemas": {url: name for url, name in files.items() if name.endswith(".yaml")},
        "json.schemas": [
            {"url": url, "fileMatch": [name]} for url, name in files.items() if name.endswith(".json")
        ],
    }
    return {path: json_file(schema(kind)) for kind, path in paths.items()} | {
        EDITOR_SETTINGS: json_file(settings)
    }


def _loosen(node: Json) -> None:
    """Allow what the YAML reader allows: an unquoted number as text, and a key with nothing after it."""
    named = [*node.get("$defs", {}).values(), *node.get("properties", {}).values(), *node.get("anyOf", ())]
    for child in (*named, node.get("items"), node.get("additionalProperties")):
        if isinstance(child, dict):
            _loosen(child)
    if "pattern" in node:
        node["pattern"] = node["pattern"].replace(r"\Z", "$")  # Editors use JavaScript's dialect.
    if "enum" in node:
        node["enum"] += [float(each) for each in node["enum"] if str(each).replace(".", "", 1).isdigit()]
    if node.get("type") == "string":
        node["type"] = ["string", "number"]
    elif node.get("type") in ("object", "array") and not node.get("required") and "minItems" not in node:
        node["type"] = [node["type"], "null"]
