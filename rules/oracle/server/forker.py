"""The parent of every session."""

import importlib
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

from .lines import COMMAND

_STANDARD = os.path.dirname(os.__file__)


class Forker:
    """Forks on request, and tells each session how its child ended. The client keeps the deadlines."""

    def __init__(self, control: socket.socket, begin: Callable[[int, int], None], *, learns: bool) -> None:
        self._learns = learns
        self._control = control
        self._begin = begin
        self._children: dict[int, tuple[int, int]] = {}  # By process id: the session's number and socket.
        self._news, self._tidings = os.pipe()  # Signals, and the modules that children had to import.

    def serve(self) -> None:
        os.set_blocking(self._tidings, False)
        signal.set_wakeup_fd(self._tidings)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        while True:
            ready = select.select([self._control.fileno(), self._news], [], [])[0]
            if self._news in ready:
                self._learn(os.read(self._news, 1 << 16))
                self._reap()
            if self._control.fileno() in ready:
                message, channels, _, _ = socket.recv_fds(self._control, COMMAND.size, 1)
                if not message:
                    return
                self._obey(*COMMAND.unpack(message), *channels)

    def _obey(self, command: bytes, number: int, folder: int, channel: int = -1) -> None:
        if command == b"k":
            for pid in [pid for pid, child in self._children.items() if child[0] == number]:
                os.kill(pid, signal.SIGKILL)
        elif pid := os.fork():
            self._children[pid] = (number, channel)
        else:
            try:
                self._be_child(channel, folder)
            finally:
                os._exit(0)

    def _be_child(self, channel: int, folder: int) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for _, other in self._children.values():
            os.close(other)
        os.close(self._control.fileno())
        known = len(sys.modules)
        self._begin(channel, folder)
        if self._learns and len(sys.modules) > known:
            self._teach(list(sys.modules)[known:])

    def _teach(self, imported: list[str]) -> None:
        """A lazy import, as in `strptime`, costs more than an episode. Standard ones are safe to share."""
        for name in imported:
            file = getattr(sys.modules[name], "__file__", None) or ""
            if name.partition(".")[0] in sys.stdlib_module_names and file.startswith(_STANDARD):
                os.write(self._tidings, b" %s " % name.encode())

    def _learn(self, news: bytes) -> None:
        """Each name has a space on either side. What lies between them is the numbers of signals."""
        for name in news.split(b" ")[1:-1:2]:
            with suppress(Exception):
                importlib.import_module(name.decode())

    def _reap(self) -> None:
        for pid in list(self._children):
            finished, status = os.waitpid(pid, os.WNOHANG)
            if finished:
                channel = self._children.pop(pid)[1]
                with suppress(OSError):
                    os.write(channel, b"\n$%d\n" % status)
                os.close(channel)
