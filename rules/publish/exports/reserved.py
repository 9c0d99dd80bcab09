"""Held-out fixture rows, which no export may hold."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rules.canonical import Json, canonical
from rules.grouping import grouped
from rules.pack.fixtures import rows_of
from rules.pack.formats import HeldOutPolicy
from rules.pack.held_out import HeldOut
from rules.publish.exports.projection import Slice
from store.digests import Ref
from store.errors import FAILURE, Problem, refuse
from store.objects import File
from store.rule import Rule, Work


class ReservedRow(Struct, frozen=True):
    collection: str
    key: str
    fields: Json

    def is_shown_in(self, value: Any, name: str | None = None) -> bool:
        """Whether some object has this row's id and most of its fields. An id alone only points to it.

        A backend may rename or regroup the fields, or put the object under the id as its `name`.
        """
        if isinstance(value, list):
            return any(map(self.is_shown_in, value))
        if not isinstance(value, dict):
            return False
        own = self.fields[self.key]
        if own in value.values() or name == str(own):
            # Numbers and flags often agree by chance, so they count only under their own names.
            texts = list(_texts(value))
            shared = sum(
                key == self.key or each in texts or (key in value and value[key] == each)
                for key, each in self.fields.items()
            )
            if shared * 2 > len(self.fields):
                return True
        return any(self.is_shown_in(child, key) for key, child in value.items())

    def is_spelled_in(self, text: str) -> bool:
        """Whether a file of any format has this row's id, with all its words and whole numbers close by."""
        plain = [_spellings(each) for each in self.fields.values() if type(each) in (str, int)]
        reach = 4 * len(canonical(self.fields))  # Room for indentation and escapes.
        for found in _spellings(self.fields[self.key]).finditer(text):
            if all(each.search(text, max(found.start() - reach, 0), found.end() + reach) for each in plain):
                return True
        return False


class Reserved(Struct, frozen=True):
    """A held-out policy, and the fixtures that it speaks of."""

    policy: Ref[HeldOut]
    fixtures: File

    def rows(self, work: Work) -> list[ReservedRow]:
        policy, fixtures = work.get(self.policy), json.loads(work.get(self.fixtures.content))
        ids = {name: set(policy.declared.fixtures[name]) for name in policy.keys}
        return [
            ReservedRow(name, key, row)
            for name, key in policy.keys.items()
            for row in rows_of(fixtures, name) or ()
            if str(row.get(key)) in ids[name]
        ]

    def hidden_from(self, fixtures: File, work: Work) -> File:
        """An oracle's fixtures without the reserved rows, whatever the policy lets a backend see."""
        policy = work.get(self.policy)
        hiding = replace(policy, declared=replace(policy.declared, policy=HeldOutPolicy(False)))
        return work.objects.put_file(
            msgspec.json.encode(hiding.visible(json.loads(work.get(fixtures.content))))
        )


class Sighting(Struct, frozen=True):
    template_id: str
    task_id: str
    row: str  # In words.


class FindReservedRows(Rule[list[Sighting]], frozen=True):
    """A backend that has the reserved rows may return one to a search, and some exports restate results."""

    rows: Ref[Slice]
    reserved: Reserved

    def run(self, work: Work) -> list[Sighting]:
        reserved = [(canonical(row.fields[row.key]).strip('"'), row) for row in self.reserved.rows(work)]

        @cache
        def shown(result: str) -> list[str]:
            return [
                f"{spelled} of {row.collection}"
                for spelled, row in reserved
                if spelled in result and row.is_shown_in(msgspec.json.decode(result))
            ]

        return [
            Sighting(task.template_id, task.task_id, row)
            for task in work.get(self.rows).rows()
            for message in task.messages
            if message.role == "tool"
            for row in shown(message.content or "")
        ]


def refuse_sightings(sightings: Iterable[Sighting], exports: list[str]) -> None:
    """These exports hold every task, so none can be left out. The published table shows the row as well."""
    by_template = grouped(sightings, lambda each: each.template_id)
    mend = (
        "Set policy.fixtures_in_backend_state to false, hold out the template too, "
        f"or turn off the exports that restate results: {', '.join(exports)}."
    )
    causes = (
        f"the results of {len({each.task_id for each in found}):,} of the tasks of template {name} show a "
        f"held-out row, which no export may hold. Task {found[0].task_id} shows {found[0].row}"
        for name, found in by_template.items()
    )
    refuse((Problem("held_out", cause, mend) for cause in causes), FAILURE)


def _texts(value: Json) -> Iterator[str]:
    for child in value.values():
        if isinstance(child, dict):
            yield from _texts(child)
        elif isinstance(child, str):
            yield child


def _spellings(value: object) -> re.Pattern[str]:
    """As a whole word, plain or with JSON's escapes."""
    forms = str(value), json.dumps(str(value))[1:-1]
    return re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, forms))})(?!\w)")
