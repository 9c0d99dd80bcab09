"""What real servers send, and what an evaluation makes of it."""

import json

import pytest

from rules.evaluate.settings import Api, Candidate, Limits, Scoring
from rules.evaluate.sitting import score_rows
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
    [(_, found, _)] = score_rows(
        [gold], Candidate(model="m", api=Api(server.url)), Scoring(protocol), Limits()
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
    [(_, found, _)] = score_rows([gold], Candidate(model="m", api=Api(server.url)), Scoring(), Limits())
    assert (found.score.success, [each.name for each in found.episode.calls]) == (True, ["a.b", "a_b"])


def test_half_a_surrogate_pair_does_not_stop_a_run(exam):
    exam.server.script = lambda request: saying("Sorry \ud83d")
    assert exam.run(where={"turn_policy": "irrelevant"}).candidates[0].successful_tasks == 1


def test_gold_that_speaks_before_it_calls_passes_under_fair(server):
    turns = saying("One moment."), calling(call("ping", {})), saying("Done.")
    assert transcript(server, row(*turns), *turns).score.success
    assert transcript(server, row(*turns), *turns[1:]).score.success
    assert transcript(server, row(*turns), turns[0], turns[0]).episode.stop.reason == "missing_call"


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
