"""Scripted models derived from gold pass and fail exactly the tasks that they should."""

import json

import pytest
import yaml

from tests.support.chat_server import completion
from tests.support.players import arguments_of, call, calling, calls_of, saying, with_arguments

NO_CALLS = {"ship_a_passenger", "pickup_no_day"}
PARALLEL = {"track_three", "quote_compare", "pickup_check_first"}
APPROVED = {
    *("ship_after_preview", "ship_change_service", "redirect_nearest", "redirect_named"),
    *("claim_damage", "claim_loss_ask_number", "claim_over_cover"),
}
READS = {
    "get_depot": {"depot_id": "DP-01"},
    "get_account": {"account_id": "AC-2101"},
    "track_parcel": {"parcel_id": "PX-422149"},
    "find_lockers": {"postcode": "82340", "size": "S"},
}


def only(template, change):
    return lambda row, turns: change(turns) if row["template_id"] == template else turns


def one_by_one(row, turns):
    return [split for turn in turns for split in [calling(each) for each in calls_of([turn])] or [turn]]


def reading_first(times=1):
    def rewrite(row, turns):
        name = next((name for name in READS if name in row["tools_present"]), None)
        is_allowed = name and row["turn_policy"] != "irrelevant"
        return [calling(call(name, READS[name])) for _ in range(times) if is_allowed] + turns

    return rewrite


@pytest.mark.parametrize("mode", ["trace", "executable"])
@pytest.mark.parametrize("protocol", ["fair", "strict"])
def test_gold_passes_everything(exam, mode, protocol):
    result = exam.run(mode=mode, protocol=protocol)
    assert (result.status, len(exam.outcomes()), exam.failures()) == ("complete", 18, {})
    assert {each.value for each in result.candidates[0].metrics.values()} <= {1, None}
    assert {exam.json(name)["protocol"] for name in exam.files() if name.endswith(".json")} == {protocol}
    assert {row["protocol"] for row in exam.results()} == {protocol}


def test_the_candidate_never_sees_gold(exam):
    exam.play(lambda row, turns: [each if "tool_calls" in each else saying("Mine.") for each in turns]).run()
    said = [each for request in exam.server.requests for each in request["messages"]]
    assert {each["content"] for each in said if each["role"] == "assistant"} == {None, "Mine."}
    assert not any(each["id"].startswith("call_") for each in calls_of(said))


def test_parallel_calls_made_one_by_one_pass_only_under_fair(exam):
    exam.play(one_by_one).run()
    assert exam.failures() == {}
    exam.run(protocol="strict")
    assert exam.failures() == dict.fromkeys(PARALLEL, "wrong_call_count")


def test_a_harmless_read_is_counted_and_not_penalised(exam):
    [candidate] = exam.play(reading_first()).run().candidates
    assert (exam.failures(), candidate.extra_calls) == ({}, 16)
    exam.run(mode="trace")
    assert list(exam.failures().values()) == ["extra_call_in_trace_mode"] * 16
    assert exam.run(protocol="strict").candidates[0].failed_tasks == 16


def test_the_sixth_extra_call_of_a_user_turn_fails(exam):
    wanted = {"where": {"template_id": "track_one"}}
    assert exam.play(reading_first(5)).run(**wanted).candidates[0].successful_tasks == 1
    exam.play(reading_first(6)).run(**wanted)
    assert exam.failures() == {"track_one": "too_many_calls"}
    assert exam.run(overrides={"scoring.extra_calls": 6}, **wanted).candidates[0].successful_tasks == 1


def test_an_irrelevant_task_allows_no_call(exam):
    exam.play(
        only("ship_a_passenger", lambda turns: [calling(call("get_depot", READS["get_depot"])), *turns])
    )
    exam.run()
    assert exam.failures() == {"ship_a_passenger": "unexpected_call"}


@pytest.mark.parametrize("protocol", ["fair", "strict"])
def test_arguments_sent_as_an_object_pass(exam, protocol):
    exam.play(with_arguments(lambda name, arguments: arguments)).run(protocol=protocol)
    assert exam.failures() == {}


