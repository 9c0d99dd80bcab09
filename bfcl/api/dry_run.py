"""`bfcl build --dry-run`: what is stale, and why."""

from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any, Literal

import msgspec
from msgspec import Struct

from bfcl.api.workspace import (
    DEFAULT_CONFIG,
    Overrides,
    StrPath,
    Workspace,
    is_fulfilled,
    open_engine,
    publication_view,
)
from bfcl.targets.context import Build
from bfcl.targets.results import Request
from bfcl.targets.table import TARGETS, stages_through
from bfcl.targets.walk import begin, placed
from rules.config.loading import load_config
from rules.publish.names import MANIFEST
from store.actions import Record
from store.digests import decode
from store.errors import Error
from store.objects import Damaged
from store.remote import Remote
from store.scheduler import Pending, Unknown
from store.staleness import differences

_MOST_LISTED = 6


class StaleAction(Struct, frozen=True):
    rule: str
    subject: str  # A template, a shard (`template#n`) or a part of a table (`category#n`).
    reasons: list[str]  # The inputs that differ from those of the last run here.


class StageForecast(Struct, frozen=True):
    stage: str
    state: Literal["fresh", "stale", "waits"]  # `waits`: it may be stale, if a stale stage's output changes.
    actions: list[StaleAction]


class Forecast(Struct, frozen=True):
    status: Literal["up_to_date", "stale"]
    changed_files: list[str]
    changed_keys: list[str]
    stages: list[StageForecast]
    model_requests: int = 0
    unshown_files: list[str] = []  # Missing or altered in the experiment directory, if nothing is stale.
    warnings: list[str] = []

    def __str__(self) -> str:
        if self.unshown_files:
            names = _listed(Counter(self.unshown_files))
            return f"Nothing is stale, but the experiment directory lacks or has altered {names}."
        lines = [f"changed: {each}" for each in (*self.changed_files, *self.changed_keys)]
        for stage in self.stages:
            lines.append(f"{stage.stage:<18} {_STATES[stage.state]}")
            for (rule, reasons), subjects in _grouped(stage.actions).items():
                action = f"{rule} of {_listed(subjects)}" if subjects else rule
                lines.append(f"    {action}: {', '.join(reasons)}")
        if self.model_requests:
            lines.append(
                f"{self.model_requests:,} model requests would be sent, at most and not counting retries."
            )
        return "\n".join(lines if self.status == "stale" else ["Up to date."])


_STATES = {"fresh": "fresh", "stale": "stale", "waits": "stale only if an earlier output changes"}


def dry_run(
    config: StrPath = DEFAULT_CONFIG,
    target: str | None = None,
    *,
    overrides: Overrides | None = None,
    jobs: int | None = None,
    store: StrPath | None = None,
    remote: StrPath | None = None,
) -> Forecast:
    """What `build` would run. It runs no pack code, asks no model, and publishes nothing.

    The store gains only what is taken from `remote`, which counts as fresh.
    """
    loaded = load_config(config, overrides)
    with open_engine(store, jobs=jobs, mode="dry", remote=Remote.chosen(remote)) as engine:
        workspace = Workspace.open(loaded, engine)
        with workspace.placing_problems():
            return engine.repairing(partial(_forecast, workspace, workspace.stage(target)))


def _forecast(workspace: Workspace, target: str) -> Forecast:
    engine, request = workspace.engine, workspace.request(target)
    objects, stages = engine.store.objects, stages_through(target, request.recipe.settings)
    with engine.scheduler() as scheduler:
        build = begin(request, scheduler, objects, workspace.config.experiment_dir)
        waiting = set() if is_fulfilled(request, engine) else _rehearse(build, stages)
    last, records = _last_run(workspace)
    stale = [each for each in scheduler.asked.values() if each.is_stale]
    forecasts = []
    for stage in stages:
        if actions := [_explained(workspace, each, records) for each in stale if each.stage == stage]:
            forecasts.append(StageForecast(stage, "stale", actions))
        else:
            forecasts.append(StageForecast(stage, "waits" if stage in waiting else "fresh", []))
    files = differences(repr(last.pack.files), repr(request.pack.files), objects) if last else []
    keys = differences(last.recipe.written, request.recipe.written, objects) if last else []
    requests = sum(build.model_requests.values())
    is_stale = stale or requests or files or keys
    unshown = [] if is_stale or target != "final_output" else _unshown(workspace)
    return Forecast(
        status="stale" if is_stale or unshown else "up_to_date",
        changed_files=[workspace.layout.place(name) for name in files],
        changed_keys=keys,
        stages=forecasts,
        model_requests=requests,
        unshown_files=unshown,
        warnings=list(filter(None, [engine.warning()])),
    )


def _rehearse(build: Build, stages: list[str]) -> set[str]:
    """Ask for every action that can be named now. These stages wait for an output that is not known."""
    waiting = set()
    for stage in stages:
        try:
            TARGETS[stage].make(build)
        except Unknown:
            waiting.add(stage)
        except Error as error:
            raise Error(*placed(build, error), status=error.status) from None
    with suppress(Unknown, Error):  # Some were only started, and the remote may have those.
        build.scheduler.gather(build.scheduler.asked.values())
    return waiting


def _unshown(workspace: Workspace) -> list[str]:
    store = workspace.engine.store
    view = publication_view(store, workspace.config.experiment_dir)
    with suppress(Damaged):
        if run := store.runs.get(view.run_id or ""):
            return view.differing(store.objects.get(run.files).files)
    return [] if view.is_sealed else [MANIFEST]


def _last_run(workspace: Workspace) -> tuple[Request | None, dict[tuple[str, str, str], Record]]:
    store = workspace.engine.store
    run = store.runs.get(publication_view(store, workspace.config.experiment_dir).run_id or "")
    with suppress(Damaged, msgspec.DecodeError):
        if run:
            records = {
                (step.stage, step.subject, step.record.action.rule): step.record
                for step in store.objects.get(run.trace)
            }
            return decode(store.objects.get(run.recipe), Request), records
    return None, {}


def _explained(
    workspace: Workspace, action: Pending[Any], records: dict[tuple[str, str, str], Record]
) -> StaleAction:
    before = records.get((action.stage, action.subject, action.action.rule))
    reasons = workspace.engine.rebuilder.explain(action.action, before)
    return StaleAction(
        action.action.rule.partition(":")[2],
        action.subject,
        [workspace.layout.place(each) for each in reasons],
    )


def _grouped(actions: list[StaleAction]) -> dict[tuple[str, tuple[str, ...]], Counter[str]]:
    groups: dict[tuple[str, tuple[str, ...]], Counter[str]] = {}
    for action in actions:
        subjects = groups.setdefault((action.rule, tuple(action.reasons)), Counter())
        if action.subject:
            subjects[action.subject.rsplit("#", 1)[0]] += 1
    return groups


def _listed(counts: Counter[str]) -> str:
    names = [name + (f" (×{count})" if count > 1 else "") for name, count in counts.items()]
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more
