"""Reading a config file and its overrides."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from rules.canonical import Json, value_hash
from rules.config.blocks import Settings
from rules.config.consistency import Fault, entries, faults
from rules.documents.nodes import Node, parse_yaml
from rules.documents.paths import resolve_path
from rules.documents.text import read_file
from rules.documents.typed import read_leniently, with_overrides
from store.errors import Error, Problem, refuse

_EVALUATION_KEYS = ("eval", "eval_config_path")


class Recipe(msgspec.Struct, frozen=True):
    """A config with no trace of where it lives: all that a build reads of it."""

    settings: Settings
    written: Json

    @property
    def written_hash(self) -> str:
        return value_hash(self.written)

    @property
    def resolved_hash(self) -> str:
        """Over the settings with their defaults. How far to build is no part of what is built."""
        return value_hash(msgspec.to_builtins(self.settings) | {"stage": None})


@dataclass(frozen=True)
class Config:
    path: Path
    settings: Settings
    node: Node

    def resolve(self, written: str) -> Path:
        """Relative paths start at the config file."""
        return resolve_path(self.path.parent, written)

    @property
    def manifest_path(self) -> Path:
        return self.resolve(self.settings.oracle_pack.manifest_path)

    @property
    def experiment_dir(self) -> Path:
        return self.resolve(self.settings.output_dir) / self.settings.expt_name

    @property
    def allowed_roots(self) -> list[Path]:
        listed = [self.resolve(root) for root in self.settings.oracle_runtime.allowed_roots]
        return listed or [self.manifest_path.parent, self.resolve(".")]

    def problem(self, key: str, cause: str, mend: str) -> Problem:
        return Problem(self.node.place(*key.split(".")), f"{key} {cause}", mend)

    def recipe(self) -> Recipe:
        roots = [("<pack>", self.manifest_path.parent), ("<output>", self.experiment_dir.parent)]
        roots += [(f"<allowed_root_{number}>", root) for number, root in enumerate(self.allowed_roots)]
        resolved, written = (
            {key: _portable(value, roots) for key, value in values.items() if key not in _EVALUATION_KEYS}
            for values in (msgspec.to_builtins(self.settings), self.node.plain())
        )
        return Recipe(msgspec.convert(resolved, Settings), written)


def load_config(path: str | os.PathLike[str], overrides: Mapping[str, object] | None = None) -> Config:
    data = read_file(Path(path), "Name a config with -c, or make one with `bfcl init DIR`.")
    node = with_overrides(parse_yaml(data, os.fspath(path)), overrides or {})
    if isinstance(node.value, dict) and "pack_id" in node.value and "oracle_pack" not in node.value:
        mend = "Name a config whose oracle_pack.manifest_path is this file."
        raise Error.at(os.fspath(path), "is a pack's manifest, not a config", mend)
    settings, problems = read_leniently(node, Settings)
    config = Config(Path(path).absolute(), settings, node)
    if settings is not None:
        # A value that is wrong in itself reads as its default, which would mislead the checks between keys.
        wrong = {problem.cause.partition(" ")[0] for problem in problems}
        between = [*faults(settings), *_placeholders(settings, node)]
        problems += [config.problem(*fault) for fault in between if fault[0] not in wrong]
    refuse(problems)
    if config.manifest_path.is_dir():
        refuse(
            [config.problem("oracle_pack.manifest_path", "is a folder", "Name the manifest.yaml inside it.")]
        )
    if config.resolve(os.fspath(config.experiment_dir)).is_relative_to(config.manifest_path.parent):
        refuse([config.problem("output_dir", "puts the run inside the pack", "Choose a folder outside it.")])
    return config


def _placeholders(settings: Settings, node: Node) -> Iterator[Fault]:
    if settings.config_status == "resolved":
        for path, _, value in entries(node.plain()):
            if isinstance(value, str) and "REPLACE_ME_" in value:
                yield path, "still holds a REPLACE_ME_ placeholder", "Fill it in."


def _portable(value: Any, roots: list[tuple[str, Path]]) -> Any:
    if isinstance(value, dict):
        return {key: _portable(child, roots) for key, child in value.items()}
    if isinstance(value, list):
        return [_portable(child, roots) for child in value]
    if isinstance(value, str) and value.startswith("/"):
        path = Path(value).resolve()
        for label, root in roots:
            if path.is_relative_to(root):
                return str(label / path.relative_to(root))
    return value
