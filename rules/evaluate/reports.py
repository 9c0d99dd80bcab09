"""The JSON files of an evaluation."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Literal

import msgspec
from msgspec import Struct

from rules.canonical import Json, json_file, value_hash
from rules.evaluate.config import EvalConfig
from rules.evaluate.consistency import deviations
from rules.evaluate.contamination import Plan, exposure_summary
from rules.evaluate.episodes import STOPS
from rules.evaluate.generalization import generalization
from rules.evaluate.source import Source, source_summary
from rules.evaluate.summary import Aggregate, Comparison, Summary
from rules.evaluate.tasks import Task
from rules.statuses import CONTAMINATION
from store.errors import Error
from store.objects import File

_VERSION = "1.5"


class Stamp(Struct, frozen=True):
    """What tells one evaluation from another."""

    eval_run_id: str
    created_at: str


class Report(Struct, frozen=True, kw_only=True):
    """What `eval_report.json` says beyond the identities that it shares with the manifest."""

    status: Literal["complete", "incomplete"]
    trials: int
    selection: Json
    contamination_violations: int
    non_publication_reasons: list[str]
    candidates: list[Aggregate]
    comparisons: list[Comparison]


@dataclass(frozen=True)
class Reporter:
    """The content of each file that follows the contamination gate."""

    config: EvalConfig
    stamp: Stamp
    source: Source
    plan: Plan

    @cached_property
    def reasons(self) -> list[str]:
        """Why the score may not be published."""
        settings, reasons = self.config.settings, []
        for key in deviations(settings):
            block, name, *_ = key.split(".")
            if block == "candidates":
                reasons.append(f"candidates.unpinned:{settings.candidates[int(name)].alias}")
            else:
                reasons.append(key)
        return reasons + [reason for clearance in self.plan.clearances for reason in clearance.reasons()]

    def contamination(self) -> bytes:
        fields = {
            "status": "passed",
            "decided_at": self.stamp.created_at,
            "plan_identity": self.plan.identity,
            "scoring_policy_hash": self.config.scoring_policy_hash,
            "source_run_id": self.source.manifest["run_id"],
            "source_verification_identity": self.source.identity,
            "source_task_ids_hash": value_hash(self.source.task_ids),
            "policy": self.config.payload["contamination"],
            "exposures": [exposure_summary(each) for each in self.source.exposures],
            "candidates": [clearance.summary() for clearance in self.plan.clearances],
            "common": self.plan.comparison_set | {"task_ids": self.plan.common},
            "checks": ["candidates_compared_with_exposures", "comparison_set_not_empty"],
        }
        return _file(self.config, fields | _publication(self.reasons))

    def resolved_config(self) -> bytes:
        fields = {
            "config_status": "resolved",
            "publication_scope": self.config.settings.eval.scope,
            "candidate_aliases": [each.candidate.alias for each in self.plan.clearances],
            "semantic_payload": self.config.payload,
            "resolved_paths": _paths(self.config),
        }
        return _file(self.config, fields | _publication(self.reasons))

    def sum_up(self, summaries: list[Summary], *, is_complete: bool) -> Report:
        wanted = self.config.payload["eval"]
        flaws = {
            # Under `strict` a turn is gold's, so only the limit decides which tasks run out of them.
            "limits.max_turns": any("too_many_turns" in each.reasons for each in summaries),
            "run.incomplete": not is_complete,
        }
        return Report(
            status="complete" if is_complete else "incomplete",
            trials=wanted["trials"],
            selection={
                "limit": wanted["limit"],
                "where": wanted["where"],
                "published": len(self.source.entries),
            },
            contamination_violations=self.plan.violations,
            non_publication_reasons=self.reasons + [name for name, is_so in flaws.items() if is_so],
            candidates=[summary.aggregate() for summary in summaries],
            comparisons=[found for one, other in combinations(summaries, 2) if (found := one.compare(other))],
        )

    def report(self, report: Report, held_out: Json | None) -> bytes:
        fields: Json = msgspec.to_builtins(report) | self._shared(report)
        if held_out:
            pairs = zip(fields["candidates"], held_out["candidates"], strict=True)
            fields |= held_out | {"candidates": [seen | gap for seen, gap in pairs]}
        return _file(self.config, fields, _VERSION)

    def held_out(self, policy: Json, private: list[Task], seen: list[Summary], unseen: list[Summary]) -> Json:
        private_ids = [task.labels.task_id for task in private]
        return {
            "mode": "held_out_eval",
            "policy": policy,
            "selection_mode": "reserved_fixtures_and_reserved_templates",
            "private_slice": {"task_count": len(private_ids), "task_ids_hash": value_hash(private_ids)},
            "privacy": {"aggregates_only": True, "private_tasks_persisted": False, "caches": False},
            "verified_source": source_summary(self.source),
            "candidates": list(map(generalization, seen, unseen)),
        }

    def manifest(self, report: Report, files: dict[str, File], runtime: Json) -> bytes:
        fields = self._shared(report) | {
            "scoring_policy_hash": self.config.scoring_policy_hash,
            "runtime": runtime,
            "source": source_summary(self.source),
            "candidates": sorted(self.config.payload["candidates"], key=lambda each: each["alias"]),
            "candidate_aggregates": {each.alias: each.aggregate_hash for each in report.candidates},
            "artifacts": {
                name.partition(".")[0]: {"file": name, "content_hash": file.content_hash, "bytes": file.size}
                for name, file in files.items()
            },
        }
        fields = _headed(self.config, fields, _VERSION)
        return json_file(fields | {"manifest_hash": value_hash(fields)})

    def _shared(self, report: Report) -> Json:
        return msgspec.structs.asdict(self.stamp) | {
            "eval_scope": self.config.settings.eval.scope,
            "partial": self.config.settings.eval.is_partial,
            "source_run_id": self.source.manifest["run_id"],
            "error_taxonomy_hash": value_hash(STOPS),
            "plan_identity": self.plan.identity,
            "source_verification_identity": self.source.identity,
            "comparison_set": self.plan.comparison_set,
            "publication_allowed": not report.non_publication_reasons,
        }


def source_report(config: EvalConfig, stamp: Stamp, source: Source) -> bytes:
    is_executable = config.settings.eval.is_executable
    checks = [
        "manifest_unchanged",
        "artifact_hashes",
        "published_rows_are_raw_rows",
        "rows_decode",
        "model_roles",
    ]
    fields = {
        "status": "passed",
        "verified_at": stamp.created_at,
        "verification_identity": source.identity,
        "publication": source.manifest["publication"],
        "task_index": {"task_count": len(source.entries), "task_ids_hash": value_hash(source.task_ids)},
        "exposures": [exposure_summary(each) for each in source.exposures],
        "modes": config.settings.eval.modes,
        "claim_scope": config.settings.eval.scope,
        "checks": checks + (["gold_eligible", "pack_fingerprint"] if is_executable else []),
        "resolved_paths": _paths(config),
    }
    return _file(config, source_summary(source) | fields)


def failure_report(config: EvalConfig, diagnosed_at: str, source: Source | None, error: Error) -> bytes:
    is_gate = error.status == CONTAMINATION
    expected = (
        "candidates that saw none of their tasks" if is_gate else "the files and pack that were published"
    )
    problems = [
        {
            "code": each.code,
            "subject": each.where,
            "problem": each.cause,
            "expected": expected,
            "recovery": each.mend,
        }
        for each in error.problems
    ]
    fields = {
        "status": "failed",
        "diagnosed_at": diagnosed_at,
        "error": problems[0],
        "other_errors": problems[1:],
    }
    return _file(config, fields | {"source_run_id": source and source.manifest["run_id"]})


def _publication(reasons: list[str]) -> Json:
    return {"publication_allowed": not reasons, "non_publication_reasons": reasons}


def _paths(config: EvalConfig) -> Json:
    return {key: str(path) for key, path in config.paths.items()}


def _file(config: EvalConfig, fields: Json, version: str = "1.0") -> bytes:
    return json_file(_headed(config, fields, version))


def _headed(config: EvalConfig, fields: Json, version: str) -> Json:
    protocol = config.settings.scoring.protocol_name
    return fields | {"schema_version": version, "eval_config_hash": config.hash, "protocol": protocol}
