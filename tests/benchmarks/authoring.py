"""The authoring loop: preview after a wording edit, lint, and stable sampling.

python -m tests.benchmarks.authoring
"""

import statistics
import tempfile
import time
from itertools import islice
from pathlib import Path

import bfcl
from rules.generate.pool import Axis
from rules.generate.stable import ranked
from tests.support.project import Project


def seconds(action, *arguments):
    began = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - began


def command(project, *words):
    done = project.run(*words)
    assert done.returncode == 0, done.stderr


def preview(project):
    def after_an_edit(action):
        def once():
            project.edit("task_templates.yaml", "Where is my", "Where is my own")
            action()

        return statistics.median(seconds(once) for _ in range(7))

    print(f"preview, empty store        {seconds(command, project, 'build', '--preview'):6.2f} s")
    figures = {
        "command": after_an_edit(lambda: command(project, "build", "--preview")),
        "API": after_an_edit(lambda: bfcl.preview(project.config, store=project.store)),
    }
    with project.start("build", "--preview", "--watch") as process:

        def answered():
            assert any(line.startswith("Watching") for line in process.stderr)

        answered()
        figures["--watch"] = after_an_edit(answered)
        process.terminate()
    for name, figure in figures.items():
        print(f"preview, wording, {name:<9} {figure:6.2f} s  (target: 1 s)")


def lint(project):
    for budget in (25, 1000):
        setting = f"task_generation.tasks_per_category={budget}"
        command(project, "build", setting)
        first, again = (seconds(command, project, "lint", setting) for _ in range(2))
        print(f"lint of {6 * budget:>5,} built tasks   {first:6.2f} s, and again {again:.2f} s")


def rows(keys):
    return Axis("id", keys, [str(key) for key in keys])


def draw(axes, budget, seed=0):
    return {(axes[0].values[first], *rest) for first, *rest in islice(ranked(axes, "t", seed), budget)}


def stable():
    others = [Axis(name, range(10**18)) for name in "abc"]
    for size, budget in ((1000, 1000), (1000, 100_000), (100_000, 1000), (100_000, 100_000)):
        took = seconds(draw, [rows(range(size)), *others], budget)
        print(f"stable, {size:>7,} rows by 10^54, {budget:>7,} tasks  {took:6.2f} s")
    for name, more in (("alone", []), ("beside other slots", others)):
        kept = [
            len(draw([rows(range(100)), *more], 50, seed) & draw([rows(range(101)), *more], 50, seed)) / 50
            for seed in range(500)
        ]
        summary = f"mean {statistics.mean(kept):.1%}, worst of 500 seeds {min(kept):.0%}"
        print(f"stable, 50 tasks kept after a 101st row, {name}: {summary}  (target: 90%)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        parcels = Project.of(Path(folder), "parcels")
        preview(parcels)
        lint(parcels)
    stable()
