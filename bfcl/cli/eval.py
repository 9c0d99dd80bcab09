"""`bfcl eval`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import bfcl
from bfcl.cli import _options
from bfcl.cli._terminal import out, out_json, out_table, progress_bars, say
from store.errors import Error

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


@click.command("eval")
@click.argument("words", nargs=-1, metavar="[DIR] [KEY=VALUE]...")
@click.option("-c", "--config", type=click.Path(), help="An evaluation config, or its envelope.")
@click.option("--model", metavar="NAME", multiple=True, help="As the server names it. Repeat to compare.")
@click.option("--base-url", metavar="URL", help="Of an OpenAI-compatible server, usually ending in /v1.")
@click.option("--out", type=click.Path(), help="The directory for the results.")
@click.option("--api-key-env", metavar="NAME", help="The environment variable that holds the key.")
@click.option("--revision", metavar="COMMIT", help="Pins the weights, so that replies can be reused.")
@click.option("--weights-digest", metavar="sha256:HEX", help="Pins the weights too.")
@click.option("--temperature", type=float, help="Default: 0.")
@click.option("--max-tokens", type=int, help="In one reply. Default: the server's.")
@click.option("--seed", type=int, help="For the server's sampler.")
@click.option(
    "--mode", type=click.Choice(["executable", "trace", "held_out_eval"]), help="Default: executable."
)
@click.option("--protocol", type=click.Choice(["fair", "strict"]), help="Default: fair.")
@click.option("--concurrency", type=int, help="Tasks in flight. Default: 8.")
@click.option("--trials", metavar="K", type=int, help="Run each task K times, and report pass^k.")
@click.option("--limit", metavar="N", type=int, help="Score only N tasks, spread over the templates.")
@click.option(
    "--where", metavar="COLUMN=A,B", multiple=True, help="Score only these, such as category=claims."
)
@click.option("--pack", type=click.Path(), help="The benchmark's pack, if this store lacks it.")
@click.option("--translation", type=click.Path(), help="Score this translation of the benchmark.")
@click.option("--rescore", is_flag=True, help="Replace a finished evaluation, using its recorded replies.")
@click.option("--fresh", is_flag=True, help="Ask pinned weights again, and replace the store's replies.")
@click.option("--dry-run", is_flag=True, help="Verify the source and check contamination; send nothing.")
@_options.store
@_options.as_json
def command(words: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Score models on the benchmark published in DIR. KEY is a dotted key of the evaluation config."""
    from rules.evaluate.config import output_format

    # Arrow's own allocator keeps freed pages, so with it memory grows with the benchmark.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    as_json = as_json or output_format(options["config"]) == "json"
    click.get_current_context().meta["as_json"] = as_json
    folders = [word for word in words if Path(word).is_dir()][:1]  # A folder's name may hold `=`.
    others = tuple(word for word in words if word not in folders)
    named, options["overrides"] = _options.target_and_overrides(others)
    options["inference"] = {key: options.pop(key) for key in ("temperature", "max_tokens", "seed")}
    options["where"] = _conditions(options["where"])
    with progress_bars() as progress:
        result = bfcl.evaluate(named or next(iter(folders), None), progress=progress, **options)
    if as_json:
        out_json(result)
    else:
        _show_scores(result)
    _conclude(result)
    sys.exit(result.exit_status)


def _conditions(words: tuple[str, ...]) -> dict[str, list[str]]:
    conditions: dict[str, list[str]] = {}
    for word in words:
        column, equals, values = word.partition("=")
        if not equals:
            raise Error.at(
                f"--where {word}", "is not COLUMN=VALUE", "Write, say, --where category=claims,quotes."
            )
        conditions.setdefault(column.strip(), []).extend(value.strip() for value in values.split(","))
    return conditions


def _show_scores(result: "EvalResult") -> None:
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


def _details(candidate: "Aggregate") -> list[str]:
    usage, lines = candidate.usage, []
    if len(candidate.pass_hat_k) > 1:
        lines.append(", ".join(f"pass^{k} {share:.1%}" for k, share in candidate.pass_hat_k.items()))
    if candidate.failure_reasons:
        lines.append(
            "Failures: " + ", ".join(f"{count:,} {why}" for why, count in candidate.failure_reasons.items())
        )
    if usage.replies:
        tokens = (
            f"{usage.prompt_tokens:,} tokens in and {usage.completion_tokens or 0:,} out; "
            if usage.prompt_tokens
            else ""
        )
        latency = f"latency {usage.latency_s['median']:.2f} s median, {usage.latency_s['p95']:.2f} s p95"
        lines.append(
            f"{usage.replies:,} replies; {tokens}{latency}; {candidate.extra_calls:,} harmless extra calls"
        )
    return lines


def _conclude(result: "EvalResult") -> None:
    for candidate in result.candidates:
        for reason in sorted(_HINTS.keys() & candidate.failure_reasons.keys()):
            episodes = f"{candidate.failure_reasons[reason]:,} of {candidate.alias}'s episodes"
            say(f"{episodes} {_HINTS[reason]}.", label="note:", color="yellow")
    if any(_SERVER_HINTS.keys() & each.failure_reasons.keys() for each in result.candidates):
        advice = "After you change the server, use a new directory and, if the weights are pinned, --fresh."
        say(advice, label="note:", color="yellow")
    what = f"{result.task_count:,} tasks{' (partial)' * result.partial}"
    what += f", {result.mode} mode, {result.protocol} protocol"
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
                say(hint, label="note:", color="yellow")
    for entry in result.held_out:
        if (private := entry["held_out"])["unscored"]:
            reasons = ", ".join(private["unscored_reasons"])
            say(f"  {private['unscored']:,} held-out episodes unscored: {reasons}")


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
