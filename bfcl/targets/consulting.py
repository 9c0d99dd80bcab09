"""Asking a role's model, between the two places that keep its answers: the store and the JSONL cache."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from bfcl.targets.context import Build
from rules.canonical import value_hash
from rules.models.asking import Ask
from rules.models.role_cache import RoleCache, prefix_hash
from rules.models.roles import Answer, Answers, Model, Question, Questions, fault_key, recorded
from rules.publish.names import stage_file
from store.actions import Origin
from store.digests import Ref
from store.errors import Error
from store.replies import Replies
from store.trust import distrusted_cache

_CACHES = {"profile": "reference_profile", "paraphrase": "paraphrase", "surface_judge": "surface_judge"}


class Answered(NamedTuple):
    lists: list[Ref[Answers]]  # One for each list of questions.
    fresh: list[str]  # The keys of those that the model itself was asked, sorted.


@dataclass
class Consultation:
    build: Build
    model: Model
    prompt: str
    questions: list[Ref[Questions]]
    is_fatal: bool  # Whether an unusable answer stops the build.

    def forecast(self, unknown: int = 0) -> dict[str, Answer]:
        """The answers so far. Counts what a build would send, with `unknown` questions yet to be made."""
        keys = {key for key, _ in self._keyed(*self.questions) if key}
        known = recorded(self._replies, keys, is_fatal=self.is_fatal)
        known |= self._adopt(keys - known.keys())
        self.build.model_requests[self.model.role] = len(keys) - len(known) + unknown
        return known

    def foreseen(self) -> list[Ref[Answers] | None]:
        """For a dry run: the answers to each list of questions that needs no request."""
        known = self.forecast()
        lists = ([known.get(key or "") for key, _ in self._keyed(ref)] for ref in self.questions)
        return [self._put(answers) if all(answers) else None for answers in lists]

    def answers(self, stage: str) -> Answered:
        self.forecast()
        scheduler = self.build.scheduler
        asking = scheduler.start(
            stage, Ask(self.model, self.prompt, self.questions, self.is_fatal), self.model.role
        )
        try:
            answers = scheduler.result(asking)
        except Error:
            self._keep_so_far()
            raise
        self._describe_model()
        if (path := self._path) and scheduler.engine.mode != "dry":
            origin = asking.record.origin if asking.record else "local"
            with closing(RoleCache(path)) as cache:
                pairs = zip(self.questions, answers, strict=True)
                answers = [self._merged(cache, *pair, origin) for pair in pairs]
            pinned = {"content_hash": prefix_hash(path, size := path.stat().st_size), "bytes": size}
            self.build.sections.append({"artifacts": {path.stem: pinned}})
        if not (evidence := asking.record and asking.record.evidence):
            return Answered(answers, [])
        return Answered(answers, self.build.objects.get(Ref(evidence.digest, dict[str, list[str]]))["asked"])

    @property
    def _replies(self) -> Replies:
        return Replies(self.build.scheduler.engine.store)

    @property
    def _path(self) -> Path | None:
        directory = self.build.directory
        return directory and directory / stage_file(f"{_CACHES[self.model.role]}_io_cache.jsonl")

    def _keyed(self, *questions: Ref[Questions]) -> Iterator[tuple[str | None, Question | None]]:
        for each in (question for ref in questions for question in self.build.objects.get(ref)):
            yield each.key(self.model, self.prompt) if each else None, each

    def _adopt(self, keys: set[str]) -> dict[str, Answer]:
        """Give the store what the cache has of these."""
        if not (keys and (path := self._path) and path.exists()):
            return {}
        replies, adopted = self._replies, {}
        with closing(RoleCache(path)) as cache:
            for key in keys:
                answer = cache.answer(key, is_fatal=self.is_fatal)
                if answer and not self._is_distrusted(key, answer):
                    adopted[key] = answer
                    replies.put(key, msgspec.json.encode(answer))
                elif refusal := cache.noted(key, "refused"):
                    replies.put(fault_key(key, "refused"), msgspec.json.encode(refusal))
        return adopted

    def _merged(
        self, cache: RoleCache, questions: Ref[Questions], answers: Ref[Answers], origin: Origin
    ) -> Ref[Answers]:
        """The cache gains what it lacks. Where the two differ it wins, so it gives the same rows anywhere."""
        merged: Answers = []
        for (key, question), answer in zip(
            self._keyed(questions), self.build.objects.get(answers), strict=True
        ):
            if key and (cached := cache.answer(key, is_fatal=self.is_fatal)):
                if cached != answer and self._is_distrusted(key, cached):
                    raise distrusted_cache(self._path)
                answer = cached
            elif key and question and answer:
                self._keep_origin(key, answer, origin)
                cache.add(key, self.model, question, answer)
            merged.append(answer)
        return self._put(merged)

    def _keep_origin(self, key: str, answer: Answer, origin: Origin) -> None:
        """The cache does not say where an answer came from, so the store must."""
        if origin == "unsigned_remote" and answer.fault != "refused":
            reply = msgspec.json.encode(answer)
            if self._replies.get(key) != reply:
                self._replies.put(key, reply, origin)

    def _is_distrusted(self, key: str, answer: Answer) -> bool:
        reply = self._replies.distrusted(key)
        return reply is not None and msgspec.json.decode(reply, type=Answer) == answer

    def _keep_so_far(self) -> None:
        """After a failure, since the store may not outlive the job that ran the build."""
        questions = {key: each for key, each in self._keyed(*self.questions) if key and each}
        if (known := recorded(self._replies, questions, is_fatal=self.is_fatal)) and (path := self._path):
            with closing(RoleCache(path)) as cache:
                for key, answer in known.items():
                    if not cache.answer(key, is_fatal=self.is_fatal):
                        cache.add(key, self.model, questions[key], answer)

    def _put(self, answers: Answers) -> Ref[Answers]:
        return Ref(self.build.objects.put(answers).digest, Answers)

    def _describe_model(self) -> None:
        model = self.model
        described = {
            "enabled": True,
            "alias": model.alias,
            "provider": model.provider,
            "model_identity": model.identity,
            "canonical_id": model.canonical,
            "config_hash": value_hash(self.build.settings.lineage.model(model.role)),
        }
        self.build.sections.append({"models": {model.role: described}})
