import sys

import pytest

from tests.support.translators import PARAMS


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("target_language", "en_GB", "is the source's language"),
        ("target_language", "../de", "cannot be `../de`"),
        ("source_language", "fr", "rows are in en"),
        ("source_run_manifest", "pack", "is no published benchmark"),
        ("source_run_manifest", "~nobody-at-all/out", "is no usable path"),
        ("output_dir", "a\0b", "a path"),
        ("remove_low_quality", True, "cannot be set"),
        ("skip_until", "quality", "cannot be set"),
        ("config_status", "template", "cannot be `template`"),
        ("translate_tool_description", True, "Did you mean `translate_tool_descriptions`"),
        ("backtranslation_quality_metrics", [], "not empty"),
        ("backtranslation_quality_metrics", [{"type": "ter", "threshold": 1}] * 2, "repeats a type"),
        ("localization.response_guards.forbidden_patterns", ["("], "no regular expression"),
        (f"{PARAMS}.revision", None, "does not pin"),
        (f"{PARAMS}.revision", "main", "40 to 64 hex digits"),
        (f"{PARAMS}.model", "REPLACE_ME_MODEL", "placeholder"),
    ],
)
def test_a_mistake_is_named_before_any_request(job, server, key, value, cause):
    error = job.refusal(server, {key: value})
    assert cause in str(error) and error.status == 2
    assert not server.requests and not job.out.exists()


@pytest.mark.parametrize("key", ["api_key", "api_key_env"])
def test_a_key_in_the_config_is_refused_and_not_repeated(job, server, key):
    error = str(job.refusal(server, {f"{PARAMS}.{key}": "sk-not-a-real-key"}))
    assert "looks like a secret" in error and "sk-not" not in error


def test_a_config_in_the_full_form_loads(job, server):
    job.config.write_text(f"""\ufeff
family: bfcl
stage: translate
config_status: resolved
source_run_manifest: out/{job.project.out.name}/run_manifest.json
output_dir: localized
source_language: en-US
target_language: NO
remove_low_quality: false
translation_model_config:
  backend_type: llm
  stage: {{segmentation_mode: coarse, min_segment_chars: 0, output_mode: both}}
  segment_stage: {{health_check: true, max_concurrent_requests: 8}}
  params:
    alias: norsk
    provider: local
    model_name: rot13
    source: huggingface
    weights_digest: sha256:{"AB" * 32}
    inference_parameters: {{max_tokens: 16000, max_parallel_requests: 8, temperature: 0, top_p: 0.95}}
backtranslation_quality_metrics: [{{type: sacrebleu, threshold: 25}}, {{type: chrf, threshold: 50}}]
""")
    result = job.translate(server)
    assert (result.language, result.output_dir) == ("no", f"{job.out.parent}/{job.project.out.name}_no")
    sent = {
        key: value for key, value in server.requests[0].items() if key not in ("messages", "response_format")
    }
    assert sent == {"model": "rot13", "max_tokens": 16000, "temperature": 0, "top_p": 0.95}


def test_the_destination_is_not_the_source_a_foreign_folder_or_another_language(job, server):
    assert "overlap the source" in str(job.refusal(server, {"output_dir": job.project.out}))
    assert "already holds" in str(job.refusal(server, {"output_dir": ".", "expt_name": "pack"}))
    job.translate(server)
    assert "already holds benchmark.de.parquet" in str(job.refusal(server, {"target_language": "fr"}))


def test_a_damaged_source_is_refused(job, server):
    with (job.project.out / "benchmark.parquet").open("ab") as table:
        table.write(b"x")
    assert "does not have the hash" in str(job.refusal(server))


def test_a_source_that_holds_a_placeholder_is_refused(job, server):
    job.project.edit("task_templates.yaml", 'en: "', 'en: "__BFCL_PROTECTED_000000__ ')
    job.project.build()
    assert "already holds __BFCL_PROTECTED_" in str(job.refusal(server))


def test_without_the_extra_it_says_what_to_install(job, server, monkeypatch):
    monkeypatch.setitem(sys.modules, "sacrebleu", None)
    assert "bfcl[translate]" in str(job.refusal(server))
    assert not server.requests
