"""Each file of a publication exists when its condition holds, and not otherwise."""

import json
from itertools import pairwise

from rules.canonical import content_hash, value_hash
from store.disk import files_below

PREPARED = {
    *("pack_manifest.json", "pack_paths.json", "oracle_validation_report.json", "fixtures_normalized.json"),
    *("tools_normalized.json", "tools_normalized_internal.json"),
    *("task_templates_normalized.yaml", "validation_cases_normalized.yaml"),
}
STAGES = {
    "reference_profile": {"reference_samples.parquet", "reference_profile.json"},
    "expand": {"task_instances.parquet"},
    "state_machine": {"conversation_plans.parquet"},
    "render": {"rendered_conversations.parquet", "paraphrase_rejections.json"},
    "expected_trace": {"expected_traces.parquet"},
    "schema_validation": {"schema_validated_traces.parquet"},
    "executable_replay": {"replay_validated_tasks.parquet"},
    "final_output": {"benchmark_raw.parquet", "benchmark.parquet"},
}


def files(project):
    return set(files_below(project.out, skip={"checkpoints", ".bfcl.lock"}))


def cached(*names):
    return {f"stage_cache/{name}" for name in names}


def test_a_plain_build_writes_exactly_these(built_starter):
    published = STAGES["final_output"]
    stages = set().union(*STAGES.values()) - published
    assert files(built_starter) == {"run_manifest.json", *published, *cached(*PREPARED, *stages)}


def test_a_policy_and_the_optional_stages_add_exactly_these(starter):
    plain = files(starter)
    (starter.pack / "held_out.yaml").write_text("version: 1\nfixtures: {books: [BK-101]}")
    starter.append("manifest.yaml", "held_out: held_out.yaml")
    starter.build(overrides={"surface_quality_validation.enabled": True, "task_generation.max_turns": 9})
    assert files(starter) - plain == cached(
        *("held_out_normalized.json", "held_out_bindings.json", "held_out_scan.json"),
        *("surface_validated_tasks.parquet", "surface_quality_rejections.json"),
        *("balanced_tasks.parquet", "dedup_balancing_report.json"),
    )


def test_checkpoints_form_a_chain_and_hash_what_each_stage_produced(built_starter):
    root = built_starter.out / "stage_cache/checkpoints"
    assert {path.name for path in root.iterdir()} == STAGES.keys()
    chain = [json.loads((root / stage / "manifest.json").read_bytes()) for stage in STAGES]
    assert chain[0]["parent"] is None
    for parent, child in pairwise(chain):
        assert child["parent"] == {key: parent[key] for key in ("stage", "checkpoint_id")}
    for (stage, names), manifest in zip(STAGES.items(), chain, strict=True):
        identifier = manifest.pop("checkpoint_id")
        assert (identifier, manifest["task_set_hash"]) == (
            value_hash(manifest),
            value_hash(manifest["task_ids"]),
        )
        hashes = {name: content_hash((root / stage / "artifacts" / name).read_bytes()) for name in names}
        assert {name: each["content_hash"] for name, each in manifest["produced_artifacts"].items()} == hashes
