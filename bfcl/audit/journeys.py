"""One task's way through the stages."""

import json
from collections.abc import Callable
from typing import Any, Literal

from msgspec import Struct

from bfcl.audit import fixtures
from bfcl.audit.archive import Archive
from bfcl.audit.catalog import VARIANTS
from bfcl.audit.origins import Action
from bfcl.audit.releases import Publication
from bfcl.audit.stages import STAGES, Drop, drop_of, rows_of_tasks
from rules.canonical import Json
from store.lineage import Link, links
from store.objects import Damaged
from store.provenance import Hit

_READERS: dict[str, Callable[[Any], Any]] = {  # Of the columns that hold JSON text.
    "slots": json.loads,
    "guard_violations": json.loads,
    "fixture_refs": lambda refs: [fixtures.label(json.loads(ref)) for ref in refs],
}


class Passage(Struct, frozen=True):
    stage: str
    verdict: Literal["passed", "dropped"]
    facts: Json
    actions: list[Action]  # Those of the task's shard.


class Journey(Struct, frozen=True, tag="task", tag_field="kind"):
    """`evidence` is what a failed replay left: its results, or where two replays diverged."""

    task_id: str
    run_id: str
    is_published: bool
    stages: list[Passage]
    drop: Drop | None
    evidence: Json | None
    other_runs: list[str]


def whereabouts(archive: Archive, hit: Hit) -> float:
    """About where a task is in its run's tables, as a share of them."""
    # A task that was dropped has no place, but others of its shard may.
    places = archive.index.members(hit) or archive.members(hit.run, hit.label, "shard")
    return float(places[0] / archive.size(hit.run)) if places else 0.0


def journey(archive: Archive, hits: list[Hit]) -> Journey:
    hit, task_id = hits[0], hits[0].name
    publication = Publication(archive.store.objects, hit.run)
    rows = rows_of_tasks(publication, [task_id], whereabouts(archive, hit))[task_id]
    drop = drop_of(publication, task_id, rows)
    subjects = hit.label, hit.label.removesuffix(VARIANTS), rows["expand"]["template_id"]
    steps = [step for step in links(hit.run, archive.store.objects) if step.subject in subjects]
    facts = {stage.name: _facts(rows[stage.name], stage.facts) for stage in STAGES if stage.name in rows}
    passages = []
    for stage in (*facts, "final_output"):
        actions = [Action.of(step) for step in steps if step.stage == stage]
        is_last = drop is not None and drop.stage == stage
        passages.append(Passage(stage, "dropped" if is_last else "passed", facts.get(stage, {}), actions))
        if is_last:
            break
    evidence = _evidence(publication, steps, task_id) if drop else None
    others = [each.run.id for each in hits[1:]]
    return Journey(task_id, hit.run.id, bool(hit.size), passages, drop, evidence, others)


def _facts(row: Json, columns: tuple[str, ...]) -> Json:
    facts = {name: _READERS[name](row[name]) if name in _READERS else row[name] for name in columns}
    return {name: value for name, value in facts.items() if value not in (None, [])}


def _evidence(publication: Publication, steps: list[Link], task_id: str) -> Any:
    kept = (publication.objects.get(step.record.evidence) for step in reversed(steps) if step.record.evidence)
    try:
        return next((each[task_id] for each in kept if task_id in each), None)
    except Damaged:  # A build that was served by a remote fetched only the files that it shows.
        return {"unavailable": f"`bfcl cache pull {publication.id}` fetches the evidence."}
