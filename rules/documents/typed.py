"""From YAML nodes to frozen structs, finding every mistake in one pass.

A struct with `forbid_unknown_fields` refuses other keys. Any other struct lets them be, unless one is a
near miss of a field that is absent: spelled more like it than like any other, or listed for it in the
struct's class variable `mistaken_keys`. Null stands for an absent optional field.
"""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Annotated, Any, TypeVar, cast

import msgspec
from msgspec import inspect as types

from rules.documents.nodes import Node, parse_yaml
from rules.documents.text import MAX_DEPTH, TOO_DEEP, closest, stray_character, suggestion
from store.errors import Error, Problem, refuse

T = TypeVar("T")

Text = Annotated[str, msgspec.Meta(pattern=r"\S", description="text that is not blank")]
Count = Annotated[int, msgspec.Meta(ge=1)]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=1e6)]

_NEAR_MISS = 0.82
_LEADING_ZERO = re.compile(r"0\d+")  # Text to YAML 1.1, if it holds an 8 or a 9.
_EXPONENT = re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d{1,2}")  # A number to everyone but YAML 1.1.


def read(node: Node, kind: type[T]) -> T:
    value, problems = read_leniently(node, kind)
    refuse(problems)
    return value


def read_leniently(node: Node, kind: type[T], whole: str = "the file") -> tuple[T, list[Problem]]:
    """Also the problems. A wrong value is left as its default, or as None if it has none."""
    reader = _Reader(whole, _type_info(kind))
    return cast(T, reader.value(node, _type_info(kind), "")), reader.problems


def with_overrides(node: Node, overrides: Mapping[str, object]) -> Node:
    """Set dotted keys. A value is a node, a path or JSON data."""
    for key, value in overrides.items():
        if key.count(".") >= MAX_DEPTH:
            raise Error.at(f"{key:.60}", TOO_DEEP, "Name a key of the config.")
        if not isinstance(value, Node):
            value = parse_yaml(json.dumps(value, ensure_ascii=False, default=os.fspath).encode(), key)
        node = node.with_value(key.split("."), msgspec.structs.replace(value, where="override"))
    return node


def parse_assignment(word: str) -> tuple[str, Node]:
    """A `KEY=VALUE` word of the command line. The value is YAML."""
    key, equals, value = word.partition("=")
    if not (key and equals):
        raise Error.at(word, "is not KEY=VALUE", "Write, say, task_generation.tasks_per_category=50.")
    return key, parse_yaml(os.fsencode(value), key)


_type_info: Callable[[Any], types.Type] = cache(types.type_info)
_WRONG = object()
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/]*(?=@)|(?<=\?)[\w-]+=.*")  # Where a URL may hold a key.


def _quoted(node: Node) -> str:
    return f"`{_URL_CREDENTIALS.sub('...', str(node.typed)):.60}`"


class _Reader:
    def __init__(self, whole: str, root: types.Type) -> None:
        self._whole = whole
        self._root = root
        self.problems: list[Problem] = []

    def value(self, node: Node, kind: types.Type, path: str) -> Any:
        value = self._value(node, kind, path)
        return None if value is _WRONG else value

    def _value(self, node: Node, kind: types.Type, path: str) -> Any:
        for choice in choices(kind):
            if (value := self._attempt(node, choice, path)) is not _WRONG:
                return value
        found = "empty" if node.value is None else _NOUNS.get(type(node.value)) or _quoted(node)
        self.problems.append(
            Problem(node.where, f"{path or self._whole} cannot be {found}", _mend(node, kind))
        )
        return _WRONG

    def _attempt(self, node: Node, kind: types.Type, path: str) -> Any:
        match kind, node.value:
            case types.AnyType(), _:
                return node.plain()
            case types.StructType(), dict():
                return self._struct(node, kind, path)
            case types.DictType(), dict() as children if len(children) >= (kind.min_length or 0):
                return dict(self._entry(key, child, kind, path) for key, child in children.items())
            case types.ListType(), list() as items if len(items) >= (kind.min_length or 0):
                return [self.value(item, kind.item_type, f"{path}[{n}]") for n, item in enumerate(items)]
        return _scalar(node, kind)

    def _entry(self, key: str, node: Node, kind: types.DictType, path: str) -> tuple[Any, Any]:
        name = self.value(Node(key, node.where, key), kind.key_type, f"a key of {path}")
        return name, self.value(node, kind.value_type, f"{path}.{key}")

    def _struct(self, node: Node, kind: types.StructType, path: str) -> Any:
        prefix = f"{path}." if path else ""
        absent = self._check_keys(node, kind, prefix)
        values = {}
        for field in kind.fields:
            name, value = field.encode_name, _WRONG
            child = node.value.get(name)
            if child is not None and (child.value is not None or field.required):
                value = self._value(child, field.type, prefix + name)
            elif field.required and name in absent:
                mend = f"Add it, as {_describe(field.type)}."
                self.problems.append(Problem(node.where, f"{prefix}{name} is missing", mend))
            if value is not _WRONG or field.required:
                values[field.name] = None if value is _WRONG else value
        return kind.cls(**values)

    def _check_keys(self, node: Node, kind: types.StructType, prefix: str) -> list[str]:
        """Returns the absent fields, less those that were reported under a mistaken key."""
        known = [field.encode_name for field in kind.fields]
        absent = [name for name in known if name not in node.value]
        for key, child in node.value.items():
            if key in known:
                continue
            meant = getattr(kind.cls, "mistaken_keys", {}).get(key) or closest(key, known, _NEAR_MISS)
            if meant in absent:
                absent.remove(meant)
                mend = f"Did you mean `{meant}`?"
            elif kind.forbid_unknown_fields:
                homes = [each for each in _dotted_keys(self._root) if each.rpartition(".")[2] == key]
                mend = f"Its place is `{homes[0]}`." if len(homes) == 1 else suggestion(key, known)
            else:
                continue
            self.problems.append(Problem(child.where, f"{prefix}{key} is not a known key", mend))
        return absent


