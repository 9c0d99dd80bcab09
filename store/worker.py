"""A worker process: reads actions from standard input and answers with their outcomes."""

import os
import sys
from pathlib import Path

from store.actions import Action
from store.digests import decode, encode
from store.floor import Hold
from store.jobs import perform
from store.local import Store
from store.replies import ActionReplies
from store.rule import Resources


def serve(root: str, scratch: str, has_replies: str) -> None:
    store = Store(Path(root), Path(scratch))
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A stray print must not be taken for an answer.
    with answers, Resources() as resources:
        answers.write(b"ready\n")
        answers.flush()
        for line in sys.stdin.buffer:
            action, hold = decode(line, tuple[Action, Hold])
            replies = ActionReplies(store) if has_replies else None
            outcome = perform(action, store.objects, resources, replies, hold)
            answers.write(encode(outcome) + b"\n")
            answers.flush()
