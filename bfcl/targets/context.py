"""What the stages of one build share."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from bfcl.targets.results import Funnel, Request
from rules.canonical import Json, json_file
from rules.config.blocks import Settings
from store.objects import File, Objects
from store.scheduler import Pending, Scheduler

T = TypeVar("T")


@dataclass
class Build:
    request: Request
    scheduler: Scheduler
    objects: Objects
    directory: Path | None  # Where the model caches are.
    sections: list[Json] = field(default_factory=list)  # Merged into the manifest, in order.
    ineligibility: list[str] = field(default_factory=list)  # Why the run is not Gold.
    funnel: Funnel = field(default_factory=Funnel)
    notes: list[str] = field(default_factory=list)  # For the user.
    emitted: dict[str, dict[str, File | Pending[File]]] = field(default_factory=dict)  # By stage, then name.
    checks: list[Pending[None]] = field(default_factory=list)  # They must pass before anything is shown.
    model_requests: dict[str, int] = field(default_factory=dict)  # By role: the questions with no answer yet.
    memo: dict[object, Any] = field(default_factory=dict)

    @property
    def settings(self) -> Settings:
        return self.request.recipe.settings

    def emit(self, stage: str, files: Mapping[str, File | Pending[File]]) -> None:
        """Add files to the experiment directory. Those still being made need not be waited for."""
        self.emitted.setdefault(stage, {}).update(files)

    def report(self, value: object) -> File:
        return self.objects.put_file(json_file(value))

    def files(self, stages: Iterable[str] | None = None) -> dict[str, File]:
        """What these stages have emitted, or all of them."""
        named = [each for stage in stages or self.emitted for each in self.emitted.get(stage, {}).items()]
        return {name: file if isinstance(file, File) else self.scheduler.result(file) for name, file in named}


def node(function: Callable[[Build], T]) -> Callable[[Build], T]:
    """A value that several stages need, worked out when first asked for."""

    @wraps(function)
    def once(build: Build) -> T:
        if function not in build.memo:
            build.memo[function] = function(build)
        return cast(T, build.memo[function])

    return once
