"""Walking a build's trace backwards, from a step to all that it read."""

from collections import defaultdict
from collections.abc import Callable

from store.digests import Digest
from store.runs import Step


def behind(trace: list[Step], is_wanted: Callable[[Step], bool]) -> list[Step]:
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


def _likeliest(trace: list[Step], reader: int, makers: list[int]) -> list[int]:
    """Steps may give equal outputs. A reader took that of its own subject, or those of the latest stage."""
    earlier = [number for number in makers if number < reader]
    own = [number for number in earlier if trace[number].subject == trace[reader].subject != ""]
    return own[-1:] or [number for number in earlier if trace[number].stage == trace[earlier[-1]].stage]
