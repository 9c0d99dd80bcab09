"""`run_manifest.json`, less the stamp that tells one run from another."""

from collections.abc import Iterable
from typing import get_args

import msgspec

from rules.canonical import Json, content_hash
from rules.config.blocks import Settings
from rules.config.loading import Recipe
from rules.generate.prepare import Compiled, Prepared
from rules.pack.formats import TurnPolicy
from rules.pack.snapshot import FINGERPRINT_CONTRACT, fingerprint, fingerprinted
from rules.publish.names import PUBLISHED, RAW, artifact_key
from rules.publish.screening import Tally
from store.objects import File, Objects, Tree

_SEED_DERIVATION = (
    "uint64_be(sha256(canonical_json(global_seed,pack_id,pack_version,template_id,"
    "sorted_fixture_refs,slot_bindings,variant_index))[0:8])"
)
_ROLE_OFF = {
    "enabled": False,
    **dict.fromkeys(("alias", "provider", "model_identity", "canonical_id", "config_hash")),
}


def describe_inputs(recipe: Recipe, prepared: Prepared, pack: Tree) -> Json:
    settings = recipe.settings
    assert prepared.voice
    return {
        "schema_version": "1.1",
        "oracle_clock": settings.oracle_runtime.clock,
        "lineage_policy": settings.lineage.policy,
        "judge_advisory": settings.lineage.judge_advisory,
        "generation_mode": _generation_mode(settings),
        "generation_config_hash": recipe.written_hash,
        "resolved_config_hash": recipe.resolved_hash,
        "pack": {
            "pack_id": prepared.pack_id,
            "version": prepared.pack_version,
            "fingerprint_contract": FINGERPRINT_CONTRACT,
            "content_hash": f"sha256:{fingerprint(pack)}",
            "files": {name: f"sha256:{sha256}" for name, sha256 in fingerprinted(pack).items()},
        },
        "oracle": {"kind": prepared.stats["oracle_kind"], "endpoint_metadata": prepared.endpoint_metadata},
        "reference_benchmark": msgspec.to_builtins(settings.reference_benchmark),
        "prompt_bundle_hash": content_hash(prepared.voice.system_prompt),
        "seeds": {"global": settings.seed, "derivation": _SEED_DERIVATION},
        "bias_targets": msgspec.to_builtins(settings.task_generation),
    }


def describe_outputs(files: dict[str, File], tally: Tally, ineligibility: list[str]) -> Json:
    """With every optional stage off. One that ran puts its own sections over these."""
    raw, published = files[RAW], files[PUBLISHED]
    counts = {name: count for name, count in tally.counts.items() if name != "reserved_ids_in_results"}
    counts |= {f"paraphrase_{name}": 0 for name in ("requested", "accepted", "rejected")}
    candidates = {f"{name}_candidates": 0 for name in ("requested", "accepted", "rejected")}
    return {
        "tier": "gold",
        "gold_eligible": not ineligibility,
        "gold_ineligibility_reasons": ineligibility,
        "profile_influenced_surface": False,
        "models": dict.fromkeys(("profile", "paraphrase", "surface_judge"), _ROLE_OFF),
        "surface_quality_validation": {
            "contract_version": "1.1",
            "enabled": False,
            "drop_authority": False,
            "report": None,
        },
        "semantic_deduplication": {
            "contract_version": "1.0",
            "enabled": False,
            **dict.fromkeys(("model_identifier", "report", "settings_hash", "embedding_signature")),
        },
        "publication": {
            "schema_version": "1.0",
            "verified": True,
            "restated_fields": [],
            "raw": _table(RAW, raw) | {"contains": "schema_valid_and_replay_valid_rows"},
            "published": _table(PUBLISHED, published)
            | {
                "surface_gate": "deterministic_guards",
                "ordering": "raw_order",
                "dedup_balancing_applied": False,
                "held_out_evaluated": False,
            },
        },
        "exports": {
            "schema_version": "1.0",
            "evaluated": False,
            "benchmark_rows": 0,
            **dict.fromkeys(("status", "benchmark_content_hash", "validation_report")),
        },
        "stage_counts": counts | {"published": published.rows},
        "surface_guard_rejections": {"by_template": tally.violations},
        "paraphrase_rejections": candidates | {"by_reason": {}, "by_template": {}},
        "trace_drop_rejections": {"count": counts["trace_dropped"], "by_reason": tally.trace_drops},
        "artifacts": {
            key: {"content_hash": file.content_hash}
            for name, file in files.items()
            if (key := artifact_key(name))
        },
    }


def bias_applicability(templates: list[Compiled], holds_out: bool, objects: Objects) -> Json:
    traits = [objects.get(template.traits) for template in templates]
    batches = (batch for template in templates for batch in objects.get(template.plan).batches)
    policies = {each.turn_policy for each in traits}
    if any(len(batch.calls) > 1 for batch in batches):
        policies.add("multi_tool")
    has_distractor = any(set(each.tools_present) - set(each.required_tools) for each in traits)
    entries = [
        ("B7", holds_out, "nothing is held out"),
        ("B3.distractor_present", has_distractor, "no template exposes a tool that it does not require"),
        *(
            (f"B3.{policy}", policy in policies, "no template has this turn policy")
            for policy in get_args(TurnPolicy)
        ),
    ]
    return {
        key: {"status": "applicable"} if applies else {"status": "na", "reason": why}
        for key, applies, why in entries
    }


def merged(sections: Iterable[Json]) -> Json:
    """Later sections win, key by key at any depth."""
    whole: Json = {}
    for section in sections:
        for key, value in section.items():
            both_nest = isinstance(value, dict) and isinstance(whole.get(key), dict)
            whole[key] = merged([whole[key], value]) if both_nest else value
    return whole


def _generation_mode(settings: Settings) -> str:
    if settings.is_smoke_run:
        return "smoke_no_publication"
    if settings.surface_generation.model_paraphrase_enabled:
        return "template_plus_paraphrase"
    return "template_only"


def _table(name: str, file: File) -> Json:
    return {"file": name, "rows": file.rows, "content_hash": file.content_hash}
