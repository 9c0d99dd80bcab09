"""The `prepare` target: the normalized pack, and the Gold gate's verdict on it."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from bfcl.targets.context import Build
from bfcl.targets.pack import oracle, prepared
from bfcl.targets.selection import check_labels
from bfcl.targets.shards import Pipeline, expand_templates
from rules.canonical import canonical, sha256
from rules.gate import assertions_importable, backend_schema_alignment
from rules.gate import representative_generation_contract as representative
from rules.gate.backend_schema_alignment import CheckToolDefinitions, DescribeOracle
from rules.gate.endpoint_conformance import CheckAttestation
from rules.gate.probing import ProbeCases
from rules.gate.report import Failure, Findings, failure, gate_report, problems
from rules.gate.timeout_wiring import HangOnPurpose
from rules.generate.prepare import Compiled
from rules.generate.tasks import template_place
from rules.oracle.interface import Description
from rules.pack.snapshot import fingerprint
from rules.publish.names import stage_file
from store.errors import Error, Problem, refuse

STAGE = "prepare"


def prepare(build: Build) -> None:
    scheduler, runtime = build.scheduler, build.settings.oracle_runtime
    hang = scheduler.start(STAGE, HangOnPurpose(runtime.import_timeout_s))  # First, since it only waits.
    pack = prepared(build)
    build.emit(STAGE, {stage_file(name): file for name, file in pack.files.items()})
    definitions = scheduler.start(STAGE, CheckToolDefinitions(pack.tools, pack.confirmation.parameter))
    description = scheduler.run(STAGE, DescribeOracle(oracle(build)))
    findings = pack.findings | {
        "gold_isolation": _isolation(runtime.worker),
        "assertions_importable": _assertions(build, description),
    }
    defects = scheduler.result(definitions)
    mismatches = backend_schema_alignment.check(list(build.objects.get(pack.tools)), description)
    findings["backend_schema_alignment"] = [*defects, *mismatches]
    if findings["backend_schema_alignment"]:
        # A tool with no way to confirm breaks the policy too, which needs no probe to tell.
        unconfirmable = [each for each in defects if each.problem.code == "missing_confirm_param"]
        findings["confirmation_policy"] = unconfirmable or None
    else:
        probes = scheduler.start(
            STAGE, ProbeCases(oracle(build), pack.cases, pack.tools, pack.confirmation, build.settings.seed)
        )
        findings[representative.NAME] = _representatives(build, findings["assertions_importable"] or [])
        findings |= scheduler.result(probes)
    if pack.code.endpoint:
        findings["endpoint_conformance"] = scheduler.run(STAGE, CheckAttestation(oracle(build)))
    findings["timeout_wiring"] = scheduler.result(hang)
    _conclude(build, findings, len(description.assertions or ()))
    if build.settings.balances:
        check_labels(build)


def _isolation(worker: str) -> list[Failure]:
    if worker == "process":
        return []
    cause, mend = "threads cannot give each episode fresh state", "Make it `process`."
    return [failure("process_worker_required_for_gold", "oracle_runtime.worker", cause, mend)]


def _assertions(build: Build, description: Description) -> list[Failure] | None:
    if description.assertions is None:
        return None
    snapshot = build.request.pack
    source = build.objects.get(snapshot.files).files[snapshot.roles["assertions"]].content
    error = description.assertions_error
    found = assertions_importable.check(
        prepared(build).assertions, description.assertions, error, build.objects.get(source)
    )
    # Assertions that import a broken helper of the backend have no fault of their own.
    return None if error and error == description.backend_error else list(found)


def _representatives(build: Build, of_assertions: list[Failure]) -> list[Failure] | None:
    pack = prepared(build)
    if any(pack.findings.values()):
        return None
    if unresolved := [*pack.unresolved, *_crowded_categories(build)]:
        return [representative.unresolved_run(problem) for problem in unresolved]
    # A template whose assertions cannot run would only fail again, for the cause already given.
    if any(each.problem.code == "assertions_import_failed" for each in of_assertions):
        return None
    unusable = {each.facts.get("assertion") for each in of_assertions}
    sound = [each for each in pack.templates if unusable.isdisjoint(pack.assertions[each.origin.template_id])]
    return _generate_one_each(build, sound)


def _generate_one_each(build: Build, templates: list[Compiled]) -> list[Failure]:
    try:
        shards = expand_templates(build, STAGE, [(each, 1) for each in templates], budget=1)
        made = Pipeline(build, shards, STAGE)
        surfaces, traces, failures, replays = made.surfaces, made.traces, made.failures, made.replays
    except Error as error:
        # A template that stops a stage fails, and the others go on without it.
        ids = {template_place(each.origin.template_id): each.origin.template_id for each in templates}
        if not all(problem.where in ids for problem in error.problems):
            raise
        stopped = [representative.stopped(ids[problem.where], problem) for problem in error.problems]
        failed = {ids[problem.where] for problem in error.problems}
        others = [each for each in templates if each.origin.template_id not in failed]
        return stopped + _generate_one_each(build, others)
    get = build.objects.get
    return [
        found
        for shard in shards
        for found in representative.check(
            shard.template.origin.template_id,
            get(surfaces[shard])[0],
            get(traces[shard])[0],
            get(failures[shard])[0],
            get(replays[shard])[0],
        )
    ]


def _crowded_categories(build: Build) -> Iterator[Problem]:
    budget = build.settings.task_generation.budget
    counts = Counter(each.category for each in prepared(build).templates if not each.is_reserved)
    for category, count in counts.most_common(1):
        if count > budget:
            cause = f"is {budget}, but the category {category} has {count} templates"
            yield Problem("task_generation.tasks_per_category", cause, f"Make it at least {count}.")


def _conclude(build: Build, findings: Findings, n_assertions: int) -> None:
    pack, settings = prepared(build), build.settings
    validated = [
        oracle(build).clock,
        oracle(build).limits,
        settings.seed,
        settings.task_generation.budget,
        pack.voice,
    ]
    report = gate_report(findings, pack.stats | {"n_assertions": n_assertions}) | {
        "pack_id": pack.pack_id,
        "pack_version": pack.pack_version,
        "pack_fingerprint": fingerprint(build.objects.get(build.request.pack.files)),
        "validation_config_fingerprint": sha256(canonical(msgspec.to_builtins(validated))),
        "endpoint_metadata": pack.endpoint_metadata,
    }
    build.emit(STAGE, {stage_file("oracle_validation_report.json"): build.report(report)})
    if not report["gold_eligible"]:
        refuse(problems(findings))
        raise Error.at("templates", "there is no template", "Write one.")