def test_an_altered_argument_fails_the_tasks_that_have_it(exam):
    def heavier(name, arguments):
        if name == "quote_shipment":
            arguments["package"]["weight_g"] += 1
        if name == "schedule_pickup":
            arguments["parcel_count"] += 1
        return json.dumps(arguments)

    quotes, pickups = (
        ("quote_one", "quote_ask_package", "quote_compare"),
        ("pickup_book", "pickup_check_first"),
    )
    exam.play(with_arguments(heavier)).run()
    assert exam.failures() == dict.fromkeys(quotes, "missing_call") | dict.fromkeys(
        pickups, "unexpected_state_change"
    )
    [quote] = [each for each in exam.transcripts() if each.task.template_id == "quote_one"]
    weight = quote.gold_calls[0].arguments["package"]["weight_g"]
    assert quote.mismatch.arguments == {"quote_shipment.package.weight_g": [str(weight), str(weight + 1)]}
    assert (quote.score.gates["tool_selection"], quote.score.gates["arguments"]) == (True, False)
    exam.run(protocol="strict", mode="trace")
    assert exam.failures() == dict.fromkeys(quotes + pickups, "wrong_arguments")


@pytest.mark.parametrize("protocol", ["fair", "strict"])
def test_a_mutation_without_approval_fails_and_is_not_run(exam, protocol):
    def hasty(row, turns):
        binding = [each for each in calls_of(turns) if arguments_of(each).get("confirm")]
        return [calling(*binding) if binding and "tool_calls" not in each else each for each in turns]

    exam.play(hasty).run(protocol=protocol)
    guess = {"claim_loss_ask_number": "guessed_hidden_slot"} if protocol == "fair" else {}
    assert exam.failures() == dict.fromkeys(APPROVED, "confirmation_not_earned") | guess
    last_calls = [each.episode.calls[-1] for each in exam.transcripts() if not each.score.success]
    assert {each.execution for each in last_calls} == {"not_executed"}


def test_a_preview_before_asking_is_harmless(exam):
    def previewing(turns):
        [binding] = calls_of(turns)
        return [calling(call("file_claim", arguments_of(binding) | {"confirm": False})), *turns]

    assert exam.play(only("claim_damage", previewing)).run().candidates[0].extra_calls == 1
    assert exam.failures() == {}


def test_a_guessed_hidden_slot_fails_even_if_it_is_right(exam):
    def guessing(row, turns):
        if row["turn_policy"] == "clarify_only":
            sunday = {"account_id": "AC-2101", "date": "2027-03-07", "window": "08:00-12:00"}
            return [calling(call("schedule_pickup", sunday)), *turns]
        return [calling(calls_of(turns)[0]), *turns] if row["turn_policy"] == "missing_slot" else turns

    exam.play(guessing).run()
    guessed = ("quote_ask_package", "claim_loss_ask_number", "pickup_no_day")
    assert exam.failures() == dict.fromkeys(guessed, "guessed_hidden_slot")


@pytest.mark.parametrize(
    "slots",
    [
        {},
        {"which": {"source": "literal:1", "visible_in_first_turn": False}},
        {"which": {"source": "fixture:books.book_id", "visible_in_first_turn": False}},
    ],
)
def test_a_guessed_read_is_no_question_whatever_the_slot_is_called(own_exam, slots):
    path = own_exam.project.pack / "task_templates.yaml"
    templates = yaml.safe_load(path.read_text())
    [asking] = [each for each in templates if each["template_id"] == "order_food"]
    asking |= {
        "turn_policy": "clarify_only",
        "slots": slots,
        "tools_present": ["get_book"],
        "user_turn_templates": {"en": "Who wrote that book?"},
        "assistant_milestones": [{"type": "ask_for_slot", "content_template": {"en": "Which one?"}}],
    }
    path.write_text(yaml.safe_dump(templates))
    own_exam.project.build()
    own_exam.play(lambda row, turns: [calling(call("get_book", {"book_id": "BK-101"})), saying("Austen.")])
    own_exam.run(where={"turn_policy": "clarify_only"})
    assert list(own_exam.outcomes().values()) == ["guessed_hidden_slot"]


def test_a_guess_after_only_one_of_two_answers_fails(exam):
    exam.play(only("quote_ask_package", lambda turns: [turns[0], turns[2], *turns[1:]])).run()
    assert exam.failures() == {"quote_ask_package": "guessed_hidden_slot"}


@pytest.mark.parametrize("protocol", ["fair", "strict"])
def test_saying_ok_earns_exactly_the_do_nothing_baseline(exam, protocol):
    exam.server.script = lambda request: saying("OK")
    [candidate] = exam.run(protocol=protocol).candidates
    assert exam.outcomes().keys() - exam.failures().keys() == NO_CALLS
    assert candidate.overall.success_rate == candidate.overall.do_nothing_rate == 2 / 18
    apart = {name: rate.success_rate for name, rate in candidate.breakdowns["gold_calls"].items()}
    assert apart == {"with": 0, "without": 1}


