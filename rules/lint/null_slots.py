"""Slots that draw a null, as from an empty cell of an export. The user then says Python's `None`."""

from rules.generate.render import Surface
from rules.lint.findings import Finding, in_template, merged
from rules.tables import Staged
from store.rule import Rule, Work

_MEND = "Leave such rows out with `filter: FIELD != null`, or fill them in."


class FindNullSlots(Rule[list[Finding]], frozen=True):
    surfaces: Staged[Surface]

    def run(self, work: Work) -> list[Finding]:
        return merged(
            in_template(
                "null_slot", traits.template_id, slot, f"{slot} is null, so the user says None", _MEND
            )
            for traits, task, surface in self.surfaces.read(work)
            for slot, first in task.slots_initial.items()
            if None in (first, *task.corrections(slot))
            and any(turn.kind == "user" and "None" in (turn.content or "") for turn in surface.turns)
        )
