"""The `expected_trace` stage: the gold calls of each task."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from rules.canonical import Json, canonical
from rules.documents.text import suggestion
from rules.generate.placeholders import PLACEHOLDER, fill_string
from rules.generate.result_paths import NoSuchValue, follow
from rules.generate.state_machine import Batch, Plan, UserTurn, is_marker, markers
from rules.generate.tasks import Task, template_place
from rules.oracle.episodes import episodes
from rules.oracle.interface import Call, Close, Fault, Reset, Session, ask
from rules.oracle.spec import OracleSpec
from rules.tables import Part, Staged
from store.digests import Ref
from store.errors import Error
from store.rule import Rule, Work


class ExpectedCall(Struct, frozen=True, array_like=True):
    function_name: str
    arguments: Json
    turn_index: int
    call_group: int
    position_in_group: int

    @property
    def operation(self) -> Call:
        return Call(self.function_name, self.arguments, self.turn_index)


class Trace(Struct, frozen=True, array_like=True):
    calls: list[ExpectedCall]
    drop_reason: str | None = None


def derive(template_id: str, plan: Plan, task: Task, session: Session | None = None) -> Trace:
    """A plan with `from_result` arguments needs a session, in which its calls are then made."""
    arguments = _Arguments(template_place(template_id), task)
    calls = []
    if session:
        session.run([Reset(task.task_id, task.seed)])
    for turn in plan.turns:
        if isinstance(turn, UserTurn) and (update := task.update(turn.entry_index)):
            arguments.values |= update.values
        if not isinstance(turn, Batch):
            continue
        for position, call in enumerate(turn.calls):
            try:
                bound = {name: arguments.bind(value) for name, value in call.args.items()}
            except NoSuchValue as miss:
                return Trace([], str(miss))
            bound |= {name: arguments.slot(name) for name in call.filled}
            calls.append(ExpectedCall(call.tool, bound, turn.turn_index, turn.call_group, position))
            if session:
                arguments.results[call.id] = ask(session, calls[-1].operation)
    if session:
        session.run([Close()])
    return Trace(calls)


class _Arguments:
    def __init__(self, where: str, task: Task) -> None:
        self.values = dict(task.slots_initial)
        self.results: dict[str | None, Any] = {}
        self._where = where
        self._final = task.slots

    def bind(self, value: Any) -> Any:
        if isinstance(value, str):
            return fill_string(value, self.slot)
        if isinstance(value, list):
            return [self.bind(item) for item in value]
        if is_marker(value):
            return self._from_result(value["from_result"]["call"], value["from_result"]["path"])
        return {key: self.bind(child) for key, child in value.items()} if isinstance(value, dict) else value

    def slot(self, name: str) -> Any:
        if name not in self.values:
            raise Error.at(
                self._where, f"{{{name}}} in a call's args is no slot", suggestion(name, self.values)
            )
        if self.values[name] != self._final[name]:
            cause = f"a call reads the slot {name} before the user corrects it"
            raise Error.at(self._where, cause, "Move the call after the correction.")
        return self.values[name]

    def _from_result(self, call: str, path: str) -> Any:
        try:
            return follow(self.results[call], path)
        except NoSuchValue as miss:
            raise NoSuchValue(f"from_result {path} of call {call}: {miss}") from None
        except ValueError as error:
            raise Error.at(self._where, str(error), "Pick an item by number, as in `items.0.id`.") from None


def check_markers(template_id: str, plan: Plan) -> None:
    where, earlier = template_place(template_id), list[str]()
    for batch in plan.batches:
        for marker in (marker for call in batch.calls for marker in markers(list(call.args.values()))):
            match marker:
                case {"call": str(call), "path": str(path)} if path.strip() and not PLACEHOLDER.search(path):
                    if call not in earlier:
                        cause = f"from_result names `{call}`, which is the id of no earlier batch's call"
                        raise Error.at(where, cause, suggestion(call, earlier))
                case _:
                    mend = "Write `from_result: {call: <id>, path: items.0.id}`, with no placeholder."
                    raise Error.at(where, "a from_result is malformed", mend)
        earlier += [call.id for call in batch.calls if call.id]


class DeriveTraces(Rule[Ref[list[Trace]]], frozen=True):
    template_id: str
    plan: Ref[Plan]
    tasks: Ref[list[Task]]

    is_cheap = True

    def run(self, work: Work) -> Ref[list[Trace]]:
        plan = work.get(self.plan)
        return work.put([derive(self.template_id, plan, task) for task in work.get(self.tasks)])


class DeriveDependentTraces(DeriveTraces, frozen=True):
    """Only these traces depend on the oracle."""

    oracle: OracleSpec

    is_cheap = False

    def run(self, work: Work) -> Ref[list[Trace]]:
        plan, traces = work.get(self.plan), []
        check_markers(self.template_id, plan)
        with episodes(work, self.oracle) as oracle:
            for task in work.get(self.tasks):
                trace = oracle.play(task.task_id, partial(derive, self.template_id, plan, task))
                if isinstance(trace, Fault):
                    work.evidence[task.task_id] = {"fault": trace.detail, "traceback": trace.traceback}
                    reason = f"the oracle failed ({trace.kind}) while deriving a from_result argument"
                    trace = Trace([], reason)
                traces.append(trace)
        return work.put(traces)


class ExpectedTraces(Part[Staged[Trace]], frozen=True):
    columns = {
        **dict.fromkeys(("task_id", "template_id", "turn_policy"), "string"),
        "derived": "bool",
        "drop_reason": "string",
        "num_tool_calls": "int32",
        "expected_tool_calls": "string",
    }

    def rows(self, work: Work, shard: Staged[Trace]) -> Iterator[tuple[Task, Json]]:
        for traits, task, trace in shard.read(work):
            row = {
                "task_id": task.task_id,
                "template_id": traits.template_id,
                "turn_policy": traits.turn_policy,
                "derived": trace.drop_reason is None,
                "drop_reason": trace.drop_reason,
                "num_tool_calls": len(trace.calls),
                "expected_tool_calls": canonical([msgspec.structs.asdict(call) for call in trace.calls]),
            }
            yield task, row
