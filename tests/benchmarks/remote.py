"""A second machine's build of 12,000 tasks from a remote, against a cold one.

python -m tests.benchmarks.remote [TASKS_PER_CATEGORY]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.build import WORDING, timed
from tests.support.project import BFCL, Project
from tests.support.remotes import scripted_web

DELAY_S = 0.03


def report(what, seconds, remark=""):
    print(f"  {what:<42} {seconds:6.2f} s   {remark}", flush=True)


def measure(folder, per_category):
    size = {"task_generation.tasks_per_category": per_category}
    build = [*BFCL, "build", *(f"{key}={value}" for key, value in size.items())]
    first, shared = Project.of(folder / "first", "parcels"), folder / "shared"

    def checkout():
        return first.copy(Path(tempfile.mkdtemp(dir=folder)), warm=False)

    def fetched(remote):
        """The best of three fresh checkouts, and the last of them."""
        projects = [checkout() for _ in range(3)]
        seconds = min(timed(project, [*build, "--remote", remote]) for project in projects)
        assert projects[-1].payloads() == first.payloads()
        return seconds, projects[-1]

    cold = timed(first, build)
    print(f"parcels, {first.json()['stage_counts']['expanded']:,} tasks")
    report("cold build", cold)
    report("push to a folder", timed(first, [*BFCL, "cache", "push", "--remote", shared]))
    seconds, _ = fetched(shared)
    report("second machine, from the folder", seconds, f"{seconds / cold:.1%} of cold (target 5%)")
    project, began = checkout(), time.perf_counter()
    project.build(overrides=size, remote=shared)
    report("  through the Python API", time.perf_counter() - began)

    print(f"over HTTP, with {1000 * DELAY_S:.0f} ms added to each request")
    with scripted_web(folder) as web:
        web.delay_s, url = DELAY_S, f"{web.url}/served"

        def step(what, project, *command):
            web.requests.clear()
            report(what, timed(project, [*command, "--remote", url]), f"{len(web.requests):,} requests")

        step("push", first, *BFCL, "cache", "push")
        step("push again", first, *BFCL, "cache", "push")
        web.requests.clear()
        seconds, second = fetched(url)
        report("second machine", seconds, f"{len(web.requests) // 3} requests (target: a few seconds)")
        step("  its no-op build", second, *build)
        second.edit(*WORDING)
        began = time.perf_counter()
        edited = json.loads(second.run(*build[len(BFCL) :], "--remote", url, "--json").stdout)
        report("  its wording edit", time.perf_counter() - began, f"{edited['oracle_episodes']} episodes")
        step(
            "pull of the whole run, to an empty store",
            checkout(),
            *BFCL,
            "cache",
            "pull",
            first.json()["run_id"],
        )
    first.edit(*WORDING)
    report("the same wording edit on the first machine", timed(first, build))


if __name__ == "__main__":
    subprocess.run([sys.executable, "-m", "compileall", "-q", "bfcl", "rules", "store"], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 2000)
