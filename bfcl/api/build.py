"""`bfcl build`."""

import shlex
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from bfcl.api.publishing import Publisher, Shown
from bfcl.api.workspace import (
    DEFAULT_CONFIG,
    Overrides,
    StrPath,
    Workspace,
    check_destination,
    fulfil,
    open_engine,
    publication_view,
    stage_named,
    whole_action,
)
from bfcl.targets.results import Built, Funnel, Halted, Request
from rules.config.loading import load_config
from store.engine import Effort, Progress
from store.errors import FAILURE, Error, Problem, refuse
from store.remote import Remote, Shared
from store.views import sole_writer

_MOST_LISTED = 5


class Actions(Struct, frozen=True):
    executed: int = 0
    local_hits: int = 0
    remote_hits: int = 0


class BuildResult(Struct, kw_only=True):
    """`actions`, `oracle_episodes` and `model_requests` count the work of this call alone."""

    status: Literal["built", "up_to_date", "failed"] = "failed"
    experiment_dir: str | None = None
    run_id: str | None = None  # None unless the target was the whole publication.
    published_rows: int = 0
    actions: Actions = Actions()
    oracle_episodes: int = 0
    model_requests: int = 0
    funnel: Funnel = field(default_factory=Funnel)
    restored: list[str] = []  # Files that had been deleted or altered.
    evicted: list[str] = []  # Cached actions that `check` found to be wrong.
    pushed: Shared | None = None
    warnings: list[str] = []
    notes: list[str] = []
    problems: list[Problem] = []

    def count(self, effort: Effort) -> None:
        self.actions = Actions(effort.executed, effort.local_hits, effort.remote_hits)
        self.oracle_episodes = effort.counts["oracle_episodes"]
        self.model_requests = effort.counts["model_requests"]
        self.evicted = effort.evicted
        self.notes += _effort_notes(effort)


class BuildFailed(Error):
    """A build that began, with what it had done when it stopped."""

    result: BuildResult


def build(
    config: StrPath = DEFAULT_CONFIG,
    target: str | None = None,
    *,
    overrides: Overrides | None = None,
    skip_until: str | None = None,
    check: bool = False,
    jobs: int | None = None,
    store: StrPath | None = None,
    remote: StrPath | None = None,
    push: bool = False,
    cluster: str | None = None,
    progress: Progress | None = None,
) -> BuildResult:
    """Bring a config's experiment directory up to date, running only what is stale.

    `target` is `prepare`, a stage or `generate`. `overrides` maps dotted config keys to values.
    `skip_until` publishes only what follows from the checkpoints before that stage. `check` reruns
    cached actions, and replaces any whose output differs.

    Results are taken from `remote`, else `BFCL_REMOTE`, and go there only with `push`. `cluster` is the
    address of a Dask scheduler, whose workers then run the actions.
    """
    loaded = load_config(config, overrides)
    result = BuildResult(experiment_dir=str(loaded.experiment_dir))
    with open_engine(
        store,
        jobs=jobs,
        mode="check" if check else "build",
        progress=progress,
        remote=_remote(remote, push, cluster),
        cluster=cluster,
    ) as engine:
        workspace = Workspace.open(loaded, engine)
        stage = workspace.stage(target)
        check_destination(publication_view(engine.store, loaded.experiment_dir))
        try:
            with workspace.placing_problems(), sole_writer(loaded.experiment_dir):
                engine.repairing(partial(_attempt, workspace, stage, skip_until, push, result))
        except Error as error:
            failed = BuildFailed(*error.problems, status=error.status)
            failed.result, result.status, result.problems = result, "failed", list(failed.problems)
            raise failed from None
        finally:
            result.count(engine.effort)
            result.warnings += filter(None, [engine.warning()])
        if result.run_id and engine.effort.executed:
            from bfcl.audit.archive import update_index

            update_index(engine.store)
    return result


