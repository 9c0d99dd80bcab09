"""The contamination gate: which tasks each candidate may be scored on."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from rules.canonical import Json, value_hash
from rules.evaluate.exposure import Exposure, Finding, compare, identity_of
from rules.evaluate.settings import Candidate, Settings
from rules.statuses import CONTAMINATION
from store.errors import Error, Problem, refuse


class Collision(Struct, frozen=True):
    exposure: Exposure
    finding: Finding
    evidence: str


@dataclass(frozen=True)
class Clearance:
    """What the gate decided about one candidate."""

    candidate: Candidate
    collisions: list[Collision]
    eligible: list[str]
    excluded: list[str]

    def found(self, finding: Finding) -> list[Collision]:
        return [collision for collision in self.collisions if collision.finding == finding]

    @property
    def exposed_task_ids(self) -> frozenset[str]:
        return frozenset().union(*(collision.exposure.task_ids for collision in self.found("match")))

    def reasons(self) -> Iterator[str]:
        if self.found("unknown"):
            yield f"contamination.unresolved:{self.candidate.alias}"
        if self.found("match"):
            yield f"contamination.{'excluded_rows' if self.excluded else 'exposed'}:{self.candidate.alias}"

    def summary(self) -> Json:
        return {
            "alias": self.candidate.alias,
            "identity": msgspec.to_builtins(identity_of(self.candidate)),
            "collisions": [
                exposure_summary(each.exposure) | {"verdict": each.finding, "evidence": each.evidence}
                for each in self.collisions
            ],
            "exposed": bool(self.found("match")),
            "unresolved": bool(self.found("unknown")),
            "eligible_task_ids": self.eligible,
            "excluded_task_ids": self.excluded,
        }


@dataclass(frozen=True)
class Plan:
    """Who is scored on what. Candidates are in order of alias, and tasks in order of publication."""

    clearances: list[Clearance]
    common: list[str]
    policy: str

    def task_ids(self, clearance: Clearance) -> list[str]:
        return self.common if self.policy == "common_intersection" else clearance.eligible

    @property
    def identity(self) -> str:
        return value_hash([[each.candidate.canonical_id, self.task_ids(each)] for each in self.clearances])

    @property
    def comparison_set(self) -> Json:
        return {
            "policy": self.policy,
            "task_count": len(self.common),
            "task_ids_hash": value_hash(self.common),
        }

    @property
    def violations(self) -> int:
        """Pairs of a candidate and a task that are scored although the candidate was exposed to the task."""
        return sum(len(each.exposed_task_ids.intersection(self.task_ids(each))) for each in self.clearances)


def plan_evaluation(settings: Settings, exposures: list[Exposure], task_ids: list[str]) -> Plan:
    candidates = sorted(settings.candidates, key=lambda candidate: candidate.alias)
    clearances = [_clear(candidate, settings, exposures, task_ids) for candidate in candidates]
    if settings.contamination.enforce:
        refuse((problem for each in clearances for problem in _objections(each, settings)), CONTAMINATION)
    excluded = {task_id for clearance in clearances for task_id in clearance.excluded}
    if not (common := [task_id for task_id in task_ids if task_id not in excluded]):
        cause, mend = "no task is left that every candidate may see", "Leave out the exposed candidates."
        raise Error.at(
            "candidates", cause, mend, status=CONTAMINATION, code="eval_contamination_empty_task_set"
        )
    return Plan(clearances, common, settings.contamination.comparison_set)


def exposure_summary(exposure: Exposure) -> Json:
    return {
        "role": exposure.role,
        "identity": msgspec.to_builtins(exposure.identity),
        "task_count": len(exposure.task_ids),
        "task_ids_hash": value_hash(sorted(exposure.task_ids)),
    }


def _clear(
    candidate: Candidate, settings: Settings, exposures: list[Exposure], task_ids: list[str]
) -> Clearance:
    compared = (Collision(each, *compare(identity_of(candidate), each.identity)) for each in exposures)
    collisions = [each for each in compared if each.finding != "different" and each.exposure.task_ids]
    whole = Clearance(candidate, collisions, task_ids, [])
    if not (settings.contamination.enforce and (seen := whole.exposed_task_ids)):
        return whole
    kept = [task_id for task_id in task_ids if task_id not in seen]
    return Clearance(candidate, collisions, kept, [task_id for task_id in task_ids if task_id in seen])


def _objections(clearance: Clearance, settings: Settings) -> Iterator[Problem]:
    for collision in clearance.collisions:
        exposure, where = collision.exposure, f"candidate {clearance.candidate.alias}"
        what = f"the benchmark's {exposure.role} model ({collision.evidence})"
        if collision.finding == "match" and settings.contamination.on_violation == "fail_run":
            cause = f"is {what}, which saw {len(exposure.task_ids):,} of the rows"
            mend = (
                "Score another model, or leave those rows out with contamination.on_violation: exclude_row."
            )
            yield Problem(where, cause, mend, "eval_contamination_candidate_exposed")
        elif collision.finding == "unknown" and settings.publication.requested:
            mend = "Do not request publication. If they are two models of one name, pin the weights of both."
            yield Problem(where, f"may be {what}", mend, "eval_contamination_unresolved")
