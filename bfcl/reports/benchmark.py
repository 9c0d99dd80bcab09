"""The page of a publication or a translation."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bfcl.audit import conversations, stages, tables
from bfcl.audit.conversations import Conversation
from bfcl.audit.releases import Publication, Release, pack_name
from bfcl.audit.stages import Drop
from bfcl.reports.pages import Page, spread
from bfcl.targets.table import TARGETS
from rules.canonical import Json
from rules.publish.names import artifact_key, stage_file

_MIXES = {
    "category": "Category",
    "turn_policy": "Turn policy",
    "difficulty": "Difficulty",
    "num_tool_calls": "Gold calls",
}
_STEPS = {
    "expected_trace": "Gold calls derived",
    "schema_validation": "Valid under the schemas",
    "executable_replay": "Replayed twice",
    "surface_quality": "Wording checked",
    "dedup_balancing": "Selected",
    "final_output": "Published",
}
_NO_TASKS = {"prepare": "oracle_validation_report.json", "reference_profile": "reference_profile.json"}
_MOST_DROPPED = 0.25  # Of the sample, unless the published tasks leave more room.


@dataclass(frozen=True)
class Node:
    """A stage in the build graph."""

    stage: str
    reads: list[int]  # The places of earlier nodes.
    file: str
    content_hash: str


@dataclass(frozen=True)
class Reason:
    example: Drop
    task_id: str
    count: int
    templates: list[str]


def benchmark_page(release: Release, sample: int) -> Page:
    labels = tables.read(release, release.table, "task_id", "template_id", *_MIXES).to_pydict()
    published = list(zip(labels["template_id"], labels["task_id"], strict=True))
    drops = stages.drops(release) if isinstance(release, Publication) else {}
    room = max(int(sample * _MOST_DROPPED), sample - len(published))
    dropped = spread(((drop.reason, task_id) for task_id, drop in drops.items()), room)
    chosen = spread(published, sample - len(dropped))
    rows = tables.rows_of(release, release.table, chosen)
    tasks = [conversations.of_row(rows[task_id], release.id) for task_id in chosen]
    content = {
        "release": release,
        "published": len(published),
        "template_count": len(set(labels["template_id"])),
        "mixes": {title: _mix(labels[name]) for name, title in _MIXES.items()},
        "tasks": tasks,
    }
    if not isinstance(release, Publication):
        return Page("translation.html", len(tasks), len(published), content)
    tasks += _dropped(release, {task_id: drops[task_id] for task_id in dropped})
    content |= {
        "funnel": _funnel(release, len(published) + len(drops), drops),
        "reasons": _reasons(drops, release.manifest.pack.pack_id),
        "graph": _graph(release),
        "pack_files": {pack_name(name): value for name, value in release.manifest.pack.files.items()},
    }
    return Page("publication.html", len(tasks), len(published) + len(drops), content)


def _mix(labels: list[Any]) -> list[tuple[Any, int]]:
    """Numbers in their order, and names by how common they are."""
    counts = Counter(labels).most_common()
    return sorted(counts) if all(isinstance(label, int) for label, _ in counts) else counts


def _dropped(publication: Publication, drops: dict[str, Drop]) -> Iterator[Conversation]:
    for task_id, rows in stages.rows_of_tasks(publication, drops).items():
        yield conversations.of_dropped(task_id, publication.id, rows, drops[task_id])


def _funnel(publication: Publication, left: int, drops: dict[str, Drop]) -> list[tuple[str, int, int]]:
    """Each step, the tasks that are left after it, and those that it dropped."""
    lost, steps = Counter(drop.stage for drop in drops.values()), [("Generated", left, 0)]
    for stage, title in _STEPS.items():
        if publication.has(TARGETS[stage].task_table or ""):
            left -= lost[stage]
            steps.append((title, left, lost[stage]))
    return steps


def _reasons(drops: dict[str, Drop], pack_id: str) -> list[Reason]:
    by_reason: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for task_id, drop in drops.items():
        by_reason[drop.stage, drop.reason].append(task_id)
    reasons = []
    for ids in by_reason.values():
        # A task's id is PACK__TEMPLATE__HASH.
        templates = {each.rpartition("__")[0].removeprefix(f"{pack_id}__") for each in ids}
        reasons.append(Reason(drops[ids[0]], ids[0], len(ids), sorted(templates)))
    return sorted(reasons, key=lambda reason: -reason.count)


def _graph(publication: Publication) -> list[Node]:
    files = {stage: target.task_table or stage_file(_NO_TASKS[stage]) for stage, target in TARGETS.items()}
    ran = [stage for stage, name in files.items() if publication.has(name)]
    nodes = []
    for stage in ran:
        listed: Json = publication.manifest.artifacts[artifact_key(files[stage]) or ""]
        reads = [ran.index(source) for source in TARGETS[stage].reads if source in ran]
        nodes.append(Node(stage, reads, files[stage], listed["content_hash"]))
    return nodes
