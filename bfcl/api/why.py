"""`bfcl why`."""

from bfcl.api.workspace import StrPath
from bfcl.audit.archive import HASHED, open_archive
from bfcl.audit.journeys import Journey, journey
from bfcl.audit.origins import Origin, origin


def why(subject: StrPath, *, run: StrPath | None = None, store: StrPath | None = None) -> Origin | Journey:
    """What is behind a file, a run or a score; or a task's way through the stages.

    `subject` is a hash, a path, a run id or a task id, or a unique prefix of a hash or an id. The answer is
    of the newest run that has it, unless `run` names another, by its id or its directory.
    """
    with open_archive(store) as archive:
        hits = archive.find(subject, ("task", *HASHED), archive.release(run) if run else None)
        return journey(archive, hits) if hits[0].kind == "task" else origin(archive, hits)
