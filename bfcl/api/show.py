"""`bfcl show`."""

from typing import TYPE_CHECKING

from bfcl.api.workspace import StrPath
from bfcl.audit import conversations, stages, tables
from bfcl.audit.archive import open_archive
from bfcl.audit.conversations import Conversation
from bfcl.audit.journeys import whereabouts
from bfcl.audit.releases import Evaluation, Publication, Release
from store.errors import FAILURE, Error

if TYPE_CHECKING:
    from bfcl.audit.episodes import Episodes


def show(task: str, *, run: StrPath | None = None, store: StrPath | None = None) -> "Conversation | Episodes":
    """A task's gold conversation or, if `run` is an evaluation, each episode of it beside the gold.

    `run` is a run id or a directory, which needs no store. The default is the newest run with the task.
    """
    with open_archive(store) as archive:
        if run:
            return _shown(archive.release(run), task)
        hit = archive.find(task, ["task"])[0]
        return _conversation(archive.of(hit), hit.name, whereabouts(archive, hit))


def _shown(release: Release, task: str) -> "Conversation | Episodes":
    # A directory may be unknown to the store, so the task is looked for in the release's own table.
    table = stages.INSTANCES if isinstance(release, Publication) else release.table
    ids = tables.task_ids(release, table)
    found = [task] if task in ids else list(dict.fromkeys(each for each in ids if each.startswith(task)))
    if len(found) != 1:
        cause = f"is the start of {len(found):,} task ids" if found else "is no task"
        raise Error.at(task, f"{cause} of the run {release.id}", "Give a whole task id.", status=FAILURE)
    if isinstance(release, Evaluation):
        from bfcl.audit.episodes import episodes_of

        return episodes_of(release, found[0])
    return _conversation(release, found[0], ids.index(found[0]) / len(ids))


def _conversation(release: Release, task_id: str, near: float) -> Conversation:
    if row := tables.rows_of(release, release.table, [task_id], near).get(task_id):
        return conversations.of_row(row, release.id)
    assert isinstance(release, Publication)  # Nothing else drops a task.
    rows = stages.rows_of_tasks(release, [task_id], near)[task_id]
    return conversations.of_dropped(task_id, release.id, rows, stages.drop_of(release, task_id, rows))
