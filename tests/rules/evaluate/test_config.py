import json

import pytest

import bfcl
from rules.evaluate.config import load_eval_config

FULL = """\
schema_version: "1.2"
config_status: resolved
source_run_manifest: {benchmark}/run_manifest.json
source_oracle: {{kind: python, pack_manifest: {pack}/manifest.yaml, resource: {pack}/backend.py}}
translation_manifest: null
eval: {{mode: [trace, executable]}}
scoring:
  contract: rules.md
  argument_matching: schema_then_canonical
  insert_declared_defaults: true
  respect_call_order: true
  respect_call_group: true
  allow_llm_repair: false
  task_success: all_applicable_gates
limits:
  max_turns: 5
  tool_timeout_s: 10
  candidate_timeout_s: 60
  episode_timeout_s: 300
  max_parallel_tasks: 1
  max_retries: 2
candidates:
  - alias: mine
    model: served-name
    provider: vllm
    provider_api_version: v1
    api: {{base_url: "{url}", api_key_env: TEST_KEY}}
    model_identity: {{source: huggingface, model: org/mine, revision: {revision}}}
    inference:
      temperature: 0
      top_p: 1
      max_tokens: 8192
      seed: 42
      tool_choice: auto
      provider_extensions: {{vllm.v1: {{top_k: 1}}}}
contamination: {{enforce: true, on_violation: fail_run, comparison_set: common_intersection}}
publication: {{requested: true, require_same_task_ids: true}}
outputs:
  output_dir: scores
  write_task_results: true
  write_eval_manifest: true
  cache_candidate_responses: true
  cache_tool_results: true
"""


@pytest.fixture
def config(exam, tmp_path):
    project = exam.project
    (tmp_path / "rules.md").write_text("The rules.")
    text = FULL.format(benchmark=project.out, pack=project.pack, url=exam.server.url, revision="1" * 40)
    (path := tmp_path / "eval.yaml").write_text(text)
    exam.out = tmp_path / "scores"
    return path


def edited(config, *pairs):
    text = config.read_text()
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    (path := config.with_name("edited.yaml")).write_text(text)
    return path


def problems(path):
    with pytest.raises(bfcl.Error) as caught:
        load_eval_config(path, {})
    assert caught.value.status == 2
    return caught.value.problems


def test_a_config_with_every_key_is_scored_strictly_and_may_be_published(exam, config, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "secret")
    result = bfcl.evaluate(config=config)
    assert (result.protocol, exam.failures(), exam.json()["publication_allowed"]) == ("strict", {}, True)
    assert result.candidates[0].canonical_id == "huggingface:org/mine@" + "1" * 40
    sent = {key: value for key, value in exam.server.requests[0].items() if key not in ("messages", "tools")}
    inference = {"temperature": 0, "top_p": 1, "max_tokens": 8192, "seed": 42, "tool_choice": "auto"}
    assert sent == {"model": "served-name", "top_k": 1} | inference


def test_an_envelope_asks_for_a_dry_run_in_json(exam, config):
    envelope = "schema_version: '1.0'\nfamily: bfcl\nstage: eval\neval_config_path: eval.yaml\n"
    (path := config.with_name("envelope.yaml")).write_text(envelope + "output_format: json\ndry_run: true")
    assert json.loads(exam.project.run("eval", "-c", path).stdout)["status"] == "dry_run"
    assert exam.files() == {
        "source_verification_report.json",
        "contamination_report.json",
        "resolved_eval_config.json",
    }
    assert exam.server.requests == []
    path.write_text(envelope + "execution_backend: nemo_launcher\nlauncher: {submit: true}")
    assert "adapter" in problems(path)[0].mend


def test_a_generation_config_may_point_to_the_evaluation_config_or_hold_it(config):
    path, generation = config.with_name("bfcl.yaml"), "oracle_pack: {manifest_path: x}\nstage: all\n"
    inline = "eval:\n" + "".join(f"  {line}" for line in config.open())
    for part in ("eval_config_path: eval.yaml", inline):
        path.write_text(generation + part)
        assert load_eval_config(path, {}).hash == load_eval_config(config, {}).hash