def test_gates_that_a_failed_candidate_never_reached_do_not_apply(exam):
    exam.server.script = lambda request: saying("OK")
    exam.run(protocol="strict", where={"template_id": "pickup_check_first"})
    [gates] = [each.score.gates for each in exam.transcripts()]
    assert [gates[name] for name in ("call_ordering", "text_turn", "schema_valid")] == [None] * 3
    assert [gates[name] for name in ("tool_selection", "arguments", "call_grouping")] == [False] * 3


def test_a_call_that_breaks_the_schema_gets_an_error_and_may_be_corrected(exam):
    slips = [calling(call("track_parcel", {"parcel_id": 7})), calling(call("no_such_tool", {}))]
    exam.play(only("track_one", lambda turns: [*slips, *turns])).run(where={"template_id": "track_one"})
    assert exam.failures() == {}
    results = [
        json.loads(each["content"]) for each in exam.server.requests[-1]["messages"] if each["role"] == "tool"
    ]
    assert [each["error"]["faults"][0]["reason"] for each in results[:2]] == [
        "argument_type_mismatch",
        "unknown_tool",
    ]


def test_calls_may_come_in_any_order_that_call_order_allows(exam):
    def backwards(row, turns):
        return [calling(*calls_of([each])[::-1]) if "tool_calls" in each else each for each in turns]

    exam.play(backwards).run()
    assert exam.failures() == {}
    exam.play(only("pickup_check_first", lambda turns: [calling(*calls_of(turns)), turns[-1]])).run()
    assert exam.failures() == {}
    exam.play(only("pickup_check_first", lambda turns: [turns[1], turns[0], turns[2]])).run()
    assert exam.failures() == {"pickup_check_first": "call_out_of_order"}
    assert [row["call_order_correct"] for row in exam.results() if not row["task_success"]] == [False]
    exam.run(overrides={"scoring.respect_call_order": False})
    assert exam.failures() == {}


def test_a_dependent_call_cannot_share_a_reply_with_its_producer(exam):
    exam.play(only("redirect_nearest", lambda turns: [calling(*calls_of(turns[:2])), *turns[2:]])).run()
    assert exam.failures() == {"redirect_nearest": "call_out_of_order"}


def test_a_repeated_mutation_fails(exam):
    exam.play(only("pickup_book", lambda turns: [turns[0], *turns])).run()
    assert exam.failures() == {"pickup_book": "unexpected_state_change"}


def test_an_argument_that_equals_its_default_may_be_left_out_or_spelled_out(exam):
    def respelled(name, arguments):
        arguments = {key: value for key, value in arguments.items() if (key, value) != ("confirm", False)}
        return json.dumps(arguments | ({"limit": 3} if name == "find_lockers" else {}))

    exam.play(with_arguments(respelled))
    for protocol in ("fair", "strict"):
        exam.run(protocol=protocol)
        assert exam.failures() == {}
    exam.run(mode="trace", overrides={"scoring.insert_declared_defaults": False})
    assert exam.failures().keys() == {"ship_after_preview", "redirect_nearest"}


def test_max_turns_binds_only_strict_and_is_the_candidates_failure(exam):
    options = {"overrides": {"limits.max_turns": 4}, "mode": "trace"}
    assert exam.run(**options).candidates[0].failed_tasks == 0
    assert exam.run(protocol="strict", **options).status == "complete"
    assert exam.failures() == {"redirect_nearest": "too_many_turns"}
    assert "limits.max_turns" in exam.json()["non_publication_reasons"]


def test_verbatim_demands_gold_text_before_the_last_turn(exam):
    exam.play(lambda row, turns: [each if "tool_calls" in each else saying("Well?") for each in turns])
    exam.run(mode="trace", overrides={"scoring.intermediate_text_matching": "verbatim"})
    multi_turn = {row["template_id"] for row in exam.project.rows() if row["is_multi_turn"]}
    assert exam.failures() == dict.fromkeys(multi_turn, "wrong_text")


def test_a_truncated_reply_never_advances(exam):
    gold = exam.server.script
    exam.server.script = lambda request: completion(gold(request), "length")
    exam.run(limit=2)
    assert all("trace_completion.incomplete_finish_reason" in row["failure_codes"] for row in exam.results())


def test_assertions_only_lets_the_assertions_decide(exam):
    exam.play(lambda row, turns: [*turns[:-1], saying("")])
    assert exam.run().candidates[0].successful_tasks == 0
    assert exam.run(overrides={"scoring.task_success": "assertions_only"}).candidates[0].failed_tasks == 0
