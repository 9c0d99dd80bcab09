"""The checkpoint chain: for each enabled stage, what it made and which checkpoint it followed."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import msgspec

from rules.canonical import Json, json_file, value_hash
from store.objects import File
from store.rule import Rule, Work

CONTRACT = "bfcl-generation-checkpoint/1.0"
STATE_CONTRACT = "bfcl-generation-state/1.0"
FOLDER = "stage_cache/checkpoints"
JUDGE_USAGE = "surface_judge_cache_usage.json"  # It says which replies were at hand, so it varies.


class Completed(msgspec.Struct, frozen=True):
    """A finished stage."""

    stage: str
    action_key: str  # One digest over the keys of its actions.
    outputs: dict[str, list[str]]  # The digests of its results, by subject.
    produced: dict[str, File]
    task_table: File | None


class Chain(Rule[dict[str, File]], frozen=True):
    identity: dict[str, str]
    prepared: dict[str, File]
    stages: list[Completed]

    def run(self, work: Work) -> dict[str, File]:
        from rules.publish.contract import column

        files: dict[str, File] = {}
        inherited, parent = _listing(self.prepared), None
        for done in self.stages:
            ids = column(work.objects.path(done.task_table.content), "task_id") if done.task_table else []
            tasks = {"stage": done.stage, "task_ids": ids, "task_set_hash": value_hash(ids)}
            state = work.objects.put_file(
                json_file(tasks | {"contract": STATE_CONTRACT, "payload": done.outputs})
            )
            manifest = tasks | {
                "contract": CONTRACT,
                "stage_contract_version": "1.0",
                "parent": parent,
                "identity": self.identity,
                "task_count": len(ids),
                "input_artifacts": inherited,
                "produced_artifacts": _listing(done.produced),
                "state_hash": state.content_hash,
                "action_key": done.action_key,
            }
            parent = {"stage": done.stage, "checkpoint_id": value_hash(manifest)}
            inherited = inherited | _listing(done.produced)
            folder = f"{FOLDER}/{done.stage}"
            files[f"{folder}/manifest.json"] = work.objects.put_file(json_file(manifest | parent))
            files[f"{folder}/state.json"] = state
            files |= {
                f"{folder}/artifacts/{PurePosixPath(name).name}": file for name, file in done.produced.items()
            }
        return files


def _listing(files: dict[str, File]) -> Json:
    return {
        PurePosixPath(name).name: {
            "content_hash": file.content_hash,
            "bytes": file.size,
            "rows": file.rows,
            "schema_fingerprint": file.schema,
        }
        for name, file in files.items()
    }


def file_hash(path: Path) -> str | None:
    """The content hash of a file, or None if it is not there."""
    if not path.is_file():
        return None
    with path.open("rb") as stream:
        return f"sha256:{hashlib.file_digest(stream, 'sha256').hexdigest()}"


def chain_faults(directory: Path, stages: list[str], identity: dict[str, str]) -> Iterator[tuple[Path, str]]:
    """For each of these stages whose checkpoint does not verify, its folder and the first cause."""
    parent: Json | None = None
    for stage in stages:
        folder = directory / FOLDER / stage
        try:
            manifest = json.loads((folder / "manifest.json").read_bytes())
            link = {"stage": stage, "checkpoint_id": manifest.pop("checkpoint_id")}
            cause = next(_faults(folder, manifest, link, parent, identity), None)
        except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
            cause = "is missing or unreadable"
        if cause:
            yield folder, f"the checkpoint {cause}"
            return
        parent = link


def outdated(directory: Path, stages: list[str], files: dict[str, File]) -> Iterator[tuple[Path, str]]:
    """The first of these checkpoints whose stage has now made other files, as after an outside edit."""
    for stage in stages:
        for name, file in files.items():
            folder, _, artifact = name.partition("/artifacts/")
            is_fixed = folder == f"{FOLDER}/{stage}" and artifact != JUDGE_USAGE
            if is_fixed and file_hash(directory / name) != file.content_hash:
                yield directory / folder, f"the checkpoint is out of date: {artifact} now comes out otherwise"
                return


def _faults(
    folder: Path, manifest: Json, link: Json, parent: Json | None, identity: dict[str, str]
) -> Iterator[str]:
    actual = {"stage": manifest["stage"], "checkpoint_id": value_hash(manifest)}
    if manifest["contract"] != CONTRACT or actual != link:
        yield "has an altered manifest"
    if manifest["parent"] != parent:
        yield "does not follow the checkpoint before it"
    for key, value in identity.items():
        if manifest["identity"][key] != value:
            yield f"was made with another {'pack' if key == 'pack_fingerprint' else 'config'}"
    ids = manifest["task_ids"]
    if (manifest["task_set_hash"], manifest["task_count"]) != (value_hash(ids), len(ids)):
        yield "has an altered task set"
    if file_hash(folder / "state.json") != manifest["state_hash"]:
        yield "has an altered state.json"
    for name, listed in manifest["produced_artifacts"].items():
        if file_hash(folder / "artifacts" / PurePosixPath(name).name) != listed["content_hash"]:
            yield f"has an altered or missing {name}"
