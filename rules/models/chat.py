"""The chat client: one request, its limits and its retries."""

import hashlib
import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from email.utils import parsedate_to_datetime
from functools import cache

import httpx
from msgspec import Struct

from rules.statuses import ENDPOINT
from store.errors import Error

MAX_REPLY = 16 << 20

_RETRIED = {408, 429, 500, 502, 503, 504}
_LONGEST_BACKOFF_S = 30
_CONNECT_S = 15
_QUOTED = 400  # Characters of a server's error text.
_HEADERS = {"Content-Type": "application/json", "Accept": "application/json", "User-Agent": "bfcl"}

_tls = cache(httpx.create_ssl_context)


class Attempt(Struct, frozen=True):
    status: int | None  # None if no response came.
    latency_s: float
    text: str  # The body of a 200, or what went wrong.
    retry_after_s: float = 0


class NoReply(Exception):
    """The server gave nothing usable, which says nothing about the model."""

    def __init__(self, detail: str, *, is_unreachable: bool = False, is_malformed: bool = False) -> None:
        super().__init__(detail)
        self.is_unreachable = is_unreachable
        self.is_malformed = is_malformed


class ChatClient:
    """Blocking, and safe for threads. Each has its own connection, since one large httpx pool is slow."""

    def __init__(
        self,
        base_url: str,
        api_key_env: str | None,
        *,
        timeout_s: float,
        max_retries: int,
        route: str = "chat/completions",
    ) -> None:
        self.requests = 0
        try:
            self._url = httpx.URL(f"{base_url.rstrip('/')}/{route}")
        except (httpx.InvalidURL, UnicodeError) as error:
            raise Error.at(base_url, f"is no URL: {error}", "Write, say, http://localhost:8000/v1.") from None
        self._key_variable = api_key_env
        self._timeout_s = timeout_s
        self._max_retries = max_retries
        self._local = threading.local()
        self._lock = threading.Lock()
        self._clients: list[httpx.Client] = []
        self._closed = threading.Event()

    def complete(self, body: bytes, is_answer: Callable[[str], bool] | None = None) -> list[Attempt]:
        """Every attempt, all within one time limit. Raises `NoReply` or `Error`.

        The last is a 200, or an error whose text `is_answer`.
        """
        deadline, attempts = time.monotonic() + self._timeout_s, list[Attempt]()
        while not self._closed.is_set():
            attempts.append(last := self._attempt(body, deadline))
            if last.status == 200 or (is_answer and is_answer(last.text)):
                return attempts
            if last.status in (401, 403):
                cause, code = f"refused the request: {last.text}", "eval_candidate_authentication_failed"
                mend = "Put a valid key in an environment variable, and name that in api_key_env."
                raise Error.at(self._url, cause, mend, status=ENDPOINT, code=code)
            wait = max(last.retry_after_s, _backoff(body, len(attempts) - 1))
            can_retry = len(attempts) <= self._max_retries and time.monotonic() + wait < deadline
            if not (can_retry and (last.status is None or last.status in _RETRIED)):
                raise NoReply(last.text, is_unreachable=last.text.startswith("Connect"))
            self._closed.wait(wait)
        raise NoReply("the client is closed")

    def close(self) -> None:
        self._closed.set()
        for client in self._clients:
            client.close()

    def _attempt(self, body: bytes, deadline: float) -> Attempt:
        key, client, began = self._key(), self._client(), time.monotonic()
        headers = _HEADERS | {"Authorization": f"Bearer {key}"} if key else _HEADERS
        timeout = httpx.Timeout(left := max(deadline - began, 0.001), connect=min(left, _CONNECT_S)).as_dict()
        request = httpx.Request(
            "POST", self._url, content=body, headers=headers, extensions={"timeout": timeout}
        )
        status, wait = None, 0.0
        try:
            with closing(client.send(request, stream=True)) as response:
                text = _read(response, deadline)
                status, wait = response.status_code, _retry_after(response.headers.get("Retry-After", ""))
        except httpx.HTTPError as error:
            text = f"{type(error).__name__}: {error}"
        # Servers quote keys back. A dummy such as `x` would spoil a reply, and is no secret.
        if key and (status != 200 or len(key) >= 12):
            text = _spellings(key).sub("<key>", text)
        if status not in (200, None):
            text = f"HTTP {status}: {' '.join(text.split())[:_QUOTED]}"
        if status == 404:
            text += f" (Check the model's name and the base URL: this went to {self._url.path})"
        return Attempt(status, round(time.monotonic() - began, 4), text, wait)

    def _key(self) -> str | None:
        """Read only when a request is due, so that recorded replies replay without it."""
        if self._key_variable is None:
            return None
        key = os.environ.get(self._key_variable, "").strip()
        if not (key and key.isascii() and key.isprintable()):
            cause, code = "is empty, or holds no key", "eval_candidate_credentials_missing"
            mend = "Export it. For a server without keys, name no variable."
            raise Error.at(f"${self._key_variable}", cause, mend, status=ENDPOINT, code=code)
        return key

    def _client(self) -> httpx.Client:
        with self._lock:
            self.requests += 1
            if not hasattr(self._local, "client"):
                self._local.client = httpx.Client(verify=_tls())
                self._clients.append(self._local.client)
        client: httpx.Client = self._local.client
        return client


def _read(response: httpx.Response, deadline: float) -> str:
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > MAX_REPLY:
            raise NoReply(f"the reply is larger than {MAX_REPLY:,} bytes", is_malformed=True)
        if time.monotonic() > deadline:  # httpx times each read, so a trickle would never end.
            raise httpx.ReadTimeout("timed out")
    return body.decode("utf-8-sig", errors="replace")


@cache
def _spellings(key: str) -> re.Pattern[str]:
    """Some JSON encoders escape punctuation, such as the `/`, `+` and `=` of a key in base 64."""

    def plain_or_escaped(mark: re.Match[str]) -> str:
        backslashes = r"\\{0,3}"  # Each level of JSON within JSON adds some.
        return f"{backslashes}(?:{re.escape(mark[0])}|(?i:u{ord(mark[0]):04x}))"

    return re.compile(re.sub(r"\W", plain_or_escaped, key))


def _backoff(body: bytes, retry: int) -> float:
    """The jitter comes from the request, so that workers spread out and a rerun waits alike."""
    jitter = 0.75 + hashlib.sha256(body).digest()[0] / 510
    return min(0.25 * 2.0**retry, _LONGEST_BACKOFF_S) * jitter


def _retry_after(header: str) -> float:
    """Seconds, or a date."""
    with suppress(ValueError):
        return max(0, float(header or 0))
    with suppress(ValueError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0
