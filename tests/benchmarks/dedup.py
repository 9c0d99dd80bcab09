"""The `dedup_balancing` stage on 120,000 rows of the parcels pack, embedded by a real model.

python -m tests.benchmarks.dedup [SCENARIO ...]

The tasks and their wording are real. Replay, which takes minutes, is taken to have passed.
"""

import json
import multiprocessing
import resource
import shutil
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from bfcl.api.workspace import Workspace, open_engine
from bfcl.targets import selection
from bfcl.targets.tasks import pipeline
from bfcl.targets.walk import begin
from rules.config.loading import load_config
from rules.generate.executable_replay import Replay
from rules.generate.expected_trace import Trace
from rules.quality.dedup_balancing import REPORT
from tests.support.project import Project

TASKS, BLOCK = "task_generation", "semantic_deduplication_config"
COMMON = {
    f"{TASKS}.tasks_per_category": 20_000,
    f"{TASKS}.target_published_tasks": 25_000,
    f"{TASKS}.difficulty_mix": {"easy": 0.25, "medium": 0.45, "hard": 0.3},
    f"{TASKS}.turn_mix": {"single_turn": 0.55, "multi_turn": 0.45},
    f"{TASKS}.tool_call_count_mix": {"1": 0.5, "2": 0.35, "3+": 0.15},
    f"{BLOCK}.enabled": True,
    f"{BLOCK}.model_identifier": "Xenova/all-MiniLM-L6-v2",
    f"{BLOCK}.eps": 0.03,
    f"{BLOCK}.remove_duplicates": False,
}
REUSE = {f"{BLOCK}.max_exact_surface_reuse": 80, f"{BLOCK}.min_exact_surface_ratio": 0.02}
# By name: whether the rows are reworded, and further settings.
SCENARIOS = {
    "templates": (False, {}),
    "reworded": (True, REUSE),
    "recorded": (True, REUSE),  # After `reworded`, whose embeddings it finds. Nothing else is cached.
}
OPENINGS = ["Hello.", "Good morning!", "Sorry to bother you.", "Quick one:", "Me again.", "This is urgent."]
OPENINGS += ["My boss asked me to write.", "Your website is down.", "I am on a train.", "Dear team,"]
CLOSINGS = ["Thanks.", "Cheers!", "No rush.", "Please be quick.", "Keep it short.", "Have a nice day."]
CLOSINGS += ["I am new to this.", "It is for a birthday.", "Last time went badly.", "Kind regards."]


def reworded(task, surface):
    """One of a hundred wordings of its template."""
    first, *rest = surface.turns
    content = f"{OPENINGS[task.seed % 10]} {first.content} {CLOSINGS[task.seed // 10 % 10]}"
    return replace(surface, turns=[replace(first, content=content), *rest])


def feed(build, is_reworded):
    tasks, objects = pipeline(build), build.objects
    tasks.traces = {shard: objects.put([Trace([])] * shard.size) for shard in tasks.shards}
    tasks.replays = {shard: objects.put([Replay()] * shard.size) for shard in tasks.shards}
    if is_reworded:
        tasks.surfaces = {
            shard: objects.put(list(map(reworded, objects.get(shard.tasks), objects.get(surfaces))))
            for shard, surfaces in tasks.surfaces.items()
        }
    selection.tallies(build)


def measure(project, name):
    is_reworded, settings = SCENARIOS[name]
    with open_engine(project.store) as engine:
        request = Workspace.open(load_config(project.config, COMMON | settings), engine).request(
            selection.STAGE
        )
        with engine.scheduler() as scheduler:
            build = begin(request, scheduler, engine.store.objects)
            feed(build, is_reworded)
            began, cpu = time.perf_counter(), time.process_time()
            selection.dedup_balancing(build)
            seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
            report = json.loads(build.objects.get(selection.balanced(build).files[REPORT].content))
    # In kilobytes, on Linux. The sum counts the largest worker as if both peaks had met.
    peak = sum(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    counts, texts = report["counts"], report["diversity"]["candidate_exact_surfaces"]["unique"]
    return (
        f"{name}: {counts['stage_ten_survivors']:,} rows with {texts:,} texts to {counts['selected']:,} in "
        f"{seconds:.1f} s (target 30 s; CPU of the main process {cpu:.1f} s), "
        f"{peak / 1e6:.2f} GB (target 2 GB); proven best: {all(report['solver'].values())}"
    )


def main():
    with tempfile.TemporaryDirectory() as folder:
        project = Project.of(Path(folder), "parcels")
        for name in sys.argv[1:] or SCENARIOS:
            shutil.rmtree(project.store / "actions", ignore_errors=True)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                print(fresh.submit(measure, project, name).result(), flush=True)


if __name__ == "__main__":
    main()
