"""Requests to a remote oracle. None is ever sent twice, and no secret comes back out."""

import json
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx
import msgspec

from rules.canonical import canonical
from rules.oracle.credentials import secrets_of
from rules.oracle.interface import Fault
from rules.pack.endpoint import Endpoint, normal_identity
from rules.statuses import ORACLE
from store.errors import Error

_BUSY = {408, 429, 502, 503}
_QUOTED = 300  # Characters of a server's error text.
_DISTINCTIVE = 8  # A shorter secret could be in an honest reply by chance.


class Wire:
    """Safe for threads. Connections are kept and reused, one a client, since one large httpx pool is slow."""

    def __init__(self, endpoint: Endpoint, ca_bundle: bytes | None) -> None:
        self.endpoint = endpoint
        secrets = secrets_of(endpoint)
        self._secrets = [form for secret in secrets.values() for form in (secret, json.dumps(secret)[1:-1])]
        self._headers = {
            name: f"Bearer {each}" if name == "Authorization" else each for name, each in secrets.items()
        }
        self._tls = _trust(endpoint, ca_bundle)
        self._lock = threading.Lock()
        self._idle: list[httpx.Client] = []

    def ask(self, method: str, route: str, body: object, seconds: float, doing: str) -> Any:
        """The decoded reply. Raises `Fault`, or `Error` if no later request could do better."""
        # Not canonical, so that a backend sees keys in their order, as a local one does.
        content = None if body is None else msgspec.json.encode(body)
        if len(content or b"") > self.endpoint.max_request_bytes:
            raise Error.at(
                self.endpoint.url,
                f"{doing} needs a request of {len(content or b''):,} bytes",
                "Raise max_request_bytes.",
            )
        try:
            status, reply = self._send(method, route, content, seconds, doing)
        except httpx.TimeoutException:
            raise Fault("timeout", f"{doing} ran past its time limit") from None
        except httpx.HTTPError as error:
            raise Fault("outage", self._redacted(f"{doing}: {type(error).__name__}: {error}")) from None
        if not 200 <= status < 300:
            text = reply.decode("utf-8-sig", errors="replace")
            raise self._refusal(
                status, f"{doing}: HTTP {status}: {' '.join(self._redacted(text).split())[:_QUOTED]}"
            )
        return self._decoded(reply or b"null", doing)

    def check_identity(self, stated: Any) -> None:
        found, pinned = normal_identity(stated) if isinstance(stated, dict) else {}, self.endpoint.identity
        if differing := sorted(key for key in {**found, **pinned} if found.get(key) != pinned.get(key)):
            cause = ", ".join(f"{key} is {found.get(key)!s:.80}, not {pinned.get(key)}" for key in differing)
            mend = "If it was changed on purpose, pin it again under `expected`."
            raise Error.at(self.endpoint.url, f"is not the pinned oracle: {cause}", mend)

    def confirm_identity(self, seconds: float) -> None:
        try:
            self.check_identity(self.ask("GET", "metadata", None, seconds, "GET /v1/metadata"))
        except Fault as fault:
            mend = "Start it, or correct base_url and tls in the endpoint config."
            raise Error.at(
                self.endpoint.url, f"does not answer: {fault.detail}", mend, status=ORACLE
            ) from None

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _send(
        self, method: str, route: str, content: bytes | None, seconds: float, doing: str
    ) -> tuple[int, bytes]:
        deadline, body = time.monotonic() + seconds, bytearray()
        headers = {"Content-Type": "application/json"} if content else {}
        url = f"{self.endpoint.url}/v1/{route}"
        with (
            self._client() as client,
            client.stream(method, url, content=content, headers=headers, timeout=seconds) as response,
        ):
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > self.endpoint.max_response_bytes:
                    raise Fault("not_json", f"{doing}: the reply is larger than max_response_bytes")
                if time.monotonic() > deadline:  # httpx times each read, so a trickle would never end.
                    raise httpx.ReadTimeout("timed out")
        return response.status_code, bytes(body)

    @contextmanager
    def _client(self) -> Iterator[httpx.Client]:
        with self._lock:
            client = self._idle.pop() if self._idle else None
        # A proxy from the environment would read plain HTTP, secrets included.
        is_private = self.endpoint.url.startswith("https:")
        client = client or httpx.Client(verify=self._tls, headers=self._headers, trust_env=is_private)
        try:
            yield client
        finally:
            self._idle.append(client)

    def _refusal(self, status: int, detail: str) -> Exception:
        if status in (401, 403):
            return Error.at(self.endpoint.url, detail, "Check `auth` in the endpoint config.", status=ORACLE)
        return Fault("timeout" if status == 504 else "outage" if status in _BUSY else "raised", detail)

    def _decoded(self, reply: bytes, doing: str) -> Any:
        try:
            value = json.loads(reply.decode("utf-8-sig"))
            spelled = canonical(value).encode().decode()
        except (ValueError, RecursionError):
            raise Fault("not_json", f"{doing}: the reply is not JSON in UTF-8") from None
        if any(secret in spelled for secret in self._secrets if len(secret) >= _DISTINCTIVE):
            raise Fault("raised", f"{doing}: the reply holds a credential, so it was discarded")
        return value

    def _redacted(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "<secret>")
        return text


def _trust(endpoint: Endpoint, ca_bundle: bytes | None) -> ssl.SSLContext:
    if ca_bundle is None:
        is_private = endpoint.url.startswith("https:")
        return httpx.create_ssl_context() if is_private else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return ssl.create_default_context(cadata=ca_bundle.decode("ascii", errors="ignore") or "empty")
    except ssl.SSLError:
        raise Error.at(endpoint.tls.ca_bundle_path, "holds no certificate", "Save it in PEM form.") from None
