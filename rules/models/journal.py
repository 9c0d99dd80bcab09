"""An append-only JSON Lines cache. Each line carries its own hash, and only offsets are kept in memory."""

import json
import os
import threading
from collections.abc import Sequence
from pathlib import Path

from rules.canonical import Json, canonical, content_hash
from rules.manifests import holds_own_hash
from rules.statuses import SOURCE
from store.errors import Error

VERSION = "1.0"
COMPLETION = "completion"


class Journal:
    """Safe for threads. An entry is some records that end in a `completion`, whose `key_field` names it.

    `code` begins the code of an error: it ends in `_invalid` or `_conflict`. A subclass may give lines
    another form, through `version`, `spell`, `payload` and `is_sound`.
    """

    version = VERSION

    def __init__(self, path: Path, key_field: str, code: str) -> None:
        self._path = path
        self._key_field = key_field
        self._code = code
        self._lock = threading.Lock()
        self._places: dict[str, tuple[int, int]] = {}
        self._file = path.open("a+b", buffering=0)
        try:
            self._size = self._index()
        except BaseException:
            self._file.close()
            raise
        if self._size < path.stat().st_size:
            self._file.truncate(self._size)  # A writer was killed in the middle of its last line.

    def __len__(self) -> int:
        return len(self._places)

    def get(self, key: str) -> Json | None:
        """The payload of a completion."""
        if (place := self._places.get(key)) is None:
            return None
        return self.payload(json.loads(os.pread(self._file.fileno(), *place)))

    def put(self, completion: Json, leading: Sequence[tuple[str, Json]] = ()) -> bool:
        """Whether the entry is new. Once this returns, it survives the death of this process."""
        lines = [f"{self.spell(*record)}\n".encode() for record in (*leading, (COMPLETION, completion))]
        data = b"".join(lines)
        with self._lock:
            if completion[self._key_field] in self._places:
                return False
            if self._file.write(data) != len(data):
                self._file.truncate(self._size)
                raise Error.from_os(OSError(0, "the disk is full", str(self._path)))
            self._size += len(data)
            self._places[completion[self._key_field]] = len(lines[-1]), self._size - len(lines[-1])
        return True

    def close(self) -> None:
        with self._lock, self._file:
            os.fsync(self._file.fileno())

    def spell(self, record_type: str, payload: Json) -> str:
        record = canonical({"schema_version": self.version, "record_type": record_type, "payload": payload})
        return f'{record[:-1]},"record_hash":"{content_hash(record)}"}}'

    def payload(self, record: Json) -> Json:
        payload: Json = record["payload"]
        return payload

    def is_sound(self, record: Json) -> bool:
        return holds_own_hash(record, "record_hash")

    def _index(self) -> int:
        size = 0
        with self._path.open("rb") as lines:
            for number, line in enumerate(lines, 1):
                if not line.endswith(b"\n"):
                    break
                if payload := self._completion(line, number):
                    key = payload[self._key_field]
                    if self.get(key) not in (None, payload):
                        raise self._error(
                            number, "answers a request otherwise than an earlier line", "conflict"
                        )
                    self._places[key] = len(line), size
                size += len(line)
        return size

    def _completion(self, line: bytes, number: int) -> Json | None:
        try:
            record = json.loads(line)
            if not (self.is_sound(record) and self.payload(record)[self._key_field]):
                raise ValueError(number)
            version, kind = record["schema_version"], record.get("record_type", COMPLETION)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise self._error(number, "is damaged, or was edited", "invalid") from None
        if version != self.version:
            raise self._error(
                number, f"has the format {version}, and this version reads {self.version}", "invalid"
            )
        return self.payload(record) if kind == COMPLETION else None

    def _error(self, number: int, cause: str, kind: str) -> Error:
        mend = "Restore the file, or delete it to ask again."
        return Error.at(f"{self._path}:{number}", cause, mend, status=SOURCE, code=f"{self._code}_{kind}")
