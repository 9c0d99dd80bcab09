"""An evaluation's directory. A finished result in it stands until a rescoring has run to its end."""

import uuid
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from shutil import copyfile
from typing import Self

import msgspec

from rules.canonical import Json
from rules.evaluate import names
from rules.evaluate.caches import CODES, Caches, open_caches
from rules.evaluate.config import EvalConfig
from rules.evaluate.reports import Stamp, failure_report
from rules.evaluate.source import Source
from rules.evaluate.verification import INVALID, is_as_listed
from rules.manifests import holds_own_hash, read_json
from rules.statuses import CONFLICT, SOURCE
from store.disk import write_whole
from store.errors import Error
from store.local import Store
from store.objects import File
from store.views import View, sole_writer


class Folder(ExitStack):
    def __init__(self, config: EvalConfig, store: Store, *, rescore: bool) -> None:
        super().__init__()
        self.documents: dict[str, bytes] = {}  # The JSON files so far.
        self._began = datetime.now(UTC)
        self._config = config
        self._root = config.output_dir
        self._store = store
        self._rescore = rescore
        self._view = View(store, self._root, seal=names.EVAL_MANIFEST, owns=names.REWRITTEN.__contains__)

    def __enter__(self) -> Self:
        self.enter_context(sole_writer(self._root))
        self._report, self._manifest = self._read(names.REPORT), self._read(names.EVAL_MANIFEST)
        self.is_finished = self._view.is_sealed or self._report.get("status") == "complete"
        return self

    @contextmanager
    def caches(self, *, fresh: bool) -> Iterator[Caches]:
        """Each line proves itself. The manifest also proves that none was taken out or forged."""
        if self._view.is_sealed and not holds_own_hash(self._manifest, "manifest_hash"):
            path, mend = self._root / names.EVAL_MANIFEST, "Restore it, or delete it and add --rescore."
            raise Error.at(path, "was altered", mend, status=SOURCE, code=INVALID)
        if name := self._altered(names.CACHES):
            cause, mend = "is not what the manifest beside it lists", "Restore it, or use a new directory."
            raise Error.at(self._root / name, cause, mend, status=SOURCE, code=f"{CODES[name]}_invalid")
        with open_caches(self._config, self._store, fresh=fresh) as caches:
            yield caches

    def stamp(self) -> Stamp:
        """A replay keeps that of the finished evaluation here. Any other run over one needs `rescore`."""
        if self.is_finished and not self._config.envelope.dry_run:
            is_same = self._report.get("eval_config_hash") == self._config.hash
            if not self._rescore:
                self._refuse_all_but_a_replay(is_same)
            if is_same:
                with suppress(msgspec.ValidationError):
                    return msgspec.convert(self._report, Stamp)
        run_id = f"eval-{self._began:%Y%m%dT%H%M%S%fZ}-{uuid.uuid4().hex}"
        return Stamp(run_id, self._began.isoformat(timespec="microseconds"))

    def begin(self) -> None:
        if not self.is_finished:
            self._view.show(self.stored(self.documents))

    @contextmanager
    def recording(self, name: str, source: Source | None = None) -> Iterator[None]:
        """Leave a refusal in its failure file. A source that fails takes every report with it."""
        try:
            yield
        except Error as error:
            if name == names.SOURCE_FAILURE:
                self.documents.clear()
            self.documents[name] = failure_report(self._config, datetime.now(UTC).isoformat(), source, error)
            if self.is_finished:
                write_whole(self._root / name, self.documents[name])
            self.begin()
            raise Error(*error.problems, status=max(error.status, SOURCE)) from None

    def finish(self, files: dict[str, File]) -> None:
        is_replay = self.is_finished and not self._rescore
        if is_replay and self._view.differing({names.REPORT: files[names.REPORT]}):
            raise self._conflict("whose report differs from this run's")
        self._view.show({name: file for name, file in files.items() if name not in names.CACHES})

    def stored(self, documents: dict[str, bytes]) -> dict[str, File]:
        return {name: self._store.objects.put_file(data) for name, data in documents.items()}

    def cache_files(self) -> dict[str, File]:
        objects = self._store.objects
        present = [path for name in names.CACHES if (path := self._root / name).exists()]
        return {path.name: objects.adopt(copyfile(path, objects.draft())) for path in present}

    def _refuse_all_but_a_replay(self, is_same_config: bool) -> None:
        if not is_same_config:
            raise self._conflict("of another config or benchmark")
        if not all(candidate.pin for candidate in self._config.settings.candidates):
            raise self._conflict("of a model whose weights are not pinned, and may have changed since")
        if name := self._altered(names.REWRITTEN):
            raise self._conflict(f"whose {name} was altered")

    def _altered(self, among: Container[str]) -> str | None:
        """One of these files that is here, and is not what the manifest lists."""
        for listed in self._manifest.get("artifacts", {}).values():
            path: Path = self._root / listed["file"]
            if path.name in among and path.exists() and not is_as_listed(path, listed):
                return path.name
        return None

    def _read(self, name: str) -> Json:
        with suppress(Error):
            if isinstance(document := read_json(self._root / name), dict):
                return document
        return {}

    def _conflict(self, which: str) -> Error:
        mend = (
            "Choose a new directory, or add --rescore to score its recorded replies and replace its reports."
        )
        cause = f"holds a finished evaluation {which}"
        return Error.at(self._root, cause, mend, status=CONFLICT, code=INVALID)
