"""An evaluation's directory. A finished result in it stands until another is whole and may replace it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from shutil import copyfile
from typing import Self

import msgspec

from rules.canonical import Json
from rules.evaluate import names
from rules.evaluate.caches import Caches, open_caches
from rules.evaluate.config import EvalConfig
from rules.evaluate.refusals import CONFLICT, SOURCE
from rules.evaluate.reports import Stamp
from rules.evaluate.verification import is_as_listed, read_json
from store.disk import write_whole
from store.errors import Error
from store.local import Store
from store.objects import File
from store.views import View, sole_writer


class Folder(ExitStack):
    def __init__(self, config: EvalConfig, store: Store, *, rescore: bool) -> None:
        super().__init__()
        self._config = config
        self._root = config.output_dir
        self._store = store
        self._rescore = rescore
        self._view = View(store, self._root, seal=names.EVAL_MANIFEST, owns=names.REWRITTEN.__contains__)

    def __enter__(self) -> Self:
        self.enter_context(sole_writer(self._root))
        self._report, self._manifest = self._read(names.REPORT), self._read(names.EVAL_MANIFEST)
        self._is_finished = self._view.is_sealed or self._report.get("status") == "complete"
        return self

    @contextmanager
    def caches(self) -> Iterator[Caches]:
        """Each line proves itself. The manifest also proves that none was taken out or forged."""
        for listed in self._manifest.get("artifacts", {}).values():
            path = self._root / listed["file"]
            if path.name in names.CACHES and path.exists() and not is_as_listed(path, listed):
                code = f"eval_{'tool_trace' if path.name == names.TOOL_CACHE else 'candidate'}_cache_invalid"
                cause, mend = (
                    "is not what the manifest beside it lists",
                    "Restore it, or use a new directory.",
                )
                raise Error.at(path, cause, mend, status=SOURCE, code=code)
        with open_caches(self._config, self._store) as caches:
            yield caches

    def stamp(self) -> Stamp | None:
        """That of the finished evaluation here, if this run replays it. Refuses to run over it otherwise."""
        if not self._is_finished or self._config.envelope.dry_run:
            return None
        is_same = self._report.get("eval_config_hash") == self._config.hash
        if not (self._rescore or is_same):
            raise self._conflict("of another config or benchmark")
        if not (self._rescore or all(candidate.pin for candidate in self._config.settings.candidates)):
            raise self._conflict("of a model whose weights are not pinned, and may have changed since")
        return msgspec.convert(self._report, Stamp) if is_same else None

    def begin(self, documents: dict[str, bytes]) -> None:
        if not self._is_finished:
            self._view.show(self.stored(documents))

    def fail(self, name: str, failure: bytes, earlier: dict[str, bytes]) -> None:
        if self._is_finished:
            write_whole(self._root / name, failure)
        self.begin(earlier | {name: failure})

    def finish(self, files: dict[str, File]) -> None:
        if (
            self._is_finished
            and not self._rescore
            and self._view.differing({names.REPORT: files[names.REPORT]})
        ):
            raise self._conflict("whose report differs from this run's")
        self._view.show({name: file for name, file in files.items() if name not in names.CACHES})

    def stored(self, documents: dict[str, bytes]) -> dict[str, File]:
        return {name: self._store.objects.put_file(data) for name, data in documents.items()}

    def cache_files(self) -> dict[str, File]:
        objects = self._store.objects
        present = [path for name in names.CACHES if (path := self._root / name).exists()]
        return {path.name: objects.adopt(copyfile(path, objects.draft())) for path in present}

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
        return Error.at(self._root, cause, mend, status=CONFLICT, code="eval_artifact_invalid")
