"""Held-out fixture rows, which no export may hold."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rules.canonical import Json, canonical
from rules.pack.fixtures import rows_of
from rules.pack.formats import HeldOutPolicy
from rules.pack.held_out import HeldOut
from rules.publish.exports.projection import Slice
from store.digests import Ref
from store.errors import FAILURE, Error
from store.objects import File
from store.rule import Rule, Work


class ReservedRow(Struct, frozen=True):
    collection: str
    key: str
    fields: Json

    def is_shown_in(self, value: Any) -> bool:
        """Whether some object has this row's id and most of its fields. An id alone only points to it."""
        if isinstance(value, dict) and value.get(self.key) == self.fields[self.key]:
            shared = sum(name in value and value[name] == each for name, each in self.fields.items())
            if shared * 2 > len(self.fields):
                return True
        children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        return any(map(self.is_shown_in, children))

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
        return [
            ReservedRow(name, key, row)
            for name, key in policy.keys.items()
            for ids in [set(policy.declared.fixtures[name])]
            for row in rows_of(fixtures, name) or ()
            if str(row.get(key)) in ids
        ]

    def hidden_from(self, fixtures: File, work: Work) -> File:
        """An oracle's fixtures without the reserved rows, whatever the policy lets a backend see."""
        policy = work.get(self.policy)
        hiding = replace(policy, declared=replace(policy.declared, policy=HeldOutPolicy(False)))
        return work.objects.put_file(
            msgspec.json.encode(hiding.visible(json.loads(work.get(fixtures.content))))
        )


class RefuseReservedRows(Rule[None], frozen=True):
    """A backend that has the reserved rows may return one to a search, and some exports restate results."""

    rows: Ref[Slice]
    reserved: Reserved

    def run(self, work: Work) -> None:
        reserved = [(canonical(row.fields[row.key]), row) for row in self.reserved.rows(work)]
        for result, task_id in dict(_results(work.get(self.rows))).items():
            for spelled, row in reserved:
                if spelled in result and row.is_shown_in(msgspec.json.decode(result)):
                    cause = f"a result in task {task_id} shows the row {spelled} of {row.collection}"
                    mend = "Set policy.fixtures_in_backend_state to false: no export may hold such a row."
                    raise Error.at("held_out", cause, mend, status=FAILURE)


def _results(rows: Slice) -> Iterator[tuple[str, str]]:
    for row in rows.rows():
        yield from ((each.content or "", row.task_id) for each in row.messages if each.role == "tool")


def _spellings(value: object) -> re.Pattern[str]:
    """As a whole word, plain or with JSON's escapes."""
    forms = str(value), json.dumps(str(value))[1:-1]
    return re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, forms))})(?!\w)")
