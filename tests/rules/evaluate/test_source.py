"""Only what was published is scored, by the pack that it was published from."""

import json
import shutil

import pyarrow.parquet as pq
import pytest

FAILURE = "source_verification_failure.json"


def edit_manifest(exam, change):
    change(manifest := exam.project.json())
    (exam.project.out / "run_manifest.json").write_text(json.dumps(manifest))


def assert_refused(exam, code, **options):
    assert exam.refusal(**options) == (3, f"eval_source_{code}")
    assert (exam.files() - {"candidate_io_cache.jsonl", "tool_trace_cache.jsonl"}) == {FAILURE}
    assert (exam.json(FAILURE)["error"]["code"], exam.server.requests) == (f"eval_source_{code}", [])


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("benchmark.parquet", "benchmark_hash_mismatch"),
        ("benchmark_raw.parquet", "benchmark_hash_mismatch"),
        ("stage_cache/task_instances.parquet", "artifact_mismatch"),
    ],
)
def test_a_tampered_table_is_refused(own_exam, name, code):
    path = own_exam.project.out / name
    pq.write_table(pq.read_table(path).slice(1), path)
    assert_refused(own_exam, code)


def test_a_tampered_manifest_is_refused(own_exam, tmp_path):
    edit_manifest(own_exam, lambda manifest: manifest.update(oracle_clock="2030-01-01T00:00:00+00:00"))
    assert_refused(own_exam, "manifest_drift")
    own_exam.store = tmp_path / "empty store"
    edit_manifest(own_exam, lambda manifest: manifest["models"].pop("paraphrase"))
    assert_refused(own_exam, "model_lineage_invalid", mode="trace")
    edit_manifest(own_exam, lambda manifest: manifest["pack"].update(version="2"))
    assert_refused(own_exam, "manifest_drift", mode="trace")
    (own_exam.project.out / "run_manifest.json").write_text("{")
    assert_refused(own_exam, "manifest_drift", mode="trace")


def test_a_source_that_changes_in_mid_run_gives_no_score(own_exam):
    gold, table = own_exam.server.script, own_exam.project.out / "benchmark.parquet"
    own_exam.server.script = lambda request: table.unlink(missing_ok=True) or gold(request)
    assert own_exam.refusal(limit=1) == (3, "eval_source_changed_during_eval")
    assert "eval_report.json" not in own_exam.files()


def test_a_refusal_leaves_a_finished_evaluation_whole(own_exam):
    own_exam.run(limit=1)
    finished = own_exam.files()
    edit_manifest(own_exam, lambda manifest: None)
    assert own_exam.refusal(again=True, limit=1, rescore=True)[0] == 3
    assert own_exam.files() == finished | {FAILURE}


def test_the_pack_comes_from_the_store_whatever_became_of_the_working_copy(own_exam):
    shutil.rmtree(own_exam.project.pack)
    assert own_exam.run(limit=5).candidates[0].successful_tasks == 5


def test_without_the_store_executable_mode_needs_a_pack_that_matches(own_exam, tmp_path):
    own_exam.store, pack = tmp_path / "empty store", own_exam.project.pack.rename(tmp_path / "moved")
    assert own_exam.run(mode="trace", limit=5).candidates[0].successful_tasks == 5
    assert_refused(own_exam, "oracle_missing")
    assert own_exam.run(pack=pack, limit=5).candidates[0].successful_tasks == 5
    assert_refused(
        own_exam, "oracle_pack_drift", pack=pack, overrides={"source_oracle.resource": pack / "assertions.py"}
    )
    (pack / "backend.py").write_text("")
    assert_refused(own_exam, "oracle_pack_drift", pack=pack)
    assert "backend.py" in own_exam.json(FAILURE)["error"]["problem"]


def test_a_smoke_run_is_scored_only_in_trace_mode(own_exam):
    own_exam.project.build(overrides={"lineage.policy": "smoke_no_publication"})
    assert_refused(own_exam, "not_gold_eligible")
    assert own_exam.run(mode="trace", limit=1).status == "complete"
