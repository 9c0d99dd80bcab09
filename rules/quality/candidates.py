"""The rows that `dedup_balancing` chooses among, reduced to what it compares."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from rules.canonical import canonical, sha256
from rules.generate.mentions import places
from rules.generate.render import Surface
from rules.generate.tasks import Task, Traits
from rules.publish.rows import Replayed
from rules.publish.screening import Tally
from rules.quality.surface_quality import Assessment
from store.digests import Ref
from store.rule import Rule, Work

DIMENSIONS = (
    "intent",
    "category",
    "required_tools",
    "tools_present",
    "difficulty",
    "turn_class",
    "tool_call_count",
    "turn_policy",
)


class Kind(Struct, frozen=True, cache_hash=True):
    """What the rows of one template share, under the names of its columns in `balanced_tasks.parquet`."""

    intent: str
    category: str
    required_tools: str
    tools_present: str
    difficulty: str
    turn_class: str
    tool_call_count: str
    turn_policy: str
    language: str
    edge_signatures: tuple[str, ...]
    num_turns: int
    num_tool_calls: int
    capability_signature: str

    @property
    def coverage(self) -> tuple[str, ...]:
        """Its coverage bucket."""
        return self.language, self.turn_policy, *self.edge_signatures

    def bucket(self, dimension: str) -> str:
        return str(getattr(self, dimension))


class Candidate(Struct, frozen=True, array_like=True, gc=False):
    task_id: str
    template_id: str
    text: str  # The user's turns, masked.
    case: str  # Equal for rows that execute alike.
    source: str = "template"
    flaws: int = 0  # Checks of its wording that failed or could not be made.


class Candidates(Struct, frozen=True):
    kinds: dict[str, Kind]  # By template.
    rows: list[Candidate]

    @classmethod
    def read(cls, work: Work, parts: "Parts") -> "Candidates":
        whole = cls({}, [])
        for part in map(work.get, parts):
            whole.kinds.update(part.kinds)
            whole.rows.extend(part.rows)
        return whole

    def kind(self, row: Candidate) -> Kind:
        return self.kinds[row.template_id]


Parts = list[Ref[Candidates]]


def kind_of(traits: Traits, num_turns: int, language: str) -> Kind:
    return Kind(
        intent=(traits.intent or "").strip(),
        category=(traits.category or "").strip() or traits.template_id,
        required_tools=canonical(sorted(set(traits.required_tools))),
        tools_present=canonical(sorted(set(traits.tools_present))),
        difficulty=(traits.difficulty or "").strip(),
        turn_class="multi_turn" if num_turns > 1 else "single_turn",
        tool_call_count=str(traits.num_tool_calls) if traits.num_tool_calls < 3 else "3+",
        turn_policy=traits.turn_policy,
        language=language,
        edge_signatures=tuple(traits.edge_signatures),
        num_turns=num_turns,
        num_tool_calls=traits.num_tool_calls,
        capability_signature=sha256(canonical([*_demands(traits), traits.mutates])),
    )


def _demands(traits: Traits) -> list[Any]:
    sets = traits.required_tools, traits.tools_present, traits.success_assertions
    return [*(sorted(set(each)) for each in sets), traits.call_order, traits.call_order_prefix]


def masked_text(task: Task, surface: Surface, language: str) -> str:
    """The user's turns with `<slot>` for each value, so that rows which differ only in values are equal."""
    named = [*task.slots_initial.items()]
    named += [each for update in task.slot_updates for each in (update.values | update.aliases).items()]
    names: dict[str, str] = {}
    for name, value in sorted(named, key=lambda each: each[0]):
        names.setdefault(" ".join(str(value).split()), name)
    text = "\n".join(" ".join(turn.split()) for turn in surface.user_turns)
    for start, end, value in reversed(places(text, names, language)):
        text = f"{text[:start]}<{names[value]}>{text[end:]}"
    return "[user] " + text.replace("\n", "\n[user] ")


class Screened(Struct, frozen=True):
    """A shard, and the verdicts on its rows."""

    replayed: Replayed
    assessments: Ref[list[Assessment | None]] | None
    tally: Ref[Tally]


class ListCandidates(Rule[Ref[Candidates]], frozen=True):
    """The publishable rows of one part of the raw table, in its order."""

    shards: list[Screened]
    language: str

    is_cheap = True

    def run(self, work: Work) -> Ref[Candidates]:
        kinds: dict[str, Kind] = {}
        placed = [each for shard in self.shards for each in self._rows(work, shard, kinds)]
        return work.put(Candidates(kinds, [row for _, row in sorted(placed, key=lambda each: each[0])]))

    def _rows(self, work: Work, shard: Screened, kinds: dict[str, Kind]) -> Iterator[tuple[int, Candidate]]:
        traits, withheld = work.get(shard.replayed.traits), set(work.get(shard.tally).withheld)
        assessments = work.get(shard.assessments) if shard.assessments else None
        labels = traits.intent, traits.category, traits.turn_policy, traits.edge_signatures
        setting = sha256(
            canonical([*_demands(traits), *labels, traits.num_tool_calls, traits.confirmed_call_turns])
        )
        for index, (task, surface, _, replay) in enumerate(shard.replayed.read(work)):
            if replay.reason or task.task_id in withheld:
                continue
            if traits.template_id not in kinds:
                kinds[traits.template_id] = kind_of(traits, len(surface.user_turns), self.language)
            bindings = task.slots_initial, msgspec.to_builtins(task.slot_updates), sorted(task.fixture_refs)
            findings = assessed.findings if assessments and (assessed := assessments[index]) else ()
            yield (
                task.position,
                Candidate(
                    task.task_id,
                    traits.template_id,
                    masked_text(task, surface, self.language),
                    sha256(canonical([setting, *bindings])),
                    surface.source,
                    sum(each.status in ("failed", "error") for each in findings),
                ),
            )
