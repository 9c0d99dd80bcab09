"""Source verification: a publication, proven whole, and the tasks that it holds."""

import dataclasses
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pyarrow.parquet as pq
from msgspec import Struct
from msgspec.structs import replace

from rules.canonical import Json, value_hash
from rules.documents.nodes import parse_yaml
from rules.documents.typed import read
from rules.evaluate.config import EvalConfig
from rules.evaluate.exposure import Exposure, Identity
from rules.evaluate.scripts import script_of
from rules.evaluate.tasks import Labels, Script, Task, task_of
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

_BATCH = 64
_ROW = [*Labels.__struct_fields__, "messages", "tools", "call_order", "call_order_prefix"]
_INSTANCES = stage_file("task_instances.parquet")
_INSTANCE = [
    "task_id",
    "base_task_id",
    "seed",
    "variant_index",
    "fixture_refs",
    "slots_initial",
    "slot_updates",
]
_MEND = "Build the benchmark again, restore its run, or fetch a fresh copy."


class Entry(Struct, frozen=True):
    """What is kept in memory of each published row."""

    labels: Labels
    paraphraser: str | None
    is_profiled: bool


@dataclass(frozen=True)
class Source:
    directory: Path
    manifest: Json
    table: Path  # The rows that candidates are scored on.
    hashes: dict[Path, str]  # Of the files that are read after verification.
    entries: list[Entry]
    exposures: list[Exposure]
    templates: dict[str, tuple[Script, generated.Traits]]
    language: str
    translation: Json | None = None

    @property
    def task_ids(self) -> list[str]:
        return [entry.labels.task_id for entry in self.entries]

    @property
    def identity(self) -> str:
        return value_hash(sorted(self.hashes.values()))

    def tasks(self, task_ids: list[str], *, with_fields: bool) -> Iterator[Task]:
        """These tasks, in order of publication, a batch in memory at a time."""
        wanted = set(task_ids)
        instances = pq.ParquetFile(self.directory / _INSTANCES).read(_INSTANCE) if with_fields else None
        places = (
            {each: number for number, each in enumerate(instances["task_id"].to_pylist())}
            if instances
            else {}
        )
        for batch in _batches(self.table, _ROW):
            if not (rows := [row for row in batch if row["task_id"] in wanted]):
                continue
            bound = (
                instances.take([places[row["task_id"]] for row in rows]).to_pylist() if instances else None
            )
            for number, row in enumerate(rows):
                script, traits = self.templates[row["template_id"]]
                yield task_of(row, script, bound and generated.task_fields(traits, _instance(bound[number])))

    def recheck(self) -> None:
        for path, expected in self.hashes.items():
            if file_hash(path) != expected:
                mend = "Run the command again once nothing writes there: the replies so far are kept."
                code = "eval_source_changed_during_eval"
                raise Error.at(path, "changed during the evaluation", mend, status=SOURCE, code=code)


def verify_source(config: EvalConfig, store: Store) -> Source:
    directory, expected = config.source_dir, config.hashes["source_run_manifest"]
    manifest = _verified_manifest(directory)
    # The store remembers what was published, so it also catches an edit that contradicts no other file.
    run = store.runs.get(str(manifest["run_id"]))
    published = (
        run and store.objects.is_intact(run.files.digest) and store.objects.get(run.files).files.get(MANIFEST)
    )
    if file_hash(directory / MANIFEST) != expected or (published and published.content_hash != expected):
        raise _refusal(directory / MANIFEST, "is not the manifest that was published", "manifest_drift")
    if config.settings.eval.is_executable and not manifest["gold_eligible"]:
        cause, mend = "is not gold-eligible, which executable mode needs", "Score it with --mode trace."
        raise _refusal(directory / MANIFEST, cause, "not_gold_eligible", mend)
    try:
        source = _read(directory, manifest, expected)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise _refusal(directory, f"cannot be read as a benchmark ({error!r})", "manifest_invalid") from None
    return _translated(source, config)


def source_summary(source: Source) -> Json:
    """What reports say of the source."""
    manifest, tables = source.manifest, source.manifest["publication"]
    return {
        "source_run_id": manifest["run_id"],
        "source_manifest_hash": source.hashes[source.directory / MANIFEST],
        **{
            key: manifest[key] for key in ("generation_config_hash", "resolved_config_hash", "lineage_policy")
        },
        "gold_eligible": manifest["gold_eligible"],
        "benchmark": {key: tables["published"][key] for key in ("file", "rows", "content_hash")},
        "raw_benchmark": {key: tables["raw"][key] for key in ("file", "rows", "content_hash")},
        "oracle": {"kind": manifest["oracle"]["kind"]}
        | {key: manifest["pack"][key] for key in ("pack_id", "version", "content_hash")},
        "translation": source.translation,
    }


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
    for batch in _batches(table, [*_ROW, "paraphrase_model_canonical", "metadata"]):
        for row in batch:
            metadata = json.loads(row["metadata"])
            seen = row["paraphrase_model_canonical"], metadata["profile_hash"] is not None
            entries.append(Entry(task_of(row).labels, *seen))
            language = metadata["language"]
    listed = {table: "benchmark_parquet", directory / _INSTANCES: "task_instances"}
    hashes = {path: manifest["artifacts"][key]["content_hash"] for path, key in listed.items()}
    hashes[directory / MANIFEST] = manifest_hash
    exposures = list(_exposures(directory, manifest, entries))
    return Source(
        directory, manifest, table, hashes, entries, exposures, _templates(directory, manifest), language
    )


def _exposures(directory: Path, manifest: Json, entries: list[Entry]) -> Iterator[Exposure]:
    models = manifest["models"]
    touched = {
        "profile": [entry for entry in entries if entry.is_profiled],
        "paraphrase": [entry for entry in entries if entry.paraphraser],
        "surface_judge": entries if "surface_judge_cache_usage" in manifest["artifacts"] else [],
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
            task_ids = frozenset(
                each.labels.task_id for each in (entries if role == "surface_judge" else rows)
            )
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


def _instance(row: Json) -> generated.Task:
    slots, updates = (json.loads(row[name]) for name in ("slots_initial", "slot_updates"))
    base = row["base_task_id"] if row["variant_index"] else None
    bound = slots, [generated.Update(**update) for update in updates], row["fixture_refs"]
    return generated.Task(row["task_id"], row["seed"], 0, *bound, row["variant_index"], base)


def _batches(table: Path, columns: list[str]) -> Iterator[list[Json]]:
    with pq.ParquetFile(table, read_dictionary=["tools"], buffer_size=1 << 16, pre_buffer=False) as file:
        for batch in file.iter_batches(_BATCH, columns=columns, use_threads=False):
            yield batch.to_pylist()


def _refusal(where: Path, cause: str, code: str, mend: str = _MEND) -> Error:
    return Error.at(where, cause, mend, status=SOURCE, code=f"eval_source_{code}")
