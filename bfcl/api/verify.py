"""`bfcl verify`."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from bfcl.api.workspace import StrPath, open_engine, user_errors
from bfcl.audit import rebuilding
from bfcl.audit.rebuilding import Rebuilt
from rules.evaluate.names import EVAL_MANIFEST
from rules.publish.names import MANIFEST
from rules.publish.verification import verify_publication
from rules.translate.names import TRANSLATION_MANIFEST
from store.engine import Progress
from store.errors import FAILURE, Error


class Verified(Struct, frozen=True):
    kind: str
    id: str
    rows: int
    rebuilt: Rebuilt | None = None


def verify(
    directory: StrPath,
    *,
    rebuild: bool = False,
    jobs: int | None = None,
    store: StrPath | None = None,
    progress: Progress | None = None,
) -> Verified:
    """Check that a directory is what its manifest says. Raises `Error` if it is not.

    Only `rebuild` needs a store: it makes a publication again from the inputs that are recorded there, with
    no cached result, and confirms the hash of every file.
    """
    verified = _checked(folder := Path(directory))
    if not rebuild:
        return verified
    if verified.kind != "publication":
        raise Error.at(folder, "is no publication, so it cannot be rebuilt", "Leave out --rebuild.")
    with open_engine(store, jobs=jobs, progress=progress) as engine:
        return replace(verified, rebuilt=rebuilding.rebuild(folder, engine))


def _checked(folder: Path) -> Verified:
    for manifest, check in _CHECKS.items():
        if (folder / manifest).exists():
            with user_errors():
                return check(folder)
    mend = f"Name the directory that holds {' or '.join(_CHECKS)}."
    raise Error.at(folder, "has no manifest, so nothing in it is published", mend, status=FAILURE)


def _publication(folder: Path) -> Verified:
    manifest = verify_publication(folder)
    return Verified("publication", manifest["run_id"], manifest["publication"]["published"]["rows"])


def _translation(folder: Path) -> Verified:
    from rules.translate.verification import verify_translation

    manifest = verify_translation(folder)
    return Verified("translation", manifest["translation_id"], manifest["benchmark"]["rows"])


def _evaluation(folder: Path) -> Verified:
    from rules.evaluate.verification import verify_evaluation  # A publication needs none of its imports.

    manifest = verify_evaluation(folder)
    return Verified("evaluation", manifest["eval_run_id"], manifest["comparison_set"]["task_count"])


# By the manifest that marks a directory's kind.
_CHECKS: dict[str, Callable[[Path], Verified]] = {
    MANIFEST: _publication,
    TRANSLATION_MANIFEST: _translation,
    EVAL_MANIFEST: _evaluation,
}
