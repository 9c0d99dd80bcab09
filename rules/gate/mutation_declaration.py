"""`x-mutates` marks exactly the tools that change the state."""

from collections.abc import Iterator

from rules.gate.cases import Probes
from rules.gate.report import Failure, failure
from rules.pack.tools import mutates, tool_place


def check(probes: Probes) -> Iterator[Failure]:
    for name, tool in probes.tools.items():
        changes = [seen for seen in probes.observations if seen.case.tool == name and seen.changed_state]
        if changes and not mutates(tool):
            case = changes[0].case.id
            cause, mend = f"it changes the state in case {case}", 'Add "x-mutates": true.'
            yield failure("undeclared_mutation", tool_place(name), cause, mend, tool=name, id=case)
        is_observed = any(seen.is_success for seen in changes)
        if mutates(tool) and not is_observed and name not in probes.unfinished_tools:
            cause = "it has x-mutates, but no successful case changes the state"
            mend = "Add one, or remove the flag."
            yield failure("declared_mutation_not_observed", tool_place(name), cause, mend, tool=name)
