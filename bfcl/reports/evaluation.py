"""The page of an evaluation."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

import msgspec

from bfcl.audit import tables
from bfcl.audit.episodes import Episode, beside_gold
from bfcl.audit.releases import Evaluation, experiment_of
from bfcl.reports.failures import MEANINGS
from bfcl.reports.pages import Page, spread
from rules.canonical import Json
from rules.evaluate.names import RESULTS, TRANSCRIPTS
from rules.evaluate.reports import Report
from rules.evaluate.summary import Aggregate, Comparison
from rules.evaluate.transcripts import Transcript

# By category and turn policy, where None stands for all: episodes passed, and scored.
Heat = dict[tuple[str | None, str | None], list[int]]


class _Result(NamedTuple):
    """The columns of the results that the page reads."""

    candidate_alias: str
    category: str | None
    turn_policy: str
    template_id: str
    task_success: bool | None
    failure_reason: str | None


def evaluation_page(evaluation: Evaluation, sample: int) -> Page:
    report = evaluation.json(evaluation.marker, Report)
    rows = _results(evaluation)
    heat = _heat(rows)
    # Each way of failing a template is a group of its own, so failures make up much of the sample.
    groups = [(row.candidate_alias, row.template_id, row.failure_reason) for row in rows]
    chosen = spread(((group, number) for number, group in enumerate(groups)), sample)
    episodes = sorted(_episodes(evaluation, chosen), key=lambda each: each.success is True) if chosen else []
    cells = {cell for each in heat.values() for cell in each}
    ranked = sorted(report.candidates, key=lambda each: -(each.overall.success_rate or 0))
    content = {
        "release": evaluation,
        "benchmark": experiment_of(evaluation.manifest.source_run_id),
        "report": report,
        "ranked": ranked,
        "leads": list(_leads(ranked, report.comparisons)),
        "meanings": MEANINGS,
        "held_out": [
            each for each in evaluation.json(evaluation.marker, Json)["candidates"] if "held_out" in each
        ],
        "heat": heat,
        "categories": sorted({category for category, _ in cells if category}),
        "policies": sorted({policy for _, policy in cells if policy}),
        "episodes": episodes,
    }
    return Page("evaluation.html", len(episodes), len(rows), content)


def _results(evaluation: Evaluation) -> list[_Result]:
    if not evaluation.has(RESULTS):
        return []
    return list(map(_Result, *tables.read(evaluation, RESULTS, *_Result._fields).to_pydict().values()))


def _heat(rows: list[_Result]) -> dict[str, Heat]:
    """By candidate."""
    heat: defaultdict[str, Heat] = defaultdict(lambda: defaultdict(lambda: [0, 0]))
    for row in rows:
        for place in product((row.category or "(none)", None), (row.turn_policy, None)):
            cell = heat[row.candidate_alias][place]
            cell[0] += bool(row.task_success)
            cell[1] += row.task_success is not None
    return {alias: dict(each) for alias, each in heat.items()}


def _leads(ranked: list[Aggregate], comparisons: list[Comparison]) -> Iterator[tuple[str, str, list[float]]]:
    """Each candidate against the next: the difference, then the ends of its interval."""
    gaps = {}
    for pair in comparisons:
        low, high = pair.interval_95
        gaps[pair.first, pair.second] = [pair.difference, low, high]
        gaps[pair.second, pair.first] = [-pair.difference, -high, -low]
    yield from ((*names, gaps[names]) for names in pairwise(each.alias for each in ranked) if names in gaps)


def _episodes(evaluation: Evaluation, chosen: list[int]) -> list[Episode]:
    """The transcripts have a line for each row of the results, in the same order."""
    wanted = set(chosen)
    with evaluation.reading(TRANSCRIPTS) as path, path.open("rb") as lines:
        found = {number: line for number, line in enumerate(lines) if number in wanted}
        return [beside_gold(msgspec.json.decode(found[number], type=Transcript)) for number in chosen]
