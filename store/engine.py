"""One invocation of the build system. It stays light to import: a no-op build needs nothing beyond it."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeVar, cast

import msgspec

from store.actions import Action, Record
from store.digests import Digest, Ref, decode, encode, refs_in
from store.errors import FAILURE, Error
from store.local import Store
from store.objects import Damaged
from store.runs import Step
from store.staleness import Rebuilder

if TYPE_CHECKING:
    from store.scheduler import Scheduler

T = TypeVar("T")

Mode = Literal["build", "check", "dry"]  # `check` reruns what is cached; `dry` runs only what is cheap.
Progress = Callable[[str, int, int], None]  # A stage, and how many of its started actions have finished.


@dataclass
class Effort:
    """What one invocation did."""

    executed: int = 0
    local_hits: int = 0
    remote_hits: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    mishaps: list[str] = field(default_factory=list)
    evicted: list[str] = field(default_factory=list)  # Cached actions that gave another output when rerun.
    repaired: set[Digest] = field(default_factory=set)


class _Whole(msgspec.Struct, frozen=True):
    value: msgspec.Raw
    trace: Ref[list[Step]]
    actions: int


@dataclass
class Engine:
    store: Store
    rebuilder: Rebuilder
    code: Digest  # Of the rules' source.
    jobs: int | None = None
    mode: Mode = "build"
    progress: Progress | None = None
    effort: Effort = field(default_factory=Effort)

    @contextmanager
    def scheduler(self) -> Iterator["Scheduler"]:
        from store.executors import LocalExecutor
        from store.scheduler import Scheduler

        with closing(LocalExecutor(self.store, self.jobs)) as executor:
            yield Scheduler(self, executor)

    def whole(
        self, action: Action, kind: type[T], build: Callable[["Scheduler"], T]
    ) -> tuple[T, Ref[list[Step]]]:
        """Cache a whole build as one action, so that finding nothing to do costs one lookup at any size.

        `action` must cover the code of `build` and all that it reads. The record inherits what the steps
        discovered, and their libraries' versions as inputs named `library:<name>`.
        """
        key = action.key()
        if self.mode == "build" and (record := self.rebuilder.reusable(key)):
            cached: _Whole = decode(record.result, _Whole)
            self.effort.local_hits += cached.actions
            return cast(T, decode(cached.value, kind)), cached.trace
        with self.scheduler() as scheduler:
            value = build(scheduler)
        steps = scheduler.trace()
        whole = _Whole(msgspec.Raw(encode(value)), self.store.objects.put(steps), len(steps))
        discovered = dict(sorted(found := _discovered(steps)))
        # Two values under one name mean that it changed in mid-build.
        if self.mode != "dry" and not self.effort.mishaps and len(discovered) == len(found):
            outputs = [*refs_in(value), whole.trace.digest]
            self.store.actions.put(Record(key, action, [], msgspec.Raw(encode(whole)), outputs, discovered))
        return cast(T, decode(whole.value, kind)), Ref(whole.trace.digest, list[Step])

    def repairing(self, attempt: Callable[[], T]) -> T:
        """Call `attempt` until it meets no damage. Each time, only what made the lost objects runs again."""
        while True:
            try:
                return attempt()
            except Damaged as damage:
                if damage.digest in self.effort.repaired:
                    cause = f"object {damage.digest} was damaged again as soon as it was made"
                    raise Error.at(self.store.root, cause, "Check the disk.", status=FAILURE) from None
                self.effort.repaired.add(damage.digest)
                self.rebuilder.distrust()


def _discovered(steps: list[Step]) -> set[tuple[str, str]]:
    versions = {each for step in steps for each in step.record.action.libraries.items()}
    found = {each for step in steps for each in step.record.discovered.items()}
    return found | {(f"library:{name}", version) for name, version in versions}
