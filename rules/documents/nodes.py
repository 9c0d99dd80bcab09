"""YAML 1.1 as a tree that remembers lines and spellings, and holds only JSON data."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
import yaml

from rules.canonical import canonical
from rules.documents.text import MAX_DEPTH, NO_BREAK_MEND, TOO_DEEP, decode_text, stray_character
from store.errors import Error, Problem, refuse

MAX_VALUES = 500_000  # With aliases written out.
MAX_CHARACTERS = 100_000_000
CUT_MEND = "Put the text in quotes or, if that is a comment, a space after the `#`."

_resolver = yaml.resolver.Resolver()
_constructor = yaml.constructor.SafeConstructor()
_TAG = "tag:yaml.org,2002:"
_TYPED = {_TAG + name for name in ("null", "bool", "int", "float")}
_TEXTUAL = {_TAG + name for name in ("str", "timestamp", "merge", "value")}
_PASTED_KEY = re.compile("^-?\u00a0|:\u00a0")  # A no-break space is no indentation, and ends no key.
_PASTED_LINE = re.compile(r"[- ]*(\w+:)?\u00a0")
_TOO_LARGE = f"holds more than {MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters, counting aliases"
# YAML 1.1 reads 01234 as 668 and 12:30 as 750. People mean a code and a time. 05 is 5 in any base.
_OTHER_BASE = re.compile(r"[-+]?(0[0_]*[1-7][\d_]+|[\d_]+:[\d:._]+)")
_PLACEHOLDER = re.compile(r"\{ *([A-Za-z_]\w*) *\}")  # Without quotes, it is a mapping to YAML.
_NUMBER_SIGN = re.compile(r" (#(?:\d+|\{\w+\}))")
_COLON = re.compile(r"\s*:")
_SYNTAX_MEND = "Check the indentation, and put quotes around text that starts with `{` or holds `: `."


class Node(msgspec.Struct, frozen=True):
    """A scalar, a list of nodes or a mapping of them. Keys and dates are the text as typed."""

    value: Any
    where: str
    typed: str | None = None  # A scalar's spelling: `no` and `1.10` are text where text is wanted.
    bare: bool = False  # Written without quotes.
    lost: str = ""  # The `#12` of `Where is order #12`, which may be text that YAML took for a comment.
    values: int = 1
    characters: int = 0
    depth: int = 0

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.typed if self.bare and _OTHER_BASE.fullmatch(self.typed or "") else self.value

    def scalars(self) -> Iterator["Node"]:
        if isinstance(self.value, dict | list):
            for child in self.value.values() if isinstance(self.value, dict) else self.value:
                yield from child.scalars()
        else:
            yield self

    def place(self, *keys: str | int) -> str:
        """Where the value at this path is written or, if it is absent, its nearest parent."""
        try:
            return str(self.value[keys[0]].place(*keys[1:]))
        except (LookupError, TypeError):
            return self.where

    def with_value(self, keys: list[str], value: "Node") -> "Node":
        if not keys:
            return value
        if isinstance(self.value, list) and keys[0] in (places := [str(n) for n in range(len(self.value))]):
            items, place = list(self.value), places.index(keys[0])
            items[place] = items[place].with_value(keys[1:], value)
            return Node(items, self.where)
        children = dict(self.value) if isinstance(self.value, dict) else {}
        children[keys[0]] = children.get(keys[0], Node(None, value.where)).with_value(keys[1:], value)
        return Node(children, self.where)


def parse_yaml(data: bytes, name: str) -> Node:
    text = decode_text(data, name)
    try:
        return _Composer(name, text).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text.split("\n"), name) from None
    except yaml.YAMLError as error:
        raise Error.at(name, f"is not YAML: {str(error).splitlines()[0]}", "Remove that character.") from None


def _syntax_error(error: yaml.MarkedYAMLError, lines: list[str], name: str) -> Error:
    marks = [mark.line for mark in (error.problem_mark, error.context_mark) if mark] or [0]
    # After a key that a no-break space spoils, the parser fails only on some later line.
    for number, line in enumerate(lines[: marks[0] + 1]):
        if _PASTED_LINE.match(line):
            return Error.at(f"{name}:{number + 1}", "is not YAML", NO_BREAK_MEND)
    marked = "".join(line for number in marks for line in lines[number : number + 1])
    mend = (
        "Indent with spaces, not tabs."
        if "\t" in marked
        else f"{stray_character(marked) or ''} {_SYNTAX_MEND}"
    )
    begun = f" ({error.context}, from line {marks[-1] + 1})" if error.context else ""
    return Error.at(f"{name}:{marks[0] + 1}", f"is not YAML: {error.problem}{begun}", mend.strip())


class _Composer:
    """Builds nodes from parser events, so that limits apply before anything grows."""

    def __init__(self, name: str, text: str) -> None:
        self._name = name
        self._text = text
        self._events: Iterator[Any] = yaml.parse(text, yaml.CSafeLoader)
        self._anchors: dict[str, Node] = {}
        self._problems: list[Problem] = []

    def document(self) -> Node:
        roots = [self._node(event, 0) for event in self._events if isinstance(event, yaml.NodeEvent)]
        roots = [root for root in roots if root.value is not None]
        if len(roots) > 1:
            self._problems.append(Problem(roots[1].where, "a second document begins", "Remove the `---`."))
        refuse(self._problems)
        return roots[0] if roots else Node(None, self._name)

    def _node(self, event: Any, depth: int) -> Node:
        where = f"{self._name}:{event.start_mark.line + 1}"
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise Error.at(where, f"*{event.anchor} has no anchor", f"Define &{event.anchor} above it.")
            return self._anchors[event.anchor]
        if depth > MAX_DEPTH:
            raise Error.at(where, TOO_DEEP, "Flatten the data.")
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(event, where)
        else:
            node = self._collection(event, where, depth)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _scalar(self, event: Any, where: str) -> Node:
        value = text = event.value
        tag = event.tag or _resolver.resolve(yaml.ScalarNode, text, event.implicit)
        try:
            if tag not in _TYPED | _TEXTUAL:
                raise ValueError(text)
            if tag in _TYPED:
                value = _constructor.yaml_constructors[tag](_constructor, yaml.ScalarNode(tag, text))
                canonical(value)
        except (ValueError, KeyError):
            self._problems.append(Problem(where, f"`{text[:40]}` is not JSON data", "Put it in quotes."))
        lost = "" if event.style else self._lost_to_comment(text, event.end_mark.index)
        if lost.startswith("#{"):  # A number may well begin a comment, so that one is for lint.
            cause = f"the text ends before `{lost:.40}`, since ` #` begins a comment"
            self._problems.append(Problem(where, cause, CUT_MEND))
        return Node(value, where, text, bare=not event.style, lost=lost, characters=len(text))

    def _lost_to_comment(self, text: str, end: int) -> str:
        sign = _NUMBER_SIGN.match(self._text, end)
        return sign[1] if sign and " " in text and not text.endswith((".", "?", "!")) else ""

    def _collection(self, start: Any, where: str, depth: int) -> Node:
        children: list[Node] = []
        ends: list[int] = []  # Of each child, in the text.
        values, characters = 1, 0
        for event in self._events:
            if isinstance(event, yaml.CollectionEndEvent):
                break
            children.append(child := self._node(event, depth + 1))
            ends.append(event.end_mark.index)
            values, characters = values + child.values, characters + child.characters
            if values > MAX_VALUES or characters > MAX_CHARACTERS:
                raise Error.at(where, _TOO_LARGE, "Nest fewer aliases, and keep data in fixtures.json.")
        if placeholder := _PLACEHOLDER.fullmatch(self._text, start.start_mark.index, event.end_mark.index):
            text = f"{{{placeholder[1]}}}"
            return Node(text, where, text, characters=len(text))
        is_mapping = isinstance(start, yaml.MappingStartEvent)
        if is_mapping and start.flow_style:
            self._check_braced_keys(children[::2], ends[::2])
        height = 1 + max((child.depth for child in children), default=0)
        if height > MAX_DEPTH:
            raise Error.at(where, TOO_DEEP, "Flatten the data.")
        value = self._mapping(children) if is_mapping else children
        return Node(value, where, values=values, characters=characters, depth=height)

    def _check_braced_keys(self, keys: list[Node], ends: list[int]) -> None:
        """`{en: Yes, please}` has a second key by accident, while `{fast, cheap}` is a set."""
        lone = [key for key, end in zip(keys, ends, strict=True) if not _COLON.match(self._text, end)]
        if len(lone) == len(keys) and all(key.bare for key in keys):
            return
        mend = "Between braces a comma ends a value, so put quotes around text that has one."
        self._problems += [
            Problem(key.where, f"`{key.typed:.40}` has no value", mend) for key in lone if key.typed
        ]

    def _mapping(self, children: list[Node]) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key, node in zip(children[::2], children[1::2], strict=True):
            if key.typed is None:
                self._problems.append(Problem(key.where, "a key is not text", _SYNTAX_MEND))
            elif key.bare and _PASTED_KEY.search(key.typed):
                cause = f"`{key.typed[:40]}` is read as one key"
                self._problems.append(Problem(key.where, cause, NO_BREAK_MEND))
            elif key.typed == "<<" and key.bare:
                merged |= self._merge(node)
            elif key.typed in own:
                cause = f"the key `{key.typed}` is repeated (first at {own[key.typed].where})"
                self._problems.append(Problem(key.where, cause, "Keep one of them."))
            else:
                # A block starts on the line after its key, and people look for the key.
                own[key.typed] = msgspec.structs.replace(node, where=key.where)
        return merged | own

    def _merge(self, node: Node) -> dict[str, Node]:
        sources = node.value if isinstance(node.value, list) else [node]
        if not all(isinstance(source.value, dict) for source in sources):
            self._problems.append(
                Problem(node.where, "`<<` merges only mappings", "Give it an alias of one.")
            )
            return {}
        return {key: value for source in reversed(sources) for key, value in source.value.items()}
