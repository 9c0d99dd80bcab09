"""Slot sources: where a slot's candidate values come from."""

from collections.abc import Callable, Container, Sequence
from typing import Any

import msgspec

from rules.canonical import canonical
from rules.documents.nodes import Node, parse_yaml
from rules.documents.text import suggestion
from rules.generate.filters import compile_filter
from rules.generate.literals import JSON_WORDS, as_json, evaluate, parse_expression
from rules.pack.fixtures import fixture_ref, primary_key, rows_of
from rules.pack.loading import Pack
from rules.pack.tools import property_of
from store.errors import Error

MAX_RANGE = 10**18
_FILTER_MEND = "Write clauses such as `status == 'open' and size in ['S', 'M']`, with text in quotes."


class Candidates(msgspec.Struct, frozen=True, omit_defaults=True):
    """A list of values, or a range of integers that is never written out."""

    listed: list[Any] = []
    span: tuple[int, int, int] | None = None
    refs: list[str] = []  # For fixtures: the row of each value.

    @property
    def values(self) -> Sequence[Any]:
        return range(*self.span) if self.span else self.listed

    def without(self, reserved: Container[str]) -> "Candidates":
        if not self.refs:
            return self
        kept = [
            (value, ref) for value, ref in zip(self.listed, self.refs, strict=True) if ref not in reserved
        ]
        return Candidates([value for value, _ in kept], None, [ref for _, ref in kept])


class BadSource(Exception):
    def __init__(self, reason: str, cause: str, mend: str) -> None:
        super().__init__(cause)
        self.reason = reason
        self.cause = cause
        self.mend = mend


def split_source(source: str) -> tuple[str, str]:
    kind, _, rest = source.partition(":")
    return (kind.strip(), rest.strip()) if rest else ("fixture", source.strip())


def candidates(pack: Pack, source: str | None, row_filter: str | None) -> Candidates:
    """Held-out rows included."""
    if not (source and source.strip()):
        raise BadSource("missing_source", "has no source", "Add one, such as `fixture:orders.order_id`.")
    kind, rest = split_source(source)
    if kind == "fixture":
        return _fixture(pack, rest, row_filter)
    if kind not in _OTHER_KINDS:
        mend = suggestion(kind, ["fixture", *_OTHER_KINDS])
        raise BadSource(f"unknown_source_kind:{kind}", f"`{kind}` is no kind of source", mend)
    return _OTHER_KINDS[kind](pack, rest)


def _fixture(pack: Pack, path: str, row_filter: str | None) -> Candidates:
    collection, dot, field = path.partition(".")
    if not dot:
        raise BadSource("bad_fixture_path", f"`{path}` names no field", "Write `fixture:collection.field`.")
    if (rows := rows_of(pack.fixtures, collection)) is None:
        mend = suggestion(collection, pack.fixtures or ())
        raise BadSource("unknown_collection", f"the fixtures have no list `{collection}`", mend)
    having = [row for row in rows if field in row]
    try:
        matched = list(filter(compile_filter(row_filter), having))
    except ValueError as error:
        raise BadSource("unevaluable_filter", f"the filter is unusable: {error}", _FILTER_MEND) from None
    if not having:
        mend = suggestion(field, rows[0]) if rows else "Add rows to it."
        raise BadSource("filter_matches_zero", f"no row of {collection} has `{field}`", mend)
    if not matched:
        raise BadSource(
            "filter_matches_zero", f"no row of {collection} passes the filter", "Loosen it, or add a row."
        )
    key = primary_key(collection, rows[0], pack.manifest.primary_keys.get(collection))
    if key is None:
        mend = f"Name a field of its first row in primary_keys.{collection} of the manifest."
        raise BadSource("primary_key_ambiguous", f"{collection} has no clear primary key", mend)
    if any(row.get(key) is None or not str(row[key]).strip() for row in matched):
        raise BadSource(
            "fixture_row_missing_primary_key", f"a row of {collection} has no {key}", "Give it one."
        )
    return Candidates(
        [row[field] for row in matched], None, [fixture_ref(collection, row[key]) for row in matched]
    )


def _enum(pack: Pack, path: str) -> Candidates:
    tool, dot, parameter = path.rpartition(".")
    if not dot:
        raise BadSource("bad_enum_path", f"`{path}` names no parameter", "Write `enum:tool.parameter`.")
    if tool not in pack.tools:
        raise BadSource("enum_missing", f"there is no tool `{tool}`", suggestion(tool, pack.tools))
    match property_of(pack.tools[tool], parameter):
        case {"enum": [_, *_] as values}:
            return Candidates(list(values))
    raise BadSource("enum_missing", f"{path} has no enum", "Write one on the parameter, or use `literal:`.")


def _literal(_: Pack, text: str) -> Candidates:
    try:
        values = as_json(_literal_list(text) if text.startswith("[") else [_literal_or_text(text)])
    except (ValueError, Error):
        values = []
    if not (text and values):
        raise BadSource(
            "invalid_source", "the literal gives no JSON value", "Write `literal:['a', 'b']` or `literal:5`."
        )
    return Candidates(list({canonical(value): value for value in values}.values()))


def _literal_list(text: str) -> list[Any]:
    try:
        values = evaluate(parse_expression(text), JSON_WORDS)
    except ValueError:
        values = _unquoted(parse_yaml(text.encode(), "literal"))
    return values if isinstance(values, list) else []


def _unquoted(node: Node) -> Any:
    """In `[a, 007, no]` each bare item reads as it would alone, not by YAML's many spellings."""
    if isinstance(node.value, list):
        return [_unquoted(item) for item in node.value]
    if node.typed is not None and node.bare:
        return JSON_WORDS.get(node.typed, _literal_or_text(node.typed))
    return node.plain()


def _literal_or_text(text: str) -> Any:
    try:
        return evaluate(parse_expression(text), {})
    except ValueError:
        return text


def _range(_: Pack, text: str) -> Candidates:
    mend = "Write `range:{min: 1, max: 5}`, with a `step` that leads from min to max if it is not 1."
    try:
        bounds = evaluate(parse_expression(text), {word: word for word in ("min", "max", "step")})
    except ValueError:
        bounds = None
    if isinstance(bounds, dict) and all(type(number) is int for number in bounds.values()):
        match {"step": 1} | bounds:
            case {"min": first, "max": last, "step": step, **other} if step and not other:
                if (last - first) // step >= MAX_RANGE:
                    raise BadSource(
                        "invalid_source", f"the range has over {MAX_RANGE:.0e} values", "Narrow it."
                    )
                if (last - first) * step >= 0:
                    return Candidates(span=(first, last + (1 if step > 0 else -1), step))
    raise BadSource("invalid_source", "the range is not a run of whole numbers", mend)


def _absent(pack: Pack, collection: str) -> Candidates:
    if ids := pack.manifest.absent_ids.get(collection):
        return Candidates(ids if isinstance(ids, list) else [ids])
    raise BadSource(
        "invalid_source", f"absent_ids.{collection} is empty", "List some ids there, in the manifest."
    )


_OTHER_KINDS: dict[str, Callable[[Pack, str], Candidates]] = {
    "enum": _enum,
    "literal": _literal,
    "range": _range,
    "absent": _absent,
}
