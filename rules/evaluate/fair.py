"""The `fair` protocol: one user turn at a time, in any batching, with room for harmless extra calls."""

from rules.canonical import Json
from rules.evaluate.episodes import MadeCall, Stop, Stopped, Turn
from rules.evaluate.referee import Referee, Ruling, malformed
from rules.evaluate.settings import Scoring
from rules.evaluate.tasks import Task
from rules.oracle.interface import Call


class Fair(Referee):
    def __init__(self, task: Task, scoring: Scoring) -> None:
        super().__init__(task, scoring)
        self._exchanges = task.exchanges()
        self._given_slots: set[str] = set()
        self._begin(next(self._exchanges))

    @property
    def due(self) -> list[int]:
        return list(self._pending)

    def rule_on_text(self, turn: Turn) -> Ruling:
        if self._pending:
            # Gold itself may speak and then go on calling. A candidate may do so as often.
            return Ruling(stop=self.match_text(turn, self._asides.pop(0)) if self._asides else self.missing())
        if self._remarks and turn.content == self.task.turns[self._remarks[0]].text:
            # Gold speaks twice here. Any other text ends the user turn, but gold's own must not derail it.
            turn.gold_text = self._remarks.pop(0)
            return Ruling()
        last = self._exchange[-1]
        stop = None if self.task.turns[last].calls else self.match_text(turn, last)
        asked = self.task.script.asked_slots
        self._given_slots.update(asked[index] for index in self._exchange if index in asked)
        if following := next(self._exchanges, None):
            self._begin(following)
        return Ruling([], stop, self.task.turns[last].user_replies, is_last=not following)

    def missing(self) -> Stop:
        if not self._early.issuperset(self._pending):
            return super().missing()
        names = ", ".join(self.task.calls[index].name for index in self._pending)
        return Stop("call_out_of_order", f"called {names} only before the calls that must precede it")

    def rule_on_calls(self, turn: Turn) -> Ruling:
        ruling = Ruling()
        try:
            for call in turn.calls:
                ruling.answers.append((call, self._admit(call)))
        except Stopped as stopped:
            ruling.stop = stopped.stop
        return ruling

    def _begin(self, exchange: range) -> None:
        turns = self.task.turns
        self._exchange = exchange
        self._pending = [index for number in exchange for index in turns[number].calls]
        last_call = max((number for number in exchange if turns[number].calls), default=-1)
        self._asides = [number for number in exchange if number < last_call and not turns[number].calls]
        self._remarks = [number for number in exchange[:-1] if number > last_call]
        self._early: set[int] = set()  # Gold calls that were made before their time.
        self._extras_left = self.scoring.extra_calls
        # Generation lets gold confirm a call only after the user's approval.
        self._is_approved = any(self.confirms(self.task.calls[index].arguments) for index in self._pending)

    def _admit(self, call: MadeCall) -> Call | None:
        arguments, equal = self.inspect(call, self._pending)
        if arguments is None:
            # No error result follows: some servers refuse such a history, and a score must not turn on that.
            raise Stopped.by(malformed(call))
        if (index := next(filter(self._is_ready, equal), None)) is not None:
            call.role, call.gold = "gold", index
            self._pending.remove(index)
            return Call(call.name, self.gold_arguments(index), self.task.calls[index].turn_index)
        if equal:
            call.gold = equal[0]
            self._early.add(call.gold)
        self._allow_extra(call, arguments)
        call.role = "extra"
        turn_index = self.task.calls[self._pending[0]].turn_index if self._pending else self._exchange[-1]
        return None if call.faults else Call(call.name, arguments, turn_index)

    def _is_ready(self, index: int) -> bool:
        """A value that comes from a result cannot be known in the reply that asks for that result."""
        if any(each.producer not in self.results for each in self.task.script.dependencies.get(index, ())):
            return False
        earlier = self.task.prerequisites(index) if self.scoring.respect_call_order else []
        return not any(number in self._pending for number in earlier)

    def _allow_extra(self, call: MadeCall, arguments: Json) -> None:
        if self.task.labels.turn_policy == "irrelevant":
            raise Stopped("unexpected_call", f"called {call.name} on a request that no tool serves")
        needed = self.task.script.hidden_slots.get(call.name, ())
        if unknown := [slot for slot in needed if slot not in self._given_slots]:
            raise Stopped(
                "guessed_hidden_slot", f"called {call.name} before the user gave {', '.join(unknown)}"
            )
        if self.confirms(arguments) and not self._is_approved:
            raise Stopped("confirmation_not_earned", f"confirmed {call.name} without the user's approval")
        self._extras_left -= 1
        if self._extras_left < 0:
            raise Stopped(
                "too_many_calls", f"made more than {self.scoring.extra_calls} extra calls in one user turn"
            )
