"""Checking a finished evaluation from its directory alone."""

from collections import Counter
from pathlib import Path

import msgspec

from rules.canonical import Json, value_hash
from rules.evaluate.names import CACHES, EVAL_MANIFEST, REPORT, RESOLVED_CONFIG, RESULTS, REWRITTEN
from rules.evaluate.summary import Aggregate, aggregate_hash
from rules.manifests import Faults, holds_own_hash, read_json, verified
from rules.models.role_cache import prefix_hash
from rules.publish.contract import column

INVALID = "eval_artifact_invalid"

_MEND = "Fetch a fresh copy, or evaluate again into a new directory."


def verify_evaluation(directory: Path) -> Json:
    """The manifest, once it is known to describe the files beside it."""
    checks = _altered, _at_odds
    return verified(directory / EVAL_MANIFEST, checks, kind="an evaluation", mend=_MEND, code=INVALID)


def is_as_listed(path: Path, listed: Json) -> bool:
    """A cache may have grown since, so only the part that the manifest saw is hashed."""
    if not path.is_file() or (path.name not in CACHES and path.stat().st_size != listed["bytes"]):
        return False
    return bool(prefix_hash(path, listed["bytes"]) == listed["content_hash"])


def _altered(directory: Path, manifest: Json) -> Faults:
    if not holds_own_hash(manifest, "manifest_hash"):
        yield EVAL_MANIFEST, "was altered"
    for listed in manifest["artifacts"].values():
        if listed["file"] not in (*REWRITTEN, *CACHES):
            yield EVAL_MANIFEST, f"lists {listed['file']}, which is no file of an evaluation"
        elif not is_as_listed(directory / listed["file"], listed):
            yield listed["file"], "is missing, or does not have the hash that the manifest lists"


def _at_odds(directory: Path, manifest: Json) -> Faults:
    report = read_json(directory / REPORT)
    for key in sorted(report.keys() & manifest.keys() - {"candidates"}):
        if report[key] != manifest[key]:
            yield REPORT, f"states another {key} than the manifest"
    if value_hash(read_json(directory / RESOLVED_CONFIG)["semantic_payload"]) != manifest["eval_config_hash"]:
        yield RESOLVED_CONFIG, "is not the config that the manifest names"
    aggregates = msgspec.convert(report["candidates"], list[Aggregate])
    if {each.alias: aggregate_hash(each) for each in aggregates} != manifest["candidate_aggregates"]:
        yield REPORT, "holds other scores than the manifest binds"
    if "eval_task_results" in manifest["artifacts"]:
        columns = (column(directory / RESULTS, name) for name in ("candidate_alias", "task_success"))
        stated = Counter({(each.alias, True): each.successful_tasks for each in aggregates})
        stated += Counter({(each.alias, False): each.failed_tasks for each in aggregates})
        if Counter(zip(*columns, strict=True)) != stated:
            yield RESULTS, "does not add up to the report's counts"
