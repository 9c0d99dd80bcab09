"""`bfcl log` and `bfcl restore`."""

import json
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from bfcl.api.workspace import StrPath, opened_store, publication_view
from rules.publish.names import MANIFEST, PUBLISHED
from rules.translate.names import TRANSLATION_MANIFEST, is_table, translation_view
from store.errors import FAILURE, Error
from store.local import Store
from store.objects import Damaged
from store.runs import Run
from store.views import sole_writer

_VIEWS = {"generation": publication_view, "translation": translation_view}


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
        runs = [
            run
            for run in opened.runs.all()
            if directory is None or Path(run.directory) == Path(directory).resolve()
        ]
        return [_logged(run, opened) for run in runs]


def restore(run: str, directory: StrPath | None = None, *, store: StrPath | None = None) -> LoggedRun:
    """Bring a publication or translation back, byte for byte, where it was made or in another directory."""
    with opened_store(store) as opened:
        found = opened.runs.find(run)
        if found.kind not in _VIEWS:
            raise Error.at(run, f"is the run of one {found.kind}", "Only benchmarks can be restored.")
        folder = Path(directory or found.directory).resolve()
        try:
            with sole_writer(folder):
                _VIEWS[found.kind](opened, folder).show(opened.objects.get(found.files).files, found.id)
        except Damaged:
            mend = "Build it again from the same inputs, or pull it from a remote."
            raise Error.at(found.id, "the store has lost files of this run", mend, status=FAILURE) from None
        return _logged(replace(found, directory=str(folder)), opened)


def shown_run_id(directory: Path) -> str | None:
    for manifest, key in ((MANIFEST, "run_id"), (TRANSLATION_MANIFEST, "translation_id")):
        with suppress(OSError, ValueError, LookupError, TypeError):
            return str(json.loads((directory / manifest).read_bytes())[key])
    return None


def _logged(run: Run, store: Store) -> LoggedRun:
    rows = None
    with suppress(Damaged):
        files = store.objects.get(run.files).files
        rows = next((file.rows for name, file in files.items() if name == PUBLISHED or is_table(name)), None)
    is_current = shown_run_id(Path(run.directory)) == run.id
    return LoggedRun(run.id, run.kind, run.created_at, run.directory, rows, is_current)
