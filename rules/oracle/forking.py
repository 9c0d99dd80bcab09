"""The Python transport: a fork server over a private copy of the pack."""

import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import msgspec

from rules.oracle import outside, server
from rules.oracle.deadlines import Deadlines
from rules.oracle.interface import Fault, Operation, Session, doing
from rules.oracle.server.lines import COMMAND
from rules.oracle.spec import Limits, OracleSpec
from store.disk import files_below
from store.errors import Error
from store.objects import Objects
from store.processes import Tethered

MAX_REPLY = 256 << 20
_IMPORTING = "importing the pack"


class _Running(NamedTuple):
    process: Tethered
    control: socket.socket


class ForkServer:
    """An `Oracle` whose every session has fresh module state. It starts on first use, and again if it dies.

    A `witness` has another hash seed and another wall clock, so that what depends on either shows.
    Only a `watched` server notes what the pack reads outside its tree and stops it writing inside.
    """

    def __init__(
        self, spec: OracleSpec, objects: Objects, *, witness: bool = False, watched: bool = True
    ) -> None:
        self.seen: set[str] = set()
        self._spec = spec
        self._witness = witness
        self._watched = watched
        self._import_late = False
        self._sandbox = objects.draft()
        self._running: _Running | None = None
        self._lock = threading.Lock()
        self._numbers = itertools.count(1)
        self._idle_folders: list[int] = []
        for name, file in objects.get(spec.code.files).files.items():
            objects.copy(file.content, self._sandbox / "pack" / name)
        self._pristine = self._looks()

    @contextmanager
    def session(self) -> Iterator[Session]:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs, self._lock:
                number = next(self._numbers)
                folder = self._idle_folders.pop() if self._idle_folders else self._empty_folder(number)
                self._fork(number, folder, theirs)
            grace = self._spec.limits.import_timeout_s if self._import_late else 0
            session = _Session(_Channel(ours, self.seen), self._spec.limits, grace)
            try:
                yield session
            finally:
                with self._lock:
                    self._release(number, folder, session.is_busy)

    def check_tree(self) -> None:
        """The watch sees what Python writes. This sees what a library or a subprocess wrote."""
        if changed := self._looks().items() ^ self._pristine.items():
            mend = "Keep state in memory, or in the working directory, which is new for each episode."
            raise Error.at(min(changed)[0], "the pack writes into its own tree", mend)

    def close(self) -> None:
        self._stop()
        shutil.rmtree(self._sandbox, ignore_errors=True)

    def _fork(self, number: int, folder: int, channel: socket.socket) -> None:
        for _ in range(2):  # If a second server dies too, the session finds its channel closed.
            control = self._running.control if self._running else self._start()
            with suppress(ConnectionError):
                socket.send_fds(control, [COMMAND.pack(b"f", number, folder)], [channel.fileno()])
                return
            self._stop()

    def _release(self, number: int, folder: int, is_busy: bool) -> None:
        if not is_busy:
            with os.scandir(f"{self._sandbox}/work/{folder}") as entries:
                is_clean = next(entries, None) is None
            self._idle_folders.append(folder if is_clean else self._empty_folder(folder))
        elif self._running:
            with suppress(ConnectionError):
                self._running.control.sendall(COMMAND.pack(b"k", number, folder))

    def _empty_folder(self, number: int) -> int:
        shutil.rmtree(folder := self._sandbox / "work" / str(number), ignore_errors=True)
        folder.mkdir(parents=True)
        return number

    def _start(self) -> socket.socket:
        control, theirs = socket.socketpair()
        with theirs:
            setup = json.dumps(self._setup(theirs.fileno()))
            process = Tethered(
                [sys.executable, "-B", "-P", f"{server.__path__[0]}/__main__.py", setup],
                cwd=self._sandbox / "work" / str(self._empty_folder(0)),
                env=self._environment(),
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        self._running = _Running(process, control)
        try:
            can_fork = _Channel(control, self.seen).reply(self._spec.limits.import_timeout_s, _IMPORTING)
        except Fault as fault:
            self._stop()
            if fault.kind == "timeout":
                raise
            raise _ended(process.process.returncode, _IMPORTING) from None
        if can_fork == b"true" or self._import_late:
            control.settimeout(None)
            return control
        self._stop()
        self._import_late = True
        return self._start()

    def _stop(self) -> None:
        if self._running:
            self._running.process.kill()
            self._running.control.close()
            self._running = None

    def _setup(self, control: int) -> dict[str, object]:
        code = self._spec.code
        entries = {"backend": code.backend, "assertions": code.assertions, "fixtures": code.fixtures}
        return {
            **{role: entry and str(self._sandbox / "pack" / entry) for role, entry in entries.items()},
            "control": control,
            "sandbox": str(self._sandbox),
            "clock": self._spec.clock,
            "timeout_s": self._spec.limits.tool_timeout_s,
            "witness": self._witness,
            "watched": self._watched,
            "import_late": self._import_late,
        }

    def _environment(self) -> dict[str, str]:
        return {
            "LC_ALL": "C.UTF-8",
            "TZ": "UTC",
            "TMPDIR": os.curdir,  # So each episode has its own, even once `tempfile` has cached the name.
            "PYTHONHASHSEED": "2" if self._witness else "1",
            "PYTHONPATH": os.pathsep.join(outside.python_path()),
        }

    def _looks(self) -> dict[str, tuple[int, int]]:
        root = self._sandbox / "pack"
        return {
            name: ((look := (root / name).lstat()).st_size, look.st_mtime_ns) for name in files_below(root)
        }


class _Session:
    def __init__(self, channel: "_Channel", limits: Limits, grace: float) -> None:
        self.is_busy = False
        self._channel = channel
        self._deadlines = Deadlines(limits)
        self._grace = grace  # For the import, where that follows the fork.

    def run(self, operations: Sequence[Operation]) -> list[bytes]:
        self.is_busy = True
        self._channel.send(msgspec.json.encode(operations) + b"\n", self._deadlines.left + self._grace)
        replies = self._deadlines.run(operations, self._reply)
        self.is_busy = False
        return replies

    def _reply(self, operation: Operation) -> bytes:
        grace, self._grace = self._grace, 0
        return self._channel.reply(self._deadlines.seconds_for(operation) + grace, operation)


class _Channel:
    """The tagged lines that the server and its children send."""

    def __init__(self, connection: socket.socket, seen: set[str]) -> None:
        self._socket = connection
        self._seen = seen
        self._unread = bytearray()

    def send(self, request: bytes, seconds: float) -> None:
        self._socket.settimeout(max(seconds, 0.001))
        with suppress(ConnectionError, TimeoutError):  # The wait for the reply finds out why.
            self._socket.sendall(request)

    def reply(self, seconds: float, during: Operation | str) -> bytes:
        deadline = time.monotonic() + seconds
        while True:
            try:
                line = self._line(deadline)
            except TimeoutError:
                raise Fault("timeout", f"{doing(during)} ran past its time limit") from None
            except (EOFError, ConnectionError):
                raise _ended(-signal.SIGKILL, during) from None
            tag, payload = line[:1], line[1:]
            if tag == b"=":
                return payload
            if tag == b"+":
                self._seen.add(json.loads(payload))
            elif tag == b"!":
                kind, detail, traceback = json.loads(payload)
                raise Fault(kind, f"{doing(during)}: {detail}", traceback)
            elif tag == b"$":
                raise _ended(os.waitstatus_to_exitcode(int(payload)), during)

    def _line(self, deadline: float) -> bytes:
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            searched = len(self._unread)
            if searched > MAX_REPLY:
                self._unread.clear()  # The fault's traceback outlives this session.
                raise Fault("not_json", f"the backend's data is larger than {MAX_REPLY:,} bytes")
            self._socket.settimeout(max(deadline - time.monotonic(), 0.001))
            if not (chunk := self._socket.recv(1 << 16)):
                raise EOFError
            self._unread += chunk
        line = bytes(self._unread[:end])
        del self._unread[: end + 1]
        return line


def _ended(code: int, during: Operation | str) -> Fault:
    if code in (-signal.SIGKILL, -signal.SIGTERM):
        return Fault("killed", f"{doing(during)}: the process was killed")
    how = f"crashed with signal {-code}" if code < 0 else f"exited with status {code}"
    return Fault("exited", f"{doing(during)}: the process {how}")
