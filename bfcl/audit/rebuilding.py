"""Making a publication again from its recorded inputs, to see that every file comes out the same."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from bfcl.api.workspace import fulfil, program_digest
from bfcl.audit.releases import Publication
from bfcl.targets.results import Request
from rules.canonical import Json
from rules.publish.checkpoints import FOLDER, JUDGE_USAGE, file_hash
from rules.publish.names import MANIFEST, is_model_cache, stage_file
from store.actions import ActionCache
from store.digests import decode
from store.disk import files_below
from store.engine import Engine
from store.errors import FAILURE, Error, Problem, refuse
from store.objects import Damaged, File
from store.staleness import differences


class Rebuilt(Struct, frozen=True):
    files: int  # Those whose hashes were confirmed.
    actions: int
    oracle_episodes: int
    model_requests: int
    is_same_program: bool  # If not, checkpoints were left out: they name the program's actions.


def rebuild(directory: Path, engine: Engine) -> Rebuilt:
    """Recorded model replies are inputs, and are reused. No rule's result is, and none is recorded."""
    store = engine.store
    publication = Publication(store.objects, None, directory)
    mend = f"`bfcl cache pull {publication.id}` fetches them."
    lacking = Error.at(directory, f"the store {store.root} lacks this run's inputs", mend, status=FAILURE)
    if not ((run := store.runs.get(publication.id)) and run.is_trusted):
        raise lacking
    store.actions = ActionCache(store.scratch / "actions", store.scratch)
    try:
        built, _ = fulfil(
            decode(store.objects.get(run.recipe), Request), engine, _with_caches(directory, store.scratch)
        )
    except Damaged:
        raise lacking from None
    is_same_program = publication.manifest.runtime.get("pipeline_source_hash") == f"blake3:{program_digest()}"
    files = store.objects.get(built.files).files
    files.pop(stage_file(JUDGE_USAGE), None)
    if not (is_same_program and (directory / FOLDER).exists()):  # A copy may leave the checkpoints out.
        files = {name: file for name, file in files.items() if not name.startswith(FOLDER)}
    assert built.manifest
    mend = "The pack is not deterministic here, or the directory was not made from these inputs."
    mend = mend if is_same_program else "Another version of bfcl made it: rebuild with that one."
    faults = _faults(publication, directory, files, store.objects.get(built.manifest))
    refuse((Problem(str(directory / name), cause, mend) for name, cause in faults), FAILURE)
    effort = engine.effort
    counts = effort.counts["oracle_episodes"], effort.counts["model_requests"]
    return Rebuilt(len(files), effort.executed, *counts, is_same_program)


def _with_caches(directory: Path, scratch: Path) -> Path:
    """A copy of the model caches, since a build may append to them."""
    for name in filter(is_model_cache, files_below(directory)):
        (copy := scratch / "view" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(directory / name, copy)
    return scratch / "view"


def _faults(
    publication: Publication, directory: Path, files: dict[str, File], body: Json
) -> Iterator[tuple[str, str]]:
    differing = [name for name, file in files.items() if file_hash(directory / name) != file.content_hash]
    # What restates a differing file differs too, and would only hide the cause.
    for name in [name for name in differing if not name.startswith(FOLDER)] or differing:
        yield name, f"came out as {files[name].content_hash} when it was rebuilt"
    manifest = publication.json(MANIFEST, Json)
    keys = differences(body, {key: manifest.get(key) for key in body}, publication.objects)
    # Every artifact that must be equal was compared above. The others say what was cached when.
    if not differing and (keys := [key for key in keys if not key.startswith("artifacts.")]):
        yield MANIFEST, f"came out with another {', '.join(keys)} when it was rebuilt"