def _dotted_keys(kind: types.Type, prefix: str = "") -> Iterator[str]:
    for each in choices(kind):
        for field in each.fields if isinstance(each, types.StructType) else ():
            yield prefix + field.encode_name
            yield from _dotted_keys(field.type, f"{prefix}{field.encode_name}.")


def choices(kind: types.Type) -> list[types.Type]:
    """The types that a value may have, in the order in which they are tried."""
    if isinstance(kind, types.UnionType):
        found = [choice for each in kind.types for choice in choices(each)]
        # Any scalar can be read as text, so text is tried last.
        return sorted(found, key=lambda choice: isinstance(choice, types.StrType))
    return choices(kind.type) if isinstance(kind, types.Metadata) else [kind]


def _mend(node: Node, kind: types.Type) -> str:
    wanted = choices(kind)
    if stray := stray_character(node.typed or ""):
        return stray
    if isinstance(wanted[0], types.LiteralType) and node.typed:
        return suggestion(node.typed, map(str, wanted[0].values))
    if isinstance(node.value, dict) and any(isinstance(each, types.StrType) for each in wanted):
        return f"Make it {_describe(kind)}. Text that starts with `{{` or holds `: ` needs quotes."
    if isinstance(wanted[0], types.IntType) and node.bare and _LEADING_ZERO.fullmatch(str(node.value)):
        return f"Make it {_describe(kind)}, with no leading zero."
    is_quoted = isinstance(node.value, str) and not node.bare
    takes_no_quotes = isinstance(wanted[0], types.IntType | types.FloatType | types.BoolType)
    if is_quoted and takes_no_quotes:
        return f"Make it {_describe(kind)}, without quotes."
    return f"Make it {_describe(kind)}."


def _scalar(node: Node, kind: types.Type) -> Any:
    value, text = node.value, None if node.value is None else node.typed
    match kind:
        case types.NoneType() if value is None:
            return None
        case types.BoolType() if isinstance(value, bool):
            return value
        case types.LiteralType() if text in kind.values:
            return text
        case types.StrType() if text is not None and re.search(kind.pattern or "", text):
            return text
        case types.IntType() if type(value) is int and _in_bounds(value, kind):
            return value
        case types.FloatType():
            number = float(value) if node.bare and _EXPONENT.fullmatch(text or "") else value
            if type(number) in (int, float) and _in_bounds(number, kind) and abs(number) < 1e308:
                return float(number)
    return _WRONG


def _in_bounds(number: float, kind: types.IntType | types.FloatType) -> bool:
    return (
        (kind.ge is None or number >= kind.ge)
        and (kind.gt is None or number > kind.gt)
        and (kind.le is None or number <= kind.le)
        and (kind.lt is None or number < kind.lt)
    )


_NOUNS: dict[type, str] = {dict: "a mapping", list: "a list"}
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


def _describe(kind: types.Type) -> str:
    match kind:
        case types.Metadata():
            return (kind.extra_json_schema or {}).get("description") or _describe(kind.type)
        case types.UnionType():
            return " or ".join(_describe(each) for each in kind.types if not isinstance(each, types.NoneType))
        case types.LiteralType():
            return "one of " + ", ".join(map(str, kind.values))
        case types.IntType() | types.FloatType():
            limits = [
                f"{words} {limit:g}"
                for key, words in _BOUNDS.items()
                if (limit := getattr(kind, key)) is not None
            ]
            noun = "a whole number" if isinstance(kind, types.IntType) else "a number"
            return f"{noun} {' and '.join(limits)}".strip()
        case types.ListType() | types.DictType():
            noun = "a list" if isinstance(kind, types.ListType) else "a mapping"
            return noun + (" that is not empty" if kind.min_length else "")
        case types.StructType():
            return (
                "a mapping with " + ", ".join(field.encode_name for field in kind.fields[:4]) + " and so on"
            )
    return "true or false" if isinstance(kind, types.BoolType) else "text"
