"""Looking for processes that a command left behind."""

import subprocess
import time


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def mentioning(path):
    """The live processes whose command line names this path. Workers and servers name their store."""
    listing = subprocess.run(
        ["ps", "-A", "-ww", "-o", "pid=,args="], capture_output=True, text=True, check=True
    ).stdout
    return {int(line.split()[0]): line for line in listing.splitlines() if str(path) in line}
