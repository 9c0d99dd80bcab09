"""A Dask scheduler and workers on loopback, started as a user would start them."""

import os
import subprocess
import sys
from contextlib import ExitStack

from store.processes import Tethered
from tests.support.processes import eventually
from tests.support.remotes import free_ports, listens

_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster(ExitStack):
    """Each worker has a folder and a store of its own."""

    def __init__(self, root):
        super().__init__()
        (port,) = free_ports(1)
        self.root, self.address, self.workers = root, f"tcp://127.0.0.1:{port}", {}
        self.scheduler = self._start("scheduler", ["scheduler", "--port", str(port)], {})
        eventually(lambda: listens(port))

    def add_worker(self, name, **environment):
        words = ["worker", self.address, "--nthreads", "1", "--no-nanny", "--name", name]
        self.workers[name] = self._start(name, words, environment)

    def wait_for_workers(self):
        logs = [self.root / name / "log" for name in self.workers]
        eventually(lambda: all("Registered to" in log.read_text() for log in logs))

    def _start(self, name, words, environment):
        (folder := self.root / name).mkdir()
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("BFCL_")}
        own = {"BFCL_STORE": str(folder / "store"), "DASK_TEMPORARY_DIRECTORY": str(folder)}
        with (folder / "log").open("wb") as log:
            child = Tethered(
                [sys.executable, "-m", "dask", *words, *_LOOPBACK],
                cwd=folder,
                env=inherited | own | environment,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        self.callback(child.kill)
        return child
