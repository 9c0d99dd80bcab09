"""The inputs in which two releases differ, as finely as they can be told apart."""

from collections.abc import Iterator
from typing import Any, Literal

import yaml
from msgspec import Struct

from bfcl.audit import fixtures
from bfcl.audit.origins import flattened
from bfcl.audit.releases import Publication, Release, pack_name
from rules.canonical import Json, canonical
from rules.publish.names import stage_file

_TEMPLATES = stage_file("task_templates_normalized.yaml")
_TOOLS = stage_file("tools_normalized_internal.json")


class InputChange(Struct, frozen=True):
    """Of a template, tool or fixture row, `before` and `after` hold only the keys that differ."""

    kind: Literal["file", "template", "tool", "row", "fixture", "config", "model", "source", "program"]
    name: str
    change: Literal["added", "removed", "changed"]
    before: Any
    after: Any

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


def input_changes(before: Release, after: Release) -> list[InputChange]:
    old, new = _lineage(before), _lineage(after)
    if isinstance(before, Publication) and isinstance(after, Publication):
        old, new = _pack(before) | old, _pack(after) | new
        # A directory holds only the hash of its config. The keys are in the store.
        if not (old["config"] and new["config"]):
            old["config"], new["config"] = (
                {"(some key)": each.manifest.resolved_config_hash} for each in (before, after)
            )
    elif before.kind != after.kind:
        old["config"] = new["config"] = {}  # They have no key in common.
    return [change for kind in new for change in _changes(kind, old[kind], new[kind])]


def _lineage(release: Release) -> dict[str, Json]:
    return {
        "source": dict(zip(("publication", "translation"), reversed(release.sources), strict=False)),
        "config": dict(flattened(release.settings())),
        "model": {model.name: model.role for model in release.models()},
    }


def _pack(publication: Publication) -> dict[str, Json]:
    manifest, (rows, other_fixtures) = publication.manifest, fixtures.keyed_rows(publication)
    with publication.reading(_TEMPLATES) as path:
        templates = {each["template_id"]: each for each in yaml.load(path.read_bytes(), yaml.CSafeLoader)}
    return {
        "file": {pack_name(name): content_hash for name, content_hash in manifest.pack.files.items()},
        "template": templates,
        "tool": {each["function"]["name"]: each for each in publication.json(_TOOLS, list[Json])},
        "row": {fixtures.label(key): row for key, row in rows.items()},
        "fixture": other_fixtures,
        "program": {"bfcl": f"{manifest.pipeline_version} {manifest.runtime.get('pipeline_source_hash')}"},
    }


def _changes(kind: Any, old: Json, new: Json) -> Iterator[InputChange]:
    for name in {**old, **new}:
        before, after = old.get(name), new.get(name)
        if name not in old or name not in new:
            yield InputChange(kind, name, "added" if name in new else "removed", before, after)
        elif _differ(before, after):
            yield InputChange(kind, name, "changed", *_narrowed(before, after))


def _narrowed(before: Any, after: Any) -> tuple[Any, Any]:
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return before, after
    old, new = dict(flattened(before)), dict(flattened(after))
    keys = [key for key in {**old, **new} if _differ(old.get(key), new.get(key))]
    return {key: old.get(key) for key in keys}, {key: new.get(key) for key in keys}


def _differ(before: Any, after: Any) -> bool:
    """As JSON, where 1, 1.0 and true are three values."""
    return canonical(before) != canonical(after)
