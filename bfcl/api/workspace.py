"""What each command that walks the graph starts from."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

import bfcl
import rules
import store
from bfcl.targets.results import Built, Request
from rules.config.loading import Config
from rules.documents.text import read_file, suggestion
from rules.oracle.outside import observe
from rules.pack.layout import Layout, locate
from rules.publish.names import MANIFEST, STAGES, is_built, stage_file
from store.actions import Action
from store.digests import Digest, Ref, encode
from store.engine import Cluster, Engine, Mode, Progress
from store.errors import Error, Problem
from store.local import Store, open_store
from store.remote import Remote
from store.runs import Step
from store.staleness import Rebuilder
from store.toolchain import source_digest
from store.views import View

if TYPE_CHECKING:
    from store.scheduler import Scheduler

StrPath = str | os.PathLike[str]
Overrides = Mapping[str, object]

DEFAULT_CONFIG = "bfcl.yaml"

_CONFIG_KEY = re.compile(
    r"(oracle_runtime|reference_benchmark|lineage|exports|surface_\w+|task_generation|semantic_\w+)(\.\w+)+"
)


# One set for each `watch` in progress, which learns from builds what else to look at.
watchers: list[set[str]] = []


def _tell_watchers(discovered: Iterable[str]) -> None:
    for names in watchers:
        names.update(discovered)


def _observe(name: str) -> str:
    _tell_watchers([name])
    return observe(name)


def program_digest() -> Digest:
    return source_digest(bfcl, rules, store)


@contextmanager
def user_errors() -> Iterator[None]:
    """A full disk or a missing permission is the user's to mend, and no reason for a traceback."""
    try:
        yield
    except OSError as error:
        raise Error.from_os(error) from None


@contextmanager
def opened_store(root: StrPath | None) -> Iterator[Store]:
    with user_errors(), open_store(root) as opened:
        yield opened


@contextmanager
def open_engine(
    root: StrPath | None,
    *,
    jobs: int | None = None,
    mode: Mode = "build",
    progress: Progress | None = None,
    remote: Remote | None = None,
    cluster: str | None = None,
) -> Iterator[Engine]:
    if jobs is not None and jobs < 1:
        raise Error.at("jobs", f"is {jobs}", "Make it at least 1.")
    with opened_store(root) as opened:
        engine = Engine(
            store=opened,
            rebuilder=Rebuilder(opened, _observe),
            code=source_digest(rules, store),
            jobs=jobs,
            mode=mode,
            progress=progress,
            remote=remote,
            cluster=Cluster(cluster, (rules.__name__, store.__name__)) if cluster else None,
        )
        with closing(engine):
            yield engine


def publication_view(opened: Store, directory: Path) -> View:
    return View(opened, directory, seal=MANIFEST, owns=is_built)


def check_destination(view: View) -> None:
    """Someone's own folder may well have an `exports/`, which showing a run there would empty."""
    if view.is_foreign and not (view.root / stage_file("")).is_dir() and (names := view.owned()):
        cause = f"holds {names[0]}, which bfcl did not write and would remove"
        raise Error.at(view.root, cause, "Move that away, or choose another directory.")


def stage_named(word: str, config: Config, where: str) -> str:
    names = ["prepare", *STAGES, "generate", "all"]
    if word not in names:
        mend = f"Use `bfcl {word}`." if word in ("translate", "eval") else suggestion(word, names)
        raise Error.at(where, f"`{word}` is no stage of a build", mend)
    settings = config.settings
    is_on = {
        "surface_quality": settings.surface_quality_validation.enabled,
        "dedup_balancing": settings.balances,
    }
    if not is_on.get(word, True):
        raise Error.at(where, f"this config leaves {word} off", "Turn it on, or name another stage.")
    return "final_output" if word in ("generate", "all") else word


def _keep_apart(what: str, folder: Path, config: Config) -> None:
    """In the pack it would be an input of the next build, and among a build's files it would be removed."""
    directory = config.experiment_dir
    if folder.is_relative_to(config.manifest_path.parent):
        raise Error.at(folder, f"the {what} is inside the pack", "Choose a folder outside it.")
    if folder.is_relative_to(directory) and is_built(f"{folder.relative_to(directory)}/"):
        raise Error.at(folder, f"the {what} is in a folder that each build clears", "Choose another.")


