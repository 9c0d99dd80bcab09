"""Replies that cost money, by the hash of their request. They outlive upgrades and garbage collection."""

from pathlib import Path

from store.digests import digest_of
from store.disk import write_whole
from store.local import Store


class Replies:
    """A record is a checksum over the request's hash and the reply, a newline, and the reply."""

    def __init__(self, store: Store) -> None:
        self.root = store.root / "replies"
        self._scratch = store.scratch

    def get(self, request_hash: str) -> bytes | None:
        """Damage is a miss."""
        try:
            checksum, _, reply = self.location(request_hash).read_bytes().partition(b"\n")
        except FileNotFoundError:
            return None
        return reply if checksum == _checksum(request_hash, reply) else None

    def put(self, request_hash: str, reply: bytes) -> None:
        record = _checksum(request_hash, reply) + b"\n" + reply
        write_whole(self.location(request_hash), record, scratch=self._scratch, durable=False)

    def location(self, request_hash: str) -> Path:
        name = digest_of(request_hash.encode())
        return Path(f"{self.root}/{name[:2]}/{name[2:]}")


def _checksum(request_hash: str, reply: bytes) -> bytes:
    return digest_of(request_hash.encode() + reply).encode()
