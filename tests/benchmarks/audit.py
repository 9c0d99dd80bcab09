"""Audit questions on a store with many large runs of the parcels pack.

python -m tests.benchmarks.audit [--tasks 120000] [--runs 50] [--replayed 3600] [--keep DIR]

Replay is slow and is not what is timed here, so `--replayed` tasks are built, and each run's tables and
trace are then repeated under fresh ids until it has `--tasks`. Make the two equal to repeat nothing.
"""

import argparse
import json
import math
import statistics
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace

import bfcl
from rules.tables import write_table
from store.digests import digest_of
from store.local import open_store
from tests.benchmarks.build import WORDING, timed
from tests.support.project import BFCL, Project

CATEGORIES = 6


def build_three(project, replayed):
    """As it comes; with a template reworded; and with another tariff and budget, so rows change and shift."""
    budget = {"task_generation.tasks_per_category": replayed // CATEGORIES}
    yield project.build(overrides=budget, jobs=None).run_id
    project.edit(*WORDING)
    yield project.build(overrides=budget, jobs=None).run_id
    project.edit("tariff.py", "= 250", "= 260")
    yield project.build(overrides={key: value - 1 for key, value in budget.items()}, jobs=None).run_id


def repeated(objects, file, times):
    table = pq.read_table(objects.path(file.content))

    def copy(number):
        columns = {name: table[name] for name in table.column_names}
        for name in {"task_id", "base_task_id"} & columns.keys():
            columns[name] = pc.utf8_replace_slice(table[name], -3, 1 << 20, f"{number:03x}")
        return pa.table(columns, schema=table.schema)

    return write_table(objects, table.schema, map(copy, range(times)))


def renamed(step, mark):
    """Another action, of another shard."""
    key, outputs = (digest_of(f"{each}{mark}".encode()) for each in (step.record.key, step.record.outputs))
    return replace(step, subject=step.subject + mark, record=replace(step.record, key=key, outputs=[outputs]))


def enlarge(store, run, times):
    objects = store.objects
    files, trace = objects.get(run.files).files, objects.get(run.trace)
    tables = {file for name, file in files.items() if name.endswith(".parquet") and file.rows}
    larger = {file: repeated(objects, file, times) for file in tables}
    files = {name: larger.get(file, file) for name, file in files.items()}
    shards = [step for step in trace if "#" in step.subject and step.stage != "prepare"]
    trace += [renamed(step, f".{number}") for number in range(1, times) for step in shards]
    store.runs.put(replace(run, files=objects.put_tree(files), trace=objects.put(trace)))


def add_older_twin(store, run, number):
    """The same tasks under another id and trace, as an edit of wording leaves them."""
    objects, run_id = store.objects, f"twin-{number:032x}"
    files, trace = objects.get(run.files).files, objects.get(run.trace)
    manifest = json.loads(objects.get(files["run_manifest.json"].content)) | {"run_id": run_id}
    files["run_manifest.json"] = objects.put_file(json.dumps(manifest).encode())
    trace = objects.put([*trace, renamed(trace[-1], run_id)])
    store.runs.put(replace(run, id=run_id, created_at="2000", files=objects.put_tree(files), trace=trace))


def prepare(folder, options):
    project = Project.of(folder, "parcels")
    built = list(build_three(project, options.replayed))
    with open_store(project.store) as store:
        for run_id in built if options.replayed < options.tasks else ():
            enlarge(store, store.runs.get(run_id), math.ceil(options.tasks / options.replayed))
        for number in range(options.runs - len(built)):
            add_older_twin(store, store.runs.get(built[number % len(built)]), number)
    began = time.perf_counter()
    bfcl.uses("claim_damage", store=project.store)
    print(f"indexing {options.runs} runs: {time.perf_counter() - began:.1f} s")


def measure(project):
    shifted, reworded, first = (each.run_id for each in bfcl.log(store=project.store)[:3])
    tasks = bfcl.uses(shifted, store=project.store).tasks
    task_id = tasks[len(tasks) * 2 // 3]
    with open_store(project.store) as store:
        table = store.objects.get(store.runs.get(shifted).files).files["benchmark.parquet"].sha256[:12]
    size = sum(path.stat().st_size for path in (project.store / "index").iterdir())
    print(f"{len(tasks):,} tasks in the newest run; the index takes {size / 1e6:.0f} MB")
    for title, question, arguments, target in (
        ("why a task", bfcl.why, [task_id], 0.5),
        ("why a file", bfcl.why, [table], 0.5),
        ("uses a template", bfcl.uses, ["claim_damage"], 0.5),
        ("uses a fixture row", bfcl.uses, ["depots/DP-05"], 0.5),
        ("uses a pack file", bfcl.uses, [project.pack / "tariff.py"], 0.5),
        ("show a task", bfcl.show, [task_id], 0.5),
        ("diff, one template reworded", bfcl.diff, [first, reworded], 3),
        ("diff, rows changed and shifted", bfcl.diff, [first, shifted], 3),
        ("report", bfcl.report, [shifted, project.root / "report.html"], None),
    ):
        words = [arguments[0], "--out", arguments[1]] if question is bfcl.report else arguments
        command = [*BFCL, question.__name__, *words]
        seconds = statistics.median(timed(project, command) for _ in range(5 if target == 0.5 else 1))
        began = time.perf_counter()
        question(*arguments, store=project.store)
        goal = f"   (target {target} s)" if target else ""
        print(
            f"  {title:<31} {seconds:5.2f} s   {time.perf_counter() - began:5.2f} s from Python{goal}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=120_000)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--replayed", type=int, default=3600)
    parser.add_argument("--keep", type=Path, help="Build here, or measure what an earlier call built here.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        if not (folder / "project").exists():
            prepare(folder, options)
        measure(Project(folder / "project", folder / "store"))


if __name__ == "__main__":
    main()
