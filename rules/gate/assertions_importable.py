"""Each template is judged by assertions that exist and can be called."""

from collections.abc import Iterator
from typing import Any

import msgspec

from rules.documents.text import suggestion
from rules.gate.report import Failure, failure
from rules.generate.tasks import template_place
from rules.pack.capabilities import NAME, capability_of, declared_capabilities


def check(
    wanted: dict[str, list[str]], exported: dict[str, bool], error: str | None, source: bytes
) -> Iterator[Failure]:
    """`wanted` is by template; `exported` says whether each takes the four keywords."""
    first_user: dict[str, str] = {}
    for template_id, names in wanted.items():
        for name in names:
            first_user.setdefault(name, template_id)
        if not names:
            where, cause = template_place(template_id), "nothing says what success is"
            mend = "Add success_assertions."
            yield failure("template_without_success_assertion", where, cause, mend, template_id=template_id)
    if error:
        yield failure("assertions_import_failed", "assertions", error, "Make the file import.")
        return
    try:
        table = declared_capabilities(source)
        if unknown := sorted(map(str, table.keys() - exported.keys())):
            raise ValueError(f"{NAME} names `{unknown[0]}`, which is no assertion")
    except ValueError as fault:
        mend = "Write it out, with exported names only."
        yield failure("invalid_assertion_capability", "assertions", str(fault), mend)
        table = {}
    for name, template_id in sorted(first_user.items()):
        if found := _fault(name, exported, table):
            where = template_place(template_id) if name not in exported else "assertions"
            reason, cause, mend = found
            yield failure(reason, where, cause, mend, assertion=name, template_id=template_id)


def _fault(name: str, exported: dict[str, bool], table: dict[str, Any]) -> tuple[str, str, str] | None:
    if name not in exported:
        return "missing_assertion", f"there is no assertion `{name}`", suggestion(name, exported)
    if not exported[name]:
        mend = "Give it the keywords state, trace, task and ctx, or end it with `**_`."
        return "invalid_signature", f"{name} cannot be called as an assertion", mend
    try:
        is_executable = capability_of(table, name).executable
    except msgspec.ValidationError as error:
        mend = "Use trace, executable and category."
        return "invalid_assertion_capability", f"{NAME} of {name}: {error}", mend
    cause, mend = f"{name} is declared `executable: False`", "Replay needs assertions that can run."
    return None if is_executable else ("assertion_not_executable_compatible", cause, mend)
