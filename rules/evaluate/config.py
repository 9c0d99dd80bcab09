"""Reading an evaluation config, from a file, an envelope or overrides alone."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rules.canonical import Json, content_hash, value_hash
from rules.config.consistency import entries, holds_secret
from rules.documents.nodes import Node, parse_yaml
from rules.documents.paths import resolve_path
from rules.documents.text import read_file
from rules.documents.typed import read_leniently, with_overrides
from rules.evaluate.consistency import faults
from rules.evaluate.settings import Candidate, Envelope, Settings
from rules.publish.names import MANIFEST, stage_file
from rules.translate.names import TRANSLATION_MANIFEST
from store.errors import Error, Problem, refuse

_INVALID = "eval_config_schema_invalid"
_KEY_FOR_A_NAME = re.compile(r"^(?=.*[a-z])(?=.*\d).{16}")
_MANIFESTS = {"source_run_manifest": MANIFEST, "translation_manifest": TRANSLATION_MANIFEST}


@dataclass(frozen=True)
class EvalConfig:
    settings: Settings  # With every default filled in.
    envelope: Envelope
    paths: dict[str, Path]  # By the key that names them.
    hashes: dict[str, str]  # Of the files among those whose content matters, as they were at load.

    @property
    def source_dir(self) -> Path:
        return self.paths["source_run_manifest"].parent

    @property
    def output_dir(self) -> Path:
        return self.paths["outputs.output_dir"]

    @cached_property
    def payload(self) -> Json:
        """All that can change a result, and no path. The source manifest already names the oracle."""
        payload: Json = msgspec.to_builtins(self.settings)
        del (
            payload["source_oracle"],
            payload["outputs"]["output_dir"],
            payload["limits"]["max_parallel_tasks"],
        )
        payload["scoring"]["contract"] = self.hashes.get("scoring.contract")
        return payload | {
            key: self.hashes.get(key) for key in ("source_run_manifest", "translation_manifest")
        }

    @cached_property
    def hash(self) -> str:
        return value_hash(self.payload)

    @property
    def scoring_policy_hash(self) -> str:
        return value_hash(self.payload["scoring"])


def load_eval_config(path: str | os.PathLike[str] | None, overrides: Mapping[str, object]) -> EvalConfig:
    node, folder, envelope = _open(Path(path)) if path else (Node({}, "command"), Path(), Envelope("-"))
    node = with_overrides(node, overrides)
    refuse(_secrets(node))  # Alone, since other messages quote the values at fault.
    settings, mistakes = read_leniently(node, Settings)
    problems = [replace(mistake, code=_INVALID) for mistake in mistakes] + _placeholders(node)
    if not mistakes:
        settings = _completed(settings)
        problems += [_problem(node, *fault) for fault in faults(settings)]
    refuse(problems)
    paths = _paths(settings, folder)
    refuse(_unusable(paths, node))
    hashed = ("source_run_manifest", "translation_manifest", "scoring.contract")
    hashes = {key: content_hash(read_file(paths[key])) for key in hashed if key in paths}
    return EvalConfig(settings, envelope, paths, hashes)


def pack_paths(publication: Path) -> dict[str, Path]:
    """Where the pack's files were when it was built. No hash covers this record, so it may be anything."""
    with suppress(OSError, ValueError, AttributeError):
        recorded = json.loads((publication / stage_file("pack_paths.json")).read_bytes())
        return {key: Path(path) for key, path in recorded.items() if isinstance(path, str)}
    return {}


def output_format(path: str | None) -> str:
    return _open(Path(path))[2].output_format if path else "human"


def _open(path: Path) -> tuple[Node, Path, Envelope]:
    """The config that a file is or points to, and where its relative paths start."""
    node = _parse(path)
    keys = node.value if isinstance(node.value, dict) else {}
    if "oracle_pack" in keys:  # A generation config, which may carry an evaluation's.
        if isinstance(keys.get("eval", node).value, dict) and "eval" in keys:
            return keys["eval"], path.parent, Envelope("-")
        node = Node({key: keys[key] for key in keys.keys() & {"eval_config_path"}}, node.where)
    elif "eval_config_path" not in keys and "stage" not in keys:
        return node, path.parent, Envelope("-")
    envelope, mistakes = read_leniently(node, Envelope)
    refuse(replace(mistake, code=_INVALID) for mistake in mistakes)
    if envelope.execution_backend != "direct":
        mend = (
            "Use `direct`, or run NeMo Evaluator on the adapter that the exports ship: see docs/exports.md."
        )
        raise Error(_problem(node, "execution_backend", "cannot be nemo_launcher", mend))
    target = path.parent / envelope.eval_config_path
    return _parse(target), target.parent, envelope


