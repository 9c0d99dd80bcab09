"""Showing a build in its experiment directory, and stamping it as a run."""

import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import bfcl
from bfcl.api.workspace import Workspace, program_digest, publication_view, whole_action
from bfcl.targets.results import Built, Halted, Request
from rules.canonical import Json, json_file
from rules.pack.formats import Paths
from rules.publish.names import FAILED_BUILD, MANIFEST, stage_file
from store.digests import Ref, encode
from store.objects import Damaged, File
from store.runs import Run, Step
from store.views import Changes, View

_PATHS = stage_file("pack_paths.json")
_PATH_KEYS = {"endpoint": "endpoint_config"}
_PATH_ROLES = (*Paths.__struct_fields__, "manifest", "system_prompt", "endpoint_ca_bundle", "held_out")
_STAMP = ("run_id", "created_at", "pipeline_version", "runtime")


@dataclass
class Shown:
    changes: Changes
    run_id: str | None = None
    withdrawn: str | None = None  # The id of a publication that a partial target displaced.


class Publisher:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._store = workspace.engine.store
        self._view = publication_view(self._store, workspace.config.experiment_dir)

    def show(self, request: Request, built: Built, trace: Ref[list[Step]]) -> Shown:
        objects = self._store.objects
        files = objects.get(built.files).files | self._paths()
        if built.manifest is None:
            return self._show_part(files)
        manifest, files[MANIFEST] = self._stamped(objects.get(built.manifest))
        run_id, tree = manifest["run_id"], objects.put_tree(files)
        known, origin = self._store.runs.get(run_id), self._workspace.engine.effort.origin
        # Recorded first, so that whatever is on disk can be restored.
        if known is None or (known.files, known.trace, known.origin) != (tree, trace, origin):
            run = Run(
                id=run_id,
                kind="generation",
                created_at=manifest["created_at"],
                directory=str(self._view.root),
                files=tree,
                trace=trace,
                recipe=objects.put(encode(request)),
                inputs=request.pack.files,
                whole=whole_action(request).key(),
                origin=origin,
            )
            self._store.runs.put(run)
        return Shown(self._view.show(files, run_id), run_id)

    def show_failure(self, halted: Halted) -> None:
        """A standing publication stays whole, with the failed build's reports beside it."""
        if not halted.files:
            return
        if not self._view.is_sealed:
            self._view.show(halted.files | self._paths())
            return
        reports = {
            name.rpartition("/")[2]: file for name, file in halted.files.items() if name.count("/") == 1
        }
        View(self._store, self._view.root / FAILED_BUILD, seal="", owns=lambda _: True).show(reports)

    def _show_part(self, files: dict[str, File]) -> Shown:
        differing = self._view.differing(files)
        # A publication that has merely moved still stands.
        if not differing or (differing == [_PATHS] and self._view.is_sealed):
            shutil.rmtree(self._view.root / FAILED_BUILD, ignore_errors=True)
            return Shown(Changes())
        standing = next((manifest.get("run_id") for manifest, _ in self._on_disk()), None)
        withdrawn = None if standing is None else self._restorable(str(standing))
        return Shown(self._view.show(files), withdrawn=withdrawn)

    def _restorable(self, run_id: str) -> str:
        """The id that brings the standing publication back. One from another store is copied in first."""
        objects, run = self._store.objects, self._store.runs.get(run_id)
        if run and run.is_trusted and all(map(objects.has, objects.closure([run.files.digest]))):
            return run_id
        files = {
            name: objects.adopt(shutil.copyfile(path, objects.draft()))
            for name in self._view.owned()
            if (path := self._view.root / name).is_file()
        }
        tree = objects.put_tree(files)
        kept = Run(
            id=f"withdrawn-{tree.digest[:32]}",
            kind="withdrawn",
            created_at=datetime.now(UTC).isoformat(timespec="microseconds"),
            directory=str(self._view.root),
            files=tree,
            trace=objects.put(list[Step]()),
            recipe=objects.put(b"null"),
            inputs=objects.put_tree({}),
        )
        self._store.runs.put(kept)
        return kept.id

    def _stamped(self, body: Json) -> tuple[Json, File]:
        """A build that changes nothing keeps the manifest, and so the run id, that it finds."""
        for manifest, data in (*self._remembered(), *self._on_disk()):
            stamp = {key: manifest.pop(key, None) for key in _STAMP}
            if manifest == body and _is_ours(stamp):
                return stamp, self._store.objects.put_file(data)
        stamp = _stamp(self._workspace.config.settings.expt_name, body["prompt_bundle_hash"])
        stamp["runtime"]["results_from"] = self._workspace.engine.effort.origin
        return stamp, self._store.objects.put_file(json_file(body | stamp))

    def _remembered(self) -> Iterator[tuple[Json, bytes]]:
        with suppress(Damaged):
            if run := self._store.runs.get(self._view.run_id or ""):
                data = self._store.objects.get(self._store.objects.get(run.files).files[MANIFEST].content)
                yield json.loads(data), data

    def _on_disk(self) -> Iterator[tuple[Json, bytes]]:
        with suppress(OSError, ValueError, RecursionError):
            if isinstance(manifest := json.loads(data := (self._view.root / MANIFEST).read_bytes()), dict):
                yield manifest, data

    def _paths(self) -> dict[str, File]:
        layout = self._workspace.layout
        paths = {f"{_PATH_KEYS.get(role, role)}_path": layout.roles.get(role) for role in _PATH_ROLES}
        shown = {key: path and str(path) for key, path in (paths | {"pack_root": layout.root}).items()}
        return {_PATHS: self._store.objects.put_file(json_file(shown))}


def _is_ours(stamp: Json) -> bool:
    """Whether it is whole, and from this very program."""
    match stamp:
        case {"run_id": str(), "runtime": {"pipeline_source_hash": source}}:
            return source == _source_hash() and all(stamp.values())
    return False


def _source_hash() -> str:
    return f"blake3:{program_digest()}"


def _stamp(expt_name: str, prompt_hash: str) -> Json:
    import platform
    import uuid

    now = datetime.now(UTC)
    prompt = prompt_hash.removeprefix("sha256:")[:12]
    return {
        "run_id": f"{expt_name}-{now:%Y%m%dT%H%M%S%fZ}-{prompt}-{uuid.uuid4().hex}",
        "created_at": now.isoformat(timespec="microseconds"),
        "pipeline_version": f"bfcl-{bfcl.__version__}",
        "runtime": {
            "python": platform.python_version(),
            "platform": f"{platform.system()}-{platform.release()}",
            "machine": platform.machine(),
            "pipeline_source_hash": _source_hash(),
            **dict.fromkeys(
                ("pipeline_git_sha", "pipeline_git_dirty", "dependency_lock_hash", "worker_image_digest")
            ),
        },
    }
