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
from bfcl.audit.releases import KINDS, Publication, Release, of_run
from store.digests import digest_of_file
from store.errors import FAILURE, Error
from store.local import Store
from store.objects import Damaged
from store.provenance import Hit, Index, open_index
from store.runs import Run

NAMED = ("template", "row", "tool", "model")  # These may be spelled `template:NAME`.
HASHED = ("run", "file", "input", "action", "object")  # If one hash is several, the first wins.
ANYTHING = (*NAMED, "task", *HASHED, "input_name")
HASH = re.compile(r"(?:sha256:|blake3:)?([0-9a-f]{4,64})", re.IGNORECASE)

_MOST_OFFERED = 4
_NOUNS = {
    "row": "a fixture row",
    "file": "a run's file",
    "input": "an input",
    "input_name": "an input",
    "action": "an action",
    "object": "an action's output",
}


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
        home = self._home(path.absolute()) if os.path.isfile(path) else None  # noqa: PTH113
        if home and path.absolute() in (Path(home.place(home.marker)), Path(home.place(home.table))):
            return home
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
        """The runs that mention the one thing that a word names, newest first.

        `within` narrows them to one: that run or, if it lacks the thing, what it was made from.
        """
        word = os.fspath(subject)
        for hits in self._readings(word, kinds):
            for run_id in (within.id, *within.sources) if within else (None,):
                if found := [hit for hit in hits if run_id in (None, hit.run.id)]:
                    return _one_thing(word, found)
        raise self._miss(word, kinds, within)

    def _miss(self, word: str, kinds: Collection[str], within: Release | None) -> Error:
        place = f"in the run {within.id}" if within else f"in the store {self.store.root}"
        other = next(filter(None, self._readings(word, set(ANYTHING).difference(kinds))), None)
        if other and not within:
            noun = _NOUNS.get(other[0].kind, f"a {other[0].kind}")
            cause = f"is {noun}, which this command does not take"
            mend = "`bfcl uses` does, and lists its tasks and runs."
        elif os.path.isfile(word):  # noqa: PTH113
            cause = f"no file {place} has these bytes"
            mend = "If it was edited, build again. If it was built elsewhere, pull its run."
        else:
            cause = f"names nothing {place}"
            mend = "`bfcl log` lists the runs. One that was built elsewhere must be pulled first."
        return Error.at(word, cause, mend, status=FAILURE)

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

    def _home(self, file: Path) -> Release | None:
        """The release in whose directory a file lies."""
        for folder in file.parents:
            with suppress(Error, OSError):
                return self._directory(folder)
        return None

    def _readings(self, word: str, kinds: Collection[str]) -> Iterator[list[Hit]]:
        """What the word may mean, the most exact reading first."""
        word = word if os.path.exists(word) else word.strip()  # noqa: PTH110
        if not word.isprintable():
            return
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
        hits, home = self.index.find(digest_of_file(path), kinds), self._home(path)

        def distance(hit: Hit) -> tuple[bool, bool, int]:
            is_here = home and hit.run.id == home.id and Path(home.place(hit.label)) == path
            return not is_here, Path(hit.label).name != path.name, ANYTHING.index(hit.kind)

        # Files with equal bytes are one object. The path says which was meant, and of which run.
        hits.sort(key=distance)
        yield [hit for hit in hits if hit.kind == hits[0].kind]
        # A pack's file that was edited since. Other packs have files of the same name.
        for start in range(1, len(path.parts)):
            named = self.index.find("/".join(path.parts[start:]), {"input_name"} & set(kinds))
            yield [hit for hit in named if self._pack_root(hit) == Path(*path.parts[:start])]
        if "input" in kinds and path.suffix in (".yaml", ".yml") and (config := _config_hash(path)):
            yield self.index.find(config, ["input"])

    def _pack_root(self, hit: Hit) -> Path | None:
        release = self.of(hit)
        return release.pack_root() if isinstance(release, Publication) else None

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


def _config_hash(path: Path) -> str | None:
    from rules.config.loading import load_config

    with suppress(Error):
        return catalog.bare(load_config(path).recipe().written_hash)
    return None


def _one_thing(word: str, hits: list[Hit]) -> list[Hit]:
    named = {
        f"{hit.kind}:{hit.label if hit.kind == 'row' else hit.name}" for hit in hits if hit.kind in NAMED
    }
    if len(named) > 1:
        raise Error.at(word, "names several things", f"Write {' or '.join(sorted(named))}.")
    kind = min((hit.kind for hit in hits), key=ANYTHING.index)
    first: dict[str, Hit] = {}
    for hit in hits:
        if hit.kind == kind:
            first.setdefault(hit.run.id, hit)
    return list(first.values())
