"""Blocking calls, side by side."""

import queue
import threading
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def as_completed(jobs: Iterator[Callable[[], T]], workers: int) -> Iterator[T]:
    """Only a few jobs wait at a time. The threads are daemons, so Ctrl-C need not wait for a slow reply."""
    waiting: queue.SimpleQueue[Callable[[], T] | None] = queue.SimpleQueue()
    done: queue.SimpleQueue[T | BaseException] = queue.SimpleQueue()
    is_over = threading.Event()

    def work() -> None:
        while (job := waiting.get()) and not is_over.is_set():
            try:
                done.put(job())
            except BaseException as error:
                is_over.set()
                done.put(error)

    def hand_out(count: int) -> int:
        taken = list(islice(jobs, count))
        for job in taken:
            waiting.put(job)
        return len(taken)

    unfinished = hand_out(2 * workers)
    try:
        for _ in range(min(workers, unfinished)):
            threading.Thread(target=work, daemon=True).start()
        while unfinished:
            if isinstance(result := done.get(), BaseException):
                raise result
            unfinished += hand_out(1) - 1
            yield result
    finally:
        is_over.set()
        for _ in range(workers):
            waiting.put(None)
