"""How two benchmarks differ: in their inputs, in their rows, and in what that means for scores."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct

from bfcl.audit import fixtures, tables
from bfcl.audit.archive import Archive
from bfcl.audit.dependents import Dependent, dependent
from bfcl.audit.inputs import InputChange, input_changes
from bfcl.audit.releases import Publication, Release
from bfcl.audit.rows import changed_columns
from store.digests import digest_of_file

# The roles of the pack's files whose edits are told by the part that they touch.
_PARTS = {"template": "templates", "tool": "tools", "row": "fixtures"}


class RowChange(Struct, frozen=True, gc=False):
    """`causes` are the changed inputs that bear on this task in particular, else those that bear on all."""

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
    causes = _Causes(inputs, before, after, old | new)
    added = [causes.of(task_id, []) for task_id in new if task_id not in old]
    removed = [causes.of(task_id, []) for task_id in old if task_id not in new]
    changed = [causes.of(task_id, columns[task_id]) for task_id in new if task_id in columns]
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
        *([each for kind, each in outdated if kind == wanted] for wanted in ("evaluation", "translation")),
    )


def _templates(release: Release) -> dict[str, str]:
    table = tables.read(release, release.table, "task_id", "template_id")
    return dict(zip(table[0].to_pylist(), table[1].to_pylist(), strict=True))


class _Causes:
    def __init__(self, inputs: list[InputChange], before: Release, after: Release, templates: dict[str, str]):
        self._templates = templates
        self._by_template: defaultdict[str, list[str]] = defaultdict(list)
        self._by_task: defaultdict[str, list[str]] = defaultdict(list)
        changed = {kind: {each.name for each in inputs if each.kind == kind} for kind in _PARTS}
        for name in changed["template"]:
            self._by_template[name].append(f"template {name}")
        for release in (before, after):
            if isinstance(release, Publication):
                self._trace_parts(release, changed["tool"], changed["row"])
        roles = after.roles() if isinstance(after, Publication) else {}
        # A part that changed says more than the file that holds it, and no row is made of a case.
        told = {roles.get(role) for kind, role in _PARTS.items() if changed[kind]} | {
            roles.get("validation_cases")
        }
        broad = [
            each
            for each in inputs
            if each.kind not in _PARTS and (each.kind != "file" or each.name not in told)
        ]
        self._general = [str(each) for each in broad]
        # Tasks also come and go since templates share a budget, and rows a draw.
        self._fallback = self._general or [str(each) for each in inputs if each.kind in _PARTS][:10]

    def of(self, task_id: str, columns: list[str]) -> RowChange:
        own = [*self._by_template.get(self._templates[task_id], ()), *self._by_task.get(task_id, ())]
        return RowChange(task_id, columns, list(dict.fromkeys(own)) if own else self._fallback)

    def _trace_parts(self, publication: Publication, tools: set[str], rows: set[str]) -> None:
        if tools:
            table = tables.read(publication, publication.table, "template_id", "tools_present")
            for name, place in {name: place for place, name in enumerate(table[0].to_pylist())}.items():
                self._by_template[name] += [
                    f"tool {each}" for each in table[1][place].as_py() if each in tools
                ]
        if keys := rows and [
            key for key in fixtures.keyed_rows(publication)[0] if fixtures.label(key) in rows
        ]:
            for key, task_ids in fixtures.touching(publication, keys).items():
                for task_id in task_ids:
                    self._by_task[task_id].append(f"row {fixtures.label(key)}")


def _outdated(
    archive: Archive, before: Release, table: str, stale: set[str], *, has_grown: bool
) -> Iterator[tuple[str, Dependent]]:
    """What was made from these very rows, under this run's id or another's."""
    twins = dict.fromkeys([before.id, *(hit.run.id for hit in archive.index.find(table, ["file"]))])
    for hit in (hit for run_id in twins for hit in archive.index.find(run_id, ["source"])):
        count = len(stale.intersection(archive.task_ids(hit.run)))
        if count or (has_grown and hit.label != "partial"):
            yield hit.run.kind, dependent(archive, hit.run, count)
