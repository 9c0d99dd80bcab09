"""The checks that rest on the validation cases, as one action."""

from rules.canonical import Json
from rules.gate.report import Findings
from rules.oracle.episodes import episodes
from rules.oracle.spec import OracleSpec
from rules.pack.formats import Case, Confirmation
from store.digests import Ref
from store.rule import Rule, Work


class ProbeCases(Rule[Findings], frozen=True):
    oracle: OracleSpec
    cases: Ref[list[Case]]
    tools: Ref[dict[str, Json]]
    confirmation: Confirmation
    random_seed: int

    libraries = ("jsonschema",)

    def run(self, work: Work) -> Findings:
        # These import jsonschema, which most edits never need.
        from rules.gate import (
            cases,
            confirmation_policy,
            declared_validation_cases,
            determinism_check,
            error_shape,
            mcp_episode_isolation,
            mutation_declaration,
        )

        checks = (
            declared_validation_cases,
            confirmation_policy,
            mutation_declaration,
            determinism_check,
            error_shape,
            *([mcp_episode_isolation] if self.oracle.code.endpoint else []),
        )
        with episodes(work, self.oracle) as oracle:
            probes = cases.Probes(
                oracle, work.get(self.cases), work.get(self.tools), self.confirmation, self.random_seed
            )
            return {module.__name__.rpartition(".")[2]: list(module.check(probes)) for module in checks}
