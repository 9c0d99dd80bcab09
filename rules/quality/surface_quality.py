"""The `surface_quality` stage: six checks on the wording of each task that survived replay."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache

import msgspec
from msgspec import Struct

from rules.canonical import Json, canonical, json_file
from rules.generate.executable_replay import Replay
from rules.generate.guards import Violation
from rules.generate.render import Surface
from rules.generate.tasks import Task
from rules.tables import Part, Staged
from store.digests import Ref
from store.objects import File
from store.rule import Rule, Work

CONTRACT_VERSION = "1.1"
PYTHON_CHECKS = ("surface_shape", "semantic_preservation", "leakage")
JUDGED_CHECKS = ("language_locale", "fluency_naturalness", "clarity_coherence")


class Result(Struct, frozen=True):
    check: str
    status: str
    source: str
    reason_code: str | None = None
    evidence: str | None = None


class Assessment(Struct, frozen=True, omit_defaults=True):
    surface_source: str = "template"
    # The results other than a python check's pass and a judged one's absence.
    findings: tuple[Result, ...] = ()
    judge_drops: bool = False

    @property
    def results(self) -> list[Result]:
        usual = [Result(check, "passed", "python") for check in PYTHON_CHECKS]
        usual += [Result(check, "not_run", "surface_judge") for check in JUDGED_CHECKS]
        return list({result.check: result for result in (*usual, *self.findings)}.values())

    @property
    def drop_reasons(self) -> list[str]:
        return self._failures("python") + (self._failures("surface_judge") if self.judge_drops else [])

    @property
    def advisory_failures(self) -> list[str]:
        return [] if self.judge_drops else self._failures("surface_judge")

    @property
    def drop_source(self) -> str | None:
        return "python" if self._failures("python") else "surface_judge" if self.drop_reasons else None

    @property
    def judge_error(self) -> str | None:
        return next((each.reason_code for each in self.findings if each.status == "error"), None)

    @property
    def is_kept(self) -> bool:
        return not self.drop_reasons

    def _failures(self, source: str) -> list[str]:
        failed = [each for each in self.findings if (each.source, each.status) == (source, "failed")]
        return sorted(f"{each.check}:{each.reason_code}" for each in failed)


def assess(surface: Surface) -> Assessment:
    """Each python check restates the first guard violation that concerns it."""
    findings: dict[str, Result] = {}
    for result in map(_restate, surface.violations):
        findings.setdefault(result.check, result)
    return Assessment(surface.source, tuple(findings.values()))


def _restate(violation: Violation) -> Result:
    if violation.guard == "expected_result_leakage":
        return Result("leakage", "failed", "python", violation.guard)
    if violation.guard != "must_not_mention":
        return Result("semantic_preservation", "failed", "python", violation.guard, violation.slot)
    code = "tool_name_leakage" if violation.tool else "forbidden_mention"
    return Result("leakage", "failed", "python", code, violation.tool or violation.phrase)


class AssessSurfaces(Rule[Ref[list[Assessment | None]]], frozen=True):
    surfaces: Ref[list[Surface]]
    replays: Ref[list[Replay]]

    is_cheap = True

    def run(self, work: Work) -> Ref[list[Assessment | None]]:
        pairs = zip(work.get(self.surfaces), work.get(self.replays), strict=True)
        return work.put([None if replay.reason else assess(surface) for surface, replay in pairs])


class SurfaceValidatedTasks(Part[Staged[Assessment | None]], frozen=True):
    columns = {
        **dict.fromkeys(("task_id", "base_task_id", "template_id"), "string"),
        "variant_index": "int32",
        **dict.fromkeys(("surface_source", "turn_policy", "contract_version"), "string"),
        "accepted": "bool",
        "decision": "string",
        "drop_source": "string",
        "drop_reasons": ["string"],
        "advisory_failures": ["string"],
        "judge_error": "string",
        **{f"{check}_status": "string" for check in PYTHON_CHECKS + JUDGED_CHECKS},
        "checks": "string",
    }

    def rows(self, work: Work, shard: Staged[Assessment | None]) -> Iterator[tuple[Task, Json]]:
        decision = cache(_decision)
        for traits, task, assessment in shard.read(work):
            if assessment:
                row = decision(assessment) | {
                    "task_id": task.task_id,
                    "base_task_id": task.base_task_id or task.task_id,
                    "template_id": traits.template_id,
                    "variant_index": task.variant_index,
                    "turn_policy": traits.turn_policy,
                }
                yield task, row


def _decision(assessment: Assessment) -> Json:
    return {
        "surface_source": assessment.surface_source,
        "contract_version": CONTRACT_VERSION,
        "accepted": assessment.is_kept,
        "decision": "kept" if assessment.is_kept else "dropped",
        "drop_source": assessment.drop_source,
        "drop_reasons": assessment.drop_reasons,
        "advisory_failures": assessment.advisory_failures,
        "judge_error": assessment.judge_error,
        **{f"{result.check}_status": result.status for result in assessment.results},
        "checks": canonical(msgspec.to_builtins(assessment.results)),
    }


class QualityReport(Rule[File], frozen=True):
    shards: list[Staged[Assessment | None]]
    judge: Json  # What the report says of it.

    def run(self, work: Work) -> File:
        by_template: dict[str, Counter[Assessment]] = defaultdict(Counter)
        by_variant: dict[str, Counter[Assessment]] = defaultdict(Counter)
        for traits, task, assessment in (each for shard in self.shards for each in shard.read(work)):
            if assessment:
                by_template[traits.template_id][assessment] += 1
                by_variant[str(task.variant_index)][assessment] += 1
        everything = sum(by_variant.values(), Counter[Assessment]())
        sources = Counter(each.drop_source for each in everything.elements())
        report = {key: value for key, value in _summary(everything).items() if key != "dropped"} | self.judge
        report |= {
            "contract_version": CONTRACT_VERSION,
            **{f"dropped_by_{source}": sources[source] for source in ("python", "surface_judge")},
            "by_template": {name: _summary(counts) for name, counts in by_template.items()},
            "by_variant_index": {name: _summary(counts) for name, counts in by_variant.items()},
        }
        return work.objects.put_file(json_file(report))


def _summary(assessments: Counter[Assessment]) -> Json:
    def counts(codes: Callable[[Assessment], list[str]]) -> Counter[str]:
        return sum(
            (Counter(dict.fromkeys(codes(each), count)) for each, count in assessments.items()), Counter()
        )

    kept = sum(count for assessment, count in assessments.items() if assessment.is_kept)
    return {
        "evaluated": assessments.total(),
        "kept": kept,
        "dropped": assessments.total() - kept,
        "drop_reason_counts": counts(lambda each: each.drop_reasons),
        "advisory_failure_counts": counts(lambda each: each.advisory_failures),
        "judge_error_counts": counts(lambda each: [each.judge_error] if each.judge_error else []),
    }
