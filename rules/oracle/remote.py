"""The HTTP transport: tools run at an endpoint, and assertions in a local fork server."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from typing import Any
from urllib.parse import quote

import msgspec

from rules.canonical import Json, canonical, sha256
from rules.oracle.deadlines import Deadlines
from rules.oracle.forking import ForkServer
from rules.oracle.interface import (
    Adopt,
    Assert,
    Call,
    Close,
    Describe,
    Fault,
    Operation,
    Reset,
    Session,
    State,
    StateDigest,
    ask,
    doing,
)
from rules.oracle.spec import Code, OracleSpec
from rules.oracle.wire import Wire
from rules.pack.endpoint import read_endpoint
from store.errors import Error
from store.objects import Objects

_UNREAD = object()


def open_wire(code: Code, objects: Objects) -> Wire:
    assert code.endpoint
    files = objects.get(code.files).files
    endpoint = read_endpoint(objects.get(files[code.endpoint].content), code.endpoint)
    return Wire(endpoint, objects.get(files[code.ca_bundle].content) if code.ca_bundle else None)


class RemoteOracle:
    def __init__(self, spec: OracleSpec, objects: Objects, local: ForkServer) -> None:
        self.spec = spec
        self.local = local
        self.wire = open_wire(spec.code, objects)
        files, entry = objects.get(spec.code.files).files, spec.code.fixtures
        self.fixtures = msgspec.json.decode(objects.get(files[entry].content)) if entry else None

    @contextmanager
    def session(self) -> Iterator[Session]:
        with _Session(self) as session:
            yield session

    def close(self) -> None:
        self.wire.close()


class _Session(ExitStack):
    def __init__(self, oracle: RemoteOracle) -> None:
        super().__init__()
        self._oracle = oracle
        self._limits = oracle.spec.limits
        self._deadlines = Deadlines(self._limits)
        self._route: str | None = None
        self._local: Session | None = None
        self._episode = Adopt("", 0)
        self._state: Any = _UNREAD
        self.callback(self._abandon)

    def run(self, operations: Sequence[Operation]) -> list[bytes]:
        return self._deadlines.run(operations, lambda operation: canonical(self._do(operation)).encode())

    def _do(self, operation: Operation) -> Any:
        match operation:
            case Describe():
                tools = self._tools(operation)
                return ask(self._assertions(), operation) | tools
            case Reset():
                return self._reset(operation)
            case Call():
                return self._call(operation)
            case State():
                return self._read_state()
            case StateDigest():
                return sha256(canonical(self._read_state()))
            case Assert():
                state = self._read_state() if self._state is _UNREAD else self._state
                replies = self._assertions().run(
                    [msgspec.structs.replace(self._episode, state=state), operation]
                )
                return msgspec.json.decode(replies[-1])
        return self._delete(operation)

    def _tools(self, describe: Describe) -> Json:
        match self._ask(describe, "GET", "tools"):
            case {"tools": list(tools)}:
                return {"tools": sorted(map(str, tools))}
        return {"backend_error": "/v1/tools lists no tools"}

    def _reset(self, reset: Reset) -> None:
        self._delete(reset)
        clock = datetime.fromisoformat(self._oracle.spec.clock).isoformat()
        context = {
            "clock": clock,
            "seed": reset.seed,
            "timeout_s": self._limits.tool_timeout_s,
            "task_id": reset.task_id,
        }
        match self._ask(reset, "POST", "sessions", {"context": context, "fixtures": self._oracle.fixtures}):
            case {"session_id": str(name), **rest} if name.strip("."):
                self._route = f"sessions/{quote(name, safe='')}"
                self._oracle.wire.check_identity(rest.get("oracle"))
            case _:
                raise Fault("raised", "reset: the reply has no session_id")
        self._episode, self._state = Adopt(reset.task_id, reset.seed), _UNREAD

    def _call(self, call: Call) -> Any:
        self._state = _UNREAD
        result = self._ask(call, "POST", f"{self._route}/calls", msgspec.structs.asdict(call))
        made: Json = {
            "tool": call.name,
            "arguments": call.arguments,
            "result": result,
            "turn_index": call.turn_index,
        }
        self._episode = msgspec.structs.replace(
            self._episode, turn_index=call.turn_index, trace=[*self._episode.trace, made]
        )
        return result

    def _read_state(self) -> Any:
        self._state = self._ask(State(), "GET", f"{self._route}/state")
        return self._state

    def _delete(self, during: Operation) -> None:
        route, self._route = self._route, None
        if route:
            self._ask(during, "DELETE", route)

    def _abandon(self) -> None:
        self._deadlines.left = self._limits.tool_timeout_s
        with suppress(Fault, Error):
            self._delete(Close())

    def _ask(self, during: Operation, method: str, route: str, body: object = None) -> Any:
        seconds = max(self._deadlines.seconds_for(during), 0.001)
        return self._oracle.wire.ask(method, route, body, seconds, doing(during))

    def _assertions(self) -> Session:
        self._local = self._local or self.enter_context(self._oracle.local.session())
        return self._local
