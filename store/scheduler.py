"""The order of work. A build is a plain function that starts actions and waits for those it needs."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, Generic, Literal, TypeVar, cast

import msgspec

from store.actions import Action, Record
from store.digests import ActionKey, Digest, decode, encode
from store.errors import FAILURE, Error
from store.executors import Executor
from store.jobs import Done, LacksInput, Outcome, Refused
from store.local import Store
from store.objects import Damaged
from store.rule import Rule, output_type, rule_name
from store.runs import Step
from store.staleness import Rebuilder
from store.toolchain import library_version

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

Mode = Literal["build", "check", "dry"]  # `check` reruns what is cached; `dry` runs only what is cheap.
Progress = Callable[[str, int, int], None]  # A stage, and how many of its started actions have finished.


class Unknown(Exception):
    """A dry run wanted the output of an action that it does not run."""


@dataclass(eq=False)
class Pending(Generic[T_co]):
    """An action that this build has asked for."""

    stage: str
    subject: str
    key: ActionKey
    action: Action
    inputs: list[Digest]
    kind: Any
    is_stale: bool = True
    future: Future[Outcome] | None = None
    record: Record | None = None
    failure: Exception | None = None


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


class Scheduler:
    def __init__(
        self,
        store: Store,
        rebuilder: Rebuilder,
        executor: Executor,
        *,
        code: Digest,
        effort: Effort,
        mode: Mode = "build",
        progress: Progress | None = None,
    ) -> None:
        self.store = store
        self.mode = mode
        self.effort = effort
        self.asked: dict[ActionKey, Pending[Any]] = {}
        self._rebuilder = rebuilder
        self._executor = executor
        self._code = code
        self._progress = progress
        self._finished: SimpleQueue[Pending[Any]] = SimpleQueue()
        self._begun: Counter[str] = Counter()
        self._ended: Counter[str] = Counter()

    def start(self, stage: str, rule: Rule[T], subject: str = "") -> Pending[T]:
        """Ask for an action. `stage` and `subject` say where it stands, and are no part of its key."""
        inputs: dict[Digest, None] = {}
        arguments = msgspec.Raw(encode(rule, inputs.setdefault))
        libraries = {name: library_version(name) for name in ("msgspec", *rule.libraries)}
        action = Action(rule_name(type(rule)), self._code, libraries, arguments)
        key = action.key()
        if key not in self.asked:
            self.asked[key] = Pending(stage, subject, key, action, list(inputs), output_type(type(rule)))
            self._begin(self.asked[key], rule)
        return self.asked[key]

    def gather(self, pendings: Iterable[Pending[T]]) -> list[T]:
        """Wait for all of these. If several fail, one error holds every problem."""
        wanted = list(pendings)
        for pending in wanted:
            while future := pending.future:
                if self._finished.empty():
                    self._executor.assist(future)
                self._settle(self._finished.get())
        failures = [pending.failure for pending in wanted if pending.failure]
        if errors := [failure for failure in failures if isinstance(failure, Error)]:
            raise Error(*(problem for error in errors for problem in error.problems), status=errors[0].status)
        if failures:
            raise failures[0]
        return [cast(T, decode(pending.record.result, pending.kind)) for pending in wanted if pending.record]

    def result(self, pending: Pending[T]) -> T:
        return self.gather([pending])[0]

    def run(self, stage: str, rule: Rule[T], subject: str = "") -> T:
        return self.result(self.start(stage, rule, subject))

    def map(self, stage: str, rules: Mapping[str, Rule[T]]) -> dict[str, T]:
        """Run one action a subject, side by side."""
        pendings = [self.start(stage, rule, subject) for subject, rule in rules.items()]
        return dict(zip(rules, self.gather(pendings), strict=True))

    def trace(self) -> list[Step]:
        return [Step(each.stage, each.subject, each.record) for each in self.asked.values() if each.record]

    def repairing(self, build: Callable[[], T]) -> T:
        """Call `build` until it meets no damage. Each time, only what made the lost objects runs again."""
        while True:
            try:
                return build()
            except Damaged as damage:
                if damage.digest in self.effort.repaired:
                    cause = f"object {damage.digest} was damaged again as soon as it was made"
                    raise Error.at(self.store.root, cause, "Check the disk.", status=FAILURE) from None
                self.effort.repaired.add(damage.digest)
                self._rebuilder.distrust()
                self.asked.clear()

    def _begin(self, pending: Pending[Any], rule: Rule[Any]) -> None:
        pending.record = self._rebuilder.reusable(pending.key)
        pending.is_stale = pending.record is None
        if pending.record and self.mode != "check":
            self.effort.local_hits += 1
        elif self.mode == "dry" and not rule.is_cheap:
            pending.failure = Unknown(pending.stage)
        else:
            pending.future = self._executor.submit(pending.action)
            pending.future.add_done_callback(lambda _: self._finished.put(pending))
            self._report(pending.stage, self._begun)

    def _settle(self, pending: Pending[Any]) -> None:
        assert pending.future
        outcome, pending.future = pending.future.result(), None
        self._report(pending.stage, self._ended)
        match outcome:
            case LacksInput(digest):
                pending.failure = Damaged(digest)
            case Refused(problems, status):
                pending.failure = Error(*problems, status=status)
            case Done():
                self._record(pending, outcome)

    def _record(self, pending: Pending[Any], done: Done) -> None:
        cached, result = pending.record, msgspec.Raw(done.result)
        pending.record = Record(
            pending.key, pending.action, pending.inputs, result, done.outputs, done.discovered, done.evidence
        )
        self.effort.executed += 1
        self.effort.counts.update(done.counts)
        self.effort.mishaps += done.mishaps
        if done.mishaps or self.mode == "dry":
            return
        if cached and cached.result != result:
            self.effort.evicted.append(
                f"{pending.stage} {pending.subject}".strip() + f" ({pending.key[:12]})"
            )
        self.store.actions.put(pending.record)

    def _report(self, stage: str, counter: Counter[str]) -> None:
        counter[stage] += 1
        if self._progress:
            self._progress(stage, self._ended[stage], self._begun[stage])
