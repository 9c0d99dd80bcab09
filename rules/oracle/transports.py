"""Choosing the transport for a pack."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from rules.oracle.forking import ForkServer
from rules.oracle.interface import Oracle
from rules.oracle.spec import Code, OracleSpec
from rules.pack.snapshot import Snapshot
from store.objects import Objects

_PATIENCE_S = 30


@contextmanager
def open_oracle(
    spec: OracleSpec, objects: Objects, *, witness: bool = False, watched: bool = True
) -> Iterator[tuple[Oracle, ForkServer]]:
    """The oracle, and the server that runs its Python: all of it, or only the assertions."""
    with closing(ForkServer(spec, objects, witness=witness, watched=watched)) as local:
        if spec.code.endpoint is None:
            yield local, local
            return
        from rules.oracle.remote import RemoteOracle  # It imports httpx.

        with closing(RemoteOracle(spec, objects, local)) as remote:
            yield remote, local


def confirm_endpoint(pack: Snapshot, objects: Objects) -> None:
    """Refuse a remote oracle that is down or is not the pinned one, whatever the cache holds."""
    if "endpoint" in pack.roles:
        from rules.oracle.remote import open_wire

        with closing(open_wire(Code.of(pack.files, pack.roles), objects)) as wire:
            wire.confirm_identity(_PATIENCE_S)
