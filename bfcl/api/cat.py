"""`bfcl cat`."""

from pathlib import Path

from msgspec import Struct

from bfcl.api.workspace import StrPath
from bfcl.audit.archive import HASH, Archive, open_archive
from store.digests import ActionKey, Digest, Ref, encode
from store.errors import FAILURE, Error


class Stored(Struct, frozen=True):
    """An object under its BLAKE3 digest, or an action's record under its key."""

    name: str
    data: bytes


def cat(hash: str, *, store: StrPath | None = None) -> Stored:
    """Any stored object, verified, or the record of an action. A unique prefix of either hash will do."""
    if not (match := HASH.fullmatch(hash.strip())):
        raise Error.at(hash, "is no hash", "Give 4 to 64 hex digits of a BLAKE3 or SHA-256 hash.")
    prefix = match[1].lower()
    with open_archive(store) as archive:
        objects, actions = archive.store.objects, archive.store.actions
        digests, keys = _starting(objects.root, prefix), _starting(actions.root, prefix)
        if len(prefix) < 64 or not (digests or keys):
            digests |= _by_either_hash(archive, prefix)
        if len(digests | keys) > 1:
            raise Error.at(hash, f"is the start of {len(digests | keys)} hashes", "Type more of it.")
        for digest in digests:
            return Stored(digest, objects.get(Ref[bytes](Digest(digest), bytes)))
        if keys and (record := actions.get(ActionKey(min(keys)))):
            return Stored(record.key, encode(record))
        mend = "If its run was built elsewhere, `bfcl cache pull RUN` fetches it."
        raise Error.at(hash, f"names nothing in the store {archive.store.root}", mend, status=FAILURE)


def _starting(root: Path, prefix: str) -> set[str]:
    return {prefix[:2] + path.name for path in (root / prefix[:2]).glob(f"{prefix[2:]}*")}


def _by_either_hash(archive: Archive, prefix: str) -> set[str]:
    """Only a run's files and inputs have a SHA-256."""
    kinds, found = ("file", "input"), set[str]()
    for name in archive.index.complete(prefix, kinds, 2):
        run = archive.index.find(name, kinds)[0].run
        trees = (archive.store.objects.get(tree).files for tree in (run.files, run.inputs))
        found |= {file.content.digest for files in trees for file in files.values() if file.sha256 == name}
    return found
