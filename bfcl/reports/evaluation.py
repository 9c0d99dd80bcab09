"""The page of an evaluation."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from bfcl.audit import tables
from bfcl.audit.episodes import Episode, beside_gold
from bfcl.audit.releases import Evaluation
from bfcl.reports.pages import Page, spread
from rules.canonical import Json
from rules.evaluate.names import RESULTS, TRANSCRIPTS
from rules.evaluate.reports import Report
from rules.evaluate.transcripts import Transcript

_COLUMNS = "candidate_alias", "category", "turn_policy", "template_id", "task_success", "failure_reason"

Heat = dict[tuple[str, str], list[int]]  # By category and turn policy: episodes passed, and scored.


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
        cell = heat[alias][category or "(none)", policy]
        cell[0] += bool(success)
        cell[1] += success is not None
    # Each way of failing a template is a group of its own, so failures make up much of the sample.
    chosen = spread((((row[0], row[3], row[5]), number) for number, row in enumerate(rows)), sample)
    episodes = sorted(_episodes(evaluation, chosen), key=lambda each: each.success is True) if chosen else []
    cells = {cell for each in heat.values() for cell in each}
    content = {
        "release": evaluation,
        "report": report,
        "ranked": sorted(report.candidates, key=lambda each: -(each.overall.success_rate or 0)),
        "held_out": [
            each for each in evaluation.json(evaluation.marker, Json)["candidates"] if "held_out" in each
        ],
        "heat": {alias: dict(each) for alias, each in heat.items()},
        "categories": sorted({category for category, _ in cells}),
        "policies": sorted({policy for _, policy in cells}),
        "episodes": episodes,
    }
    return Page("evaluation.html", len(episodes), len(rows), content)


def _episodes(evaluation: Evaluation, chosen: set[int]) -> Iterator[Episode]:
    """The transcripts have a line for each row of the results, in the same order."""
    with evaluation.reading(TRANSCRIPTS) as path, path.open("rb") as lines:
        for number, line in enumerate(lines):
            if number in chosen:
                yield beside_gold(msgspec.json.decode(line, type=Transcript))
