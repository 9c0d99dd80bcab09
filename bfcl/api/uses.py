"""`bfcl uses`."""

from bfcl.api.workspace import StrPath
from bfcl.audit.archive import ANYTHING, open_archive
from bfcl.audit.dependents import Uses, dependents


def uses(subject: StrPath, *, run: StrPath | None = None, store: StrPath | None = None) -> Uses:
    """The published tasks, runs, translations and scores that depend on something.

    `subject` is what `why` takes, or a template, a tool, a model or a fixture row (`collection/key`).
    `run` narrows the answer to one run and what was made from it.
    """
    with open_archive(store) as archive:
        return dependents(archive, archive.find(subject, ANYTHING, archive.release(run) if run else None))
