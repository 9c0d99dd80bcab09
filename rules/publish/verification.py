"""Checking a publication from its directory alone."""

from functools import partial
from pathlib import Path

from rules.canonical import Json
from rules.manifests import Faults, verified
from rules.models.role_cache import prefix_hash
from rules.publish.checkpoints import FOLDER, chain_faults, file_hash
from rules.publish.contract import breaches, column
from rules.publish.exports.verification import export_faults
from rules.publish.names import MANIFEST, PUBLISHED, RAW, STAGES, artifact_key, is_model_cache, stage_file
from store.disk import files_below

_MEND = "Build it again, restore the run, or fetch a fresh copy."


def verify_publication(directory: Path) -> Json:
    """The manifest, once it is known to describe the files beside it."""
    present = {key: name for name in files_below(directory) if (key := artifact_key(name))}
    checks = (partial(each, present=present) for each in (_altered, _at_odds, _broken_chain, export_faults))
    return verified(directory / MANIFEST, checks, kind="a publication", mend=_MEND)


def _altered(directory: Path, manifest: Json, present: dict[str, str]) -> Faults:
    for key, listed in manifest["artifacts"].items():
        if is_model_cache(name := stage_file(f"{key}.jsonl")):
            # A cache is private, so a copy may leave it out. It may also have grown since.
            if key in present and prefix_hash(directory / name, listed["bytes"]) != listed["content_hash"]:
                yield name, "does not begin with what the manifest lists"
        elif key not in present:
            yield MANIFEST, f"lists the file {key}, which is missing"
        elif file_hash(directory / present[key]) != listed["content_hash"]:
            yield present[key], "does not have the hash that the manifest lists"


def _at_odds(directory: Path, manifest: Json, present: dict[str, str]) -> Faults:
    listed = {
        present[key]: entry["content_hash"] for key, entry in manifest["artifacts"].items() if key in present
    }
    yield from breaches(
        lambda name: directory / name if name in listed else None,
        are_identical=listed[RAW] == listed[PUBLISHED],
    )
    for name, section, count in ((RAW, "raw", "replay_passed"), (PUBLISHED, "published", "published")):
        declared, rows = manifest["publication"][section], len(column(directory / name, "task_id"))
        counts = {declared["rows"], manifest["stage_counts"][count]}
        if declared["content_hash"] != listed[name] or counts != {rows}:
            yield name, "does not have the hash and row count that the manifest declares"
    claims = {"pack_id": manifest["pack"]["pack_id"], "pack_version": manifest["pack"]["version"]}
    for name, value in (claims | {key: manifest[key] for key in ("tier", "gold_eligible")}).items():
        if set(column(directory / PUBLISHED, name)) != {value}:
            yield MANIFEST, f"states another {name} than the rows do"


def _broken_chain(directory: Path, manifest: Json, present: dict[str, str]) -> Faults:
    """Checkpoints are for resuming, so a copy may leave them out. Those that are there must hold."""
    if (directory / FOLDER).exists():
        optional = {"surface_quality": "surface_validated_tasks", "dedup_balancing": "balanced_tasks"}
        stages = [
            stage for stage in STAGES if stage not in optional or optional[stage] in manifest["artifacts"]
        ]
        identity = {key: manifest[key] for key in ("generation_config_hash", "resolved_config_hash")}
        identity["pack_fingerprint"] = manifest["pack"]["content_hash"].removeprefix("sha256:")
        yield from (
            (str(folder.relative_to(directory)), cause)
            for folder, cause in chain_faults(directory, stages, identity)
        )
