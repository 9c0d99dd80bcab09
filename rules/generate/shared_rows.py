"""`row: <slot>`: a follower takes its value from the fixture row of its leader, corrections included."""

from rules.documents.text import suggestion
from rules.generate.sources import BadSource, Query, fixture_path
from rules.pack.formats import Slot, SlotUpdate, Template

_REASON = "invalid_row"


def followers_of(template: Template, leader: str) -> list[str]:
    return sorted(name for name, slot in template.slots.items() if slot.row == leader)


def query_of(template: Template, name: str, slot: Slot | SlotUpdate) -> Query:
    """Of a slot, or of a correction of it. A follower of another collection is `check_row`'s to report."""
    collection = fixture_path(slot.source)[0]
    followers = [template.slots[follower] for follower in followers_of(template, name)]
    sharing = [Query(each.source, each.filter) for each in followers]
    return Query(
        slot.source,
        slot.filter,
        tuple(each for each in sharing if fixture_path(each.source)[0] == collection),
    )


def check_row(template: Template, name: str, slot: Slot | SlotUpdate) -> None:
    """Raises `BadSource` unless a declared slot, or a correction of it, can share the rows that it should."""
    declared = template.slots[name]
    collection = fixture_path(slot.source)[0]
    if isinstance(slot, SlotUpdate):
        if declared.row:
            mend = f"Correct {declared.row}: {name} changes with it."
            raise BadSource(_REASON, f"it is corrected alone, but shares the row of {declared.row}", mend)
        if followers_of(template, name) and collection != (own := fixture_path(declared.source)[0]):
            cause = "other slots share its row, but its correction is from another collection"
            raise BadSource(_REASON, cause, f"Take the correction from {own}.")
    elif slot.row:
        leaders = {key: each for key, each in template.slots.items() if not each.row}
        if slot.row not in leaders:
            cause = f"`row: {slot.row}` names no slot that chooses its own row"
            raise BadSource(_REASON, cause, suggestion(slot.row, leaders))
        if not collection or collection != fixture_path(leaders[slot.row].source)[0]:
            cause = f"it shares the row of {slot.row}, but they are not from one collection"
            raise BadSource(_REASON, cause, "Give both a source such as `fixture:orders.<field>`.")
