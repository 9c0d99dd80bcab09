"""The oracle that the `bfcl_eval` export ships, and the rows that Berkeley's checker can judge with it."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from rules.canonical import canonical
from rules.oracle.episodes import Episodes, episodes
from rules.oracle.interface import Call, Close, Fault, Reset
from rules.oracle.spec import Code, OracleSpec
from rules.pack.snapshot import Snapshot
from rules.publish.exports.projection import Slice
from rules.publish.exports.python_calls import is_python_name, spell
from rules.publish.exports.reserved import Reserved
from rules.publish.exports.rows import Row
from store.digests import Ref
from store.errors import FAILURE, Error
from store.rule import Rule, Work

_BANNED_TOOLS = {"kill", "exit", "quit", "remove", "unlink", "popen", "Popen", "run"}
_TAKEN_FOR_A_CALL = re.compile(r"\b([a-zA-Z_]\w*)(\s*)\(")  # The checker rewrites these, inside strings too.
_NOT_THE_BACKENDS = ("manifest", "assertions", "held_out")


class ShipOracle(Rule[Code], frozen=True):
    """The backend, the fixtures less their reserved rows, and the files that the backend's code names."""

    code: Code
    pack: Snapshot
    reserved: Reserved | None

    def run(self, work: Work) -> Code:
        files, roles = work.get(self.code.files).files, self.pack.roles
        backend, fixtures = roles["backend"], self.code.fixtures
        private = {files[roles[role]] for role in _NOT_THE_BACKENDS if role in roles} - {files[backend]}
        reserved = self.reserved.rows(work) if self.reserved else []
        shipped = {}
        if fixtures:
            shipped[fixtures] = (
                self.reserved.hidden_from(files[fixtures], work) if self.reserved else files[fixtures]
            )
        unread = [backend]
        while unread:
            name = unread.pop()
            text = work.get(files[name].content).decode(errors="replace")
            if name in shipped or any(row.is_spelled_in(text) for row in reserved):
                continue
            shipped[name] = files[name]
            if name == backend or name.endswith(".py"):
                unread += [other for other in _named_in(text, name, files) if files[other] not in private]
        if backend not in shipped:
            mend = "Move its rows to the fixtures, or turn exports.bfcl_eval off."
            raise Error.at(
                "backend", "spells out a held-out row, so it cannot be exported", mend, status=FAILURE
            )
        return Code(work.objects.put_tree(shipped), backend, None, fixtures)


def _named_in(text: str, name: str, others: Iterable[str]) -> Iterator[str]:
    """Files whose module, folder or name some code mentions. A pack may hold much else, secrets too."""
    words = {*re.findall(r"\w+", text)}
    for other in others:
        # Names are relative to a folder above the code, such as the pack's root.
        home = next(
            (folder for folder in PurePosixPath(name).parents if other.startswith(f"{folder}/")), None
        )
        if home is None or "/." in other:
            continue
        first = PurePosixPath(other).relative_to(home).parts[0]
        stem = first.removesuffix(".py")
        if stem == "__init__" or (stem in words if stem.isidentifier() else stem in text):
            yield other


class LeaveOut(Rule[Ref[dict[str, str]]], frozen=True):
    """By task, why the checker cannot be trusted with it. The rest are replayed on the oracle that ships."""

    rows: Ref[Slice]
    oracle: OracleSpec
    hides_rows: bool  # Whether that oracle lacks fixture rows that generation had.

    def run(self, work: Work) -> Ref[dict[str, str]]:
        reasons = {}
        with episodes(work, self.oracle) as oracle:
            for row in work.get(self.rows).rows():
                if reason := _blind_spot(row):
                    reasons[row.task_id] = reason
                elif not _replays(row, oracle):
                    reasons[row.task_id] = "needs_held_out_fixtures" if self.hides_rows else "replay_differs"
        return work.put(reasons)


def _blind_spot(row: Row) -> str | None:
    if not all(turn.calls for turn in row.turns()):
        return "turn_without_gold_call"
    if not all(map(_is_callable, row.tools_present)):
        return "tool_name_not_callable"
    for call in row.expected_tool_calls:
        if not all(is_python_name(name) for name, _ in call.arguments):
            return "argument_name_not_python"
        found = _TAKEN_FOR_A_CALL.findall(spell(call).partition("(")[2])
        if any(space or word in row.tools_present for word, space in found):
            return "argument_text_rewritten"
    return None


def _is_callable(tool: str) -> bool:
    return is_python_name(tool) and tool.isascii() and not tool.startswith("_") and tool not in _BANNED_TOOLS


def _replays(row: Row, oracle: Episodes) -> bool:
    """With no turn index, since `bfcl-eval` tells a backend none."""
    calls = [
        Call(call.function_name, {name: json.loads(text) for name, text in call.arguments})
        for call in row.expected_tool_calls
    ]
    replies = oracle.once(row.task_id, [Reset(row.task_id, row.seed), *calls, Close()])
    recorded = [message.content for message in row.messages if message.role == "tool"]
    return (
        not isinstance(replies, Fault) and [canonical(json.loads(each)) for each in replies[1:-1]] == recorded
    )
