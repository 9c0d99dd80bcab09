"""`bfcl translate`."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from bfcl.api.workspace import Overrides, StrPath, opened_store, program_digest
from rules.canonical import json_file
from rules.models.journal import Journal
from rules.publish.names import MANIFEST
from rules.translate.asking import Asker
from rules.translate.config import TranslationConfig, load_translation_config
from rules.translate.names import (
    INVALID,
    JOURNAL,
    TRANSLATION_MANIFEST,
    is_table,
    table_name,
    translation_view,
)
from rules.translate.outcomes import requests_due, translate_all
from rules.translate.release import write_release
from rules.translate.source import Source
from rules.translate.translator import Translator
from store.digests import digest_of
from store.disk import files_below
from store.engine import Progress
from store.errors import Error
from store.local import Store
from store.objects import Damaged, File
from store.replies import Replies
from store.runs import Run, Step
from store.toolchain import library_version
from store.views import sole_writer

DEFAULT_CONFIG = "translate.yaml"


class TranslationResult(Struct, frozen=True, kw_only=True):
    status: Literal["translated", "up_to_date", "dry_run"]
    output_dir: str
    language: str
    rows: int
    units: int  # The fields that are translated.
    distinct_texts: int  # Among them, once masked.
    model_requests: int  # Sent by this call. Of a dry run: those that are due, not counting second attempts.
    translation_id: str | None = None
    low_quality_texts: int = 0  # Under a threshold, and accepted by the config.
    untranslated_texts: int = 0  # Sentences that came back unchanged, and were accepted likewise.


def translate(
    config: StrPath = DEFAULT_CONFIG,
    *,
    overrides: Overrides | None = None,
    dry_run: bool = False,
    store: StrPath | None = None,
    progress: Progress | None = None,
) -> TranslationResult:
    """Write a localized copy of a published benchmark, asking the model only what it has not answered.

    `overrides` maps dotted config keys to values. A `dry_run` sends and writes nothing. A refusal raises
    `Error`, and leaves an earlier translation whole.
    """
    try:
        loaded = load_translation_config(config, overrides or {})
        with opened_store(store) as opened:
            _check_destination(loaded)
            source = Source(loaded, opened.objects)
            return (
                _estimate(loaded, source, opened) if dry_run else _release(loaded, source, opened, progress)
            )
    except Error as error:
        coded = (replace(problem, code=problem.code or INVALID) for problem in error.problems)
        raise Error(*coded, status=error.status) from None


def _check_destination(config: TranslationConfig) -> None:
    """Only a translation into the same language is replaced. Users may keep notes beside one."""
    names = {name for name in files_below(config.output_dir) if not name.startswith(".")}
    if names & {JOURNAL, TRANSLATION_MANIFEST}:
        names = set(filter(is_table, names)) - {table_name(config.settings.target_language)}
    if names:
        raise Error.at(config.output_dir, f"already holds {min(names)}", "Choose another expt_name.")


def _estimate(config: TranslationConfig, source: Source, store: Store) -> TranslationResult:
    with _translator(config, source, store, is_dry=True) as (translator, _):
        texts = source.texts()
        return TranslationResult(
            status="dry_run",
            output_dir=str(config.output_dir),
            language=config.settings.target_language,
            rows=source.manifest["publication"]["published"]["rows"],
            units=texts.units.total(),
            distinct_texts=len(texts.units),
            model_requests=requests_due(texts, translator),
        )


def _release(
    config: TranslationConfig, source: Source, store: Store, progress: Progress | None
) -> TranslationResult:
    objects, recipe = store.objects, _recipe(config, source)
    with _translator(config, source, store, is_dry=False) as (translator, asker):
        if not (files := _made_before(recipe, config, store)):
            outcomes = translate_all(texts := source.texts(), translator, config.settings, progress)
            files = write_release(config, source, texts, outcomes, objects)
        manifest = json.loads(objects.get(files[TRANSLATION_MANIFEST].content))
        known = store.runs.get(run_id := manifest["translation_id"])
        created_at = known.created_at if known else datetime.now(UTC).isoformat(timespec="microseconds")
        inputs = objects.put_tree({MANIFEST: objects.put_file(source.manifest_bytes)})
        made = objects.put_tree(files), objects.put(list[Step]()), objects.put(recipe), inputs
        store.runs.put(Run(run_id, "translation", created_at, str(config.output_dir), *made))
        changes = translation_view(store, config.output_dir).show(files, run_id)
    return TranslationResult(
        status="translated" if changes else "up_to_date",
        output_dir=str(config.output_dir),
        language=manifest["language"],
        rows=manifest["benchmark"]["rows"],
        units=manifest["field_policy"]["unit_count"],
        model_requests=asker.client.requests,
        translation_id=run_id,
        **{key: count for key, count in manifest["quality"].items() if key.endswith("_texts")},
    )


@contextmanager
def _translator(
    config: TranslationConfig, source: Source, store: Store, *, is_dry: bool
) -> Iterator[tuple[Translator, Asker]]:
    with ExitStack() as stack:
        path, journal = config.output_dir / JOURNAL, None
        if path.exists() or not is_dry:
            stack.enter_context(sole_writer(config.output_dir))
            path.parent.mkdir(exist_ok=True)
            journal = stack.enter_context(closing(Journal(path, "request_hash", "translation_cache")))
        asker = Asker(config.settings.model, Replies(store), journal, is_dry=is_dry)
        stack.callback(asker.client.close)
        yield Translator(config.settings, source.language, asker.ask), asker


def _recipe(config: TranslationConfig, source: Source) -> bytes:
    """All that the files depend on, beside the recorded replies."""
    tools = {name: library_version(name) for name in ("pyarrow", "sacrebleu")} | {"bfcl": program_digest()}
    return json_file(config.payload | {"source_run_manifest": source.manifest_hash, "versions": tools})


def _made_before(recipe: bytes, config: TranslationConfig, store: Store) -> dict[str, File] | None:
    """The files of this directory's last run, if its recipe was the same."""
    run = store.runs.get(translation_view(store, config.output_dir).run_id or "")
    with suppress(Damaged):
        # An empty journal is filled again from the store, which takes a pass over the texts.
        if run and run.recipe.digest == digest_of(recipe) and (config.output_dir / JOURNAL).stat().st_size:
            files = store.objects.get(run.files).files
            return files if all(store.objects.has(file.content.digest) for file in files.values()) else None
    return None
