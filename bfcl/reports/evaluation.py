"""The page of an evaluation."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise, product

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

_COLUMNS = "candidate_alias", "category", "turn_policy", "template_id", "task_success", "failure_reason"

# By category and turn policy, where None stands for all: episodes passed, and scored.
Heat = dict[tuple[str | None, str | None], list[int]]


def evaluation_page(evaluation: Evaluation, sample: int) -> Page:
    report = evaluation.json(evaluation.marker, Report)
    has_results = evaluation.has(RESULTS)
    rows = (
        list(zip(*tables.read(evaluation, RESULTS, *_COLUMNS).to_pydict().values(), strict=True))
        if has_results
        else []
    )
    heat: defaultdict[str, Heat] = defaultdict(lambda: defaultdict(lambda: [0, 0]))
    for alias, category, policy, _, success, _ in rows:
        for place in product((category or "(none)", None), (policy, None)):
            cell = heat[alias][place]
            cell[0] += bool(success)
            cell[1] += success is not None
    # Each way of failing a template is a group of its own, so failures make up much of the sample.
    chosen = spread((((row[0], row[3], row[5]), number) for number, row in enumerate(rows)), sample)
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
        "heat": {alias: dict(each) for alias, each in heat.items()},
        "categories": sorted({category for category, _ in cells if category}),
        "policies": sorted({policy for _, policy in cells if policy}),
        "episodes": episodes,
    }
    return Page("evaluation.html", len(episodes), len(rows), content)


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
