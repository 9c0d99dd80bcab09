"""`bfcl why`."""

from collections import defaultdict

import click

import bfcl
from bfcl.audit.journeys import Journey
from bfcl.audit.origins import Action, Origin
from bfcl.cli import _answers, _options
from bfcl.cli._answers import brief, heading, section
from bfcl.cli._terminal import out, out_json
from rules.canonical import canonical

_SHORT = 12  # Digits of a hash: enough to ask about it.


@click.command("why")
@click.argument("subject")
@_answers.run
@_options.store
@_options.as_json
def command(subject: str, run: str | None, store: str | None, as_json: bool) -> None:
    """Say where a file, a score or a task came from.

    SUBJECT is a path, a BLAKE3 or SHA-256 hash, a run id or a task id, or the start of one.
    """
    _answers.spare_numpy()
    answer = bfcl.why(subject, run=run, store=store)
    if as_json:
        out_json(answer)
        return
    if isinstance(answer, Journey):
        _journey(answer)
    else:
        _origin(answer)
    if answer.other_runs:
        out(
            f"\nOther runs that have it: {len(answer.other_runs):,}. `bfcl uses` lists them; --run picks one."
        )


def _journey(journey: Journey) -> None:
    drop = journey.drop
    fate = f"was dropped by {drop.stage}: {drop.reason}" if drop else "is published"
    out(f"{journey.task_id} {fate}\nRun {journey.run_id}")
    rows = []
    for each in journey.stages:
        facts = [
            f"{name}={value if isinstance(value, str) else canonical(value)}"
            for name, value in each.facts.items()
        ]
        key = each.actions[-1].key[:_SHORT] if each.actions else ""
        rows.append((each.stage, each.verdict, key, " ".join(facts)))
    section("Stages", rows)
    section("Why it was dropped", [(drop.detail or drop.reason,)] if drop else [])
    evidence = journey.evidence or {}
    section("Evidence", [row for name, value in evidence.items() for row in _evidence(name, value)])


def _evidence(name: str, value: object) -> list[tuple[str, str]]:
    if isinstance(value, dict):  # By path, the two replays' values.
        return [
            (path, f"{first} in one replay, {second} in the other") for path, (first, second) in value.items()
        ]
    lines = []
    if isinstance(value, str):
        lines = value.splitlines()
    elif isinstance(value, list):
        lines = list(map(canonical, value))
    return [("" if number else name, line) for number, line in enumerate(lines)]


def _origin(origin: Origin) -> None:
    out(f"{origin.subject}, of the {origin.run_kind} {origin.run_id}\nMade {origin.created_at}")
    if origin.file:
        out(f"sha256:{origin.file.sha256}\nblake3:{origin.file.blake3}")
    scores = [
        (each.candidate, "" if each.success_rate is None else f"{each.success_rate:.1%}", each.aggregate_hash)
        for each in origin.scores
    ]
    section("Scores", scores)
    by_rule: defaultdict[tuple[str, str], list[Action]] = defaultdict(list)
    for action in origin.actions:
        by_rule[action.stage, action.rule].append(action)
    actions = [
        (stage, rule, len(each), each[0].key[:_SHORT] if len(each) == 1 else "")
        for (stage, rule), each in by_rule.items()
    ]
    section(f"Actions ({len(origin.actions):,})", actions)
    section("Inputs", [(each.name, f"sha256:{each.sha256}") for each in origin.inputs])
    section("Config", [(key, brief(value)) for key, value in origin.config.items()])
    section("Models", [(each.role, each.name) for each in origin.models])
    section("Environment", list(origin.environment.items()))
    if origin.source:
        heading("It was made from:")
        _origin(origin.source)
    elif origin.source_run_ids:
        out(f"\nIt was made from {origin.source_run_ids[0]}, which is not in this store.")
