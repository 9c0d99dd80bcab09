"""Checking a publication's exports from its directory alone."""

import json
from collections.abc import Iterator
from pathlib import Path

from rules.canonical import Json
from rules.publish.checkpoints import file_hash
from rules.publish.exports.folders import FOLDER, REPORT
from rules.publish.exports.formats import FORMATS
from rules.publish.exports.projection import project
from rules.publish.exports.read_back import OnDisk, descriptor_faults, read_back
from rules.publish.exports.validation_report import restated
from rules.publish.names import MANIFEST, PUBLISHED
from store.disk import files_below

_BYTECODE = {"__pycache__"}  # A harness that imports a shipped program leaves this beside it.


def export_faults(directory: Path, manifest: Json, present: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Each is a place in the directory and what is wrong there."""
    section = manifest["exports"]
    enabled = {name: entry for name, entry in section["formats"].items() if entry["enabled"]}
    listed = {*enabled, REPORT.removeprefix(f"{FOLDER}/")} if enabled else set()
    for name in sorted(files_below(directory / FOLDER, _BYTECODE)):
        if name.partition("/")[0] not in listed:
            yield f"{FOLDER}/{name}", "is no part of an export that the manifest lists"
    for name in enabled:
        finding = read_back(name, _on_disk(directory / FOLDER / name), project(directory / PUBLISHED))
        yield from finding.faults(name)
        if finding.content_hash != enabled[name]["content_hash"]:
            yield f"{FOLDER}/{name}", "does not have the hash that the manifest lists"
    if enabled and not _restates(manifest, json.loads((directory / REPORT).read_bytes()), enabled):
        yield MANIFEST, f"describes other exports than {REPORT} does"


def bundle_faults(folder: Path) -> Iterator[tuple[str, str]]:
    """What can be known of a bundle that has left its publication."""
    files = _on_disk(folder)
    misfits = list(FORMATS["nemo_evaluator_bundle"].misfits(files))
    yield from misfits or descriptor_faults(files)


def _on_disk(folder: Path) -> dict[str, OnDisk]:
    """What is no plain file, such as a pipe or a broken link, counts as missing."""
    return {
        name: OnDisk(folder / name, found.removeprefix("sha256:"))
        for name in files_below(folder, _BYTECODE)
        if (found := file_hash(folder / name))
    }


def _restates(manifest: Json, report: Json, enabled: Json) -> bool:
    section, listed = manifest["exports"], manifest["artifacts"]
    return (
        all(section[key] == report[key] for key in ("status", "benchmark_rows", "benchmark_content_hash"))
        and _claims(enabled) == _claims(report["formats"])
        and report["benchmark_content_hash"] == listed["benchmark_parquet"]["content_hash"]
        and section["validation_report"]["content_hash"] == listed["export_validation_report"]["content_hash"]
    )


def _claims(formats: Json) -> Json:
    return {name: restated(entry) for name, entry in formats.items()}
