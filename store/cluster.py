"""Actions on the workers of a Dask cluster. Dask carries actions and outcomes, and the remote all objects."""

import threading
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any
from weakref import WeakSet

from distributed import Client, KilledWorker

from store import cluster_worker
from store.actions import Action
from store.cluster_worker import SAME_INSTALLATION, Assignment
from store.connection import Connection
from store.digests import Digest, decode, encode
from store.disk import unique_name
from store.downloads import Downloads
from store.engine import Engine
from store.errors import FAILURE, Error
from store.executors import Executor
from store.jobs import Done, LacksInput, Outcome, Refused, inputs_of
from store.objects import Damaged
from store.uploads import Uploads

_IN_FLIGHT = 512
_SAME_REMOTE = "Check that it reaches the same remote as this machine."


class ClusterExecutor:
    """Dask runs an action again if its worker dies. A build with nothing to run never connects."""

    def __init__(self, engine: Engine, here: Executor) -> None:
        assert engine.remote and engine.cluster
        self._engine = engine
        self._here = here
        self._address = engine.cluster.address
        self._packages = engine.cluster.packages
        self._remote = engine.remote
        self._build = unique_name()
        self._uploads = Uploads(engine.store, Connection(engine.remote, "push"))
        self._downloads = Downloads(engine.store, Connection(engine.remote, "pull"))
        self._threads = ThreadPoolExecutor(_IN_FLIGHT)  # Each sees one action there and back.
        self._submitting = threading.Lock()
        self._submitted: WeakSet[Any] = WeakSet()
        self._client: Any = None

    def submit(self, action: Action) -> Future[Outcome]:
        self._client = self._client or self._connect()
        return self._threads.submit(self._outcome, action)

    def assist(self, wanted: Future[Outcome]) -> None:
        """This machine may be a login node, so it runs only what no worker can."""

    def perform_here(self, action: Action) -> Outcome:
        return self._here.perform_here(action)

    def close(self) -> None:
        self._here.close()
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._uploads.close()
        self._downloads.close()
        if self._client:
            with self._submitting, closing(self._client) as client, suppress(OSError, CancelledError):
                if client.status == "running":
                    client.cancel(list(self._submitted))
                    client.run(cluster_worker.end, self._build, on_error="ignore")
        self._threads.shutdown()

    def _connect(self) -> Any:
        try:
            return Client(self._address, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError, RuntimeError, TypeError):
            mend = "Give the address that `dask scheduler` prints, such as tcp://10.0.0.5:8786."
            raise Error.at(self._address, "no Dask scheduler answers here", mend, status=FAILURE) from None

    def _outcome(self, action: Action) -> Outcome:
        sent_again: set[Digest] = set()
        try:
            self._uploads.objects(inputs_of(action))
            worker, outcome = self._performed(action)
            while isinstance(outcome, LacksInput):  # The remote's copy is damaged.
                if outcome.digest in sent_again:
                    raise Error.at(worker, "this worker cannot find its inputs", _SAME_REMOTE)
                sent_again.add(outcome.digest)
                self._uploads.send(outcome.digest)
                worker, outcome = self._performed(action)
            if isinstance(outcome, Done):
                self._receive(worker, outcome)
        except Damaged as damage:
            return LacksInput(damage.digest)
        except Error as error:
            return Refused(error.problems)
        except OSError as error:
            return Refused(Error.from_os(error).problems)
        return outcome

    def _performed(self, action: Action) -> tuple[str, Outcome]:
        assignment = Assignment(self._build, self._remote.name, self._packages, action)
        try:
            with self._submitting:
                future = self._client.submit(cluster_worker.perform, encode(assignment), pure=False)
                self._submitted.add(future)
            worker, outcome = decode(future.result(), tuple[str, Outcome])
        except KilledWorker:
            cause, mend = f"several workers died on {action.rule}", "Give them more memory."
        except (CancelledError, OSError):
            cause, mend = "the scheduler went away", "Build again: finished work is kept."
        except Exception as error:  # Whatever was raised over there, as when this program is missing.
            cause, mend = f"{type(error).__name__}: {error}", SAME_INSTALLATION
        else:
            return worker, outcome
        raise Error.at(self._address, cause, mend)

    def _receive(self, worker: str, done: Done) -> None:
        if differing := ", ".join(self._engine.rebuilder.outdated(done.discovered)):
            raise Error.at(worker, f"this worker differs from this machine in {differing}", SAME_INSTALLATION)
        try:
            self._downloads.objects(done.made())
        except Damaged:
            raise Error.at(worker, "what this worker made is not on the remote", _SAME_REMOTE) from None
        self._uploads.there.update(done.made())
