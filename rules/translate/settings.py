"""Every key of the translation config, with its type and default. Other keys are let be."""

import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from rules.canonical import Json
from rules.config.blocks import BaseUrl, FolderName, Sha256, Share, Variable
from rules.documents.typed import Count, Seconds, Text

Language = Annotated[
    str,
    Meta(
        pattern=r"^([A-Za-z]{2,3}([-_][A-Za-z0-9]{1,8}){0,6}|hinglish)\Z",
        description="a language tag, such as de, pt-BR or zh-Hans",
    ),
]
Location = Annotated[str, Meta(pattern=r"^(?!\s*\Z)[^\x00]+\Z", description="a path")]
Revision = Annotated[
    str, Meta(pattern=r"^[0-9a-fA-F]{40,64}\Z", description="a commit's 40 to 64 hex digits")
]
Script = Literal["arabic", "cyrillic", "devanagari", "greek", "han", "hangul", "hebrew", "japanese", "thai"]


class Inference(Struct, frozen=True):
    temperature: Annotated[float, Meta(ge=0)] = 0.0
    top_p: Share | None = None
    max_tokens: Count | None = None
    seed: int | None = None
    extra_body: Json = {}
    max_parallel_requests: Annotated[int, Meta(ge=1, le=1024)] = 8
    timeout: Seconds = 600.0
    max_retries: Annotated[int, Meta(ge=0)] = 5

    @property
    def fields(self) -> Json:
        """Those that go into a request."""
        sampling = {name: getattr(self, name) for name in ("temperature", "top_p", "max_tokens", "seed")}
        return sampling | self.extra_body


class Model(Struct, frozen=True):
    base_url: BaseUrl
    model: Text | None = None
    model_name: Text | None = None
    provider: Text | None = None
    source: Text | None = None
    revision: Revision | None = None
    weights_digest: Sha256 | None = None
    canonical_id: Text | None = None
    alias: Text | None = None
    api_key_env: Variable | None = None
    inference_parameters: Inference = field(default_factory=Inference)

    @property
    def identity(self) -> Json:
        """Who it is. Where its server runs is no part of that."""
        name = self.model or self.model_name
        return {
            "provider": self.provider,
            "model": name,
            "canonical_id": self.canonical_id or self.alias or name,
            "source": self.source,
            "revision": self.revision and self.revision.lower(),
            "weights_digest": self.weights_digest and self.weights_digest.lower(),
        }


class ModelConfig(Struct, frozen=True):
    params: Model
    backend_type: Literal["llm"] = "llm"


class Metric(Struct, frozen=True):
    type: Literal["sacrebleu", "chrf", "ter"]
    threshold: Annotated[float, Meta(ge=0)]

    def passes(self, score: float) -> bool:
        return score <= self.threshold if self.type == "ter" else score >= self.threshold


class Fixes(Struct, frozen=True):
    normalize_unicode: bool = True


class Validation(Struct, frozen=True):
    minimum_changed_fraction: Share = 0.01
    required_script: Script | None = None  # Loading infers it, unless it is stated as null.
    preserve_numbers: bool = True
    max_attempts: Annotated[int, Meta(ge=1, le=20)] = 3
    accept_low_quality: bool = False


class Guards(Struct, frozen=True):
    forbidden_patterns: list[Text] = []
    english_patterns: list[Text] = []  # Another name for the same.

    @property
    def patterns(self) -> list[str]:
        return [*self.forbidden_patterns, *self.english_patterns]


class Localization(Struct, frozen=True):
    deterministic_fixes: Fixes = field(default_factory=Fixes)
    validation: Validation = field(default_factory=Validation)
    response_guards: Guards = field(default_factory=Guards)


class Settings(Struct, frozen=True):
    source_run_manifest: Location
    target_language: Language
    translation_model_config: ModelConfig
    source_language: Language | None = None  # The benchmark's own, if not stated.
    output_dir: Location = "out"
    expt_name: FolderName | None = None  # The source's, followed by the target language.
    translate_tool_descriptions: bool = False
    localization: Localization = field(default_factory=Localization)
    backtranslation_quality_metrics: Annotated[list[Metric], Meta(min_length=1)] = field(
        default_factory=lambda: [Metric("chrf", 30.0)]
    )
    family: Literal["bfcl"] = "bfcl"
    stage: Literal["translate"] = "translate"
    config_status: Literal["resolved"] = "resolved"
    # Known only to be refused.
    remove_low_quality: bool = False
    dataset_path: Any = None
    skip_until: Any = None

    @property
    def model(self) -> Model:
        return self.translation_model_config.params


def primary(language: str) -> str:
    return re.split("[-_]", language.lower())[0]


def is_unspaced(language: str) -> bool:
    """Whether it puts no space between words."""
    return primary(language) in ("zh", "ja", "th", "lo", "km", "my", "yue")


def as_tag(language: str) -> str:
    """`PT_BR` is pt-BR."""
    return "-".join([primary(language), *re.split("[-_]", language)[1:]])
