"""Which texts of a benchmark row are translated, and putting others in their place."""

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from rules.canonical import canonical
from rules.tables import ROWS_PER_GROUP

FIELDS_CONTRACT = "bfcl-translation-fields/1.0"
TOOL_DESCRIPTIONS = "tools[].function.description"
CHANGED_COLUMNS = ("messages", "intent", "tools", "metadata")


class Field(NamedTuple):
    row: int  # In its batch.
    path: str
    text: str
    is_spoken: bool  # In the conversation itself. The others are the same in many rows.


def batches(table: Path, columns: list[str] | None = None) -> Iterator[Any]:
    with pq.ParquetFile(table, pre_buffer=False) as file:
        yield from file.iter_batches(ROWS_PER_GROUP // 2, columns=columns, use_threads=False)


class Rows:
    """A batch of rows. Messages stay in Arrow, since few of their parts change."""

    def __init__(self, batch: Any, *, with_tools: bool) -> None:
        self.batch = batch
        self._messages = batch["messages"].flatten()
        self._lengths = batch["messages"].value_lengths().to_pylist()
        self._contents: list[str | None] = self._messages.field("content").to_pylist()
        self._intents: list[str | None] = batch["intent"].to_pylist()
        self._tools: list[str] = batch["tools"].to_pylist() if with_tools else []
        self._places: list[int] = []  # Of the translated messages, among all of the batch's.
        self.fields = list(self._fields())

    def localized(self, texts: list[str], language: str) -> Any:
        """The batch with one text in place of each field, and nothing else changed but its language."""
        contents, intents, places = self._contents.copy(), self._intents.copy(), iter(self._places)
        descriptions: list[list[str]] = [[] for _ in self._tools]
        for field, text in zip(self.fields, texts, strict=True):
            if field.path.endswith("/content"):
                contents[next(places)] = text
            elif field.path.endswith("/intent"):
                intents[field.row] = text
            else:
                descriptions[field.row].append(text)
        metadata = self.batch["metadata"].to_pylist()
        changed = {
            "messages": self._with_contents(contents),
            "intent": intents,
            "metadata": [canonical(json.loads(each) | {"language": language}) for each in metadata],
        }
        if self._tools:
            changed["tools"] = list(map(_with_descriptions, self._tools, map(tuple, descriptions)))
        columns = dict(zip(self.batch.schema.names, self.batch.columns, strict=True))
        return pa.RecordBatch.from_pydict(columns | changed, schema=self.batch.schema)

    def _fields(self) -> Iterator[Field]:
        roles = self._messages.field("role").to_pylist()
        calls = self._messages.field("tool_calls").value_lengths().to_pylist()
        messages = enumerate(zip(roles, calls, self._contents, strict=True))
        for row, task_id in enumerate(self.batch["task_id"].to_pylist()):
            task = "tasks/" + task_id.replace("~", "~0").replace("/", "~1")
            for index, (place, (role, has_calls, text)) in enumerate(islice(messages, self._lengths[row])):
                if role != "tool" and not has_calls and text and not text.isspace():
                    self._places.append(place)
                    yield Field(row, f"{task}/messages/{index}/content", text, role != "system")
            if (intent := self._intents[row]) and not intent.isspace():
                yield Field(row, f"{task}/intent", intent, False)
            for index, text in _descriptions(self._tools[row]) if self._tools else ():
                yield Field(row, f"{task}/tools/{index}/function/description", text, False)

    def _with_contents(self, contents: list[str | None]) -> Any:
        parts = {part.name: self._messages.field(part.name) for part in self._messages.type}
        parts["content"] = pa.array(contents, pa.string())
        messages = pa.StructArray.from_arrays(parts.values(), fields=self._messages.type)
        offsets = pa.array([0, *accumulate(self._lengths)], pa.int32())
        return pa.ListArray.from_arrays(offsets, messages, type=self.batch["messages"].type)


@lru_cache(256)
def _descriptions(tools: str) -> list[tuple[int, str]]:
    texts = (tool["function"].get("description") or "" for tool in json.loads(tools))
    return [(index, text) for index, text in enumerate(texts) if text.strip()]


@lru_cache(256)
def _with_descriptions(tools: str, texts: tuple[str, ...]) -> str:
    parsed = json.loads(tools)
    for (index, _), text in zip(_descriptions(tools), texts, strict=True):
        parsed[index]["function"]["description"] = text
    return canonical(parsed)
