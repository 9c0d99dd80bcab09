"""What can be seen in the pack's files without making a task: slips of typing, clashing ids, unused tools."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

from msgspec import Struct

from rules.documents.text import first_few
from rules.generate.sources import fixture_path
from rules.lint.findings import Finding, in_pack, merged
from rules.lint.slips import slips
from rules.pack.fixtures import primary_key, rows_of
from rules.pack.formats import TurnPolicy
from rules.pack.loading import Pack, load_pack
from rules.pack.snapshot import Snapshot
from rules.pack.tools import tool_place
from store.rule import Rule, Work

_MOST_LISTED = 5


class Contents(Struct, frozen=True):
    findings: list[Finding]
    unused_policies: list[str]


class InspectContents(Rule[Contents], frozen=True):
    pack: Snapshot

    libraries = ("pyyaml",)

    def run(self, work: Work) -> Contents:
        pack = load_pack(self.pack, work.objects)
        policies = {template.turn_policy for template in pack.templates if not pack.is_reserved(template)}
        unused = [policy for policy in get_args(TurnPolicy) if policy not in policies]
        return Contents([*merged(slips(pack)), *_clashing_ids(pack), *_unused_tools(pack)], unused)


def _clashing_ids(pack: Pack) -> Iterator[Finding]:
    for collection, key, ids in _primary_keys(pack):
        if repeated := [each for each, count in ids.items() if count > 1]:
            cause = f"several rows of {collection} have the same {key}: {first_few(repeated, _MOST_LISTED)}"
            mend = f"Give each row its own, or name another field in primary_keys.{collection}."
            yield in_pack("repeated_primary_key", "fixtures", collection, cause, mend)
        if present := [str(each) for each in pack.manifest.absent(collection) if str(each) in ids]:
            cause = f"absent_ids.{collection} lists ids that rows have: {first_few(present, _MOST_LISTED)}"
            yield in_pack("absent_id_exists", "manifest absent_ids", collection, cause, "Choose other ids.")


def _primary_keys(pack: Pack) -> Iterator[tuple[str, str, Counter[str]]]:
    manifest = pack.manifest
    relied_on = {fixture_path(slot.source)[0] for each in pack.templates for slot in each.slots.values()}
    relied_on |= {*manifest.primary_keys, *manifest.absent_ids}
    for collection in pack.fixtures or ():
        rows = rows_of(pack.fixtures, collection) or [{}]
        key = primary_key(collection, rows[0], manifest.primary_keys.get(collection))
        # Elsewhere a lone `order_id` is more likely a reference to another collection than a key.
        if key and (collection in relied_on or key in ("id", f"{collection.removesuffix('s')}_id")):
            yield collection, key, Counter(str(row[key]) for row in rows if row.get(key) is not None)


def _unused_tools(pack: Pack) -> Iterator[Finding]:
    published = [template for template in pack.templates if not pack.is_reserved(template)]
    called = {milestone.tool for template in published for milestone in template.assistant_milestones}
    for name in pack.tools:
        if name not in called:
            mend = "Write a template that calls it, unless it is there only to distract."
            yield in_pack("unused_tool", tool_place(name), name, "no published task calls it", mend)
