"""One task of each template comes through every stage."""

from collections.abc import Iterator

from msgspec import to_builtins

from rules.canonical import canonical
from rules.gate.report import DETERMINISM_MEND, Failure, failure
from rules.generate.executable_replay import Replay
from rules.generate.expected_trace import Trace
from rules.generate.guards import Violation
from rules.generate.render import Surface
from rules.generate.schema_validation import Failures
from rules.generate.tasks import template_place
from store.errors import Problem

NAME = "representative_generation_contract"


def unresolved_run(problem: Problem) -> Failure:
    return failure("run_contract_failed", problem.where, problem.cause, problem.mend)


def stopped(template_id: str, problem: Problem) -> Failure:
    reason = "representative_generation_failed"
    return failure(reason, problem.where, problem.cause, problem.mend, template_id=template_id)


def check(
    template_id: str, surface: Surface, trace: Trace, failures: Failures, replay: Replay
) -> Iterator[Failure]:
    def failed(reason: str, cause: str, mend: str, **facts: object) -> Failure:
        return failure(reason, template_place(template_id), cause, mend, template_id=template_id, **facts)

    if trace.drop_reason:
        mend = "Check the path against the tool's result."
        yield failed("representative_generation_failed", trace.drop_reason, mend)
    elif failures:
        cause = "its gold calls are not valid: " + "; ".join(map(_explain, failures))
        mend = "Mend the calls, required_tools or the tool's schema."
        yield failed("representative_trace_schema_mismatch", cause, mend, failures=failures)
    for violation in surface.violations:
        cause, mend = _explain_guard(violation)
        yield failed("representative_surface_guard_violation", cause, mend, **to_builtins(violation))
    if replay.reason and not (failures or surface.violations):
        cause, mend = f"{replay.reason}: {replay.detail}", _REPLAY_MENDS[replay.reason]
        yield failed("representative_replay_failed", cause, mend, replay_reason=replay.reason)


_REPLAY_MENDS = {
    "executable_replay_failed": "Make the backend answer these calls with JSON, in time.",
    "nondeterministic_replay": DETERMINISM_MEND,
    "assertion_failed": "Mend the gold calls, the backend or the assertion.",
}


def _explain(fault: dict[str, object]) -> str:
    details = ", ".join(f"{key} {canonical(value)}" for key, value in fault.items() if key != "reason")
    return f"{fault['reason']} ({details})"


def _explain_guard(violation: Violation) -> tuple[str, str]:
    slot = violation.slot
    if violation.guard == "must_preserve":
        return f"the user does not state the slot {slot}", f"Put {{{slot}}} in their turn."
    if violation.guard == "must_omit":
        return f"the opening gives away the slot {slot}", "Leave its value out of the first turn."
    if violation.tool:
        mend = "Reword it, or list it in surface_guards.tool_names_exempt."
        return f"the user names the tool {violation.tool}", mend
    return f"the user says `{violation.phrase}`", "Reword it, or take the phrase out of must_not_mention."
