"""Starting the server."""

import _thread
import copy
import gc
import os
import socket
from typing import Any

from .copies import deepcopy
from .episode import serve_session
from .forker import Forker
from .lines import encoded, send
from .pack import Pack
from .watch import Watch


def _traces() -> object:
    """What a fork would share or lose: threads, open files, and files in the working directory."""
    return _thread._count(), len(os.listdir("/dev/fd")), os.listdir()


def main(setup: dict[str, Any]) -> None:
    control = socket.socket(fileno=setup["control"])
    control.set_inheritable(False)
    for name in ("PYTHONHASHSEED", "PYTHONPATH"):
        os.environ.pop(name, None)
    vars(copy)["deepcopy"] = deepcopy
    watch = Watch(setup["sandbox"], control.fileno())
    if setup["watched"]:
        watch.install()
    before = _traces()
    pack = None if setup["import_late"] else Pack(setup, watch)
    send(control.fileno(), b"=", encoded(_traces() == before))

    def begin(channel: int, folder: int) -> None:
        os.set_inheritable(channel, False)
        os.chdir(f"{setup['sandbox']}/work/{folder}")
        watch.channel = channel
        serve_session(channel, pack or Pack(setup, watch))

    gc.freeze()  # Or each child's collector would write to, and so copy, every page.
    Forker(control, begin, learns=pack is not None).serve()
