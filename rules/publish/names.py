"""The names of the stages, and of a publication's files relative to the experiment directory."""

MANIFEST = "run_manifest.json"
RAW = "benchmark_raw.parquet"
PUBLISHED = "benchmark.parquet"
FAILED_BUILD = "failed_build"

# After `prepare`, in order.
STAGES = (
    "reference_profile",
    "expand",
    "state_machine",
    "render",
    "expected_trace",
    "schema_validation",
    "executable_replay",
    "surface_quality",
    "dedup_balancing",
    "final_output",
)


def stage_file(name: str) -> str:
    return f"stage_cache/{name}"


def is_model_cache(name: str) -> bool:
    """These only grow, and outlive runs."""
    return name.endswith("_io_cache.jsonl")


def is_built(name: str) -> bool:
    """Whether a name is a build's to write or remove. Anything else in the directory is the user's."""
    is_ours = name in (MANIFEST, RAW, PUBLISHED) or name.startswith(
        ("stage_cache/", "exports/", f"{FAILED_BUILD}/")
    )
    return is_ours and not is_model_cache(name)


# By their keys under `artifacts` in the manifest. Any other stage file's key is its name, less the extension.
_ARTIFACTS = {
    "benchmark_raw_parquet": RAW,
    "benchmark_parquet": PUBLISHED,
    "export_validation_report": "exports/export_validation_report.json",
    "tools_model_facing": stage_file("tools_normalized.json"),
    "tools_internal": stage_file("tools_normalized_internal.json"),
}
_KEYS = {name: key for key, name in _ARTIFACTS.items()}
_UNHASHED = {stage_file(name) for name in ("pack_paths.json", "validation_cases_normalized.yaml")}


def artifact_key(name: str) -> str | None:
    folder, _, base = name.rpartition("/")
    is_hashed_stage_file = folder == "stage_cache" and name not in _UNHASHED
    return _KEYS.get(name) or (base.rpartition(".")[0] if is_hashed_stage_file else None)
