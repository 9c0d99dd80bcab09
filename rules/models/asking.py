"""Putting questions to the model of a role. An answer is recorded, and is an input from then on."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from rules.models.roles import Answer, Answers, Model, Question, Questions, fault_key, recorded
from rules.models.threads import as_completed
from store.digests import Ref
from store.rule import Rule, Work

if TYPE_CHECKING:
    from rules.models.role_client import RoleClient

_Keyed = Iterator[tuple[str, Question]]


class Ask(Rule[list[Ref[Answers]]], frozen=True):
    """All of one role's questions, so that its limit on parallel requests holds for the whole build.

    Where a malformed answer `is_fatal`, it is not recorded, so that the next build asks again.
    """

    model: Model
    prompt: str
    questions: list[Ref[Questions]]
    is_fatal: bool

    def run(self, work: Work) -> list[Ref[Answers]]:
        keys = [
            [each.key(self.model, self.prompt) if each else None for each in work.get(ref)]
            for ref in self.questions
        ]
        wanted = dict.fromkeys(key for shard in keys for key in shard if key)
        work.replies.prefetch(list(wanted))
        answers = recorded(work.replies, wanted, is_fatal=self.is_fatal)
        if new := wanted.keys() - answers.keys():
            from rules.models.role_client import RoleClient  # Slow to import, and often not needed.

            work.evidence["asked"] = sorted(new)
            with closing(RoleClient(self.model, self.prompt)) as client:
                fresh = self._ask_all(work, client, self._among(work, keys, new))
                self._check_faults(work, client, fresh, self._among(work, keys, answers))
            work.counts["model_requests"] += client.requests
            answers |= fresh
        return [work.put([answers[key] if key else None for key in shard]) for shard in keys]

    def _among(self, work: Work, keys: list[list[str | None]], wanted: Iterable[str]) -> _Keyed:
        """The questions with these keys, once each, reading one list at a time."""
        left = set(wanted)
        for ref, shard in zip(self.questions, keys, strict=True):
            for key, question in zip(shard, work.get(ref), strict=True):
                if key and question and key in left:
                    left.remove(key)
                    yield key, question

    def _ask_all(self, work: Work, client: "RoleClient", questions: _Keyed) -> dict[str, Answer]:
        def ask(key: str, question: Question) -> tuple[str, Answer]:
            answer = client.ask(question)
            if answer.is_final(is_fatal=self.is_fatal):
                work.replies.put(key, msgspec.json.encode(answer))
            return key, answer

        jobs: Iterator[Callable[[], tuple[str, Answer]]] = (partial(ask, *each) for each in questions)
        return dict(as_completed(jobs, self.model.max_parallel_requests))

    def _check_faults(
        self, work: Work, client: "RoleClient", fresh: dict[str, Answer], answered: _Keyed
    ) -> None:
        """A refusal is borne unless the server refuses everything, which a repeated one is no sign of."""
        if self.is_fatal and (faults := [answer for answer in fresh.values() if answer.fault]):
            raise client.failure(f"gave no usable answer: {faults[0].detail}")
        refusals = {key: answer for key, answer in fresh.items() if answer.fault == "refused"}
        unexplained = [key for key in refusals if not work.replies.get(fault_key(key, "refused"))]
        if unexplained and len(refusals) == len(fresh):
            _, earlier = next(answered, (None, None))
            if not (earlier and client.still_takes(earlier)):
                raise client.failure(f"gave no usable answer: {refusals[min(unexplained)].detail}")
        for key, answer in refusals.items():
            work.replies.put(fault_key(key, "refused"), msgspec.json.encode(answer))
            work.mishaps.append(f"the {self.model.role} model: {answer.detail}")
