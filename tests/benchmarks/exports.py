"""What exports add to a cold build, and their memory as the benchmark grows.

Two cold builds differ by more than exports cost. So an export is timed by turning it on in a built project,
less the time of a build that walks the same graph and finds nothing to do.
"""

import os
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tests.support.project import Project

CATEGORIES = 6


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # Resident in the largest process. Linux only.


def run(project, *words):
    began = time.perf_counter()
    with project.start(*words) as process:
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, errors
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000)


def measure(project, tasks, others=()):
    build = "build", f"task_generation.tasks_per_category={tasks // CATEGORIES}"
    cold, walk = run(project, *build), run(project, *build, "exports.bfcl_json=false")

    def turn_on(*names, target=""):
        cost = run(project, *build, *(f"exports.{name}=true" for name in names))
        added = cost.seconds - walk.seconds
        size = sum(path.stat().st_size for path in (project.out / "exports").rglob("*.*")) / 1e6
        print(f"  {' and '.join(names)}, read back")
        print(f"    {added:.1f} s, {added / cold.seconds:.1%} of the cold build{target}")
        print(f"    {cost.cpu_seconds - walk.cpu_seconds:.1f} s of CPU")
        print(f"    {size:.0f} MB written in {cost.megabytes:.0f} MB of memory (target: flat)", flush=True)

    print(f"{tasks:,} tasks: a cold build takes {cold.seconds:.1f} s, {cold.cpu_seconds:.1f} s of CPU")
    turn_on("bfcl_json", "nemo_evaluator_bundle", target=" (target 15% at 12,000)")
    verify = run(project, "verify", project.out)
    print(f"    bfcl verify: {verify.seconds:.1f} s in {verify.megabytes:.0f} MB")
    for name in others:
        turn_on(name)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure(Project.of(Path(folder, "small"), "parcels"), 4_200)
        measure(Project.of(Path(folder, "large"), "parcels"), 12_000, ("huggingface", "bfcl_eval"))
