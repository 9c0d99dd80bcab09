"""Finding a pack's files and copying them into the store. Nothing afterwards reads the originals."""

import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from rules.config.blocks import OraclePack
from rules.config.loading import Config
from rules.documents.nodes import parse_yaml
from rules.documents.paths import resolve_path
from rules.documents.text import MAX_BYTES, read_file
from rules.documents.typed import read_leniently
from rules.pack.formats import Manifest
from rules.pack.snapshot import Snapshot
from store.errors import Error, Problem, refuse
from store.objects import Objects

MAX_FILES = 20_000

# What tools, file managers and editors leave beside the files that they touch.
_LITTER = re.compile(
    r"""\.git | \.ipynb_checkpoints | __pycache__ | \.(mypy|pytest|ruff)_cache
    | \.DS_Store | \._.+ | Thumbs\.db | desktop\.ini | .+:Zone\.Identifier
    | \..+\.sw[a-p] | \.\#.+ | \#.+\# | .+~""",
    re.VERBOSE,
)
# By role: the file's default name, and the config key that overrides it.
_LAYOUT = {
    "tools": ("tools.json", None),
    "templates": ("task_templates.yaml", "task_templates_path"),
    "validation_cases": ("validation_cases.yaml", "validation_cases_path"),
    "assertions": ("assertions.py", "assertions_path"),
    "fixtures": ("fixtures.json", "fixtures_path"),
    "backend": ("backend.py", "backend_path"),
    "endpoint": ("endpoint_config.yaml", "endpoint_config_path"),
}
_ORACLES = ("backend", "endpoint")
_NOT_TEXT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")  # Controls, and bytes that are not UTF-8.


class _Ignored:
    def __contains__(self, name: object) -> bool:
        return _LITTER.fullmatch(str(name)) is not None


IGNORED = _Ignored()


@dataclass(frozen=True)
class Layout:
    """Where a pack is on this machine."""

    root: Path
    roles: dict[str, Path]
    entries: dict[str, Path]

    def snapshot(self, objects: Objects) -> Snapshot:
        files = {name: objects.put_file(read_file(path)) for name, path in self.entries.items()}
        names = {path: name for name, path in self.entries.items()}
        return Snapshot(objects.put_tree(files), {role: names[path] for role, path in self.roles.items()})

    def place(self, where: str) -> str:
        """Turn an entry name, with or without a line, into a path that the user can open."""
        entry, colon, rest = where.partition(":")
        return _shown(self.entries[entry]) + colon + rest if entry in self.entries else where


def locate(config: Config) -> Layout:
    """The pack of a generation config."""
    overrides: OraclePack = config.settings.oracle_pack
    chosen = {role: key and getattr(overrides, key) for role, (_, key) in _LAYOUT.items()}
    paths = {role: config.resolve(path) for role, path in chosen.items() if path}
    return locate_pack(config.manifest_path, paths, config.allowed_roots)


def locate_pack(manifest_path: Path, overrides: dict[str, Path], allowed_roots: list[Path]) -> Layout:
    root = manifest_path.parent
    data = read_file(manifest_path, "oracle_pack.manifest_path must name the pack's manifest.yaml.")
    # The manifest's own mistakes wait for `prepare`, which lists them with those of the other files.
    manifest, mistakes = read_leniently(parse_yaml(data, _shown(manifest_path)), Manifest)
    if manifest is None:
        raise Error(*mistakes)
    roles = {"manifest": manifest_path} | _roles(root, manifest, overrides)
    if "endpoint" in roles and roles["endpoint"].is_file():
        roles |= _ca_bundle(roles["endpoint"])
    if problems := list(_unusable(roles, allowed_roots)):
        raise Error(*mistakes, *problems)
    entries = {f"tree/{name}": root / name for name in _walk(root)}
    for role, path in roles.items():
        entries[f"tree/{path.relative_to(root)}" if path.is_relative_to(root) else f"declared/{role}"] = path
    outside = {
        roles[role].parent: role for role in ("assertions", "backend") if f"declared/{role}" in entries
    }
    for folder, role in outside.items():
        entries |= {f"beside/{role}/{name}": folder / name for name in _neighbours(folder)}
    if sum(path.stat().st_size for path in entries.values()) > MAX_BYTES:
        raise Error.at(root, f"holds more than {MAX_BYTES:,} bytes", "Move what the pack does not need.")
    return Layout(root, roles, entries)


def _roles(root: Path, manifest: Manifest, overrides: dict[str, Path]) -> dict[str, Path]:
    named = msgspec.structs.asdict(manifest.paths)
    named |= {"system_prompt": manifest.system_prompt_path, "held_out": manifest.held_out}
    declared = {role: resolve_path(root, path) for role, path in named.items() if path}
    defaults = {role: root / name for role, (name, _) in _LAYOUT.items()}
    present = {role for role, path in defaults.items() if path.exists()}
    offered = [[role for role in _ORACLES if role in level] for level in (overrides, declared, present)]
    if any(len(oracles) > 1 for oracles in offered):
        raise Error.at(_shown(root), "has both a backend and an endpoint config", "A pack has one oracle.")
    oracle = next((oracles[0] for oracles in offered if oracles), "backend")
    if "fixtures" not in present:  # The only file that a pack may do without.
        del defaults["fixtures"]
    roles = defaults | declared | overrides
    return {role: path for role, path in roles.items() if role == oracle or role not in _ORACLES}


def _ca_bundle(endpoint_config: Path) -> dict[str, Path]:
    from rules.pack.endpoint import read_endpoint

    written = read_endpoint(read_file(endpoint_config), _shown(endpoint_config)).tls.ca_bundle_path
    return {"endpoint_ca_bundle": resolve_path(endpoint_config.parent, written)} if written else {}


def _unusable(roles: dict[str, Path], allowed_roots: list[Path]) -> Iterator[Problem]:
    for role, path in roles.items():
        if not path.is_file():
            yield Problem(
                _shown(path), f"the pack's {role} file is missing", "Create it, or correct its path."
            )
        elif not any(path.is_relative_to(root) for root in allowed_roots):
            mend = "Move it into the pack, or list its folder in oracle_runtime.allowed_roots."
            yield Problem(_shown(path), "is outside the allowed roots", mend)


def _walk(root: Path) -> list[str]:
    names: list[str] = []
    problems = []
    folders = [root]
    while folders:
        for path in sorted(folders.pop().iterdir()):
            if path.name in IGNORED:
                continue
            mode = path.lstat().st_mode
            if _NOT_TEXT.search(path.name):
                problems.append(Problem(ascii(_shown(path)), "has a name that is not text", "Rename it."))
            elif stat.S_ISDIR(mode):
                folders.append(path)
            elif not stat.S_ISREG(mode):
                mend = "A pack holds only plain files: copy it in, or move it out."
                problems.append(Problem(_shown(path), "is a link or a special file", mend))
            elif path.suffix in (".pyc", ".pyo"):
                problems.append(Problem(_shown(path), "is bytecode, which nobody can review", "Delete it."))
            else:
                names.append(path.relative_to(root).as_posix())
        if len(names) > MAX_FILES:
            raise Error.at(root, f"holds more than {MAX_FILES:,} files", "Give the pack a folder of its own.")
    refuse(problems)
    return names


def _neighbours(folder: Path) -> Iterator[str]:
    for path in folder.iterdir():
        if path.is_file() and not path.name.startswith(".") and path.name not in IGNORED:
            yield path.name
        elif (path / "__init__.py").is_file():
            yield from (f"{path.name}/{name}" for name in _walk(path))


def _shown(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
