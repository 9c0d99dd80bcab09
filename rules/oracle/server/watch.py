"""The audit hook."""

import json
import os
import stat
import sys
from collections.abc import Callable
from typing import Any

from .lines import send

_WRITING = os.O_WRONLY | os.O_RDWR


class Watch:
    """Reports what pack code reads or fails to import from outside its tree, and stops it writing inside."""

    def __init__(self, sandbox: str, channel: int) -> None:
        self.channel = channel
        self.trespass: str | None = None
        self._sandbox = sandbox + "/"
        self._tree = sandbox + "/pack/"
        self._told: set[str] = set()

    def install(self) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "open": self._open,
            "import": lambda _name, path, *_: self._read(path),
            "sqlite3.connect": self._connect,
            "os.listdir": self._list,
            "os.scandir": self._list,
            "os.rename": lambda source, target, *_: self._write(source, target),
            **dict.fromkeys(
                ("os.mkdir", "os.remove", "os.rmdir", "os.truncate"), lambda path, *_: self._write(path)
            ),
        }

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                handlers[event](*arguments)

        sys.addaudithook(hook)
        sys.meta_path.append(self)
        for name in ("stat", "lstat"):
            self._watch_stat(name)
        self._watch_access()

    def _watch_stat(self, name: str) -> None:
        """`exists` and its kin raise no audit event, yet a file that appears later may change a result."""
        real: Callable[..., os.stat_result] = getattr(os, name)

        def watched(path: Any, **options: Any) -> os.stat_result:
            try:
                status = real(path, **options)
            except FileNotFoundError:
                self._read(path)
                raise
            if stat.S_ISREG(status.st_mode):
                self._read(path)
            else:
                self._glance(path)
            return status

        _stand_in(name, watched)

    def _watch_access(self) -> None:
        real = os.access

        def watched(path: Any, mode: int, **options: Any) -> bool:
            os.path.exists(path)  # Its `stat` is watched.
            return real(path, mode, **options)

        _stand_in("access", watched)

    def find_spec(self, name: str, path: Any = None, target: object = None) -> None:
        """Asked last, so the module is missing. The result may change once it is installed."""
        if name.partition(".")[0] not in sys.stdlib_module_names:
            self._tell(f"module:{name}")
            for folder in sys.path if path is None else path:
                self._read(stem := f"{folder}/{name.rpartition('.')[2]}")
                self._read(f"{stem}.py")

    def _open(self, path: Any, _mode: object, flags: int) -> None:
        if flags & _WRITING:
            self._write(path)
        if not flags & (os.O_WRONLY | os.O_TRUNC):
            self._read(path)

    def _connect(self, database: Any) -> None:
        path = os.fsdecode(database)
        if path.startswith("file:"):
            from urllib.parse import unquote, urlsplit

            path = unquote(urlsplit(path).path)
        self._read(path)

    def _list(self, path: Any) -> None:
        if not sys._getframe(2).f_code.co_filename.startswith("<frozen importlib"):
            self._read(path)

    def _read(self, path: Any) -> None:
        if (name := _absolute(path)) and not (name + "/").startswith(self._sandbox):
            self._tell(name)

    def _glance(self, path: Any) -> None:
        """To look at a directory is not to read its listing. Those above the sandbox are on every path."""
        folder = _absolute(path).rstrip("/") + "/"
        if not (folder.startswith(self._sandbox) or self._sandbox.startswith(folder)):
            self._tell(f"entry:{folder[:-1]}")

    def _write(self, *paths: Any) -> None:
        for name in map(_absolute, paths):
            if name.startswith(self._tree):
                self.trespass = f"the pack writes into its own tree: {name}"
                raise PermissionError(self.trespass)

    def _tell(self, name: str) -> None:
        if name not in self._told:
            self._told.add(name)
            send(self.channel, b"+", json.dumps(name).encode())


def _stand_in(name: str, watched: Callable[..., object]) -> None:
    real = getattr(os, name)
    setattr(os, name, watched)
    for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if real in abilities:
            abilities.add(watched)


def _absolute(path: Any) -> str:
    if path is None or isinstance(path, int):
        return ""
    return os.fsdecode(os.path.abspath(os.fsencode(path)))  # As bytes, or `Traces` would blame the pack.
