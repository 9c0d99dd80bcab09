"""How two benchmarks differ: in their inputs, in their rows, and in what that means for scores."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from bfcl.audit import tables
from bfcl.audit.archive import Archive
from bfcl.audit.causes import Causes
from bfcl.audit.dependents import Dependent, dependent
from bfcl.audit.inputs import InputChange, input_changes
from bfcl.audit.releases import Evaluation, Release, Translation
from bfcl.audit.rows import changed_columns
from store.digests import digest_of_file


class RowChange(Struct, frozen=True, gc=False):
    """`causes` are the changed inputs that can have changed this task, those that it uses first."""

    task_id: str
    columns: list[str]
    causes: list[str]


class BenchmarkDiff(Struct, frozen=True, tag="benchmarks", tag_field="kind"):
    before: str
    after: str
    inputs: list[InputChange]
    added: list[RowChange]
    removed: list[RowChange]
    changed: list[RowChange]
    unchanged: int
    columns: dict[str, int]  # How many rows changed in each.
    outdated_scores: list[Dependent]  # Scores on `before`, with how many of their tasks changed or went.
    outdated_translations: list[Dependent]


def compare_benchmarks(archive: Archive, before: Release, after: Release) -> BenchmarkDiff:
    inputs, old, new = input_changes(before, after), _templates(before), _templates(after)
    table, later_table = (digest_of_file(each.path(each.table)) for each in (before, after))
    columns = changed_columns(before, after) if table != later_table else {}
    causes = Causes(inputs, before, after)

    def row(task_id: str) -> RowChange:
        template_id = new.get(task_id) or old[task_id]
        return RowChange(task_id, columns.get(task_id, []), causes.of(task_id, template_id))

    added = [row(task_id) for task_id in new if task_id not in old]
    removed = [row(task_id) for task_id in old if task_id not in new]
    changed = [row(task_id) for task_id in new if task_id in columns]
    stale = {each.task_id for each in (*removed, *changed)}
    outdated = list(_outdated(archive, before, table, stale, has_grown=bool(added)))
    return BenchmarkDiff(
        before.id,
        after.id,
        inputs,
        added,
        removed,
        changed,
        len(new) - len(added) - len(changed),
        dict(Counter(name for each in changed for name in each.columns).most_common()),
        outdated_scores=[each for kind, each in outdated if kind == Evaluation.kind],
        outdated_translations=[each for kind, each in outdated if kind == Translation.kind],
    )


def _templates(release: Release) -> dict[str, str]:
    """By task, in the table's order."""
    table = tables.read(release, release.table, "task_id", "template_id")
    return dict(zip(table[0].to_pylist(), table[1].to_pylist(), strict=True))


def _outdated(
    archive: Archive, before: Release, table: str, stale: set[str], *, has_grown: bool
) -> Iterator[tuple[str, Dependent]]:
    """What was made from these very rows, under this run's id or another's."""
    twins = dict.fromkeys([before.id, *(hit.run.id for hit in archive.index.find(table, ["file"]))])
    for hit in (hit for run_id in twins for hit in archive.index.find(run_id, ["source"])):
        count = len(stale.intersection(archive.task_ids(hit.run) or stale))  # With no list, it may have any.
        if count or (has_grown and hit.label != "partial"):
            yield hit.run.kind, dependent(archive, hit.run, count)
