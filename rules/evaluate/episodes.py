"""The record of one conversation with a candidate. Scoring reads nothing else of it."""

from typing import Literal, Self

from msgspec import Struct

from rules.canonical import Json
from rules.oracle.interface import Verdict

Attribution = Literal["candidate", "infrastructure"]
Execution = Literal["not_executed", "replayed", "succeeded", "rejected", "malformed", "failed", "timeout"]

# Why an episode can end early: its `episode_status`, and whose fault that is.
STOPS: dict[str, tuple[str, Attribution]] = {
    "truncated_reply": ("candidate_mismatch", "candidate"),
    "empty_reply": ("candidate_mismatch", "candidate"),
    "answer_only_in_reasoning": ("candidate_mismatch", "candidate"),
    "call_left_in_content": ("candidate_mismatch", "candidate"),
    "call_rejected_by_server": ("candidate_mismatch", "candidate"),
    "malformed_arguments": ("candidate_mismatch", "candidate"),
    "missing_call": ("candidate_mismatch", "candidate"),
    "unexpected_call": ("candidate_mismatch", "candidate"),
    "wrong_arguments": ("candidate_mismatch", "candidate"),
    "wrong_call_count": ("candidate_mismatch", "candidate"),
    "wrong_text": ("candidate_mismatch", "candidate"),
    "call_out_of_order": ("candidate_mismatch", "candidate"),
    "guessed_hidden_slot": ("candidate_mismatch", "candidate"),
    "unexpected_state_change": ("candidate_mismatch", "candidate"),
    "extra_call_in_trace_mode": ("candidate_mismatch", "candidate"),
    "confirmation_not_earned": ("confirmation_not_earned", "candidate"),
    "too_many_calls": ("max_turns_exceeded", "candidate"),
    "too_many_turns": ("max_turns_exceeded", "candidate"),
    "crashed_the_oracle": ("oracle_call_failed", "candidate"),
    **{
        status: (status, "infrastructure")
        for status in (
            "candidate_call_failed",
            "malformed_response",
            "episode_timeout",
            "oracle_reset_failed",
            "oracle_call_failed",
            "oracle_state_failed",
            "oracle_session_failed",
            "oracle_timeout",
            "oracle_result_malformed",
            "dependency_resolution_failed",
            "assertion_infrastructure_failed",
            "judge_call_failed",
        )
    },
}


class Stop(Struct, frozen=True):
    reason: str  # A key of STOPS.
    detail: str

    @property
    def status(self) -> str:
        return STOPS[self.reason][0]

    @property
    def attribution(self) -> Attribution:
        return STOPS[self.reason][1]


class Stopped(Exception):
    """Ends an episode from wherever the cause was seen."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.stop = Stop(reason, detail)

    @classmethod
    def by(cls, stop: Stop) -> Self:
        return cls(stop.reason, stop.detail)


class MadeCall(Struct, omit_defaults=True):
    """A call of the candidate's. A referee gives it its role; the driver notes what came of it."""

    name: str
    arguments: str  # As sent.
    role: Literal["gold", "extra", "wrong"] = "wrong"
    gold: int | None = None  # The gold call that it equals. An extra that has one came too early.
    faults: list[Json] = []  # Against the tool's schema.
    execution: Execution = "not_executed"
    commit: Literal["committed", "not_committed", "unknown"] | None = None
    result: str | None = None


class Turn(Struct, omit_defaults=True):
    """One reply of the candidate's."""

    request_hash: str
    content: str | None
    calls: list[MadeCall]
    expected: list[int] = []  # The gold calls that were due.
    gold_text: int | None = None  # The gold turn whose text this one stands for.
    advanced: bool = False
    user_replies: list[str] = []
    finish_reason: str | None = None
    latency_s: float = 0.0
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class Judgement(Struct, frozen=True):
    """What the judge made of one text turn."""

    turn: int
    passed: bool
    reason: str


class Episode(Struct, omit_defaults=True):
    mode: Literal["trace", "executable"]
    turns: list[Turn] = []
    stop: Stop | None = None
    resolved: dict[int, Json] = {}  # Gold arguments that were taken from live results.
    verdicts: list[Verdict] = []
    categories: dict[str, str] = {}  # Of each assertion that the task declares, run or not.
    judgements: list[Judgement] = []

    def end(self, stop: Stop) -> None:
        """The first cause stands, so once the candidate has failed, no fault unscores it."""
        self.stop = self.stop or stop

    def with_verdict(self, status: str) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.status == status]

    @property
    def status(self) -> str:
        return self.stop.status if self.stop else "completed"

    @property
    def is_unscored(self) -> bool:
        return self.stop is not None and self.stop.attribution == "infrastructure"

    @property
    def calls(self) -> list[MadeCall]:
        return [call for turn in self.turns for call in turn.calls]

    @property
    def extra_calls(self) -> int:
        return sum(call.role == "extra" for call in self.calls)
