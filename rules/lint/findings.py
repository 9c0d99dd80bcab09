"""What lint reports."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from rules.generate.tasks import template_place
from store.errors import Problem

Code = Literal[
    "unknowable_argument",
    "rejected_gold_call",
    "weak_assertions",
    "dropped_tasks",
    "null_slot",
    "interrupted_call",
    "stray_braces",
    "cut_text",
    "idle_filter",
    "repeated_primary_key",
    "absent_id_exists",
    "unused_tool",
    "short_category",
]


class Finding(Problem, frozen=True):
    template_id: str | None = None
    subject: str = ""  # Such as an argument, a tool or a collection.
    tasks: int = 0  # How many show it, where every task is looked at. The cause quotes the first.


def in_pack(code: Code, where: str, subject: str, cause: str, mend: str) -> Finding:
    return Finding(where, cause, mend, code, subject=subject)


def in_template(code: Code, template_id: str, subject: str, cause: str, mend: str, tasks: int = 1) -> Finding:
    return Finding(template_place(template_id), cause, mend, code, template_id, subject, tasks)


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """One for each fault, however many tasks show it."""
    found: dict[tuple[str | None, str, str], Finding] = {}
    for each in findings:
        first = found.get(key := (each.template_id, each.code, each.subject))
        found[key] = msgspec.structs.replace(first, tasks=first.tasks + each.tasks) if first else each
    return list(found.values())
