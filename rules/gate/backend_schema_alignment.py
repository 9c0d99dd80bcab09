"""The backend implements exactly the tools that are declared."""

from collections.abc import Iterator

from rules.canonical import Json
from rules.gate.report import Failure, failure
from rules.oracle.episodes import episodes
from rules.oracle.interface import Describe, Description, Fault, ask
from rules.oracle.spec import OracleSpec
from rules.pack.tools import tool_place
from store.digests import Ref
from store.rule import Rule, Work


class DescribeOracle(Rule[Description], frozen=True):
    oracle: OracleSpec

    def run(self, work: Work) -> Description:
        with episodes(work, self.oracle) as oracle:
            found = oracle.play("the pack", lambda session: ask(session, Describe(), Description))
        return Description(backend_error=found.detail) if isinstance(found, Fault) else found


class CheckToolDefinitions(Rule[list[Failure]], frozen=True):
    tools: Ref[dict[str, Json]]
    confirmation_parameter: str

    libraries = ("jsonschema",)

    def run(self, work: Work) -> list[Failure]:
        from rules.gate import tool_definitions  # It imports jsonschema, which most edits never need.

        return list(tool_definitions.check(work.get(self.tools), self.confirmation_parameter))


def check(declared: list[str], description: Description) -> Iterator[Failure]:
    for symbol in description.missing_symbols:
        mend = "A backend defines list_tools, reset, call_tool and get_state."
        yield failure(
            "missing_backend_symbol", "backend", f"there is no function {symbol}", mend, missing=symbol
        )
    if description.backend_error:
        yield failure(
            "list_tools_failed", "backend", description.backend_error, "Make it import, and list its tools."
        )
    if description.backend_error or "list_tools" in description.missing_symbols:
        return
    for tool in declared:
        if tool not in description.tools:
            cause, mend = "the backend's list_tools() does not name it", "Implement it, or remove it here."
            yield failure("schema_without_implementation", tool_place(tool), cause, mend, tool=tool)
    for tool in description.tools:
        if tool not in declared:
            cause, mend = f"list_tools() names `{tool}`, which has no schema", "Declare it in the tools file."
            yield failure("implementation_without_schema", "backend", cause, mend, tool=tool)