def _parse(path: Path) -> Node:
    return parse_yaml(read_file(path, "Name an evaluation config; see docs/evaluation.md."), str(path))


def _problem(node: Node, key: str, cause: str, mend: str, code: str = _INVALID) -> Problem:
    place = node.place(*(int(part) if part.isdecimal() else part for part in key.split(".")))
    return Problem(place, f"{key} {cause}", mend, code)


def _secrets(node: Node) -> list[Problem]:
    mend = "Put the key in an environment variable, and name that in api.api_key_env."
    return [
        _problem(node, path, "looks like a secret", mend, "secret_in_eval_config")
        for path, key, value in entries(node.plain())
        # A shell may have put the key itself where the variable's name belongs.
        if holds_secret(key, value) or (key == "api_key_env" and _KEY_FOR_A_NAME.search(str(value)))
    ]


def _placeholders(node: Node) -> list[Problem]:
    return [
        _problem(node, path, "still holds a REPLACE_ME_ placeholder", "Fill it in.")
        for path, _, value in entries(node.plain())
        if isinstance(value, str) and "REPLACE_ME_" in value
    ]


def _completed(settings: Settings) -> Settings:
    """Fill in the defaults that depend on other keys, so that two spellings of a config have one hash."""
    flags = ("write_task_results", "cache_candidate_responses", "cache_tool_results")
    unset = {flag: not settings.eval.is_held_out for flag in flags if getattr(settings.outputs, flag) is None}
    where = {
        key: sorted([value] if isinstance(value, str) else value)
        for key, value in settings.eval.where.items()
    }
    return replace(
        settings,
        candidates=[replace(each, alias=each.alias or _alias(each)) for each in settings.candidates],
        eval=replace(settings.eval, mode=sorted(settings.eval.modes), where=where),
        scoring=replace(
            settings.scoring, protocol=settings.scoring.protocol or settings.scoring.protocol_name
        ),
        outputs=replace(settings.outputs, **unset),
    )


def _alias(candidate: Candidate) -> str:
    return re.sub(r"[^a-z0-9._]+", "-", candidate.model.lower()).strip("-._")[-64:].lstrip("-._") or "model"


def _paths(settings: Settings, folder: Path) -> dict[str, Path]:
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


def _unusable(paths: dict[str, Path], node: Node) -> list[Problem]:
    inputs = {key: path for key, path in paths.items() if key != "outputs.output_dir"}
    output, mend = paths["outputs.output_dir"], "Choose a folder of its own for the evaluation."
    found = [
        (key, f"names {path}, which is no file", "Correct the path; `bfcl build` publishes a benchmark.")
        for key, path in inputs.items()
        if not path.is_file()
    ]
    files = {key: path for key, path in inputs.items() if path.is_file()}
    found += [
        (key, f"names {files[key].name}", f"Name {name}, or the directory that holds it.")
        for key, name in _MANIFESTS.items()
        if key in files and files[key].name != name
    ]
    for tree in (files[key].parent for key in (*_MANIFESTS, "source_oracle.pack_manifest") if key in files):
        if output.is_relative_to(tree) or tree.is_relative_to(output):
            found.append(("outputs.output_dir", f"overlaps {tree}", mend))
    pack = pack_paths(paths["source_run_manifest"].parent).get("pack_root")
    if pack and not found and output.is_relative_to(pack):
        found.append(("outputs.output_dir", "is inside the pack, whose fingerprint it would change", mend))
    if output.is_file():
        found.append(("outputs.output_dir", "is a file", mend))
    return [_problem(node, *fault, "eval_config_path_invalid") for fault in found]
