"""Which raw rows may be published, and a count of what became of every task."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct, field

from rules.canonical import Json
from rules.generate.executable_replay import Replay
from rules.generate.expected_trace import Trace
from rules.generate.render import Surface
from rules.generate.schema_validation import MISMATCH, NOT_DERIVED
from rules.generate.tasks import Task
from rules.pack.held_out import HeldOut
from rules.publish.rows import Replayed
from rules.quality.surface_quality import Assessment
from store.digests import Ref
from store.rule import Rule, Work

RESERVED_ARGUMENT = "reserved_id_in_arguments"


class Tally(Struct):
    counts: dict[str, int] = field(default_factory=Counter)
    drops: dict[str, int] = field(default_factory=Counter)  # By the first reason that each task met.
    trace_drops: dict[str, int] = field(default_factory=Counter)
    violations: dict[str, int] = field(default_factory=Counter)  # By template.
    withheld: list[str] = []  # Raw rows that are not to be published.
    hits: list[Json] = []  # Raw rows with a reserved template or fixture row.
    reserved_arguments: list[Json] = []

    @classmethod
    def total(cls, tallies: Iterable["Tally"]) -> "Tally":
        total = cls()
        for tally in tallies:
            for name in cls.__struct_fields__:
                whole, part = getattr(total, name), getattr(tally, name)
                if isinstance(whole, Counter):
                    whole.update(part)
                else:
                    whole.extend(part)
        return total


class Screen(Rule[Ref[Tally]], frozen=True):
    shard: Replayed
    assessments: Ref[list[Assessment | None]] | None
    held_out: Ref[HeldOut] | None

    is_cheap = True

    def run(self, work: Work) -> Ref[Tally]:
        tally, template_id = Tally(), work.get(self.shard.traits).template_id
        assessments = work.get(self.assessments) if self.assessments else None
        scan = _Scan(work.get(self.held_out), template_id, tally) if self.held_out else None
        for index, (task, surface, trace, replay) in enumerate(self.shard.read(work)):
            _count(tally, template_id, task, surface, trace, replay)
            reason = replay.reason
            if reason is None:
                is_clear = scan is None or scan.clears(task, trace, replay)
                reason = _wording_fault(surface, assessments[index] if assessments else None)
                reason = reason or (None if is_clear else RESERVED_ARGUMENT)
                if reason:
                    tally.withheld.append(task.task_id)
            if reason:
                tally.drops[reason] += 1
        return work.put(tally)


def _count(
    tally: Tally, template_id: str, task: Task, surface: Surface, trace: Trace, replay: Replay
) -> None:
    passed = {
        "expanded": True,
        "canonical_expanded": task.variant_index == 0,
        "surface_passed": not surface.violations,
        "trace_derived": trace.drop_reason is None,
        "trace_dropped": trace.drop_reason is not None,
        "schema_passed": replay.reason not in (NOT_DERIVED, MISMATCH),
        "replay_passed": replay.reason is None,
    }
    for name, holds in passed.items():
        tally.counts[name] += holds
    if surface.violations:
        tally.violations[template_id] += 1
    if trace.drop_reason:
        tally.trace_drops[trace.drop_reason] += 1


def _wording_fault(surface: Surface, assessment: Assessment | None) -> str | None:
    if assessment:
        return None if assessment.is_kept else assessment.drop_reasons[0]
    return surface.violations[0].guard if surface.violations else None


class _Scan:
    """Expansion avoids reserved rows. This looks again, and also in literals and results."""

    def __init__(self, held_out: HeldOut, template_id: str, tally: Tally) -> None:
        self._template_id = template_id if template_id in held_out.declared.templates else None
        self._refs = set(held_out.fixture_refs)
        self._ids = set(held_out.text_ids)
        self._tally = tally

    def clears(self, task: Task, trace: Trace, replay: Replay) -> bool:
        if (refs := sorted(self._refs.intersection(task.fixture_refs))) or self._template_id:
            self._tally.hits.append(
                {
                    "task_id": task.task_id,
                    "matched_template_id": self._template_id,
                    "matched_fixture_refs": refs,
                }
            )
        in_results = self._ids.intersection(_strings([json.loads(result) for result in replay.results]))
        self._tally.counts["reserved_ids_in_results"] += len(in_results)
        if ids := sorted(self._ids.intersection(_strings([call.arguments for call in trace.calls]))):
            self._tally.reserved_arguments.append({"task_id": task.task_id, "matched_ids": ids})
        return not ids


def _strings(value: Any) -> Iterator[str]:
    unseen = [value]
    while unseen:
        value = unseen.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            unseen += value.values() if isinstance(value, dict) else value
