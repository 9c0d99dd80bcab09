"""Named bytes on a remote.

Nothing there is believed. An object is checked against its digest by whoever asks for it. Every other
entry opens with a line of tags, and a reader asks for each one that it can work out itself.
"""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from hmac import compare_digest
from pathlib import Path
from typing import Any, Literal

from obstore.exceptions import BaseError

from store.errors import FAILURE, Error
from store.remote import Remote

# A build can do without the remote, so it gives up sooner, and on one that is merely slow.
Purpose = Literal["build", "pull", "push"]

_FORMAT = "v1"
_SLOWEST_BYTES_PER_S = 20_000
_LARGEST_ENTRY = 256 << 20
# The library's own words hold URLs and the server's replies, so only these parts of them are shown.
_CAUSES = re.compile(
    r"(?<=status code: )\d{3}[A-Za-z ]{0,40}|TimedOut|Connection re(?:fused|set)|dns error|"
    r"[Ii]nvalid ?(?:peer )?[Cc]ertificate|(?<=: )[A-Z][a-z -]+(?= \(os error)|(?<=\d\] )[A-Z][a-z -]+"
)


class Unavailable(Error):
    """The remote is down, too slow or refuses us."""


class Connection:
    """After one failure, every request fails at once in the same way. Safe for many threads."""

    def __init__(self, remote: Remote, purpose: Purpose) -> None:
        self.remote = remote
        self.failure: Unavailable | None = None
        self._purpose = purpose
        self._patience_s = remote.patience_s * (1 if purpose == "build" else 6)
        self._late_s = self._late_until = 0.0
        self._lock = threading.Lock()
        self._client: Any = None

    def read(self, name: str) -> bytes | None:
        """An entry's body, if it is there and has our tags."""
        data = bytearray()
        try:
            for chunk in self.stream(name):
                data += chunk
                if len(data) > _LARGEST_ENTRY:
                    break
        except FileNotFoundError:
            return None
        line, _, body = bytes(data).partition(b"\n")
        tags = self.remote.tags(name, body)
        if compare_digest(b" ".join(line.split(b" ")[: len(tags)]), b" ".join(tags)):
            return body
        self.remote.rejected.add(name)
        return None

    def write(self, name: str, body: bytes) -> None:
        self.upload(name, b" ".join(self.remote.tags(name, body)) + b"\n" + body)

    def stream(self, name: str) -> Iterator[bytes]:
        """Raises FileNotFoundError if there is no such name."""
        with self._request() as client:
            began, received = time.monotonic(), 0
            try:
                reply = client.get(f"{_FORMAT}/{name}")
            finally:
                self._count_delay(began)
            for chunk in reply.stream(0):
                received += len(chunk)
                self._hurry(time.monotonic() - began - received / _SLOWEST_BYTES_PER_S)
                yield chunk

    def size(self, name: str) -> int | None:
        try:
            with self._request() as client:
                return int(client.head(f"{_FORMAT}/{name}")["size"])
        except FileNotFoundError:
            return None

    def upload(self, name: str, content: bytes | Path) -> None:
        try:
            with self._request() as client:
                client.put(f"{_FORMAT}/{name}", content, use_multipart=self.remote.takes_parts and None)
        except FileNotFoundError:
            raise self.fail("names no bucket or folder that exists") from None

    def fail(self, cause: str) -> Unavailable:
        mend = "Check the URL, the credentials and the server. Finished transfers are kept."
        self.failure = self.failure or Unavailable.at(self.remote.name, cause, mend, status=FAILURE)
        return self.failure

    @contextmanager
    def _request(self) -> Iterator[Any]:
        self._hurry(0)
        try:
            with self._lock:
                self._client = self._client or self.remote.client(self._patience_s, self._purpose == "push")
            yield self._client
        except (BaseError, OSError, ValueError) as error:
            if self._client and isinstance(error, FileNotFoundError):
                raise
            found = _CAUSES.search(str(error))
            cause = found[0].strip().replace("TimedOut", "timed out") if found else "a request broke off"
            raise self.fail(f"cannot be used ({cause})") from None

    def _count_delay(self, began: float) -> None:
        """A build asks in many rounds, so answers that each beat the timeout can still add up to minutes."""
        now = time.monotonic()
        if now - began > self._patience_s / 10:
            with self._lock:
                self._late_s += now - max(began, self._late_until)
                self._late_until = now

    def _hurry(self, behind_s: float) -> None:
        if self.failure or (self._purpose == "build" and max(behind_s, self._late_s) > self._patience_s):
            raise self.fail("is too slow")
