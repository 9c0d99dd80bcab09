"""Canonical JSON and the SHA-256 hashes that the published formats are made of."""

import hashlib
import json
from typing import Any

import msgspec

Json = dict[str, Any]

# Python's own encoder, since the formats print floats as it does (`1e-07`) and refuse NaN.
canonical = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False, check_circular=False
).encode


def json_file(value: object) -> bytes:
    """A JSON file as people read it: keys sorted, indented by two."""
    return msgspec.json.format(canonical(value).encode(), indent=2) + b"\n"


def sha256(data: str | bytes) -> str:
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()


def content_hash(data: str | bytes) -> str:
    return f"sha256:{sha256(data)}"


def value_hash(value: object) -> str:
    return content_hash(canonical(value))
