"""`ASSERTION_CAPABILITIES`: what each assertion needs and judges. It is read without running the file."""

import ast
import warnings
from typing import Any, Literal

import msgspec

NAME = "ASSERTION_CAPABILITIES"


class Capability(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    trace: bool = False
    executable: bool = True
    category: Literal["unclassified", "state", "path", "result", "final_answer"] = "unclassified"


def declared_capabilities(source: bytes) -> dict[str, Any]:
    """The table as written. Raises ValueError unless it is a literal dict, and SyntaxError."""
    table: Any = {}
    with warnings.catch_warnings(action="ignore"):
        statements = ast.parse(source).body
    for statement in statements:
        match statement:
            case (
                ast.Assign(targets=[ast.Name(id=name)], value=value)
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
            ) if name == NAME:
                try:
                    table = ast.literal_eval(value)
                except (ValueError, TypeError):
                    table = None
    if not isinstance(table, dict):
        raise ValueError(f"{NAME} is not a literal dict")
    return table


def capability_of(table: dict[str, Any], assertion: str) -> Capability:
    """Raises `msgspec.ValidationError` for a bad field."""
    return msgspec.convert(table.get(assertion, {}), Capability)
