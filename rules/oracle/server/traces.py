"""What an import may leave behind that forked children would share, or lose."""

import _thread
import os
import sys
from types import FrameType
from typing import Self


class Traces:
    """Around an import: finds threads, open files, working files, and a path to the working directory."""

    def __init__(self, sandbox: str) -> None:
        self.are_left = False
        self._sandbox = sandbox
        self._real_getcwd = os.getcwd
        self._before = _holdings()

    def __enter__(self) -> Self:
        os.getcwd = self._getcwd
        return self

    def __exit__(self, *_: object) -> None:
        os.getcwd = self._real_getcwd
        self.are_left |= _holdings() != self._before

    def _getcwd(self) -> str:
        """As in `DB = Path("db").resolve()`. Libraries ask too, but keep no state of the pack's there."""
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        self.are_left |= frame is not None and frame.f_code.co_filename.startswith(self._sandbox)
        return self._real_getcwd()


def _holdings() -> object:
    return _thread._count(), len(os.listdir("/dev/fd")), os.listdir()
