"""What real servers send, and what an evaluation makes of it."""

import json

import pytest

from rules.evaluate.settings import Api, Candidate, Limits, Scoring
from rules.evaluate.sitting import score_tasks
from rules.evaluate.tasks import task_of
from tests.support.chat_server import Response
from tests.support.players import call, calling, calls_of, saying, with_arguments


def row(*turns, tools=("ping",)):
    messages = [{"role": "user", "content": "Hello"}]
    for turn in turns:
        results = [{"role": "tool", "tool_call_id": each["id"], "content": "{}"} for each in calls_of([turn])]
        messages += [turn, *results]
    shown = json.dumps([{"type": "function", "function": {"name": name, "parameters": {}}} for name in tools])
    return {
        "task_id": "t",
        "messages": messages,
        "tools": shown,
        "turn_policy": "single_turn",
        "call_order": "any",
    }


def transcript(server, gold, *replies, protocol="fair"):
    script = iter(replies)
    server.script = lambda request: next(script)
    [(_, found, _)] = score_tasks(
        [task_of(gold)], Candidate(model="m", api=Api(server.url)), Scoring(protocol), Limits()
    )
    return found


@pytest.mark.parametrize("arguments", [{}, "", " ", None])
@pytest.mark.parametrize("ids", [{}, {"id": ""}, {"id": "same"}])
def test_dialects_are_read_as_meant_and_sent_back_in_standard_form(server, arguments, ids):
    gold = row(calling(call("ping", {}), call("ping", {})), calling(call("ping", {})), saying("Done."))
    odd = {"function": {"name": "ping", "arguments": arguments}} | ids
    assert transcript(
        server, gold, calling(odd, odd), calling(odd), saying("Hi"), protocol="strict"
    ).score.success
    history = server.requests[-1]["messages"]
    sent = calls_of(history)
    assert [(each["type"], each["function"]["arguments"]) for each in sent] == [("function", "{}")] * 3
    assert [each["tool_call_id"] for each in history if each["role"] == "tool"] == [
        each["id"] for each in sent
    ]
    assert len({each["id"] for each in sent} - {""}) == 3


def test_reasoning_is_passed_back_as_received(server):
    thought = {"reasoning_content": "Hmm.", "reasoning_details": [{"type": "encrypted", "data": "x"}]}
    gold = row(calling(call("ping", {})), saying("Done."))
    transcript(server, gold, calling(call("ping", {})) | thought, saying([{"type": "text", "text": "Hi"}]))
    assert server.requests[-1]["messages"][1].items() >= thought.items()


def test_names_that_a_server_forbids_are_mapped_and_mapped_back(server):
    def fussy(request):
        names = [tool["function"]["name"] for tool in request["tools"]]
        if "." in json.dumps([names, calls_of(request["messages"])]) or len(set(names)) < 2:
            return Response(400, {"error": "invalid name"})
        return (
            saying("Done")
            if len(request["messages"]) > 1
            else calling(call(names[0], {"n": 1}), call(names[1], {}))
        )

    server.script = fussy
    gold = row(calling(call("a.b", {"n": 1}), call("a_b", {})), saying("Done."), tools=("a.b", "a_b"))
    [(_, found, _)] = score_tasks(
        [task_of(gold)], Candidate(model="m", api=Api(server.url)), Scoring(), Limits()
    )
    assert (found.score.success, [each.name for each in found.episode.calls]) == (True, ["a.b", "a_b"])


def test_half_a_surrogate_pair_does_not_stop_a_run(exam):
    exam.server.script = lambda request: saying("Sorry \ud83d")
    assert exam.run(where={"turn_policy": "irrelevant"}).candidates[0].successful_tasks == 1


def test_gold_that_speaks_before_it_calls_passes_under_fair(server):
    turns = saying("One moment."), calling(call("ping", {})), saying("Done.")
    assert transcript(server, row(*turns), *turns).score.success
    assert transcript(server, row(*turns), *turns[1:]).score.success
    assert transcript(server, row(*turns), turns[0], turns[0]).episode.stop.reason == "missing_call"


def test_gold_that_speaks_twice_before_the_user_does_passes_under_fair(server):
    turns = saying("I see."), saying("Shall I?"), calling(call("ping", {})), saying("Done.")
    gold = row(*turns)
    gold["messages"].insert(3, {"role": "user", "content": "Yes."})
    assert transcript(server, gold, *turns).score.success
    assert transcript(server, gold, *turns[1:]).score.success


