"""A trial run's share of the tasks."""

from collections import Counter

from rules.documents.text import suggestion
from rules.evaluate.settings import Eval
from rules.evaluate.tasks import Labels
from store.errors import Error, Problem, refuse


def refuse_unknown_values(tasks: list[Labels], wanted: Eval) -> None:
    problems = []
    for column, values in wanted.where.items():
        known = sorted({value for task in tasks for value in _values(task, column)})
        for value in sorted(set(values).difference(known)):
            cause = f"no task has the {column} `{value}`"
            problems.append(Problem("eval.where", cause, suggestion(value, known)))
    refuse(problems)


def select(tasks: list[Labels], wanted: Eval, noun: str = "task") -> list[str]:
    """The ids, in the order given. Under a limit the templates take turns, so few tasks show much."""
    for column, values in wanted.where.items():
        tasks = [task for task in tasks if not set(values).isdisjoint(_values(task, column))]
    if not tasks:
        raise Error.at("eval.where", f"no {noun} meets all the conditions", "Drop one of them.")
    taken: Counter[str] = Counter()
    rounds = []
    for task in tasks:
        rounds.append(taken[task.template_id])
        taken[task.template_id] += 1
    places = sorted(range(len(tasks)), key=rounds.__getitem__)[: wanted.limit]
    return [tasks[place].task_id for place in sorted(places)]


def _values(task: Labels, column: str) -> list[str]:
    if column == "tool":
        return task.required_tools
    return [] if (value := getattr(task, column)) is None else [value]
