"""Walking a build's trace backwards, from a step to all that it read."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from store.digests import Digest, Ref
from store.objects import Objects
from store.runs import Run


class _Action(Struct, frozen=True, gc=False):
    rule: str
    code: Digest
    libraries: dict[str, str]


class _Record(Struct, frozen=True, gc=False):
    key: str
    action: _Action
    inputs: list[Digest]
    outputs: list[Digest]
    discovered: dict[str, str] = {}
    evidence: Ref[dict[str, Any]] | None = None


class Link(Struct, frozen=True, gc=False):
    """A step without its arguments and result, which is several times quicker to read."""

    stage: str
    subject: str
    record: _Record


def links(run: Run, objects: Objects) -> list[Link]:
    return objects.get(Ref[list[Link]](run.trace.digest, list[Link]))


def behind(trace: list[Link], is_wanted: Callable[[Link], bool]) -> list[Link]:
    """The steps that are wanted and those that they rest on, in order."""
    makers: defaultdict[Digest, list[int]] = defaultdict(list)
    for number, step in enumerate(trace):
        for digest in set(step.record.outputs).difference(step.record.inputs):
            makers[digest].append(number)
    unseen = [number for number, step in enumerate(trace) if is_wanted(step)]
    reached = set(unseen)
    while unseen:
        reader = unseen.pop()
        for digest in trace[reader].record.inputs:
            found = set(_likeliest(trace, reader, makers[digest])) - reached
            reached |= found
            unseen += found
    return [trace[number] for number in sorted(reached)]


def _likeliest(trace: list[Link], reader: int, makers: list[int]) -> list[int]:
    """Steps may give equal outputs. A reader took that of its own subject, or those of the latest stage."""
    earlier = [number for number in makers if number < reader]
    own = [number for number in earlier if trace[number].subject == trace[reader].subject != ""]
    return own[-1:] or [number for number in earlier if trace[number].stage == trace[earlier[-1]].stage]
