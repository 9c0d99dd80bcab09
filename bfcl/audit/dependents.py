"""What depends on an input: published tasks, and the runs that hold, translate or score them."""

from functools import cache, partial

from msgspec import Struct

from bfcl.audit.archive import Archive
from bfcl.audit.releases import KINDS, Publication, of_run
from store.provenance import Hit
from store.runs import Run


class Dependent(Struct, frozen=True):
    run_id: str
    directory: str
    tasks: int  # How many of its tasks are concerned,
    of: int | None  # and how many it has, unless it kept no list of them.
    models: list[str] = []


class Edit(Struct, frozen=True):
    """The tasks that came, went or changed their calls or results since a file had another version."""

    since: str
    tasks: list[str]


class Uses(Struct, frozen=True):
    """`tasks` are those of `run_id`: the newest run that uses the subject, unless another was asked for.

    Any episode may read any file of the pack, so a file bears on all tasks. `edit` says which it moved.
    """

    kind: str
    subject: str
    run_id: str
    tasks: list[str]
    edit: Edit | None
    runs: list[Dependent]
    translations: list[Dependent]
    scores: list[Dependent]


def dependents(archive: Archive, hits: list[Hit]) -> Uses:
    listed = cache(partial(_task_ids, archive))
    found: dict[str, dict[str, Dependent]] = {kind: {} for kind in KINDS}
    reaches = [_reach(archive, hit) for hit in hits]
    for reach in reaches:
        count = archive.size(reach.run) if reach.size is None else reach.size
        found[reach.run.kind][reach.run.id] = dependent(archive, reach.run, count)
        for run in (made.run for made in archive.index.find(reach.run.id, ["source"])):
            if archive.size(run) in (0, archive.size(reach.run)):  # With no list of tasks, it may have any.
                shared = count
            elif reach.size is None:
                shared = archive.size(run)
            else:
                shared = len(set(listed(reach)).intersection(archive.task_ids(run)))
            if shared:
                found[run.kind].setdefault(run.id, dependent(archive, run, shared))
    first = hits[0]
    subject = first.label if first.kind in ("file", "input", "row") else first.name
    kind = first.kind.removesuffix("_name")
    edit = _edit(archive, first.run, subject) if kind == "input" else None
    runs, translations, scores = (list(each.values()) for each in found.values())
    return Uses(kind, subject, first.run.id, listed(reaches[0]), edit, runs, translations, scores)


def dependent(archive: Archive, run: Run, tasks: int) -> Dependent:
    models = [] if run.kind == "generation" else of_run(run, archive.store.objects).models()
    return Dependent(run.id, run.directory, tasks, archive.size(run) or None, [each.name for each in models])


def _reach(archive: Archive, hit: Hit) -> Hit:
    """The entry that says which rows a subject bears on. For an action, it is its shard's or template's."""
    is_of_a_step = hit.kind in ("action", "object") and hit.label
    narrower = archive.index.find(hit.label, ["shard", "template"]) if is_of_a_step else []
    return next((each for each in narrower if each.run == hit.run), hit)


def _task_ids(archive: Archive, reach: Hit) -> list[str]:
    ids = archive.task_ids(reach.run)
    return ids if reach.size is None else [ids[place] for place in archive.index.members(reach)]


def _edit(archive: Archive, run: Run, name: str) -> Edit | None:
    def pack_id(each: Run) -> str:
        return Publication(archive.store.objects, each).manifest.pack.pack_id

    versions = [hit for hit in archive.index.find(name, ["input_name"]) if hit.run.kind == "generation"]
    own = {hit.label for hit in versions if hit.run == run}
    earlier = (hit.run for hit in versions if hit.run.created_at < run.created_at and hit.label not in own)
    if not own or not (since := next((each for each in earlier if pack_id(each) == pack_id(run)), None)):
        return None
    old, new = (
        dict(zip(archive.task_ids(each), archive.members(each, "", "gold"), strict=True))
        for each in (since, run)
    )
    return Edit(since.id, [task_id for task_id in new | old if old.get(task_id) != new.get(task_id)])
