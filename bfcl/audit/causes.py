"""Which of the changed inputs can have changed a task."""

from collections import defaultdict
from functools import cached_property

from bfcl.audit import fixtures, tables
from bfcl.audit.inputs import InputChange
from bfcl.audit.releases import Publication, Release
from bfcl.audit.rows import changed_tasks
from bfcl.audit.stages import REPLAYS

# The parts of a pack that only some tasks use, each with the role of the file that holds them.
_PARTS = {"template": "templates", "tool": "tools", "row": "fixtures"}
# Any other file of the pack is code or its data, and reaches a task only through its replay.
_READ_BY_BFCL = ("manifest", "system_prompt", "held_out", *_PARTS.values())
_MOST_INDIRECT = 10


class Causes:
    def __init__(self, inputs: list[InputChange], before: Release, after: Release) -> None:
        parts = {kind: {each.name for each in inputs if each.kind == kind} for kind in _PARTS}
        roles = after.roles() if isinstance(after, Publication) else {}
        broad, read = _broad(inputs, roles), {roles.get(role) for role in _READ_BY_BFCL}
        self._releases = before, after
        self._broad = list(map(str, broad))
        self._besides_replay = [
            str(each)
            for each in broad
            if each.kind != "outside" and (each.kind != "file" or each.name in read)
        ]
        self._indirect = [str(each) for each in inputs if each.kind in _PARTS][:_MOST_INDIRECT]
        self._by_template = defaultdict(list, {name: [f"template {name}"] for name in parts["template"]})
        self._by_task: defaultdict[str, list[str]] = defaultdict(list)
        for release in (before, after):
            if isinstance(release, Publication) and parts["tool"]:
                self._follow_tools(release, parts["tool"])
            if isinstance(release, Publication) and parts["row"]:
                self._follow_rows(release, parts["row"])

    def of(self, task_id: str, template_id: str) -> list[str]:
        own = [*self._by_template.get(template_id, ()), *self._by_task.get(task_id, ())]
        may_be_the_replay = self._broad != self._besides_replay and task_id in self._replayed_otherwise
        direct = [*dict.fromkeys(own), *(self._broad if may_be_the_replay else self._besides_replay)]
        # Failing those, a part acted at a distance: templates share a budget, and fixture rows a draw.
        return direct or self._indirect or self._broad

    @cached_property
    def _replayed_otherwise(self) -> set[str]:
        return changed_tasks(*self._releases, REPLAYS, "valid", "tool_results")

    def _follow_tools(self, publication: Publication, tools: set[str]) -> None:
        table = tables.read(publication, publication.table, "template_id", "tools_present")
        one_row_of = {name: row for row, name in enumerate(table["template_id"].to_pylist())}
        for name, row in one_row_of.items():
            offered = table["tools_present"][row].as_py()
            self._by_template[name] += [f"tool {each}" for each in offered if each in tools]

    def _follow_rows(self, publication: Publication, labels: set[str]) -> None:
        rows = [row for row in fixtures.keyed_rows(publication)[0] if fixtures.label(row) in labels]
        for row, task_ids in fixtures.touching(publication, rows).items():
            for task_id in task_ids:
                self._by_task[task_id].append(f"row {fixtures.label(row)}")


def _broad(inputs: list[InputChange], roles: dict[str, str]) -> list[InputChange]:
    """The changes that can bear on any task."""
    # A part says more than the file that holds it, and no task is made from a validation case.
    holders = {_PARTS[each.kind] for each in inputs if each.kind in _PARTS}
    told = {f"file {roles.get(role)}" for role in ("validation_cases", *holders)}
    return [each for each in inputs if each.kind not in _PARTS and str(each) not in told]
