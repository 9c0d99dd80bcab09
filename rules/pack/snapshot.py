"""A pack as the store has it, and the fingerprint by which a publication names it."""

import hashlib

import msgspec

from store.digests import Ref
from store.objects import Tree

FINGERPRINT_CONTRACT = "bfcl-pack-fingerprint-v2"


class Snapshot(msgspec.Struct, frozen=True):
    """A pack's files by entry name, and the entry that plays each role.

    Entries are `tree/<path>` below the root and `declared/<role>` outside it. Code outside the root is
    also at `beside/<role>/<name>`, among the neighbours that it may import or read.
    """

    files: Ref[Tree]
    roles: dict[str, str]


def fingerprinted(tree: Tree) -> dict[str, str]:
    """The SHA-256 of each file that the fingerprint covers."""
    return {name: file.sha256 for name, file in sorted(tree.files.items()) if not name.startswith("beside/")}


def fingerprint(tree: Tree) -> str:
    hasher = hashlib.sha256(FINGERPRINT_CONTRACT.encode() + b"\0")
    for name, sha256 in fingerprinted(tree).items():
        hasher.update(len(name.encode()).to_bytes(8, "big") + name.encode() + bytes.fromhex(sha256))
    return hasher.hexdigest()
