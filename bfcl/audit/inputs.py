"""The inputs in which two releases differ, as finely as they can be told apart."""

from collections.abc import Iterator
from typing import Any, Literal

import yaml
from msgspec import Struct

from bfcl.audit import fixtures
from bfcl.audit.origins import flattened
from bfcl.audit.releases import Evaluation, Publication, Release, pack_name
from rules.canonical import Json, canonical
from rules.publish.names import stage_file
from store.lineage import links

_TEMPLATES = stage_file("task_templates_normalized.yaml")
_TOOLS = stage_file("tools_normalized_internal.json")


class InputChange(Struct, frozen=True):
    """Of a template, tool or fixture row, `before` and `after` hold only the keys that differ."""

    kind: Literal[
        "file", "template", "tool", "row", "fixture", "outside", "config", "model", "source", "program"
    ]
    name: str
    change: Literal["added", "removed", "changed"]
    before: Any
    after: Any

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


def input_changes(before: Release, after: Release) -> list[InputChange]:
    shared = _aliases(before) & _aliases(after)
    old, new = _lineage(before, shared), _lineage(after, shared)
    if isinstance(before, Publication) and isinstance(after, Publication):
        old, new = _pack(before) | old, _pack(after) | new
        if before.run and after.run:
            old["outside"], new["outside"] = _outside(before), _outside(after)
        else:  # A directory holds only the hash of its config. The keys are in the store.
            old["config"] = {"(some key)": before.manifest.resolved_config_hash}
            new["config"] = {"(some key)": after.manifest.resolved_config_hash}
    elif before.kind != after.kind:
        old["config"] = new["config"] = {}  # They have no key in common.
    return list(_changes(old, new))


def part_changes(before: Publication, after: Publication) -> list[InputChange]:
    """Only the templates and tools, which are quick to read however large the runs."""
    return list(_changes(_parts(before), _parts(after)))


def _aliases(release: Release) -> set[str | None]:
    return {each.alias for each in release.manifest.candidates} if isinstance(release, Evaluation) else set()


def _lineage(release: Release, shared_aliases: set[str | None]) -> dict[str, Json]:
    settings = release.settings() or {}
    if shared_aliases:  # Candidates are then paired by alias, whatever their order.
        paired = {each["alias"]: each for each in settings["candidates"] if each["alias"] in shared_aliases}
        settings |= {"candidates": paired}
    return {
        "source": dict(zip(("publication", "translation"), reversed(release.sources), strict=False)),
        "config": dict(flattened(settings)),
        "model": {model.name: model.role for model in release.models()},
    }


def _pack(publication: Publication) -> dict[str, Json]:
    manifest, (rows, other_fixtures) = publication.manifest, fixtures.keyed_rows(publication)
    return {
        "file": {pack_name(name): content_hash for name, content_hash in manifest.pack.files.items()},
        **_parts(publication),
        "row": {fixtures.label(key): row for key, row in rows.items()},
        "fixture": other_fixtures,
        "program": {"bfcl": f"{manifest.pipeline_version} {manifest.runtime.get('pipeline_source_hash')}"},
    }


def _parts(publication: Publication) -> dict[str, Json]:
    with publication.reading(_TEMPLATES) as path:
        templates = {each["template_id"]: each for each in yaml.load(path.read_bytes(), yaml.CSafeLoader)}
    tools = {each["function"]["name"]: each for each in publication.json(_TOOLS, list[Json])}
    return {"template": templates, "tool": tools}


def _outside(publication: Publication) -> Json:
    """What pack code loaded from outside its tree."""
    assert publication.run
    steps = links(publication.run, publication.objects)
    return {name: value for step in steps for name, value in step.record.discovered.items()}


def _changes(old: dict[Any, Json], new: dict[Any, Json]) -> Iterator[InputChange]:
    """Each side has its inputs by kind, then name."""
    for kind in new:
        for name in old[kind] | new[kind]:
            before, after = old[kind].get(name), new[kind].get(name)
            if name not in old[kind]:
                yield InputChange(kind, name, "added", before, after)
            elif name not in new[kind]:
                yield InputChange(kind, name, "removed", before, after)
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
