"""A request that was answered is not sent again, and a reply is never used for the wrong request."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import bfcl
from rules.canonical import canonical, value_hash
from rules.evaluate.asking import Endpoint
from rules.evaluate.caches import Caches
from rules.evaluate.settings import Api, Limits, Model
from rules.models.journal import Journal
from store.local import open_store
from tests.support.chat_server import Response
from tests.support.players import saying

PINNED = {"revision": "a" * 40}
CACHES = ("candidate_io_cache.jsonl", "tool_trace_cache.jsonl")


def contents(exam):
    return {name: (exam.out / name).read_bytes() for name in exam.files()}


def test_a_rerun_of_pinned_weights_sends_nothing_and_changes_nothing(own_exam):
    first, before = own_exam.run(**PINNED), contents(own_exam)
    second = own_exam.again(concurrency=1, **PINNED)
    assert (second.eval_run_id, second.model_requests, second.oracle_episodes) == (first.eval_run_id, 0, 0)
    assert contents(own_exam) == before


def test_a_replay_does_not_paper_over_an_altered_results_table(own_exam):
    exam, options = own_exam, PINNED | {"mode": "trace", "limit": 1}
    exam.run(**options)
    before = contents(exam)
    (exam.out / "eval_task_results.parquet").write_bytes(b"other results")
    assert exam.refusal(again=True, **options) == (7, "eval_artifact_invalid")
    exam.again(rescore=True, **options)
    assert contents(exam) == before


def test_only_the_same_pinned_weights_share_replies_across_directories(own_exam):
    exam, sent = own_exam, own_exam.run(mode="trace", **PINNED).model_requests
    assert exam.run(protocol="strict", **PINNED).model_requests == 0
    assert exam.run(mode="trace", trials=2, **PINNED).model_requests == sent
    assert {request["seed"] for request in exam.server.requests} == {1}
    for other in ({"revision": "b" * 40}, PINNED | {"inference": {"temperature": 1}}, {}, {}):
        assert exam.run(mode="trace", **other).model_requests == sent


def test_a_rebuild_costs_only_the_rows_that_changed(own_exam):
    exam, rows = own_exam, own_exam.project.rows()
    sent = exam.run(**PINNED).model_requests
    exam.project.edit("task_templates.yaml", "Do you have", "Have you got")
    exam.project.build()
    changed = [row for row in exam.project.rows() if row not in rows]
    assert 0 < exam.play().run(**PINNED).model_requests == 2 * len(changed) < sent / 5


def test_a_finished_directory_is_replaced_only_by_rescore(exam):
    exam.run(limit=4)
    before = contents(exam)
    assert exam.refusal(again=True, limit=4) == (7, "eval_artifact_invalid")
    assert exam.refusal(again=True, limit=4, protocol="strict") == (7, "eval_artifact_invalid")
    assert contents(exam) == before
    assert exam.again(limit=4, protocol="strict", rescore=True).model_requests == 0
    assert (exam.json()["protocol"], bfcl.verify(exam.out).rows) == ("strict", 4)


def test_an_outage_in_a_rescoring_leaves_the_finished_result(exam):
    exam.run(limit=2)
    exam.server.script = lambda _: Response(500, {"error": "out of memory"})
    with pytest.raises(bfcl.Error, match=r"2 episodes went unscored.*out of memory"):
        exam.again(limit=4, rescore=True)
    assert bfcl.verify(exam.out).rows == 2
    assert exam.play().again(limit=4, rescore=True).task_count == bfcl.verify(exam.out).rows == 4


def test_both_caches_replay_with_no_network_key_or_oracle(exam, monkeypatch, tmp_path):
    monkeypatch.setenv("TEST_KEY", "secret")
    first, recorded = exam.run(api_key_env="TEST_KEY"), exam.out
    monkeypatch.delenv("TEST_KEY")
    exam.store, exam.out = tmp_path / "empty store", tmp_path / "elsewhere"
    exam.out.mkdir()
    for name in CACHES:
        shutil.copy(recorded / name, exam.out)
    second = exam.again(api_key_env="TEST_KEY")
    assert (second.candidates, exam.server.requests, second.oracle_episodes) == (first.candidates, [], 0)


@pytest.mark.parametrize(("name", "code"), [(CACHES[0], "candidate"), (CACHES[1], "tool_trace")])
@pytest.mark.parametrize("is_finished", [True, False])
def test_a_tampered_cache_is_refused_with_the_failure_file(exam, name, code, is_finished):
    exam.server.script = lambda request: saying("No idea.")
    exam.run(limit=2)
    records = [json.loads(line.replace("No idea.", "Yes")) for line in (exam.out / name).open()]
    if is_finished:  # Even with each line's hash made again, the manifest tells.
        for record in records:
            del record["record_hash"]
            record["record_hash"] = value_hash(record)
    else:
        (exam.out / "eval_manifest.json").unlink()
    (exam.out / name).write_text("".join(canonical(record) + "\n" for record in records))
    assert exam.refusal(again=True, limit=2, rescore=True) == (3, f"eval_{code}_cache_invalid")
    assert exam.json("source_verification_failure.json")["error"]["code"] == f"eval_{code}_cache_invalid"


def test_a_tampered_evaluation_manifest_is_refused_with_the_failure_file(exam):
    exam.run(limit=1)
    (exam.out / "eval_manifest.json").write_text(
        json.dumps(exam.json("eval_manifest.json") | {"artifacts": []})
    )
    assert exam.refusal(again=True, limit=1, rescore=True) == (3, "eval_artifact_invalid")
    (exam.out / "eval_manifest.json").unlink()
    assert "source_verification_failure.json" in exam.files()
    assert exam.again(limit=1, rescore=True).model_requests == 0
    assert "source_verification_failure.json" not in exam.files()


def test_caches_that_are_off_leave_nothing(own_exam):
    flags = ("cache_candidate_responses", "cache_tool_results", "write_task_results", "write_eval_manifest")
    off = {f"outputs.{flag}": False for flag in flags}
    sent = own_exam.run(overrides=off, limit=2, **PINNED).model_requests
    reports = {"source_verification_report.json", "contamination_report.json", "eval_report.json"}
    assert own_exam.files() == reports | {"resolved_eval_config.json"}
    assert own_exam.run(limit=2, **PINNED).model_requests == sent


def test_a_finished_evaluation_is_a_run_in_the_store(own_exam):
    result = own_exam.run(limit=2)
    bfcl.cache_gc(store=own_exam.store)
    with open_store(own_exam.store) as store:
        run = store.runs.get(result.eval_run_id)
        files = {
            name: store.objects.get(file.content) for name, file in store.objects.get(run.files).files.items()
        }
    assert (run.kind, files) == ("evaluation", contents(own_exam))


def test_fresh_replaces_what_a_misconfigured_server_said_for_pinned_weights(own_exam):
    exam, options = own_exam, PINNED | {"mode": "trace", "limit": 2}
    exam.server.script = lambda request: saying("<tool_call>")
    exam.run(**options)
    assert (exam.play().run(fresh=True, **options).model_requests > 0, exam.failures()) == (True, {})
    assert (exam.run(**options).model_requests, exam.failures()) == (0, {})


def test_equal_questions_asked_at_once_get_the_one_reply_that_is_recorded(server, tmp_path):
    both = threading.Barrier(2)
    server.script = lambda request: saying(str(both.wait(30)))
    with closing(Journal(tmp_path / "cache.jsonl", "request_hash", "cache")) as journal:
        judge = Endpoint(Model(model="j", api=Api(server.url)), Limits(), journal, Caches())
        with closing(judge.client), ThreadPoolExecutor(2) as pool:
            first, second = pool.map(lambda _: judge.ask("task", 0, []), range(2))
    assert first == second
