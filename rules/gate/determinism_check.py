"""Each tool's first success gives the same result and state in another process."""

from collections.abc import Iterator

from rules.gate.cases import Observation, Probes, case_failure, raised
from rules.gate.report import COVERAGE_MEND, DETERMINISM_MEND, Failure, failure
from rules.oracle.interface import Fault


def check(probes: Probes) -> Iterator[Failure]:
    for tool in probes.tools:
        if successes := [seen for seen in probes.observations if seen.case.tool == tool and seen.is_success]:
            yield from _repeat(probes, successes[0])
        elif tool not in probes.unfinished_tools:
            cause = f"{tool} has no success case"
            yield failure("no_success_case_to_repeat", "validation_cases", cause, COVERAGE_MEND, tool=tool)


def _repeat(probes: Probes, seen: Observation) -> Iterator[Failure]:
    task_id, endings = f"d1:{seen.case.id}", []
    for replies in probes.oracle.twice({task_id: probes.episode(task_id, seen.chain)})[task_id]:
        if isinstance(replies, Fault):
            yield raised(seen.case, replies)
            return
        endings.append(replies[-3:])  # The last result, the state after it, and the closing.
    first, second = endings
    if first != second:
        what = "results" if first[0] != second[0] else "states"
        cause = f"two runs of {seen.case.tool} gave different {what}"
        yield case_failure("nondeterministic", seen.case, cause, DETERMINISM_MEND)
