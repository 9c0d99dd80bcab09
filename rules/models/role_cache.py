"""`*_io_cache.jsonl`: a role's answers in portable form."""

import hashlib
from pathlib import Path

from rules.canonical import Json, canonical, value_hash
from rules.models.journal import Journal
from rules.models.roles import CACHE_VERSION, Answer, Model, Question, fault_key


class RoleCache(Journal):
    """A fault is noted under a key of its own, which leaves the request's free for a sound answer."""

    version = CACHE_VERSION

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        if not path.exists():
            path.touch(0o600)
        super().__init__(path, "request_hash", "model_cache")

    def answer(self, key: str, *, is_fatal: bool) -> Answer | None:
        """One that needs no request. Where a malformed one `is_fatal`, the model gets another try."""
        if entry := self.get(key):
            return Answer(entry["response"])
        return None if is_fatal else self.noted(key, "malformed")

    def noted(self, key: str, fault: str) -> Answer | None:
        entry = self.get(fault_key(key, fault))
        return Answer(None, fault, entry["response"][fault]) if entry else None

    def add(self, key: str, model: Model, question: Question, answer: Answer) -> None:
        response = {answer.fault: answer.detail} if answer.fault else answer.response
        hashes = {
            "request_hash": fault_key(key, answer.fault) if answer.fault else key,
            "input_hash": value_hash(question.input),
            "response_hash": value_hash(response),
        }
        self.put(
            {"schema_version": CACHE_VERSION, "model_canonical": model.canonical, "response": response}
            | hashes
        )

    def spell(self, record_type: str, payload: Json) -> str:
        return canonical(payload)

    def payload(self, record: Json) -> Json:
        return record

    def is_sound(self, record: Json) -> bool:
        return bool(record["response_hash"] == value_hash(record["response"]))


def prefix_hash(path: Path, size: int) -> str:
    """A cache only grows, so a manifest pins the part of it that it saw."""
    hasher = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(max(min(size - file.tell(), 1 << 20), 0)):
            hasher.update(chunk)
    return f"sha256:{hasher.hexdigest()}"
