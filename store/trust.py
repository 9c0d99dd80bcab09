"""Which origins are believed. A store remembers where each record, reply and run came from."""

import os
from typing import get_args

from store.actions import Origin
from store.errors import FAILURE, Error

KEY_VARIABLE = "BFCL_REMOTE_KEY"
ORIGINS: tuple[Origin, ...] = get_args(Origin)


def is_trusted(origin: Origin) -> bool:
    """While there is a key, what was once taken from a remote without it no longer stands."""
    return origin != "unsigned_remote" or KEY_VARIABLE not in os.environ


def least_trusted(*origins: Origin) -> Origin:
    return max(origins, key=ORIGINS.index)


def forged(where: str, cause: str) -> Error:
    """A cached result that no rule could have made, so a remote's record gave it."""
    mend = "Replace it with `bfcl build --check --push`, and find out who can write to the remote."
    return Error.at(where, cause, mend, status=FAILURE)


def distrusted_cache(path: object) -> Error:
    """A portable cache of replies only grows, and wins over the store, so it cannot be passed over."""
    cause = f"holds answers that were taken from a remote without {KEY_VARIABLE}"
    mend = "Move it away and run the command again: the store has the replies that can be trusted."
    return Error.at(path, cause, mend, status=FAILURE)
