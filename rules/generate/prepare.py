"""The `prepare` stage: a snapshot, parsed and cut into the narrowest inputs that later rules can have."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import msgspec
from msgspec import Struct

from rules.canonical import Json
from rules.gate import template_slot_sources, template_tool_names
from rules.gate.report import Findings
from rules.generate.expand import Dimension
from rules.generate.shared_rows import followers_of, query_of
from rules.generate.sources import Candidates, Query, candidates
from rules.generate.state_machine import Plan, plan_conversation
from rules.generate.tasks import Origin, Traits
from rules.generate.wording import SurfaceSettings, Voice, Wording, choose_voice, word_template
from rules.oracle.spec import Code
from rules.pack.formats import Case, Confirmation, Slot, SlotUpdate, Template
from rules.pack.held_out import HeldOut
from rules.pack.loading import Pack, load_pack
from rules.pack.normalized import normalized_files, oracle_code, places
from rules.pack.snapshot import Snapshot
from store.digests import Ref
from store.errors import Error, Problem
from store.objects import File, Objects
from store.rule import Rule, Work


class Compiled(Struct, frozen=True):
    """A template in parts, so that an edit to one part reaches only the rules that read it."""

    origin: Origin
    category: str
    traits: Ref[Traits]
    dimensions: list[Dimension]
    plan: Ref[Plan]
    wording: Ref[Wording]
    is_dependent: bool
    is_reserved: bool
    loses_rows: bool  # To the held-out policy.
    max_variants: int | None  # Paraphrases of one task; None sets no limit.


class Prepared(Struct, frozen=True):
    pack_id: str
    pack_version: str
    files: dict[str, File]
    places: Ref[dict[str, str]]
    stats: Json
    tools: Ref[dict[str, Json]]
    cases: Ref[list[Case]]
    confirmation: Confirmation
    code: Code
    endpoint_metadata: Json | None  # As pinned, which every build confirms.
    held_out: Ref[HeldOut] | None
    assertions: dict[str, list[str]]  # By template.
    findings: Findings
    # The rest is empty if there are findings, or if the run's language and wording do not resolve.
    unresolved: list[Problem] = []
    voice: Voice | None = None
    templates: list[Compiled] = []
    bind_attempts: int = 0
    blocked_fixture_refs: list[str] = []


class Prepare(Rule[Prepared], frozen=True):
    pack: Snapshot
    surface_generation: SurfaceSettings

    libraries = ("pyyaml",)
    is_cheap = True

    def run(self, work: Work) -> Prepared:
        return prepare(self.pack, self.surface_generation, work.objects)


def prepare(snapshot: Snapshot, settings: SurfaceSettings, objects: Objects) -> Prepared:
    pack = load_pack(snapshot, objects)
    resolve = cache(partial(candidates, pack))
    findings: Findings = {
        "template_tool_names": list(template_tool_names.check(pack)),
        "template_slot_sources": list(template_slot_sources.check(pack.templates, resolve)),
    }
    prepared = Prepared(
        pack.manifest.pack_id,
        pack.manifest.version,
        {name: objects.put_file(data) for name, data in normalized_files(pack).items()},
        objects.put(places(pack, snapshot)),
        stats={
            "n_tools": len(pack.tools),
            "n_templates": len(pack.templates),
            "n_fixture_collections": len(pack.fixtures or ()),
            "n_validation_cases": len(pack.cases),
            "has_backend": "backend" in snapshot.roles,
            "has_oracle": True,
            "oracle_kind": "python" if "backend" in snapshot.roles else "endpoint",
        },
        tools=objects.put(pack.tools),
        cases=objects.put(pack.cases),
        confirmation=pack.manifest.confirmation,
        code=oracle_code(pack, snapshot, objects, with_reserved_rows=False),
        endpoint_metadata=pack.endpoint.identity if pack.endpoint else None,
        held_out=objects.put(pack.held_out) if pack.held_out else None,
        assertions={template.template_id: template.success_assertions for template in pack.templates},
        findings=findings,
    )
    try:
        return prepared if any(findings.values()) else _compile(prepared, pack, resolve, settings, objects)
    except Error as error:
        return msgspec.structs.replace(prepared, unresolved=list(error.problems))


def _compile(
    prepared: Prepared,
    pack: Pack,
    resolve: Callable[[Query], Candidates],
    settings: SurfaceSettings,
    objects: Objects,
) -> Prepared:
    voice, binder = choose_voice(pack, settings), _Binder(pack, resolve, objects)
    templates, problems = [], list[Problem]()
    for template in pack.templates:
        plan = plan_conversation(template, pack.tools)
        try:
            wording = word_template(pack, template, plan, voice.language, settings)
        except Error as error:
            problems += error.problems
            continue
        origin = Origin(prepared.pack_id, prepared.pack_version, template.template_id)
        dimensions, loses_rows = binder.dimensions(template, plan)
        templates.append(
            Compiled(
                origin=origin,
                category=template.budget_group,
                traits=objects.put(traits_of(origin, template, plan)),
                dimensions=dimensions,
                plan=objects.put(plan),
                wording=objects.put(wording),
                is_dependent=plan.is_dependent,
                is_reserved=pack.is_reserved(template),
                loses_rows=loses_rows,
                max_variants=template.paraphrase.max_variants if template.paraphrase.allowed else 0,
            )
        )
    if problems:
        raise Error(*problems)
    return msgspec.structs.replace(
        prepared,
        voice=voice,
        templates=templates,
        bind_attempts=binder.attempts,
        blocked_fixture_refs=sorted(binder.blocked),
    )


def traits_of(origin: Origin, template: Template, plan: Plan) -> Traits:
    confirmed = [batch.turn_index for batch in plan.batches if batch.is_confirmed]
    fields = msgspec.structs.asdict(template) | msgspec.structs.asdict(origin)
    fields |= {
        "is_multi_turn": len(plan.user_turns) > 1,
        "num_tool_calls": len(plan.calls),
        "has_user_confirmation": bool(confirmed),
        "confirmed_call_turns": confirmed,
    }
    return msgspec.convert(fields, Traits)


def _draws(template: Template, plan: Plan) -> Iterator[tuple[str, Slot | SlotUpdate, int | None, str | None]]:
    """In the order of a task's dimensions: the slot's name, its source, and a correction's turn and alias."""
    for name, slot in sorted(template.slots.items()):
        if not slot.row:
            yield name, slot, None, None
    for turn in plan.user_turns:
        if turn.entry_index is not None:
            for name, update in template.user_simulator_turns[turn.entry_index].slot_updates.items():
                yield name, update, turn.entry_index, update.bind_as


