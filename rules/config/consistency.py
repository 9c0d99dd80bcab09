"""Rules that hold between config keys. Each yields the key at fault, the cause and the mend."""

import math
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec

from rules.config.blocks import BaseUrl, Settings, Variable
from rules.documents.typed import Count, Seconds

Fault = tuple[str, str, str]

BUILT_IN_STYLES = 20
_SECRET_VALUE = re.compile(  # A key, or a URL with one before its host or in its query.
    r"(sk-|hf_|nvapi-|ghp_|Bearer )[\w.-]+\Z|\w+://[^/]*@|[^\s?]+\?\S*(?i:key|token|secret)="
)
_SECRET_NAMES = {"api_key", "apikey", "authorization", "bearer_token", "password", "secret", "token"}
_SECRET_ENDINGS = ("_api_key", "_password", "_secret", "_access_token", "_auth_token")

# The optional keys of a role's open `model_config` that we read: the type of each, and that in words.
_MODEL_KEYS: dict[str, tuple[Any, str]] = {
    "base_url": (BaseUrl, "an http(s) URL with no user, query or fragment"),
    "api_key_env": (Variable, "the upper-case name of an environment variable"),
    **dict.fromkeys(("source", "revision", "weights_digest"), (str, "text, in quotes")),
    "inference_parameters.timeout": (Seconds, "a number of seconds above 0"),
    "inference_parameters.max_parallel_requests": (Count, "a whole number, at least 1"),
    "inference_parameters.extra_body": (dict, "a mapping"),
}


def faults(settings: Settings) -> Iterator[Fault]:
    for check in (_general, _roles, _paraphrasing, _judging, _budgets, _deduplication):
        yield from check(settings)


def entries(value: Any, path: str = "") -> Iterator[tuple[str, str, Any]]:
    """Every value at any depth, with its dotted path and its own key."""
    if not isinstance(value, list | dict):
        return
    for key, child in enumerate(value) if isinstance(value, list) else value.items():
        child_path = f"{path}.{key}" if path else str(key)
        yield child_path, str(key), child
        yield from entries(child, child_path)


def looks_secret(key: str) -> bool:
    name = key.lower().replace("-", "_")
    return name in _SECRET_NAMES or f"_{name}".endswith(_SECRET_ENDINGS)


def holds_secret(key: str, value: object) -> bool:
    """Stricter, for a config whose keys are all ours."""
    is_key = isinstance(value, str) and _SECRET_VALUE.match(value) is not None
    return is_key or looks_secret(key) or key.endswith("_token")


def _general(settings: Settings) -> Iterator[Fault]:
    if not _is_instant(settings.oracle_runtime.clock):
        yield "oracle_runtime.clock", "is not a time with an offset", "Write, say, 2027-03-01T09:00:00+01:00."
    pack = settings.oracle_pack
    if pack and pack.backend_path and pack.endpoint_config_path:
        yield "oracle_pack.endpoint_config_path", "is set beside backend_path", "A pack has one oracle."
    if settings.eval is not None and settings.eval_config_path:
        yield "eval", "is set beside eval_config_path", "Keep one of them."
    for key in ("input_dir", "translation_config_path", "generation_model_config", "judge_model_config"):
        if getattr(settings, key):
            yield key, "plays no part in generation", "Remove it. Models are set under lineage.roles."


def _is_instant(text: str) -> bool:
    try:
        return datetime.fromisoformat(text).tzinfo is not None
    except ValueError:
        return False


def _roles(settings: Settings) -> Iterator[Fault]:
    lineage = settings.lineage
    taken: dict[str, str] = {}
    for name, role in lineage.roles.items():
        path = f"lineage.roles.{name}.model_config"
        for secret, key, _ in entries(role and role.model_config, path):
            if looks_secret(key):
                yield secret, "would put a secret in a file", "Name its environment variable in api_key_env."
        if (model := lineage.model(name)) is None:
            continue
        for key in ("alias", "provider", "model", "canonical_id"):
            if not (isinstance(model.get(key), str) and model[key].strip()):
                yield f"{path}.{key}", "is missing", "A role that is on needs it, as text."
        if not isinstance(model.get("inference_parameters", {}), dict):
            yield f"{path}.inference_parameters", "is not a mapping", "Write, say, {temperature: 0}."
        yield from _mistyped(model, path)
        identity = str(model.get("canonical_id") or name).strip().lower()
        if taken.setdefault(identity, name) != name and lineage.policy == "strict_separation":
            cause = f"is also that of {taken[identity]}"
            yield f"{path}.canonical_id", cause, "Give each role its own model."
    if lineage.model("profile") is not None and settings.reference_benchmark is None:
        yield "lineage.roles.profile", "has nothing to read", "Add a reference_benchmark block."


