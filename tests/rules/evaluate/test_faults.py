"""Nothing that goes wrong around a model is held against it, and no answered request is lost."""

import json
import threading
from itertools import count

import pytest

import bfcl
from tests.support.chat_server import ChatServer, Response
from tests.support.players import call, calling, saying

KEY = "sk-test-0123456789abcdef"
WITH_KEY = {"api_key_env": "TEST_KEY", "limit": 2}


def opening(row):
    return row["messages"][1]["content"]


def test_passed_failed_and_unscored_are_counted_apart_and_only_the_unscored_are_retried(own_exam):
    exam, gold = own_exam, own_exam.server.script
    rows = [row for row in exam.project.rows() if row["num_tool_calls"]][:8]
    wrong, broken = ({opening(row) for row in part} for part in (rows[2:6], rows[6:]))

    def script(request):
        if opening(request) in broken:
            return Response(500, {"error": "CUDA out of memory"})
        return saying("No idea.") if opening(request) in wrong else gold(request)

    exam.server.script = script
    words = exam.words(
        "--where", "task_id=" + ",".join(row["task_id"] for row in rows), "limits.max_retries=0"
    )
    outcome = exam.project.run(*words)
    assert outcome.returncode == 5
    assert "2 passed, 4 failed, 2 unscored" in outcome.stderr
    assert "CUDA out of memory" in outcome.stderr
    assert [row["task_success"] for row in exam.results()] == [True] * 2 + [False] * 4 + [None] * 2
    assert (exam.json()["status"], exam.json()["publication_allowed"]) == ("incomplete", False)
    assert "eval_manifest.json" not in exam.files()

    exam.play().server.requests.clear()
    assert exam.project.run(*words).returncode == 0
    assert {opening(request) for request in exam.server.requests} == broken
    assert [row["task_success"] for row in exam.results()] == [True] * 2 + [False] * 4 + [True] * 2
    assert bfcl.verify(exam.out).kind == "evaluation"


@pytest.mark.parametrize(
    "response",
    [Response(400, {"error": "no tools"}), Response(200, b"<html>"), Response(200, {"choices": []}), None],
)
def test_a_server_that_gives_no_usable_reply_gives_no_score_and_nothing_is_cached(exam, response):
    exam.server.script = lambda request: response
    result = exam.run(limit=3)
    assert (result.status, result.candidates[0].overall.success_rate) == ("incomplete", None)
    assert (exam.out / "candidate_io_cache.jsonl").read_bytes() == b""
    assert (exam.out / "tool_trace_cache.jsonl").read_bytes() == b""


def test_429s_and_dropped_connections_are_retried(exam):
    gold, number = exam.server.script, count()
    troubles = {0: Response(429, headers={"Retry-After": "0"}), 3: None, 5: Response(503)}
    exam.server.script = lambda request: troubles.get(next(number), gold(request))
    result = exam.run(mode="trace", overrides={"limits.max_retries": 3})
    assert (exam.failures(), result.model_requests) == ({}, result.candidates[0].usage.replies + 3)


def test_a_server_that_stays_out_of_reach_is_not_tried_for_every_task(exam):
    with ChatServer(None) as gone:
        pass
    result = exam.run(base_url=gone.url, mode="trace", trials=10, concurrency=1)
    assert (result.candidates[0].non_candidate_stops, result.model_requests) == (180, 32)


def test_kill_9_loses_no_answered_request(exam):
    gold, number, stuck, over = exam.server.script, count(), threading.Semaphore(0), threading.Event()

    def script(request):
        if next(number) < 20:
            return gold(request)
        stuck.release()
        return over.wait(60) and None

    exam.server.script = script
    with exam.project.start(*exam.words("--concurrency", 4)) as process:
        assert all(stuck.acquire(timeout=60) for _ in range(4))
        process.kill()
    over.set()
    with (exam.out / "candidate_io_cache.jsonl").open("ab") as cache:
        cache.write(b'{"payload":{"torn')
    result = exam.play().again(concurrency=2)
    assert (exam.failures(), result.model_requests) == ({}, result.candidates[0].usage.replies - 20)


