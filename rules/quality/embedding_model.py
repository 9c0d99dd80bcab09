"""Finding an ONNX embedding model. Its files are snapshotted, so that keys cover weights and not a name."""

import importlib.util
from pathlib import Path

from rules.config.loading import Config
from store.digests import Ref, digest_of_file
from store.errors import FAILURE, Error
from store.objects import Objects

Weights = dict[str, Ref[bytes]]  # A model's files, by name.

GRAPHS = ("onnx/model.onnx", "model.onnx")
TOKENIZER = "tokenizer.json"
POOLING = "1_Pooling/config.json"
MODEL_KEY = "semantic_deduplication_config.model_identifier"

# A large graph keeps its tensors in files beside it.
_PATTERNS = [*(f"{graph}*" for graph in GRAPHS), TOKENIZER, POOLING]


def snapshot_weights(config: Config, objects: Objects) -> Weights:
    """Empty unless this config embeds on this machine. Refuses a config whose libraries are missing."""
    block = config.settings.semantic_deduplication_config
    _require("numpy", "highspy")
    if not (block.enabled and block.model_identifier) or block.base_url:
        return {}
    _require("onnxruntime", "tokenizers", "huggingface_hub")
    name = block.model_identifier.strip()
    folder = config.resolve(name)
    if not (folder.is_dir() or name.startswith((".", "/"))):
        folder = _downloaded(name, block.model_revision) or _download(config, name, block.model_revision)
    if not _is_complete(folder):
        cause = f"names {name}, which has no {TOKENIZER} with an {GRAPHS[0]} or {GRAPHS[1]}"
        raise Error(config.problem(MODEL_KEY, cause, "Name an ONNX export, such as Xenova/all-MiniLM-L6-v2."))
    paths = sorted(path for pattern in _PATTERNS for path in folder.glob(pattern) if path.is_file())
    return {str(path.relative_to(folder)): _stored(path, objects) for path in paths}


def _require(*modules: str) -> None:
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        cause = f"needs {', '.join(missing)}, which the `dedup` extra installs"
        raise Error.at("dedup_balancing", cause, "In a clone of bfcl, run: pip install '.[dedup]'")


def _is_complete(folder: Path) -> bool:
    return (folder / TOKENIZER).is_file() and any((folder / graph).is_file() for graph in GRAPHS)


def _downloaded(name: str, revision: str | None) -> Path | None:
    """An earlier copy, by the hub cache's documented layout: its client takes longer to load than a no-op."""
    from huggingface_hub.constants import HF_HUB_CACHE

    repository = Path(HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
    ref = repository / "refs" / (revision or "main")
    folder = repository / "snapshots" / (ref.read_text() if ref.is_file() else ref.name)
    return folder if _is_complete(folder) else None


def _download(config: Config, name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=_PATTERNS))
    except Exception as error:  # The hub's client raises those of whichever HTTP library it uses.
        cause = f"names {name}, which is no folder and could not be downloaded: {str(error).splitlines()[0]}"
        mend = "Check the name and the network, or name a folder that holds the model."
        raise Error(config.problem(MODEL_KEY, cause, mend), status=FAILURE) from None


def _stored(path: Path, objects: Objects) -> Ref[bytes]:
    digest = digest_of_file(path)
    return Ref(digest, bytes) if objects.touch(digest) else objects.put(path.read_bytes())
