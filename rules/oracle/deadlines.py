"""The time limits of a session, whatever its transport."""

import time
from collections.abc import Callable, Sequence

from rules.oracle.interface import Fault, Operation, Reset
from rules.oracle.spec import Limits


class Deadlines:
    """Only the oracle's time counts against an episode: an evaluation also waits for a model."""

    def __init__(self, limits: Limits) -> None:
        self.left = limits.episode_timeout_s
        self._limits = limits

    def seconds_for(self, operation: Operation) -> float:
        return min(self._limits.of(operation), self.left)

    def run(self, operations: Sequence[Operation], reply_to: Callable[[Operation], bytes]) -> list[bytes]:
        replies: list[bytes] = []
        for operation in operations:
            if isinstance(operation, Reset):
                self.left = self._limits.episode_timeout_s
            began = time.monotonic()
            try:
                replies.append(reply_to(operation))
            except Fault as fault:
                fault.replies = replies
                raise
            self.left -= time.monotonic() - began
        return replies