def test_a_key_reaches_the_server_and_no_file(own_exam, monkeypatch, tmp_path):
    monkeypatch.setenv("TEST_KEY", KEY + "\n")
    replies = iter([saying(f"Your key is {KEY}"), Response(400, {"error": f"bad request from {KEY}"})])
    own_exam.server.script = lambda request: next(replies)
    result = own_exam.run(revision="a" * 40, **WITH_KEY)
    assert own_exam.server.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert result.candidates[0].non_candidate_stops == 1
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]


def test_a_missing_or_refused_key_stops_the_run(exam, monkeypatch):
    assert exam.refusal(**WITH_KEY) == (5, "eval_candidate_credentials_missing")
    monkeypatch.setenv("TEST_KEY", KEY)
    exam.server.script = lambda request: Response(401)
    assert exam.refusal(**WITH_KEY) == (5, "eval_candidate_authentication_failed")
    assert "eval_report.json" not in exam.files()


@pytest.fixture
def breakable(own_exam, tmp_path):
    """A pack whose code runs whatever the test puts in a file, when it answers or asserts."""
    for name, function in (("backend.py", "call_tool"), ("assertions.py", "assert_books_reported")):
        own_exam.project.append(
            name,
            f"def {function}(*args, _sound={function}, **kwargs):\n"
            f"    exec(open({str(tmp_path / name)!r}).read())\n"
            "    return _sound(*args, **kwargs)",
        )
        (tmp_path / name).write_text("")
    own_exam.project.build()
    return own_exam


def test_a_broken_assertion_or_oracle_unscores_a_task_unless_the_model_has_failed(breakable, tmp_path):
    exam, one = breakable, {"where": {"template_id": "look_up"}, "limit": 1}
    (tmp_path / "assertions.py").write_text("import not_installed")
    assert exam.run(**one).exit_status == 6
    assert exam.outcomes() == {"look_up": "assertion_infrastructure_failed"}
    assert (exam.out / "tool_trace_cache.jsonl").read_bytes() == b""
    (tmp_path / "assertions.py").write_text("")
    assert (exam.again(**one).model_requests, exam.failures()) == (0, {})

    (tmp_path / "assertions.py").write_text("assert False, 'not reported'")
    assert exam.run(**one).status == "complete"
    assert exam.results()[0]["actual"] == ["assert_books_reported: not reported"]

    (tmp_path / "assertions.py").write_text("import not_installed")
    (tmp_path / "backend.py").write_text("raise OSError")
    assert (exam.run(**one).status, exam.outcomes()) == ("incomplete", {"look_up": "oracle_call_failed"})
    exam.server.script = lambda request: saying("No idea.")
    assert (exam.run(**one).status, exam.outcomes()) == ("complete", {"look_up": "missing_call"})

    book = json.loads(exam.project.rows()[0]["expected_tool_calls"][0]["arguments"][0][1])
    exam.server.script = lambda request: calling(call("get_book", {"book_id": book[:-3] + "999"}))
    assert (exam.run(**one).status, exam.outcomes()) == ("complete", {"look_up": "crashed_the_oracle"})
    assert (exam.run(protocol="strict", **one).status, exam.outcomes()) == (
        "complete",
        {"look_up": "wrong_arguments"},
    )

    (tmp_path / "backend.py").write_text("import time; time.sleep(60)")
    result = exam.play().run(overrides={"limits.tool_timeout_s": 0.2}, **one)
    assert (exam.outcomes(), result.oracle_episodes, result.model_requests) == (
        {"look_up": "oracle_timeout"},
        2,
        1,
    )


def test_a_broken_assertion_neither_unscores_a_failure_nor_lets_one_pass(breakable, tmp_path):
    exam, one = breakable, {"where": {"template_id": "look_up"}, "limit": 1}
    (other := tmp_path / "other.py").write_text("")
    exam.project.append("assertions.py", f"def assert_other(**_):\n    exec(open({str(other)!r}).read())")
    exam.project.edit(
        "task_templates.yaml", "[assert_books_reported]", "[assert_other, assert_books_reported]"
    )
    exam.project.build()
    (tmp_path / "assertions.py").write_text("import not_installed")
    exam.server.script = lambda request: saying("No idea.")
    result = exam.run(overrides={"scoring.task_success": "assertions_only"}, **one)
    assert (result.status, result.candidates[0].failed_tasks) == ("complete", 1)
    other.write_text("assert False")
    assert (exam.play().run(**one).status, exam.outcomes()) == ("complete", {"look_up": "assertion_failed"})
