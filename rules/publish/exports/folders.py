"""An export's files: how they are written, and the hash that names them all."""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

import msgspec

from store.objects import File, Objects

FOLDER = "exports"
REPORT = f"{FOLDER}/export_validation_report.json"

# It prints floats unlike canonical JSON, so whatever may hold one reaches it as `Raw` canonical text.
_encode = msgspec.json.Encoder(order="sorted").encode


class Written(msgspec.Struct, frozen=True):
    files: dict[str, File]  # By name within the export's folder.
    rows: int
    left_out: dict[str, int] = {}  # How many rows of the benchmark it lacks, by reason.


def tree_hash(sha256_by_name: Mapping[str, str]) -> str:
    entries = (
        b"%s\0%s\0" % (name.encode(), bytes.fromhex(sha256_by_name[name])) for name in sorted(sha256_by_name)
    )
    return f"sha256:{hashlib.sha256(b''.join(entries)).hexdigest()}"


def shipped(name: str) -> bytes:
    """A program that is copied into an export, to run in another harness's environment."""
    return (Path(__file__).parent / "shipped" / name).read_bytes()


def write_lines(objects: Objects, records: Iterable[object]) -> File:
    return write_in_step(objects, 1, zip(records))[0]


def write_in_step(objects: Objects, width: int, records: Iterable[tuple[object, ...]]) -> list[File]:
    """Several JSON Lines files in one pass over the rows. Each tuple has a record for every file."""
    drafts, count = [objects.draft() for _ in range(width)], 0
    with ExitStack() as stack:
        streams = [stack.enter_context(draft.open("wb", buffering=1 << 20)) for draft in drafts]
        for line in records:
            for stream, record in zip(streams, line, strict=True):
                stream.writelines((_encode(record), b"\n"))
            count += 1
    return [objects.adopt(draft, rows=count) for draft in drafts]
