"""A tool that needs approval only previews until it has it."""

from collections.abc import Iterator

from rules.gate.cases import Observation, Probes, case_failure, raised
from rules.gate.report import Failure, failure
from rules.oracle.interface import Fault
from rules.pack.tools import needs_confirmation


def check(probes: Probes) -> Iterator[Failure]:
    terms = probes.confirmation
    for tool in [name for name, tool in probes.tools.items() if needs_confirmation(tool)]:
        previews = [
            case
            for case in probes.cases
            if case.tool == tool and case.arguments.get(terms.parameter) is False
        ]
        if not previews:
            cause, mend = f"no case calls {tool} with `{terms.parameter}: false`", "Add one."
            yield failure("missing_confirm_false_case", "validation_cases", cause, mend, tool=tool)
        # A preview that gave no result has been reported already.
        if observed := [seen for seen in probes.observations if seen.case in previews]:
            yield from _check_preview(probes, observed[0])


def _check_preview(probes: Probes, seen: Observation) -> Iterator[Failure]:
    tool, terms = seen.case.tool, probes.confirmation
    case, outcome = probes.rerun(f"confirm_policy:{tool}", seen)
    if isinstance(outcome, Fault):
        yield raised(case, outcome)
        return
    if outcome.changed_state:
        cause, mend = f"{tool} changed the state without approval", "Make the preview change nothing."
        yield case_failure("confirm_false_mutated_state", case, cause, mend)
    if outcome.result_class != "awaiting_confirmation":
        cause = f"the preview's `{terms.status_field}` is not `{terms.pending_status}`"
        mend = "Return that, or change `confirmation` in the manifest."
        yield case_failure("confirm_false_bad_status", case, cause, mend)