def _mistyped(model: dict[str, Any], path: str) -> Iterator[Fault]:
    """No value is quoted, since a wrong URL or variable may hold a key."""
    for at, _, value in entries(model):
        if at in _MODEL_KEYS and value is not None:
            kind, words = _MODEL_KEYS[at]
            try:
                msgspec.convert(value, kind)
            except msgspec.ValidationError:
                yield f"{path}.{at}", "cannot be used as it is", f"Make it {words}."


def _paraphrasing(settings: Settings) -> Iterator[Fault]:
    lineage, surface = settings.lineage, settings.surface_generation
    is_on = lineage.model("paraphrase") is not None
    if surface.model_paraphrase_enabled != is_on:
        key = "surface_generation.model_paraphrase_enabled"
        yield key, "differs from lineage.roles.paraphrase.enabled", "Turn both on, or both off."
    axes = [axis.strip() for axis in surface.surface_style_axes or () if axis]
    if len(set(axes)) < len(axes):
        yield "surface_generation.surface_style_axes", "repeats a style", "Name each once."
    key, most = "surface_generation.paraphrases_per_template", len(axes) or BUILT_IN_STYLES
    if surface.model_paraphrase_enabled and not 1 <= surface.paraphrases_per_template <= most:
        yield key, "is out of range", f"Make it 1 to {most}, the number of styles."
    if surface.paraphrases_per_template and not (surface.model_paraphrase_enabled or is_on):
        yield key, "is set while paraphrasing is off", "Make it 0, or turn paraphrasing on."
    if lineage.profile_influenced_surface and not (is_on and lineage.model("profile") is not None):
        yield "lineage.profile_influenced_surface", "needs the profile and paraphrase roles", "Turn both on."


def _judging(settings: Settings) -> Iterator[Fault]:
    quality, advisory = settings.surface_quality_validation, settings.lineage.judge_advisory
    is_on = settings.lineage.model("surface_judge") is not None
    if not is_on and advisory is not None:
        yield "lineage.judge_advisory", "is set while the judge is off", "Remove it."
    if not is_on and quality.drop_authority:
        yield "surface_quality_validation.drop_authority", "needs the surface_judge role", "Turn the role on."
    if is_on and advisory == quality.drop_authority:
        yield "lineage.judge_advisory", "contradicts drop_authority", "A judge either advises or drops rows."
    if not quality.enabled and (is_on or settings.semantic_deduplication_config.enabled):
        yield "surface_quality_validation.enabled", "is off", "The judge and deduplication need it on."


def _budgets(settings: Settings) -> Iterator[Fault]:
    tasks = settings.task_generation
    if tasks.budget < (tasks.tasks_per_category or 1):
        yield "task_generation.candidate_tasks_per_category", "is below tasks_per_category", "Raise it."
    for name, mix in tasks.mixes().items():
        if None not in mix.values() and abs((total := math.fsum(mix.values())) - 1) > 1e-9:
            yield f"task_generation.{name}", f"sums to {total:g}", "Make the weights sum to 1."


def _deduplication(settings: Settings) -> Iterator[Fault]:
    block, path = settings.semantic_deduplication_config, "semantic_deduplication_config"
    for key in ("model_identifier", "eps", "remove_duplicates"):
        if block.enabled and getattr(block, key) is None:
            yield f"{path}.{key}", "is missing", "Deduplication needs it."
    if block.enabled and block.base_url and not block.model_revision:
        mend = "Name the weights that the server runs, so that embeddings of other weights are never reused."
        yield f"{path}.model_revision", "is missing", mend
    if block.api_key_env and not block.base_url:
        yield f"{path}.api_key_env", "is set without base_url", "Name the embeddings server, or remove it."
    if len(set(block.representative_source_preference)) < len(block.representative_source_preference):
        yield f"{path}.representative_source_preference", "repeats a source", "Name each once."
