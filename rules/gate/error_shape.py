"""Each refusal carries a code, also when it is asked for again."""

from collections.abc import Iterator

from rules.gate.cases import Probes, case_failure, raised
from rules.gate.report import Failure
from rules.oracle.interface import Fault

_MEND = 'Turn a request down with {"error": {"code": "some_text", ...}}.'


def check(probes: Probes) -> Iterator[Failure]:
    for seen in [seen for seen in probes.observations if seen.result_class == "structured_error"]:
        case, outcome = probes.rerun(f"d2:{seen.case.id}", seen)
        if isinstance(outcome, Fault):
            yield raised(case, outcome)
        elif outcome.result_class != "structured_error":
            yield case_failure("missing_error_object", case, "a second run gave no error", _MEND)
        elif not (isinstance(code := outcome.result["error"].get("code"), str) and code):
            yield case_failure("error_without_code", case, "the error has no code", _MEND)
