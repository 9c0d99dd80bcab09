"""Which tokens are protected: those that a candidate must meet unchanged to make the gold calls."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from rules.canonical import canonical
from rules.config.consistency import entries
from rules.tables import ByTask
from rules.translate.fields import batches

TOKENS_CONTRACT = "bfcl-protected-tokens/1.0"

_IDENTIFIER = re.compile(r"[_.0-9]|[a-z][A-Z]")  # What no ordinary word has.


class Tokens:
    """`instances` is the publication's table of tasks, which has their slots."""

    def __init__(self, instances: Path) -> None:
        self._slots = ByTask(instances, ["task_id", "slots_initial", "slot_updates"])

    def by_row(self, batch: Any) -> list[set[str]]:
        bound = self._slots.take(batch["task_id"].to_pylist())
        columns = (
            batch["expected_tool_calls"],
            batch["fixture_refs"],
            bound["slots_initial"],
            bound["slot_updates"],
        )
        return list(map(_of_row, *(each.to_pylist() for each in columns)))

    def of_all(self, table: Path) -> set[str]:
        """With the names of tools that no row calls, lest only gold's names stay as they are."""
        tokens, toolsets = set[str](), set[str]()
        for batch in batches(table, ["task_id", "expected_tool_calls", "fixture_refs", "tools"]):
            tokens.update(*self.by_row(batch))
            toolsets.update(batch["tools"].unique().to_pylist())
        return tokens.union(*(_identifiers(_names_in(each)) for each in toolsets))


def is_distinctive(token: str) -> bool:
    """Whether no honest translation would come upon it, as one may upon `2` or `Express`."""
    return len(token) > 3 and not token.replace(" ", "").isalpha()


def _of_row(calls: list[Any], fixture_refs: list[str], slots: str, updates: str) -> set[str]:
    tokens = set(_identifiers(call["function_name"] for call in calls))
    arguments = {token for call in calls for each in call["arguments"] for token in _argument_tokens(*each)}
    # An argument such as `title:{title}` needs the slot's value, though no turn states the whole of it.
    bound = [json.loads(slots), *(update["values"] for update in json.loads(updates))]
    others = {str(value).strip() for values in bound for value in values.values()} - arguments
    tokens.update(value for value in others if any(value in argument for argument in arguments))
    return tokens.union(arguments, map(_fixture_key, fixture_refs)) - {""}


@lru_cache(1 << 14)
def _fixture_key(ref: str) -> str:
    return str(json.loads(ref)[1])


@lru_cache(1 << 14)
def _argument_tokens(name: str, value: str) -> tuple[str, ...]:
    return tuple(_tokens_in({name: json.loads(value)}))


def _tokens_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from _identifiers(value)
        value = list(value.values())
    if isinstance(value, list):
        yield from (token for item in value for token in _tokens_in(item))
    else:
        yield value.strip() if isinstance(value, str) else canonical(value)


def _names_in(tools: str) -> Iterator[str]:
    """Of the tools, and of their parameters at any depth."""
    for _, key, value in entries(json.loads(tools)):
        if key == "function" and isinstance(value, dict) and "name" in value:
            yield value["name"]
        elif key == "properties" and isinstance(value, dict):
            yield from value


def _identifiers(names: Iterable[str]) -> Iterator[str]:
    """A name such as `date` or `size` is a word as well, and in a sentence it is the word."""
    return filter(_IDENTIFIER.search, names)
