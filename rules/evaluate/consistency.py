"""Rules that hold between the keys of an evaluation config, and what a publishable score needs."""

import re
from collections.abc import Iterator
from operator import attrgetter

from rules.canonical import canonical
from rules.evaluate.settings import Model, Settings

Fault = tuple[str, ...]  # The key at fault, the cause, the mend and perhaps a code.

_REQUEST_FIELDS = {"model", "messages", "tools", "tool_choice", "temperature", "top_p", "max_tokens", "seed"}
_REQUEST_FIELDS |= {"stream", "n"}  # A reply is read whole, and has one choice.
_PUBLISHABLE = {
    "scoring.extra_calls": 5,
    "scoring.argument_matching": "schema_then_canonical",
    "scoring.respect_call_order": True,
    "scoring.task_success": "all_applicable_gates",
    "scoring.intermediate_text_matching": "structural",
    "contamination.enforce": True,
    "contamination.on_violation": "fail_run",
    "contamination.comparison_set": "common_intersection",
    "outputs.write_eval_manifest": True,
    "eval.limit": None,
    "eval.where": {},
}
_EVIDENCE = ("outputs.write_task_results", "outputs.cache_candidate_responses", "outputs.cache_tool_results")


def faults(settings: Settings) -> Iterator[Fault]:
    for check in (_general, _scoring, _candidates, _held_out):
        yield from check(settings)
    if settings.publication.requested:
        for key, needed in deviations(settings).items():
            mend = f"{needed}, or set publication.requested to false."
            yield key, "rules out publication", mend, "eval_publication_policy_violation"


def deviations(settings: Settings) -> dict[str, str]:
    """Each key that keeps a score from being published, and what it would take."""
    needed = _PUBLISHABLE | dict.fromkeys(_EVIDENCE, not settings.eval.is_held_out)
    found = {
        key: f"Make it {canonical(value)}"
        for key, value in needed.items()
        if attrgetter(key)(settings) != value
    }
    if not settings.scoring.is_fair and settings.scoring.respect_call_group is False:
        found["scoring.respect_call_group"] = "Make it true"
    models = [(f"candidates.{number}", each) for number, each in enumerate(settings.candidates)]
    for path, model in (*models, ("scoring.judge", settings.scoring.judge)):
        if model and not model.pin:
            found[f"{path}.model_identity"] = "Pin the weights with a revision or a weights_digest"
    return found


def _general(settings: Settings) -> Iterator[Fault]:
    limits, oracle = settings.limits, settings.source_oracle
    if settings.config_status == "template":
        yield "config_status", "says that this is a template", "Fill it in, then make this `resolved`."
    if len(set(settings.eval.modes)) < len(settings.eval.modes):
        yield "eval.mode", "repeats a mode", "Name each once."
    if limits.episode_timeout_s < max(limits.tool_timeout_s, limits.candidate_timeout_s):
        yield "limits.episode_timeout_s", "is below the limit of one call", "Raise it, or lower the others."
    if not settings.publication.require_same_task_ids:
        yield "publication.require_same_task_ids", "cannot be false", "Remove it."
    if (
        oracle
        and oracle.resource
        and oracle.kind
        and oracle.resource.endswith(".py") != (oracle.kind == "python")
    ):
        yield (
            "source_oracle.resource",
            f"is no {oracle.kind} oracle",
            "Name the pack's backend or endpoint config.",
        )


def _scoring(settings: Settings) -> Iterator[Fault]:
    scoring = settings.scoring
    if scoring.protocol == "fair" and scoring.respect_call_group:
        yield "scoring.respect_call_group", "selects the strict protocol", "Remove it, or scoring.protocol."
    if scoring.allow_llm_repair:
        yield "scoring.allow_llm_repair", "cannot be true", "A repaired call would not be the candidate's."
    if scoring.task_success == "assertions_only" and not settings.eval.is_executable:
        yield (
            "scoring.task_success",
            "needs assertions, which trace mode does not run",
            "Use executable mode.",
        )
    if scoring.judge:
        yield from _model(scoring.judge, "scoring.judge")


def _candidates(settings: Settings) -> Iterator[Fault]:
    aliases: dict[str, int] = {}
    identities: dict[str, int] = {}
    for number, candidate in enumerate(settings.candidates):
        path = f"candidates.{number}"
        yield from _model(candidate, path)
        if identities.setdefault(candidate.canonical_id.lower(), number) != number:
            yield (
                path,
                f"repeats the model {candidate.canonical_id}",
                "Give each its own identity or provider.",
            )
        elif aliases.setdefault(candidate.alias, number) != number:
            yield f"{path}.alias", f"repeats `{candidate.alias}`", "Give each candidate its own alias."
        digest = candidate.model_identity.weights_digest or "sha256:"
        if settings.schema_version == "1.1" and not (candidate.pin and digest.startswith("sha256:")):
            yield (
                f"{path}.model_identity",
                "needs a revision or `sha256:` digest",
                'Or use schema_version "1.2".',
            )


def _model(model: Model, path: str) -> Iterator[Fault]:
    identity, inference = model.model_identity, model.inference
    if identity.revision and not re.fullmatch(r"[0-9a-fA-F]{40,64}", identity.revision):
        mend = "A branch or tag can move: give the commit's 40 to 64 hex digits."
        yield f"{path}.model_identity.revision", "is no commit hash", mend, "candidate_revision_mutable"
    names_others = identity.model not in (None, model.model) or identity.source not in (None, model.provider)
    if names_others and not model.pin:
        mend = "Pin them with a revision or a weights_digest, or repeat the provider and model."
        yield f"{path}.model_identity", "names weights that nothing pins", mend
    for key, fields in inference.provider_extensions.items():
        where = f"{path}.inference.provider_extensions"
        if key != model.extensions_key:
            yield where, f"has fields for `{key}`, another route", f"Put them under `{model.extensions_key}`."
        if clash := sorted(fields.keys() & _REQUEST_FIELDS):
            yield where, f"would override {', '.join(clash)}", "Extensions can only add fields."


def _held_out(settings: Settings) -> Iterator[Fault]:
    if not settings.eval.is_held_out:
        if settings.held_out_eval:
            yield "held_out_eval", "has no effect", "Add held_out_eval to eval.mode, or remove this."
        return
    for key in (*_EVIDENCE, "translation_manifest"):
        if attrgetter(key)(settings):
            yield key, "does not go with held-out mode", "Remove it: private tasks leave only aggregates."
    if settings.contamination.comparison_set != "common_intersection":
        yield "contamination.comparison_set", "does not go with held-out mode", "Make it common_intersection."
