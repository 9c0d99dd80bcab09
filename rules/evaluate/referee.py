"""What the two protocols share: a referee holds a candidate's turn against gold."""

import copy
import json
from abc import ABC, abstractmethod
from functools import partial
from typing import Any

from msgspec import Struct

from rules.canonical import Json, canonical
from rules.evaluate.arguments import parse_arguments, toolbox_of
from rules.evaluate.episodes import MadeCall, Stop, Stopped, Turn
from rules.evaluate.settings import Scoring
from rules.evaluate.tasks import Task
from rules.generate.result_paths import NoSuchValue, follow
from rules.oracle.interface import Call

MALFORMED = {"reason": "malformed_arguments", "argument": ""}


class Ruling(Struct):
    """What to do about a turn: answer these calls in order, then stop or go on."""

    answers: list[tuple[MadeCall, Call | None]] = []  # Without an operation, the answer is the call's faults.
    stop: Stop | None = None
    user_replies: list[str] = []
    is_last: bool = False


class Referee(ABC):
    def __init__(self, task: Task, scoring: Scoring) -> None:
        self.task = task
        self.scoring = scoring
        self.toolbox = toolbox_of(task.tools)
        self.results: dict[int, str] = {}  # Of the gold calls made so far.
        self.resolved: dict[int, Json] = {}

    @property
    @abstractmethod
    def due(self) -> list[int]:
        """The gold calls that the candidate should make now."""

    @abstractmethod
    def rule_on_calls(self, turn: Turn) -> Ruling: ...

    @abstractmethod
    def rule_on_text(self, turn: Turn) -> Ruling: ...

    def gold_arguments(self, index: int) -> Json:
        """As recorded, but for those that come from a result which is now at hand."""
        recorded = self.task.calls[index].arguments
        dependencies = self.task.script.dependencies.get(index)
        if not dependencies or any(each.producer not in self.results for each in dependencies):
            return recorded
        if index not in self.resolved:
            arguments = copy.deepcopy(recorded)
            for each in dependencies:
                try:
                    _put(arguments, each.at, follow(json.loads(self.results[each.producer]), each.path))
                except (NoSuchValue, ValueError) as miss:
                    detail = f"{each.path} in the result of {self.task.calls[each.producer].name}: {miss}"
                    raise Stopped("dependency_resolution_failed", detail) from None
            self.resolved[index] = arguments
        return self.resolved[index]

    def inspect(self, call: MadeCall, among: list[int]) -> tuple[Json | None, list[int]]:
        """A call's arguments, if they can be read, and which of these gold calls it is. Notes its faults."""
        if (arguments := parse_arguments(call.arguments)) is None:
            call.faults = [MALFORMED]
            return None, []
        gold = {each: self.gold_arguments(each) for each in among if self.task.calls[each].name == call.name}
        # Most right calls are gold's to the letter, and generation has already held gold to the schema.
        text = canonical(arguments)
        same = [index for index, each in gold.items() if canonical(each) == text]
        if same and len(same) == len(gold):
            return arguments, same
        call.faults = [] if same else self.toolbox.faults(call.name, arguments, self.scoring)
        if call.faults or not gold:
            return arguments, []
        comparable = partial(self.toolbox.comparable, call.name, scoring=self.scoring)
        made = comparable(arguments)
        return arguments, [index for index, each in gold.items() if comparable(each) == made]

    def confirms(self, arguments: Json | None) -> bool:
        return arguments is not None and arguments.get(self.task.script.confirmation_parameter) is True

    def match_text(self, turn: Turn, gold_turn: int) -> Stop | None:
        """Note which gold turn a text stands for, and object if it had to be gold's very words."""
        turn.gold_text, gold = gold_turn, self.task.turns[gold_turn].text
        is_last = gold_turn == len(self.task.turns) - 1
        if self.scoring.intermediate_text_matching == "verbatim" and not is_last and turn.content != gold:
            return Stop("wrong_text", f"the text is not {gold!r}")
        return None

    def missing(self) -> Stop:
        names = ", ".join(self.task.calls[index].name for index in self.due)
        return Stop("missing_call", f"answered in text without the expected call of {names}")


def malformed(call: MadeCall) -> Stop:
    return Stop("malformed_arguments", f"the arguments of {call.name} are not a JSON object")


def _put(value: Any, at: list[str | int], item: Any) -> None:
    for key in at[:-1]:
        value = value[key]
    value[at[-1]] = item
