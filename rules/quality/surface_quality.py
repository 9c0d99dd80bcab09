"""The `surface_quality` stage: six checks on the wording of each task that survived replay."""

from msgspec import Struct

from rules.generate.executable_replay import Replay
from rules.generate.guards import Violation
from rules.generate.render import Surface
from store.digests import Ref
from store.rule import Rule, Work

PYTHON_CHECKS = ("surface_shape", "semantic_preservation", "leakage")
JUDGED_CHECKS = ("language_locale", "fluency_naturalness", "clarity_coherence")


class Result(Struct, frozen=True):
    check: str
    status: str
    source: str
    reason_code: str | None = None
    evidence: str | None = None


class Assessment(Struct, frozen=True, omit_defaults=True):
    surface_source: str = "template"
    # The results other than a python check's pass and a judged one's absence.
    findings: tuple[Result, ...] = ()
    judge_drops: bool = False

    @property
    def results(self) -> list[Result]:
        usual = [Result(check, "passed", "python") for check in PYTHON_CHECKS]
        usual += [Result(check, "not_run", "surface_judge") for check in JUDGED_CHECKS]
        return list({result.check: result for result in (*usual, *self.findings)}.values())

    @property
    def drop_reasons(self) -> list[str]:
        return self._failures("python") + (self._failures("surface_judge") if self.judge_drops else [])

    @property
    def advisory_failures(self) -> list[str]:
        return [] if self.judge_drops else self._failures("surface_judge")

    @property
    def drop_source(self) -> str | None:
        return "python" if self._failures("python") else "surface_judge" if self.drop_reasons else None

    @property
    def judge_error(self) -> str | None:
        return next((each.reason_code for each in self.findings if each.status == "error"), None)

    @property
    def is_kept(self) -> bool:
        return not self.drop_reasons

    def _failures(self, source: str) -> list[str]:
        failed = [each for each in self.findings if (each.source, each.status) == (source, "failed")]
        return sorted(f"{each.check}:{each.reason_code}" for each in failed)


def assess(surface: Surface) -> Assessment:
    """Each python check restates the first guard violation that concerns it."""
    findings: dict[str, Result] = {}
    for result in map(_restate, surface.violations):
        findings.setdefault(result.check, result)
    return Assessment(surface.source, tuple(findings.values()))


def _restate(violation: Violation) -> Result:
    if violation.guard == "expected_result_leakage":
        return Result("leakage", "failed", "python", violation.guard)
    if violation.guard != "must_not_mention":
        return Result("semantic_preservation", "failed", "python", violation.guard, violation.slot)
    code = "tool_name_leakage" if violation.tool else "forbidden_mention"
    return Result("leakage", "failed", "python", code, violation.tool or violation.phrase)


class AssessSurfaces(Rule[Ref[list[Assessment | None]]], frozen=True):
    surfaces: Ref[list[Surface]]
    replays: Ref[list[Replay]]

    is_cheap = True

    def run(self, work: Work) -> Ref[list[Assessment | None]]:
        pairs = zip(work.get(self.surfaces), work.get(self.replays), strict=True)
        return work.put([None if replay.reason else assess(surface) for surface, replay in pairs])
