"""Episodes as rules run them: counted, retried after a mishap, and repeated to prove them deterministic."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TypeVar

from rules.oracle import outside
from rules.oracle.forking import ForkServer
from rules.oracle.interface import Fault, Operation, Oracle, Session
from rules.oracle.spec import OracleSpec
from rules.oracle.transports import open_oracle
from store.objects import Objects
from store.rule import Work

T = TypeVar("T")
Attempt = list[bytes] | Fault

EPISODES = "oracle_episodes"


class Servers(ExitStack):
    """One process's servers for one oracle. The first and second differ in import, hash seed and clock."""

    def __init__(self, spec: OracleSpec, objects: Objects) -> None:
        super().__init__()
        self.started: list[ForkServer] = []
        self.observed: dict[str, str] = {"python": outside.observe("python")}
        self.unsettled: set[str] = set()
        self.trusts_warm = True
        self.spec = spec
        self._objects = objects
        self._began_ns = time.time_ns()

    @cached_property
    def first(self) -> Oracle:
        return self._server(witness=False)

    @cached_property
    def second(self) -> Oracle:
        return self._server(witness=True)

    @cached_property
    def warm(self) -> Session:
        """A session that is reset, not forked, between episodes. It can only confirm what `first` said."""
        return self.enter_context(self._server(witness=True, watched=False).session())

    def look_outside(self) -> None:
        for server in self.started:
            for name in set(filter(None, map(outside.name_of, server.seen))):
                if name not in self.observed:
                    self.observed[name] = outside.observe(name)
                # The digest must be of what the pack read, in this action as in the first.
                if outside.has_changed(name, self.observed[name], self._began_ns):
                    self.unsettled.add(str(outside.location(name) or name.partition(":")[2]))
            server.seen.clear()

    def _server(self, *, witness: bool, watched: bool = True) -> Oracle:
        opening = open_oracle(self.spec, self._objects, witness=witness, watched=watched)
        oracle, server = self.enter_context(opening)
        self.started.append(server)
        return oracle


class Episodes:
    def __init__(self, servers: Servers, work: Work) -> None:
        self._servers = servers
        self._work = work

    def play(self, subject: str, script: Callable[[Session], T]) -> T | Fault:
        """Run a script in a fresh session."""
        return self._play(self._servers.first, subject, script)

    def once(self, subject: str, operations: Sequence[Operation]) -> Attempt:
        return self.play(subject, lambda session: session.run(operations))

    def again(self, subject: str, operations: Sequence[Operation]) -> Attempt:
        """Like `once`, after another import, under another hash seed and clock."""
        return self._play(self._servers.second, subject, lambda session: session.run(operations))

    def twice(self, scripts: Mapping[str, Sequence[Operation]]) -> dict[str, tuple[Attempt, Attempt]]:
        """Two independent runs of each episode. All first runs come first, which spares the CPU's caches."""
        firsts = {subject: self.once(subject, operations) for subject, operations in scripts.items()}
        return {name: (first, self._witness(name, scripts[name], first)) for name, first in firsts.items()}

    def _witness(self, subject: str, operations: Sequence[Operation], first: Attempt) -> Attempt:
        if isinstance(first, Fault):
            return first
        if self._servers.trusts_warm:
            self._work.counts[EPISODES] += 1
            try:
                if self._servers.warm.run(operations) == first:
                    return first
            except Fault:
                self._servers.trusts_warm = False
        second = self.again(subject, operations)
        if second == first:  # So `reset` forgets something, and only a fork is fresh.
            self._servers.trusts_warm = False
        return second

    def _play(self, server: Oracle, subject: str, script: Callable[[Session], T]) -> T | Fault:
        outcome = self._try(server, script)
        if self._may_pass(outcome):
            with self._work.floor.held("alone"):
                outcome = self._try(server, script)
            if self._may_pass(outcome):
                self._work.mishaps.append(f"{subject}: {outcome}")
        return outcome

    def _try(self, server: Oracle, script: Callable[[Session], T]) -> T | Fault:
        self._work.counts[EPISODES] += 1
        try:
            with server.session() as session:
                return script(session)
        except Fault as fault:
            return fault

    def _may_pass(self, outcome: object) -> bool:
        """Any fault of a remote oracle may, whatever its status."""
        return isinstance(outcome, Fault) and (outcome.is_mishap or bool(self._servers.spec.code.endpoint))


@contextmanager
def episodes(work: Work, spec: OracleSpec) -> Iterator[Episodes]:
    """The oracle for one action. What the pack read outside its tree becomes an input of that action."""
    servers = work.resources.share(spec, lambda: Servers(spec, work.objects))
    yield Episodes(servers, work)
    for server in servers.started:
        server.check_tree()
    servers.look_outside()
    work.discovered |= servers.observed
    work.mishaps += [f"{path} changed while the pack was using it" for path in sorted(servers.unsettled)]
