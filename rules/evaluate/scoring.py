"""A task's score, as a pure function of its recorded episode."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from rules.evaluate.episodes import Attribution, Episode, MadeCall, Turn
from rules.evaluate.settings import Scoring
from rules.evaluate.tasks import Task

Ratio = tuple[int, int]  # A numerator and a denominator.
Gates = dict[str, bool | None]  # None where a gate does not apply.

_CODES = {
    "oracle_execution": "executable.call_not_executed",
    "commit_state_known": "executable.commit_state_unknown",
    "assertions": "executable.assertion_failed",
    "executable_completion": "executable.episode_incomplete",
}
_ANSWERED = ("succeeded", "rejected")


class FailureRecord(Struct, frozen=True):
    layer: str
    code: str
    attribution: Attribution
    subject: str


class Score(Struct, frozen=True, omit_defaults=True):
    success: bool | None  # None: unscored, through no fault of the candidate's.
    gates: Gates = {}
    ratios: dict[str, Ratio | str] = {}  # Each metric's share of this task, or why it has none.
    failures: list[FailureRecord] = []


def score(task: Task, episode: Episode, scoring: Scoring) -> Score:
    stopped = list(_stop_records(task, episode))
    if episode.is_unscored:
        return Score(None, failures=stopped)
    calls = _Calls(task, episode)
    gates = _trace_gates(task, episode, calls, scoring)
    if episode.judgements:
        gates["text_meaning"] = all(judgement.passed for judgement in episode.judgements)
    if episode.mode == "trace":
        shares = {
            name: "no_applicable_task" if passed is None else _share(passed) for name, passed in gates.items()
        }
        ratios = {f"{name}_pass_rate": share for name, share in shares.items()}
    else:
        gates |= _oracle_gates(episode, scoring)
        ratios = _executable_ratios(task, episode, calls, gates)
    failed = [name for name, passed in gates.items() if passed is False]
    success = gates["assertions"] is True if scoring.task_success == "assertions_only" else not failed
    return Score(success, gates, ratios, [*stopped, *(_gate_record(name, episode) for name in failed)])


class _Calls:
    """How the candidate's calls pair with gold's: in full first, then by name."""

    def __init__(self, task: Task, episode: Episode) -> None:
        made = episode.calls
        self.matched = {call.gold for call in made if call.role == "gold"}
        self.early = {call.gold for call in made if call.role != "gold"} - self.matched - {None}
        self.equal = self.matched | self.early
        self.named = set(self.equal)
        self.strays: list[MadeCall] = []  # Wrong, and not even gold's name.
        # All but the harmless extras, which count for nothing.
        self.judged = [call for call in made if call.role == "gold" or call.gold in self.early]
        for turn in episode.turns:
            for call in turn.calls:
                if call.gold is None:
                    namesakes = [each for each in turn.expected if task.calls[each].name == call.name]
                    self._pair_by_name(call, namesakes)

    def _pair_by_name(self, call: MadeCall, namesakes: list[int]) -> None:
        if free := [each for each in namesakes if each not in self.named]:
            self.named.add(free[0])
            self.judged.append(call)
        elif call.role == "wrong":
            self.strays.append(call)
            self.judged.append(call)


def _trace_gates(task: Task, episode: Episode, calls: _Calls, scoring: Scoring) -> Gates:
    gold = len(task.calls)
    is_checked = scoring.argument_matching != "canonical_only"
    is_grouped = not scoring.is_fair and scoring.respect_call_group is not False
    call_turns = [turn for turn in episode.turns if turn.expected and is_grouped]
    return {
        "tool_selection": len(calls.named) == gold and not calls.strays,
        "arguments": len(calls.equal) == gold if gold else None,
        "schema_valid": _all(not call.faults for call in calls.judged if is_checked),
        "call_grouping": _all(len(turn.calls) == len(turn.expected) for turn in call_turns),
        "call_ordering": _ordering(task, episode, calls) if scoring.respect_call_order else None,
        "text_turn": _all(turn.advanced for turn in episode.turns if _is_text_due(turn)),
        "trace_completion": episode.stop is None,
    }


def _ordering(task: Task, episode: Episode, calls: _Calls) -> bool | None:
    if task.call_order == "any" or len(task.calls) < 2:
        return None
    if calls.early or _reason(episode) == "call_out_of_order":
        return False
    return True if len(calls.matched) > 1 else None


def _oracle_gates(episode: Episode, scoring: Scoring) -> Gates:
    # A call that the schema turned away, and that the candidate was free to correct, is no loss.
    calls = [call for call in episode.calls if not (call.role == "extra" and call.faults)]
    verdicts = [each.passed for each in episode.verdicts if each.status in ("passed", "failed")]
    assertions = _all(verdicts)
    if assertions and episode.with_verdict("infrastructure_error"):
        assertions = None
    if assertions and episode.stop and scoring.task_success != "assertions_only":
        assertions = None  # They hold only because the candidate never got far enough to break them.
    return {
        "oracle_execution": _all(call.execution in _ANSWERED for call in calls),
        "dependency_resolution": True if episode.resolved else None,
        "commit_state_known": _all(call.commit != "unknown" for call in calls if call.commit),
        "assertions": assertions,
        "executable_completion": episode.stop is None,
    }


def _executable_ratios(task: Task, episode: Episode, calls: _Calls, gates: Gates) -> dict[str, Ratio | str]:
    gold, turns = len(task.calls), episode.turns
    texts = sum(not turn.calls for turn in task.turns)
    spoken = sum(turn.advanced and turn.gold_text is not None for turn in turns)
    if not episode.stop:
        spoken = texts  # Under `fair` a candidate that finishes may have passed over gold's asides.
    rejected = sum(not judgement.passed for judgement in episode.judgements)
    sent = [call.execution in _ANSWERED for call in episode.calls if call.execution != "not_executed"]
    ratios = {
        "schema_valid_rate": _share(gates["schema_valid"]),
        "call_group_accuracy": _share(gates["call_grouping"]),
        "call_order_accuracy": _share(gates["call_ordering"]),
        "required_call_subset_accuracy": _share(gates["tool_selection"]),
        "tool_name_accuracy": _ratio(len(calls.named), gold, "no_expected_call"),
        "argument_accuracy": _ratio(len(calls.equal), gold, "no_expected_call"),
        "milestone_accuracy": _ratio(spoken - rejected, texts, "no_text_milestone"),
        "turn_success_rate": _ratio(sum(turn.advanced for turn in turns), len(turns), "no_evaluated_turn"),
        "tool_execution_success_rate": _ratio(sum(sent), len(sent), "no_attempted_call"),
        "assertion_success_rate": _assertion_ratio(episode, None, "no_declared_assertion"),
        "state_match_rate": _assertion_ratio(episode, "state", "no_state_assertion"),
        "final_answer_success_rate": _assertion_ratio(episode, "final_answer", "no_final_answer_assertion"),
        "path_success_rate": _path_ratio(episode, gates),
    }
    return ratios | ({"text_meaning_pass_rate": _share(gates["text_meaning"])} if episode.judgements else {})


def _assertion_ratio(episode: Episode, category: str | None, if_none: str) -> Ratio | str:
    statuses = _statuses(episode, category)
    if {None, "infrastructure_error"} & set(statuses):
        return "assertion_evidence_incomplete"
    applicable = len(statuses) - statuses.count("not_applicable")
    return _ratio(
        statuses.count("passed"), applicable, "all_assertions_not_applicable" if statuses else if_none
    )


def _path_ratio(episode: Episode, gates: Gates) -> Ratio | str:
    statuses = _statuses(episode, "path")
    others = (passed for name, passed in gates.items() if name not in ("commit_state_known", "assertions"))
    if "failed" in statuses or False in others:
        return (0, 1)
    return "path_evidence_incomplete" if None in statuses else (1, 1)


def _statuses(episode: Episode, category: str | None) -> list[str | None]:
    """Of the declared assertions of a category. None for one that did not run."""
    ran = {verdict.name: verdict.status for verdict in episode.verdicts}
    return [ran.get(name) for name, its in episode.categories.items() if category in (None, its)]


def _stop_records(task: Task, episode: Episode) -> Iterator[FailureRecord]:
    if stop := episode.stop:
        yield FailureRecord("episode", f"episode.{stop.status}", stop.attribution, task.labels.task_id)
        if stop.reason != stop.status:
            yield FailureRecord("turn", f"turn.{stop.reason}", stop.attribution, stop.detail)


def _gate_record(gate: str, episode: Episode) -> FailureRecord:
    code = _CODES.get(gate, f"{gate}.mismatch")
    if gate == "trace_completion" and _reason(episode) == "truncated_reply":
        code = "trace_completion.incomplete_finish_reason"
    broken = [
        call.execution for call in episode.calls if call.execution in ("malformed", "failed", "timeout")
    ]
    if gate == "oracle_execution" and broken:
        code = f"executable.oracle_{broken[0]}"
    return FailureRecord("gate", code, "candidate", gate)


def _reason(episode: Episode) -> str | None:
    return episode.stop.reason if episode.stop else None


def _is_text_due(turn: Turn) -> bool:
    """Under `fair`, harmless calls may come before the text."""
    return turn.gold_text is not None or not (turn.expected or (turn.calls and turn.advanced))


def _all(checks: Iterable[bool]) -> bool | None:
    """None if there is nothing to check: a gate that was never reached is not passed."""
    found = list(checks)
    return all(found) if found else None


def _share(passed: bool | None) -> Ratio | str:
    return "gate_not_applicable" if passed is None else (int(passed), 1)


def _ratio(numerator: int, denominator: int, if_empty: str) -> Ratio | str:
    return (numerator, denominator) if denominator else if_empty
