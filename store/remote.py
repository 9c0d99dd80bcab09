"""Where a shared cache is, and the secrets that go with it. It stays light to import."""

import os
import re
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from blake3 import blake3
from msgspec import Struct

from store.actions import Origin
from store.errors import Error
from store.trust import KEY_VARIABLE

_BUCKETS = ("s3", "gs", "az", "abfss")
_WEB = ("http", "https")
_KEY_CONTEXT = "bfcl remote entry tag, version 1"
_PUBLIC_KEY = bytes(32)
_PATIENCE_S = 10.0


class Shared(Struct, frozen=True):
    """A push or a pull. `files` and `bytes` count what had to be moved."""

    remote: str
    runs: list[str]
    files: int
    bytes: int


class Remote:
    """A bucket, a folder or a web server. `name` is its URL less any secret, and all that is ever shown."""

    def __init__(self, url: str) -> None:
        try:
            # A colon before any slash is a URL, if perhaps a mistyped one, and never a new folder's name.
            is_path = ":" not in url.partition("/")[0]
            self._url = urlsplit(Path(url).expanduser().resolve().as_uri() if is_path else url)
        except (ValueError, RuntimeError):
            self._url = urlsplit("")
        scheme, host = self._url.scheme, self._url.netloc.rpartition("@")[2]
        # An @ further on is the mark of a password with a bare / or #, which would be shown as the host.
        is_remote = scheme in (*_BUCKETS, *_WEB) and host and "@" not in "".join(self._url[2:])
        if not (is_remote or (scheme == "file" and not host and self._url.path.startswith("/"))):
            mend = "Write s3://, gs://, az://, https:// or a folder, and percent-encode any password."
            raise Error.at("remote", "is no URL of a bucket, a web server or a folder", mend)
        # Azure names the container where others name a user.
        self.name = f"{scheme}://{self._url.netloc if scheme == 'abfss' else host}{self._url.path}"
        self.folder = Path(unquote(self._url.path)) if scheme == "file" else None
        self.rejected: set[str] = set()  # Names under which it was found to hold something wrong.
        self._key = _key()
        self.patience_s = _patience_s()

    @classmethod
    def chosen(cls, url: str | os.PathLike[str] | None) -> "Remote | None":
        """The remote at `url`, else `BFCL_REMOTE`. An empty one is none."""
        text = (os.environ.get("BFCL_REMOTE", "") if url is None else os.fspath(url)).strip()
        return cls(text) if text else None

    @classmethod
    def required(cls, url: str | os.PathLike[str] | None, *, create: bool = False) -> "Remote":
        if not (remote := cls.chosen(url)):
            raise Error.at("remote", "none is named", "Name one with --remote or BFCL_REMOTE.")
        if create and remote.folder:
            with suppress(OSError):  # The push will say why.
                remote.folder.mkdir(parents=True, exist_ok=True)
        return remote

    @property
    def distrusted(self) -> str:
        """What can be said of a rejected entry."""
        return f"damaged, or not signed with {KEY_VARIABLE}" if self._key else "damaged"

    @property
    def origin(self) -> Origin:
        return "signed_remote" if self._key else "unsigned_remote"

    def tags(self, name: str, body: bytes) -> list[bytes]:
        """An entry's checksum and, if there is a key, its signature. Both bind it to its name."""
        keys = [_PUBLIC_KEY, self._key] if self._key else [_PUBLIC_KEY]
        return [blake3(name.encode() + b"\n" + body, key=key).hexdigest().encode() for key in keys]

    def client(self, patience_s: float, to_write: bool) -> Any:
        from base64 import b64encode

        from obstore.store import LocalStore, from_url

        if folder := self.folder:
            return LocalStore(folder.resolve(strict=True))
        url, wait = self._url, timedelta(seconds=patience_s)
        options: Any = {"allow_http": url.scheme != "https", "timeout": timedelta(days=1)}
        options |= {"connect_timeout": wait / 2, "read_timeout": wait}
        if url.scheme in _WEB and url.username is not None:
            login = unquote(f"{url.username}:{url.password or ''}").encode()
            options["default_headers"] = {"Authorization": b"Basic " + b64encode(login)}
        retries: Any = {"max_retries": 6 if to_write else 2, "retry_timeout": wait}
        address = f"{self.name}?{url.query}" if url.query else self.name
        return from_url(address, client_options=options, retry_config=retries)

    @property
    def takes_parts(self) -> bool:
        """Whether a large file may go up in several requests."""
        return self._url.scheme not in _WEB


def _key() -> bytes | None:
    if (text := os.environ.get(KEY_VARIABLE)) is None:
        return None
    # As when CI withholds a secret. Going on without a key would believe any record.
    if not text.strip():
        raise Error.at(KEY_VARIABLE, "is set but empty", "Give it the shared key, or unset it.")
    return blake3(os.fsencode(text.strip()), derive_key_context=_KEY_CONTEXT).digest()


def _patience_s() -> float:
    text = os.environ.get("BFCL_REMOTE_TIMEOUT", "").strip() or str(_PATIENCE_S)
    if not (re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", text) and float(text)):
        raise Error.at("BFCL_REMOTE_TIMEOUT", f"is {text!r}", "Make it a number of seconds, above 0.")
    return float(text)
