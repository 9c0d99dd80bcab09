"""A candidate's episode beside the gold conversation, one user turn at a time."""

import mmap
from collections.abc import Iterator
from itertools import zip_longest

import msgspec
from msgspec import Struct

from bfcl.audit.conversations import LABELS, Line, call_line
from bfcl.audit.releases import Evaluation
from rules.canonical import Json
from rules.evaluate.arguments import parse_arguments
from rules.evaluate.episodes import MadeCall
from rules.evaluate.names import TRANSCRIPTS
from rules.evaluate.transcripts import Mismatch, Transcript, failure_reason


class Exchange(Struct, frozen=True):
    prompt: list[Line]
    gold: list[Line]
    candidate: list[Line]  # Empty if the episode ended sooner.


class Episode(Struct, frozen=True):
    task_id: str
    candidate: str
    trial: int
    labels: Json
    success: bool | None  # None: unscored.
    reason: str | None
    detail: str | None
    mismatch: Mismatch | None
    exchanges: list[Exchange]


class Episodes(Struct, frozen=True, tag="episodes", tag_field="kind"):
    task_id: str
    run_id: str
    episodes: list[Episode]


def episodes_of(evaluation: Evaluation, task_id: str) -> Episodes:
    """Of every candidate and trial. Only the lines that name the task are decoded."""
    found, needle = [], b'"task_id":' + msgspec.json.encode(task_id)
    with (
        evaluation.reading(TRANSCRIPTS) as path,
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text,
    ):
        while (at := text.find(needle)) >= 0:
            text.seek(text.rfind(b"\n", 0, at) + 1)
            found.append(msgspec.json.decode(text.readline(), type=Transcript))
    return Episodes(
        task_id, evaluation.id, [beside_gold(each) for each in found if each.task.task_id == task_id]
    )


def beside_gold(transcript: Transcript) -> Episode:
    prompts = [[Line(each["role"], each["content"]) for each in transcript.opening]]
    prompts += [
        [Line("user", reply) for reply in turn.user_replies]
        for turn in transcript.gold_turns
        if turn.user_replies
    ]
    sides = zip_longest(prompts, _gold(transcript), _candidate(transcript), fillvalue=list[Line]())
    success, stop = transcript.score.success, transcript.episode.stop
    return Episode(
        transcript.task.task_id,
        transcript.candidate,
        transcript.trial,
        {name: getattr(transcript.task, name) for name in LABELS},
        success,
        None if success else failure_reason(transcript),
        stop.detail if stop else None,
        transcript.mismatch,
        [Exchange(*side) for side in sides if any(side)],
    )


def _gold(transcript: Transcript) -> Iterator[list[Line]]:
    episode, lines = transcript.episode, []
    made = {call.gold for call in episode.calls if call.role == "gold"}
    missed = set(episode.turns[-1].expected if episode.turns else ()) - made
    for turn in transcript.gold_turns:
        lines += [Line("assistant", turn.text)] if turn.text else []
        for index in turn.calls:
            call = transcript.gold_calls[index]
            arguments = episode.resolved.get(index, call.arguments)
            marked = _marked(transcript.mismatch, call.name, arguments) if index in missed else []
            lines.append(call_line(call.name, arguments, marked))
        lines += [Line("result", transcript.gold_calls[index].result) for index in turn.calls]
        if turn.user_replies:
            yield lines
            lines = []
    yield lines


def _candidate(transcript: Transcript) -> Iterator[list[Line]]:
    turns, lines = transcript.episode.turns, []
    last_prompt = max((number for number, turn in enumerate(turns) if turn.user_replies), default=-1)
    for number, turn in enumerate(turns):
        lines += [Line("assistant", turn.content)] if turn.content else []
        lines += [_made(call, transcript.mismatch if number > last_prompt else None) for call in turn.calls]
        lines += [Line("result", call.result) for call in turn.calls if call.result is not None]
        if turn.user_replies:
            yield lines
            lines = []
    yield lines


def _made(call: MadeCall, mismatch: Mismatch | None) -> Line:
    if (arguments := parse_arguments(call.arguments)) is None:
        return Line("call", call.name, {"": call.arguments}, [""], "not a JSON object")
    marked = _marked(mismatch, call.name, arguments) if call.role != "gold" else []
    return call_line(call.name, arguments, marked, "" if call.role == "gold" else call.role)


def _marked(mismatch: Mismatch | None, tool: str, arguments: Json) -> list[str]:
    paths = [f"{path}." for path in mismatch.arguments] if mismatch else []
    return [name for name in arguments if any(path.startswith(f"{tool}.{name}.") for path in paths)]
