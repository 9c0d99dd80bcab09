"""The `executable_replay` stage: each task's gold calls run twice, and its assertions must hold."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec

from rules.canonical import Json, canonical
from rules.generate.expected_trace import Trace
from rules.generate.schema_validation import NOT_DERIVED, Failures, reject_reason
from rules.generate.tasks import Task, Traits, task_fields
from rules.oracle.episodes import Attempt, Episodes, episodes
from rules.oracle.interface import Assert, Call, Close, Fault, Operation, Reset, State, StateDigest, Verdict
from rules.oracle.spec import OracleSpec
from rules.tables import Part, Staged
from store.digests import Ref
from store.rule import Rule, Work

_MOST_PATHS = 20


class Replay(msgspec.Struct, frozen=True, array_like=True):
    """A task is dropped if it has a reason. Results and verdicts are canonical JSON."""

    results: list[str] = []
    verdicts: list[str] = []
    reason: str | None = None
    detail: str | None = None


Outcome = tuple[Replay, Json | None]  # With a drop's evidence: whatever may differ from run to run.


def episode_of(traits: Traits, task: Task, trace: Trace) -> list[Operation]:
    fields, names = task_fields(traits, task), traits.success_assertions
    return [
        Reset(task.task_id, task.seed),
        *(call.operation for call in trace.calls),
        StateDigest(),
        *(Assert(name, fields, is_last=number == len(names)) for number, name in enumerate(names, 1)),
        Close(),
    ]


def replay(oracle: Episodes, tasks: Iterable[tuple[Traits, Task, Trace]]) -> dict[str, Outcome]:
    """By task id."""
    scripts = {task.task_id: episode_of(traits, task, trace) for traits, task, trace in tasks}
    runs = oracle.twice(scripts)
    return {task_id: _compare(oracle, task_id, scripts[task_id], *runs[task_id]) for task_id in scripts}


def _compare(
    oracle: Episodes, task_id: str, operations: list[Operation], first: Attempt, second: Attempt
) -> Outcome:
    if isinstance(first, Fault):
        return _failed(oracle, task_id, operations, first)
    if isinstance(second, Fault):
        return _failed(oracle, task_id, operations, second)
    state = 1 + _calls_in(operations)  # The places of the replies are those of `episode_of`.
    results, verdicts = slice(1, state), slice(state + 1, -1)
    if first[results] != second[results]:
        return _diverged("results"), {"results": [_decoded(first[results]), _decoded(second[results])]}
    if first[state] != second[state]:
        return _diverged("state"), _state_difference(oracle, task_id, operations[:state])
    if first[verdicts] != second[verdicts]:
        pair = [_decoded(first[verdicts]), _decoded(second[verdicts])]
        return _diverged("assertions"), {"assertions": pair}
    return _judged(_decoded(first[results]), first[verdicts])


def _diverged(part: str) -> Replay:
    return Replay(reason="nondeterministic_replay", detail=f"{part} diverged")


def _judged(results: list[Any], verdicts: list[bytes]) -> Outcome:
    if unmet := unmet_assertions([msgspec.json.decode(each, type=Verdict) for each in verdicts]):
        detail = "; ".join(f"{verdict.name}: {verdict.detail}" for verdict in unmet)
        evidence = {"results": results, "assertions": _decoded(verdicts)}
        return Replay(reason="assertion_failed", detail=detail), evidence
    # Encoded again, since the backend's integer keys sort differently once they are text.
    return Replay([canonical(result) for result in results], [each.decode() for each in verdicts]), None


def unmet_assertions(verdicts: list[Verdict]) -> list[Verdict]:
    """One that does not apply counts only if no other passes."""
    excused = ("passed", "not_applicable") if any(verdict.passed for verdict in verdicts) else ()
    return [verdict for verdict in verdicts if verdict.status not in excused]


def _calls_in(operations: list[Operation]) -> int:
    return sum(isinstance(each, Call) for each in operations)


def _failed(oracle: Episodes, task_id: str, operations: list[Operation], fault: Fault) -> Outcome:
    # A message may hold a time or an address. It enters the tables only if it comes again.
    repeated = fault if fault.is_mishap else oracle.again(task_id, operations)
    is_steady = isinstance(repeated, Fault) and repeated.detail == fault.detail
    detail = fault.detail if is_steady else "the oracle failed, in a way that varies from run to run"
    results = _decoded(fault.replies[1 : 1 + _calls_in(operations)])
    evidence = {"fault": fault.detail, "traceback": fault.traceback, "results": results}
    return Replay(reason="executable_replay_failed", detail=detail), evidence


def _state_difference(oracle: Episodes, task_id: str, calls: list[Operation]) -> Json:
    """Only digests were compared, so ask again for the states themselves."""
    first, second = (run(task_id, [*calls, State(), Close()]) for run in (oracle.once, oracle.again))
    if isinstance(first, Fault) or isinstance(second, Fault):
        return {}
    found = islice(diverging(json.loads(first[-2]), json.loads(second[-2]), "state"), _MOST_PATHS)
    return {"results": _decoded(first[1:-2]), "state": dict(found)}


def diverging(first: Any, second: Any, path: str) -> Iterator[tuple[str, list[str]]]:
    if isinstance(first, list) and isinstance(second, list):
        first, second = dict(enumerate(first)), dict(enumerate(second))
    if isinstance(first, dict) and isinstance(second, dict):
        for key in {**first, **second}:
            yield from diverging(first.get(key), second.get(key), f"{path}.{key}")
    elif canonical(first) != canonical(second):
        yield path, [canonical(first)[:200], canonical(second)[:200]]


def _decoded(replies: list[bytes]) -> list[Any]:
    return [json.loads(reply) for reply in replies]


class ReplayTasks(Rule[Ref[list[Replay]]], frozen=True):
    """It reads no wording, so editing that runs no episode."""

    traces: Staged[Trace]
    failures: Ref[list[Failures]]
    oracle: OracleSpec

    def run(self, work: Work) -> Ref[list[Replay]]:
        staged, outcomes = list(self.traces.read(work)), dict[str, Outcome]()
        for (_, task, trace), failures in zip(staged, work.get(self.failures), strict=True):
            if reason := reject_reason(failures):
                detail = trace.drop_reason if reason == NOT_DERIVED else canonical(failures)
                outcomes[task.task_id] = Replay(reason=reason, detail=detail), None
        with episodes(work, self.oracle) as oracle:
            outcomes |= replay(oracle, (each for each in staged if each[1].task_id not in outcomes))
        work.evidence |= {task_id: evidence for task_id, (_, evidence) in outcomes.items() if evidence}
        return work.put([outcomes[task.task_id][0] for _, task, _ in staged])


class ReplayValidatedTasks(Part[Staged[Replay]], frozen=True):
    columns = {
        "task_id": "string",
        "template_id": "string",
        "valid": "bool",
        "reason": "string",
        "detail": "string",
        "num_tool_results": "int32",
        "tool_results": "string",
        "assertions": "string",
    }

    def rows(self, work: Work, shard: Staged[Replay]) -> Iterator[tuple[Task, Json]]:
        for traits, task, outcome in shard.read(work):
            row = {
                "task_id": task.task_id,
                "template_id": traits.template_id,
                "valid": outcome.reason is None,
                "reason": outcome.reason,
                "detail": outcome.detail,
                "num_tool_results": len(outcome.results),
                "tool_results": f"[{','.join(outcome.results)}]",
                "assertions": f"[{','.join(outcome.verdicts)}]",
            }
            yield task, row
