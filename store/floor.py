"""Having the machine to oneself, as far as one session's actions go."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Literal

from store.disk import locked

Hold = Literal["shared", "alone"]


class Floor:
    """Every running action shares it. To hold it alone is to wait until the others end, or wait too."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._hold: Hold | None = None
        self._lock = ExitStack()

    @contextmanager
    def held(self, hold: Hold) -> Iterator[None]:
        before = self._hold
        try:
            self._take(hold)
            yield
        finally:
            self._leave()
        if before:
            self._take(before)

    def _take(self, hold: Hold) -> None:
        self._leave()
        # Whoever waits does so in the door, or a stream of new actions would keep it waiting for ever.
        with locked(self._scratch / "door", wait=True):
            self._lock.enter_context(locked(self._scratch / "floor", wait=True, shared=hold == "shared"))
        self._hold = hold

    def _leave(self) -> None:
        self._lock.close()
        self._hold = None
