"""`show` and `cat`, and what every command prints."""

import base64
import hashlib
import json
import os
import pty

import pytest

import bfcl
from store.digests import digest_of


def test_a_task_reads_as_its_conversation(history):
    task_id = history.tasks("borrow")[0]
    lines, messages = (
        history.ask(bfcl.show, task_id).lines,
        history.rows[history.retitled][task_id]["messages"],
    )

    assert [line.role for line in lines] == [
        "system",
        *["user", "assistant"] * 2,
        "user",
        "call",
        "result",
        "assistant",
    ]
    assert [line.text for line in lines if line.role != "call"] == [
        each["content"] for each in messages if each["content"]
    ]
    assert (lines[-3].text, lines[-3].arguments["confirm"]) == ("lend_book", "true")


def test_a_task_is_shown_as_the_chosen_run_had_it_and_from_a_directory_with_no_store(history, tmp_path):
    task_id = history.tasks("look_up")[0]

    assert history.ask(bfcl.show, task_id, run=history.first).lines[1].text.endswith("on the shelf?")
    assert bfcl.show(task_id[:-3], run=history.project.out, store=tmp_path) == history.ask(bfcl.show, task_id)


def test_a_dropped_task_is_shown_as_far_as_it_was_made(troubled):
    shown = bfcl.show(troubled.ids["crash"], store=troubled.store)

    assert [(line.role, line.text) for line in shown.lines][:2] == [
        ("user", "Please do crash."),
        ("call", "act"),
    ]
    assert shown.drop.reason == "executable_replay_failed"


def test_an_episode_stands_beside_its_gold_with_the_differing_argument_marked(history):
    passed, failed = history.ask(bfcl.show, history.tasks("borrow")[0], run=history.folder("both")).episodes
    printed = history.project.run("show", failed.task_id, "--run", history.folder("both")).stdout

    assert (passed.success, failed.success, len(failed.exchanges)) == (True, False, 3)
    assert [side[0].marked for side in (failed.exchanges[-1].gold, failed.exchanges[-1].candidate)] == [
        ["weeks"]
    ] * 2
    assert not any(line.marked for each in passed.exchanges for line in each.gold + each.candidate)
    assert printed.count("»weeks=") == 2


def test_markup_and_escapes_from_a_fixture_or_a_model_stay_text_in_the_terminal(history):
    austen = next(each for each in history.ask(bfcl.uses, "BK-101").tasks if "look_up__" in each)
    unknown = history.tasks("look_up_unknown")[0]
    for words in (("show", austen), ("show", unknown, "--run", history.folder("sloppy"))):
        printed = on_a_terminal(history.project, *words)
        assert "<img src=x" in printed
        assert "[2J" in printed
        assert not any(escape in printed for escape in ("\x1b[2J", "\x9b"))


def on_a_terminal(project, *words):
    ours, theirs = pty.openpty()
    with (
        project.start(*words, stdout=theirs, stderr=theirs, env={"COLUMNS": "2000"}),
        os.fdopen(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        chunks = []
        while True:
            try:
                chunks.append(screen.read(1 << 16))
            except OSError:  # How Linux says that the other end is closed.
                break
            if not chunks[-1]:
                break
    return b"".join(chunks).decode()


def test_any_object_is_read_by_either_hash(history):
    for path in (history.project.out / "benchmark.parquet", history.project.pack / "backend.py"):
        data = path.read_bytes()
        hashes = digest_of(data), digest_of(data)[:10], hashlib.sha256(data).hexdigest()[:10]
        assert [history.ask(bfcl.cat, each).data for each in hashes] == [data] * 3
    for name, cause in (("0" * 64, "names nothing"), ("../FORMAT", "is no hash")):
        with pytest.raises(bfcl.Error, match=cause):
            history.ask(bfcl.cat, name)


def test_bytes_go_to_a_pipe_as_they_are_and_never_to_a_terminal(history):
    data = (history.project.out / "benchmark.parquet").read_bytes()
    words = "cat", digest_of(data)

    assert history.project.run(*words, text=False).stdout == data
    assert base64.b64decode(json.loads(history.project.run(*words, "--json").stdout)["base64"]) == data
    assert "is not text" in on_a_terminal(history.project, *words)


def test_each_command_prints_for_people_and_as_json(history):
    task_id, scores = history.tasks("look_up")[0], history.scores
    for words, phrase, key in (
        (("why", history.folder("sloppy")), "backend.py", "source"),
        (("uses", "look_up"), scores["perfect"].eval_run_id, "scores"),
        (("diff", history.first, history.reworded), "← template look_up", "outdated_scores"),
        (("diff", history.folder("perfect"), history.folder("sloppy")), "McNemar", "candidates"),
        (("show", task_id), "get_book(book_id=", "lines"),
    ):
        assert phrase in history.project.run(*words).stdout
        assert json.loads(history.project.run(*words, "--json").stdout)[key]
