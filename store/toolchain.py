"""The code and libraries behind an action: a change to either changes its key."""

import os
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

from store.digests import Digest, digest_of, encode
from store.disk import files_below


@cache
def source_digest(*packages: ModuleType) -> Digest:
    """One digest over the files of these packages, wherever they are installed."""
    digests = {}
    for package in packages:
        root = Path(package.__path__[0])
        for name in sorted(files_below(root, skip={"__pycache__"})):
            digests[f"{package.__name__}/{name}"] = digest_of((root / name).read_bytes())
    return digest_of(encode(digests))


def library_version(name: str) -> str:
    return _installed().get(name.lower().replace("-", "_"), "absent")


@cache
def _installed() -> dict[str, str]:
    # importlib.metadata reads the same folders, but importing it takes a fifth of a no-op build.
    versions = {}
    for folder in filter(os.path.isdir, reversed(sys.path)):
        for entry in os.scandir(folder):
            stem, _, suffix = entry.name.rpartition(".")
            if suffix in ("dist-info", "egg-info"):
                name, _, version = stem.partition("-")
                versions[name.lower()] = version
    return versions
