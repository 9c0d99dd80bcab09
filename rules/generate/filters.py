"""Row filters: clauses `field OP literal`, joined by `and`."""

import ast
import operator
from collections.abc import Callable, Iterator
from typing import Any

from rules.canonical import Json
from rules.generate.literals import JSON_WORDS, evaluate, parse_expression

_Comparison = Callable[[Any, Any], Any]
_OPERATORS: dict[type[ast.cmpop], _Comparison] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda value, choices: value in choices,
    ast.NotIn: lambda value, choices: value not in choices,
}


def compile_filter(text: str | None) -> Callable[[Json], bool]:
    """Both this and the test that it returns raise ValueError, with the cause."""
    clauses = _parse(text)

    def matches(row: Json) -> bool:
        for field, compare, literal in clauses:
            try:
                if field not in row or not compare(row[field], literal):
                    return False
            except TypeError:
                raise ValueError(
                    f"{field} is {row[field]!r:.40}, which does not compare with {literal!r:.40}"
                ) from None
        return True

    return matches


def filter_fields(text: str | None) -> list[str]:
    return [field for field, _, _ in _parse(text)]


def _parse(text: str | None) -> list[tuple[str, _Comparison, Any]]:
    return list(_clauses(parse_expression(f"({text}\n)"))) if text and text.strip() else []


def _clauses(node: ast.expr) -> Iterator[tuple[str, _Comparison, Any]]:
    match node:
        case ast.BoolOp(op=ast.And(), values=parts):
            for part in parts:
                yield from _clauses(part)
        case ast.Compare(left=ast.Name(id=field), ops=[op], comparators=[right]) if type(op) in _OPERATORS:
            literal = evaluate(right, JSON_WORDS)
            if isinstance(op, ast.In | ast.NotIn) and not isinstance(literal, list | tuple | set | str):
                raise ValueError("`in` needs a list or a string")
            yield field, _OPERATORS[type(op)], literal
        case _:
            raise ValueError("a clause is not `field OP literal`")
