"""All that an episode's outcome may depend on, beside its own operations."""

import msgspec

from rules.oracle.interface import Assert, Operation, Reset
from store.digests import Ref
from store.objects import Tree


class Code(msgspec.Struct, frozen=True):
    """The snapshot as the oracle sees it, and the entries that it starts from."""

    files: Ref[Tree]
    backend: str | None
    assertions: str | None = None
    fixtures: str | None = None
    endpoint: str | None = None
    ca_bundle: str | None = None

    @classmethod
    def of(cls, files: Ref[Tree], roles: dict[str, str]) -> "Code":
        return cls(
            files,
            backend=roles.get("backend"),
            assertions=roles.get("assertions"),
            fixtures=roles.get("fixtures"),
            endpoint=roles.get("endpoint"),
            ca_bundle=roles.get("endpoint_ca_bundle"),
        )


class Limits(msgspec.Struct, frozen=True):
    tool_timeout_s: float = 5.0
    assertion_timeout_s: float = 5.0
    reset_timeout_s: float = 5.0
    import_timeout_s: float = 10.0
    episode_timeout_s: float = 60.0

    def of(self, operation: Operation) -> float:
        if isinstance(operation, Assert):
            return self.assertion_timeout_s
        return self.reset_timeout_s if isinstance(operation, Reset) else self.tool_timeout_s


class OracleSpec(msgspec.Struct, frozen=True):
    code: Code
    clock: str
    limits: Limits = Limits()
