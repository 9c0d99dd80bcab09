"""Immutable bytes, named by their digest: written by rename, verified when read."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec

from store.digests import Digest, Ref, decode, digest_of, digest_of_file, encode, refs_in
from store.disk import flush, move_into_place, unique_name, write_whole
from store.trust import forged

T = TypeVar("T")


class File(msgspec.Struct, frozen=True, omit_defaults=True):
    """Bytes that users may see, with the SHA-256 that published formats name them by."""

    content: Ref[bytes]
    sha256: str
    size: int
    rows: int | None = None
    schema: str | None = None  # A fingerprint of a table's columns.

    @property
    def content_hash(self) -> str:
        return f"sha256:{self.sha256}"


class Tree(msgspec.Struct, frozen=True, tag="tree"):
    """Files by relative name. No other object keeps the objects that it mentions alive."""

    files: dict[str, File]

    def __post_init__(self) -> None:
        for name in self.files:
            if "\0" in name or {"", ".", ".."} & set(name.split("/")):
                raise ValueError(f"a tree cannot hold the name {name!r}")


_TREE_OPENING = encode(Tree({})).removesuffix(b"}}")


class Damaged(Exception):
    """An object is missing or was altered. It is gone now, so whatever made it will run again."""

    def __init__(self, digest: Digest) -> None:
        super().__init__(digest)
        self.digest = digest


class Objects:
    """Safe for any number of processes: two writers of one object write the same bytes."""

    def __init__(self, root: Path, scratch: Path) -> None:
        self.root = root
        self.scratch = scratch

    def put(self, value: T) -> Ref[T]:
        data = value if isinstance(value, bytes) else encode(value)
        digest = digest_of(data)
        if not self.has(digest):
            write_whole(self.location(digest), data, scratch=self.scratch)
        return Ref(digest, type(value))

    def get(self, ref: Ref[T]) -> T:
        try:
            data = self.location(ref.digest).read_bytes()
        except FileNotFoundError:
            raise Damaged(ref.digest) from None
        if digest_of(data) != ref.digest:
            raise self._discard(ref.digest)
        return cast(T, data if ref.kind is bytes else decode(data, ref.kind))

    def put_file(self, data: bytes) -> File:
        return File(self.put(data), hashlib.sha256(data).hexdigest(), len(data))

    def put_tree(self, files: dict[str, File]) -> Ref[Tree]:
        try:
            return self.put(Tree(dict(sorted(files.items()))))
        except ValueError as error:  # Rules name their own files, so a remote's record gave this one.
            raise forged("a cached result", str(error)) from None

    def draft(self) -> Path:
        """Where to write something too large for memory, to `adopt` it afterwards."""
        return self.scratch / unique_name()

    def adopt(self, draft: Path, *, rows: int | None = None, schema: str | None = None) -> File:
        digest = digest_of_file(draft)
        with draft.open("rb") as stream:
            sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
        file = File(Ref(digest, bytes), sha256, draft.stat().st_size, rows, schema)
        flush(draft)
        move_into_place(draft, self.location(digest))
        return file

    def path(self, ref: Ref[Any]) -> Path:
        """A verified object, to read in place."""
        if not self.is_intact(ref.digest):
            raise self._discard(ref.digest)
        return self.location(ref.digest)

    def copy(self, ref: Ref[bytes], target: Path) -> None:
        """A copy, never a hard link: editing it cannot harm the store."""
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(self.path(ref), target)

    def has(self, digest: Digest) -> bool:
        return self.touch(digest) and self.is_intact(digest)

    def touch(self, digest: Digest) -> bool:
        """Whether an object is here. Marks it as in use, which keeps it from a collection in progress."""
        try:
            os.utime(self.location(digest))
        except FileNotFoundError:
            return False
        return True

    def is_intact(self, digest: Digest) -> bool:
        try:
            return digest_of_file(self.location(digest)) == digest
        except FileNotFoundError:
            return False

    def closure(self, digests: Iterable[Digest]) -> Iterator[Digest]:
        """These objects and the files of those that are trees."""
        for digest in digests:
            yield digest
            try:
                with self.location(digest).open("rb") as stream:
                    if stream.read(len(_TREE_OPENING)) == _TREE_OPENING:
                        yield from refs_in(self.get(Ref(digest, Tree)))
            except (FileNotFoundError, Damaged, msgspec.DecodeError):
                continue

    def location(self, digest: Digest) -> Path:
        return Path(f"{self.root}/{digest[:2]}/{digest[2:]}")

    def _discard(self, digest: Digest) -> Damaged:
        self.location(digest).unlink(missing_ok=True)
        return Damaged(digest)
