"""Build speed, against a bare replay with one fork an episode.

python -m tests.benchmarks.build [CASE ...] [--keep DIR] [--baseline SCRIPT]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import yaml

from tests.benchmarks import bare_replay
from tests.support.project import BFCL, Project

IMPORTS = [sys.executable, "-c", "import click, yaml, msgspec, blake3"]
WORDING = ("task_templates.yaml", "and want to claim", "and wish to claim")


def timed(project, command):
    began = time.perf_counter()
    with project.start(command=command) as process:
        errors = process.communicate()[1]
    assert process.returncode == 0, errors
    return time.perf_counter() - began


def median(project, command):
    return statistics.median(timed(project, command) for _ in range(9))


def with_peak_memory(project, command):
    """Also the highest resident size of the command or any process below it, in bytes. Linux only."""
    peak, is_done = 0, threading.Event()

    def sample():
        nonlocal peak
        while not is_done.wait(0.5):
            family = [os.getpid()]
            for pid in family:
                try:
                    family += [
                        int(each)
                        for path in Path(f"/proc/{pid}/task").glob("*/children")
                        for each in path.read_text().split()
                    ]
                    status = Path(f"/proc/{pid}/status").read_text()
                    peak = max(
                        peak, 1024 * int(status.partition("VmHWM:")[2].split()[0]) * (pid != os.getpid())
                    )
                except (OSError, IndexError):
                    continue

    threading.Thread(target=sample).start()
    try:
        return timed(project, command), peak
    finally:
        is_done.set()


def disk(*folders):
    return sum(path.stat().st_blocks * 512 for folder in folders for path in folder.rglob("*"))


def seconds_of(baseline, project):
    command = [sys.executable, "-P", baseline, project.pack, project.out / "benchmark_raw.parquet"]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def measure(name, project, per_category, *, wording=WORDING, has_baseline=True):
    build = [*BFCL, "build", f"task_generation.tasks_per_category={per_category}"]
    cold, memory = with_peak_memory(project, build)
    tasks = project.json()["stage_counts"]["expanded"]
    size = disk(project.store, project.out)
    baseline = has_baseline and seconds_of(options.baseline, project)
    no_op, imports = median(project, build), median(project, IMPORTS)
    project.edit(*wording)
    edit = timed(project, build)

    def ratio(seconds, target):
        return f"{seconds / baseline:.3f} of the bare replay (target {target})" if baseline else ""

    print(f"{name}: {tasks:,} tasks" + (f", bare replay {baseline:.1f} s" if baseline else ""))
    print(f"  cold          {cold:7.2f} s   {1000 * cold / tasks:.2f} ms a task   {ratio(cold, 1.0)}")
    print(f"  wording edit  {edit:7.2f} s   {ratio(edit, 0.1)}")
    print(f"  no-op         {no_op:7.3f} s   {no_op / imports:.2f} of the imports (target 2.5)")
    print(f"  memory        {memory / 1e6:7.0f} MB in the largest process (target 1,000)")
    print(f"  disk          {size / tasks / 1e3:7.1f} kB a task (target 10)", flush=True)


def small(folder):
    def cold(*words):
        projects = [Project.of(Path(tempfile.mkdtemp(dir=folder)), "parcels") for _ in range(5)]
        return statistics.median(timed(project, [*BFCL, "build", *words]) for project in projects)

    print(f"150 tasks: cold {cold():.2f} s (target about 3), the gate {cold('prepare'):.2f} s (about 1.5)")
    measure("parcels", Project.of(folder / "command", "parcels"), 25, has_baseline=False)
    project = Project.of(folder, "parcels")
    for what in ("cold", "no-op", "wording edit"):
        if what == "wording edit":
            project.edit(*WORDING)
        began = time.perf_counter()
        project.build(jobs=None)
        print(f"  through the Python API, {what}: {time.perf_counter() - began:.3f} s", flush=True)


def large_fixtures(folder):
    project = Project.of(folder)
    fixtures = json.loads((project.pack / "fixtures.json").read_text())
    fixtures["books"] += [
        {
            "book_id": f"BK-{n}",
            "title": f"Collected Letters, volume {n}",
            "author": f"Editor {n % 97}",
            "on_shelf": n % 3 > 0,
        }
        for n in range(1000, 31000)
    ]
    (project.pack / "fixtures.json").write_text(json.dumps(fixtures))
    measure("3 MB of fixtures", project, 100, wording=("task_templates.yaml", "on the shelf?", "there?"))


def many_templates(folder):
    project = Project.of(folder, "parcels")
    path = project.pack / "task_templates.yaml"
    originals = json.loads(json.dumps(yaml.safe_load(path.read_text())))
    copies = [each | {"template_id": f"{each['template_id']}_{n}"} for n in range(26) for each in originals]
    path.write_text(
        yaml.dump(json.loads(json.dumps(originals + copies))[:500], width=200, allow_unicode=True)
    )
    measure("500 templates", project, 1000)


CASES = {
    "small": small,
    "12000": lambda folder: measure("parcels", Project.of(folder, "parcels"), 2000),
    "120000": lambda folder: measure("parcels", Project.of(folder, "parcels"), 20000, has_baseline=False),
    "fixtures": large_fixtures,
    "templates": many_templates,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["small", "12000"], help=", ".join(CASES))
    parser.add_argument("--keep", type=Path, help="Work in this directory, and leave it.")
    parser.add_argument(
        "--baseline",
        default=bare_replay.__file__,
        help="A script that prints seconds, given a pack and a table.",
    )
    options = parser.parse_args()
    subprocess.run([sys.executable, "-m", "compileall", "-q", "bfcl", "rules", "store"], check=True)
    for case in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            (folder := (options.keep or Path(scratch)) / case).mkdir(parents=True)
            CASES[case](folder)
