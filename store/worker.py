"""A worker process: reads actions from standard input and answers with their outcomes."""

import os
import sys
from pathlib import Path

from store.actions import Action
from store.digests import decode, encode
from store.jobs import perform
from store.local import Store
from store.rule import Resources


def serve(root: str, scratch: str) -> None:
    store = Store(Path(root), Path(scratch))
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A stray print must not be taken for a reply.
    with replies, Resources() as resources:
        replies.write(b"ready\n")
        replies.flush()
        for line in sys.stdin.buffer:
            replies.write(encode(perform(decode(line, Action), store.objects, resources)) + b"\n")
            replies.flush()
