"""Checking a translation: from its directory alone, and against the publication that it came from."""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import msgspec
import pyarrow.parquet as pq

from rules.canonical import Json, value_hash
from rules.manifests import Check, Faults, holds_own_hash, verified
from rules.publish.checkpoints import file_hash
from rules.publish.contract import column
from rules.publish.names import MANIFEST, PUBLISHED
from rules.publish.rows import COLUMNS
from rules.tables import arrow_schema
from rules.translate.fields import TOOL_DESCRIPTIONS, Rows, batches
from rules.translate.masking import PLACEHOLDER
from rules.translate.names import (
    CONTRACT,
    EVIDENCE,
    FORWARD,
    INVALID,
    QUALITY,
    TRANSLATION_MANIFEST,
    table_name,
)
from rules.translate.release import paths_hash, score_columns
from rules.translate.settings import Metric

_MEND = "Translate again, or fetch a fresh copy."


def verify_translation(directory: Path, source: Path | None = None) -> Json:
    """The manifest, once it is known to describe the files beside it. `source` is a verified publication."""
    checks: list[Check] = [_altered, _incomplete, _at_odds, _misjudged]
    if source:
        checks.append(partial(_unfaithful, source=source))
    return verified(directory / TRANSLATION_MANIFEST, checks, kind="a translation", mend=_MEND, code=INVALID)


def _altered(directory: Path, manifest: Json) -> Faults:
    if manifest["translation_contract"] != CONTRACT:
        yield TRANSLATION_MANIFEST, f"is not of the contract {CONTRACT}, which this version reads"
    elif not holds_own_hash(manifest, "translation_id"):
        yield TRANSLATION_MANIFEST, "was altered"
    listed = {path: manifest["artifacts"][stem] for stem, path in EVIDENCE.items()}
    for name, entry in (listed | {table_name(manifest["language"]): manifest["benchmark"]}).items():
        if entry["file"] != name or not (directory / name).resolve().is_relative_to(directory.resolve()):
            yield TRANSLATION_MANIFEST, f"lists {entry['file']}, which is no file of this translation"
        elif file_hash(directory / name) != entry["content_hash"]:
            yield name, "is missing, or does not have the hash that the manifest lists"
        elif pq.read_metadata(directory / name).num_rows != entry["rows"]:
            yield name, "does not have the row count that the manifest lists"


def _incomplete(directory: Path, manifest: Json) -> Faults:
    name, model = manifest["benchmark"]["file"], manifest["model"]
    if not (model["revision"] or model["weights_digest"]):
        yield TRANSLATION_MANIFEST, "does not pin the translator's weights"
    if not pq.read_schema(directory / name).equals(arrow_schema(COLUMNS)):
        yield name, "does not have the benchmark's columns"
    elif value_hash(column(directory / name, "task_id")) != manifest["task_ids_hash"]:
        yield name, "does not hold the tasks that the manifest names, in their order"
    for name in EVIDENCE.values():
        paths = (batch["field_path"].to_pylist() for batch in batches(directory / name, ["field_path"]))
        if paths_hash(paths) != manifest["field_policy"]["field_paths_hash"]:
            yield name, "does not have a row for each translated field"


def _at_odds(directory: Path, manifest: Json) -> Faults:
    name = manifest["benchmark"]["file"]
    fields = (each for rows in _rows(directory / name, manifest) for each in rows.fields)
    units = _records(directory / EVIDENCE[FORWARD], ["field_path", "translation"])
    for field, (path, translation) in zip(fields, units, strict=True):
        if field.path != path or not _is_restored(field.text, translation):
            yield name, f"does not say at {field.path} what the translator wrote"
            return


def _misjudged(directory: Path, manifest: Json) -> Faults:
    for metric in msgspec.convert(manifest["quality"]["metrics"], list[Metric]):
        pairs = set(_records(directory / EVIDENCE[QUALITY], list(score_columns(metric))))
        if any(not math.isfinite(score) or metric.passes(score) != verdict for score, verdict in pairs):
            yield EVIDENCE[QUALITY], f"has a {metric.type} score at odds with its verdict"


def _unfaithful(directory: Path, manifest: Json, source: Path) -> Faults:
    name = manifest["benchmark"]["file"]
    if manifest["source_run_manifest_content_hash"] != file_hash(source / MANIFEST):
        yield (
            TRANSLATION_MANIFEST,
            f"is of the run {manifest['source_run_id']}, and not of the one in {source}",
        )
        return
    pairs = zip(_rows(source / PUBLISHED, manifest), _rows(directory / name, manifest), strict=True)
    for original, translated in pairs:
        texts = [each.text for each in translated.fields]
        expected = original.localized(texts, manifest["language"])
        if not expected.equals(translated.batch):
            yield name, "differs from its source in more than wording"
            return


def _rows(table: Path, manifest: Json) -> Iterator[Rows]:
    with_tools = TOOL_DESCRIPTIONS in manifest["field_policy"]["localized_fields"]
    return (Rows(batch, with_tools=with_tools) for batch in batches(table))


def _records(table: Path, columns: list[str]) -> Iterator[tuple[Any, ...]]:
    for batch in batches(table, columns):
        yield from zip(*(batch[name].to_pylist() for name in columns), strict=True)


def _is_restored(text: str, translation: str) -> bool:
    """Whether the text is the translation, with something in place of each placeholder."""
    first, *others = _around_placeholders(translation)
    if not others:
        return text == first
    position = len(first)
    for piece in others:
        if (position := text.find(piece, position + 1)) < 0:
            return False
        position += len(piece)
    return text.startswith(first) and text.endswith(others[-1])


@lru_cache(1 << 12)
def _around_placeholders(translation: str) -> list[str]:
    return PLACEHOLDER.split(translation)[::2]
