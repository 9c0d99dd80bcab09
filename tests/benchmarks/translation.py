"""`bfcl translate` against a loopback server: request rate, and time and memory as the rows grow.

Every figure is of the whole command, start-up and the source's verification included.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from tests.benchmarks.evaluation import built
from tests.support.chat_server import ChatServer
from tests.support.translators import PARAMS, Job, translating

IN_FLIGHT = 8
DELAY_S = 0.2


def measured(job, *words):
    """The command's result, and a line about its cost."""
    began = time.monotonic()
    process = job.project.start(*words, "--json", stderr=subprocess.DEVNULL)
    result = json.loads(process.stdout.read())
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, result
    seconds, cpu = time.monotonic() - began, usage.ru_utime + usage.ru_stime
    return result, f"{seconds:.1f} s, CPU {cpu:.1f} s, peak memory {usage.ru_maxrss / 1024:.0f} MB"


def measure(job):
    arrivals = []

    def slowly(_, text):
        arrivals.append(time.monotonic())
        time.sleep(DELAY_S)
        return text

    with ChatServer(translating(slowly)) as server:
        words = "translate", f"{PARAMS}.base_url={server.url}"
        result, cost = measured(job, *words)
        share = len(arrivals) / (arrivals[-1] - arrivals[0] + DELAY_S) / (IN_FLIGHT / DELAY_S)
        print(f"{result['rows']:,} rows, {result['units']:,} fields, {result['model_requests']:,} requests")
        print(f"  cold     {cost} (target: flat memory)")
        print(f"  rate     {share:.0%} of what {IN_FLIGHT} in flight at 200 ms allow (target 90%)")
        print(f"  no-op    {measured(job, *words)[1]}")
        print(f"  verify   {measured(job, 'verify', job.out)[1]}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[150, 12000], help="120000 takes minutes.")
    for rows in parser.parse_args().rows:
        with tempfile.TemporaryDirectory() as folder:
            measure(Job(built(Path(folder), rows)))
