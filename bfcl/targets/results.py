"""What a walk of the graph starts from, and what it leaves."""

from msgspec import Struct

from rules.canonical import Json
from rules.config.loading import Recipe
from rules.pack.snapshot import Snapshot
from store.digests import Ref
from store.errors import Error
from store.objects import File, Tree


class Request(Struct, frozen=True):
    """All that a build depends on, beside the code and what it discovers."""

    recipe: Recipe
    pack: Snapshot
    target: str
    weights: dict[str, Ref[bytes]] = {}  # The files of the embedding model, if it runs on this machine.
    samples: Ref[bytes] | None = None  # Of the reference benchmark.


class Funnel(Struct):
    steps: dict[str, int] = {}  # How many tasks are left after each.
    drops: dict[str, int] = {}  # By reason.
    rejected_paraphrases: dict[str, int] = {}  # By reason.
    shortfalls: dict[str, tuple[int, int]] = {}  # By category: its tasks, and its budget.


class Built(Struct, frozen=True):
    files: Ref[Tree]
    manifest: Ref[Json] | None  # Less its stamp. A partial target has none.
    funnel: Funnel
    notes: list[str]


class Halted(Error):
    """A build that stopped, with the files of the stages that it reached."""

    files: dict[str, File]
