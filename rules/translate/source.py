"""A verified publication, read as units: one masked text for each field to translate."""

import json
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path

from rules.canonical import Json, content_hash
from rules.publish.checkpoints import file_hash
from rules.publish.names import MANIFEST, PUBLISHED, stage_file
from rules.publish.verification import verify_publication
from rules.translate.config import TranslationConfig
from rules.translate.fields import Field, Rows, batches
from rules.translate.masking import PREFIX, Masked, mask
from rules.translate.settings import as_tag, primary
from rules.translate.tokens import Tokens, is_distinctive
from store.errors import FAILURE, Error
from store.objects import Objects

_INSTANCES = "task_instances"


@dataclass
class Texts:
    """The distinct masked texts of a benchmark."""

    units: Counter[str] = field(default_factory=Counter)  # How many fields each stands for.
    paths: dict[str, str] = field(default_factory=dict)  # The first of them.
    tokens: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))  # Distinctive, of its rows.
    occurrences: int = 0
    fields_with_tokens: int = 0


class Source:
    """It reads private copies of the tables, so a build of the source cannot change them in mid-run."""

    def __init__(self, config: TranslationConfig, objects: Objects) -> None:
        directory = config.source_dir
        self.manifest_bytes = (directory / MANIFEST).read_bytes()
        self.manifest: Json = verify_publication(directory)
        self.manifest_hash = content_hash(self.manifest_bytes)
        self.table_hash: str = self.manifest["publication"]["published"]["content_hash"]
        self.table = shutil.copyfile(directory / PUBLISHED, objects.draft())
        self._instances = shutil.copyfile(directory / stage_file(f"{_INSTANCES}.parquet"), objects.draft())
        hashes = {
            directory / MANIFEST: self.manifest_hash,
            self.table: self.table_hash,
            self._instances: self.manifest["artifacts"][_INSTANCES]["content_hash"],
        }
        if any(file_hash(path) != expected for path, expected in hashes.items()):
            mend = "Run the command again once nothing writes there."
            raise Error.at(directory, "changed while it was being read", mend, status=FAILURE)
        self.language = _language(self.table, config)
        self._with_tools = config.settings.translate_tool_descriptions

    def units(self) -> Iterator[tuple[Rows, list[Masked], list[set[str]]]]:
        """By batch: its fields, their masked texts, and each row's tokens."""
        for batch in batches(self.table):
            rows, tokens = Rows(batch, with_tools=self._with_tools), self._tokens.by_row(batch)
            yield rows, [self._masked(each, tokens[each.row]) for each in rows.fields], tokens

    def texts(self) -> Texts:
        texts, shared = Texts(), set[str]()
        for rows, units, tokens in self.units():
            distinctive = [set(filter(is_distinctive, each)) for each in tokens]
            for each, (text, hidden) in zip(rows.fields, units, strict=True):
                texts.units[text] += 1
                texts.paths.setdefault(text, each.path)
                if each.is_spoken:
                    texts.tokens[text] |= distinctive[each.row]
                else:
                    shared.add(text)
                texts.occurrences += len(hidden)
                texts.fields_with_tokens += bool(hidden)
        # One set for all of them: a copy each would grow with the rows times the tools.
        of_all = set(filter(is_distinctive, self._all_tokens))
        texts.tokens |= dict.fromkeys(shared, of_all)
        return texts

    @cached_property
    def _tokens(self) -> Tokens:
        return Tokens(self._instances)

    @cached_property
    def _all_tokens(self) -> set[str]:
        return self._tokens.of_all(self.table)

    @cached_property
    def _mask_shared(self) -> Callable[[str], Masked]:
        """Masked by each row's own tokens, a system prompt would come back in wordings that hint at gold."""
        return cache(partial(mask, tokens=self._all_tokens, language=self.language))

    def _masked(self, each: Field, tokens: set[str]) -> Masked:
        if PREFIX in each.text:
            raise Error.at(
                each.path, f"already holds {PREFIX}", "Reword it, and build again.", status=FAILURE
            )
        return mask(each.text, tokens, self.language) if each.is_spoken else self._mask_shared(each.text)


def _language(table: Path, config: TranslationConfig) -> str:
    metadata = (each for batch in batches(table, ["metadata"]) for each in batch["metadata"].to_pylist())
    found = sorted({json.loads(each)["language"] for each in metadata})
    language: str = config.settings.source_language or as_tag(found[0])
    if other := [each for each in found if primary(each) != primary(language)]:
        raise Error(
            config.problem("source_language", f"is {language}, but rows are in {other[0]}", "Remove it.")
        )
    if primary(language) == primary(config.settings.target_language):
        raise Error(config.problem("target_language", "is the source's language", "Name another."))
    return language
