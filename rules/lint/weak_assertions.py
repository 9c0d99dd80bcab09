"""Mutation testing: assertions are weak if they still pass once the gold calls are made wrong."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import msgspec

from rules.canonical import Json, canonical
from rules.generate.executable_replay import Replay, episode_of, unmet_assertions
from rules.generate.expected_trace import ExpectedCall, Trace
from rules.generate.state_machine import Plan, markers
from rules.generate.tasks import Task, Traits
from rules.lint.arguments import Path, argument_name, leaves, schemas_at, values_by_place, with_leaf
from rules.lint.findings import Finding, in_template
from rules.oracle.episodes import Episodes, episodes
from rules.oracle.interface import Fault, Verdict
from rules.oracle.spec import OracleSpec
from rules.pack.parameters import Parameters
from rules.pack.tools import mutates, parameters_of
from rules.tables import Staged
from store.digests import Ref
from store.rule import Rule, Work

# A change may happen to be harmless in one task, so it counts only if it passes in each of these.
TASKS_TRIED = 3

_MEND = "Assert the results or the final state that the task's slots call for."


@dataclass(frozen=True)
class Mutant:
    subject: str  # The same for the same mutation of another task.
    change: str
    calls: list[ExpectedCall]

    def finding(self, template_id: str) -> Finding:
        cause = f"its assertions pass {self.change}"
        return in_template("weak_assertions", template_id, self.subject, cause, _MEND, tasks=0)


class FindWeakAssertions(Rule[list[Finding]], frozen=True):
    """It reads no wording, so editing that runs no episode."""

    traces: Staged[Trace]
    replays: Ref[list[Replay]]
    plan: Ref[Plan]
    tools: Ref[dict[str, Json]]
    oracle: OracleSpec

    libraries = ("jsonschema",)

    def run(self, work: Work) -> list[Finding]:
        tasks = zip(self.traces.read(work), work.get(self.replays), strict=True)
        valid = [each for each, replay in tasks if replay.reason is None]
        tools = work.get(self.tools)
        mutator = Mutator(tools, _lookups(work.get(self.plan), tools), values_by_place(t for *_, t in valid))
        survivors: dict[str, Mutant] = {}
        killed = set()
        with episodes(work, self.oracle) as oracle:
            for traits, task, trace in valid[:TASKS_TRIED]:
                for mutant in mutator.mutants(trace.calls):
                    if mutant.subject not in killed and _passes(oracle, traits, task, mutant):
                        survivors.setdefault(mutant.subject, mutant)
                    else:
                        killed.add(mutant.subject)
        weak = [mutant for subject, mutant in survivors.items() if subject not in killed]
        # If they pass with no call at all, the rest goes without saying.
        telling = [mutant for mutant in weak if not mutant.calls] or weak
        return [mutant.finding(work.get(self.traces.traits).template_id) for mutant in telling]


@dataclass(frozen=True)
class Mutator:
    tools: dict[str, Json]
    lookups: set[int]
    peers: dict[tuple[int, Path], list[Any]]

    def mutants(self, calls: list[ExpectedCall]) -> Iterator[Mutant]:
        if calls:
            yield Mutant("no calls", "when no call is made", [])
        for number, call in enumerate(calls):
            if number in self.lookups:
                continue
            before, after = calls[:number], calls[number + 1 :]
            which = f"call {number + 1}"
            if before or after:
                yield Mutant(which, f"without {which}, to {call.function_name}", [*before, *after])
            for path, old, new in self._changes(number, call):
                name = f"{argument_name(call, path)} of {which}"
                changed = msgspec.structs.replace(call, arguments=with_leaf(call.arguments, path, new))
                change = f"when {name} is {canonical(new):.60}, not {canonical(old):.60}"
                yield Mutant(name, change, [*before, changed, *after])

    def _changes(self, number: int, call: ExpectedCall) -> Iterator[tuple[Path, Any, Any]]:
        """One wrong value for each argument, of a kind that a model might give: the schema allows it."""
        parameters = Parameters(parameters_of(self.tools[call.function_name]))
        for path, old in leaves(call.arguments):
            listed = (
                each for part in schemas_at(parameters, call.arguments, path) for each in part.get("enum", ())
            )
            # Another task's value comes first: the backend accepts it, so only an assertion can object.
            allowed = (
                new
                for new in chain(self.peers[number, path], listed, _near(old))
                if new != old and not parameters.faults(with_leaf(call.arguments, path, new))
            )
            yield from ((path, old, new) for new in islice(allowed, 1))


def _near(value: Any) -> list[Any]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [value + 1, value - 1]
    return [value[:-1] + last for last in "01abAB"] if isinstance(value, str) else []


def _lookups(plan: Plan, tools: dict[str, Json]) -> set[int]:
    """Reads that later calls take arguments from. Nobody could make those calls without them."""
    sources = {marker["call"] for call in plan.calls for marker in markers(call.args)}
    return {n for n, call in enumerate(plan.calls) if call.id in sources and not mutates(tools[call.tool])}


def _passes(oracle: Episodes, traits: Traits, task: Task, mutant: Mutant) -> bool:
    replies = oracle.once(task.task_id, episode_of(traits, task, Trace(mutant.calls)))
    if isinstance(replies, Fault):
        return False
    verdicts = replies[-1 - len(traits.success_assertions) : -1]
    return not unmet_assertions([msgspec.json.decode(each, type=Verdict) for each in verdicts])
