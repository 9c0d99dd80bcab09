"""The provenance index: which runs mention a name. It holds nothing that the objects and records do not.

The program above says what a run mentions, in sections. A section is named for what it is read from, so
runs that have it in common store it once. The index catches up with the store whenever it is opened.
"""

import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct

from store.digests import digest_of, encode
from store.disk import locked
from store.errors import FAILURE, Error
from store.local import Store
from store.objects import Damaged
from store.runs import Run

_FOLDER = "index"
# Entries are ordered by section first, so that adding a run appends, however large the index is.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS runs (stamp TEXT PRIMARY KEY, id TEXT);
CREATE TABLE IF NOT EXISTS sections (id INTEGER PRIMARY KEY, key TEXT UNIQUE);
CREATE TABLE IF NOT EXISTS holds (
    section REFERENCES sections, run REFERENCES runs ON DELETE CASCADE, PRIMARY KEY (section, run)
);
CREATE TABLE IF NOT EXISTS entries (
    section INTEGER REFERENCES sections ON DELETE CASCADE,
    name TEXT, kind TEXT, label TEXT, size INTEGER, members BLOB
);
CREATE INDEX IF NOT EXISTS names ON entries (section, name);
PRAGMA foreign_keys = ON;
"""
_FIND = """
SELECT runs.id, name, kind, label, size, entries.rowid
FROM holds CROSS JOIN entries USING (section) JOIN runs ON runs.stamp = holds.run WHERE name = ?
"""
_COMPLETE = """
SELECT DISTINCT name FROM sections CROSS JOIN entries ON entries.section = sections.id
WHERE name >= ?1 AND name < ?1 || char(0x10FFFF) AND kind IN (SELECT value FROM json_each(?2)) LIMIT ?3
"""


class Entry(Struct, frozen=True):
    """A name in a run. `members` are the parts of the run that it bears on; None stands for all."""

    name: str
    kind: str
    label: str = ""
    members: list[Any] | None = None


@dataclass(frozen=True)
class Section:
    key: str
    entries: Callable[[], Iterable[Entry]]  # Called only if the index lacks this key.


class Hit(Struct, frozen=True):
    """An entry that was found. Its members, which may be many, are read only when asked for."""

    run: Run
    name: str
    kind: str
    label: str
    size: int | None
    entry: int


Describe = Callable[[Run], Iterable[Section]]


class Index:
    def __init__(self, database: sqlite3.Connection, runs: list[Run], describe: Describe) -> None:
        self._database = database
        self._runs = {run.id: run for run in runs}
        database.executescript(_SCHEMA)
        self._catch_up({digest_of(encode(run)): run for run in runs}, describe)

    def find(self, name: str, kinds: Collection[str]) -> list[Hit]:
        """Newest run first."""
        rows = self._database.execute(_FIND, [name])
        hits = [Hit(self._runs[run_id], *entry) for run_id, *entry in rows if entry[1] in kinds]
        hits.sort(key=lambda hit: (len(hit.label), hit.label))
        return sorted(hits, key=lambda hit: (hit.run.created_at, hit.run.id), reverse=True)

    def complete(self, prefix: str, kinds: Collection[str], most: int) -> list[str]:
        """Some of the names that start so."""
        rows = self._database.execute(_COMPLETE, [prefix, encode(list(kinds)).decode(), most])
        return sorted(name for (name,) in rows)

    def members(self, hit: Hit) -> list[Any]:
        (data,) = self._database.execute(
            "SELECT members FROM entries WHERE rowid = ?", [hit.entry]
        ).fetchone()
        return msgspec.json.decode(data, type=list)

    def _catch_up(self, runs: dict[str, Run], describe: Describe) -> None:
        known = {stamp for (stamp,) in self._database.execute("SELECT stamp FROM runs")}
        for stamp in runs.keys() - known:
            # A run that cannot be read is left out, and tried again next time: a pull may complete it.
            with suppress(Damaged, Error), self._database:
                self._database.execute("INSERT INTO runs VALUES (?, ?)", [stamp, runs[stamp].id])
                for section in describe(runs[stamp]):
                    held = [self._section(section), stamp]
                    self._database.execute("INSERT OR IGNORE INTO holds VALUES (?, ?)", held)
        if gone := known - runs.keys():
            with self._database:
                self._database.executemany("DELETE FROM runs WHERE stamp = ?", zip(gone))
                self._database.execute("DELETE FROM sections WHERE id NOT IN (SELECT section FROM holds)")

    def _section(self, section: Section) -> object:
        for (number,) in self._database.execute("SELECT id FROM sections WHERE key = ?", [section.key]):
            return number
        number = self._database.execute("INSERT INTO sections (key) VALUES (?)", [section.key]).lastrowid
        rows = (
            (number, each.name, each.kind, each.label, _size(each), encode(each.members))
            for each in section.entries()
        )
        self._database.executemany("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?)", rows)
        return number


@contextmanager
def open_index(store: Store, describe: Describe, version: int) -> Iterator[Index]:
    """The index, up to date, and this process's alone until it is closed. `version` is that of `describe`."""
    path = store.root / _FOLDER / f"{version}.sqlite"
    path.parent.mkdir(exist_ok=True)
    with locked(path.parent, wait=True):
        try:
            try:
                with closing(sqlite3.connect(path)) as database:
                    database.execute("SELECT count(*) FROM sqlite_master")
            except sqlite3.DatabaseError:
                path.unlink()
            with closing(sqlite3.connect(path)) as database:
                yield Index(database, store.runs.all(), describe)
        except sqlite3.DatabaseError as error:
            path.unlink(missing_ok=True)
            mend = "It is removed. Check free space, then run the command again to have it rebuilt."
            raise Error.at(path, f"the index failed: {error}", mend, status=FAILURE) from None


def drop_index(store: Store) -> None:
    """With it goes all that it says of runs that were forgotten."""
    (folder := store.root / _FOLDER).mkdir(exist_ok=True)
    with locked(folder, wait=True):
        for path in folder.iterdir():
            path.unlink()


def _size(entry: Entry) -> int | None:
    return None if entry.members is None else len(entry.members)
