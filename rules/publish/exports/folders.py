"""An export's files: how they are written, and the hash that names them all."""

import hashlib
from collections.abc import Iterable, Mapping

import msgspec

from store.objects import File, Objects

FOLDER = "exports"
REPORT = f"{FOLDER}/export_validation_report.json"

# It prints floats unlike canonical JSON, so whatever may hold one reaches it as `Raw` canonical text.
_encode = msgspec.json.Encoder(order="sorted").encode


class Written(msgspec.Struct, frozen=True):
    files: dict[str, File]  # By name within the export's folder.
    rows: int


def tree_hash(sha256_by_name: Mapping[str, str]) -> str:
    entries = (
        b"%s\0%s\0" % (name.encode(), bytes.fromhex(sha256_by_name[name])) for name in sorted(sha256_by_name)
    )
    return f"sha256:{hashlib.sha256(b''.join(entries)).hexdigest()}"


def write_lines(objects: Objects, records: Iterable[object]) -> File:
    draft, count = objects.draft(), 0
    with draft.open("wb", buffering=1 << 20) as stream:
        for record in records:
            stream.writelines((_encode(record), b"\n"))
            count += 1
    return objects.adopt(draft, rows=count)
