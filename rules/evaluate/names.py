"""The files of an evaluation directory."""

SOURCE_REPORT = "source_verification_report.json"
SOURCE_FAILURE = "source_verification_failure.json"
CONTAMINATION_REPORT = "contamination_report.json"
CONTAMINATION_FAILURE = "contamination_failure.json"
RESOLVED_CONFIG = "resolved_eval_config.json"
REPORT = "eval_report.json"
RESULTS = "eval_task_results.parquet"
TRANSCRIPTS = "eval_transcripts.jsonl"
EVAL_MANIFEST = "eval_manifest.json"

# These only grow, and outlive runs.
CANDIDATE_CACHE = "candidate_io_cache.jsonl"
JUDGE_CACHE = "judge_io_cache.jsonl"
TOOL_CACHE = "tool_trace_cache.jsonl"
CACHES = (CANDIDATE_CACHE, JUDGE_CACHE, TOOL_CACHE)

# Each run replaces or removes these. Anything else in the directory is the user's.
REWRITTEN = (
    *(SOURCE_REPORT, SOURCE_FAILURE, CONTAMINATION_REPORT, CONTAMINATION_FAILURE),
    *(RESOLVED_CONFIG, REPORT, RESULTS, TRANSCRIPTS, EVAL_MANIFEST),
)
