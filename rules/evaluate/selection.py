"""A trial run's share of the tasks."""

from collections import Counter

from rules.documents.text import suggestion
from rules.evaluate.settings import Eval
from rules.evaluate.source import Entry
from store.errors import Error


def select(entries: list[Entry], wanted: Eval) -> list[str]:
    """The ids, in order of publication. Under a limit the templates take turns, so few tasks show much."""
    chosen = entries
    for column, values in wanted.where.items():
        known = sorted({value for entry in entries for value in _values(entry, column)})
        for value in set(values).difference(known):
            raise Error.at("eval.where", f"no task has the {column} `{value}`", suggestion(value, known))
        chosen = [entry for entry in chosen if not set(values).isdisjoint(_values(entry, column))]
    if not chosen:
        raise Error.at("eval.where", "no task meets all the conditions", "Drop one of them.")
    taken: Counter[str] = Counter()
    rounds = []
    for entry in chosen:
        rounds.append(taken[entry.labels.template_id])
        taken[entry.labels.template_id] += 1
    places = sorted(range(len(chosen)), key=rounds.__getitem__)[: wanted.limit]
    return [chosen[place].labels.task_id for place in sorted(places)]


def _values(entry: Entry, column: str) -> list[str]:
    if column == "tool":
        return entry.labels.required_tools
    value = entry.intent if column == "intent" else getattr(entry.labels, column)
    return [] if value is None else [value]
