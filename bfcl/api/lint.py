"""`bfcl lint`."""

from collections.abc import Collection
from typing import get_args

from msgspec import Struct

from bfcl.api.authoring import Draft, examine
from bfcl.api.build import Actions
from bfcl.api.workspace import DEFAULT_CONFIG, Overrides, StrPath, Workspace, open_engine
from bfcl.targets import lint as target
from rules.config.loading import load_config
from rules.documents.text import suggestion
from rules.lint.capacity import Capacity
from rules.lint.findings import Code, Finding
from store.engine import Progress
from store.errors import Problem, refuse


class LintResult(Struct, frozen=True):
    findings: list[Finding]  # A clean pack has none.
    categories: list[Capacity]
    unused_policies: list[str]  # No fault: not every domain needs all nine.
    actions: Actions
    oracle_episodes: int


def lint(
    config: StrPath = DEFAULT_CONFIG,
    *,
    overrides: Overrides | None = None,
    ignore: Collection[str] = (),
    jobs: int | None = None,
    store: StrPath | None = None,
    progress: Progress | None = None,
) -> LintResult:
    """Find what makes a Gold pack a bad benchmark. A pack that is not Gold raises `Error`.

    Each item of `ignore` is a finding's code, alone or followed by `:` and its template or subject.
    """
    refuse(
        Problem("ignore", f"`{code}` is no code of a finding", suggestion(code, get_args(Code)))
        for code in (each.partition(":")[0] for each in ignore)
        if code not in get_args(Code)
    )

    def look(draft: Draft) -> LintResult:
        linted, effort = target.lint(draft.build), draft.workspace.engine.effort
        return LintResult(
            draft.placed(each for each in linted.findings if not _is_ignored(each, ignore)),
            linted.categories,
            linted.unused_policies,
            Actions(effort.executed, effort.local_hits, effort.remote_hits),
            effort.counts["oracle_episodes"],
        )

    with open_engine(store, jobs=jobs, progress=progress) as engine:
        return examine(Workspace.open(load_config(config, overrides), engine), look)


def _is_ignored(finding: Finding, ignore: Collection[str]) -> bool:
    return any(
        each in ignore for each in (finding.code, f"{finding.code}:{finding.template_id or finding.subject}")
    )
