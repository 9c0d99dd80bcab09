"""Each slot, and each correction of one, has values to draw from."""

from collections.abc import Callable, Iterator

from rules.documents.text import suggestion
from rules.gate.report import Failure, failure
from rules.generate.shared_rows import check_row, query_of
from rules.generate.sources import BadSource, Candidates, Query, split_source
from rules.generate.tasks import template_place
from rules.pack.formats import SlotUpdate, Template

Resolve = Callable[[Query], Candidates]


def slot_place(template_id: str, slot: str) -> str:
    return f"{template_place(template_id)}, slot {slot}"


def check(templates: list[Template], resolve: Resolve) -> Iterator[Failure]:
    for template in templates:
        for name, slot in template.draws:
            try:
                resolve(Query(slot.source, slot.filter))
                if isinstance(slot, SlotUpdate):
                    _check_update(template, name, slot)
                check_row(template, name, slot)
                resolve(query_of(template, name, slot))
            except BadSource as bad:
                where = slot_place(template.template_id, name)
                yield failure(
                    bad.reason, where, bad.cause, bad.mend, template_id=template.template_id, slot=name
                )


def _check_update(template: Template, name: str, update: SlotUpdate) -> None:
    if (slot := template.slots.get(name)) is None:
        cause, mend = "slot_updates names no declared slot", suggestion(name, template.slots)
    elif not slot.visible_in_first_turn:
        cause, mend = "the user corrects a value that they never gave", "Set visible_in_first_turn: true."
    elif slot.source and (kind := split_source(slot.source)[0]) != split_source(update.source or "")[0]:
        cause, mend = "the update's source is of another kind than the slot's", f"Use a `{kind}:` source."
    else:
        return
    raise BadSource("invalid_slot_update", cause, mend)
