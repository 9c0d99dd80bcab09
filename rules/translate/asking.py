"""Requests to the translator. One that was answered once is never sent again."""

import json

from rules.canonical import Json, canonical, value_hash
from rules.models.chat import ChatClient, NoReply
from rules.models.dialects import Reply, read_reply
from rules.models.journal import Journal
from rules.statuses import ENDPOINT
from rules.translate.names import JOURNAL
from rules.translate.settings import Model
from rules.translate.translator import RESPONSE_FORMAT, Direction
from store.errors import Error
from store.replies import Replies
from store.trust import distrusted_cache


class NotRecorded(Exception):
    """A dry run needs a reply that it does not have."""

    def __init__(self, direction: Direction) -> None:
        self.requests = 2 if direction == "forward" else 1  # To finish the text, if no reply is poor.


class Asker:
    """Replies are kept in the store, and in a journal that travels with the translation."""

    def __init__(self, model: Model, replies: Replies, journal: Journal | None, *, is_dry: bool) -> None:
        inference = model.inference_parameters
        self.client = ChatClient(
            model.base_url, model.api_key_env, timeout_s=inference.timeout, max_retries=inference.max_retries
        )
        fields = {"model": model.identity["model"], "response_format": RESPONSE_FORMAT} | inference.fields
        self._fields = {name: value for name, value in fields.items() if value is not None}
        self._weights = model.identity | {"canonical_id": None}  # That is a label, and changes no reply.
        self._base_url = model.base_url
        self._replies = replies
        self._journal = journal
        self._is_dry = is_dry

    def ask(self, origin: str, direction: Direction, messages: list[Json]) -> Reply:
        request = self._fields | {"messages": messages}
        # Two texts may have one translation. With `origin`, their threads never race for one key.
        key = value_hash([self._weights, origin, request])
        journaled = self._journal.get(key) if self._journal else None
        stored = self._replies.get(key)
        completion = journaled or (json.loads(stored) if stored else None)
        if self._is_dry and not completion:
            raise NotRecorded(direction)
        try:
            completion = completion or self._complete(key, request)
            reply = read_reply(completion["body"], [], {})
        except NoReply as fault:
            mend = "Check the server, then run the command again: the replies so far are kept."
            cause = f"gave no usable reply for {origin!r:.80}: {fault}"
            raise Error.at(self._base_url, cause, mend, status=ENDPOINT) from None
        if self._is_dry:
            return reply
        # Where the two differ the journal wins, so that a push shares what the release was made of.
        if stored != (record := canonical(completion).encode()):
            if journaled and record == self._replies.distrusted(key):
                raise distrusted_cache(JOURNAL)
            self._replies.put(key, record)
        if self._journal is not None and not journaled:
            self._journal.put(completion, [("request", {"request_hash": key, "messages": messages[1:]})])
        return reply

    def _complete(self, key: str, request: Json) -> Json:
        return {"request_hash": key, "body": self.client.complete(canonical(request).encode())[-1].text}
