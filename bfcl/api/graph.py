"""`bfcl graph`."""

from msgspec import Struct

from bfcl.api.workspace import Overrides, StrPath
from bfcl.targets.table import TARGETS, stages_through
from rules.config.loading import load_config


class Graph(Struct, frozen=True):
    targets: dict[str, list[str]]  # In order, each with the targets whose outputs it reads.

    def __str__(self) -> str:
        return "\n".join(
            f"{name:<18} <- {', '.join(reads) or 'the pack and the config'}"
            for name, reads in self.targets.items()
        )

    def dot(self) -> str:
        nodes = [f"  {name};" for name in self.targets]
        edges = [f"  {source} -> {name};" for name, reads in self.targets.items() for source in reads]
        return "\n".join(["digraph bfcl {", "  node [shape=box];", *nodes, *edges, "}"])


def graph(config: StrPath | None = None, *, overrides: Overrides | None = None) -> Graph:
    """The targets that a config turns on or, without one, all of them."""
    names = (
        list(TARGETS)
        if config is None
        else stages_through("final_output", load_config(config, overrides).settings)
    )
    return Graph({name: [source for source in TARGETS[name].reads if source in names] for name in names})
