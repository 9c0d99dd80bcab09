"""Starting the server."""

import copy
import gc
import os
import socket
from typing import Any

from . import clock
from .copies import deepcopy
from .episode import serve_session
from .forker import Forker
from .lines import encoded, send
from .pack import Pack
from .traces import Traces
from .watch import Watch


def main(setup: dict[str, Any]) -> None:
    control = socket.socket(fileno=setup["control"])
    control.set_inheritable(False)
    for name in ("PYTHONHASHSEED", "PYTHONPATH"):
        os.environ.pop(name, None)
    vars(copy)["deepcopy"] = deepcopy
    if setup["witness"]:
        clock.set_ahead()
    watch = Watch(setup["sandbox"], control.fileno())
    if setup["watched"]:
        watch.install()
    with Traces(setup["sandbox"]) as traces:
        pack = None if setup["import_late"] else Pack(setup, watch)
    send(control.fileno(), b"=", encoded(not traces.are_left))

    def begin(channel: int, folder: int) -> None:
        os.set_inheritable(channel, False)
        os.chdir(f"{setup['sandbox']}/work/{folder}")
        watch.channel = channel
        serve_session(channel, pack or Pack(setup, watch))

    gc.freeze()  # Or each child's collector would write to, and so copy, every page.
    Forker(control, begin, learns=pack is not None).serve()
