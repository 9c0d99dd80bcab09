"""A store opened for questions, and what the word in a question names."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from bfcl.api.workspace import StrPath, opened_store
from bfcl.audit import catalog
from bfcl.audit.releases import KINDS, Release, of_run
from store.digests import digest_of_file
from store.errors import FAILURE, Error
from store.local import Store
from store.objects import Damaged
from store.provenance import Hit, Index, open_index
from store.runs import Run

NAMED = ("template", "row", "tool", "model")  # These may be spelled `template:NAME`.
HASHED = ("run", "file", "input", "action", "object")  # If one hash is several, the first wins.
HASH = re.compile(r"(?:sha256:|blake3:)?([0-9a-f]{4,64})", re.IGNORECASE)

_MOST_OFFERED = 4


class Archive(ExitStack):
    def __init__(self, store: Store) -> None:
        super().__init__()
        self.store = store

    @cached_property
    def index(self) -> Index:
        describe = partial(catalog.describe, self.store.objects)
        return self.enter_context(open_index(self.store, describe, catalog.VERSION))

    def release(self, subject: StrPath) -> Release:
        """The release in a directory, or that of a run id or of a file."""
        path = Path(subject)
        if os.path.isdir(path):  # noqa: PTH112 - which, unlike Path's, takes a word of any length
            return self._directory(path)
        if path.name in {kind.marker for kind in KINDS.values()} and path.is_file():
            return self._directory(path.parent)
        return self.of(self.find(subject, ("run", "file"))[0])

    def of(self, hit: Hit) -> Release:
        return of_run(hit.run, self.store.objects)

    def source(self, release: Release) -> Release | None:
        """What a translation or an evaluation was made from, as far as the store has it."""
        runs = filter(None, map(self.store.runs.get, release.sources))
        return next((of_run(run, self.store.objects) for run in runs), None)

    def size(self, run: Run) -> int:
        """How many tasks a run published, translated or scored."""
        return self._sizes.get(run.id) or 0

    def task_ids(self, run: Run) -> list[str]:
        return self.members(run, "", "rows")

    def members(self, run: Run, name: str, kind: str) -> list[Any]:
        hits = (hit for hit in self.index.find(name, [kind]) if hit.run.id == run.id)
        return next(map(self.index.members, hits), [])

    def find(self, subject: StrPath, kinds: Collection[str], within: Release | None = None) -> list[Hit]:
        """The runs that mention the one thing that a word names, newest first."""
        word = os.fspath(subject)
        for hits in self._readings(word, kinds) if word.isprintable() else ():
            if hits := [hit for hit in hits if within is None or hit.run.id == within.id]:
                return _one_thing(word, hits)
        place = f"in the run {within.id}" if within else f"in the store {self.store.root}"
        if os.path.isfile(word):  # noqa: PTH113
            mend = "If it was edited, build again. If it was built elsewhere, pull its run."
            raise Error.at(word, f"no file {place} has these bytes", mend, status=FAILURE)
        mend = "`bfcl log` lists the runs. One that was built elsewhere must be pulled first."
        raise Error.at(word, f"names nothing {place} that this command takes", mend, status=FAILURE)

    @cached_property
    def _sizes(self) -> dict[str, int | None]:
        return {hit.run.id: hit.size for hit in self.index.find("", ["rows"])}

    def _directory(self, folder: Path) -> Release:
        for kind in KINDS.values():
            if (folder / kind.marker).is_file():
                release = kind(self.store.objects, None, folder)
                release.run = self.store.runs.get(release.id)
                return release
        mend = f"Name the directory that holds {' or '.join(kind.marker for kind in KINDS.values())}."
        raise Error.at(folder, "holds no publication, translation or evaluation", mend, status=FAILURE)

    def _readings(self, word: str, kinds: Collection[str]) -> Iterator[list[Hit]]:
        """What the word may mean, the most exact reading first."""
        kind, _, name = word.partition(":")
        if kind in NAMED and kind in kinds:
            yield self._named(name, [kind])
        elif os.path.isdir(word):  # noqa: PTH112
            yield self.index.find(catalog.bare(self._directory(Path(word)).id), {"run"} & set(kinds))
        elif os.path.isfile(word):  # noqa: PTH113
            yield from self._file(Path(word).resolve(), kinds)
        else:
            name = match[1].lower() if (match := HASH.fullmatch(word)) else word
            yield self._named(word, kinds) or self.index.find(name, kinds)
            yield self._completed(name, set(kinds) & ({*HASHED, "task"} if match else {"run", "task"}))

    def _named(self, name: str, kinds: Collection[str]) -> list[Hit]:
        rows = self.index.find(name.partition("/")[2], {"row"} & set(kinds))
        return [hit for hit in rows if hit.label == name] or self.index.find(name, kinds)

    def _file(self, path: Path, kinds: Collection[str]) -> Iterator[list[Hit]]:
        hits = self.index.find(digest_of_file(path), kinds)
        # Files with equal bytes are one object. The path says which was meant, and of which run.
        hits.sort(
            key=lambda hit: (path != Path(hit.run.directory, hit.label), Path(hit.label).name != path.name)
        )
        yield [hit for hit in hits if hit.kind == hits[0].kind]
        for start in range(1, len(path.parts)):
            yield self.index.find("/".join(path.parts[start:]), {"input_name"} & set(kinds))

    def _completed(self, prefix: str, kinds: Collection[str]) -> list[Hit]:
        names = self.index.complete(prefix, kinds, _MOST_OFFERED) if prefix else []
        if len(names) > 1:
            raise Error.at(prefix, f"is the start of several names: {', '.join(names)}", "Type more of it.")
        return self.index.find(names[0], kinds) if names else []


@contextmanager
def open_archive(root: StrPath | None) -> Iterator[Archive]:
    with opened_store(root) as store, Archive(store) as archive:
        try:
            yield archive
        except Damaged as damage:
            cause = f"lacks the object {damage.digest}"
            mend = "Fetch its run with `bfcl cache pull RUN`, or build it again from the same inputs."
            raise Error.at(store.root, cause, mend, status=FAILURE) from None


def update_index(store: Store) -> None:
    """Index new runs now, so that the first question is as quick as the rest. If this fails, that will."""
    with suppress(Error, OSError), Archive(store) as archive:
        _ = archive.index


def _one_thing(word: str, hits: list[Hit]) -> list[Hit]:
    named = {
        f"{hit.kind}:{hit.label if hit.kind == 'row' else hit.name}" for hit in hits if hit.kind in NAMED
    }
    if len(named) > 1:
        raise Error.at(word, "names several things", f"Write {' or '.join(sorted(named))}.")
    order = (*NAMED, "task", *HASHED, "input_name")
    kind = min((hit.kind for hit in hits), key=order.index)
    first: dict[str, Hit] = {}
    for hit in hits:
        if hit.kind == kind:
            first.setdefault(hit.run.id, hit)
    return list(first.values())
