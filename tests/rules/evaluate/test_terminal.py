"""The terminal says what to do about a failure that may not be the model's."""

import pytest
from click.testing import CliRunner

from bfcl.cli import main
from tests.support.chat_server import Response, completion
from tests.support.players import call, calling, saying


def said(exam, *words):
    """The exit status and the messages of a run on one task."""
    usual = "--store", exam.store, "--where", "template_id=track_one", "limits.max_retries=0"
    runner = CliRunner(env={"ARROW_DEFAULT_MEMORY_POOL": "system"})
    result = runner.invoke(main, list(map(str, exam.words(*usual, *words))))
    return result.exit_code, result.stderr


@pytest.mark.parametrize(
    ("reply", "hint"),
    [
        (Response(500, b"Failed to parse input at pos 0"), "Check its tool-call parser"),
        (saying("<tool_call>"), "tool-call parser and chat template"),
        (saying(None) | {"reasoning_content": "Hm."}, "reasoning parser"),
        (completion(saying("The par"), "length"), "Raise --max-tokens"),
    ],
)
def test_a_failure_that_the_server_may_have_caused_says_what_to_change(exam, reply, hint):
    exam.server.script = lambda request: reply
    status, messages = said(exam, "--mode", "trace")
    [first, second] = [line for line in messages.split("\n") if line.startswith("note:")]
    assert (status, first.startswith("note: 1 of m's episodes")) == (0, True)
    assert hint in first
    assert "--fresh" in second


def test_a_failure_that_a_setting_caused_names_it_and_blames_no_server(exam):
    _, too_few_turns = said(exam, "--mode", "trace", "--protocol", "strict", "limits.max_turns=1")
    exam.server.script = lambda request: calling(call("track_parcel", {"parcel_id": "PX-000000"}))
    _, no_oracle = said(exam, "--mode", "trace")
    assert "more turns in gold than limits.max_turns" in too_few_turns
    assert "Executable mode answers" in no_oracle
    assert "--fresh" not in too_few_turns + no_oracle


@pytest.mark.parametrize(("http_status", "hint"), [(400, "context length"), (429, "lower --concurrency")])
def test_an_http_error_is_quoted_with_its_remedy(exam, http_status, hint):
    exam.server.script = lambda request: Response(http_status, b"no")
    status, messages = said(exam, "--mode", "trace")
    assert (status, messages.count("note:")) == (5, 1)
    assert f"1 × candidate_call_failed: HTTP {http_status}: no" in messages
    assert hint in messages
    assert "again to retry the unscored" in messages


def test_a_models_own_failure_gets_no_hint(exam):
    exam.server.script = lambda request: saying("No idea.")
    status, messages = said(exam, "--mode", "trace")
    assert (status, "note:" in messages) == (0, False)
    assert "(partial), trace mode, fair protocol" in messages
    assert "Not for publication: eval.where, candidates.unpinned:m" in messages


def test_unscored_private_tasks_are_counted_though_the_table_has_none(exam):
    gold, published = exam.server.script, {row["messages"][1]["content"] for row in exam.project.rows()}
    exam.server.script = lambda request: (
        gold(request) if request["messages"][1]["content"] in published else Response(503)
    )
    status, messages = said(exam, "--mode", "held_out_eval", "held_out_eval.max_tasks_per_template=1")
    assert status == 5
    assert "1 held-out episodes unscored: candidate_call_failed" in messages
    assert "retry every task" in messages
