"""Where actions run."""

import os
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Protocol

from store.actions import Action
from store.digests import decode, encode
from store.errors import Problem
from store.jobs import Outcome, Refused, perform
from store.local import Store
from store.processes import Tethered
from store.replies import ActionReplies, Borrow
from store.rule import Resources


class Executor(Protocol):
    def submit(self, action: Action) -> Future[Outcome]: ...

    def assist(self, wanted: Future[Outcome]) -> None:
        """The caller is about to wait for `wanted`, so its thread is free for one action."""

    def perform_here(self, action: Action) -> Outcome:
        """In the calling thread, for an action that a worker has returned."""

    def close(self) -> None:
        """Abandon whatever is unfinished, and leave no process behind."""


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalExecutor:
    """The calling thread, and up to `jobs - 1` worker processes that start when work queues up.

    A worker takes an action only once it is ready, so a small build never waits for one.
    """

    def __init__(self, store: Store, jobs: int | None = None, borrow: Borrow | None = None) -> None:
        self._store = store
        self._borrow = borrow
        self._spare = (jobs or available_cores()) - 1
        self._resources = Resources()
        self._unclaimed: dict[Future[Outcome], Action] = {}
        self._queue: SimpleQueue[Future[Outcome] | None] = SimpleQueue()
        self._workers: list[tuple[WorkerProcess, threading.Thread]] = []

    def submit(self, action: Action) -> Future[Outcome]:
        future: Future[Outcome] = Future()
        self._unclaimed[future] = action
        self._queue.put(future)
        if len(self._workers) < min(self._spare, len(self._unclaimed) - 1):
            worker = WorkerProcess(self._store, has_replies=self._borrow is None)
            thread = threading.Thread(target=self._feed, args=[worker], daemon=True)
            self._workers.append((worker, thread))
            thread.start()
        return future

    def assist(self, wanted: Future[Outcome]) -> None:
        for future in (wanted, *self._unclaimed.copy()):
            if action := self._unclaimed.pop(future, None):
                future.set_result(self.perform_here(action))
                return

    def perform_here(self, action: Action) -> Outcome:
        return perform(action, self._store.objects, self._resources, ActionReplies(self._store, self._borrow))

    def close(self) -> None:
        self._unclaimed.clear()
        for worker, _ in self._workers:
            self._queue.put(None)
            worker.dismiss()
        for _, thread in self._workers:
            thread.join()
        self._resources.close()

    def _feed(self, worker: "WorkerProcess") -> None:
        worker.start()
        while future := self._queue.get():
            if action := self._unclaimed.pop(future, None):
                future.set_result(worker.perform(action))


class WorkerProcess:
    """One worker process, replaced if it dies. Messages are lines of JSON."""

    def __init__(self, store: Store, *, has_replies: bool) -> None:
        self._arguments = [str(store.root), str(store.scratch), "yes" if has_replies else "", *sys.path]
        self._child: Tethered | None = None
        self._dismissed = False
        self._lock = threading.Lock()

    def start(self) -> None:
        # With our sys.path, and no sooner: the working directory may hold a pack's `store.py`.
        boot = "import sys; sys.path[:] = sys.argv[4:]; from store.worker import serve; serve(*sys.argv[1:4])"
        with self._lock, suppress(OSError):
            self._stop()
            if not self._dismissed:
                command = [sys.executable, "-P", "-c", boot, *self._arguments]
                self._child = Tethered(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._exchange(b"")

    def perform(self, action: Action) -> Outcome:
        # A worker killed from outside says something about the machine, so its action gets a second try.
        for hold in ("shared", "alone"):
            if reply := self._exchange(encode((action, hold)) + b"\n"):
                outcome: Outcome = decode(reply, Outcome)
                return outcome
            self.start()
        mend = "If the machine is short of memory, lower --jobs. Finished work is kept."
        return Refused((Problem(action.rule, "two workers died on this action", mend),))

    def dismiss(self) -> None:
        with self._lock:
            self._dismissed = True
            self._stop()

    def _stop(self) -> None:
        if child := self._child:
            self._child = None
            child.kill()
            for pipe in filter(None, (child.process.stdin, child.process.stdout)):
                with suppress(OSError):
                    pipe.close()

    def _exchange(self, request: bytes) -> bytes:
        """The reply, or nothing if the worker is gone."""
        child = self._child
        if child and child.process.stdin and child.process.stdout:
            with suppress(OSError, ValueError):
                child.process.stdin.write(request)
                child.process.stdin.flush()
                reply: bytes = child.process.stdout.readline()
                if reply.endswith(b"\n"):
                    return reply
        return b""
