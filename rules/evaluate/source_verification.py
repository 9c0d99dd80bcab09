"""Proving a publication whole before any model sees it, and reading what scoring needs of it."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rules.canonical import Json
from rules.documents.nodes import parse_yaml
from rules.documents.typed import read
from rules.evaluate.config import EvalConfig
from rules.evaluate.exposure import Exposure, Identity
from rules.evaluate.scripts import script_of
from rules.evaluate.source import INSTANCES, ROW, Entry, Source, batches
from rules.evaluate.tasks import Script, task_of
from rules.generate import tasks as generated
from rules.generate.prepare import traits_of
from rules.generate.state_machine import plan_conversation
from rules.pack.formats import Confirmation, Template
from rules.publish.checkpoints import file_hash
from rules.publish.names import MANIFEST, PUBLISHED, RAW, stage_file
from rules.publish.verification import verify_publication
from rules.statuses import SOURCE
from store.errors import Error, Problem
from store.local import Store

_MEND = "Build the benchmark again, restore its run, or fetch a fresh copy."


def verify_source(config: EvalConfig, store: Store) -> Source:
    directory, expected = config.source_dir, config.hashes["source_run_manifest"]
    manifest = _verified_manifest(directory)
    # The store remembers what was published, so it also catches an edit that contradicts no other file.
    published = _published_hash(store, str(manifest["run_id"]))
    if file_hash(directory / MANIFEST) != expected or published not in (None, expected):
        raise _refusal(directory / MANIFEST, "is not the manifest that was published", "manifest_drift")
    if config.settings.eval.is_executable and not manifest["gold_eligible"]:
        cause, mend = "is not gold-eligible, which executable mode needs", "Score it with --mode trace."
        raise _refusal(directory / MANIFEST, cause, "not_gold_eligible", mend)
    try:
        source = _read(directory, manifest, expected)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise _refusal(directory, f"cannot be read as a benchmark ({error!r})", "manifest_invalid") from None
    return _translated(source, config)


def _published_hash(store: Store, run_id: str) -> str | None:
    """Of a run's manifest, if this store has it."""
    if not ((run := store.runs.get(run_id)) and store.objects.is_intact(run.files.digest)):
        return None
    file = store.objects.get(run.files).files.get(MANIFEST)
    return file.content_hash if file else None


def _translated(source: Source, config: EvalConfig) -> Source:
    """The same tasks in the translation's wording. Its translator has read every one of them."""
    if not (path := config.paths.get("translation_manifest")):
        return source
    from rules.translate.verification import verify_translation

    try:
        manifest = verify_translation(path.parent, source.directory)
    except Error as error:
        code = "eval_source_translation_lineage_invalid"
        raise Error(*(replace(each, code=code) for each in error.problems), status=SOURCE) from None
    model, table = manifest["model"], path.parent / manifest["benchmark"]["file"]
    translator = msgspec.convert(model | {"served_model": model["model"]}, Identity)
    hashes = {path: config.hashes["translation_manifest"], table: manifest["benchmark"]["content_hash"]}
    return dataclasses.replace(
        source,
        table=table,
        hashes=source.hashes | hashes,
        exposures=[*source.exposures, Exposure("translator", translator, frozenset(source.task_ids))],
        translation={key: manifest[key] for key in ("translation_id", "language", "benchmark", "model")},
    )


def _verified_manifest(directory: Path) -> Json:
    try:
        return verify_publication(directory)
    except Error as error:
        raise Error(*map(_coded, error.problems), status=SOURCE) from None


def _coded(problem: Problem) -> Problem:
    codes = {MANIFEST: "manifest_drift", PUBLISHED: "benchmark_hash_mismatch", RAW: "benchmark_hash_mismatch"}
    code = codes.get(Path(problem.where).name.partition(":")[0], "artifact_mismatch")
    return replace(problem, code=f"eval_source_{code}")


def _read(directory: Path, manifest: Json, manifest_hash: str) -> Source:
    table, entries, language = directory / PUBLISHED, [], ""
    for batch in batches(table, [*ROW, "paraphrase_model_canonical", "metadata"]):
        for row in batch:
            metadata = json.loads(row["metadata"])
            seen = row["paraphrase_model_canonical"], metadata["profile_hash"] is not None
            entries.append(Entry(task_of(row).labels, *seen))
            language = metadata["language"]
    listed = {table: "benchmark_parquet", directory / INSTANCES: "task_instances"}
    hashes = {path: manifest["artifacts"][key]["content_hash"] for path, key in listed.items()}
    hashes[directory / MANIFEST] = manifest_hash
    exposures = list(_exposures(directory, manifest, entries))
    return Source(
        directory, manifest, table, hashes, entries, exposures, _templates(directory, manifest), language
    )


def _exposures(directory: Path, manifest: Json, entries: list[Entry]) -> Iterator[Exposure]:
    models = manifest["models"]
    has_judge = models.get("surface_judge", {}).get("enabled")
    was_judged = has_judge or "surface_judge_cache_usage" in manifest["artifacts"]
    touched = {
        "profile": [entry for entry in entries if entry.is_profiled],
        "paraphrase": [entry for entry in entries if entry.paraphraser],
        "surface_judge": entries if was_judged else [],
    }
    paraphrasers = {entry.paraphraser.strip().lower() for entry in entries if entry.paraphraser}
    if models.keys() != touched.keys() or paraphrasers - {models["paraphrase"]["canonical_id"]}:
        raise _refusal(
            directory / MANIFEST, "does not name the models that made the rows", "model_lineage_invalid"
        )
    for role, rows in touched.items():
        if (model := models[role])["enabled"]:
            weights = model["model_identity"] or {}
            named = {"served_model": weights.get("model")} | model | weights
            task_ids = frozenset(each.labels.task_id for each in rows)
            yield Exposure(role, msgspec.convert(named, Identity), task_ids)
        elif rows:
            raise _refusal(directory / MANIFEST, f"leaves out the {role} model", "model_lineage_invalid")


def _templates(directory: Path, manifest: Json) -> dict[str, tuple[Script, generated.Traits]]:
    def staged(name: str) -> bytes:
        return (directory / stage_file(name)).read_bytes()

    tools = {tool["function"]["name"]: tool for tool in json.loads(staged("tools_normalized_internal.json"))}
    confirmation = json.loads(staged("pack_manifest.json")).get("confirmation") or {}
    parameter = confirmation.get("parameter") or Confirmation().parameter
    name, found = "task_templates_normalized.yaml", {}
    for template in read(parse_yaml(staged(name), name), list[Template]):
        plan = plan_conversation(template, tools)
        origin = generated.Origin(
            manifest["pack"]["pack_id"], manifest["pack"]["version"], template.template_id
        )
        found[template.template_id] = (
            script_of(template, plan, tools, parameter),
            traits_of(origin, template, plan),
        )
    return found


def _refusal(where: Path, cause: str, code: str, mend: str = _MEND) -> Error:
    return Error.at(where, cause, mend, status=SOURCE, code=f"eval_source_{code}")
