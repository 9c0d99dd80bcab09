"""`bfcl verify`."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from bfcl.api.workspace import StrPath, user_errors
from rules.evaluate.names import EVAL_MANIFEST
from rules.publish.names import MANIFEST
from rules.publish.verification import verify_publication
from store.errors import FAILURE, Error


class Verified(Struct, frozen=True):
    kind: str
    id: str
    rows: int


def verify(directory: StrPath) -> Verified:
    """Check that a directory is what its manifest says, with no store. Raises `Error` if it is not."""
    folder = Path(directory)
    for manifest, check in _CHECKS.items():
        if (folder / manifest).exists():
            with user_errors():
                return check(folder)
    mend = f"Name the directory that holds {' or '.join(_CHECKS)}."
    raise Error.at(folder, "has no manifest, so nothing in it is published", mend, status=FAILURE)


def _publication(folder: Path) -> Verified:
    manifest = verify_publication(folder)
    return Verified("publication", manifest["run_id"], manifest["publication"]["published"]["rows"])


def _evaluation(folder: Path) -> Verified:
    from rules.evaluate.verification import verify_evaluation  # A publication needs none of its imports.

    manifest = verify_evaluation(folder)
    return Verified("evaluation", manifest["eval_run_id"], manifest["comparison_set"]["task_count"])


# By the manifest that marks a directory's kind.
_CHECKS: dict[str, Callable[[Path], Verified]] = {
    MANIFEST: _publication,
    EVAL_MANIFEST: _evaluation,
}
