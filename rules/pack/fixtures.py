"""Fixture rows, their primary keys, and the references that tasks name them by."""

from collections.abc import Collection
from typing import Any

from rules.canonical import Json, canonical


def rows_of(fixtures: Json | None, collection: str) -> list[Json] | None:
    rows = (fixtures or {}).get(collection)
    return [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else None


def primary_key(collection: str, fields: Collection[str], declared: str | None) -> str | None:
    if declared:
        return declared if declared in fields else None
    ids = [name for name in fields if name.endswith("_id")]
    guesses = [collection.removesuffix("s") + "_id", "id", *(ids if len(ids) == 1 else [])]
    return next((name for name in guesses if name in fields), None)


def fixture_ref(collection: str, key: Any) -> str:
    return canonical([collection, str(key)])
