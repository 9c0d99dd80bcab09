"""The held-out policy: rows and templates that no published task may use."""

from collections.abc import Iterator

import msgspec

from rules.canonical import Json, value_hash
from rules.documents.nodes import Node
from rules.documents.text import suggestion
from rules.documents.typed import read
from rules.pack.fixtures import fixture_ref, primary_key, rows_of
from rules.pack.formats import HeldOutFile, Manifest
from store.errors import Problem, refuse

CONTRACT_VERSION = "1.0"


class HeldOut(msgspec.Struct, frozen=True):
    declared: HeldOutFile  # With its lists sorted.
    source: str
    keys: dict[str, str]  # The primary key of each collection that has reserved rows.
    text_ids: list[str]  # The reserved ids that are strings. A number could be any quantity.

    @property
    def fixture_refs(self) -> list[str]:
        return sorted(fixture_ref(name, key) for name, ids in self.declared.fixtures.items() for key in ids)

    def visible(self, fixtures: Json) -> Json:
        """The fixtures that the backend may see."""
        if self.declared.policy.fixtures_in_backend_state:
            return fixtures
        kept = {}
        for name, key in self.keys.items():
            ids = set(self.declared.fixtures[name])
            kept[name] = [
                row for row in fixtures[name] if not (isinstance(row, dict) and str(row.get(key)) in ids)
            ]
        return fixtures | kept

    def normalized(self) -> Json:
        return {**msgspec.to_builtins(self.declared), "source": self.source}

    def summary(self) -> Json:
        """The policy as reports state it: counts and a hash, but no reserved id."""
        refs, templates = self.fixture_refs, self.declared.templates
        terms = {"contract_version": CONTRACT_VERSION, "version": self.declared.version}
        terms |= msgspec.to_builtins(self.declared.policy)
        return terms | {
            "source": self.source,
            "fixture_ref_count": len(refs),
            "template_count": len(templates),
            "policy_hash": value_hash(terms | {"fixture_refs": refs, "template_ids": templates}),
        }


def read_held_out(node: Node, manifest: Manifest, fixtures: Json | None, template_ids: list[str]) -> HeldOut:
    declared = read(node, HeldOutFile)
    problems = list(_unknown(node.place("templates"), "template", declared.templates, template_ids))
    keys: dict[str, str] = {}
    text_ids: list[str] = []
    for name, ids in declared.fixtures.items():
        where, rows = node.place("fixtures", name), rows_of(fixtures, name)
        if rows is None:
            problems.append(
                Problem(where, f"there is no collection `{name}`", suggestion(name, fixtures or ()))
            )
        if rows is None or not ids:
            continue
        key = primary_key(name, {field for row in rows for field in row}, manifest.primary_keys.get(name))
        by_text = {str(row[key]): row[key] for row in rows if key and row.get(key) is not None}
        if key is None or len(by_text) < sum(row.get(key) is not None for row in rows):
            mend = f"Name a field that is unique in primary_keys.{name} of the manifest."
            problems.append(Problem(where, f"{name} has no unique primary key", mend))
            continue
        problems += _unknown(where, f"row of {name}", ids, list(by_text))
        for both in sorted(set(ids) & set(map(str, manifest.absent(name)))):
            problems.append(Problem(where, f"`{both}` is also in absent_ids", "Remove it from one list."))
        keys[name] = key
        text_ids += [each for each in ids if isinstance(by_text.get(each), str)]
    refuse(problems)
    ordered = {name: sorted(ids) for name, ids in sorted(declared.fixtures.items())}
    declared = msgspec.structs.replace(declared, fixtures=ordered, templates=sorted(declared.templates))
    return HeldOut(declared, manifest.held_out or "", keys, sorted(text_ids))


def _unknown(where: str, noun: str, ids: list[str], known: list[str]) -> Iterator[Problem]:
    remaining, everything = set(known), set(known)
    for each in ids:
        if each not in everything:
            yield Problem(where, f"`{each}` is no {noun}", suggestion(each, known))
        elif each not in remaining:
            yield Problem(where, f"`{each}` is listed twice", "List it once.")
        remaining.discard(each)