@pytest.mark.parametrize("protocol", ["fair", "strict"])
def test_cut_off_arguments_are_the_models_failure_and_are_never_sent_back(exam, protocol):
    player = exam.play(with_arguments(lambda name, arguments: json.dumps(arguments)[:-3])).server.script
    exam.server.script = lambda request: Response(500) if calls_of(request["messages"]) else player(request)
    result = exam.run(
        protocol=protocol, where={"template_id": "track_one"}, overrides={"limits.max_retries": 3}
    )
    assert (result.status, exam.failures()) == ("complete", {"track_one": "malformed_arguments"})
    assert len(exam.server.requests) == 1


@pytest.mark.parametrize(
    ("reply", "reason", "hint"),
    [
        (saying(None) | {"reasoning_content": "No."}, "answer_only_in_reasoning", "reasoning parser"),
        (saying('<tool_call>{"name": "get_depot"}</tool_call>'), "call_left_in_content", "tool-call parser"),
    ],
)
def test_a_reply_that_the_server_did_not_parse_fails_with_its_own_code(exam, reply, reason, hint):
    exam.server.script = lambda request: reply
    outcome = exam.project.run(*exam.words("--mode", "trace"))
    assert set(exam.outcomes().values()) == {reason}
    assert all(f"turn.{reason}" in each["failure_codes"] for each in exam.results())
    assert (outcome.returncode, hint in outcome.stderr) == (0, True)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"name": "a_b", "parameters": {}}', "call_left_in_content"),
        (
            '```json\n[{"type": "function", "name": "a.b", "arguments": {"n": 1}}]\n```',
            "call_left_in_content",
        ),
        ("[a_b(n=1)]", "call_left_in_content"),
        ("<|channel|>commentary to=functions.a_b<|message|>{}", "call_left_in_content"),
        ("<think>I should decline.</think>\n", "answer_only_in_reasoning"),
        ("<think>No <tool_call> fits.</think> I cannot.", None),
        ('{"name": "Ada", "parameters": 3}', None),
        ("a_b() is all that I have, and it cannot do that.", None),
    ],
)
def test_an_unparsed_call_or_a_thought_is_no_refusal(server, text, reason):
    stop = transcript(server, row(saying("I cannot."), tools=("a.b",)), saying(text)).episode.stop
    assert (stop and stop.reason) == reason


def test_a_call_in_the_older_function_call_field_is_a_call(server):
    gold = row(calling(call("ping", {})), saying("Done."))
    older = saying(None) | {"function_call": {"name": "ping", "arguments": "null"}}
    assert transcript(server, gold, older, saying("Hi")).score.success


def test_a_made_up_name_goes_back_in_a_form_that_servers_take(exam):
    slips = calling(call("track_parcel<|channel|>commentary", {}), call("", {}))
    exam.play(lambda row, turns: [slips, *turns]).run(where={"template_id": "track_one"})
    names = [each["function"]["name"] for each in calls_of(exam.server.requests[-1]["messages"])]
    assert (exam.failures(), names) == ({}, ["track_parcel__channel__commentary", "_", "track_parcel"])


@pytest.mark.parametrize(
    "response",
    [
        Response(500, {"error": {"message": "Failed to parse input at pos 0: <tool_call>{"}}),
        Response(500, {"error": {"message": "error parsing tool call: raw='{', err=unexpected end"}}),
    ],
)
def test_a_call_that_the_server_rejects_is_the_models_one_reply(exam, response):
    exam.server.script = lambda request: response
    options = {"limit": 1, "mode": "trace", "overrides": {"limits.max_retries": 3}}
    result = exam.run(**options)
    assert (result.status, result.model_requests) == ("complete", 1)
    assert list(exam.failures().values()) == ["call_rejected_by_server"]
    assert exam.again(rescore=True, **options).model_requests == 0


def test_a_number_too_large_to_check_fails_only_its_task(server):
    gold = row(calling(call("ping", {"n": 1})), saying("Done."))
    schema = {"properties": {"n": {"multipleOf": 0.01}}}
    gold["tools"] = json.dumps([{"function": {"name": "ping", "parameters": schema}}])
    found = transcript(server, gold, calling(call("ping", {"n": 10**400})))
    assert found.episode.stop.reason == "malformed_arguments"


def test_a_call_matches_the_due_gold_call_though_a_later_one_is_spelled_like_it(server):
    turns = [calling(call("ping", {"n": 1})), calling(call("ping", {"n": 1.0})), saying("Done.")]
    assert transcript(server, row(*turns) | {"call_order": "strict"}, turns[1], *turns[1:]).score.success
