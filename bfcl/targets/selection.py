"""Which raw rows are published: screening, then the `dedup_balancing` stage."""

import json

from bfcl.targets.context import Build, node
from bfcl.targets.pack import prepared, voice
from bfcl.targets.shards import Shard
from bfcl.targets.surface import assessments
from bfcl.targets.tasks import pipeline
from rules.canonical import Json
from rules.grouping import grouped
from rules.publish.names import stage_file
from rules.publish.screening import Screen, Tally
from rules.quality.candidates import ListCandidates, Parts, Screened, kind_of
from rules.quality.dedup_balancing import REPORT, Balance, Balanced
from rules.quality.duplicates import Deduplication
from rules.quality.embeddings import Embed, Embedder, LocalModel, ServedModel, requests_due, signature
from rules.quality.goals import Goals
from rules.quality.labels import label_problems
from rules.quality.similarity import LinkRows, TextsToEmbed
from store.digests import Ref
from store.errors import FAILURE, refuse
from store.replies import Replies

STAGE = "dedup_balancing"


@node
def tallies(build: Build) -> dict[Shard, Ref[Tally]]:
    tasks, assessed, held_out = pipeline(build), assessments(build), prepared(build).held_out
    stage = STAGE if build.settings.balances else "final_output"  # The first that needs them.
    return tasks.each(stage, lambda shard: Screen(tasks.replayed(shard), assessed.get(shard), held_out))


def check_labels(build: Build) -> None:
    """Refuse settings that no selection could meet, before the tasks are paid for."""
    get, settings = build.objects.get, build.settings
    kinds = {
        each.origin.template_id: kind_of(
            get(each.traits), len(get(each.plan).user_turns), voice(build).language
        )
        for each in prepared(build).templates
        if not each.is_reserved
    }
    deduplicates = bool(settings.semantic_deduplication_config.enabled)
    refuse(label_problems(kinds, Goals.of(settings), deduplicates=deduplicates))


@node
def balanced(build: Build) -> Balanced:
    tasks, assessed, screened = pipeline(build), assessments(build), tallies(build)
    listings = {
        name: ListCandidates(
            [Screened(tasks.replayed(each), assessed.get(each), screened[each]) for each in members],
            voice(build).language,
        )
        for name, members in grouped(tasks.shards, lambda shard: shard.part).items()
    }
    parts, settings = list(build.scheduler.map(STAGE, listings).values()), build.settings
    policy = settings.semantic_deduplication_config.unmet_target_policy
    return build.scheduler.run(
        STAGE, Balance(parts, _deduplication(build, parts), Goals.of(settings), policy, settings.is_smoke_run)
    )


def dedup_balancing(build: Build) -> None:
    outcome, block = balanced(build), build.settings.semantic_deduplication_config
    build.emit(STAGE, {stage_file(name): file for name, file in outcome.files.items()})
    if outcome.order is None or block.unmet_target_policy == "abort":
        refuse(outcome.problems, FAILURE)
    if outcome.problems:
        build.ineligibility.append("stage_eleven_unmet_targets")
        build.notes += [f"Not Gold: {each.where}: {each.cause}." for each in outcome.problems]
    report = json.loads(build.objects.get(outcome.files[REPORT].content))
    if not report["solver"]["proven_nearest"]:
        build.notes.append("Balancing reached its limit of work, so a selection nearer the mixes may exist.")
    if build.settings.task_generation.max_intent_share and (exempt := report["single_intent_categories"]):
        build.notes.append(f"max_intent_share leaves out categories with one intent: {', '.join(exempt)}.")
    build.funnel.drops |= report["drop_reason_counts"]
    build.sections.append(_manifest_section(report))


def _deduplication(build: Build, parts: Parts) -> Deduplication | None:
    block, run = build.settings.semantic_deduplication_config, build.scheduler.run
    if not block.enabled:
        return None
    assert block.model_identifier and block.eps
    name = block.model_identifier.strip()
    texts = run(STAGE, TextsToEmbed(parts))
    model: Embedder = LocalModel(build.request.weights)
    if block.base_url and block.model_revision:
        model = ServedModel(block.base_url, name, block.model_revision, block.api_key_env)
        if (engine := build.scheduler.engine).mode == "dry":
            due = requests_due(model, build.objects.get(texts), Replies(engine.store))
            build.model_requests["embeddings"] = due
    vectors = run(STAGE, Embed(texts, model))
    return Deduplication(
        run(STAGE, LinkRows(parts, vectors, block.eps)),
        signature(model),
        name,
        block.eps,
        bool(block.remove_duplicates),
        list(block.representative_source_preference),
        build.settings.seed,
    )


def _manifest_section(report: Json) -> Json:
    counts, lineage = report["counts"], report["lineage"]
    return {
        "semantic_deduplication": {
            "enabled": lineage["embedding_signature"] is not None,
            "model_identifier": lineage["settings"].get("model_identifier"),
            "report": report,
            "settings_hash": lineage["settings_hash"],
            "embedding_signature": lineage["embedding_signature"],
        },
        "publication": {"published": {"ordering": "selection_rank", "dedup_balancing_applied": True}},
        "stage_counts": {
            f"{STAGE}_input": counts["stage_ten_survivors"],
            f"{STAGE}_selected": counts["selected"],
            f"{STAGE}_dropped": counts["dropped"],
            "semantic_duplicates": counts["final_duplicates"],
        },
    }
