"""Scoring a model on an exported bundle. The adapter for NeMo Evaluator calls this."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Struct

from bfcl.api.workspace import StrPath, user_errors
from rules.canonical import canonical
from rules.documents.nodes import Node
from rules.documents.text import read_file
from rules.documents.typed import read, with_overrides
from rules.evaluate.settings import Candidate, Limits, Scoring
from rules.evaluate.sitting import score_tasks
from rules.evaluate.summary import Aggregate, Summary
from rules.evaluate.tasks import Task, task_of
from rules.evaluate.transcripts import failure_reason
from rules.publish.exports.nemo_evaluator_adapter import TemplateFacts
from rules.publish.exports.nemo_evaluator_bundle import DATASET
from rules.publish.exports.verification import bundle_faults
from rules.statuses import ENDPOINT, SOURCE
from store.errors import Error, Problem, refuse

_MEND = "Export it again."


class ScoredTask(Struct, frozen=True):
    task_id: str
    category: str | None
    failure_reason: str | None  # None if it passed.


class BundleScore(Struct, frozen=True):
    summary: Aggregate
    tasks: list[ScoredTask]  # In the bundle's order.


class _Setup(Struct, frozen=True):
    candidate: Candidate
    scoring: Scoring
    limits: Limits


def score_bundle(
    bundle: StrPath,
    *,
    model: str,
    base_url: str,
    templates: StrPath | None = None,
    api_key_env: str | None = None,
    protocol: str = "fair",
    concurrency: int = 8,
    limit: int | None = None,
) -> BundleScore:
    """Score a model on `exports/nemo_evaluator_bundle`, or on its first `limit` tasks, in trace mode.

    `templates` is the adapter's `templates.json`. Without it, a value that must come from a result may be
    guessed. Nothing is cached or written. If the server leaves any task unscored, this raises `Error`.
    """
    given = {
        "candidate.model": model,
        "candidate.api.base_url": base_url,
        "candidate.api.api_key_env": api_key_env,
    }
    options = {"scoring.protocol": protocol, "limits.max_parallel_tasks": concurrency}
    setup, folder = read(with_overrides(Node({}, "score_bundle"), {**given, **options}), _Setup), Path(bundle)
    summary, scored = Summary(model, setup.candidate.canonical_id, "trace", 1), {}
    with user_errors():
        faults = bundle_faults(folder)
        refuse((Problem(str(folder / name), cause, _MEND) for name, cause in faults), SOURCE)
        tasks = islice(_tasks(folder / DATASET, _facts(Path(templates)) if templates else {}), limit)
        for place, transcript, is_free in score_tasks(tasks, setup.candidate, setup.scoring, setup.limits):
            summary.add(transcript, is_free)
            reason = None if transcript.score.success else failure_reason(transcript)
            scored[place] = ScoredTask(transcript.task.task_id, transcript.task.category, reason)
    aggregate = summary.aggregate()
    if unscored := aggregate.overall.unscored:
        cause = f"left {unscored} of {len(scored)} tasks unscored: {'; '.join(aggregate.errors)}"
        raise Error.at(model, cause, "An outage is no score. Mend the server and run again.", status=ENDPOINT)
    return BundleScore(aggregate, [scored[place] for place in sorted(scored)])


def _facts(path: Path) -> dict[str, TemplateFacts]:
    try:
        return msgspec.json.decode(read_file(path), type=dict[str, TemplateFacts])
    except msgspec.DecodeError as error:
        raise Error.at(path, f"is damaged: {error}", _MEND, status=SOURCE) from None


def _tasks(dataset: Path, templates: dict[str, TemplateFacts]) -> Iterator[Task]:
    with dataset.open("rb") as lines:
        for record in map(msgspec.json.decode, lines):
            row = record | {"messages": record["reference_trace"], "tools": canonical(record["tools"])}
            if facts := templates.get(row["task_id"].rpartition("__")[0]):
                row |= {"template_id": facts.template_id, "required_tools": facts.required_tools}
            yield task_of(row, facts.script if facts else None)
