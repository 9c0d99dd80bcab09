"""Every key of the evaluation config, with its type and default."""

from typing import Annotated, Literal

from msgspec import Meta, field

from rules.canonical import Json
from rules.config.blocks import BaseUrl, Block, Share, Variable
from rules.documents.typed import Count, Seconds, Text

Whole = Annotated[int, Meta(ge=0)]
Alias = Annotated[
    str,
    Meta(
        pattern=r"^[a-z0-9][a-z0-9._-]{0,63}\Z", description="up to 64 lower-case letters, digits and `._-`"
    ),
]
WeightsDigest = Annotated[
    str,
    Meta(
        pattern=r"^(sha256|bfcl-weight-manifest-v1):[0-9a-fA-F]{64}\Z",
        description="`sha256:` or `bfcl-weight-manifest-v1:` and 64 hex digits",
    ),
]
Mode = Literal["trace", "executable", "held_out_eval"]
Column = Literal["task_id", "template_id", "intent", "category", "difficulty", "turn_policy", "tool"]


class Api(Block, frozen=True):
    base_url: BaseUrl
    api_key_env: Variable | None = None


class ModelIdentity(Block, frozen=True):
    source: Text | None = None
    model: Text | None = None
    revision: Text | None = None
    weights_digest: WeightsDigest | None = None


class Inference(Block, frozen=True):
    temperature: Annotated[float, Meta(ge=0)] = 0.0
    top_p: Share | None = None
    max_tokens: Count | None = None
    seed: int | None = None
    tool_choice: Literal["auto", "required", "none"] = "auto"
    provider_extensions: dict[str, Json] = {}


class Model(Block, frozen=True, kw_only=True):
    """A model and the server that runs it."""

    model: Text
    api: Api
    provider: Text | None = None
    provider_api_version: Text | None = None
    model_identity: ModelIdentity = field(default_factory=ModelIdentity)
    inference: Inference = field(default_factory=Inference)

    @property
    def pin(self) -> str | None:
        """What names its weights for good."""
        pin = self.model_identity.weights_digest or self.model_identity.revision
        return pin and pin.lower()

    @property
    def canonical_id(self) -> str:
        source = self.model_identity.source or self.provider or "unspecified"
        return f"{source}:{self.model_identity.model or self.model}@{self.pin or 'provider_managed'}"

    @property
    def extensions_key(self) -> str:
        return ".".join(filter(None, (self.provider, self.provider_api_version))) or "default"


class Candidate(Model, frozen=True, kw_only=True):
    alias: Alias = ""  # Loading makes one from the model's name.


class Eval(Block, frozen=True):
    mode: Annotated[list[Mode], Meta(min_length=1)] | Mode = "executable"
    trials: Annotated[int, Meta(ge=1, le=100)] = 1
    limit: Count | None = None
    where: dict[Column, Annotated[list[Text], Meta(min_length=1)] | Text] = {}

    @property
    def modes(self) -> list[Mode]:
        return self.mode if isinstance(self.mode, list) else [self.mode]

    @property
    def is_executable(self) -> bool:
        return self.modes != ["trace"]

    @property
    def scope(self) -> str:
        return "trace_and_executable" if self.is_executable else "trace"

    @property
    def is_held_out(self) -> bool:
        return "held_out_eval" in self.modes

    @property
    def is_partial(self) -> bool:
        return bool(self.limit or self.where)


class Scoring(Block, frozen=True):
    protocol: Literal["fair", "strict"] | None = None
    extra_calls: Whole = 5
    contract: Text | None = None
    argument_matching: Literal["schema_then_canonical", "canonical_only"] = "schema_then_canonical"
    insert_declared_defaults: bool = True
    respect_call_order: bool = True
    respect_call_group: bool | None = None
    allow_llm_repair: bool = False
    task_success: Literal["all_applicable_gates", "assertions_only"] = "all_applicable_gates"
    intermediate_text_matching: Literal["structural", "verbatim"] = "structural"
    judge: Model | None = None

    @property
    def is_fair(self) -> bool:
        return self.protocol != "strict" and not self.respect_call_group

    @property
    def protocol_name(self) -> Literal["fair", "strict"]:
        return "fair" if self.is_fair else "strict"


class Limits(Block, frozen=True):
    max_turns: Count | None = None
    tool_timeout_s: Seconds = 10.0
    candidate_timeout_s: Seconds = 600.0
    episode_timeout_s: Seconds = 3600.0
    max_parallel_tasks: Annotated[int, Meta(ge=1, le=1024)] = 8
    max_retries: Annotated[int, Meta(ge=0, le=100)] = 4


class SourceOracle(Block, frozen=True):
    pack_manifest: Text
    kind: Literal["python", "endpoint"] | None = None
    resource: Text | None = None


class HeldOutEval(Block, frozen=True):
    """All but `max_tasks_per_template` only restate the pack's policy, and must agree with it."""

    max_tasks_per_template: Count = 25
    contract_version: Literal["1.0"] = "1.0"
    policy_hash: Text | None = None
    fixture_refs: list[Text] | None = None
    template_ids: list[Text] | None = None
    seed: int | None = None
    pack_version: Text | None = None


class Contamination(Block, frozen=True):
    enforce: bool = True
    on_violation: Literal["fail_run", "exclude_row"] = "fail_run"
    comparison_set: Literal["common_intersection", "per_candidate"] = "common_intersection"


class Publication(Block, frozen=True):
    requested: bool = False
    require_same_task_ids: bool = True


class Outputs(Block, frozen=True):
    """The flags that are left out are on, except in held-out mode."""

    output_dir: Text
    write_task_results: bool | None = None
    write_eval_manifest: bool = True
    cache_candidate_responses: bool | None = None
    cache_tool_results: bool | None = None


class Settings(Block, frozen=True):
    """The config file. Paths are as written."""

    source_run_manifest: Text
    candidates: Annotated[list[Candidate], Meta(min_length=1)]
    outputs: Outputs
    schema_version: Literal["1.2", "1.1"] = "1.2"
    config_status: Literal["resolved", "template"] = "resolved"
    source_oracle: SourceOracle | None = None
    translation_manifest: Text | None = None
    eval: Eval = field(default_factory=Eval)
    held_out_eval: HeldOutEval | None = None
    scoring: Scoring = field(default_factory=Scoring)
    limits: Limits = field(default_factory=Limits)
    contamination: Contamination = field(default_factory=Contamination)
    publication: Publication = field(default_factory=Publication)


class Envelope(Block, frozen=True):
    """A file that points to a config and says how to run it. It is never hashed."""

    eval_config_path: Text
    schema_version: Literal["1.0"] = "1.0"
    family: Literal["bfcl"] = "bfcl"
    stage: Literal["eval"] = "eval"
    execution_backend: Literal["direct", "nemo_launcher"] = "direct"
    launcher: Json | None = None
    output_format: Literal["human", "json"] = "human"
    probe_oracle: bool = True
    dry_run: bool = False
