"""Each tool's first success gives the same result and state in another process."""

from collections.abc import Iterator

from rules.gate.cases import Probes, case_failure, raised
from rules.gate.report import Failure, failure
from rules.oracle.interface import Fault


def check(probes: Probes) -> Iterator[Failure]:
    for tool in probes.tools:
        seen = next(
            (seen for seen in probes.observations if seen.case.tool == tool and seen.is_success), None
        )
        if seen is None:
            if tool not in probes.unfinished_tools:
                cause, mend = (
                    f"{tool} has no success case",
                    "Give it a case that succeeds and one that it refuses.",
                )
                yield failure("no_success_case_to_repeat", "validation_cases", cause, mend, tool=tool)
            continue
        task_id = f"d1:{seen.case.id}"
        first, second = probes.oracle.twice({task_id: probes.episode(task_id, seen.chain)})[task_id]
        if isinstance(first, Fault) or isinstance(second, Fault):
            yield raised(seen.case, next(each for each in (first, second) if isinstance(each, Fault)))
        elif first[-3:] != second[-3:]:
            cause = f"two runs of {tool} gave different {'results' if first[-3] != second[-3] else 'states'}"
            mend = "Take the time from ctx.clock and randomness from ctx.seed, and sort sets."
            yield case_failure("nondeterministic", seen.case, cause, mend)
