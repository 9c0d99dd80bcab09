"""The files of a translation: the localized table, the evidence, and the manifest that binds them."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rules.canonical import Json, canonical, json_file, value_hash
from rules.publish.rows import COLUMNS
from rules.tables import arrow_schema, write_table
from rules.translate.config import TranslationConfig
from rules.translate.fields import FIELDS_CONTRACT, batches
from rules.translate.manifest import field_policy, findings, lineage
from rules.translate.names import (
    BACKWARD,
    EVIDENCE,
    FORWARD,
    QUALITY,
    TRANSLATION_MANIFEST,
    table_name,
)
from rules.translate.settings import Metric, Settings
from rules.translate.source import Source, Texts
from rules.translate.translator import Translated
from store.objects import File, Objects

_UNITS = {"translation_id": "string", "field_path": "string", "text": "int32"}  # The text's number.


def write_release(
    config: TranslationConfig, source: Source, texts: Texts, outcomes: dict[str, Translated], objects: Objects
) -> dict[str, File]:
    """Memory holds the distinct texts and one batch of rows. The units wait on disk."""
    settings, units = config.settings, objects.draft()
    name = table_name(settings.target_language)
    localized = _localized(source, outcomes, settings.target_language, units)
    files = {name: write_table(objects, arrow_schema(COLUMNS), localized)}
    for stem, columns in _evidence(source.language, outcomes, settings).items():
        files[EVIDENCE[stem]] = _for_each_unit(units, pa.table(columns), objects)
    manifest = lineage(config, source) | findings(settings, texts, outcomes)
    manifest["field_policy"] = field_policy(settings) | {
        "field_paths_hash": paths_hash(batch["field_path"].to_pylist() for batch in batches(units)),
        "unit_count": texts.units.total(),
    }
    manifest["benchmark"] = _listed(name, files) | {"schema_fingerprint": files[name].schema}
    manifest["artifacts"] = {stem: _listed(path, files) for stem, path in EVIDENCE.items()}
    manifest["translation_id"] = value_hash(manifest)
    return files | {TRANSLATION_MANIFEST: objects.put_file(json_file(manifest))}


def paths_hash(parts: Iterable[list[str]]) -> str:
    """The `value_hash` of one list, taken a part at a time."""
    hasher = hashlib.sha256(b"[")
    for number, part in enumerate(filter(None, parts)):
        hasher.update((b"," if number else b"") + canonical(part)[1:-1].encode())
    hasher.update(b"]")
    return f"sha256:{hasher.hexdigest()}"


def _localized(source: Source, outcomes: dict[str, Translated], language: str, units: Path) -> Iterator[Any]:
    numbers, schema = {text: number for number, text in enumerate(outcomes)}, arrow_schema(_UNITS)
    with pq.ParquetWriter(units, schema) as writer:
        for rows, masked, _ in source.units():
            ids = [
                value_hash([FIELDS_CONTRACT, source.manifest_hash, each.path, each.text])
                for each in rows.fields
            ]
            paths = [each.path for each in rows.fields]
            writer.write_table(pa.table([ids, paths, [numbers[each.text] for each in masked]], schema=schema))
            texts = [each.restored(outcomes[each.text].translation) for each in masked]
            yield pa.Table.from_batches([rows.localized(texts, language)])


def _evidence(language: str, outcomes: dict[str, Translated], settings: Settings) -> dict[str, Json]:
    """By table, its columns, with a row for each distinct text."""
    done = outcomes.values()
    texts = list(outcomes)
    there, back = [each.translation for each in done], [each.backtranslation for each in done]
    source, target = ([each] * len(texts) for each in (language, settings.target_language))
    quality: Json = {"source_text": texts, "translation": there, "backtranslation": back}
    for number, metric in enumerate(settings.backtranslation_quality_metrics):
        score, verdict = score_columns(metric)
        quality[score] = [each.scores[number] for each in done]
        quality[verdict] = [each.passes[number] for each in done]
    names = "text", "source_language_code", "target_language_code", "translation"
    return {
        FORWARD: dict(zip(names, (texts, source, target, there), strict=True)),
        BACKWARD: dict(zip(names, (there, target, source, back), strict=True)),
        QUALITY: quality | {"is_quality_metric_passed": [all(each.passes) for each in done]},
    }


def score_columns(metric: Metric) -> tuple[str, str]:
    return f"score_{metric.type}", f"score_{metric.type}_passed"


def _for_each_unit(units: Path, by_text: Any, objects: Objects) -> File:
    schema = pa.schema([*arrow_schema(_UNITS).remove(2), *by_text.schema])
    tables = (
        pa.table([*batch.columns[:2], *by_text.take(batch["text"]).columns], schema=schema)
        for batch in batches(units)
    )
    return write_table(objects, schema, tables)


def _listed(name: str, files: dict[str, File]) -> Json:
    return {"file": name, "content_hash": files[name].content_hash, "rows": files[name].rows}
