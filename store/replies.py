"""Replies that cost money, by the hash of their request. They outlive upgrades and garbage collection."""

from collections.abc import Callable, Iterable
from pathlib import Path

from store.actions import Origin
from store.digests import digest_of
from store.disk import write_whole
from store.local import Store
from store.trust import ORIGINS, is_trusted, least_trusted

Borrow = Callable[[set[str]], None]  # Brings what a remote has of these into the store.


class Replies:
    """A record is a checksum over its name and the reply, a newline, and the reply.

    Those of each origin are kept apart, so that one which was taken on trust can be told later.
    """

    def __init__(self, store: Store) -> None:
        self.root = store.root / "replies"
        self._scratch = store.scratch

    def get(self, request_hash: str) -> bytes | None:
        """The most trusted reply, if any is trusted."""
        for origin in filter(is_trusted, ORIGINS):
            if (reply := _reply_in(self.location(request_hash, origin))) is not None:
                self._note(request_hash, origin)
                return reply
        return None

    def distrusted(self, request_hash: str) -> bytes | None:
        """The reply that `get` passes over."""
        if is_trusted("unsigned_remote"):
            return None
        return _reply_in(self.location(request_hash, "unsigned_remote"))

    def damaged(self) -> list[Path]:
        return [path for path in self.root.glob("??/[!.]*") if _reply_in(path) is None]

    def put(self, request_hash: str, reply: bytes, origin: Origin = "local") -> None:
        path = self.location(request_hash, origin)
        write_whole(path, _checksum(path, reply) + b"\n" + reply, scratch=self._scratch, durable=False)
        self._note(request_hash, origin)

    def location(self, request_hash: str, origin: Origin = "local") -> Path:
        name = digest_of(request_hash.encode())
        return Path(f"{self.root}/{name[:2]}/{name[2:]}.{origin}")

    def _note(self, request_hash: str, origin: Origin) -> None:
        """Hears of each reply that is read or written."""


class ActionReplies(Replies):
    """As one action sees them: the remote's too. Those that it uses are noted, to go with its record."""

    def __init__(self, store: Store, borrow: Borrow | None = None) -> None:
        super().__init__(store)
        self.used: set[str] = set()
        self.origin: Origin = "local"
        self._borrow = borrow
        self._sought: set[str] = set()

    def prefetch(self, request_hashes: Iterable[str]) -> None:
        """Ask the remote for many at once, where `get` would ask for one at a time."""
        if self._borrow and (new := set(request_hashes) - self._sought):
            self._borrow(new)
            self._sought |= new

    def get(self, request_hash: str) -> bytes | None:
        self.prefetch([request_hash])
        return super().get(request_hash)

    def _note(self, request_hash: str, origin: Origin) -> None:
        self.used.add(request_hash)
        self.origin = least_trusted(self.origin, origin)


def _reply_in(path: Path) -> bytes | None:
    """Damage is a miss."""
    try:
        checksum, _, reply = path.read_bytes().partition(b"\n")
    except FileNotFoundError:
        return None
    return reply if checksum == _checksum(path, reply) else None


def _checksum(path: Path, reply: bytes) -> bytes:
    return digest_of(f"{path.parent.name}{path.stem}".encode() + reply).encode()
