"""What `bfcl lint` and `bfcl build --preview` share: they take a build's actions, and publish nothing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar, cast

from bfcl.api.workspace import Workspace, noting_discoveries
from bfcl.targets.context import Build
from bfcl.targets.walk import begin, placed
from store.errors import Error, Problem

T = TypeVar("T")
P = TypeVar("P", bound=Problem)


@dataclass(frozen=True)
class Draft:
    """A build that is never shown."""

    workspace: Workspace
    build: Build

    def placed(self, problems: Iterable[P]) -> list[P]:
        """With the file and line of each."""
        return [cast(P, self.workspace.placed(each)) for each in placed(self.build, Error(*problems))]


def examine(workspace: Workspace, look: Callable[[Draft], T]) -> T:
    engine = workspace.engine

    def attempt() -> T:
        with engine.scheduler() as scheduler, noting_discoveries(scheduler):
            draft = Draft(workspace, begin(workspace.request("prepare"), scheduler, engine.store.objects))
            try:
                return look(draft)
            except Error as error:
                raise Error(*draft.placed(error.problems), status=error.status) from None

    return engine.repairing(attempt)
