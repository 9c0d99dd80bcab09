"""Discovered inputs: what pack code loads from outside its tree, named so that other machines can check it.

python           the interpreter's minor version
library:<name>   a distribution's version
module:<name>    whether a module can be imported
path:<name>      the first file of that name on the import path
file:<path>      any other file, or a directory's listing
entry:<path>     that a directory is there, or where a link leads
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
_KERNEL = ("/dev/", "/proc/", "/sys/")
_STANDARD_LIBRARY = str(Path(os.__file__).parent)


def python_path() -> list[str]:
    return [
        str(Path(entry).absolute()) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry
    ]


def name_of(seen: str) -> str | None:
    """The name for what the server reported, or None if it is no input."""
    if seen.startswith("module:"):
        return seen.partition(".")[0]
    if seen.startswith("entry:"):
        return None if _is_of_installation(Path(seen.removeprefix("entry:"))) else seen
    with suppress(ValueError):
        seen = importlib.util.source_from_cache(seen)
    for folder in sorted(_import_path(), key=len, reverse=True):
        if seen.startswith(folder + "/"):
            return "path:" + seen.removeprefix(folder + "/")
    return None if seen.startswith((_STANDARD_LIBRARY + "/", *_KERNEL)) else f"file:{seen}"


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
        if kind == "entry":
            return _entry(Path(rest))
        if (path := location(name)) and path.is_dir():
            return digest_of(encode(sorted(ascii(entry.name) for entry in path.iterdir())))
        return "+".join(map(digest_of_file, _with_log(path))) if path and path.is_file() else _ABSENT
    except OSError:
        return "unreadable"


def has_changed(name: str, value: str, since_ns: int) -> bool:
    """Whether what had this value has changed since. A file that was edited and reverted has."""
    if path := location(name):
        return any(each.stat().st_ctime_ns >= since_ns for each in _with_log(path))
    return observe(name) != value


def _with_log(path: Path) -> list[Path]:
    """An SQLite database's newest rows may be only in its write-ahead log, which readers leave empty."""
    with suppress(OSError):
        if (log := Path(f"{path}-wal")).stat().st_size:
            return [path, log]
    return [path]


def _entry(path: Path) -> str:
    if path.is_symlink():
        return digest_of(bytes(path.readlink()))
    return "directory" if path.is_dir() else "other" if path.exists() else _ABSENT


def _is_of_installation(path: Path) -> bool:
    """Libraries resolve their own paths, which say nothing of a result and differ between machines."""
    folders = map(Path, [*_import_path(), _STANDARD_LIBRARY, sys.executable, *_KERNEL])
    return any(path.is_relative_to(folder) or folder.is_relative_to(path) for folder in folders)


def _can_import(name: str) -> bool:
    return "." not in name and any(finder.find_spec(name, None) for finder in sys.meta_path)


def _import_path() -> list[str]:
    user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [*python_path(), *user, *site.getsitepackages()]
