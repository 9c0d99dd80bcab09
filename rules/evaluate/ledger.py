"""Transcripts arrive as episodes end. They wait on disk, and leave in order."""

from collections.abc import Iterator
from contextlib import ExitStack

import msgspec

from rules.evaluate.names import RESULTS, TRANSCRIPTS
from rules.evaluate.results import write_results
from rules.evaluate.transcripts import Transcript
from store.objects import File, Objects


class Ledger(ExitStack):
    def __init__(self, objects: Objects, *, is_kept: bool) -> None:
        super().__init__()
        self._objects = objects
        self._spool = self.enter_context(objects.draft().open("w+b")) if is_kept else None
        self._offsets: dict[tuple[str, int], int] = {}

    def add(self, rank: tuple[str, int], transcript: Transcript) -> None:
        if self._spool:
            self._offsets[rank] = self._spool.tell()
            self._spool.write(msgspec.json.encode(transcript) + b"\n")

    def files(self, canonical_ids: dict[str, str]) -> dict[str, File]:
        if not (spool := self._spool):
            return {}
        draft, decoder = self._objects.draft(), msgspec.json.Decoder(Transcript)

        def copied() -> Iterator[Transcript]:
            with draft.open("wb") as ordered:
                for rank in sorted(self._offsets):
                    spool.seek(self._offsets[rank])
                    ordered.write(line := spool.readline())
                    yield decoder.decode(line)

        results = write_results(self._objects, copied(), canonical_ids)
        return {RESULTS: results, TRANSCRIPTS: self._objects.adopt(draft, rows=len(self._offsets))}
