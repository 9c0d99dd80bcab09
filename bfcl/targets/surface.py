"""The stages that a model role may take part in: `reference_profile` and `surface_quality`."""

import json

from bfcl.targets.context import Build, node
from bfcl.targets.shards import Shard, tabulate
from bfcl.targets.tasks import pipeline
from rules.generate.reference_profile import NoProfile
from rules.publish.names import stage_file
from rules.quality.surface_quality import Assessment, AssessSurfaces, QualityReport, SurfaceValidatedTasks
from store.digests import Ref

_QUALITY = "surface_quality"


def reference_profile(build: Build) -> None:
    files = build.scheduler.run("reference_profile", NoProfile())
    build.emit("reference_profile", {stage_file(name): file for name, file in files.items()})


@node
def assessments(build: Build) -> dict[Shard, Ref[list[Assessment | None]]]:
    """Empty while the stage is off."""
    if not build.settings.surface_quality_validation.enabled:
        return {}
    tasks = pipeline(build)
    return tasks.each(_QUALITY, lambda shard: AssessSurfaces(tasks.surfaces[shard], tasks.replays[shard]))


def surface_quality(build: Build) -> None:
    assessed = assessments(build)
    summing = build.scheduler.start(_QUALITY, QualityReport([shard.staged(assessed) for shard in assessed]))
    table = tabulate(
        build,
        _QUALITY,
        assessed,
        lambda part: SurfaceValidatedTasks([each.staged(assessed) for each in part]),
    )
    build.emit(
        _QUALITY,
        {
            stage_file("surface_validated_tasks.parquet"): table,
            stage_file("surface_quality_rejections.json"): summing,
        },
    )
    report = json.loads(build.objects.get(build.scheduler.result(summing).content))
    counts = {
        "evaluated": report["evaluated"],
        "kept": report["kept"],
        "dropped_python": report["dropped_by_python"],
        "dropped_judge": report["dropped_by_surface_judge"],
        "judge_errors": sum(report["judge_error_counts"].values()),
    }
    build.sections.append(
        {
            "surface_quality_validation": {"enabled": True, "report": report},
            "publication": {"published": {"surface_gate": _QUALITY}},
            "stage_counts": {f"{_QUALITY}_{name}": count for name, count in counts.items()},
        }
    )
