"""Names for content, and the JSON form of values that mention them."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Generic, NewType, TypeVar, get_args

import msgspec
from blake3 import blake3

Digest = NewType("Digest", str)  # What some bytes are: their BLAKE3, in hex.
ActionKey = NewType("ActionKey", str)  # What an action was asked: the BLAKE3 of its rule and inputs.

REF_PREFIX = "blake3:"

T_co = TypeVar("T_co", covariant=True)


def digest_of(data: bytes) -> Digest:
    return Digest(blake3(data).hexdigest())


def digest_of_file(path: Path) -> Digest:
    hasher = blake3()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            hasher.update(chunk)
    return Digest(hasher.hexdigest())


class Ref(Generic[T_co]):
    """The digest of a stored value, with the type to read it as. `Ref[bytes]` is read as it is."""

    __slots__ = ("digest", "kind")

    def __init__(self, digest: Digest, kind: Any) -> None:
        self.digest = digest
        self.kind = kind

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ref) and other.digest == self.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return REF_PREFIX + self.digest


def encode(value: object, on_ref: Callable[[Digest], object] | None = None) -> bytes:
    """A value as JSON, keeping the order of its keys. `on_ref` hears of each object that it mentions."""

    def spell(ref: object) -> str:
        if not isinstance(ref, Ref):
            raise NotImplementedError(f"cannot store a {type(ref).__name__}")
        if on_ref:
            on_ref(ref.digest)
        return repr(ref)

    return msgspec.json.encode(value, enc_hook=spell)


def decode(data: bytes | msgspec.Raw, kind: Any) -> Any:
    return _decoder(kind).decode(data)


def refs_in(value: object) -> list[Digest]:
    """The objects that a value mentions, once each."""
    found: dict[Digest, None] = {}
    encode(value, found.setdefault)
    return list(found)


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, dec_hook=_read_ref)


def _read_ref(kind: Any, text: str) -> Ref[Any]:
    return Ref(checked_digest(text.removeprefix(REF_PREFIX)), get_args(kind)[0])


def checked_digest(text: str) -> Digest:
    """A digest from outside. It becomes part of a path, so it must be nothing else."""
    if len(text) != 64 or text.strip("0123456789abcdef"):
        raise ValueError(f"not a digest: {text!r}")
    return Digest(text)
