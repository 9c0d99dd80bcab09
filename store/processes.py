"""Child processes that cannot outlive this one."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Any


class Tethered:
    """A command in a process group of its own, which dies whole on `kill` or when this process does.

    The group's leader is a shell that waits on a pipe from us. The kernel closes that pipe however we
    end, `kill -9` included, and the shell then kills its group. Ctrl-C does not reach the group.
    """

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        self._leader = subprocess.Popen(
            ["/bin/sh", "-c", "read _; kill -s KILL 0"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        try:
            self.process = subprocess.Popen(command, process_group=self._leader.pid, **options)
        except BaseException:
            self._leader.communicate()
            raise

    def kill(self) -> None:
        if self._leader.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._leader.pid, signal.SIGKILL)
            self._leader.communicate()
        self.process.wait()
