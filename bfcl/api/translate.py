"""`bfcl translate`."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from bfcl.api.sharing import push_run
from bfcl.api.workspace import Overrides, StrPath, opened_store, program_digest
from rules.canonical import json_file
from rules.models.journal import Journal
from rules.publish.checkpoints import file_hash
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
from store.connection import Connection
from store.digests import digest_of, refs_in
from store.disk import files_below
from store.downloads import Downloads
from store.engine import Progress
from store.errors import Error
from store.local import Store
from store.objects import Damaged
from store.remote import Remote, Shared
from store.replies import ActionReplies
from store.runs import Run, Step
from store.toolchain import library_version
from store.views import sole_writer

DEFAULT_CONFIG = "translate.yaml"


class TranslationResult(Struct, kw_only=True):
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
    warnings: list[str] = []
    pushed: Shared | None = None


def translate(
    config: StrPath = DEFAULT_CONFIG,
    *,
    overrides: Overrides | None = None,
    dry_run: bool = False,
    store: StrPath | None = None,
    remote: StrPath | None = None,
    push: bool = False,
    progress: Progress | None = None,
) -> TranslationResult:
    """Write a localized copy of a published benchmark, asking the model only what it has not answered.

    `overrides` maps dotted config keys to values. A `dry_run` asks no model and writes no release. Replies
    are taken from `remote`, else `BFCL_REMOTE`, and go there only with `push`. A refusal raises `Error`, and
    leaves an earlier translation whole.
    """
    is_pushing = push and not dry_run
    shared = Remote.required(remote, create=True) if is_pushing else Remote.chosen(remote)
    try:
        loaded = load_translation_config(config, overrides or {})
        with opened_store(store) as opened, ExitStack() as stack:
            _check_destination(loaded)
            downloads = shared and stack.enter_context(
                closing(Downloads(opened, Connection(shared, "build")))
            )
            replies = ActionReplies(opened, downloads.borrow_replies if downloads else None)
            job = _Job(loaded, Source(loaded, opened.objects), opened, replies, progress)
            result = job.estimate() if dry_run else job.release(shared if is_pushing else None)
            if downloads and (warning := downloads.warning()):
                result.warnings.append(warning)
            return result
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


@dataclass
class _Job:
    config: TranslationConfig
    source: Source
    store: Store
    replies: ActionReplies
    progress: Progress | None

    def estimate(self) -> TranslationResult:
        with self._translator(is_dry=True) as (translator, _):
            texts = self.source.texts()
            return TranslationResult(
                status="dry_run",
                output_dir=str(self.config.output_dir),
                language=self.config.settings.target_language,
                rows=self.source.manifest["publication"]["published"]["rows"],
                units=texts.units.total(),
                distinct_texts=len(texts.units),
                model_requests=requests_due(texts, translator),
            )

    def release(self, push_to: Remote | None) -> TranslationResult:
        config, objects = self.config, self.store.objects
        with self._translator(is_dry=False) as (translator, asker):
            # A push sends from the store, and only translating gives it the replies of a copied journal.
            reusable = None if push_to else self._made_before()
            run = reusable or self._translate(translator)
            files = objects.get(run.files).files
            changes = translation_view(self.store, config.output_dir).show(files, run.id)
        manifest = json.loads(objects.get(files[TRANSLATION_MANIFEST].content))
        result = TranslationResult(
            status="translated" if changes else "up_to_date",
            output_dir=str(config.output_dir),
            language=manifest["language"],
            rows=manifest["benchmark"]["rows"],
            units=manifest["field_policy"]["unit_count"],
            model_requests=asker.client.requests,
            translation_id=run.id,
            distinct_texts=manifest["quality"]["distinct_texts"],
            low_quality_texts=manifest["quality"]["low_quality_texts"],
            untranslated_texts=manifest["quality"]["untranslated_texts"],
        )
        if push_to:
            result.pushed = push_run(self.store, push_to, run, self.progress)
        return result

    @contextmanager
    def _translator(self, *, is_dry: bool) -> Iterator[tuple[Translator, Asker]]:
        settings, directory = self.config.settings, self.config.output_dir
        with ExitStack() as stack:
            path, journal = directory / JOURNAL, None
            if path.exists() or not is_dry:
                stack.enter_context(sole_writer(directory))
                path.parent.mkdir(exist_ok=True)
                journal = stack.enter_context(closing(Journal(path, "request_hash", "translation_cache")))
            asker = Asker(settings.model, self.replies, journal, is_dry=is_dry)
            stack.callback(asker.client.close)
            yield Translator(settings, self.source.language, asker.ask), asker

    def _recipe(self) -> bytes:
        """All that the files depend on."""
        tools = {name: library_version(name) for name in ("pyarrow", "sacrebleu")}
        inputs = {
            "source_run_manifest": self.source.manifest_hash,
            "replies": file_hash(self.config.output_dir / JOURNAL),
            "versions": tools | {"bfcl": program_digest()},
        }
        return json_file(self.config.payload | inputs)

    def _translate(self, translator: Translator) -> Run:
        objects, texts = self.store.objects, self.source.texts()
        outcomes = translate_all(texts, translator, self.config.settings, self.progress)
        files = write_release(self.config, self.source, texts, outcomes, objects)
        run_id = json.loads(objects.get(files[TRANSLATION_MANIFEST].content))["translation_id"]
        known = self.store.runs.get(run_id)
        run = Run(
            id=run_id,
            kind="translation",
            created_at=known.created_at if known else datetime.now(UTC).isoformat(timespec="microseconds"),
            directory=str(self.config.output_dir),
            files=objects.put_tree(files),
            trace=objects.put(list[Step]()),
            recipe=objects.put(self._recipe()),
            inputs=objects.put_tree({MANIFEST: objects.put_file(self.source.manifest_bytes)}),
            origin=self.replies.origin,
            replies=objects.put(sorted(self.replies.used)),
        )
        self.store.runs.put(run)
        return run

    def _made_before(self) -> Run | None:
        """This directory's last run, if its recipe was the same and the store has it whole."""
        objects, directory = self.store.objects, self.config.output_dir
        run = self.store.runs.get(translation_view(self.store, directory).run_id or "")
        if not (run and run.is_trusted and run.directory == str(directory)):
            return None
        with suppress(Damaged):
            is_current = run.recipe.digest == digest_of(self._recipe())
            if is_current and all(map(objects.is_intact, objects.closure(refs_in(run)))):
                return run
        return None
