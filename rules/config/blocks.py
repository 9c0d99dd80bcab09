"""Every key of the generation config, with its type and default."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field, to_builtins

from rules.canonical import Json
from rules.documents.typed import Count, Seconds, Text
from rules.pack.formats import TurnPolicy

Share = Annotated[float, Meta(gt=0, le=1)]
Weight = Annotated[float, Meta(ge=0, le=1)]
Sha256 = Annotated[str, Meta(pattern=r"^sha256:[0-9a-fA-F]{64}\Z", description="`sha256:` and 64 hex digits")]
FolderName = Annotated[
    str, Meta(pattern=r"^(?!\.\.?\Z)[^\s/\\\x00]([^/\\\x00]*[^\s/\\\x00])?\Z", description="one folder name")
]
Sampling = Literal["spread", "stable"]
BaseUrl = Annotated[
    str,
    Meta(
        pattern=r"^(?i:https?)://[^\s/@?#]+(/[^\s?#]*)?\Z",
        description="an http(s) URL with no user, query or fragment, such as http://localhost:8000/v1",
    ),
]
Variable = Annotated[
    str, Meta(pattern=r"^[A-Z_][A-Z0-9_]*\Z", description="the upper-case name of an environment variable")
]
RoleName = Literal["profile", "paraphrase", "surface_judge"]


class Block(Struct, frozen=True, forbid_unknown_fields=True):
    """A mapping that refuses unknown keys."""


class OraclePack(Block, frozen=True):
    manifest_path: Text
    backend_path: Text | None = None
    endpoint_config_path: Text | None = None
    fixtures_path: Text | None = None
    task_templates_path: Text | None = None
    assertions_path: Text | None = None
    validation_cases_path: Text | None = None


class OracleRuntime(Block, frozen=True):
    clock: Text = "2025-01-01T00:00:00+00:00"
    tool_timeout_s: Seconds = 5.0
    assertion_timeout_s: Seconds = 5.0
    reset_timeout_s: Seconds = 5.0
    import_timeout_s: Seconds = 10.0
    episode_timeout_s: Seconds = 60.0
    worker: Literal["process", "thread"] = "process"
    allowed_roots: list[Text] = []


class Role(Block, frozen=True):
    enabled: bool = False
    model_config: Json | None = None


class Lineage(Block, frozen=True):
    policy: Literal["strict_separation", "smoke_no_publication"] = "strict_separation"
    profile_influenced_surface: bool = False
    judge_advisory: bool | None = None
    roles: dict[RoleName, Role | None] = {}

    def model(self, name: RoleName) -> Json | None:
        """The `model_config` of a role that is on."""
        role = self.roles.get(name)
        return (role.model_config or {}) if role and role.enabled else None


class ReferenceBenchmark(Block, frozen=True):
    name: Text
    samples_path: Text
    content_hash: Sha256


class SurfaceGeneration(Block, frozen=True):
    language: Text | None = None
    model_paraphrase_enabled: bool = False
    paraphrases_per_template: Annotated[int, Meta(ge=0)] = 0
    surface_style_axes: Annotated[list[Text], Meta(min_length=1)] | None = None
    preserve_slot_values: bool = True
    prevent_tool_name_leakage: bool = True


class SurfaceQuality(Block, frozen=True):
    contract_version: Literal["1.1"] = "1.1"
    enabled: bool = False
    drop_authority: bool = False


class TaskGeneration(Block, frozen=True, omit_defaults=True):
    tasks_per_category: Count | None = None
    candidate_tasks_per_category: Count | None = None
    sampling: Sampling = "spread"
    target_published_tasks: Count | None = None
    max_turns: Count | None = None
    max_tool_calls: Count | None = None
    max_intent_share: Share | None = None
    difficulty_mix: dict[Text, Weight] | None = None
    turn_mix: dict[Literal["single_turn", "multi_turn"], Weight] | None = None
    tool_call_count_mix: dict[Literal["1", "2", "3+"], Weight] | None = None
    policy_mix: dict[TurnPolicy, Weight] | None = None

    @property
    def budget(self) -> int:
        """How many tasks each category expands to."""
        return self.candidate_tasks_per_category or self.tasks_per_category or 1

    def mixes(self) -> dict[str, dict[Any, float]]:
        names = ("difficulty_mix", "turn_mix", "tool_call_count_mix", "policy_mix")
        return {name: mix for name in names if (mix := getattr(self, name)) is not None}


class Deduplication(Block, frozen=True):
    contract_version: Literal["1.0"] = "1.0"
    enabled: bool | None = None  # Unset, the block's limits hold without deduplication.
    model_identifier: Text | None = None
    model_revision: Text | None = None
    base_url: BaseUrl | None = None
    api_key_env: Variable | None = None
    n_clusters: Count | None = None
    eps: Annotated[float, Meta(gt=0, lt=1)] | None = None
    remove_duplicates: bool | None = None
    max_exact_surface_reuse: Count | None = None
    max_rows_per_intent: Count | None = None
    max_execution_case_reuse: Count | None = None
    min_exact_surface_ratio: Share | None = None
    representative_source_preference: Annotated[list[Literal["template", "model"]], Meta(min_length=1)] = (
        field(default_factory=lambda: ["template", "model"])
    )
    unmet_target_policy: Literal["abort", "publish_non_gold"] = "abort"

    def limits(self) -> dict[str, float]:
        """Those in force. A block that is switched off has none."""
        caps = ("max_exact_surface_reuse", "max_rows_per_intent", "max_execution_case_reuse")
        limits = {key: getattr(self, key) for key in (*caps, "min_exact_surface_ratio")}
        return {} if self.enabled is False else {key: limit for key, limit in limits.items() if limit}


class Exports(Block, frozen=True):
    bfcl_json: bool = False
    nemo_evaluator_bundle: bool = False
    nemo_evaluator_adapter: bool = False
    bfcl_eval: bool = False
    huggingface: bool = False

    @property
    def enabled(self) -> list[str]:
        """The adapter reads the bundle, and so turns it on."""
        flags = to_builtins(self)
        flags["nemo_evaluator_bundle"] |= self.nemo_evaluator_adapter
        return [name for name, is_on in flags.items() if is_on]


class Settings(Block, frozen=True):
    """The config file. Paths are as written."""

    oracle_pack: OraclePack
    family: Literal["bfcl"] = "bfcl"
    expt_name: FolderName = "benchmark"
    output_dir: Text = "out"
    stage: Text = "all"
    random_seed: int | None = None
    ndd_batch_size: Count = 32
    schema_version: Literal["1.1"] | None = None
    config_status: Literal["template", "resolved"] | None = None
    oracle_runtime: OracleRuntime = field(default_factory=OracleRuntime)
    lineage: Lineage = field(default_factory=Lineage)
    reference_benchmark: ReferenceBenchmark | None = None
    surface_generation: SurfaceGeneration = field(default_factory=SurfaceGeneration)
    surface_quality_validation: SurfaceQuality = field(default_factory=SurfaceQuality)
    task_generation: TaskGeneration = field(default_factory=TaskGeneration)
    semantic_deduplication_config: Deduplication = field(default_factory=Deduplication)
    exports: Exports = field(default_factory=Exports)
    eval_config_path: Text | None = None
    eval: Json | None = None
    input_dir: Text | None = None
    translation_config_path: Text | None = None
    generation_model_config: Any = None
    judge_model_config: Any = None

    @property
    def seed(self) -> int:
        return self.random_seed or 0

    @property
    def is_smoke_run(self) -> bool:
        return self.lineage.policy == "smoke_no_publication"

    @property
    def balances(self) -> bool:
        """Whether `dedup_balancing` runs. Balancing needs no embeddings, so any limit or mix turns it on."""
        block = self.semantic_deduplication_config
        idle = {"tasks_per_category", "candidate_tasks_per_category", "sampling"}
        if block.enabled is False:  # Nemotron takes this key beside a block that is off, and keeps every row.
            idle.add("target_published_tasks")
        return bool(block.enabled or block.limits() or to_builtins(self.task_generation).keys() - idle)
