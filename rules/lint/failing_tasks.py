"""Tasks that the gate did not try: those whose gold calls the backend rejects, and those that are dropped."""

import json
from collections.abc import Iterator, Sequence

from rules.canonical import canonical
from rules.generate.executable_replay import Replay
from rules.generate.expected_trace import Trace
from rules.generate.render import Surface
from rules.generate.tasks import Task, Traits
from rules.lint.findings import Finding, in_template, merged
from rules.oracle.episodes import Episodes, episodes
from rules.oracle.interface import Close, Fault, Reset
from rules.oracle.spec import OracleSpec
from rules.tables import Staged
from store.digests import Ref
from store.rule import Rule, Work


class FindRejectedCalls(Rule[list[Finding]], frozen=True):
    traces: Staged[Trace]
    replays: Ref[list[Replay]]
    oracle: OracleSpec

    def run(self, work: Work) -> list[Finding]:
        tasks = zip(self.traces.read(work), work.get(self.replays), strict=True)
        with episodes(work, self.oracle) as oracle:
            return merged(
                finding
                for (traits, task, trace), replay in tasks
                if traits.turn_policy != "negative_path"
                for finding in _rejections(traits, trace, _results(oracle, task, trace, replay))
            )


def _results(oracle: Episodes, task: Task, trace: Trace, replay: Replay) -> Sequence[str | bytes]:
    """A rejection is the likeliest reason for a failed assertion, and a failed replay keeps no results."""
    if replay.reason != "assertion_failed":
        return replay.results
    calls = [call.operation for call in trace.calls]
    replies = oracle.once(task.task_id, [Reset(task.task_id, task.seed), *calls, Close()])
    return [] if isinstance(replies, Fault) else replies[1:-1]


def _rejections(traits: Traits, trace: Trace, results: Sequence[str | bytes]) -> Iterator[Finding]:
    mend = "Filter the slots to values that the backend accepts, or make this a negative_path."
    for call, result in zip(trace.calls, results, strict=False):
        match json.loads(result):
            case {"error": dict(error)}:
                made = f"{call.function_name} {canonical(call.arguments):.160}"
                cause = f"the backend rejects the gold call {made} with {error.get('code')}"
                yield in_template("rejected_gold_call", traits.template_id, call.function_name, cause, mend)
                return  # What follows a rejection fails because of it.


class FindDrops(Rule[list[Finding]], frozen=True):
    surfaces: Staged[Surface]
    replays: Ref[list[Replay]]

    def run(self, work: Work) -> list[Finding]:
        tasks = zip(self.surfaces.read(work), work.get(self.replays), strict=True)
        return merged(
            _drop(traits, task, surface, replay)
            for (traits, task, surface), replay in tasks
            if replay.reason or surface.violations
        )


def _drop(traits: Traits, task: Task, surface: Surface, replay: Replay) -> Finding:
    reason, detail = replay.reason, replay.detail
    if reason is None:
        first = surface.violations[0]
        reason, detail = first.guard, first.slot or first.tool or first.phrase
    cause = f"the task with {canonical(task.slots):.160} is not published: {reason}: {detail!s:.200}"
    mend = "Mend the template, or filter such values out. Dropped tasks are not replaced."
    return in_template("dropped_tasks", traits.template_id, reason, cause, mend)
