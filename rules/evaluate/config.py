"""Reading an evaluation config, from a file, an envelope or overrides alone."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rules.canonical import Json, content_hash, value_hash
from rules.config.consistency import entries, holds_secret
from rules.documents.nodes import Node, parse_yaml
from rules.documents.text import read_file
from rules.documents.typed import read_leniently, with_overrides
from rules.evaluate.consistency import faults
from rules.evaluate.paths import path_faults, resolve_paths
from rules.evaluate.settings import Candidate, Envelope, Settings
from store.errors import Error, Problem, refuse

_INVALID = "eval_config_schema_invalid"
_NO_ENVELOPE = Envelope(eval_config_path="-")
_KEY_FOR_A_NAME = re.compile(r"^(?=.*[a-z])(?=.*\d).{16}")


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
        del payload["source_oracle"]
        del payload["outputs"]["output_dir"]
        del payload["limits"]["max_parallel_tasks"]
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
    node, folder, envelope = _open(Path(path)) if path else (Node({}, "command"), Path(), _NO_ENVELOPE)
    node = with_overrides(node, overrides)
    refuse(_secrets(node))  # Alone, since other messages quote the values at fault.
    settings, mistakes = read_leniently(node, Settings)
    problems = [replace(mistake, code=_INVALID) for mistake in mistakes] + _placeholders(node)
    if not mistakes:
        settings = _completed(settings)
        problems += [_problem(node, *fault) for fault in faults(settings)]
    refuse(problems)
    paths = resolve_paths(settings, folder)
    refuse(_problem(node, *fault) for fault in path_faults(paths))
    hashed = ("source_run_manifest", "translation_manifest", "scoring.contract")
    hashes = {key: content_hash(read_file(paths[key])) for key in hashed if key in paths}
    return EvalConfig(settings, envelope, paths, hashes)


def output_format(path: str | None) -> str:
    return _open(Path(path))[2].output_format if path else "human"


def _open(path: Path) -> tuple[Node, Path, Envelope]:
    """The config that a file is or points to, and where its relative paths start."""
    node = _parse(path)
    keys = node.value if isinstance(node.value, dict) else {}
    if "oracle_pack" in keys:  # A generation config, which may carry an evaluation's.
        if "eval" in keys and isinstance(keys["eval"].value, dict):
            return keys["eval"], path.parent, _NO_ENVELOPE
        node = Node({key: keys[key] for key in keys.keys() & {"eval_config_path"}}, node.where)
    elif "eval_config_path" not in keys and "stage" not in keys:
        return node, path.parent, _NO_ENVELOPE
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
    scoring = settings.scoring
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
        scoring=replace(scoring, protocol=scoring.protocol or scoring.protocol_name),
        outputs=replace(settings.outputs, **unset),
    )


def _alias(candidate: Candidate) -> str:
    """The end of a long name is what tells it from its siblings."""
    token = re.sub(r"[^a-z0-9._]+", "-", candidate.model.lower()).rstrip("-._")
    return token[-64:].lstrip("-._") or "model"
