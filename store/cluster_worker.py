"""What a Dask worker does with an action: fetch its inputs, perform it, and upload what it made."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib import import_module

from distributed import get_worker
from msgspec import Struct

from store.actions import Action
from store.connection import Connection
from store.digests import decode, encode
from store.downloads import Downloads
from store.errors import Error
from store.executors import WorkerProcess
from store.jobs import Done, LacksInput, Outcome, Refused, inputs_of
from store.local import open_store
from store.objects import Damaged
from store.remote import Remote
from store.toolchain import library_version, source_digest
from store.uploads import Uploads

SAME_INSTALLATION = "Install the same bfcl, Python and libraries on every machine, and restart the workers."

_LINGER_S = 60  # After which an idle build is taken for dead.


class Assignment(Struct, frozen=True):
    build: str
    remote: str  # With no secret in it. A worker's own BFCL_REMOTE comes first.
    packages: tuple[str, ...]  # Those whose source `action.code` covers.
    action: Action


class _Session(ExitStack):
    """One build on this worker. Each of Dask's threads drives a process, as a local build's threads do."""

    def __init__(self, assignment: Assignment) -> None:
        super().__init__()
        remote = Remote(os.environ.get("BFCL_REMOTE") or assignment.remote)
        self.running = 0
        self.expiry = threading.Timer(_LINGER_S, end, [assignment.build])
        # Read anew for each build, since the processes will load what is on disk now.
        self._code = source_digest.__wrapped__(*map(import_module, assignment.packages))
        self._store = self.enter_context(open_store())
        self._downloads = self.enter_context(closing(Downloads(self._store, Connection(remote, "pull"))))
        self._uploads = self.enter_context(
            closing(Uploads(self._store, Connection(remote, "push"), overwrite=True))
        )
        self._idle: list[WorkerProcess] = []

    def perform(self, action: Action, worker: str) -> Outcome:
        if differing := ", ".join(self._differences(action)):
            raise Error.at(worker, f"this worker has {differing}", SAME_INSTALLATION)
        try:
            self._downloads.objects(inputs_of(action))
            with self._process() as process:
                outcome = process.perform(action)
            if isinstance(outcome, Done):
                self._uploads.objects(outcome.made())
        except Damaged as damage:
            return LacksInput(damage.digest)
        return outcome

    def _differences(self, action: Action) -> Iterator[str]:
        if action.code != self._code:
            yield "other code"
        for name, version in action.libraries.items():
            if library_version(name) != version:
                yield f"{name} {library_version(name)} instead of {version}"

    @contextmanager
    def _process(self) -> Iterator[WorkerProcess]:
        try:
            process = self._idle.pop()
        except IndexError:
            process = WorkerProcess(self._store, has_replies=False)
            self.callback(process.dismiss)
            process.start()
        yield process
        self._idle.append(process)


_sessions: dict[str, _Session] = {}
_lock = threading.Lock()


def perform(message: bytes) -> bytes:
    """An `Assignment` in, this worker's address and the outcome out, as JSON."""
    assignment: Assignment = decode(message, Assignment)
    worker = get_worker().address
    try:
        with _session(assignment) as session:
            return encode((worker, session.perform(assignment.action, worker)))
    except Error as error:
        return encode((worker, Refused(error.problems)))
    except OSError as error:
        return encode((worker, Refused(Error.from_os(error).problems)))


def end(build: str) -> None:
    """Stop a build's processes, whether they are at work or not."""
    with _lock:
        session = _sessions.pop(build, None)
    if session:
        session.expiry.cancel()
        session.close()


@contextmanager
def _session(assignment: Assignment) -> Iterator[_Session]:
    with _lock:
        if assignment.build not in _sessions:
            _sessions[assignment.build] = _Session(assignment)
        session = _sessions[assignment.build]
        session.expiry.cancel()
        session.running += 1
    try:
        yield session
    finally:
        with _lock:
            session.running -= 1
            if not session.running:
                session.expiry = threading.Timer(_LINGER_S, end, [assignment.build])
                session.expiry.daemon = True
                session.expiry.start()
