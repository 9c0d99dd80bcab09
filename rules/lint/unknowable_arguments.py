"""Gold arguments that no user turn, prompt, schema or earlier result supplies."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from rules.canonical import Json, canonical
from rules.generate.executable_replay import Replay
from rules.generate.expected_trace import ExpectedCall, Trace
from rules.generate.mentions import states
from rules.generate.render import Surface
from rules.generate.tasks import Task
from rules.generate.wording import Voice
from rules.lint.arguments import Path, argument_name, leaves, schemas_at, values_by_place
from rules.lint.findings import Finding, in_template, merged
from rules.pack.parameters import Parameters
from rules.pack.tools import parameters_of
from rules.tables import Staged
from store.digests import Ref
from store.rule import Rule, Work

_MEND = "Have the user say it, or put it in the system prompt, the tool's schema or an earlier result."
_SMALL_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve"
_ENGLISH_NUMBERS = dict(enumerate(_SMALL_NUMBERS.split()))


class FindUnknowableArguments(Rule[list[Finding]], frozen=True):
    traces: Staged[Trace]
    surfaces: Ref[list[Surface]]
    replays: Ref[list[Replay]]
    tools: Ref[dict[str, Json]]
    voice: Voice
    tied_slots: list[str]  # Those that share a row, so that one may imply another.

    libraries = ("jsonschema",)

    def run(self, work: Work) -> list[Finding]:
        tools = work.get(self.tools)
        drawn = values_by_place(work.get(self.traces.records))
        reader = Reader(
            self.voice,
            tools,
            {name: Parameters(parameters_of(tool)) for name, tool in tools.items()},
            {place for place, values in drawn.items() if len(values) > 1},
            self.tied_slots,
        )
        tasks = zip(self.traces.read(work), work.get(self.surfaces), work.get(self.replays), strict=True)
        return merged(
            in_template("unknowable_argument", traits.template_id, name, _cause(name, value), _MEND)
            for (traits, task, trace), surface, replay in tasks
            if not (replay.reason or surface.violations)
            for name, value in dict(reader.unknowable(task, surface, trace, replay)).items()
        )


@dataclass(frozen=True)
class Reader:
    """Follows a conversation as a model would, knowing only what has been shown so far."""

    voice: Voice
    tools: dict[str, Json]
    parameters: dict[str, Parameters]
    varying: set[tuple[int, Path]]  # Arguments that differ between tasks, by call number and path.
    tied_slots: list[str]

    def unknowable(
        self, task: Task, surface: Surface, trace: Trace, replay: Replay
    ) -> Iterator[tuple[str, Any]]:
        shown = [self.voice.system_prompt]
        for turn in surface.turns:
            # The assistant's own words are the model's to write, so they tell it nothing.
            if turn.kind == "user":
                shown.append(turn.content or "")
            batch = [(n, call) for n, call in enumerate(trace.calls) if call.call_group == turn.call_group]
            text = "\n".join(shown).casefold()
            for number, call in batch:
                for path, value in leaves(call.arguments):
                    if not (self._is_in(text, value) or self._is_offered(task, number, call, path, value)):
                        yield argument_name(call, path), value
                shown += [str(value) for _, value in leaves(json.loads(replay.results[number]))]

    def _is_in(self, text: str, value: Any) -> bool:
        language = self.voice.language
        if isinstance(value, str | bool | None):  # An argument may join several things that were said.
            words = [word.strip(",;") for word in str(value).casefold().split()]
            return all(states(text, word, language) for word in words if any(map(str.isalnum, word)))
        return any(states(text, each, language) for each in _spellings(value))

    def _is_offered(self, task: Task, number: int, call: ExpectedCall, path: Path, value: Any) -> bool:
        """A schema supplies a value that the wording implies. It cannot say which one a slot has drawn."""
        is_tied = value in (task.slots[name] for name in self.tied_slots)
        is_drawn = (number, path) in self.varying and not is_tied
        if isinstance(value, bool | None) and not is_drawn:
            return True  # Nobody says `true`: the wording implies it.
        parts = schemas_at(self.parameters[call.function_name], call.arguments, path)
        if any(value == part[key] for part in parts for key in ("default", "const") if key in part):
            return True
        function = self.tools[call.function_name]["function"]
        said = [part.get(key) for part in (function, *parts) for key in ("description", "enum", "examples")]
        text = "\n".join(str(leaf) for _, leaf in leaves(said) if leaf is not None)
        return not is_drawn and self._is_in(text.casefold(), value)


def _spellings(number: float) -> Iterator[str]:
    if isinstance(number, float):
        yield from (str(number), f"{number:.2f}", str(number).replace(".", ","))
    if number == int(number):
        yield from (str(int(number)), _ENGLISH_NUMBERS.get(int(number), ""))


def _cause(name: str, value: Any) -> str:
    return f"nothing tells the model that {name} is {canonical(value):.80}"
