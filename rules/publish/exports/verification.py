"""Checking a publication's exports from its directory alone."""

import json
from collections.abc import Iterator
from pathlib import Path

from rules.canonical import Json
from rules.publish.checkpoints import file_hash
from rules.publish.exports.folders import FOLDER, REPORT
from rules.publish.exports.projection import project
from rules.publish.exports.read_back import OnDisk, read_back
from rules.publish.names import MANIFEST, PUBLISHED
from store.disk import files_below


def export_faults(directory: Path, manifest: Json, present: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Each is a place in the directory and what is wrong there."""
    section = manifest["exports"]
    enabled = {name: entry for name, entry in section["formats"].items() if entry["enabled"]}
    folders: dict[str, dict[str, OnDisk]] = {name: {} for name in enabled}
    for path in sorted(files_below(directory / FOLDER)):
        name, _, file = path.partition("/")
        if name in enabled and (found := file_hash(directory / FOLDER / path)):
            folders[name][file] = OnDisk(directory / FOLDER / path, found.removeprefix("sha256:"))
        elif not (enabled and f"{FOLDER}/{path}" == REPORT):
            yield f"{FOLDER}/{path}", "is no part of an export that the manifest lists"
    for name, files in folders.items():
        finding = read_back(name, files, lambda: project(directory / PUBLISHED))
        yield from finding.faults(name)
        if finding.content_hash != enabled[name]["content_hash"]:
            yield f"{FOLDER}/{name}", "does not have the hash that the manifest lists"
    if enabled and not _restates(manifest, json.loads((directory / REPORT).read_bytes()), enabled):
        yield MANIFEST, f"describes other exports than {REPORT} does"


def _restates(manifest: Json, report: Json, enabled: Json) -> bool:
    def claims(summary: Json, formats: Json) -> object:
        return [summary[key] for key in ("status", "benchmark_rows", "benchmark_content_hash")], {
            name: [entry[key] for key in ("path", "rows", "content_hash", "equivalent")]
            for name, entry in formats.items()
        }

    section, listed = manifest["exports"], manifest["artifacts"]
    return (
        claims(section, enabled) == claims(report, report["formats"])
        and report["benchmark_content_hash"] == listed["benchmark_parquet"]["content_hash"]
        and section["validation_report"]["content_hash"] == listed["export_validation_report"]["content_hash"]
    )
