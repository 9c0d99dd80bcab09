"""As much of each kind of manifest as an audit reads."""

from msgspec import Struct

from rules.canonical import Json


class Model(Struct, frozen=True):
    role: str
    name: str
    aliases: list[str] = []


class _Role(Struct, frozen=True):
    enabled: bool = True
    alias: str | None = None
    canonical_id: str | None = None
    model: str | None = None
    model_identity: Json | None = None

    def named(self, role: str) -> Model:
        names = self.canonical_id, self.alias, self.model, (self.model_identity or {}).get("model")
        name, *aliases = [each for each in dict.fromkeys(names) if each] or [role]
        return Model(role, name, aliases)


class _Pack(Struct, frozen=True):
    pack_id: str
    version: str
    content_hash: str
    files: dict[str, str]


class RunManifest(Struct, frozen=True):
    run_id: str
    created_at: str
    pipeline_version: str
    runtime: Json
    pack: _Pack
    models: dict[str, _Role]
    semantic_deduplication: Json
    generation_config_hash: str
    resolved_config_hash: str
    gold_eligible: bool
    artifacts: dict[str, Json]


class _Table(Struct, frozen=True):
    file: str


class TranslationManifest(Struct, frozen=True):
    translation_id: str
    source_run_id: str
    language: str
    benchmark: _Table
    model: _Role


class _Candidate(_Role, frozen=True):
    aggregate_hash: str = ""
    overall: Json = {}


class EvalReport(Struct, frozen=True):
    eval_run_id: str
    source_run_id: str
    created_at: str
    protocol: str
    eval_scope: str
    partial: bool
    candidates: list[_Candidate]
