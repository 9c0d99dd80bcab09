"""The `dedup_balancing` stage: which rows are published, in what order, and the account of why."""

import msgspec
from msgspec import Struct

from rules.canonical import json_file, sha256
from rules.quality.candidates import Candidates, Parts
from rules.quality.duplicates import Deduplication
from rules.quality.goals import Goals
from store.digests import Ref, encode
from store.errors import Problem
from store.objects import File
from store.rule import Rule, Work

TABLE = "balanced_tasks.parquet"
REPORT = "dedup_balancing_report.json"


class Balanced(Struct, frozen=True):
    files: dict[str, File]
    problems: list[Problem]  # The unmet targets, or the conflict.
    order: Ref[list[str]] | None = None  # The ids to publish. None if the hard limits conflict.


class Balance(Rule[Balanced], frozen=True):
    parts: Parts
    deduplication: Deduplication | None
    goals: Goals
    unmet_target_policy: str
    is_smoke_run: bool

    libraries = ("highspy", "pyarrow")

    def run(self, work: Work) -> Balanced:
        # Imported here, since a build that does not balance may lack HiGHS.
        from rules.quality.balancing import Conflict
        from rules.quality.balancing_report import describe_choice, describe_inputs
        from rules.quality.decisions import write_decisions
        from rules.quality.selection import Selection
        from rules.quality.unmet_targets import conflict_problem, unmet_problems, unmet_targets

        pool, objects = Candidates.read(work, self.parts), work.objects
        links = work.get(self.deduplication.links) if self.deduplication else []
        selection = Selection(pool, self.goals, self.deduplication, links)
        report = describe_inputs(selection, sha256(encode(self.parts)))
        if isinstance(outcome := selection.outcome, Conflict):
            report["conflict"] = msgspec.to_builtins(outcome)
            return Balanced(
                {REPORT: objects.put_file(json_file(report))}, [conflict_problem(selection, outcome)]
            )
        table, unmet = write_decisions(objects, selection), list(unmet_targets(selection))
        report |= describe_choice(selection, outcome, unmet) | {
            "release_policy": {
                "unmet_target_policy": self.unmet_target_policy,
                "unmet_target_action": self.unmet_target_policy if unmet else "none",
                "gold_eligible": not (unmet or self.is_smoke_run),
            },
            "artifacts": {TABLE: {"content_hash": table.content_hash, "row_count": table.rows}},
        }
        return Balanced(
            {TABLE: table, REPORT: objects.put_file(json_file(report))},
            list(unmet_problems(unmet)),
            work.put([pool.rows[index].task_id for index in selection.selected]),
        )
