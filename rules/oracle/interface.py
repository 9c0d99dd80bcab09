"""What can be asked of an oracle, whatever carries the question."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

import msgspec
from msgspec import Struct

from rules.canonical import Json


class Operation(Struct, frozen=True, tag=str.lower, tag_field="operation", omit_defaults=True):
    """One step of an episode. Its reply is JSON."""


class Describe(Operation, frozen=True):
    """Replies with a `Description`. Needs no reset."""


class Reset(Operation, frozen=True):
    """Begin an episode on fresh fixtures."""

    task_id: str
    seed: int
    given: Json | None = None  # A client's own `clock`, `timeout_s` and `fixtures`, in place of the pack's.


class Adopt(Operation, frozen=True):
    """Take over an episode that ran elsewhere, so that assertions can judge it here."""

    task_id: str
    seed: int
    turn_index: int = 0
    trace: list[Json] = []
    state: Any = None


class Call(Operation, frozen=True):
    """Replies with the tool's result."""

    name: str
    arguments: Json
    turn_index: int = 0


class State(Operation, frozen=True):
    """Replies with the whole state."""


class StateDigest(Operation, frozen=True):
    """Replies with a string that is equal for equal states."""


class Assert(Operation, frozen=True):
    """Replies with a `Verdict`. It judges the state last read, and the calls made unless `trace` is given."""

    name: str
    task: Json
    trace: list[Json] | None = None
    is_last: bool = False  # A hint that saves copying the state.


class Close(Operation, frozen=True):
    """End the episode."""


class Description(Struct, frozen=True):
    """What the pack's code offers. An error says why part of it could not be learned."""

    tools: list[str] = []
    missing_symbols: list[str] = []
    backend_error: str | None = None
    assertions: dict[str, bool] | None = None  # By name: whether it takes the four keywords.
    assertions_error: str | None = None


class Verdict(Struct, frozen=True):
    name: str
    status: Literal["passed", "failed", "not_applicable", "infrastructure_error"]
    passed: bool
    detail: str | None


class Fault(Exception):
    """An operation gave no reply. The session is over."""

    def __init__(
        self,
        kind: Literal["raised", "not_json", "exited", "killed", "timeout", "outage"],
        detail: str,
        traceback: str = "",
    ) -> None:
        super().__init__(detail)
        self.kind = kind
        self.detail = detail
        self.traceback = traceback
        self.replies: list[bytes] = []  # To the operations before it in the same `run`.

    @property
    def is_mishap(self) -> bool:
        """Whether it says something about the machine rather than the pack."""
        return self.kind in ("killed", "timeout", "outage")


class Session(Protocol):
    def run(self, operations: Sequence[Operation]) -> list[bytes]:
        """Do these in order, each within its time limit. Replies are canonical JSON. Raises `Fault`."""


class Oracle(Protocol):
    def session(self) -> AbstractContextManager[Session]:
        """A session that shares no state with any other. Threads may hold one each."""


def doing(operation: Operation | str) -> str:
    """What to call an operation in a message."""
    match operation:
        case str():
            return operation
        case Call() | Assert():
            return operation.name
        case StateDigest():
            return "state"
    return type(operation).__name__.lower()


def ask(session: Session, operation: Operation, kind: Any = Any) -> Any:
    """Do one operation and decode its reply."""
    return msgspec.json.decode(session.run([operation])[0], type=kind)
