"""`bfcl log` and `bfcl restore`."""

import json
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from bfcl.api.workspace import StrPath, check_destination, opened_store, publication_view
from rules.canonical import Json
from rules.evaluate.names import EVAL_MANIFEST
from rules.publish.names import MANIFEST, PUBLISHED, is_model_cache, stage_file
from rules.translate.names import TRANSLATION_MANIFEST, is_table, translation_view
from store.errors import FAILURE, Error
from store.local import Store
from store.objects import Damaged
from store.runs import Run
from store.trust import KEY_VARIABLE
from store.views import View, sole_writer

_ID_KEYS = {MANIFEST: "run_id", TRANSLATION_MANIFEST: "translation_id", EVAL_MANIFEST: "eval_run_id"}


class LoggedRun(Struct, frozen=True):
    run_id: str
    kind: str
    created_at: str
    directory: str
    rows: int | None  # Of its benchmark table.
    is_current: bool  # Whether its directory shows it now.


def log(directory: StrPath | None = None, *, store: StrPath | None = None) -> list[LoggedRun]:
    """The runs in the store, newest first: all of them, or those of one directory."""
    with opened_store(store) as opened:
        runs = opened.runs.all()
        if directory is not None:
            # What it shows may have been made elsewhere, and restored or moved here.
            shown = shown_run_id(folder := Path(directory).resolve())
            runs = [
                replace(run, directory=str(folder))
                for run in runs
                if Path(run.directory) == folder or run.id == shown
            ]
        return [_logged(run, opened) for run in runs]


def restore(run: str, directory: StrPath | None = None, *, store: StrPath | None = None) -> LoggedRun:
    """Bring a run back, byte for byte, where it was made or in another directory."""
    with opened_store(store) as opened:
        found = opened.runs.find(run)
        if not found.is_trusted:
            cause = f"was taken from a remote without {KEY_VARIABLE}"
            raise Error.at(
                found.id, cause, "Pull or build it again, now that the key is set.", status=FAILURE
            )
        folder = Path(directory or found.directory).resolve()
        try:
            check_destination(view := _view(found, opened, folder))
            with sole_writer(folder):
                files = opened.objects.get(found.files).files
                if found.kind == "generation":
                    _check_model_caches(folder, json.loads(opened.objects.get(files[MANIFEST].content)))
                view.show(files, found.id)
        except Damaged:
            mend = "Build it again from the same inputs, or pull it from a remote."
            raise Error.at(found.id, "the store has lost files of this run", mend, status=FAILURE) from None
        return _logged(replace(found, directory=str(folder)), opened)


def shown_run_id(directory: Path) -> str | None:
    for manifest, key in _ID_KEYS.items():
        with suppress(OSError, ValueError, LookupError, TypeError):
            return str(json.loads((directory / manifest).read_bytes())[key])
    return None


def _view(run: Run, store: Store, folder: Path) -> View:
    if run.kind != "evaluation":
        return (translation_view if run.kind == "translation" else publication_view)(store, folder)
    # Its files include the caches of replies, and those of another run must never be replaced.
    if shown_run_id(folder) != run.id and any(folder.glob("[!.]*")):
        raise Error.at(folder, "is not empty", "Restore an evaluation to a new directory, with --to.")
    return View(store, folder, seal=EVAL_MANIFEST, owns=lambda _: False)


def _check_model_caches(folder: Path, manifest: Json) -> None:
    """They stay as they are, so the manifest would not verify beside one that was begun anew."""
    from rules.models.role_cache import prefix_hash

    for key, listed in manifest["artifacts"].items():
        path = folder / stage_file(f"{key}.jsonl")
        is_pinned = is_model_cache(path.name) and path.exists()
        if is_pinned and prefix_hash(path, listed["bytes"]) != listed["content_hash"]:
            mend = "Move it away, or restore to another directory with --to."
            raise Error.at(path, "is not the cache that this run was made with", mend, status=FAILURE)


def _logged(run: Run, store: Store) -> LoggedRun:
    rows = None
    with suppress(Damaged):
        files = store.objects.get(run.files).files
        rows = next((file.rows for name, file in files.items() if name == PUBLISHED or is_table(name)), None)
    is_current = shown_run_id(Path(run.directory)) == run.id
    return LoggedRun(run.id, run.kind, run.created_at, run.directory, rows, is_current)
