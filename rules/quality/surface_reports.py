"""`surface_validated_tasks.parquet` and `surface_quality_rejections.json`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache

import msgspec

from rules.canonical import Json, canonical, json_file
from rules.generate.tasks import Task
from rules.quality.surface_quality import JUDGED_CHECKS, PYTHON_CHECKS, Assessment
from rules.tables import Part, Staged
from store.objects import File
from store.rule import Rule, Work

CONTRACT_VERSION = "1.1"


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
        found: Counter[str] = Counter()
        for assessment, rows in assessments.items():
            found.update(dict.fromkeys(codes(assessment), rows))
        return found

    kept = sum(count for assessment, count in assessments.items() if assessment.is_kept)
    return {
        "evaluated": assessments.total(),
        "kept": kept,
        "dropped": assessments.total() - kept,
        "drop_reason_counts": counts(lambda each: each.drop_reasons),
        "advisory_failure_counts": counts(lambda each: each.advisory_failures),
        "judge_error_counts": counts(lambda each: [each.judge_error] if each.judge_error else []),
    }
