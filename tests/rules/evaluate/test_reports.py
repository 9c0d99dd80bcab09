import json

import pytest

import bfcl
from tests.support.chat_server import ChatServer
from tests.support.players import saying

FILES = {
    *("source_verification_report.json", "contamination_report.json", "resolved_eval_config.json"),
    *("candidate_io_cache.jsonl", "eval_transcripts.jsonl", "eval_task_results.parquet"),
    *("eval_report.json", "eval_manifest.json"),
}
NEED_AN_ORACLE = ("milestones_correct", "execution_success", "assertions_passed", "final_answer_passed")


def test_a_trace_run_never_passes_for_an_executable_one(exam):
    exam.run(mode="trace")
    assert (exam.files(), exam.json()["eval_scope"]) == (FILES, "trace")
    assert {row[name] for row in exam.results() for name in NEED_AN_ORACLE} == {None}
    exam.run()
    assert (exam.files(), exam.json()["eval_scope"]) == (
        FILES | {"tool_trace_cache.jsonl"},
        "trace_and_executable",
    )
    assert {(row["milestones_correct"], row["assertions_passed"]) for row in exam.results()} == {(True, True)}
    assert [row["task_id"] for row in exam.results()] == [row["task_id"] for row in exam.project.rows()]


def test_metrics_breakdowns_and_usage_add_up(exam):
    exam.play(
        lambda row, turns: [turns[0], saying("No.")] if row["template_id"] == "pickup_check_first" else turns
    )
    [candidate], rows = exam.run().candidates, exam.project.rows()
    metrics, calls = candidate.metrics, sum(row["num_tool_calls"] for row in rows)
    assert (metrics["argument_accuracy"].numerator, metrics["argument_accuracy"].denominator) == (
        calls - 2,
        calls,
    )
    assert metrics["task_success_rate"].value == metrics["path_success_rate"].value == 17 / 18
    assert metrics["final_answer_success_rate"].not_applicable_reason == "metric.no_final_answer_assertion"
    failed = {
        kind: {name for name, rate in rates.items() if rate.failed}
        for kind, rates in candidate.breakdowns.items()
    }
    assert failed == {
        "category": {"pickups"},
        "difficulty": {"hard"},
        "turn_policy": {"multi_tool"},
        "template": {"pickup_check_first"},
        "tool": {"get_account", "get_depot", "schedule_pickup"},
        "gold_calls": {"with"},
    }
    assert (candidate.usage.prompt_tokens, candidate.usage.replies) == (
        100 * len(exam.server.requests),
        len(exam.server.requests),
    )
    [row] = [row for row in exam.results() if not row["task_success"]]
    assert [each.partition("(")[0] for each in row["expected"]] == ["schedule_pickup", "get_depot"]
    assert (row["actual"], row["failure_records"][0]["code"]) == (
        ['text "No."'],
        "episode.candidate_mismatch",
    )


def test_candidates_are_compared_task_by_task(exam):
    gold = exam.server.script
    exam.server.script = lambda request: gold(request) if request["model"] == "m" else saying("OK")
    outcome = exam.project.run(*exam.words("--model", "idle", "--mode", "trace"))
    [comparison] = exam.json()["comparisons"]
    assert (comparison["first"], comparison["first_better"], comparison["second_better"]) == ("idle", 0, 16)
    assert (
        comparison["interval_95"][0] < comparison["difference"] == -16 / 18 < comparison["interval_95"][1] < 0
    )
    assert "idle against m: -88.9%" in outcome.stdout
    assert ["all", "tasks", "2", "16", "0", "11.1%"] in [
        line.split()[:6] for line in outcome.stdout.split("\n")
    ]


def test_trials_give_pass_hat_k(exam):
    gold = exam.server.script
    exam.server.script = lambda request: saying("No.") if request["seed"] == 9 else gold(request)
    [candidate] = exam.run(
        mode="trace", trials=3, inference={"seed": 7}, where={"category": "quotes"}
    ).candidates
    assert candidate.pass_hat_k == pytest.approx({"1": 2 / 3, "2": 1 / 3, "3": 0})
    assert (candidate.task_count, [row["trial"] for row in exam.results()]) == (3, [0, 1, 2] * 3)


def test_a_trial_run_is_spread_over_templates_and_marked_partial(own_exam):
    steps = []
    result = own_exam.run(limit=5, progress=lambda *step: steps.append(step))
    assert (len(own_exam.outcomes()), steps[-1]) == (5, ("m", 5, 5))
    assert result.partial and own_exam.json()["partial"] and own_exam.json("eval_manifest.json")["partial"]
    assert "eval.limit" in result.non_publication_reasons
    own_exam.run(where={"tool": "get_book", "difficulty": ["easy", "hard"]})
    assert own_exam.outcomes() == {"look_up": "passed"}


def test_verify_finds_any_altered_file_but_lets_a_cache_grow(exam):
    exam.run(limit=2)
    for name in exam.files():
        data = (path := exam.out / name).read_bytes()
        path.write_bytes(data.replace(b"fair", b"fail") if b"fair" in data else data[:-1])
        with pytest.raises(bfcl.Error, match=name):
            bfcl.verify(exam.out)
        path.write_bytes(data + b"\n" * name.endswith("_cache.jsonl"))
    assert exam.project.run("verify", exam.out).returncode == 0


def test_a_judge_reads_the_text_and_costs_the_candidate_no_request(exam):
    def judging(request):
        question = json.loads(request["messages"][1]["content"])
        criteria.add(question["criterion"])
        return saying(
            "FAIL\nIt asks nothing." if question["conversation"][-1]["content"] == "OK" else "**Pass** Fine."
        )

    criteria, wanted = set(), {"where": {"category": "pickups"}}
    exam.play(lambda row, turns: turns if row["num_tool_calls"] else [saying("OK")])
    assert exam.run(**wanted).candidates[0].failed_tasks == 0
    with ChatServer(lambda request: saying("Hard to say.")) as judge:
        options = wanted | {
            "rescore": True,
            "overrides": {"scoring.judge": {"model": "j", "api": {"base_url": judge.url}}},
        }
        with pytest.raises(bfcl.Error, match=r"3 episodes went unscored.*Hard to say"):
            exam.again(**options)
        judge.script = judging
        exam.again(**options)
        assert (exam.failures(), exam.server.requests) == ({"pickup_no_day": "text_meaning.mismatch"}, [])
        assert "scoring.judge.model_identity" in exam.json()["non_publication_reasons"]
        assert any("`date`" in each for each in criteria)
        assert exam.again(**options).model_requests == 0
