"""What the checks find, and the report that sums them up."""

from collections.abc import Iterator

from msgspec import Struct

from rules.canonical import Json
from store.errors import Problem

# In the order of the report. Numbered checks are `checks`, the others `extra_checks`.
CHECK_IDS: dict[str, int | str] = {
    "template_tool_names": 1,
    "template_slot_sources": 2,
    "backend_schema_alignment": 3,
    "assertions_importable": 4,
    "declared_validation_cases": 5,
    "confirmation_policy": 6,
    "representative_generation_contract": 7,
    "mutation_declaration": "M1",
    "determinism_check": "D1",
    "error_shape": "D2",
    "timeout_wiring": "T1",
    "gold_isolation": "I1",
    "mcp_episode_isolation": "MP6",
    "endpoint_conformance": "A1",
}
_FOR_ENDPOINTS = ("mcp_episode_isolation", "endpoint_conformance")

COVERAGE_MEND = "Give it a case that succeeds and one that it refuses."
DETERMINISM_MEND = "Take the time from ctx.clock and randomness from ctx.seed, and sort sets."


class Failure(Struct, frozen=True):
    problem: Problem  # Its code is the failure's reason.
    facts: Json = {}


def failure(reason: str, where: str, cause: str, mend: str, **facts: object) -> Failure:
    return Failure(Problem(where, cause, mend, reason), facts)


# By check. None, or no entry, means that it could not run.
Findings = dict[str, list[Failure] | None]


def problems(findings: Findings) -> Iterator[Problem]:
    return (each.problem for name in CHECK_IDS for each in findings.get(name) or ())


def gate_report(findings: Findings, stats: Json) -> Json:
    names = [name for name in CHECK_IDS if name not in _FOR_ENDPOINTS or stats["oracle_kind"] == "endpoint"]
    checks = [_check(name, findings.get(name)) for name in names]
    tier = _tier(checks, stats)
    return {
        "tier": tier,
        "gold_eligible": tier == "gold",
        "checks": [check for check in checks if isinstance(check["id"], int)],
        "extra_checks": [check for check in checks if isinstance(check["id"], str)],
        "stats": stats,
    }


def _tier(checks: list[Json], stats: Json) -> str:
    if stats["n_templates"] and stats["n_assertions"] and all(check["status"] == "pass" for check in checks):
        return "gold"
    return "silver" if stats["n_templates"] and stats["n_tools"] else "prototype"


def _check(name: str, failures: list[Failure] | None) -> Json:
    check = {"id": CHECK_IDS[name], "name": name}
    if failures is None:
        return check | {"status": "skipped", "failures": [{"reason": "not_run"}]}
    listed = [{"reason": each.problem.code, "detail": each.problem.cause, **each.facts} for each in failures]
    return check | {"status": "fail" if failures else "pass", "failures": listed}
