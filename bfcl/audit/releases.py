"""A publication, translation or evaluation, read from its directory or from the store."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar, TypeVar

import msgspec

from bfcl.audit.manifests import EvalReport, Model, RunManifest, TranslationManifest
from rules.canonical import Json
from rules.evaluate import names as evaluation
from rules.publish.names import MANIFEST, PUBLISHED, artifact_key, stage_file
from rules.translate.names import TRANSLATION_MANIFEST
from store.errors import FAILURE, Error
from store.objects import File, Objects
from store.runs import Run

T = TypeVar("T")

_USUAL_ROLES = {
    "manifest": "manifest.yaml",
    "system_prompt": "system_prompt.txt",
    "held_out": "held_out.yaml",
    "tools": "tools.json",
    "fixtures": "fixtures.json",
    "templates": "task_templates.yaml",
    "validation_cases": "validation_cases.yaml",
}


def pack_name(entry: str) -> str:
    """A snapshot's entry, as the pack's author knows it."""
    return entry.removeprefix("tree/")


def experiment_of(run_id: str) -> str:
    """The `expt_name` with which a publication's id starts."""
    return run_id.rsplit("-", 3)[0]


@dataclass
class Release:
    """With a `directory`, files are read as they are there. `run` is None if the store does not know it."""

    objects: Objects
    run: Run | None = None
    directory: Path | None = None
    _verified: dict[str, Path] = field(default_factory=dict)

    kind: ClassVar[str]
    marker: ClassVar[str]  # The file that says what a directory is.

    @property
    def id(self) -> str:
        raise NotImplementedError

    @property
    def table(self) -> str:
        """The file whose rows are its tasks."""
        raise NotImplementedError

    @property
    def sources(self) -> list[str]:
        """The ids of the runs that it was made from, the nearest first."""
        return []

    def models(self) -> list[Model]:
        raise NotImplementedError

    def settings(self) -> Json | None:
        """Its config with the defaults, if that is on record."""
        return msgspec.json.decode(self.objects.get(self.run.recipe), type=Json) if self.run else None

    @cached_property
    def files(self) -> dict[str, File]:
        """As the store has them."""
        return self.objects.get(self.run.files).files if self.run else {}

    def has(self, name: str) -> bool:
        return (self.directory / name).is_file() if self.directory else name in self.files

    def path(self, name: str) -> Path:
        if not self.has(name):
            raise Error.at(self.place(name), "is missing", "This answer needs it.", status=FAILURE)
        if self.directory:
            return self.directory / name
        if name not in self._verified:
            self._verified[name] = self.objects.path(self.files[name].content)
        return self._verified[name]

    def place(self, name: str) -> str:
        return f"{self.directory or (self.run and self.run.id)}/{name}"

    @contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        try:
            yield self.path(name)
        except (ValueError, LookupError, OSError, RecursionError, msgspec.DecodeError) as error:
            mend = "`bfcl verify` checks the directory."
            raise Error.at(self.place(name), f"cannot be read: {error}", mend, status=FAILURE) from None

    def json(self, name: str, kind: type[T]) -> T:
        with self.reading(name) as path:
            return msgspec.json.decode(path.read_bytes(), type=kind)


class Publication(Release):
    kind, marker = "generation", MANIFEST

    @cached_property
    def manifest(self) -> RunManifest:
        return self.json(self.marker, RunManifest)

    @property
    def id(self) -> str:
        return self.manifest.run_id

    @property
    def table(self) -> str:
        return PUBLISHED

    def has(self, name: str) -> bool:
        # A stage file that the manifest does not list is no part of this run.
        is_listed = (key := artifact_key(name)) is None or key in self.manifest.artifacts
        return is_listed and super().has(name)

    def models(self) -> list[Model]:
        roles = [role.named(name) for name, role in self.manifest.models.items() if role.enabled]
        embedder = self.manifest.semantic_deduplication.get("model_identifier")
        return [*roles, Model("embedding", embedder)] if embedder else roles

    def settings(self) -> Json | None:
        return self._request["recipe"]["settings"] if self._request else None

    def roles(self) -> dict[str, str]:
        """The pack's files by role. Only the store knows where a pack departs from the usual names."""
        if not self._request:
            return _USUAL_ROLES
        return {role: pack_name(entry) for role, entry in self._request["pack"]["roles"].items()}

    def pack_root(self) -> Path | None:
        """Where the pack was, on the machine that made the run."""
        name = stage_file("pack_paths.json")
        return Path(self.json(name, Json)["pack_root"]) if self.has(name) else None

    @cached_property
    def _request(self) -> Json | None:
        return super().settings()


class Translation(Release):
    kind, marker = "translation", TRANSLATION_MANIFEST

    @cached_property
    def manifest(self) -> TranslationManifest:
        return self.json(self.marker, TranslationManifest)

    @property
    def id(self) -> str:
        return self.manifest.translation_id

    @property
    def table(self) -> str:
        return Path(self.manifest.benchmark.file).name

    @property
    def sources(self) -> list[str]:
        return [self.manifest.source_run_id]

    def models(self) -> list[Model]:
        return [self.manifest.model.named("translator")]


class Evaluation(Release):
    kind, marker = "evaluation", evaluation.REPORT

    @cached_property
    def manifest(self) -> EvalReport:
        return self.json(self.marker, EvalReport)

    @property
    def id(self) -> str:
        return self.manifest.eval_run_id

    @property
    def table(self) -> str:
        return evaluation.RESULTS

    @property
    def sources(self) -> list[str]:
        translation = self.json(evaluation.SOURCE_REPORT, Json)["translation"]
        return [*([translation["translation_id"]] if translation else []), self.manifest.source_run_id]

    def models(self) -> list[Model]:
        settings = self.settings()
        served = {each["alias"]: each["model"] for each in settings["candidates"]}
        candidates = [
            msgspec.structs.replace(each, model=served.get(each.alias)).named("candidate")
            for each in self.manifest.candidates
        ]
        judge = settings["scoring"].get("judge")
        return [*candidates, Model("judge", judge["model"])] if judge else candidates

    def settings(self) -> Json:
        settings: Json = self.json(evaluation.RESOLVED_CONFIG, Json)["semantic_payload"]
        return settings


KINDS: dict[str, type[Release]] = {each.kind: each for each in (Publication, Translation, Evaluation)}


def of_run(run: Run, objects: Objects) -> Release:
    return KINDS[run.kind](objects, run)
