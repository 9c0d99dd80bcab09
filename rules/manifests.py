"""Holding a directory against its manifest. Publications, translations and evaluations share this."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from rules.canonical import Json, value_hash
from rules.documents.text import parse_json, read_file
from store.errors import FAILURE, Error, Problem, refuse

Faults = Iterator[tuple[str, str]]  # A file's name, and what is wrong with it.
Check = Callable[[Path, Json], Faults]  # Of a directory and its manifest.


def verified(path: Path, checks: Iterable[Check], *, kind: str, mend: str, code: str = "") -> Json:
    """The manifest, once it passes every check. A check may rely on those before it.

    Checks read the manifest as if it had its proper shape. One of another shape is refused here.
    """
    try:
        manifest = read_json(path)
        for check in checks:
            faults = check(path.parent, manifest)
            refuse(Problem(str(path.parent / name), cause, mend, code) for name, cause in faults)
    except Error as error:
        raise Error(*error.problems, status=FAILURE) from None
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        cause = f"does not describe {kind} ({type(error).__name__}: {error})"
        raise Error.at(path, cause, mend, status=FAILURE, code=code) from None
    return manifest


def read_json(path: Path) -> Json:
    document: Json = parse_json(read_file(path), str(path))
    return document


def holds_own_hash(document: Json, key: str) -> bool:
    """Whether the value under `key` is the hash of all the others."""
    others = dict(document)
    return bool(others.pop(key, None) == value_hash(others))
