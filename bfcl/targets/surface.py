"""The `surface_quality` stage."""

import json

from bfcl.targets.consulting import Consultation
from bfcl.targets.context import Build, node
from bfcl.targets.pack import voice
from bfcl.targets.profile import style
from bfcl.targets.shards import Pipeline, Shard, tabulate_records
from bfcl.targets.tasks import originals, paraphrases, pipeline
from rules.canonical import Json, content_hash
from rules.models.roles import Model
from rules.publish.checkpoints import JUDGE_USAGE
from rules.publish.names import stage_file
from rules.quality.surface_judge import (
    PROMPT,
    PROMPT_VERSION,
    ApplyVerdicts,
    Asked,
    AskForVerdicts,
    CacheUsage,
)
from rules.quality.surface_quality import Assessment, AssessSurfaces
from rules.quality.surface_reports import QualityReport, SurfaceValidatedTasks
from store.digests import Ref
from store.scheduler import Unknown

STAGE = "surface_quality"

Assessments = dict[Shard, Ref[list[Assessment | None]]]


@node
def assessments(build: Build) -> Assessments:
    """Empty while the stage is off."""
    if not build.settings.surface_quality_validation.enabled:
        return {}
    judge = Model.of(build.settings, "surface_judge")
    try:
        tasks = pipeline(build)
        surfaces, replays = tasks.final_surfaces, tasks.replays
    except Unknown:
        if judge:  # A dry run assumes that each clean surface, and each variant yet to come, gets this far.
            variants, unknown = paraphrases(build).foreseen()
            foreseen = Pipeline(build, [*originals(build).shards, *variants])
            _consultation(build, judge, foreseen, {}).forecast(unknown)
        raise
    checked = tasks.each(STAGE, lambda shard: AssessSurfaces(surfaces[shard], replays[shard]))
    return _judged(build, judge, checked) if judge else checked


def _consultation(build: Build, judge: Model, tasks: Pipeline, checked: Assessments) -> Consultation:
    terms = voice(build).language, style(build), build.settings.seed
    questions = tasks.each(
        STAGE, lambda shard: AskForVerdicts(tasks.surfaces[shard], checked.get(shard), *terms)
    )
    may_drop = build.settings.surface_quality_validation.drop_authority
    return Consultation(build, judge, PROMPT, list(questions.values()), is_fatal=may_drop)


def _judged(build: Build, judge: Model, checked: Assessments) -> Assessments:
    tasks, may_drop = pipeline(build), build.settings.surface_quality_validation.drop_authority
    consultation = _consultation(build, judge, tasks, checked)
    answers, fresh = consultation.answers(STAGE)
    asked = {
        shard: Asked(shard.tasks, questions, given)
        for shard, questions, given in zip(tasks.shards, consultation.questions, answers, strict=True)
    }
    # Under a stage of its own, since it alone says what was cached and a checkpoint's key must not.
    usage = build.scheduler.start(
        "model_usage", CacheUsage(list(asked.values()), judge, build.objects.put(fresh))
    )
    build.emit("model_usage", {stage_file(JUDGE_USAGE): usage})
    return tasks.each(
        STAGE,
        lambda shard: ApplyVerdicts(shard.template.traits, checked[shard], asked[shard].answers, may_drop),
    )


def surface_quality(build: Build) -> None:
    assessed, block = assessments(build), build.settings.surface_quality_validation
    has_judge = build.settings.lineage.model("surface_judge") is not None
    judge = {
        "judge_advisory": not block.drop_authority,
        "judge_prompt_version": PROMPT_VERSION,
        "judge_prompt_hash": content_hash(PROMPT),
    }
    terms = {"judge_enabled": has_judge} | (judge if has_judge else dict.fromkeys(judge))
    summing = build.scheduler.start(
        STAGE, QualityReport([shard.staged(assessed) for shard in assessed], terms)
    )
    table = tabulate_records(build, STAGE, assessed, SurfaceValidatedTasks)
    files = {"surface_validated_tasks.parquet": table, "surface_quality_rejections.json": summing}
    build.emit(STAGE, {stage_file(name): file for name, file in files.items()})
    report = json.loads(build.objects.get(build.scheduler.result(summing).content))
    if errors := sum(report["judge_error_counts"].values()):
        build.notes.append(f"The judge gave no usable verdict on {errors:,} rows, which are kept unjudged.")
    build.sections.append(_manifest_section(report, block.drop_authority))


def _manifest_section(report: Json, drop_authority: bool) -> Json:
    counts = {
        "evaluated": report["evaluated"],
        "kept": report["kept"],
        "dropped_python": report["dropped_by_python"],
        "dropped_judge": report["dropped_by_surface_judge"],
        "judge_errors": sum(report["judge_error_counts"].values()),
    }
    return {
        "surface_quality_validation": {"enabled": True, "drop_authority": drop_authority, "report": report},
        "publication": {"published": {"surface_gate": STAGE}},
        "stage_counts": {f"{STAGE}_{name}": count for name, count in counts.items()},
    }
