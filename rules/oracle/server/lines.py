"""What the server and its client say to each other."""

import json
import os
import struct

COMMAND = struct.Struct("cII")  # b"f"ork or b"k"ill, the session's number, its working directory's number.

_canonical = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False, check_circular=False
).encode


class NotJson(Exception):
    pass


def encoded(value: object) -> bytes:
    try:
        return _canonical(value).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise NotJson(error) from None


def send(channel: int, tag: bytes, payload: bytes) -> None:
    line = tag + payload + b"\n"
    while line:
        line = line[os.write(channel, line) :]
