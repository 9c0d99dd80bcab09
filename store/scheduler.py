"""The order of work. A build is a plain function that starts actions and waits for those it needs."""

from collections import Counter
from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Generic, TypeVar, cast

import msgspec

from store.actions import Action, Record
from store.digests import ActionKey, Digest, decode, encode
from store.engine import Engine
from store.errors import Error
from store.executors import Executor
from store.jobs import Done, LacksInput, Outcome, Refused, Returned
from store.objects import Damaged
from store.rule import Rule, output_type, rule_name
from store.runs import Step
from store.toolchain import library_version

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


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
    is_cheap: bool
    is_stale: bool = True
    future: Future[Any] | None = None  # Of what the remote has, and then of the outcome.
    record: Record | None = None
    failure: Exception | None = None


class Scheduler:
    def __init__(self, engine: Engine, executor: Executor) -> None:
        self.asked: dict[ActionKey, Pending[Any]] = {}
        self.engine = engine
        self._executor = executor
        self._finished: SimpleQueue[Pending[Any]] = SimpleQueue()
        self._begun: Counter[str] = Counter()
        self._ended: Counter[str] = Counter()

    def start(self, stage: str, rule: Rule[T], subject: str = "") -> Pending[T]:
        """Ask for an action. `stage` and `subject` say where it stands, and are no part of its key."""
        inputs: dict[Digest, None] = {}
        arguments = msgspec.Raw(encode(rule, inputs.setdefault))
        libraries = {name: library_version(name) for name in ("msgspec", *rule.libraries)}
        action = Action(rule_name(type(rule)), self.engine.code, libraries, arguments)
        key = action.key()
        if key not in self.asked:
            self.asked[key] = Pending(
                stage=stage,
                subject=subject,
                key=key,
                action=action,
                inputs=list(inputs),
                kind=output_type(type(rule)),
                is_cheap=rule.is_cheap,
            )
            self._begin(self.asked[key])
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

    def _begin(self, pending: Pending[Any]) -> None:
        pending.record = self.engine.rebuilder.reusable(pending.key)
        pending.is_stale = pending.record is None
        if pending.record and self.engine.mode != "check":
            self.engine.effort.local_hits += 1
            return
        self._report(pending.stage, self._begun)
        if pending.is_stale and (downloads := self.engine.downloads):
            self._await(
                pending, downloads.start_borrowing(pending.key, pending.kind, self.engine.rebuilder.holds)
            )
        else:
            self._submit(pending)

    def _submit(self, pending: Pending[Any]) -> None:
        if self.engine.mode == "dry" and not pending.is_cheap:
            pending.failure = Unknown(pending.stage)
        else:
            self._await(pending, self._executor.submit(pending.action))

    def _await(self, pending: Pending[Any], future: Future[Any]) -> None:
        pending.future = future
        future.add_done_callback(lambda _: self._finished.put(pending))

    def _settle(self, pending: Pending[Any]) -> None:
        assert pending.future
        outcome: Outcome | Record | None = pending.future.result()
        pending.future = None
        if isinstance(outcome, Returned):
            outcome = self._executor.perform_here(pending.action)
        match outcome:
            case Record() if self.engine.mode != "check":
                pending.record, pending.is_stale = outcome, False
                self.engine.effort.remote_hits += 1
            case Record() | None:
                pending.record = outcome
                self._submit(pending)
                return
            case LacksInput(digest):
                pending.failure = Damaged(digest)
            case Refused(problems, status):
                pending.failure = Error(*problems, status=status)
            case Done():
                self._record(pending, outcome)
        self._report(pending.stage, self._ended)

    def _record(self, pending: Pending[Any], done: Done) -> None:
        cached, result = pending.record, msgspec.Raw(done.result)
        pending.record = Record(
            key=pending.key,
            action=pending.action,
            inputs=pending.inputs,
            result=result,
            outputs=done.outputs,
            discovered=done.discovered,
            evidence=done.evidence,
            mishaps=done.mishaps,
            replies=done.replies,
            origin=done.origin,
        )
        effort = self.engine.effort
        effort.executed += 1
        effort.counts.update(done.counts)
        effort.mishaps += done.mishaps
        if done.mishaps or self.engine.mode == "dry":
            return
        if cached and cached.result != result:
            place = f"{pending.stage} {pending.subject}".strip()
            effort.evicted.append(f"{place} ({pending.key[:12]})")
        self.engine.store.actions.put(pending.record)

    def _report(self, stage: str, counter: Counter[str]) -> None:
        counter[stage] += 1
        if self.engine.progress:
            self.engine.progress(stage, self._ended[stage], self._begun[stage])
