"""Whether a pack's templates can meet the balancing settings at all. It is known before any task exists."""

import math
from collections import Counter
from collections.abc import Iterator

from rules.documents.text import suggestion
from rules.generate.tasks import template_place
from rules.quality.candidates import Kind
from rules.quality.goals import MIX_KEYS, Goals, intents_by_category
from store.errors import Problem


def label_problems(kinds: dict[str, Kind], goals: Goals, *, deduplicates: bool) -> Iterator[Problem]:
    needed = {
        "intent": deduplicates or goals.max_intent_share or goals.max_rows_per_intent,
        "difficulty": deduplicates or "difficulty" in goals.mixes,
    }
    for template_id, kind in kinds.items():
        for label in needed:
            if needed[label] and not kind.bucket(label):
                yield Problem(
                    template_place(template_id), f"has no {label}", "Add one: rows are balanced by it."
                )
    for dimension, mix in goals.mixes.items():
        offered = sorted({kind.bucket(dimension) for kind in kinds.values()} - {""})
        for bucket in mix:
            if mix[bucket] and bucket not in offered:
                cause = f"gives weight to `{bucket}`, which no template has"
                yield Problem(f"task_generation.{MIX_KEYS[dimension]}", cause, suggestion(bucket, offered))
    for category, intents in intents_by_category(Counter(kinds.values())).items():
        if len(intents) * goals.intent_share(len(intents)) < 1:
            cause = f"cannot hold in the category {category}, whose only intents are {', '.join(intents)}"
            least = math.ceil(100 / len(intents)) / 100
            mend = f"Make it at least {least:g}, or give that category a template with another intent."
            yield Problem("task_generation.max_intent_share", cause, mend)
