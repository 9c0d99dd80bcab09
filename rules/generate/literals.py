"""Python literals as pack authors type them."""

import ast
import json
import warnings
from typing import Any

from rules.canonical import canonical
from rules.documents.text import nests_too_deep

JSON_WORDS = {"true": True, "false": False, "null": None}


def parse_expression(text: str) -> ast.expr:
    """Raises ValueError for whatever Python cannot parse."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(getattr(error, "msg", "it is nested too deeply")) from None


def evaluate(node: ast.expr, words: dict[str, Any]) -> Any:
    """A literal, in which these bare words stand for values. Raises ValueError for anything else."""

    class Words(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return ast.Constant(words[node.id]) if node.id in words else node

    try:
        return ast.literal_eval(Words().visit(node))
    except (ValueError, TypeError, RecursionError):
        raise ValueError("a value is not a literal") from None


def as_json(value: Any) -> Any:
    """The value with tuples as lists. Raises ValueError if JSON cannot hold it."""
    try:
        data = json.loads(json.dumps(value))  # This also joins the surrogate pairs of emoji.
        canonical(data).encode()
    except TypeError as error:
        raise ValueError(str(error)) from None
    if nests_too_deep(data):
        raise ValueError("it is nested too deeply")
    return data
