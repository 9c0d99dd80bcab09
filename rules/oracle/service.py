"""A Python pack as an Oracle HTTP v1 application. Each session is a fork, as in a local build."""

import hmac
import itertools
import secrets
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Any, TypeVar

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from rules.canonical import Json, canonical
from rules.oracle.interface import Call, Close, Fault, Operation, Oracle, Reset, State
from rules.pack.endpoint import is_loopback

T = TypeVar("T")

MAX_REQUEST = 64 << 20
MAX_SESSIONS = 512
IDLE_S = 900  # A client that was killed never deletes its sessions.

_RECENT_TASKS = 4096
_STATUS = {"timeout": 504, "killed": 503, "outage": 503}  # Any other fault is the pack's own: 500.


class _Context(msgspec.Struct, frozen=True):
    clock: Annotated[datetime, msgspec.Meta(tz=True)]
    seed: int
    timeout_s: float
    task_id: str


class _Opening(msgspec.Struct, frozen=True):
    context: _Context
    fixtures: Json | None = None


class _Calling(msgspec.Struct, frozen=True):
    name: str
    arguments: Json
    turn_index: int = 0


class _Live(ExitStack):
    def __init__(self, oracle: Oracle) -> None:
        super().__init__()
        self.session = self.enter_context(oracle.session())
        self.lock = threading.Lock()
        self.used_at = time.monotonic()


class Service:
    """A task's sessions alternate between two oracles, so that its two replays expose what local ones do."""

    def __init__(
        self, oracles: tuple[Oracle, Oracle], identity: Json, tools: list[str], token: str | None
    ) -> None:
        self._oracles = oracles
        self._sessions_of = lru_cache(_RECENT_TASKS)(lambda _task: itertools.count())
        self._identity = identity
        self._tools = tools
        self._token = token
        self._live: dict[str, _Live] = {}

    def application(self) -> Starlette:
        routes: list[tuple[str, str, Callable[..., str | bytes]]] = [
            ("GET", "metadata", lambda _body: canonical(self._identity)),
            ("GET", "tools", lambda _body: canonical({"tools": self._tools})),
            ("POST", "sessions", self._open),
            ("POST", "sessions/{name}/calls", self._call),
            ("GET", "sessions/{name}/state", lambda _body, name: self._run(name, State())),
            ("DELETE", "sessions/{name}", self._delete),
        ]
        return Starlette(
            routes=[Route(f"/v1/{path}", self._serving(do), methods=[verb]) for verb, path, do in routes]
        )

    def _serving(self, do: Callable[..., str | bytes]) -> Callable[[Request], Awaitable[Response]]:
        async def serve(request: Request) -> Response:
            self._admit(request)
            body = bytearray()
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_REQUEST:
                    raise HTTPException(413, f"a request may hold {MAX_REQUEST:,} bytes")
            try:
                reply = await run_in_threadpool(do, body, **request.path_params)
            except Fault as fault:
                raise HTTPException(_STATUS.get(fault.kind, 500), fault.detail) from None
            return Response(reply, media_type="application/json")

        return serve

    def _admit(self, request: Request) -> None:
        if self._token:
            if not hmac.compare_digest(
                request.headers.get("Authorization", "").encode(), f"Bearer {self._token}".encode()
            ):
                raise HTTPException(401, "the bearer token is missing or wrong")
        # With no token, only a program on this machine may ask, and a web page is not one.
        elif "Origin" in request.headers or not is_loopback(request.url.hostname or ""):
            raise HTTPException(403, "without a token, only loopback clients are served")

    def _open(self, body: bytes) -> str:
        opening = _decode(body, _Opening)
        for name, live in self._live.copy().items():
            if time.monotonic() - live.used_at > IDLE_S:
                self._end(name)
        if len(self._live) >= MAX_SESSIONS:
            raise HTTPException(429, f"{MAX_SESSIONS} sessions are open")
        context, name = opening.context, secrets.token_urlsafe(18)
        self._live[name] = _Live(self._oracles[next(self._sessions_of(hash(context.task_id))) % 2])
        given = {
            "clock": context.clock.isoformat(),
            "timeout_s": context.timeout_s,
            "fixtures": opening.fixtures,
        }
        self._run(name, Reset(context.task_id, context.seed, given))
        return canonical({"session_id": name, "oracle": self._identity})

    def _call(self, body: bytes, name: str) -> bytes:
        call = _decode(body, _Calling)
        return self._run(name, Call(call.name, call.arguments, call.turn_index))

    def _delete(self, _body: bytes, name: str) -> str:
        if name in self._live:  # A fault has ended it already, otherwise.
            self._run(name, Close())
            self._end(name)
        return "{}"

    def _run(self, name: str, operation: Operation) -> bytes:
        if (live := self._live.get(name)) is None:
            raise HTTPException(404, "there is no such session")
        try:
            with live.lock:
                live.used_at = time.monotonic()
                return live.session.run([operation])[0]
        except Fault:
            self._end(name)
            raise

    def _end(self, name: str) -> None:
        with suppress(KeyError):
            self._live.pop(name).close()

    def close(self) -> None:
        for name in list(self._live):
            self._end(name)


def _decode(body: Any, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise HTTPException(400, str(error)) from None
