"""What the user's turns must and must not say."""

from typing import Any

from msgspec import Struct

from rules.canonical import canonical
from rules.generate.mentions import names, states
from rules.generate.tasks import Task


class Violation(Struct, frozen=True, omit_defaults=True):
    guard: str
    slot: str | None = None
    tool: str | None = None
    phrase: str | None = None


class Guards(Struct, frozen=True):
    """Slots and tools are sorted."""

    language: str
    stated_first: list[str]
    preserved: list[str]
    answers: list[tuple[str, list[int]]]  # A hidden slot, and the user turns that answer a question for it.
    omitted: list[str]
    tools: list[str]
    phrases: list[str]

    def violations(self, task: Task, user_turns: list[str]) -> list[Violation]:
        everything = " \n".join(user_turns)
        lowered, final = everything.lower(), task.slots
        leaked = [slot for slot in self.omitted if states(user_turns[0], final[slot], self.language)]
        named = [tool for tool in self.tools if _mentions(lowered, tool.lower())]
        return [
            *(Violation("must_preserve", slot) for slot in self._unstated(task, user_turns, everything)),
            *(Violation("must_omit", slot) for slot in leaked),
            *(Violation("must_not_mention", tool=tool) for tool in named),
            *(Violation("must_not_mention", phrase=each) for each in self.phrases if each.lower() in lowered),
        ]

    def _unstated(self, task: Task, user_turns: list[str], everything: str) -> list[str]:
        """A slot is listed once for each value that is missing."""

        def lacks(text: str, value: Any) -> bool:
            return not states(text, value, self.language)

        initial = task.slots_initial
        in_opening = [slot for slot in self.stated_first if lacks(user_turns[0], initial[slot])]
        anywhere: list[str] = []
        for slot in self.preserved:
            values = task.corrections(slot)
            if slot not in self.stated_first:
                values.append(initial[slot])
            anywhere += [slot] * len({canonical(value) for value in values if lacks(everything, value)})
        in_answers = [
            slot
            for slot, turns in self.answers
            if slot not in anywhere and all(lacks(user_turns[turn], initial[slot]) for turn in turns)
        ]
        return [*in_opening, *anywhere, *in_answers]


def _mentions(text: str, tool: str) -> bool:
    return tool in text and names(text, tool)
