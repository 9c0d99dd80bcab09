"""Discovered inputs: what pack code loads from outside its tree, named so that other machines can check it.

python           the interpreter's minor version
library:<name>   a distribution's version
module:<name>    whether a module can be imported
path:<name>      the first file of that name on the import path
file:<path>      any other file or directory
"""

import importlib.util
import os
import site
import sys
from contextlib import suppress
from pathlib import Path

from store.digests import digest_of, digest_of_file, encode
from store.toolchain import library_version

_ABSENT = "absent"


def python_path() -> list[str]:
    return [
        str(Path(entry).absolute()) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry
    ]


def name_of(seen: str) -> str | None:
    """The name for what the server reported, or None if it is no input."""
    if seen.startswith("module:"):
        return seen.partition(".")[0]
    with suppress(ValueError):
        seen = importlib.util.source_from_cache(seen)
    for folder in sorted(_import_path(), key=len, reverse=True):
        if seen.startswith(folder + "/"):
            return "path:" + seen.removeprefix(folder + "/")
    standard_library = str(Path(os.__file__).parent)
    return None if seen.startswith((standard_library + "/", "/dev/", "/proc/", "/sys/")) else f"file:{seen}"


def location(name: str) -> Path | None:
    kind, _, rest = name.partition(":")
    if kind not in ("path", "file"):
        return None
    paths = [Path(folder, rest) for folder in _import_path()] if kind == "path" else [Path(rest)]
    return next(filter(os.path.exists, paths), None)


def observe(name: str) -> str:
    """The present value of a discovered input."""
    kind, _, rest = name.partition(":")
    if kind == "python":
        return f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"
    if kind == "library":
        return library_version(rest)
    if kind == "module":
        return "present" if _can_import(rest) else _ABSENT
    try:
        if (path := location(name)) and path.is_dir():
            return digest_of(encode(sorted(ascii(entry.name) for entry in path.iterdir())))
        return digest_of_file(path) if path and path.is_file() else _ABSENT
    except OSError:
        return "unreadable"


def has_changed(name: str, value: str, since_ns: int) -> bool:
    """Whether a file that was observed to have this value has been written, made or removed since."""
    if path := location(name):
        return path.stat().st_ctime_ns >= since_ns
    return name.startswith(("path:", "file:")) and value != _ABSENT


def _can_import(name: str) -> bool:
    return "." not in name and any(finder.find_spec(name, None) for finder in sys.meta_path)


def _import_path() -> list[str]:
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [*python_path(), *user, *site.getsitepackages()]
