"""Building a target: its stages in order, then their checkpoints and the manifest."""

from contextlib import suppress
from pathlib import Path

import msgspec

from bfcl.targets.context import Build
from bfcl.targets.pack import prepared
from bfcl.targets.publication import run_manifest
from bfcl.targets.results import Built, Halted, Request
from bfcl.targets.table import TARGETS, stages_through
from rules.pack.snapshot import fingerprint
from rules.publish.checkpoints import Chain, Completed
from store.digests import digest_of, encode
from store.errors import Error, Problem
from store.objects import File, Objects
from store.scheduler import Scheduler


def begin(request: Request, scheduler: Scheduler, objects: Objects, directory: Path | None = None) -> Build:
    ineligibility = ["smoke_no_publication"] if request.recipe.settings.is_smoke_run else []
    return Build(request, scheduler, objects, directory, ineligibility=ineligibility)


def walk(request: Request, scheduler: Scheduler, objects: Objects, directory: Path | None) -> Built:
    build, finished = begin(request, scheduler, objects, directory), []
    try:
        for stage in stages_through(request.target, build.settings):
            TARGETS[stage].make(build)
            finished.append(stage)
        files = _files(build, finished)
        manifest = objects.put(run_manifest(build)) if "final_output" in finished else None
        scheduler.gather(build.checks)
    except Error as error:
        halted = Halted(*placed(build, error), status=error.status)
        halted.files = {}
        with suppress(Error):
            halted.files = _files(build, [stage for stage in finished if stage != "final_output"])
        raise halted from None
    return Built(objects.put_tree(files), manifest, build.funnel, build.notes)


def placed(build: Build, error: Error) -> list[Problem]:
    """Rules name a template, a case or a tool. This adds the file and line."""
    places: dict[str, str] = {}
    with suppress(Error):
        places = build.objects.get(prepared(build).places)
    problems = []
    for problem in error.problems:
        if where := places.get(problem.where):
            is_named = problem.where.startswith(("template ", "case ", "tool "))
            cause = f"{problem.where}: {problem.cause}" if is_named else problem.cause
            problem = msgspec.structs.replace(problem, where=where, cause=cause)
        problems.append(problem)
    return problems


def identity(request: Request, objects: Objects) -> dict[str, str]:
    """What a checkpoint was made from."""
    return {
        "pack_fingerprint": fingerprint(objects.get(request.pack.files)),
        "generation_config_hash": request.recipe.written_hash,
        "resolved_config_hash": request.recipe.resolved_hash,
    }


def _files(build: Build, finished: list[str]) -> dict[str, File]:
    files = build.files()
    if stages := [_completed(build, stage) for stage in finished[1:]]:
        chain = Chain(identity(build.request, build.objects), build.files(["prepare"]), stages)
        files |= build.scheduler.run("checkpoints", chain)
    return files


def _completed(build: Build, stage: str) -> Completed:
    # Exports are derived from the published table, and too large to keep twice.
    produced = {name: file for name, file in build.files([stage]).items() if not name.startswith("exports/")}
    actions = sorted(
        (each for each in build.scheduler.asked.values() if each.stage == stage), key=lambda each: each.key
    )
    outputs: dict[str, list[str]] = {}
    for action in actions:
        if action.subject:
            outputs.setdefault(action.subject, []).extend(action.record.outputs if action.record else ())
    return Completed(
        stage=stage,
        action_key=digest_of(encode([action.key for action in actions])),
        outputs=outputs,
        produced=produced,
        task_table=produced.get(TARGETS[stage].task_table or ""),
    )
