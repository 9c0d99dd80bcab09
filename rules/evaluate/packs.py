"""Finding the very pack that a benchmark was built from, and starting its oracle."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from rules.evaluate.config import EvalConfig
from rules.evaluate.live import LivePack
from rules.evaluate.paths import pack_paths
from rules.evaluate.source import Source
from rules.oracle.interface import Describe, Description, Fault, Oracle, ask
from rules.oracle.spec import Limits, OracleSpec
from rules.oracle.transports import confirm_endpoint, open_oracle
from rules.pack.capabilities import capability_of, declared_capabilities
from rules.pack.layout import locate_pack
from rules.pack.loading import Pack, load_pack
from rules.pack.normalized import oracle_code
from rules.pack.snapshot import Snapshot, fingerprint, fingerprinted
from rules.statuses import ORACLE, SOURCE
from store.errors import Error
from store.objects import Objects

FindSnapshot = Callable[[str, Objects], Snapshot | None]  # From a pack's hash, copying it into these objects.

# The gate has shown that these steps are quick, so a limit need only end a hang, even on a busy machine.
_PATIENCE_S = 60.0
_ROLES = {  # Those that a generation config can move, by their keys in pack_paths.json.
    "fixtures_path": "fixtures",
    "templates_path": "templates",
    "validation_cases_path": "validation_cases",
    "assertions_path": "assertions",
    "backend_path": "backend",
    "endpoint_config_path": "endpoint",
}


class SourcePack(ExitStack):
    """Nothing is read or started before it is needed: recorded episodes replay without the pack."""

    def __init__(self, source: Source, config: EvalConfig, objects: Objects, find: FindSnapshot) -> None:
        super().__init__()
        self._source = source
        self._config = config
        self._objects = objects
        self._find = find
        self._lock = threading.Lock()
        self._live: dict[bool, LivePack] = {}

    @cached_property
    def snapshot(self) -> Snapshot:
        recorded, stated = self._source.manifest, self._config.settings.source_oracle
        if stated and stated.kind not in (None, recorded["oracle"]["kind"]):
            raise _drift("source_oracle.kind", f"is not {recorded['oracle']['kind']}, the benchmark's")
        return self._find(recorded["pack"]["content_hash"], self._objects) or self._from_disk()

    @cached_property
    def pack(self) -> Pack:
        return load_pack(self.snapshot, self._objects)

    def spec(self, *, with_reserved_rows: bool) -> OracleSpec:
        code = oracle_code(self.pack, self.snapshot, self._objects, with_reserved_rows=with_reserved_rows)
        ours = self._config.settings.limits
        limits = Limits(ours.tool_timeout_s, _PATIENCE_S, _PATIENCE_S, _PATIENCE_S, ours.episode_timeout_s)
        return OracleSpec(code, self._source.manifest["oracle_clock"], limits)

    def live(self, with_reserved_rows: bool = False) -> LivePack:
        with self._lock:
            if with_reserved_rows not in self._live:
                self._live[with_reserved_rows] = self._start(self.spec(with_reserved_rows=with_reserved_rows))
            return self._live[with_reserved_rows]

    def _start(self, spec: OracleSpec) -> LivePack:
        confirm_endpoint(self.snapshot, self._objects)
        oracle, _ = self.enter_context(open_oracle(spec, self._objects))
        if self._config.envelope.probe_oracle:
            _probe(oracle)
        files = self._objects.get(self.snapshot.files).files
        table = declared_capabilities(self._objects.get(files[self.snapshot.roles["assertions"]].content))
        names = {name for template in self.pack.templates for name in template.success_assertions}
        return LivePack(oracle, {name: capability_of(table, name).category for name in names})

    def _from_disk(self) -> Snapshot:
        paths, recorded = self._config.paths, self._source.manifest["pack"]
        if not (manifest := paths.get("source_oracle.pack_manifest")):
            cause = "was built from a pack that is not in this store, and executable mode runs that pack"
            mend = "Name its folder with --pack, or score without it: --mode trace."
            raise Error.at(
                self._source.directory, cause, mend, status=SOURCE, code="eval_source_oracle_missing"
            )
        layout = locate_pack(manifest, self._moved_files(manifest.parent), [Path("/")])
        snapshot = layout.snapshot(self._objects)
        tree = self._objects.get(snapshot.files)
        if f"sha256:{fingerprint(tree)}" != recorded["content_hash"]:
            found = {name: f"sha256:{digest}" for name, digest in fingerprinted(tree).items()}
            changed = sorted(
                {name.removeprefix("tree/") for name, _ in found.items() ^ recorded["files"].items()}
            )
            raise _drift(
                manifest.parent, f"is not the benchmark's pack: it differs in {', '.join(changed[:10])}"
            )
        resource = paths.get("source_oracle.resource")
        if resource and resource not in (layout.roles.get("backend"), layout.roles.get("endpoint")):
            raise _drift(resource, "is not the oracle that the pack selects")
        return snapshot

    def _moved_files(self, root: Path) -> dict[str, Path]:
        """A generation config can give a role to another file than the manifest does."""
        used = pack_paths(self._source.directory)
        old_root, found = used.get("pack_root", root), {}
        for key, role in _ROLES.items():
            path = used.get(key)
            if path and path.is_relative_to(old_root):
                path = root / path.relative_to(old_root)
            if path and path.is_file():
                found[role] = path
        return found


def _probe(oracle: Oracle) -> None:
    try:
        with oracle.session() as session:
            described: Description = ask(session, Describe(), Description)
        trouble = described.backend_error or described.assertions_error
    except Fault as fault:
        trouble = fault.detail
    if trouble:
        cause = f"does not load: {trouble}"
        mend = "Install what the pack imports, or score with --mode trace."
        raise Error.at("the pack", cause, mend, status=ORACLE, code="eval_oracle_unusable")


def _drift(where: object, cause: str) -> Error:
    mend = "Use the pack as it was when the benchmark was built, or build again."
    return Error.at(where, cause, mend, status=SOURCE, code="eval_source_oracle_pack_drift")
