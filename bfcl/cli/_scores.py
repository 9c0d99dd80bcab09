"""What `bfcl eval` prints: the scores, hints about failures, and how the run ended."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from bfcl.cli._terminal import out, out_table, say, say_note

if TYPE_CHECKING:
    from bfcl.api.evaluate import EvalResult
    from rules.evaluate.summary import Aggregate, Rate

_SERVER_HINTS = {
    "call_rejected_by_server": "ended in a call that the server could not parse. Check its tool-call parser",
    "call_left_in_content": "left a call in `content`. Check the server's tool-call parser and chat template",
    "answer_only_in_reasoning": "answered only in the reasoning field. Check the server's reasoning parser",
    "truncated_reply": "were cut off. Raise --max-tokens, or the server's context length",
}
_HINTS = _SERVER_HINTS | {
    "too_many_turns": "have more turns in gold than limits.max_turns, so no model can pass them. Raise it",
    "extra_call_in_trace_mode": "made a call that is not gold's. Executable mode answers the harmless ones",
}
_ERROR_HINTS = {
    400: "The server will refuse these again. Check its context length, tool support and sampling limits.",
    429: "To stay under a rate limit, lower --concurrency, or wait longer with limits.max_retries=8.",
}


def show_scores(result: "EvalResult") -> None:
    for candidate in result.candidates:
        out_table([_heading(candidate.alias), *(_row(name, rate) for name, rate in _groups(candidate))])
        for line in _details(candidate):
            out(line)
        out("")
    for each in result.comparisons:
        gap = _gap(each.difference, each.interval_95)
        split = f"better on {each.first_better:,} tasks, worse on {each.second_better:,}"
        out(f"{each.first} against {each.second}: {gap}; {split}")
    for entry in result.held_out:
        rates = ", ".join(
            f"{_percent(entry[key]['success_rate'])} of {entry[key]['task_count']:,} {key.replace('_', '-')}"
            for key in ("seen", "held_out")
        )
        gap = _gap(entry["held_out_generalization_gap"], entry["held_out_generalization_gap_95"])
        out(f"{entry['candidate_alias']}: {rates}; gap {gap}")


def _gap(difference: float | None, interval: Sequence[float]) -> str:
    return "-" if difference is None else f"{difference:+.1%} (95%: {interval[0]:+.1%} to {interval[1]:+.1%})"


def _heading(alias: str) -> list[object]:
    return [alias, "passed", "failed", "unscored", "  score", "95% interval", "do-nothing"]


def _groups(candidate: "Aggregate") -> list[tuple[str, "Rate"]]:
    by = candidate.breakdowns
    return [
        ("all tasks", candidate.overall),
        *((f"  {name}", rate) for name, rate in by["category"].items() if len(by["category"]) > 1),
        *((f"{name} gold calls", rate) for name, rate in by["gold_calls"].items()),
    ]


def _row(name: str, rate: "Rate") -> list[object]:
    interval = " - ".join(map(_percent, rate.interval_95 or ()))
    shares = f"{_percent(rate.success_rate):>7}", interval, f"{_percent(rate.do_nothing_rate):>10}"
    return [name, rate.passed, rate.failed, rate.unscored, *shares]


def _details(candidate: "Aggregate") -> Iterator[str]:
    if len(candidate.pass_hat_k) > 1:
        yield ", ".join(f"pass^{k} {share:.1%}" for k, share in candidate.pass_hat_k.items())
    if reasons := candidate.failure_reasons:
        yield "Failures: " + ", ".join(f"{count:,} {why}" for why, count in reasons.items())
    if (usage := candidate.usage).replies:
        facts = [f"{usage.replies:,} replies"]
        if usage.prompt_tokens:
            facts.append(f"{usage.prompt_tokens:,} tokens in and {usage.completion_tokens or 0:,} out")
        facts.append(f"latency {usage.latency_s['median']:.2f} s median, {usage.latency_s['p95']:.2f} s p95")
        facts.append(f"{candidate.extra_calls:,} harmless extra calls")
        yield "; ".join(facts)


def conclude(result: "EvalResult") -> None:
    for hint in _hints(result.candidates):
        say_note(hint)
    partial = " (partial)" if result.partial else ""
    what = f"{result.task_count:,} tasks{partial}, {result.mode} mode, {result.protocol} protocol"
    work = f"{result.model_requests:,} model requests, {result.oracle_episodes:,} oracle episodes"
    if result.status == "dry_run":
        say(f"{what}. The source verifies, and no candidate is barred.", label="Ready:", color="green")
    elif result.status == "complete":
        say(f"{result.output_dir}: {what} ({work})", label="Scored", color="green")
        if result.non_publication_reasons:
            say(f"Not for publication: {', '.join(result.non_publication_reasons)}")
    else:
        _show_unscored(result)
        retried = "every task, since held-out mode keeps no replies" if result.held_out else "the unscored"
        say(f"{what} ({work}). Run the same command again to retry {retried}.")


def _hints(candidates: list["Aggregate"]) -> Iterator[str]:
    for each in candidates:
        for reason in sorted(_HINTS.keys() & each.failure_reasons.keys()):
            yield f"{each.failure_reasons[reason]:,} of {each.alias}'s episodes {_HINTS[reason]}."
    if any(_SERVER_HINTS.keys() & each.failure_reasons.keys() for each in candidates):
        yield "After you change the server, use a new directory and, if the weights are pinned, --fresh."


def _show_unscored(result: "EvalResult") -> None:
    for each in result.candidates:
        counts = f"{each.successful_tasks:,} passed, {each.failed_tasks:,} failed"
        say(
            f"{each.alias}: {counts}, {each.non_candidate_stops:,} unscored",
            label="Incomplete:",
            color="red",
        )
        for text, count in each.errors.items():
            say(f"  {count:,} × {text}")
        for status, hint in _ERROR_HINTS.items():
            if any(f": HTTP {status}:" in text for text in each.errors):
                say_note(hint)
    for entry in result.held_out:
        if (private := entry["held_out"])["unscored"]:
            reasons = ", ".join(private["unscored_reasons"])
            say(f"  {private['unscored']:,} held-out episodes unscored: {reasons}")


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
