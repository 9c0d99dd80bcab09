"""Checking a finished evaluation from its directory alone."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from rules.canonical import Json, value_hash
from rules.documents.text import parse_json, read_file
from rules.evaluate.names import CACHES, EVAL_MANIFEST, REPORT, RESOLVED_CONFIG, RESULTS, REWRITTEN
from rules.evaluate.summary import Aggregate, aggregate_hash
from rules.publish.contract import column
from store.errors import FAILURE, Error, Problem, refuse

_MEND = "Fetch a fresh copy, or evaluate again into a new directory."


def verify_evaluation(directory: Path) -> Json:
    """The manifest, once it is known to describe the files beside it."""
    try:
        manifest = read_json(directory / EVAL_MANIFEST)
        for faults in (_altered, _at_odds):
            found = faults(directory, manifest)
            refuse(
                Problem(str(directory / name), cause, _MEND, "eval_artifact_invalid") for name, cause in found
            )
    except Error as error:
        raise Error(*error.problems, status=FAILURE) from None
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        cause = f"does not describe an evaluation ({error!r})"
        raise Error.at(directory / EVAL_MANIFEST, cause, _MEND, status=FAILURE) from None
    return manifest


def read_json(path: Path) -> Json:
    document: Json = parse_json(read_file(path), str(path))
    return document


def is_as_listed(path: Path, listed: Json) -> bool:
    """A cache may have grown since, so only the part that the manifest saw is hashed."""
    if not path.is_file() or (path.name not in CACHES and path.stat().st_size != listed["bytes"]):
        return False
    hasher, left = hashlib.sha256(), listed["bytes"]
    with path.open("rb") as stream:
        while left > 0 and (chunk := stream.read(min(left, 1 << 20))):
            hasher.update(chunk)
            left -= len(chunk)
    return bool(f"sha256:{hasher.hexdigest()}" == listed["content_hash"])


def is_unaltered(manifest: Json) -> bool:
    fields = dict(manifest)
    return bool(fields.pop("manifest_hash", None) == value_hash(fields))


def _altered(directory: Path, manifest: Json) -> Iterator[tuple[str, str]]:
    if not is_unaltered(manifest):
        yield EVAL_MANIFEST, "was altered"
    for listed in manifest["artifacts"].values():
        if listed["file"] not in (*REWRITTEN, *CACHES):
            yield EVAL_MANIFEST, f"lists {listed['file']}, which is no file of an evaluation"
        elif not is_as_listed(directory / listed["file"], listed):
            yield listed["file"], "is missing, or does not have the hash that the manifest lists"


def _at_odds(directory: Path, manifest: Json) -> Iterator[tuple[str, str]]:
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
