"""The exports, which are part of the `final_output` stage."""

from collections.abc import Callable
from math import ceil

import msgspec

from bfcl.targets.context import Build
from bfcl.targets.pack import oracle, prepared
from rules.pack.snapshot import fingerprint
from rules.publish.exports.berkeley_oracle import LeaveOut, ShipOracle
from rules.publish.exports.bfcl_eval import LEFT_OUT, BfclEval
from rules.publish.exports.bfcl_json import BfclJson
from rules.publish.exports.census import Census
from rules.publish.exports.folders import FOLDER, REPORT, Written
from rules.publish.exports.huggingface import HuggingFace, Provenance
from rules.publish.exports.nemo_evaluator_adapter import NemoEvaluatorAdapter
from rules.publish.exports.nemo_evaluator_bundle import NemoEvaluatorBundle
from rules.publish.exports.projection import Project, Projection
from rules.publish.exports.read_back import ReadBackExport
from rules.publish.exports.reserved import FindReservedRows, Reserved, refuse_sightings
from rules.publish.exports.rows import FAULT_MEND
from rules.publish.exports.validation_report import manifest_section, report
from rules.tables import ROWS_PER_GROUP
from store.errors import FAILURE, Problem, refuse
from store.objects import File
from store.rule import Rule

_STAGE = "final_output"


def export(build: Build, benchmark: File) -> None:
    """Write each enabled export and read it back. If one differs, only the report is shown."""
    build.sections.append({"exports": {"formats": {name: {"enabled": False} for name in _WRITERS}}})
    if not (names := build.settings.exports.enabled):
        return
    scheduler, projection = build.scheduler, _project(build, benchmark)
    _refuse_reserved_rows(build, projection, names)
    written = scheduler.map(_STAGE, {name: _WRITERS[name](build, projection) for name in names})
    findings = scheduler.map(
        _STAGE, {name: ReadBackExport(name, written[name], projection) for name in names}
    )
    summary = report(projection, {name: (written[name], findings[name]) for name in names})
    build.emit(_STAGE, {REPORT: (file := build.report(summary))})
    refuse((Problem(*fault, FAULT_MEND) for name in names for fault in findings[name].faults(name)), FAILURE)
    for name, each in written.items():
        build.emit(_STAGE, {f"{FOLDER}/{name}/{path}": made for path, made in each.files.items()})
        if lacking := ", ".join(f"{reason} ({count:,})" for reason, count in each.left_out.items()):
            build.notes.append(
                f"{FOLDER}/{name} has {each.rows:,} tasks. Its {LEFT_OUT} lists the rest: {lacking}."
            )
    build.sections.append({"exports": manifest_section(summary, file)})


def _refuse_reserved_rows(build: Build, projection: Projection, names: list[str]) -> None:
    restating = [name for name in names if name != "bfcl_eval"]  # It alone holds no tool result.
    if (reserved := _reserved(build)) and _backend_has_reserved_rows(build) and restating:
        scans = [
            build.scheduler.start(_STAGE, FindReservedRows(each, reserved)) for each in projection.slices
        ]
        refuse_sightings((each for found in build.scheduler.gather(scans) for each in found), restating)


def _bfcl_eval(build: Build, projection: Projection) -> BfclEval:
    code = build.scheduler.run(_STAGE, ShipOracle(prepared(build).code, build.request.pack, _reserved(build)))
    shipped, hides_rows = msgspec.structs.replace(oracle(build), code=code), _backend_has_reserved_rows(build)
    screens = [
        build.scheduler.start(_STAGE, LeaveOut(each, shipped, hides_rows)) for each in projection.slices
    ]
    return BfclEval(projection, shipped, build.scheduler.gather(screens))


def _huggingface(build: Build, projection: Projection) -> HuggingFace:
    pack_hash = f"sha256:{fingerprint(build.objects.get(build.request.pack.files))}"
    return HuggingFace(
        projection, Provenance(pack_hash, build.settings.seed, build.settings.oracle_runtime.clock)
    )


_WRITERS: dict[str, Callable[[Build, Projection], Rule[Written]]] = {
    "bfcl_json": lambda _, projection: BfclJson(projection),
    "nemo_evaluator_bundle": lambda _, projection: NemoEvaluatorBundle(projection),
    "nemo_evaluator_adapter": lambda build, projection: NemoEvaluatorAdapter(
        projection.census, build.request.pack
    ),
    "bfcl_eval": _bfcl_eval,
    "huggingface": _huggingface,
}


def _reserved(build: Build) -> Reserved | None:
    pack = prepared(build)
    return Reserved(pack.held_out, pack.files["fixtures_normalized.json"]) if pack.held_out else None


def _backend_has_reserved_rows(build: Build) -> bool:
    policy = (ref := prepared(build).held_out) and build.objects.get(ref)
    return bool(policy and policy.keys and policy.declared.policy.fixtures_in_backend_state)


def _project(build: Build, benchmark: File) -> Projection:
    groups = range(ceil((benchmark.rows or 0) / ROWS_PER_GROUP))
    parts = build.scheduler.map(_STAGE, {f"exports#{group}": Project(benchmark, group) for group in groups})
    slices, censuses = zip(*parts.values(), strict=True)
    return Projection(benchmark.content_hash, list(slices), Census.total(censuses))
