"""Published runs: the roots of garbage collection, and where provenance starts."""

from pathlib import Path

import msgspec

from store.actions import Origin, Record
from store.digests import ActionKey, Digest, Ref, decode, digest_of, encode, refs_in
from store.disk import files_below, write_whole
from store.errors import Error
from store.objects import Tree
from store.trust import is_trusted


class Step(msgspec.Struct, frozen=True):
    """An action in its place in one build."""

    stage: str
    subject: str
    record: Record


class Run(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    kind: str
    created_at: str  # ISO 8601, in UTC.
    directory: str
    files: Ref[Tree]
    trace: Ref[list[Step]]  # Every action behind the files, cached or not, in order of request.
    recipe: Ref[bytes]  # What the program above needs to make the run again.
    inputs: Ref[Tree]
    whole: ActionKey | None = None  # The action that stands for the whole build, if one does.
    origin: Origin = "local"
    replies: Ref[list[str]] | None = None  # The hashes of the requests that it made outside any action.

    @property
    def is_trusted(self) -> bool:
        return is_trusted(self.origin)

    def objects(self, steps: list[Step]) -> set[Digest]:
        """All that the run and the steps of its trace mention."""
        return {*refs_in(self), *(digest for step in steps for digest in step.record.objects())}

    def keys(self, steps: list[Step]) -> list[ActionKey]:
        return [*(step.record.key for step in steps), *filter(None, [self.whole])]


class Runs:
    def __init__(self, root: Path, scratch: Path) -> None:
        self.root = root
        self.scratch = scratch

    def put(self, run: Run) -> None:
        write_whole(self.location(run.id), encode(run), scratch=self.scratch)

    def get(self, run_id: str) -> Run | None:
        return self.read(self.location(run_id))

    def all(self) -> list[Run]:
        """Newest first."""
        runs = filter(None, (self.read(self.root / name) for name in files_below(self.root)))
        return sorted(runs, key=lambda run: run.created_at, reverse=True)

    def find(self, prefix: str) -> Run:
        """The run whose id, or the random part that ends it, starts so."""
        if exact := self.get(prefix):
            return exact
        runs = self.all() if prefix else []  # As from a shell variable that was never set.
        found = [run for run in runs if run.id.startswith(prefix) or _tail(run).startswith(prefix)]
        if len(found) != 1:
            cause = f"{len(found)} runs match" if found else "there is no such run in this store"
            raise Error.at(prefix, cause, "`bfcl log` lists the runs.")
        return found[0]

    def location(self, run_id: str) -> Path:
        return self.root / digest_of(run_id.encode())

    @staticmethod
    def read(path: Path) -> Run | None:
        try:
            run: Run = decode(path.read_bytes(), Run)
        except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
            return None
        return run


def _tail(run: Run) -> str:
    return run.id.replace(":", "-").rpartition("-")[2]
