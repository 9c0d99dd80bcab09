"""A session, in the child that was forked for it."""

import json
import os
import random
from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

from .copies import copier, deepcopy
from .lines import NotJson, encoded, send
from .pack import Pack

_SYMBOLS = ("list_tools", "reset", "call_tool", "get_state")
_UNREAD = object()


class RunContext(NamedTuple):
    """What pack code receives as `ctx`."""

    clock: datetime
    seed: int
    timeout_s: float
    task_id: str
    turn_index: int


class Episode:
    """The operations of one session, by name."""

    def __init__(self, pack: Pack) -> None:
        self._pack = pack
        self._context = RunContext(pack.clock, 0, pack.timeout_s, "", 0)
        self._trace: list[dict[str, Any]] = []
        self._state: Any = _UNREAD  # As last read, until a call may have changed it.
        self._state_copy: Callable[[], Any] | None = None
        self._is_fresh = True

    @property
    def _backend(self) -> Any:
        if self._pack.backend is None:
            raise ImportError(self._pack.errors.get("backend"))
        return self._pack.backend

    def do_describe(self) -> bytes:
        pack = self._pack
        described: dict[str, Any] = {f"{role}_error": error for role, error in pack.errors.items()}
        described["assertions"] = {
            name: _takes_the_keywords(check) for name, check in pack.assertions.items()
        }
        if pack.backend:
            missing = [name for name in _SYMBOLS if not callable(getattr(pack.backend, name, None))]
            described["missing_symbols"] = missing
            try:
                tools = [] if "list_tools" in missing else pack.backend.list_tools()
                described["tools"] = sorted(map(str, tools))
            except Exception as error:
                described["backend_error"] = pack.explain(error)[0]
        return encoded(described)

    def do_reset(self, task_id: str, seed: int, given: dict[str, Any] | None = None) -> bytes:
        self._begin(task_id, seed)
        if given:
            clock, fixtures = datetime.fromisoformat(given["clock"]), given["fixtures"]
            self._context = self._context._replace(clock=clock, timeout_s=given["timeout_s"])
        else:
            fixtures = self._pack.fixtures if self._is_fresh else self._pack.fresh_fixtures()
        self._is_fresh = False
        self._backend.reset(ctx=self._context, fixtures=fixtures)
        return b"null"

    def do_adopt(
        self, task_id: str, seed: int, turn_index: int = 0, trace: Any = (), state: Any = None
    ) -> bytes:
        self._begin(task_id, seed, turn_index)
        self._trace, self._state, self._state_copy = list(trace), state, None
        return b"null"

    def do_call(self, name: str, arguments: dict[str, Any], turn_index: int = 0) -> bytes:
        self._context, self._state = RunContext(*self._context[:-1], turn_index), _UNREAD
        result = self._backend.call_tool(name, deepcopy(arguments), ctx=self._context)
        reply = encoded(result)
        self._trace.append(
            {"tool": name, "arguments": arguments, "result": deepcopy(result), "turn_index": turn_index}
        )
        return reply

    def do_state(self) -> bytes:
        return encoded(self._read_state())

    def do_statedigest(self) -> bytes:
        return encoded(self._pack.digester.digest(self._read_state()))

    def do_assert(
        self, name: str, task: dict[str, Any], trace: list[Any] | None = None, is_last: bool = False
    ) -> bytes:
        state, trace = self._lend_state(is_last), self._trace if trace is None else trace
        try:
            if name not in self._pack.assertions:
                raise LookupError(self._pack.errors.get("assertions") or f"there is no assertion {name}")
            status, detail = _verdict(
                self._pack.assertions[name](state=state, trace=trace, task=task, ctx=self._context)
            )
        except AssertionError as error:
            status, detail = "failed", self._pack.scrubbed(str(error))
        except Exception as error:
            status, detail = "infrastructure_error", self._pack.explain(error)[0]
        return encoded({"name": name, "status": status, "passed": status == "passed", "detail": detail})

    def do_close(self) -> bytes:
        if callable(close := getattr(self._pack.backend, "close", None)):
            close()
        return b"null"

    def _begin(self, task_id: str, seed: int, turn_index: int = 0) -> None:
        pack, self._trace, self._state = self._pack, [], _UNREAD
        self._context = RunContext(pack.clock, seed, pack.timeout_s, task_id, turn_index)
        if pack.random_state:
            random.setstate(pack.random_state)

    def _read_state(self) -> Any:
        self._state, self._state_copy = self._backend.get_state(), None
        return self._state

    def _lend_state(self, is_last: bool) -> Any:
        """No assertion sees what another did to the state. The last needs no copy for that."""
        state = self._read_state() if self._state is _UNREAD else self._state
        if is_last:
            self._state = _UNREAD
            return state
        self._state_copy = self._state_copy or copier(state)
        return self._state_copy()


def _verdict(returned: object) -> tuple[str, str | None]:
    match returned:
        case None:
            return "passed", None
        case {"status": "not_applicable", "detail": str(detail)} if detail.strip():
            return "not_applicable", detail
    return "infrastructure_error", f"returned a {type(returned).__name__}; a passing assertion returns None"


def _takes_the_keywords(check: Callable[..., object]) -> bool:
    import inspect

    try:
        inspect.signature(check).bind(state=None, trace=None, task=None, ctx=None)
    except (TypeError, ValueError):
        return False
    return True


def serve_session(channel: int, pack: Pack) -> None:
    episode, unread = Episode(pack), []
    try:
        while chunk := os.read(channel, 1 << 16):
            unread.append(chunk)
            if chunk.endswith(b"\n"):
                operations, unread = json.loads(b"".join(unread).decode()), []
                for operation in operations:
                    reply = getattr(episode, "do_" + operation.pop("operation"))(**operation)
                    if pack.watch.trespass:  # The pack may have caught the error that stopped it.
                        raise PermissionError
                    send(channel, b"=", reply)
    except NotJson as error:
        send(channel, b"!", encoded(["not_json", pack.scrubbed(f"its data is not JSON: {error}"), ""]))
    except BaseException as error:
        send(channel, b"!", encoded(["raised", *pack.explain(error)]))
