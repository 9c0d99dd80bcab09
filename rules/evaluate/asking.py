"""Asking a model for its next turn. A request that was answered once is never sent again."""

import json
from collections.abc import Callable
from functools import lru_cache

from msgspec import Struct

from rules.canonical import Json, canonical, content_hash
from rules.evaluate.caches import Caches
from rules.evaluate.episodes import Stopped
from rules.evaluate.settings import Limits, Model
from rules.models.chat import ChatClient, NoReply
from rules.models.dialects import Reply, WireTools, read_reply, rejects_a_call
from rules.models.journal import Journal

# Once this many requests in a row have found no server, the rest of the run is left for a rerun.
_GIVE_UP_AFTER = 32


class Answer(Struct, frozen=True):
    reply: Reply
    request_hash: str = ""
    latency_s: float = 0.0


class Endpoint:
    def __init__(self, model: Model, limits: Limits, journal: Journal | None, caches: Caches) -> None:
        api, timeout_s = model.api, limits.candidate_timeout_s
        self.client = ChatClient(
            api.base_url, api.api_key_env, timeout_s=timeout_s, max_retries=limits.max_retries
        )
        self._model = model
        self._journal = journal
        self._shared = caches.shared if model.pin else None
        self._is_fresh = caches.is_fresh
        self._unreachable: list[str] = []

    def identity(self, trial: int) -> Json:
        """All that a reply depends on, beside the conversation. Where the server runs is no part of it."""
        model = self._model
        route = [model.canonical_id, model.provider, model.provider_api_version]
        return {"route": route, "trial": trial, "fields": self._fields(trial)}

    def ask(
        self,
        task_id: str,
        trial: int,
        messages: list[Json],
        tools: str = "[]",
        usable: Callable[[str], bool] | None = None,
    ) -> Answer:
        """Raises `Stopped` if there is no usable reply, and then records nothing."""
        tools_field, real_names = _on_the_wire(tools)
        identity = self.identity(trial)
        body = _body(identity["fields"], messages, tools_field)
        key = content_hash(canonical([identity, task_id]).encode() + body)
        request = {"request_hash": key, "model": self._model.canonical_id, "task_id": task_id, "trial": trial}
        try:
            completion, attempts = self._recorded(key), list[Json]()
            if completion is None:
                completion, attempts = self._fetch(key, body)
            reply = read_reply(completion["body"], messages, real_names)
            if usable and not usable(reply.content or ""):
                raise NoReply(f"the reply is not in the form asked for: {reply.content!r:.200}")
        except NoReply as fault:
            reason = "malformed_response" if fault.is_malformed else "candidate_call_failed"
            raise Stopped(reason, str(fault)) from None
        leading = [("request", request), *(("attempt", each) for each in attempts)]
        is_new = self._journal is None or self._journal.put(completion, leading)
        if attempts and not is_new:
            # Another thread asked the same at once. A replay will see only its reply, so that one counts.
            return self.ask(task_id, trial, messages, tools, usable)
        if self._shared and (attempts or not self._shared.location(key).exists()):
            self._shared.put(key, canonical(completion).encode())
        return Answer(reply, key, completion["latency_s"])

    def _fields(self, trial: int) -> Json:
        inference = self._model.inference
        fields = {
            name: getattr(inference, name) for name in ("temperature", "top_p", "max_tokens", "tool_choice")
        }
        # The first trial sends what a run of one trial sends, so that adding trials reuses its replies.
        fields["seed"] = (inference.seed or 0) + trial if trial else inference.seed
        extensions = inference.provider_extensions.get(self._model.extensions_key, {})
        chosen = {name: value for name, value in fields.items() if value is not None}
        return {"model": self._model.model} | chosen | dict(sorted(extensions.items()))

    def _recorded(self, key: str) -> Json | None:
        if self._journal and (completion := self._journal.get(key)):
            return completion
        stored = self._shared.get(key) if self._shared and not self._is_fresh else None
        return json.loads(stored) if stored else None

    def _fetch(self, key: str, body: bytes) -> tuple[Json, list[Json]]:
        if len(misses := self._unreachable) >= _GIVE_UP_AFTER:
            raise NoReply(f"not sent, since the server stayed out of reach: {misses[0]}")
        try:
            attempts = self.client.complete(body, rejects_a_call)
        except NoReply as fault:
            self._unreachable = [*self._unreachable, str(fault)] if fault.is_unreachable else []
            raise
        self._unreachable = []
        records = [
            {"request_hash": key, "attempt_index": number, "status": each.status, "latency_s": each.latency_s}
            for number, each in enumerate(attempts)
        ]
        return {"request_hash": key, "body": attempts[-1].text, "latency_s": attempts[-1].latency_s}, records


def _body(fields: Json, messages: list[Json], tools_field: bytes) -> bytes:
    sent = fields | {"messages": messages}
    if not tools_field:
        del sent["tool_choice"]  # Servers refuse it without tools.
    return json.dumps(sent, ensure_ascii=False).removesuffix("}").encode() + tools_field + b"}"


@lru_cache(maxsize=256)
def _on_the_wire(tools: str) -> tuple[bytes, dict[str, str]]:
    """The `tools` field of a request, encoded once for all the tasks that share it."""
    wire = WireTools(json.loads(tools))
    return f', "tools": {canonical(wire.tools)}'.encode() if wire.tools else b"", wire.real_names
