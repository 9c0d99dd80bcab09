"""What the user's turns must and must not say."""

from collections.abc import Iterator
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
        return [
            *(Violation("must_preserve", slot) for slot in self._unstated(task, user_turns, everything)),
            *(Violation("must_omit", slot) for slot in leaked),
            *(
                Violation("must_not_mention", tool=tool)
                for tool in self.tools
                if _mentions(lowered, tool.lower())
            ),
            *(Violation("must_not_mention", phrase=each) for each in self.phrases if each.lower() in lowered),
        ]

    def _unstated(self, task: Task, user_turns: list[str], everything: str) -> Iterator[str]:
        def lacks(text: str, value: Any) -> bool:
            return not states(text, value, self.language)

        yield from (slot for slot in self.stated_first if lacks(user_turns[0], task.slots_initial[slot]))
        reported = set()
        for slot in self.preserved:
            values = task.corrections(slot) + (
                [] if slot in self.stated_first else [task.slots_initial[slot]]
            )
            for _ in {canonical(value) for value in values if lacks(everything, value)}:
                reported.add(slot)
                yield slot
        for slot, turns in self.answers:
            if slot not in reported and all(
                lacks(user_turns[turn], task.slots_initial[slot]) for turn in turns
            ):
                yield slot


def _mentions(text: str, tool: str) -> bool:
    return tool in text and names(text, tool)