class _Binder:
    """Stores each distinct source once, less its held-out rows, and counts what the policy blocked."""

    def __init__(self, pack: Pack, resolve: Callable[[Query], Candidates], objects: Objects) -> None:
        self.attempts = 0
        self.blocked: set[str] = set()
        self._pack = pack
        self._resolve = resolve
        self._objects = objects
        self._reserved = frozenset(pack.held_out.fixture_refs if pack.held_out else ())
        self._stored = cache(self._store)

    def dimensions(self, template: Template, plan: Plan) -> tuple[list[Dimension], bool]:
        """Also whether the policy takes a row from any of them."""
        # Only the gate expands a reserved template, and it may use whatever rows the backend has.
        is_reserved, held_out = self._pack.is_reserved(template), self._pack.held_out
        sees_all = bool(is_reserved and held_out and held_out.declared.policy.fixtures_in_backend_state)
        dimensions, loses_rows = [], False
        for name, slot, entry, alias in _draws(template, plan):
            stored, blocked = self._stored(query := query_of(template, name, slot), sees_all)
            dimensions.append(Dimension(name, stored, entry, alias, followers_of(template, name)))
            if not is_reserved:
                loses_rows |= bool(blocked)
                self.blocked |= blocked
                self.attempts += len(self._resolve(query).refs)
        return dimensions, loses_rows

    def _store(self, query: Query, sees_all: bool) -> tuple[Ref[Candidates], frozenset[str]]:
        found = self._resolve(query)
        blocked = frozenset() if sees_all else self._reserved.intersection(found.refs)
        return self._objects.put(found.without(blocked)), blocked
