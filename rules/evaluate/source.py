"""A verified publication, and the tasks that it holds."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq
from msgspec import Struct

from rules.canonical import Json, value_hash
from rules.evaluate.exposure import Exposure
from rules.evaluate.tasks import Labels, Script, Task, task_of
from rules.generate import tasks as generated
from rules.publish.checkpoints import file_hash
from rules.publish.names import MANIFEST, stage_file
from rules.statuses import SOURCE
from rules.tables import ByTask
from store.errors import Error

ROW = [*Labels.__struct_fields__, "messages", "tools", "call_order", "call_order_prefix"]
INSTANCES = stage_file("task_instances.parquet")

_BATCH = 64
_INSTANCE = [
    "task_id",
    "base_task_id",
    "seed",
    "variant_index",
    "fixture_refs",
    "slots_initial",
    "slot_updates",
]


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
        instances = ByTask(self.directory / INSTANCES, _INSTANCE) if with_fields else None
        for batch in batches(self.table, ROW):
            if not (rows := [row for row in batch if row["task_id"] in wanted]):
                continue
            bound = _bound(instances, rows) if instances else {}
            for row in rows:
                script, traits = self.templates[row["template_id"]]
                fields = generated.task_fields(traits, bound[row["task_id"]]) if instances else None
                yield task_of(row, script, fields)

    def recheck(self) -> None:
        for path, expected in self.hashes.items():
            if file_hash(path) != expected:
                mend = "Run the command again once nothing writes there: the replies so far are kept."
                code = "eval_source_changed_during_eval"
                raise Error.at(path, "changed during the evaluation", mend, status=SOURCE, code=code)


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


def _bound(instances: ByTask, rows: list[Json]) -> dict[str, generated.Task]:
    """The values that these tasks' slots were bound to."""
    taken = instances.take(row["task_id"] for row in rows).to_pylist()
    return {row["task_id"]: _instance(row) for row in taken}


def _instance(row: Json) -> generated.Task:
    slots, updates = (json.loads(row[name]) for name in ("slots_initial", "slot_updates"))
    base = row["base_task_id"] if row["variant_index"] else None
    bound = slots, [generated.Update(**update) for update in updates], row["fixture_refs"]
    return generated.Task(row["task_id"], row["seed"], 0, *bound, row["variant_index"], base)


def batches(table: Path, columns: list[str]) -> Iterator[list[Json]]:
    with pq.ParquetFile(table, read_dictionary=["tools"], buffer_size=1 << 16, pre_buffer=False) as file:
        for batch in file.iter_batches(_BATCH, columns=columns, use_threads=False):
            yield batch.to_pylist()
