"""One candidate's sitting: its episodes, many at a time, from the caches where they can be."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import msgspec

from rules.canonical import Json, content_hash
from rules.evaluate.asking import Answer, Endpoint
from rules.evaluate.caches import Caches
from rules.evaluate.driver import drive
from rules.evaluate.episodes import Episode, Stopped
from rules.evaluate.judge import judge_texts
from rules.evaluate.live import LivePack
from rules.evaluate.settings import Candidate, Limits, Scoring
from rules.evaluate.tasks import Task
from rules.evaluate.transcripts import Transcript, transcribe
from rules.models.dialects import Reply
from rules.models.threads import as_completed

_RECORDING = 1  # Part of each episode's key. Raise it when the driver would record an episode otherwise.
_OK = Answer(Reply({"role": "assistant", "content": "OK"}, "OK", []))


class Pack(msgspec.Struct, frozen=True):
    """What executable mode runs. It starts only if an episode is not recorded."""

    identity: Json
    start: Callable[[], LivePack]


class Graded(NamedTuple):
    place: int  # In the order of tasks, then trials.
    transcript: Transcript
    is_free: bool  # Whether the do-nothing model passes the task.


class Sitting(ExitStack):
    def __init__(
        self, candidate: Candidate, scoring: Scoring, limits: Limits, caches: Caches, pack: Pack | None
    ) -> None:
        super().__init__()
        self.oracle_episodes = 0
        self._candidate = candidate
        self._scoring = scoring
        self._limits = limits
        self._episodes = caches.episodes
        self._pack = pack
        self._lock = threading.Lock()
        self._endpoint = Endpoint(candidate, limits, caches.candidates, caches)
        self._judge = scoring.judge and Endpoint(scoring.judge, limits, caches.judge, caches)
        self._clients = [each.client for each in (self._endpoint, self._judge) if each]
        for client in self._clients:
            self.callback(client.close)

    @property
    def model_requests(self) -> int:
        return sum(client.requests for client in self._clients)

    def sit(self, tasks: Iterable[Task], trials: int = 1) -> Iterator[Graded]:
        """Each episode, as it ends."""
        episodes = enumerate((task, trial) for task in tasks for trial in range(trials))
        jobs = (partial(self._one, place, *each) for place, each in episodes)
        return as_completed(jobs, self._limits.max_parallel_tasks)

    def _one(self, place: int, task: Task, trial: int) -> Graded:
        episode = self._executed(task, trial, self._pack) if self._pack else self._drive(task, trial, None)
        if self._judge and not episode.stop:
            try:
                episode.judgements = judge_texts(task, episode, self._judge)
            except Stopped as stopped:
                if not episode.with_verdict("failed"):
                    episode.end(stopped.stop)
        is_free = drive(task, lambda _: _OK, self._scoring, self._limits.max_turns).stop is None
        return Graded(place, transcribe(task, episode, self._scoring, self._candidate.alias, trial), is_free)

    def _executed(self, task: Task, trial: int, pack: Pack) -> Episode:
        key = self._trace_key(task, trial, pack)
        if self._episodes and (recorded := self._episodes.get(key)):
            return msgspec.convert(recorded["episode"], Episode, str_keys=True)
        episode = self._drive(task, trial, pack.start())
        # A busy machine can make the oracle miss a deadline. The replies so far are recorded, so try again.
        if _timed_out(episode):
            episode = self._drive(task, trial, pack.start())
        if self._episodes is not None and not (episode.is_unscored or _timed_out(episode)):
            request = {
                "trace_key": key,
                "model": self._candidate.canonical_id,
                "task_id": task.labels.task_id,
                "trial": trial,
                "protocol": self._scoring.protocol_name,
            }
            completion = {"trace_key": key, "episode": msgspec.to_builtins(episode, str_keys=True)}
            self._episodes.put(completion, [("request", request)])
        return episode

    def _trace_key(self, task: Task, trial: int, pack: Pack) -> str:
        """Covers all that shapes an episode, and no setting that only scores it."""
        driving = msgspec.structs.replace(
            self._scoring, judge=None, contract=None, task_success="all_applicable_gates"
        )
        model, max_turns = self._endpoint.identity(trial), self._limits.max_turns
        return content_hash(msgspec.json.encode((_RECORDING, model, pack.identity, driving, max_turns, task)))

    def _drive(self, task: Task, trial: int, pack: LivePack | None) -> Episode:
        deadline = time.monotonic() + self._limits.episode_timeout_s

        def ask(history: list[Json]) -> Answer:
            if time.monotonic() > deadline:
                raise Stopped("episode_timeout", "the episode ran past limits.episode_timeout_s")
            return self._endpoint.ask(task.labels.task_id, trial, history, task.tools)

        with self._lock:
            self.oracle_episodes += pack is not None
        return drive(task, ask, self._scoring, self._limits.max_turns, pack)


def score_tasks(
    tasks: Iterable[Task], candidate: Candidate, scoring: Scoring, limits: Limits
) -> Iterator[Graded]:
    """Drive and score tasks in trace mode, with no publication, store or cache."""
    with Sitting(candidate, scoring, limits, Caches(), None) as sitting:
        yield from sitting.sit(tasks)


def _timed_out(episode: Episode) -> bool:
    return episode.status == "oracle_timeout" or any(call.execution == "timeout" for call in episode.calls)
