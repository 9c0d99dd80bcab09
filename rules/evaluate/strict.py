"""The `strict` protocol: each of the candidate's turns must be gold's next turn."""

from rules.canonical import Json
from rules.evaluate.episodes import MadeCall, Stop, Turn
from rules.evaluate.referee import MALFORMED, Referee, Ruling, malformed
from rules.oracle.interface import Call


class Strict(Referee):
    _position = 0

    @property
    def due(self) -> list[int]:
        return self.task.turns[self._position].calls

    def rule_on_text(self, turn: Turn) -> Ruling:
        return self._ruling([], self.missing() if self.due else self.match_text(turn, self._position))

    def rule_on_calls(self, turn: Turn) -> Ruling:
        unmatched, sound = list(self.due), list[tuple[MadeCall, Json]]()
        for call in turn.calls:
            arguments, equal = self.inspect(call, unmatched)
            if equal:
                call.role, call.gold = "gold", equal[0]
                unmatched.remove(equal[0])
            if arguments is not None and not call.faults:
                sound.append((call, arguments))
        stop = self._mismatch(turn.calls)
        # A sound call runs even in a wrong turn, unless it would commit what the user has not approved.
        answers: list[tuple[MadeCall, Call | None]] = []
        for call, arguments in sound:
            if stop and self.confirms(arguments):
                stop = Stop("confirmation_not_earned", f"confirmed {call.name} in a turn that is not gold's")
            else:
                answers.append((call, Call(call.name, arguments, self._position)))
        return self._ruling(answers, stop)

    def _ruling(self, answers: list[tuple[MadeCall, Call | None]], stop: Stop | None) -> Ruling:
        replies = self.task.turns[self._position].user_replies
        self._position += 1
        return Ruling(answers, stop, replies, self._position == len(self.task.turns))

    def _mismatch(self, calls: list[MadeCall]) -> Stop | None:
        names = [self.task.calls[index].name for index in self.due]
        for call in calls:
            if MALFORMED in call.faults:
                return malformed(call)
            if call.name not in names:
                return Stop(
                    "unexpected_call", f"called {call.name} where gold has {', '.join(names) or 'text'}"
                )
        if len(calls) != len(names):
            return Stop(
                "wrong_call_count", f"made {len(calls)} calls in a turn where gold makes {len(names)}"
            )
        if wrong := [call.name for call in calls if call.gold is None]:
            return Stop("wrong_arguments", f"the arguments of {wrong[0]} are not gold's")
        if self.scoring.respect_call_order and not self._is_ordered(calls):
            return Stop("call_out_of_order", f"gold's order is {', '.join(names)}")
        return None

    def _is_ordered(self, calls: list[MadeCall]) -> bool:
        if self.task.call_order != "prefix":
            return self.task.call_order == "any" or [call.gold for call in calls] == self.due
        required = self.task.labels.required_tools
        so_far = [call.name for call in self.task.calls[: self.due[0]]] + [call.name for call in calls]
        first_uses = list(dict.fromkeys(name for name in so_far if name in required))
        leading = first_uses[: self.task.call_order_prefix]
        return leading == required[: len(leading)]
