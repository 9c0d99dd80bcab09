"""One episode's use of the oracle, and whose fault it is when that breaks."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import msgspec

from rules.canonical import Json
from rules.evaluate.episodes import MadeCall, Stopped
from rules.evaluate.tasks import Task
from rules.oracle.interface import (
    Assert,
    Call,
    Close,
    Fault,
    Operation,
    Oracle,
    Reset,
    Session,
    StateDigest,
    Verdict,
)

_STOPS: dict[type[Operation], str] = {
    Reset: "oracle_reset_failed",
    Call: "oracle_call_failed",
    StateDigest: "oracle_state_failed",
    Assert: "assertion_infrastructure_failed",
    Close: "oracle_session_failed",
}


@dataclass(frozen=True)
class LivePack:
    oracle: Oracle
    categories: dict[str, str]  # Of its assertions.


class Live(ExitStack):
    """The session opens at its first use, so that no process waits out a model's first reply."""

    def __init__(self, oracle: Oracle, task: Task) -> None:
        super().__init__()
        assert task.fields is not None
        self.fault: Fault | None = None
        self._oracle = oracle
        self._task = task
        self._fields = task.fields
        self._session: Session | None = None
        self._state: bytes | None = None  # Its digest, while that is known.

    def execute(self, call: MadeCall, operation: Call) -> None:
        """Make a call, and note its result and whether it changed the state."""
        is_watched = call.role == "extra" or call.name in self._task.script.mutating_tools
        # The session opens apart from the call, so that a reset which fails is not laid to the candidate.
        if is_watched and self._state is None:
            [self._state] = self._run([StateDigest()])
        elif self._session is None:
            self._run([])
        before = self._state
        call.commit = "unknown" if is_watched else None
        try:
            result, *after = self._run([operation, StateDigest()] if is_watched else [operation])
        except Stopped:
            assert self.fault
            call.execution = "timeout" if self.fault.kind == "timeout" else "failed"
            if call.role != "gold" and self.fault.kind not in ("killed", "outage"):
                raise Stopped("crashed_the_oracle", self.fault.detail) from None
            raise
        self._state = after[0] if after else None
        if is_watched:
            call.commit = "not_committed" if self._state == before else "committed"
        self._note(call, result.decode())

    def judge(self, trace: list[Json]) -> list[Verdict]:
        """Run the task's assertions on the final state."""
        names = self._fields["success_assertions"]
        reading = [] if self._state else [StateDigest()]  # A state that cannot be read is the oracle's fault.
        checks = [Assert(name, self._fields, trace, is_last=name == names[-1]) for name in names]
        replies = self._run([*reading, *checks, Close()])
        return [msgspec.json.decode(reply, type=Verdict) for reply in replies[len(reading) : -1]]

    def _note(self, call: MadeCall, result: str) -> None:
        call.result = result
        match json.loads(result):
            case {"error": {"code": _}}:
                call.execution = "rejected"
            case dict():
                call.execution = "succeeded"
            case _ if call.gold is not None and result == self._task.calls[call.gold].result:
                call.execution = "succeeded"  # Odd, but it is what was published.
            case _:
                call.execution = "malformed"
                reason = "oracle_result_malformed" if call.role == "gold" else "crashed_the_oracle"
                raise Stopped(reason, f"{call.name} returned {result:.80}, which is not an object")

    def _run(self, operations: Sequence[Operation]) -> list[bytes]:
        opening = [] if self._session else [Reset(self._fields["task_id"], self._fields["seed"])]
        asked = [*opening, *operations]
        try:
            self._session = self._session or self.enter_context(self._oracle.session())
            return self._session.run(asked)[len(opening) :]
        except Fault as fault:
            self.fault = fault
            reason = _STOPS[type(asked[len(fault.replies)])] if self._session else _STOPS[Close]
            raise Stopped("oracle_timeout" if fault.kind == "timeout" else reason, fault.detail) from None
