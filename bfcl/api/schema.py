"""`bfcl schema`: JSON Schemas of the files that users write, made from the types that read them."""

from pathlib import Path
from typing import Any

import msgspec

from rules.canonical import Json, json_file
from rules.config.blocks import Settings
from rules.documents.text import suggestion
from rules.evaluate import settings as evaluation
from rules.pack.endpoint import Endpoint
from rules.pack.formats import Case, HeldOutFile, Manifest, Template, Tool
from rules.translate import settings as translation
from store.errors import Error

SCHEMAS = ".schemas"
EDITOR_SETTINGS = ".vscode/settings.json"

# By kind: its type, and the names of its files.
KINDS: dict[str, tuple[Any, str]] = {
    "config": (Settings, "bfcl*.yaml"),
    "eval": (evaluation.Settings, "eval*.yaml"),
    "translate": (translation.Settings, "translate*.yaml"),
    "manifest": (Manifest, "manifest.yaml"),
    "tools": (list[Tool], "tools.json"),
    "fixtures": (Json, "fixtures.json"),
    "templates": (list[Template], "task_templates.yaml"),
    "validation_cases": (list[Case], "validation_cases.yaml"),
    "endpoint": (Endpoint, "endpoint_config.yaml"),
    "held_out": (HeldOutFile, "held_out.yaml"),
}


def schema(kind: str) -> Json:
    """The JSON Schema of one kind of config (`config`, `eval`, `translate`) or pack file."""
    if kind not in KINDS:
        raise Error.at(kind, "is no kind of file", suggestion(kind, KINDS))
    generated = msgspec.json.schema(KINDS[kind][0])
    if kind == "eval":  # `bfcl eval -c` takes an envelope too, and either may have such a name.
        envelope = msgspec.json.schema(evaluation.Envelope)
        generated["$defs"] |= envelope.pop("$defs")
        generated |= {"if": {"required": ["eval_config_path"]}, "then": envelope}
        generated["else"] = {"$ref": generated.pop("$ref")}
    if KINDS[kind][1].endswith(".yaml"):
        _loosen(generated)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **generated}


def editor_files(project: Path) -> dict[str, bytes]:
    """The schemas and, unless the project has its own, settings that apply them. None is part of a pack."""
    files = {_path(kind): json_file(schema(kind)) for kind in KINDS}
    wiring = {f"./{_path(kind)}": name for kind, (_, name) in KINDS.items()}
    of_yaml = {url: name for url, name in wiring.items() if name.endswith(".yaml")}
    of_json = [{"url": url, "fileMatch": [name]} for url, name in wiring.items() if url not in of_yaml]
    if not (project / EDITOR_SETTINGS).exists():
        files[EDITOR_SETTINGS] = json_file({"yaml.schemas": of_yaml, "json.schemas": of_json})
    return files


def _path(kind: str) -> str:
    return f"{SCHEMAS}/{kind}.schema.json"


def _loosen(node: Json) -> None:
    """Allow what the YAML reader allows: an unquoted number as text, and a key with nothing after it."""
    named = [*node.get("$defs", {}).values(), *node.get("properties", {}).values(), *node.get("anyOf", ())]
    for child in (*named, *map(node.get, ("items", "additionalProperties", "propertyNames"))):
        if isinstance(child, dict):
            _loosen(child)
    if "pattern" in node:  # Editors use JavaScript's dialect.
        node["pattern"] = node["pattern"].replace(r"\Z", "$").replace("(?i:", "(?:")
    if "enum" in node:
        node["enum"] += [float(each) for each in node["enum"] if str(each).replace(".", "", 1).isdigit()]
    if node.get("type") == "string":
        node["type"] = ["string", "number"]
    elif node.get("type") in ("object", "array") and not node.get("required") and "minItems" not in node:
        node["type"] = [node["type"], "null"]
