"""One invocation of the build system. It stays light to import: a no-op build needs nothing beyond it."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import msgspec

from store.actions import Action, Origin, Record
from store.digests import ActionKey, Digest, Ref, decode, encode, refs_in
from store.errors import FAILURE, Error
from store.local import Store
from store.objects import Damaged
from store.remote import Remote
from store.runs import Step
from store.staleness import Rebuilder
from store.trust import least_trusted

if TYPE_CHECKING:
    from store.downloads import Downloads
    from store.executors import Executor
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
    origin: Origin = "local"  # The least trusted of those behind the last whole build.


@dataclass(frozen=True)
class Cluster:
    address: str  # Of a Dask scheduler.
    packages: tuple[str, ...]  # Those whose source the engine's `code` covers.


class _Whole(msgspec.Struct, Generic[T], frozen=True):
    value: T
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
    remote: Remote | None = None
    cluster: Cluster | None = None
    _downloads: "Downloads | None" = None

    @property
    def downloads(self) -> "Downloads | None":
        """Opened by the first miss in the store, so a remote costs a no-op build nothing."""
        if self.remote and not self._downloads:
            from store.connection import Connection
            from store.downloads import Downloads

            self._downloads = Downloads(self.store, Connection(self.remote, "build"))
        return self._downloads

    def warning(self) -> str | None:
        return self._downloads.warning() if self._downloads else None

    def close(self) -> None:
        if self._downloads:
            self._downloads.close()

    @contextmanager
    def scheduler(self) -> Iterator["Scheduler"]:
        from store.scheduler import Scheduler

        with closing(self._executor()) as executor:
            yield Scheduler(self, executor)

    def whole(
        self, action: Action, kind: type[T], build: Callable[["Scheduler"], T], *, reuse: bool = True
    ) -> tuple[T, Ref[list[Step]]]:
        """Cache a whole build as one action, so that finding nothing to do costs one lookup at any size.

        `action` must cover the code of `build` and all that it reads, or `reuse` be off. The record inherits
        what the steps discovered, and their libraries' versions as inputs named `library:<name>`.
        """
        key, shape = action.key(), _Whole[kind]  # type: ignore[valid-type]
        effort, local, record = self.effort, None, None
        if reuse:
            local = self.rebuilder.reusable(key)
            record = local or self._borrowed(key, shape)
        whole: _Whole[T]
        if record and self.mode == "build":
            whole, effort.origin = decode(record.result, shape), record.origin
            if local:
                effort.local_hits += whole.actions
            else:
                effort.remote_hits += whole.actions
        else:
            whole = decode(self._walk(action, build), shape)
            is_explained = effort.evicted or effort.mishaps
            if record and not is_explained and decode(record.result, shape).value != whole.value:
                effort.evicted.append(f"the whole build ({key[:12]})")
        return whole.value, whole.trace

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

    def _borrowed(self, key: ActionKey, kind: Any) -> Record | None:
        downloads = self.downloads
        return downloads.borrow(key, kind, self.rebuilder.holds, self.progress) if downloads else None

    def _borrow_replies(self, request_hashes: set[str]) -> None:
        if self.downloads:
            self.downloads.borrow_replies(request_hashes)

    def _walk(self, action: Action, build: Callable[["Scheduler"], Any]) -> msgspec.Raw:
        with self.scheduler() as scheduler:
            value = build(scheduler)
        steps = scheduler.trace()
        whole = _Whole(value, self.store.objects.put(steps), len(steps))
        result, found = msgspec.Raw(encode(whole)), _discovered(steps)
        discovered = dict(sorted(found))
        is_settled = len(discovered) == len(found)  # Two values under one name: it changed in mid-build.
        self.effort.origin = least_trusted("local", *(step.record.origin for step in steps))
        if self.mode != "dry" and not self.effort.mishaps and is_settled:
            record = Record(
                key=action.key(),
                action=action,
                inputs=[],
                result=result,
                outputs=refs_in(whole),
                discovered=discovered,
                origin=self.effort.origin,
            )
            self.store.actions.put(record)
        return result

    def _executor(self) -> "Executor":
        from store.executors import LocalExecutor

        here = LocalExecutor(self.store, self.jobs, self._borrow_replies if self.remote else None)
        if self.cluster is None:
            return here
        from store.cluster import ClusterExecutor

        return ClusterExecutor(self, here)


def _discovered(steps: list[Step]) -> set[tuple[str, str]]:
    versions = {each for step in steps for each in step.record.action.libraries.items()}
    found = {each for step in steps for each in step.record.discovered.items()}
    return found | {(f"library:{name}", version) for name, version in versions}
