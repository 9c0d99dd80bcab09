"""One question to the model of a role: the request, and the reply read as an answer."""

import json

from jsonschema import Draft202012Validator
from msgspec.structs import replace

from rules.canonical import canonical
from rules.models.chat import ChatClient, NoReply
from rules.models.dialects import Reply, read_reply
from rules.models.roles import Answer, Model, Question
from rules.models.structured import object_in, response_format
from rules.statuses import ENDPOINT
from store.errors import Error

_RETRIES = 4
_ABOUT_ONE_REQUEST = ("HTTP 400", "HTTP 413", "HTTP 422")


class RoleClient:
    """Safe for threads."""

    def __init__(self, model: Model, prompt: str) -> None:
        self._model = model
        self._prompt = prompt
        if not model.base_url:
            raise self.failure("has no base_url", "Add that of an OpenAI-compatible server.")
        self._chat = ChatClient(
            model.base_url, model.api_key_env, timeout_s=model.timeout, max_retries=_RETRIES
        )

    @property
    def requests(self) -> int:
        return self._chat.requests

    def ask(self, question: Question) -> Answer:
        try:
            reply = read_reply(self._chat.complete(self._body(question))[-1].text, [], {})
        except NoReply as fault:
            if not str(fault).startswith(_ABOUT_ONE_REQUEST):
                raise self.failure(f"does not answer: {fault}") from None
            return Answer(None, "refused", str(fault))
        return _read(reply, question)

    def still_takes(self, answered: Question) -> bool:
        """Whether the server takes a request like an earlier one. Another seed gets it past any cache."""
        return self.ask(replace(answered, seed=answered.seed + 1)).fault != "refused"

    def failure(
        self, cause: str, mend: str = "Check the server, and build again: the answers so far are kept."
    ) -> Error:
        return Error.at(f"lineage.roles.{self._model.role}.model_config", cause, mend, status=ENDPOINT)

    def close(self) -> None:
        self._chat.close()

    def _body(self, question: Question) -> bytes:
        model = self._model
        messages = [
            {"role": "system", "content": self._prompt},
            {"role": "user", "content": canonical(question.input)},
        ]
        inference = dict(model.inference_parameters)
        extra = inference.pop("extra_body", None) or {}
        usual = {
            "seed": question.seed % 2**31,
            "response_format": response_format(model.role, question.schema),
        }
        body = usual | inference | extra | {"model": model.model, "messages": messages}
        return json.dumps({name: value for name, value in body.items() if value is not None}).encode()


def _read(reply: Reply, question: Question) -> Answer:
    if (response := object_in(reply.content)) is None:
        cause = "is cut off: raise max_tokens" if reply.is_truncated else "is no JSON object"
        return Answer(None, "malformed", f"the answer {cause}")
    response = question.defaults | response
    if error := next(Draft202012Validator(question.schema).iter_errors(response), None):
        return Answer(None, "malformed", f"the answer breaks `{error.validator}` at {error.json_path}")
    return Answer(response)
