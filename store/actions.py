"""The action cache: what each application of a rule gave."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec

from store.digests import ActionKey, Digest, Ref, checked_digest, decode, digest_of, encode
from store.disk import digests_below, write_whole

Origin = Literal["local", "signed_remote", "unsigned_remote"]  # Where a result came from, most trusted first.


class Action(msgspec.Struct, frozen=True):
    """All that an output may depend on. It holds no path, time or host."""

    rule: str
    code: Digest
    libraries: dict[str, str]
    arguments: msgspec.Raw

    def key(self) -> ActionKey:
        return ActionKey(digest_of(encode(self)))


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """A finished action. `inputs` and `outputs` are the objects that its arguments and result mention."""

    key: ActionKey
    action: Action
    inputs: list[Digest]
    result: msgspec.Raw
    outputs: list[Digest]
    discovered: dict[str, str] = {}
    evidence: Ref[dict[str, Any]] | None = None
    mishaps: list[str] = []  # A record with any is in its build's trace, and in no cache.
    replies: Ref[list[str]] | None = None  # The hashes of the requests whose replies it used.
    origin: Origin = "local"

    def __post_init__(self) -> None:
        for digest in (self.key, *self.inputs, *self.outputs):
            checked_digest(digest)

    def made(self) -> list[Digest]:
        return [*self.outputs, *(ref.digest for ref in (self.evidence, self.replies) if ref)]

    def objects(self) -> list[Digest]:
        return [*self.inputs, *self.made()]


def seal(record: Record) -> bytes:
    """A record as it is kept: a line with its checksum, then its JSON."""
    body = encode(record)
    return digest_of(body).encode() + b"\n" + body


def unseal(data: bytes, key: ActionKey) -> Record | None:
    """The record, unless it is damaged or answers another question."""
    checksum, _, body = data.partition(b"\n")
    if digest_of(body).encode() != checksum:
        return None
    try:
        record: Record = decode(body, Record)
    except msgspec.DecodeError:
        return None
    return record if record.key == key == record.action.key() else None


class ActionCache:
    """Every kind of damage is a miss. A record is put only after its outputs are durable."""

    def __init__(self, root: Path, scratch: Path) -> None:
        self.root = root
        self.scratch = scratch

    def get(self, key: ActionKey) -> Record | None:
        try:
            return unseal(self.location(key).read_bytes(), key)
        except FileNotFoundError:
            return None

    def put(self, record: Record) -> None:
        write_whole(self.location(record.key), seal(record), scratch=self.scratch, durable=False)

    def touch(self, key: ActionKey) -> None:
        """Mark a record as used now, so that it is collected last."""
        try:
            os.utime(self.location(key))
        except FileNotFoundError:
            return

    def evict(self, key: ActionKey) -> None:
        self.location(key).unlink(missing_ok=True)

    def __iter__(self) -> Iterator[ActionKey]:
        return map(ActionKey, digests_below(self.root))

    def location(self, key: ActionKey) -> Path:
        return Path(f"{self.root}/{key[:2]}/{key[2:]}")
