"""Putting questions to the model of a role. An answer is recorded, and is an input from then on."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from rules.canonical import Json, canonical, content_hash, value_hash
from rules.config.blocks import RoleName, Settings
from rules.documents.typed import Count, Seconds
from rules.models.structured import object_in, response_format
from rules.statuses import ENDPOINT
from store.digests import Ref
from store.errors import Error
from store.replies import Replies
from store.rule import Rule, Work

if TYPE_CHECKING:
    from rules.models.dialects import Reply

CACHE_VERSION = "1.1"

_RETRIES = 4
_ABOUT_ONE_REQUEST = ("HTTP 400", "HTTP 413", "HTTP 422")


class Model(Struct, frozen=True):
    role: RoleName
    alias: str
    provider: str
    model: str
    canonical_id: str
    source: str | None = None
    revision: str | None = None
    weights_digest: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    inference_parameters: Json = {}
    max_parallel_requests: Count = 32
    timeout: Seconds = 120.0

    @classmethod
    def of(cls, settings: Settings, role: RoleName) -> "Model | None":
        if (written := settings.lineage.model(role)) is None:
            return None
        stated = written.get("inference_parameters") or {}
        inference = {key: value for key, value in stated.items() if value is not None}
        # These say how to ask, not what, so they are no part of a request.
        pacing = {key: inference.pop(key) for key in ("max_parallel_requests", "timeout") if key in inference}
        fields = {"max_parallel_requests": settings.ndd_batch_size} | written | pacing
        try:
            return msgspec.convert(fields | {"role": role, "inference_parameters": inference}, cls)
        except msgspec.ValidationError as error:
            raise Error.at(f"lineage.roles.{role}.model_config", str(error), "Correct that value.") from None

    @property
    def canonical(self) -> str:
        return self.canonical_id.strip().lower()

    @property
    def identity(self) -> Json:
        return {key: getattr(self, key) for key in ("source", "model", "revision", "weights_digest")}


class Question(Struct, frozen=True, omit_defaults=True):
    input: Json
    schema: Json  # Of the answer.
    seed: int
    defaults: Json = {}  # For keys that may be left out, though a strict server must be told that none may.

    def key(self, model: Model, prompt: str) -> str:
        return value_hash(
            {
                "schema_version": CACHE_VERSION,
                "model_canonical": model.canonical,
                "model": model.identity | {"provider": model.provider},
                "prompt_hash": content_hash(prompt),
                "input": self.input,
                "inference_parameters": model.inference_parameters,
                "output_schema": self.schema,
                "seed": self.seed,
            }
        )


class Answer(Struct, frozen=True, omit_defaults=True):
    """A response that fits its question's schema, or the fault: `malformed` or `refused`."""

    response: Any = None
    fault: str | None = None
    detail: str | None = None


Questions = list[Question | None]  # One a task, where it has one.
Answers = list[Answer | None]


def recorded(replies: Replies, keys: Iterable[str], *, is_fatal: bool) -> dict[str, Answer]:
    """The answers that need no request. Where a malformed one `is_fatal`, the model gets another try."""
    found = {key: msgspec.json.decode(reply, type=Answer) for key in keys if (reply := replies.get(key))}
    return {key: answer for key, answer in found.items() if not (answer.fault and is_fatal)}


def fault_key(key: str, fault: str) -> str:
    return value_hash([key, fault])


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
            work.evidence["asked"] = sorted(new)
            answers |= self._ask_all(work, self._unanswered(work, keys, set(new)))
        if self.is_fatal and (faults := [answer for answer in answers.values() if answer.fault]):
            raise self._failure(f"gave no usable answer: {faults[0].detail}")
        if refusals := {key: answer for key, answer in answers.items() if answer.fault == "refused"}:
            self._tolerate(work, refusals, new)
        return [work.put([answers[key] if key else None for key in shard]) for shard in keys]

    def _tolerate(self, work: Work, refusals: dict[str, Answer], asked: set[str]) -> None:
        """Unless the server refuses everything. A request that it has refused before is no sign of that."""
        untried = {key for key in asked if not work.replies.get(fault_key(key, "refused"))}
        if untried and untried <= refusals.keys():
            raise self._failure(f"gave no usable answer: {refusals[min(untried)].detail}")
        for key, answer in refusals.items():
            work.replies.put(fault_key(key, "refused"), msgspec.json.encode(answer))
            work.mishaps.append(f"the {self.model.role} model: {answer.detail}")

    def _unanswered(
        self, work: Work, keys: list[list[str | None]], new: set[str]
    ) -> Iterator[tuple[str, Question]]:
        for ref, shard in zip(self.questions, keys, strict=True):
            for key, question in zip(shard, work.get(ref), strict=True):
                if key and question and key in new:
                    new.remove(key)
                    yield key, question

    def _ask_all(self, work: Work, questions: Iterator[tuple[str, Question]]) -> dict[str, Answer]:
        from rules.models.chat import ChatClient, NoReply
        from rules.models.dialects import read_reply
        from rules.models.threads import as_completed

        model, replies = self.model, work.replies
        if not model.base_url:
            raise self._failure("has no base_url", "Add that of an OpenAI-compatible server.")
        client = ChatClient(model.base_url, model.api_key_env, timeout_s=model.timeout, max_retries=_RETRIES)

        def ask(key: str, question: Question) -> tuple[str, Answer]:
            try:
                reply = read_reply(client.complete(self._body(question))[-1].text, [], {})
            except NoReply as fault:
                if not str(fault).startswith(_ABOUT_ONE_REQUEST):
                    raise self._failure(f"does not answer: {fault}") from None
                return key, Answer(None, "refused", str(fault))
            answer = _read(reply, question)
            if not (answer.fault and self.is_fatal):
                replies.put(key, msgspec.json.encode(answer))
            return key, answer

        jobs: Iterator[Callable[[], tuple[str, Answer]]] = (partial(ask, *each) for each in questions)
        with closing(client):
            answers = dict(as_completed(jobs, model.max_parallel_requests))
        work.counts["model_requests"] += client.requests
        return answers

    def _body(self, question: Question) -> bytes:
        messages = [
            {"role": "system", "content": self.prompt},
            {"role": "user", "content": canonical(question.input)},
        ]
        inference = dict(self.model.inference_parameters)
        extra = inference.pop("extra_body", None) or {}
        usual = {
            "seed": question.seed % 2**31,
            "response_format": response_format(self.model.role, question.schema),
        }
        body = usual | inference | extra | {"model": self.model.model, "messages": messages}
        return json.dumps({name: value for name, value in body.items() if value is not None}).encode()

    def _failure(
        self, cause: str, mend: str = "Check the server, and build again: the answers so far are kept."
    ) -> Error:
        return Error.at(f"lineage.roles.{self.model.role}.model_config", cause, mend, status=ENDPOINT)


def _read(reply: "Reply", question: Question) -> Answer:
    from jsonschema import Draft202012Validator

    if (response := object_in(reply.content)) is None:
        cause = "is cut off: raise max_tokens" if reply.is_truncated else "is no JSON object"
        return Answer(None, "malformed", f"the answer {cause}")
    response = question.defaults | response
    if error := next(Draft202012Validator(question.schema).iter_errors(response), None):
        return Answer(None, "malformed", f"the answer breaks `{error.validator}` at {error.json_path}")
    return Answer(response)
