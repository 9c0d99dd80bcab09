"""Each case gives what its author expects, and each tool is seen both to succeed and to refuse."""

from collections.abc import Iterator
from itertools import takewhile

from rules.canonical import canonical
from rules.documents.text import suggestion
from rules.gate.cases import Observation, Probes, case_failure, raised
from rules.gate.report import COVERAGE_MEND, Failure, failure
from rules.oracle.interface import Fault

_REASONS = {"result_class": "result_class_mismatch", "error_code": "error_code_mismatch"}
_MEND = "Mend the backend, or the case's `expect`."
_ERROR_MEND = 'An `error` that is text counts as success. Return {"error": {"code": ...}}.'


def check(probes: Probes) -> Iterator[Failure]:
    if not probes.cases:
        mend = "Give each tool a case that succeeds and one that it refuses."
        yield failure("validation_cases_empty", "validation_cases", "there is no case", mend)
        return
    for case in takewhile(lambda case: not case.reset_before, probes.cases):
        cause = "it continues from no earlier case"
        yield case_failure(
            "reset_before_false_without_predecessor", case, cause, "Remove `reset_before: false`."
        )
    for case in probes.cases:
        if case.tool not in probes.tools:
            yield case_failure(
                "unknown_tool", case, f"there is no tool `{case.tool}`", suggestion(case.tool, probes.tools)
            )
    for case, outcome in probes.outcomes:
        yield from [raised(case, outcome)] if isinstance(outcome, Fault) else _mismatches(outcome)
    yield from _gaps(probes)


def _mismatches(seen: Observation) -> Iterator[Failure]:
    case, result = seen.case, seen.result
    if not isinstance(result, dict):
        yield case_failure(
            "non_object_result", case, f"the result is {canonical(result):.80}", "Return an object."
        )
        return
    code = result["error"].get("code") if seen.result_class == "structured_error" else None
    found = result | {"result_class": seen.result_class, "error_code": code}
    for field, expected in case.expect.items():
        if field == "state_unchanged":
            if expected and seen.changed_state:
                yield case_failure("state_changed", case, "the call changed the state", _MEND)
        elif (got := found.get(field)) != expected:
            cause = f"{field} is {canonical(got):.100}, not {canonical(expected):.100}"
            reason = _REASONS.get(field, "result_field_mismatch")
            mend = _ERROR_MEND if isinstance(result.get("error"), str) else _MEND
            yield case_failure(reason, case, cause, mend, field=field, expected=expected, got=got)
    if seen.is_success and seen.schema_faults:
        cause = f"it succeeds, but its arguments break the schema: {canonical(seen.schema_faults):.200}"
        mend = "Mend the arguments or the schema."
        yield case_failure(
            "successful_validation_case_schema_mismatch", case, cause, mend, failures=seen.schema_faults
        )


def _gaps(probes: Probes) -> Iterator[Failure]:
    seen = probes.observations
    covered = {
        "success": {each.case.tool for each in seen if each.is_success and not each.schema_faults},
        "negative": {
            each.case.tool
            for each in seen
            if each.result_class != "success" or each.case.coverage == "negative"
        },
    }
    for tool in probes.tools:
        missing = [kind for kind, tools in covered.items() if tool not in tools]
        if missing and tool not in probes.unfinished_tools:
            cause = f"{tool} has no {' and no '.join(missing)} case"
            mend = COVERAGE_MEND
            if "negative" in missing:
                mend += " If it never refuses, add a case with `coverage: negative`."
            yield failure(
                "incomplete_validation_coverage", "validation_cases", cause, mend, tool=tool, missing=missing
            )
