"""Running the validation cases, which five checks then read."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from rules.canonical import Json
from rules.gate.report import Failure, failure
from rules.oracle.episodes import Episodes
from rules.oracle.interface import Call, Close, Fault, Operation, Reset, StateDigest
from rules.pack.formats import Case, Confirmation
from rules.pack.parameters import Parameters
from rules.pack.tools import parameters_of


def case_place(case: Case) -> str:
    return f"case {case.id}"


def case_failure(reason: str, case: Case, cause: str, mend: str, **facts: object) -> Failure:
    return failure(reason, case_place(case), cause, mend, id=case.id, tool=case.tool, **facts)


def raised(case: Case, fault: Fault) -> Failure:
    mend = 'A tool returns JSON, and turns a request down with {"error": {"code": ...}}.'
    return case_failure("raised", case, fault.detail, mend)


@dataclass(frozen=True)
class Observation:
    chain: list[Case]  # The case, after those whose state it continues from.
    result: Any
    result_class: str
    changed_state: bool
    schema_faults: list[Json]

    @property
    def case(self) -> Case:
        return self.chain[-1]

    @property
    def is_success(self) -> bool:
        return self.result_class == "success" and isinstance(self.result, dict)


@dataclass
class Probes:
    oracle: Episodes
    cases: list[Case]
    tools: dict[str, Json]
    confirmation: Confirmation
    seed: int

    @cached_property
    def chains(self) -> list[list[Case]]:
        """A case that resets, with those after it that do not. One with no start or no tool cannot run."""
        chains: list[list[Case]] = []
        for case in self.cases:
            if case.reset_before:
                chains.append([])
            if chains and case.tool in self.tools:
                chains[-1].append(case)
        return [chain for chain in chains if chain]

    @cached_property
    def outcomes(self) -> list[tuple[Case, Observation | Fault]]:
        """Of each case that was reached. A fault ends its chain, and spoils nothing before it."""
        return [
            each
            for number, chain in enumerate(self.chains)
            for each in self.run(f"validation-group:{number}", chain)
        ]

    @property
    def observations(self) -> list[Observation]:
        return [outcome for _, outcome in self.outcomes if isinstance(outcome, Observation)]

    @property
    def unfinished_tools(self) -> set[str]:
        """Tools with a case that gave no object, so that nothing follows from what was not seen."""
        seen = {
            observation.case.id for observation in self.observations if isinstance(observation.result, dict)
        }
        return {case.tool for case in self.cases if case.id not in seen}

    def episode(self, task_id: str, chain: list[Case]) -> list[Operation]:
        steps = [step for case in chain for step in (Call(case.tool, case.arguments), StateDigest())]
        return [Reset(task_id, self.seed), StateDigest(), *steps, Close()]

    def run(self, task_id: str, chain: list[Case]) -> Iterator[tuple[Case, Observation | Fault]]:
        attempt = self.oracle.once(task_id, self.episode(task_id, chain))
        replies = attempt.replies if isinstance(attempt, Fault) else attempt
        for index, case in enumerate(chain):
            around = replies[2 * index + 1 : 2 * index + 4]  # After the reset, states and results alternate.
            if isinstance(attempt, Fault) and (len(around) < 3 or case is chain[-1]):
                yield case, attempt
                return
            before, reply, after = around
            result, faults = json.loads(reply), self._parameters[case.tool].faults(case.arguments)
            seen = Observation(chain[: index + 1], result, self._classify(result), before != after, faults)
            yield case, seen

    def rerun(self, task_id: str, seen: Observation) -> tuple[Case, Observation | Fault]:
        """Its case again, or an earlier one of its chain that fails this time."""
        return list(self.run(task_id, seen.chain))[-1]

    @cached_property
    def _parameters(self) -> dict[str, Parameters]:
        return {name: Parameters(parameters_of(tool)) for name, tool in self.tools.items()}

    def _classify(self, result: Any) -> str:
        fields = result if isinstance(result, dict) else {}
        if isinstance(fields.get("error"), dict):
            return "structured_error"
        is_pending = fields.get(self.confirmation.status_field) == self.confirmation.pending_status
        return "awaiting_confirmation" if is_pending else "success"
