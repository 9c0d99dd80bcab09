"""The row of a benchmark table."""

from collections.abc import Iterator

import msgspec

from rules.canonical import Json, canonical
from rules.generate.executable_replay import Replay
from rules.generate.expected_trace import Trace
from rules.generate.render import Surface
from rules.generate.tasks import Task, Traits
from rules.generate.wording import Voice
from rules.pack.tools import model_facing
from rules.tables import SHARED_TEXT, Columns, Part
from store.digests import Ref
from store.rule import Work

_TOOL_CALL = {"id": "string", "type": "string", "function": {"name": "string", "arguments": "string"}}
_EXPECTED_CALL = {
    **dict.fromkeys(("turn_index", "call_group", "position_in_group"), "int32"),
    "function_name": "string",
    "arguments": ("string", "string"),
}
COLUMNS: Columns = {
    "task_id": "string",
    "template_id": "string",
    "variant_index": "int32",
    "messages": [
        {"role": "string", "content": "string", "tool_calls": [_TOOL_CALL], "tool_call_id": "string"}
    ],
    "tools": SHARED_TEXT,
    "expected_tool_calls": [_EXPECTED_CALL],
    "success_assertions": ["string"],
    "fixture_refs": ["string"],
    "intent": "string",
    "category": "string",
    "difficulty": "string",
    "required_tools": ["string"],
    "required_tools_fingerprint": "string",
    "tools_present": ["string"],
    "turn_policy": "string",
    "is_multi_turn": "bool",
    "num_tool_calls": "int32",
    "call_order": "string",
    "call_order_prefix": "int32",
    "system_prompt_id": "string",
    "tier": "string",
    "gold_eligible": "bool",
    "validated_by": ["string"],
    "pack_id": "string",
    "pack_version": "string",
    "seed": "uint64",
    "paraphrase_model": "string",
    "paraphrase_model_canonical": "string",
    "held_out_hit": "bool",
    "src": "string",
    "metadata": "string",
}


class Replayed(msgspec.Struct, frozen=True):
    """A shard after replay."""

    traits: Ref[Traits]
    tasks: Ref[list[Task]]
    surfaces: Ref[list[Surface]]
    traces: Ref[list[Trace]]
    replays: Ref[list[Replay]]

    def read(self, work: Work) -> Iterator[tuple[Task, Surface, Trace, Replay]]:
        columns = work.get(self.tasks), work.get(self.surfaces), work.get(self.traces), work.get(self.replays)
        return zip(*columns, strict=True)


def messages(system_prompt: str, surface: Surface, trace: Trace, replay: Replay) -> list[Json]:
    said: list[Json] = [{"role": "system", "content": system_prompt}]
    for turn in surface.turns:
        if turn.kind != "calls":
            said.append({"role": turn.kind.removesuffix("_text"), "content": turn.content})
            continue
        calls, results = [], []
        for number, call in enumerate(trace.calls):
            if call.call_group == turn.call_group:
                function = {"name": call.function_name, "arguments": canonical(call.arguments)}
                calls.append({"id": f"call_{number}", "type": "function", "function": function})
                results.append(
                    {"role": "tool", "content": replay.results[number], "tool_call_id": f"call_{number}"}
                )
        said += [{"role": "assistant", "tool_calls": calls}, *results]
    return said


class RawRows(Part[Replayed], frozen=True):
    tools: Ref[dict[str, Json]]
    voice: Voice
    expt_name: str
    gold_eligible: bool
    has_held_out_policy: bool

    columns = COLUMNS

    def rows(self, work: Work, shard: Replayed) -> Iterator[tuple[Task, Json]]:
        common = self._common(work.get(shard.traits), work.get(self.tools))
        for task, surface, trace, replay in shard.read(work):
            if replay.reason is None:
                yield task, common | self._own(task, surface, trace, replay)

    def _common(self, traits: Traits, tools: dict[str, Json]) -> Json:
        return msgspec.structs.asdict(traits) | {
            "tools": canonical([model_facing(tools[name]) for name in traits.tools_present]),
            "required_tools_fingerprint": canonical(sorted(traits.required_tools)),
            "system_prompt_id": self.voice.system_prompt_id,
            "tier": "gold",
            "gold_eligible": self.gold_eligible,
            "validated_by": ["schema", "replay", *(["assertions"] if traits.success_assertions else [])],
            "held_out_hit": False if self.has_held_out_policy else None,
            "src": f"{traits.pack_id}:{traits.template_id}",
        }

    def _own(self, task: Task, surface: Surface, trace: Trace, replay: Replay) -> Json:
        metadata = {
            "language": self.voice.language,
            "expt_name": self.expt_name,
            "base_task_id": task.base_task_id or task.task_id,
            "surface_source": surface.source,
            "profile_hash": surface.profile_hash,
        }
        return {
            "task_id": task.task_id,
            "variant_index": task.variant_index,
            "messages": messages(self.voice.system_prompt, surface, trace, replay),
            "expected_tool_calls": [
                msgspec.structs.asdict(call)
                | {"arguments": [(name, canonical(value)) for name, value in call.arguments.items()]}
                for call in trace.calls
            ],
            "fixture_refs": task.fixture_refs,
            "seed": task.seed,
            "paraphrase_model": surface.paraphrase_model,
            "paraphrase_model_canonical": surface.paraphrase_model_canonical,
            "metadata": canonical(metadata),
        }
