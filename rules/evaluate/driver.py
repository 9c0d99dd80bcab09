"""The one driver: it holds a conversation under either protocol, in either mode, and records it."""

import json
from collections.abc import Callable
from contextlib import nullcontext

from rules.canonical import Json, canonical
from rules.evaluate.asking import Answer
from rules.evaluate.episodes import Episode, MadeCall, Stop, Stopped, Turn
from rules.evaluate.fair import Fair
from rules.evaluate.flaws import flaw_of
from rules.evaluate.live import Live, LivePack
from rules.evaluate.referee import Ruling
from rules.evaluate.settings import Scoring
from rules.evaluate.strict import Strict
from rules.evaluate.tasks import Task
from rules.oracle.interface import Call

_INVALID_CALL = {"code": "invalid_call", "message": "The call does not fit the tools."}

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
            episode.end(stopped.stop)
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
        episode = self.episode
        try:
            episode.verdicts = live.judge(self._trace())
        except Stopped as stopped:
            episode.end(stopped.stop)
        if (broken := episode.with_verdict("infrastructure_error")) and not episode.with_verdict("failed"):
            episode.end(Stop("assertion_infrastructure_failed", f"{broken[0].name}: {broken[0].detail}"))

    def _trace(self) -> list[Json]:
        made = self._executed
        if self._is_fair:  # Assertions were written for gold's calls in gold's order.
            by_gold = {call.gold: (call, sent) for call, sent in made if call.role == "gold"}
            made = [by_gold[index] for index in range(len(self._task.calls)) if index in by_gold]
        return [
            {
                "tool": sent.name,
                "arguments": sent.arguments,
                "result": json.loads(call.result or ""),
                "turn_index": sent.turn_index,
            }
            for call, sent in made
        ]

    def _take_turn(self) -> Ruling:
        answer = self._ask(self._history)
        reply, referee = answer.reply, self._referee
        turn = Turn(
            answer.request_hash,
            reply.content,
            [MadeCall(call.name, call.arguments) for call in reply.calls],
            expected=referee.due,
            finish_reason=reply.finish_reason,
            latency_s=answer.latency_s,
            prompt_tokens=reply.prompt_tokens,
            completion_tokens=reply.completion_tokens,
        )
        self.episode.turns.append(turn)
        if flaw := flaw_of(reply, referee.toolbox.names):
            raise Stopped.by(flaw)
        ruling = referee.rule_on_calls(turn) if turn.calls else referee.rule_on_text(turn)
        self.episode.stop = ruling.stop  # Before the calls run, since they may break the oracle.
        for call, operation in ruling.answers:
            self._answer(call, operation)
        if ruling.stop:
            raise Stopped.by(ruling.stop)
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
            call.result = canonical({"error": _INVALID_CALL | {"faults": call.faults}})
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
