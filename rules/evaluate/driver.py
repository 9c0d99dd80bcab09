"""The one driver: it holds a conversation under either protocol, in either mode, and records it."""

import json
from collections.abc import Callable
from contextlib import nullcontext

from rules.canonical import Json, canonical
from rules.evaluate.asking import Answer
from rules.evaluate.episodes import Episode, MadeCall, Stopped, Turn
from rules.evaluate.fair import Fair
from rules.evaluate.flaws import flaw_of
from rules.evaluate.live import Live, LivePack
from rules.evaluate.referee import Ruling
from rules.evaluate.settings import Scoring
from rules.evaluate.strict import Strict
from rules.evaluate.tasks import Task
from rules.oracle.interface import Call

Ask = Callable[[list[Json]], Answer]  # From the history. Raises `Stopped`.


def drive(
    task: Task, ask: Ask, scoring: Scoring, max_turns: int | None = None, pack: LivePack | None = None
) -> Episode:
    """With a pack, calls run live. Without one, gold's calls get their recorded results."""
    with Live(pack.oracle, task) if pack else nullcontext() as live:
        driver = _Driver(task, ask, scoring, live)
        episode = driver.episode
        try:
            driver.converse(None if scoring.is_fair else max_turns)
        except Stopped as stopped:
            # Once the candidate has failed, no fault unscores it.
            episode.stop = episode.stop or stopped.stop
        if pack and live and task.fields:
            episode.categories = {name: pack.categories[name] for name in task.fields["success_assertions"]}
            if not (episode.is_unscored or live.fault):
                driver.run_assertions(live)
        return episode


class _Driver:
    def __init__(self, task: Task, ask: Ask, scoring: Scoring, live: Live | None) -> None:
        self._referee = (Fair if scoring.is_fair else Strict)(task, scoring)
        self.episode = Episode("executable" if live else "trace", resolved=self._referee.resolved)
        self._task = task
        self._ask = ask
        self._is_fair = scoring.is_fair
        self._live = live
        self._history = list(task.opening)
        self._executed: list[tuple[MadeCall, Call]] = []

    def converse(self, max_turns: int | None) -> None:
        while not self._take_turn().is_last:
            if len(self.episode.turns) == max_turns:
                raise Stopped("too_many_turns", f"was not done after {max_turns} turns")

    def run_assertions(self, live: Live) -> None:
        made = self._executed
        if self._is_fair:  # Assertions were written for gold's calls in gold's order.
            made = sorted(
                (each for each in made if each[0].role == "gold"), key=lambda each: each[0].gold or 0
            )
        trace = [
            {
                "tool": sent.name,
                "arguments": sent.arguments,
                "result": json.loads(call.result or ""),
                "turn_index": sent.turn_index,
            }
            for call, sent in made
        ]
        try:
            self.episode.verdicts = live.judge(trace)
            if any(verdict.status == "failed" for verdict in self.episode.verdicts):
                return
            for verdict in self.episode.verdicts:
                if verdict.status == "infrastructure_error":
                    raise Stopped("assertion_infrastructure_failed", f"{verdict.name}: {verdict.detail}")
        except Stopped as stopped:
            self.episode.stop = self.episode.stop or stopped.stop

    def _take_turn(self) -> Ruling:
        answer = self._ask(self._history)
        reply, referee = answer.reply, self._referee
        turn = Turn(
            answer.request_hash,
            reply.content,
            [MadeCall(call.name, call.arguments) for call in reply.calls],
            referee.due,
        )
        turn.finish_reason, turn.latency_s = reply.finish_reason, answer.latency_s
        turn.prompt_tokens, turn.completion_tokens = reply.prompt_tokens, reply.completion_tokens
        self.episode.turns.append(turn)
        if flaw := flaw_of(reply, referee.toolbox.names):
            raise Stopped(flaw.reason, flaw.detail)
        ruling = referee.rule_on_calls(turn) if turn.calls else referee.rule_on_text(turn)
        self.episode.stop = ruling.stop
        for call, operation in ruling.answers:
            self._answer(call, operation)
        if ruling.stop:
            raise Stopped(ruling.stop.reason, ruling.stop.detail)
        turn.advanced, turn.user_replies = True, ruling.user_replies
        self._history.append(reply.message)
        for sent, made in zip(reply.calls, turn.calls, strict=True):
            self._history.append({"role": "tool", "tool_call_id": sent.id, "content": made.result})
        self._history += [{"role": "user", "content": text} for text in ruling.user_replies]
        return ruling

    def _answer(self, call: MadeCall, operation: Call | None) -> None:
        if self._live is None:
            self._replay(call)
        elif operation is None:
            error = {
                "code": "invalid_call",
                "message": "The call does not fit the tools.",
                "faults": call.faults,
            }
            call.result = canonical({"error": error})
        else:
            self._live.execute(call, operation)
            self._executed.append((call, operation))
        if call.role == "gold" and call.gold is not None and call.result is not None:
            self._referee.results[call.gold] = call.result
        if call.role == "extra" and call.commit == "committed":
            call.role = "wrong"
            if call.gold is None:
                raise Stopped(
                    "unexpected_state_change", f"{call.name} changed the state, and is no gold call"
                )
            raise Stopped(
                "call_out_of_order", f"{call.name} changed the state before the calls that must precede it"
            )

    def _replay(self, call: MadeCall) -> None:
        if call.role == "extra":
            call.role = "wrong"
            raise Stopped("extra_call_in_trace_mode", f"no result is recorded for this call of {call.name}")
        if call.gold is not None:
            call.execution, call.result = "replayed", self._task.calls[call.gold].result
