"""The exports, which are part of the `final_output` stage."""

from collections.abc import Callable
from math import ceil

from bfcl.targets.context import Build
from rules.canonical import Json
from rules.publish.exports.bfcl_json import BfclJson
from rules.publish.exports.folders import FOLDER, REPORT, Written
from rules.publish.exports.nemo_evaluator_bundle import NemoEvaluatorBundle
from rules.publish.exports.projection import FAULT_MEND, Census, Project, Projection
from rules.publish.exports.read_back import ReadBackExport, report
from rules.publish.exports.rows import VERSION
from rules.tables import ROWS_PER_GROUP
from store.errors import FAILURE, Problem, refuse
from store.objects import File
from store.rule import Rule

_STAGE = "final_output"

_WRITERS: dict[str, Callable[[Build, Projection], Rule[Written]]] = {
    "bfcl_json": lambda _, projection: BfclJson(projection),
    "nemo_evaluator_bundle": lambda _, projection: NemoEvaluatorBundle(projection),
}


def export(build: Build, benchmark: File) -> None:
    """Write each enabled export and read it back. If one differs, only the report is shown."""
    if not (names := [name for name in _WRITERS if getattr(build.settings.exports, name)]):
        return
    scheduler, projection = build.scheduler, _project(build, benchmark)
    written = scheduler.map(_STAGE, {name: _WRITERS[name](build, projection) for name in names})
    findings = scheduler.map(
        _STAGE, {name: ReadBackExport(name, written[name], projection) for name in names}
    )
    summary = report(projection, {name: (written[name], findings[name]) for name in names})
    build.emit(_STAGE, {REPORT: (file := build.report(summary))})
    refuse((Problem(*fault, FAULT_MEND) for name in names for fault in findings[name].faults(name)), FAILURE)
    for name in names:
        build.emit(_STAGE, {f"{FOLDER}/{name}/{path}": each for path, each in written[name].files.items()})
    build.sections.append({"exports": _manifest_section(summary, file)})


def _project(build: Build, benchmark: File) -> Projection:
    groups = range(ceil((benchmark.rows or 0) / ROWS_PER_GROUP))
    parts = build.scheduler.map(_STAGE, {f"exports#{group}": Project(benchmark, group) for group in groups})
    slices, censuses = zip(*parts.values(), strict=True)
    return Projection(benchmark.content_hash, list(slices), Census.total(censuses))


def _manifest_section(summary: Json, file: File) -> Json:
    restated = ("path", "rows", "content_hash", "equivalent")
    return summary | {
        "evaluated": True,
        "validation_report": {"path": REPORT, "content_hash": file.content_hash},
        "formats": {
            name: {"enabled": True, "schema_version": VERSION} | {key: entry[key] for key in restated}
            for name, entry in summary["formats"].items()
        },
    }