@dataclass
class Workspace:
    """A config and its pack, on this machine."""

    config: Config
    engine: Engine
    layout: Layout

    @classmethod
    def open(cls, config: Config, engine: Engine) -> "Workspace":
        layout = locate(config)
        _keep_apart("store", engine.store.root, config)
        if engine.remote and engine.remote.folder:
            _keep_apart("remote", engine.remote.folder.resolve(), config)
        return cls(config, engine, layout)

    def stage(self, target: str | None) -> str:
        where = "target" if target else self.config.node.place("stage")
        return stage_named(target or self.config.settings.stage, self.config, where)

    def request(self, stage: str) -> Request:
        objects, weights = self.engine.store.objects, {}
        if self.config.settings.exports.bfcl_eval and "backend" not in self.layout.roles:
            cause = "exports.bfcl_eval ships the pack's Python backend, and this pack has an endpoint"
            raise Error.at(self.config.node.place("exports", "bfcl_eval"), cause, "Turn it off.")
        if self.config.settings.balances and stage in ("dedup_balancing", "final_output"):
            from rules.quality.embedding_model import snapshot_weights

            weights = snapshot_weights(self.config, objects)
        pack = self.layout.snapshot(objects)
        if "endpoint" in pack.roles and self.engine.mode != "dry":
            from rules.oracle.transports import confirm_endpoint

            confirm_endpoint(pack, objects)
        return Request(self.config.recipe(), pack, stage, weights, self._samples())

    def _samples(self) -> Ref[bytes] | None:
        if (reference := self.config.settings.reference_benchmark) is None:
            return None
        key, path = "reference_benchmark.samples_path", self.config.resolve(reference.samples_path)
        if not any(path.is_relative_to(root) for root in self.config.allowed_roots):
            raise Error.at(
                key, "is outside the allowed roots", "List its folder in oracle_runtime.allowed_roots."
            )
        file = self.engine.store.objects.put_file(read_file(path, f"Correct {key}."))
        if file.content_hash != reference.content_hash.lower():
            raise Error.at(
                key, f"has the hash {file.content_hash}", "If that is right, put it in content_hash."
            )
        return file.content

    @contextmanager
    def placing_problems(self) -> Iterator[None]:
        """Turn the snapshot entries and config keys that rules name into files that the user can open."""
        try:
            yield
        except Error as error:
            error.problems = error.args = tuple(map(self.placed, error.problems))
            raise

    def placed(self, problem: Problem) -> Problem:
        if _CONFIG_KEY.fullmatch(problem.where):
            where = self.config.node.place(*problem.where.split("."))
            return msgspec.structs.replace(problem, where=where, cause=f"{problem.where}: {problem.cause}")
        return msgspec.structs.replace(
            problem, where=self.layout.place(problem.where), cause=problem.cause.replace(" tree/", " ")
        )


def whole_action(request: Request) -> Action:
    return Action("bfcl:build", program_digest(), {}, msgspec.Raw(encode(request)))


def fulfil(request: Request, engine: Engine, directory: Path | None = None) -> tuple[Built, Ref[list[Step]]]:
    """Bring the store up to date for a request. The graph is imported only if something may be stale.

    The model caches in `directory` are read and extended in mid-build, so with a role on it is always walked.
    """

    def build(scheduler: "Scheduler") -> Built:
        from bfcl.targets.walk import walk
        from store.maintenance import sweep_sessions

        sweep_sessions(engine.store)
        with noting_discoveries(scheduler):
            return walk(request, scheduler, engine.store.objects, directory)

    return engine.whole(whole_action(request), Built, build, reuse=not _has_roles(request))


@contextmanager
def noting_discoveries(scheduler: "Scheduler") -> Iterator[None]:
    """Of the actions that ran too, and even if the build fails: the mend may be outside the pack."""
    try:
        yield
    finally:
        for step in scheduler.trace():
            _tell_watchers(step.record.discovered)


def is_fulfilled(request: Request, engine: Engine) -> bool:
    """Whether `fulfil` would find the whole build in the store, which need not hold its steps."""
    return not _has_roles(request) and engine.rebuilder.reusable(whole_action(request).key()) is not None


def _has_roles(request: Request) -> bool:
    return any(role and role.enabled for role in request.recipe.settings.lineage.roles.values())