def _remote(url: StrPath | None, push: bool, cluster: str | None) -> Remote | None:
    if cluster and not push:
        cause = "workers exchange data through the remote, which will hold the pack and its held-out rows"
        raise Error.at("cluster", cause, "Allow that with --push.")
    if cluster and not find_spec("distributed"):
        raise Error.at("cluster", "needs Dask", "Install bfcl with its extra `cluster`.")
    return Remote.required(url, create=True) if push else Remote.chosen(url)


def _attempt(
    workspace: Workspace, stage: str, skip_until: str | None, push: bool, result: BuildResult
) -> None:
    request, publisher = workspace.request(stage), Publisher(workspace)
    skipped = _verified_before(skip_until, workspace, request) if skip_until else []
    try:
        built, trace = fulfil(request, workspace.engine, workspace.config.experiment_dir)
    except Halted as halted:
        publisher.show_failure(halted)
        raise
    if skipped:
        _check_unchanged(skipped, workspace, built)
    shown = publisher.show(request, built, trace)
    result.status = "built" if shown.changes or workspace.engine.effort.executed else "up_to_date"
    result.run_id, result.funnel, result.restored = shown.run_id, built.funnel, shown.changes.restored
    result.published_rows = built.funnel.steps.get("published", 0)
    result.notes = [*built.notes, *_view_notes(shown, workspace.config.experiment_dir)]
    if push:
        from bfcl.api.sharing import push_build

        result.pushed = push_build(workspace.engine, whole_action(request).key(), trace, shown.run_id)


def _verified_before(word: str, workspace: Workspace, request: Request) -> list[str]:
    """The stages before this one, once their checkpoints have verified."""
    from bfcl.targets.table import stages_through
    from bfcl.targets.walk import identity
    from rules.publish.checkpoints import chain_faults

    settings, stage = request.recipe.settings, stage_named(word, workspace.config, "skip_until")
    if stage not in stages_through(request.target, settings):
        raise Error.at("skip_until", f"{stage} comes after the target", "Name an earlier stage.")
    present = identity(request, workspace.engine.store.objects)
    del present["generation_config_hash"]  # How a config is spelled makes no difference to a stage.
    skipped = stages_through(stage, settings)[1:-1]
    _refuse_checkpoints(chain_faults(workspace.config.experiment_dir, skipped, present))
    return skipped


def _check_unchanged(skipped: list[str], workspace: Workspace, built: Built) -> None:
    from rules.publish.checkpoints import outdated

    files = workspace.engine.store.objects.get(built.files).files
    _refuse_checkpoints(outdated(workspace.config.experiment_dir, skipped, files))


def _refuse_checkpoints(faults: Iterator[tuple[Path, str]]) -> None:
    refuse(
        (
            Problem(str(folder), cause, "Build without skip_until to make it again.")
            for folder, cause in faults
        ),
        FAILURE,
    )


def _view_notes(shown: Shown, directory: Path) -> Iterator[str]:
    if shown.changes.restored:
        yield f"Restored what was missing or altered: {_some(shown.changes.restored)}."
    if shown.withdrawn:
        undo = shlex.join(["bfcl", "restore", shown.withdrawn, "--to", str(directory)])
        yield f"This target changes published files, so the manifest is withdrawn. To undo: {undo}"


def _effort_notes(effort: Effort) -> Iterator[str]:
    if effort.repaired:
        yield "The store had lost or damaged objects, which were made again."
    if effort.evicted:
        yield f"Evicted cached actions that gave another output when rerun: {_some(effort.evicted)}."
    if effort.mishaps:
        yield f"Not cached, as the machine may be at fault; the next build retries: {_some(effort.mishaps)}."


def _some(items: list[str]) -> str:
    distinct = list(dict.fromkeys(items))
    more = len(distinct) - _MOST_LISTED
    return "; ".join(distinct[:_MOST_LISTED]) + (f"; and {more} more" if more > 0 else "")
