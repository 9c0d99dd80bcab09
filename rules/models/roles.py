"""The model of a role, the questions that it is asked, and its answers."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from rules.canonical import Json, content_hash, value_hash
from rules.config.blocks import RoleName, Settings
from rules.documents.typed import Count, Seconds
from store.errors import Error
from store.replies import Replies

CACHE_VERSION = "1.1"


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

    def is_final(self, *, is_fatal: bool) -> bool:
        """Whether it settles its question. A malformed one does, unless that `is_fatal` to the build."""
        return self.fault is None or (self.fault == "malformed" and not is_fatal)


Questions = list[Question | None]  # One a task, where it has one.
Answers = list[Answer | None]


def recorded(replies: Replies, keys: Iterable[str], *, is_fatal: bool) -> dict[str, Answer]:
    """The answers that need no request."""
    found = {key: msgspec.json.decode(reply, type=Answer) for key in keys if (reply := replies.get(key))}
    return {key: answer for key, answer in found.items() if answer.is_final(is_fatal=is_fatal)}


def fault_key(key: str, fault: str) -> str:
    return value_hash([key, fault])