def test_the_hash_covers_settings_and_contents_but_no_path_or_concurrency(config):
    original = load_eval_config(config, {}).hash
    config.with_name("copy.md").write_text("The rules.")
    same = edited(
        config, "rules.md", "copy.md", "scores", "other", "max_parallel_tasks: 1", "max_parallel_tasks: 9"
    )
    assert load_eval_config(same, {}).hash == original
    assert load_eval_config(edited(config, "seed: 42", "seed: 43"), {}).hash != original
    config.with_name("rules.md").write_text("Other rules.")
    assert load_eval_config(config, {}).hash != original


def test_all_mistakes_are_placed_in_one_pass(config):
    found = problems(edited(config, "max_turns: 5", "max_turn: 5", "max_retries: 2", "max_retries: '2'"))
    assert [(each.where.rpartition(":")[2], each.code) for each in found] == [
        ("16", "eval_config_schema_invalid"),
        ("21", "eval_config_schema_invalid"),
    ]
    assert "max_turns" in found[0].mend


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("api_key_env: TEST_KEY", "api_key: hunter2", "secret_in_eval_config"),
        ("TEST_KEY", "sk-hunter2", "secret_in_eval_config"),
        ("TEST_KEY", "gsk_hunter2hunter2hunter2", "secret_in_eval_config"),
        ("run_manifest.json", "benchmark.parquet", "eval_config_path_invalid"),
        ("http://", "http://me:hunter2@", "secret_in_eval_config"),
        ("/v1", "/v1?version=2&api-key=hunter2", "secret_in_eval_config"),
        ("1" * 40, "main", "candidate_revision_mutable"),
        ("enforce: true", "enforce: false", "eval_publication_policy_violation"),
        ("rules.md", "nowhere.md", "eval_config_path_invalid"),
        ("output_dir: scores", "output_dir: /", "eval_config_path_invalid"),
        ("served-name", "REPLACE_ME_MODEL", "eval_config_schema_invalid"),
        ("status: resolved", "status: template", "eval_config_schema_invalid"),
        ("allow_llm_repair: false", "allow_llm_repair: true", "eval_config_schema_invalid"),
        ("allow_llm_repair: false", "protocol: fair", "eval_config_schema_invalid"),
        ("top_k", "temperature", "eval_config_schema_invalid"),
        ("vllm.v1", "other.v1", "eval_config_schema_invalid"),
        ("episode_timeout_s: 300", "episode_timeout_s: 30", "eval_config_schema_invalid"),
        ("trace, executable", "held_out_eval", "eval_config_schema_invalid"),
    ],
)
def test_a_bad_config_is_refused_without_echoing_a_secret(config, old, new, code):
    found = problems(edited(config, old, new))
    assert found[0].code == code
    assert "hunter2" not in str(found)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--where", "category=claim"], "Did you mean `claims`?"),
        (["--where", "category=claim,quote"], "Did you mean `quotes`?"),
        (["--where", "colour=red"], "eval.where"),
        (["--base-url", "localhost:8000"], "http://localhost:8000/v1"),
        (["--trials", "0"], "eval.trials"),
    ],
)
def test_a_mistake_on_the_command_line_is_explained(exam, words, said):
    outcome = exam.project.run(*exam.words("--mode", "trace", *words))
    assert (outcome.returncode, said in outcome.stderr, "Traceback" in outcome.stderr) == (2, True, False)


def test_an_override_reaches_a_candidate_by_its_place(exam):
    thinking = {"candidates.0.inference.provider_extensions.default.reasoning_effort": "low"}
    exam.run(mode="trace", limit=1, overrides=thinking)
    assert exam.server.requests[0]["reasoning_effort"] == "low"


def test_results_are_not_written_into_the_pack_that_the_store_supplies(exam):
    assert exam.refusal(out=exam.project.pack / "scores") == (2, "eval_config_path_invalid")
    assert not (exam.project.pack / "scores").exists()
