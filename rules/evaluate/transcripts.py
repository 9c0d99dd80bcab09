"""Each scored episode beside its gold conversation: `eval_transcripts.jsonl`."""

import json
from collections.abc import Iterator

from msgspec import Struct

from rules.canonical import Json, canonical
from rules.evaluate.arguments import parse_arguments, toolbox_of
from rules.evaluate.episodes import Episode, MadeCall
from rules.evaluate.scoring import Score, score
from rules.evaluate.settings import Scoring
from rules.evaluate.tasks import GoldCall, GoldTurn, Labels, Task
from rules.generate.executable_replay import diverging


class Mismatch(Struct, frozen=True):
    """Expected against actual, where a candidate failed. A call is written `name({"as": "JSON"})`."""

    expected: list[str]
    actual: list[str]
    arguments: dict[str, list[str]] = {}  # By path, for calls of the right tool: [expected, actual] as JSON.


class Transcript(Struct, frozen=True):
    candidate: str
    trial: int
    protocol: str
    task: Labels
    opening: list[Json]
    gold_turns: list[GoldTurn]
    gold_calls: list[GoldCall]
    episode: Episode
    score: Score
    mismatch: Mismatch | None
    schema_version: str = "1.0"


def transcribe(task: Task, episode: Episode, scoring: Scoring, candidate: str, trial: int = 0) -> Transcript:
    scored = score(task, episode, scoring)
    mismatch = None
    if scored.success is False:
        mismatch = _wrong_turn(task, episode, scoring) if episode.stop else _unmet_checks(episode)
    gold = task.labels, task.opening, task.turns, task.calls
    return Transcript(candidate, trial, scoring.protocol_name, *gold, episode, scored, mismatch)


def failure_reason(transcript: Transcript) -> str:
    """The one thing to say of an episode that did not pass."""
    if stop := transcript.episode.stop:
        return stop.reason
    if failures := transcript.score.failures:
        return failures[0].code.removeprefix("executable.")
    return "no_assertion_applied"


def _unmet_checks(episode: Episode) -> Mismatch:
    """Of an episode that ran to its end."""
    unmet = [(each.name, each.detail) for each in episode.with_verdict("failed")]
    rejected = (each for each in episode.judgements if not each.passed)
    unmet += [(f"the text of turn {each.turn}", each.reason) for each in rejected]
    return Mismatch([f"{name} passes" for name, _ in unmet], [f"{name}: {detail}" for name, detail in unmet])


def _wrong_turn(task: Task, episode: Episode, scoring: Scoring) -> Mismatch:
    """Of an episode that stopped: what was due, against what strayed from gold since the user last spoke."""
    last = episode.turns[-1]
    begins = max((number + 1 for number, turn in enumerate(episode.turns) if turn.user_replies), default=0)
    others = [call for turn in episode.turns[begins:] for call in turn.calls if call.role != "gold"]
    made = {call.gold for call in last.calls if call.role == "gold"}
    # If all were made and the turn still failed, their order or number is at fault.
    due = [index for index in last.expected if index not in made] or last.expected
    gold = [
        (task.calls[index].name, episode.resolved.get(index, task.calls[index].arguments)) for index in due
    ]
    actual = [f"{call.name}({call.arguments})" for call in others or last.calls]
    return Mismatch(
        [f"{name}({canonical(arguments)})" for name, arguments in gold] or ["an answer in text"],
        actual if last.calls else [*actual, f"text {canonical(last.content or '')}"],
        dict(_differences(task, gold, others, scoring)),
    )


def _differences(
    task: Task, gold: list[tuple[str, Json]], calls: list[MadeCall], scoring: Scoring
) -> Iterator[tuple[str, list[str]]]:
    toolbox, unpaired = toolbox_of(task.tools), list(calls)
    for name, expected in gold:
        call = next((call for call in unpaired if call.name == name), None)
        if call and (actual := parse_arguments(call.arguments)) is not None:
            unpaired.remove(call)
            if not call.faults:  # Show only what counts: not a default that one side spelled out.
                expected, actual = (
                    json.loads(toolbox.comparable(name, each, scoring)) for each in (expected, actual)
                )
            yield from diverging(expected, actual, name)
