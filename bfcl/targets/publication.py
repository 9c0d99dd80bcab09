"""The `final_output` stage."""

from bfcl.targets.context import Build, node
from bfcl.targets.exports import export
from bfcl.targets.pack import prepared, voice
from bfcl.targets.selection import balanced, tallies
from bfcl.targets.shards import Shard, tabulate
from bfcl.targets.tasks import held_out_bindings, pipeline
from rules.canonical import Json
from rules.generate.paraphrase import HasVariants
from rules.publish import held_out_reports, manifest
from rules.publish.final_output import ReadBack, Select
from rules.publish.names import PUBLISHED, RAW, stage_file
from rules.publish.rows import RawRows
from rules.publish.screening import Tally
from store.errors import FAILURE, Error

STAGE = "final_output"


@node
def tally(build: Build) -> Tally:
    return Tally.total(map(build.objects.get, tallies(build).values()))


def final_output(build: Build) -> None:
    total, scheduler = tally(build), build.scheduler
    order = balanced(build).order if build.settings.balances else None
    planned = len(build.objects.get(order)) if order else total.counts["replay_passed"] - len(total.withheld)
    _count(build, total, planned)
    _scan(build, total, planned)
    if not planned:
        reasons = ", ".join(f"{reason} ({count})" for reason, count in total.drops.items())
        mend = "The tables in stage_cache give the reason for each task."
        raise Error.at("templates", f"every task was dropped: {reasons}", mend, status=FAILURE)
    raw = scheduler.result(
        tabulate(build, STAGE, pipeline(build).shards, lambda part: _raw_rows(build, part))
    )
    selecting = Select(raw, list(tallies(build).values()), order)
    published = scheduler.run(STAGE, selecting) if order or total.withheld else raw
    tables = {
        name: file
        for name, file in build.files().items()
        if name.endswith((".parquet", "held_out_scan.json"))
    }
    build.checks.append(scheduler.start(STAGE, ReadBack(tables | {RAW: raw, PUBLISHED: published})))
    if build.settings.lineage.profile_influenced_surface:
        build.sections.append({"profile_influenced_surface": scheduler.run(STAGE, HasVariants(published))})
    if build.settings.task_generation.target_published_tasks and not order:
        build.notes.append(
            "target_published_tasks is not applied, since semantic_deduplication_config is off."
        )
    export(build, published)
    build.emit(STAGE, {RAW: raw, PUBLISHED: published})


def run_manifest(build: Build) -> Json:
    pack, objects = prepared(build), build.objects
    policy = objects.get(pack.held_out) if pack.held_out else None
    holds_out = bool(policy and (policy.fixture_refs or policy.declared.templates))
    return manifest.merged(
        [
            manifest.describe_inputs(build.request.recipe, pack, objects.get(build.request.pack.files)),
            manifest.describe_outputs(build.files(), tally(build), build.ineligibility),
            {"bias_applicability": manifest.bias_applicability(pack.templates, holds_out, objects)},
            *build.sections,
        ]
    )


def _raw_rows(build: Build, part: list[Shard]) -> RawRows:
    pack, shards = prepared(build), [pipeline(build).replayed(shard) for shard in part]
    return RawRows(
        shards,
        pack.tools,
        voice(build),
        build.settings.expt_name,
        not build.ineligibility,
        bool(pack.held_out),
    )


def _count(build: Build, total: Tally, published: int) -> None:
    steps = {
        "expanded": "expanded",
        "traced": "trace_derived",
        "schema-valid": "schema_passed",
        "replayed": "replay_passed",
    }
    build.funnel.steps |= {step: total.counts[count] for step, count in steps.items()} | {
        "published": published
    }
    build.funnel.drops |= total.drops


def _scan(build: Build, total: Tally, planned: int) -> None:
    bindings = held_out_bindings(build)
    scan = bindings and held_out_reports.scan_report(bindings, total, planned)
    build.sections.append(
        {
            "held_out": held_out_reports.manifest_section(scan),
            "publication": {"published": {"held_out_evaluated": bool(scan)}},
        }
    )
    if scan:
        build.emit(STAGE, {stage_file("held_out_scan.json"): build.report(scan)})
    if total.hits:
        cause = f"{len(total.hits)} rows use what it reserves, {total.hits[0]['task_id']} among them"
        raise Error.at("held_out", cause, "held_out_scan.json lists them.", status=FAILURE)
