"""The `schema_validation` stage: gold calls must obey the tools' schemas and the template's own claims."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import cache

from rules.canonical import Json, canonical
from rules.generate.expected_trace import ExpectedCall, Trace
from rules.generate.tasks import Task, Traits
from rules.pack.tools import needs_confirmation, parameters_of
from rules.tables import Part, Staged
from store.digests import Ref
from store.rule import Rule, Work

Failures = list[Json]

NOT_DERIVED = "trace_not_derived"
MISMATCH = "expected_trace_schema_mismatch"


class TraceChecker:
    def __init__(self, tools: dict[str, Json], confirmation_parameter: str) -> None:
        from rules.pack.parameters import Parameters  # jsonschema is slow to import, and most edits skip it.

        self._tools = tools
        self._confirmation_parameter = confirmation_parameter
        self._parameters = cache(lambda name: Parameters(parameters_of(tools[name])))

    def failures(self, traits: Traits, task: Task, trace: Trace) -> Failures:
        if trace.drop_reason is not None:
            return [{"reason": NOT_DERIVED, "detail": trace.drop_reason}]
        failures = [
            failure | {"tool": call.function_name}
            for call in trace.calls
            for failure in self._call_failures(traits, task, call)
        ]
        return failures + list(_order_failures(traits, [call.function_name for call in trace.calls]))

    def _call_failures(self, traits: Traits, task: Task, call: ExpectedCall) -> Iterator[Json]:
        name = call.function_name
        if name not in self._tools:
            yield {"reason": "unknown_tool"}
            return
        if name not in traits.tools_present:
            yield {"reason": "tool_not_exposed"}
        is_binding = (
            needs_confirmation(self._tools[name]) and call.arguments.get(self._confirmation_parameter) is True
        )
        if is_binding and call.turn_index not in traits.confirmed_call_turns:
            yield {"reason": "confirmed_mutation_without_user_confirmation"}
        for argument, value in call.arguments.items() if task.slot_updates else ():
            if (corrections := task.corrections(argument)) and value != corrections[-1]:
                yield {"reason": "superseded_slot_value_in_trace", "argument": argument, "slot": argument}
        yield from self._parameters(name).faults(call.arguments)


def _order_failures(traits: Traits, called: list[str]) -> Iterator[Json]:
    required = traits.required_tools
    got = [name for name in dict.fromkeys(called) if name in required]
    cut = traits.call_order_prefix if traits.call_order == "prefix" else None
    if traits.call_order != "any" and got[:cut] != required[:cut]:
        yield {
            "reason": "call_order_mismatch",
            "call_order": traits.call_order,
            "expected": required[:cut],
            "got": got[:cut],
        }
    if cut and sorted(got[cut:]) != sorted(required[cut:]):
        yield {
            "reason": "call_order_remainder_mismatch",
            "expected": sorted(required[cut:]),
            "got": sorted(got[cut:]),
        }
    yield from (
        {"reason": "required_tool_not_called", "tool": name} for name in required if name not in called
    )


def reject_reason(failures: Failures) -> str | None:
    if not failures:
        return None
    return NOT_DERIVED if failures[0]["reason"] == NOT_DERIVED else MISMATCH


class ValidateSchemas(Rule[Ref[list[Failures]]], frozen=True):
    traces: Staged[Trace]
    tools: Ref[dict[str, Json]]
    confirmation_parameter: str

    libraries = ("jsonschema",)
    is_cheap = True

    def run(self, work: Work) -> Ref[list[Failures]]:
        def start() -> nullcontext[TraceChecker]:
            return nullcontext(TraceChecker(work.get(self.tools), self.confirmation_parameter))

        checker = work.resources.share((self.tools, self.confirmation_parameter), start)
        return work.put([checker.failures(*each) for each in self.traces.read(work)])


class SchemaValidatedTraces(Part[Staged[Failures]], frozen=True):
    columns = {
        "task_id": "string",
        "template_id": "string",
        "valid": "bool",
        "reject_reason": "string",
        "failure_count": "int32",
        "failures": "string",
    }

    def rows(self, work: Work, shard: Staged[Failures]) -> Iterator[tuple[Task, Json]]:
        for traits, task, failures in shard.read(work):
            row = {
                "task_id": task.task_id,
                "template_id": traits.template_id,
                "valid": not failures,
                "reject_reason": reject_reason(failures),
                "failure_count": len(failures),
                "failures": canonical(failures),
            }
            yield task, row
