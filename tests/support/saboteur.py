"""Runs builds that meet a fault at their n-th change to the disk. One request a line, one fork a request.

The answer is how the build ended, or `finished` if it made fewer changes than that.
"""

import errno
import json
import os
import signal
import sys

import pyarrow.parquet  # noqa: F401  Imported once, for all the forks.

import bfcl.api.build
import bfcl.targets.walk

_CHANGES = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "shutil.copyfile"}


def attempt(config, store, below, fault, step):
    seen = 0

    def hook(event, arguments):
        nonlocal seen
        is_change = event in _CHANGES or (event == "open" and arguments[2] & os.O_WRONLY)
        if is_change and any(str(argument).startswith(below) for argument in arguments[:2]):
            seen += 1
            if seen == step and fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if seen == step and fault == "interrupt":
                raise KeyboardInterrupt
            if seen >= step and fault == "full" and event not in ("os.remove", "os.rmdir"):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(arguments[0]))

    sys.addaudithook(hook)
    try:
        bfcl.build(config, store=store, jobs=1)
    except (KeyboardInterrupt, bfcl.Error):
        return 1
    return 0 if seen < step else 1


if __name__ == "__main__":
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            status = 2
            try:
                status = attempt(*json.loads(line))
            except BaseException:
                sys.excepthook(*sys.exc_info())
            os._exit(status)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        print({0: "finished", 1: "stopped", -signal.SIGKILL: "stopped"}.get(code, "crashed"), flush=True)
