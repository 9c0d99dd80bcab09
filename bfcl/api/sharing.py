"""`bfcl cache push` and `pull`, and the push that ends a build or a translation with `--push`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec

from bfcl.api.runs import shown_run_id
from bfcl.api.workspace import DEFAULT_CONFIG, StrPath, opened_store
from rules.config.loading import load_config
from store.connection import Connection
from store.digests import ActionKey, Ref
from store.downloads import Downloads
from store.engine import Engine, Progress
from store.errors import FAILURE, Error
from store.local import Store
from store.objects import Damaged
from store.remote import Remote, Shared
from store.runs import Run, Step
from store.uploads import Uploads


def cache_push(
    *runs: str,
    config: StrPath = DEFAULT_CONFIG,
    overwrite: bool = False,
    remote: StrPath | None = None,
    store: StrPath | None = None,
    progress: Progress | None = None,
) -> Shared:
    """Upload runs with all that is behind them; if none is named, the one that the config's directory shows.

    That includes the pack, its fixtures and its held-out rows. `overwrite` mends a damaged remote.
    """
    chosen = Remote.required(remote, create=True)
    with opened_store(store) as opened, _uploads(opened, chosen, overwrite=overwrite) as uploads:
        found = [opened.runs.find(name) for name in runs] or [_shown_run(opened, config)]
        for run in found:
            if any(step.record.mishaps for step in opened.objects.get(run.trace)):
                cause = "holds results that the machine may be at fault for, which are never shared"
                raise Error.at(run.id, cause, "Build again, and push that run.", status=FAILURE)
            uploads.run(run, progress)
        return uploads.shared(found)


def cache_pull(
    *runs: str,
    config: StrPath = DEFAULT_CONFIG,
    remote: StrPath | None = None,
    store: StrPath | None = None,
    progress: Progress | None = None,
) -> Shared:
    """Fetch whole runs, to restore, audit or edit them with no remote at hand.

    A run that this store lacks is named by its full id. With none named, the one that the config's
    directory shows is completed: a build fetches only the files that it shows.
    """
    chosen = Remote.required(remote)
    with opened_store(store) as opened, closing(Downloads(opened, Connection(chosen, "pull"))) as downloads:
        found = [_run_named(name, downloads) for name in runs] or [_shown_run(opened, config)]
        for run in found:
            try:
                downloads.run(run, progress)
            except (Damaged, msgspec.DecodeError):
                cause = f"part of the run {run.id} is missing or damaged"
                mend = "Run `bfcl cache push --overwrite` where the run was built."
                raise Error.at(chosen.name, cause, mend, status=FAILURE) from None
        return downloads.shared(found)


def push_build(engine: Engine, whole: ActionKey, trace: Ref[list[Step]], run_id: str | None) -> Shared:
    """A partial target has no run, and a run with a mishap is not shared. Their sound actions are."""
    assert engine.remote
    run = engine.store.runs.get(run_id) if run_id and not engine.effort.mishaps else None
    with _uploads(engine.store, engine.remote) as uploads:
        if run:
            uploads.run(run, engine.progress)
        else:
            steps = engine.store.objects.get(trace)
            uploads.actions([*(step.record.key for step in steps), whole], engine.progress)
        return uploads.shared([run] if run else [])


def push_run(store: Store, remote: Remote, run: Run, progress: Progress | None) -> Shared:
    with _uploads(store, remote) as uploads:
        uploads.run(run, progress)
        return uploads.shared([run])


@contextmanager
def _uploads(store: Store, remote: Remote, *, overwrite: bool = False) -> Iterator[Uploads]:
    try:
        with closing(Uploads(store, Connection(remote, "push"), overwrite=overwrite)) as uploads:
            yield uploads
    except Damaged:
        mend = "Pull the run from the remote that it came from, or make it again with `bfcl build --check`."
        raise Error.at(store.root, "holds only part of the run", mend, status=FAILURE) from None


def _shown_run(store: Store, config: StrPath) -> Run:
    directory = load_config(config, None).experiment_dir
    if run := store.runs.get(shown_run_id(directory) or ""):
        return run
    raise Error.at(directory, "shows no run of this store", "Build first, or name a run of `bfcl log`.")


def _run_named(name: str, downloads: Downloads) -> Run:
    directory = Path(Path(name).name).resolve()  # It is ours to choose: `bfcl restore` writes there.
    with suppress(Error):
        if (held := downloads.store.runs.find(name)).is_trusted:
            return held
        name, directory = held.id, Path(held.directory)
    if run := downloads.find_run(name, directory):
        return run
    remote = downloads.connection.remote
    if remote.rejected:
        cause, mend = f"its entry for the run {name} is {remote.distrusted}", "Push the run again."
    else:
        cause, mend = f"has no run {name}", "Give the full id, as its manifest or `bfcl log` shows it."
    raise Error.at(remote.name, cause, mend, status=FAILURE)
