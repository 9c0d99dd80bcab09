"""What depends on an input: published tasks, and the runs that hold, translate or score them."""

from collections.abc import Callable
from functools import cache, partial
from itertools import dropwhile, pairwise
from typing import TYPE_CHECKING

from msgspec import Struct

from bfcl.audit.archive import Archive
from bfcl.audit.releases import KINDS, Publication, experiment_of, of_run, pack_name
from bfcl.audit.stages import SURFACES
from store.provenance import Hit
from store.runs import Run

if TYPE_CHECKING:
    from bfcl.audit.inputs import InputChange


class Dependent(Struct, frozen=True):
    run_id: str
    directory: str
    tasks: int  # How many of its tasks are concerned,
    of: int | None  # and how many it has, unless it kept no list of them.
    models: list[str] = []


class Edit(Struct, frozen=True):
    """What a version of a file did, in the build that first had it.

    `tasks` came, went or changed their calls, results or shared wording, or use an edited part of the file.
    Whatever is `beside` it changed in the same build, and may account for some of them.
    """

    since: str
    until: str
    parts: list[str]
    tasks: list[str]
    beside: list[str]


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
        found[reach.run.kind][reach.run.id] = dependent(archive, reach.run, _count(archive, reach))
        for run in (made.run for made in archive.index.find(reach.run.id, ["source"])):
            if shared := _shared(archive, reach, run, listed):
                found[run.kind].setdefault(run.id, dependent(archive, run, shared))
    first = hits[0]
    subject = first.label if first.kind in ("file", "input", "row") else first.name
    kind = first.kind.removesuffix("_name")
    edit = _edit(archive, first.run, subject) if kind == "input" else None
    runs, translations, scores = (list(each.values()) for each in found.values())
    return Uses(kind, subject, first.run.id, listed(reaches[0]), edit, runs, translations, scores)


def dependent(archive: Archive, run: Run, tasks: int) -> Dependent:
    models = [] if run.kind == "generation" else of_run(run, archive.store.objects).models()
    names = [next(iter(each.aliases), each.name) for each in models]
    return Dependent(run.id, run.directory, tasks, archive.size(run) or None, names)


def _reach(archive: Archive, hit: Hit) -> Hit:
    """The entry that says which rows a subject bears on. For an action, it is its shard's or template's."""
    is_of_a_step = hit.kind in ("action", "object") and hit.label
    narrower = archive.index.find(hit.label, ["shard", "template"]) if is_of_a_step else []
    return next((each for each in narrower if each.run == hit.run), hit)


def _count(archive: Archive, reach: Hit) -> int:
    return archive.size(reach.run) if reach.size is None else reach.size


def _shared(archive: Archive, reach: Hit, made: Run, listed: Callable[[Hit], list[str]]) -> int:
    """How many of the tasks are in a translation or a score. Ids are compared only if sizes cannot say."""
    if archive.size(made) in (0, archive.size(reach.run)):  # With no list of tasks, it may have any.
        return _count(archive, reach)
    if reach.size is None:
        return archive.size(made)
    return len(set(listed(reach)).intersection(archive.task_ids(made)))


def _task_ids(archive: Archive, reach: Hit) -> list[str]:
    ids = archive.task_ids(reach.run)
    return ids if reach.size is None else [ids[place] for place in archive.index.members(reach)]


def _edit(archive: Archive, run: Run, name: str) -> Edit | None:
    if not (pair := _around_the_edit(archive, run, name)):
        return None
    before, after = (Publication(archive.store.objects, each) for each in pair)
    old, new = (_gold_checksums(archive, each) for each in pair)
    tasks = {task_id for task_id in new | old if old.get(task_id) != new.get(task_id)}
    tasks |= _reworded(before, after, name)
    parts = _edited_parts(before, after, name)
    for part in parts:
        for each, ids in zip(pair, (list(old), list(new)), strict=True):
            tasks.update(ids[place] for place in archive.members(each, part.name, part.kind))
    ordered = [task_id for task_id in new | old if task_id in tasks]
    return Edit(before.id, after.id, list(map(str, parts)), ordered, _beside(before, after, name))


def _gold_checksums(archive: Archive, run: Run) -> dict[str, int]:
    return dict(zip(archive.task_ids(run), archive.members(run, "", "gold"), strict=True))


def _around_the_edit(archive: Archive, run: Run, name: str) -> tuple[Run, Run] | None:
    """The experiment's last run with another version of the file, and the run that followed it."""

    def experiment(each: Run) -> tuple[str, str]:
        return experiment_of(each.id), Publication(archive.store.objects, each).manifest.pack.pack_id

    versions = [hit for hit in archive.index.find(name, ["input_name"]) if hit.run.kind == "generation"]
    own, earlier = experiment(run), dropwhile(lambda hit: hit.run != run, versions)
    for later, hit in pairwise(hit for hit in earlier if experiment(hit.run) == own):
        if hit.label != later.label:
            return hit.run, later.run
    return None


def _reworded(before: Publication, after: Publication, name: str) -> set[str]:
    """The index knows no wording, so an edit to a file of shared wording is followed through the tables."""
    roles = after.roles()
    if name not in (roles["manifest"], roles.get("system_prompt")):
        return set()
    from bfcl.audit.rows import changed_tasks  # Only these two files need Arrow.

    return changed_tasks(before, after, SURFACES, "turns", "system_prompt_id")


def _edited_parts(before: Publication, after: Publication, name: str) -> list["InputChange"]:
    roles = after.roles()
    if not (kind := {roles["templates"]: "template", roles["tools"]: "tool"}.get(name)):
        return []
    from bfcl.audit.inputs import part_changes  # Only these two files need a YAML parser.

    return [each for each in part_changes(before, after) if each.kind == kind]


def _beside(before: Publication, after: Publication, name: str) -> list[str]:
    old, new = (
        {pack_name(entry): content_hash for entry, content_hash in each.manifest.pack.files.items()}
        | {"the config": each.manifest.resolved_config_hash}
        for each in (before, after)
    )
    return [each for each in new | old if each != name and old.get(each) != new.get(each)]
