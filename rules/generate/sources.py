"""Slot sources: where a slot's candidate values come from."""

from collections.abc import Callable, Container, Sequence
from itertools import compress
from typing import Any

import msgspec

from rules.canonical import Json, canonical
from rules.documents.nodes import Node, parse_yaml
from rules.documents.text import suggestion
from rules.generate.filters import compile_filter, filter_fields
from rules.generate.literals import JSON_WORDS, as_json, evaluate, parse_expression
from rules.pack.fixtures import fixture_ref, primary_key, rows_of
from rules.pack.loading import Pack
from rules.pack.tools import listed_values
from store.errors import Error

MAX_RANGE = 10**18
_FILTER_MEND = "Write clauses such as `status == 'open' and size in ['S', 'M']`, with text in quotes."


class Query(msgspec.Struct, frozen=True):
    """What a slot asks for, and what the slots that share its row ask of that row."""

    source: str | None
    filter: str | None = None
    followers: tuple["Query", ...] = ()


class Candidates(msgspec.Struct, frozen=True, omit_defaults=True):
    """A list of values, or a range of integers that is never written out."""

    listed: list[Any] = []
    span: tuple[int, int, int] | None = None
    refs: list[str] = []  # For fixtures: the row of each value.
    beside: list[list[Any]] = []  # For each row, the values of the query's followers.

    @property
    def values(self) -> Sequence[Any]:
        return range(*self.span) if self.span else self.listed

    def without(self, reserved: Container[str]) -> "Candidates":
        if not self.refs:
            return self
        kept = [ref not in reserved for ref in self.refs]
        return Candidates(
            list(compress(self.listed, kept)),
            refs=list(compress(self.refs, kept)),
            beside=list(compress(self.beside, kept)),
        )


class BadSource(Exception):
    def __init__(self, reason: str, cause: str, mend: str) -> None:
        super().__init__(cause)
        self.reason = reason
        self.cause = cause
        self.mend = mend


def split_source(source: str) -> tuple[str, str]:
    kind, _, rest = source.partition(":")
    return (kind.strip(), rest.strip()) if rest else ("fixture", source.strip())


def candidates(pack: Pack, query: Query) -> Candidates:
    """Held-out rows included."""
    if not (query.source and query.source.strip()):
        raise BadSource("missing_source", "has no source", "Add one, such as `fixture:orders.order_id`.")
    kind, rest = split_source(query.source)
    if kind == "fixture":
        return _fixture(pack, query)
    if kind not in _OTHER_KINDS:
        mend = suggestion(kind, ["fixture", *_OTHER_KINDS])
        raise BadSource(f"unknown_source_kind:{kind}", f"`{kind}` is no kind of source", mend)
    return _OTHER_KINDS[kind](pack, rest)


def fixture_path(source: str | None) -> tuple[str, str]:
    """The collection and the field. Both are empty for a source of another kind."""
    kind, path = split_source(source or "")
    collection, _, field = path.partition(".")
    return (collection, field) if kind == "fixture" else ("", "")


def _fixture(pack: Pack, query: Query) -> Candidates:
    collection, field = fixture_path(query.source)
    if not field:
        mend = "Write `fixture:collection.field`."
        raise BadSource("bad_fixture_path", f"`{collection}` names no field", mend)
    if (rows := rows_of(pack.fixtures, collection)) is None:
        names = pack.fixtures or ()
        mend = "Make it a list of rows." if collection in names else suggestion(collection, names)
        raise BadSource("unknown_collection", f"the fixtures have no list `{collection}`", mend)
    matched = rows
    for each in (query, *query.followers):
        matched = _matching(matched, each)
    key = primary_key(collection, rows[0], pack.manifest.primary_keys.get(collection))
    if key is None:
        mend = f"Name a field of its first row in primary_keys.{collection} of the manifest."
        raise BadSource("primary_key_ambiguous", f"{collection} has no clear primary key", mend)
    if any(row.get(key) is None or not str(row[key]).strip() for row in matched):
        raise BadSource(
            "fixture_row_missing_primary_key", f"a row of {collection} has no {key}", "Give it one."
        )
    shared = [fixture_path(each.source)[1] for each in query.followers]
    return Candidates(
        [row[field] for row in matched],
        refs=[fixture_ref(collection, row[key]) for row in matched],
        beside=[[row[name] for name in shared] for row in matched if shared],
    )


def _matching(rows: list[Json], query: Query) -> list[Json]:
    collection, field = fixture_path(query.source)
    having = [row for row in rows if field in row]
    try:
        matched = list(filter(compile_filter(query.filter), having))
    except ValueError as error:
        raise BadSource("unevaluable_filter", f"the filter is unusable: {error}", _FILTER_MEND) from None
    if matched:
        return matched
    for name in (field, *filter_fields(query.filter)):
        if not any(name in row for row in rows):
            mend = suggestion(name, rows[0]) if rows else "Add rows to it."
            raise BadSource("filter_matches_zero", f"no row of {collection} has `{name}`", mend)
    cause = f"no row of {collection} passes the filter"
    raise BadSource("filter_matches_zero", cause, "Loosen it, or add a row.")


def _enum(pack: Pack, path: str) -> Candidates:
    # Either name may hold a dot, so the longest tool name that fits decides where to split.
    fitting = (name for name in pack.tools if path.startswith(f"{name}."))
    tool = max(fitting, key=len, default=path.rpartition(".")[0])
    parameter = path.removeprefix(f"{tool}.")
    if "." not in path:
        raise BadSource("bad_enum_path", f"`{path}` names no parameter", "Write `enum:tool.parameter`.")
    if tool not in pack.tools:
        raise BadSource("enum_missing", f"there is no tool `{tool}`", suggestion(tool, pack.tools))
    if values := listed_values(pack.tools[tool], parameter):
        return Candidates(values)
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
    if ids := pack.manifest.absent(collection):
        return Candidates(ids)
    raise BadSource(
        "invalid_source", f"absent_ids.{collection} is empty", "List some ids there, in the manifest."
    )


_OTHER_KINDS: dict[str, Callable[[Pack, str], Candidates]] = {
    "enum": _enum,
    "literal": _literal,
    "range": _range,
    "absent": _absent,
}
