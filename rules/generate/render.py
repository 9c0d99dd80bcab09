"""The `render` stage: what the user and the assistant say."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from rules.canonical import Json, canonical
from rules.documents.text import suggestion
from rules.generate.guards import Violation
from rules.generate.placeholders import fill_text
from rules.generate.tasks import Task, template_place
from rules.generate.wording import Line, Wording
from rules.tables import Part, Staged
from store.digests import Ref
from store.errors import Error
from store.rule import Rule, Work


class Said(Struct, frozen=True, omit_defaults=True):
    """A turn: `user` or `assistant_text` with its content, or `calls` with their group."""

    kind: str
    content: str | None = None
    call_group: int | None = None


class Surface(Struct, frozen=True, omit_defaults=True):
    """A task's wording."""

    turns: list[Said]
    violations: list[Violation] = []
    source: str = "template"
    paraphrase_model: str | None = None
    paraphrase_model_canonical: str | None = None
    profile_hash: str | None = None

    @property
    def user_turns(self) -> list[str]:
        return [turn.content or "" for turn in self.turns if turn.kind == "user"]


def render(wording: Wording, task: Task) -> Surface:
    values, turns = task.slots_initial, []
    for line in wording.lines:
        if line.kind == "calls":
            turns.append(Said(line.kind, call_group=line.call_group))
        elif update := task.update(line.entry_index):
            values = values | update.values
            turns.append(_say(wording, line, values | update.aliases))
        elif line.slot_name:
            turns.append(_say(wording, line, {"slot_name": line.slot_name} | values))
        else:
            turns.append(_say(wording, line, values))
    return Surface(turns, wording.guards.violations(task, Surface(turns).user_turns))


def _say(wording: Wording, line: Line, values: Json) -> Said:
    where = template_place(wording.template_id)
    try:
        content = fill_text(line.text, values.__getitem__)
    except KeyError as error:
        name = error.args[0]
        mend = suggestion(name, values)
        if name == "slot_name" and line.kind != "user":
            mend = f"Give the milestone a `slot`, and that slot a label in `{wording.guards.language}`."
        raise Error.at(where, f"{{{name}}} in {line.text!r:.80} is no slot", mend) from None
    if not content.strip():
        raise Error.at(where, f"the turn {line.text!r} is blank", "Give it some text.")
    return Said(line.kind, content)


class Render(Rule[Ref[list[Surface]]], frozen=True):
    wording: Ref[Wording]
    tasks: Ref[list[Task]]

    is_cheap = True

    def run(self, work: Work) -> Ref[list[Surface]]:
        wording = work.get(self.wording)
        return work.put([render(wording, task) for task in work.get(self.tasks)])


class RenderedConversations(Part[Staged[Surface]], frozen=True):
    language: str
    system_prompt_id: str

    columns = {
        "task_id": "string",
        "base_task_id": "string",
        "variant_index": "int32",
        **dict.fromkeys(("source", "language", "system_prompt_id"), "string"),
        **dict.fromkeys(("paraphrase_model", "paraphrase_model_canonical", "profile_hash"), "string"),
        "num_user_turns": "int32",
        "accepted": "bool",
        "guard_violations": "string",
        "turns": "string",
    }

    def rows(self, work: Work, shard: Staged[Surface]) -> Iterator[tuple[Task, Json]]:
        for _, task, surface in shard.read(work):
            row = msgspec.structs.asdict(surface) | {
                "task_id": task.task_id,
                "base_task_id": task.base_task_id or task.task_id,
                "variant_index": task.variant_index,
                "language": self.language,
                "system_prompt_id": self.system_prompt_id,
                "num_user_turns": len(surface.user_turns),
                "accepted": not surface.violations,
                "guard_violations": canonical(msgspec.to_builtins(surface.violations)),
                "turns": canonical(msgspec.to_builtins(surface.turns)),
            }
            yield task, row
