"""What exports add to a cold build, and their memory as the benchmark grows.

The time of an export is that of the whole command that turns it on in a built project. That counts a
start-up and a walk of the graph, which a cold build pays only once, so it errs on the high side.
"""

import os
import tempfile
import time
from pathlib import Path

from tests.support.project import Project

SPECIFIED = "bfcl_json", "nemo_evaluator_bundle"
CATEGORIES = 6


def run(project, *words):
    """Seconds on the clock, and the most resident megabytes of any one process. Linux only."""
    began = time.perf_counter()
    with project.start(*words) as process:
        errors = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, errors
    return time.perf_counter() - began, usage.ru_maxrss / 1000


def build(project, tasks, *exports):
    flags = [f"exports.{name}=true" for name in exports]
    return run(project, "build", f"task_generation.tasks_per_category={tasks // CATEGORIES}", *flags)


def measure(project, tasks, others):
    cold, _ = build(project, tasks)
    added, memory = build(project, tasks, *SPECIFIED)
    size = sum(path.stat().st_size for path in (project.out / "exports").rglob("*.*")) / 1e6
    target = " (target 15%)" if tasks == 12_000 else ""
    print(f"{tasks:,} tasks: a cold build takes {cold:.1f} s")
    print(f"  both specified formats, read back  {added:5.1f} s  {added / cold:.1%} of that{target}")
    print(f"    {size:.0f} MB written, with {memory:.0f} MB of memory (target: flat)")
    print(
        "  bfcl verify of them                {:5.1f} s  {:.0f} MB".format(
            *run(project, "verify", project.out)
        )
    )
    for name in others:
        print("  {:34} {:5.1f} s  {:.0f} MB".format(name, *build(project, tasks, name)), flush=True)


if __name__ == "__main__":
    for tasks, others in ((4_200, ()), (12_000, ("huggingface", "bfcl_eval"))):
        with tempfile.TemporaryDirectory() as folder:
            measure(Project.of(Path(folder), "parcels"), tasks, others)
