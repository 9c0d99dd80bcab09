"""The files and folders that an evaluation config names."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rules.documents.paths import resolve_path
from rules.evaluate.consistency import Fault
from rules.evaluate.settings import Settings
from rules.publish.names import MANIFEST, stage_file
from rules.translate.names import TRANSLATION_MANIFEST

_MANIFESTS = {"source_run_manifest": MANIFEST, "translation_manifest": TRANSLATION_MANIFEST}
_CODE = "eval_config_path_invalid"


def resolve_paths(settings: Settings, folder: Path) -> dict[str, Path]:
    """By the key that names them. A folder stands for the manifest in it."""
    oracle = settings.source_oracle
    written = {
        "source_run_manifest": settings.source_run_manifest,
        "translation_manifest": settings.translation_manifest,
        "scoring.contract": settings.scoring.contract,
        "source_oracle.pack_manifest": oracle and oracle.pack_manifest,
        "source_oracle.resource": oracle and oracle.resource,
        "outputs.output_dir": settings.outputs.output_dir,
    }
    paths = {key: resolve_path(folder, path) for key, path in written.items() if path}
    for key, name in (_MANIFESTS | {"source_oracle.pack_manifest": "manifest.yaml"}).items():
        if key in paths and paths[key].is_dir():
            paths[key] /= name
    return paths


def path_faults(paths: dict[str, Path]) -> Iterator[Fault]:
    inputs = dict(paths)
    output = inputs.pop("outputs.output_dir")
    for key, path in inputs.items():
        if not path.is_file():
            mend = "Correct the path; `bfcl build` publishes a benchmark."
            yield key, f"names {path}, which is no file", mend, _CODE
        elif key in _MANIFESTS and path.name != _MANIFESTS[key]:
            yield key, f"names {path.name}", f"Name {_MANIFESTS[key]}, or the directory that holds it.", _CODE
    for cause in _unfit_for_output(output, inputs):
        yield "outputs.output_dir", cause, "Choose a folder of its own for the evaluation.", _CODE


def _unfit_for_output(output: Path, inputs: dict[str, Path]) -> Iterator[str]:
    manifests = (inputs.get(key) for key in (*_MANIFESTS, "source_oracle.pack_manifest"))
    trees = [path.parent for path in manifests if path and path.is_file()]
    overlapped = [tree for tree in trees if output.is_relative_to(tree) or tree.is_relative_to(output)]
    for tree in overlapped:
        yield f"overlaps {tree}"
    pack = pack_paths(inputs["source_run_manifest"].parent).get("pack_root")
    if pack and not overlapped and output.is_relative_to(pack):
        yield "is inside the pack, whose fingerprint it would change"
    if output.is_file():
        yield "is a file"


def pack_paths(publication: Path) -> dict[str, Path]:
    """Where the pack's files were when it was built. No hash covers this record, so it may be anything."""
    with suppress(OSError, ValueError, AttributeError):
        recorded = json.loads((publication / stage_file("pack_paths.json")).read_bytes())
        return {key: Path(path) for key, path in recorded.items() if isinstance(path, str)}
    return {}
