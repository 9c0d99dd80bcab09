"""`bfcl cache stats`, `fsck` and `gc`."""

import os
import shutil
from datetime import timedelta

import pytest

import bfcl
from store.local import open_store
from store.replies import Replies
from tests.rules.models.test_roles import obliging, with_roles
from tests.support.chat_server import ChatServer


def litter(data, age_s):
    with open_store() as store:
        path = store.objects.location(store.objects.put(data).digest)
    os.utime(path, (then := path.stat().st_mtime - age_s, then))
    return path


def test_collection_keeps_published_runs_and_the_work_behind_them(starter):
    old = starter.build().run_id
    starter.edit("task_templates.yaml", "Is {book_id} on", "Is {book_id} still on")
    starter.build()
    starter.build("expand", {"random_seed": 99})
    assert bfcl.cache_gc().removed.files > 0
    shutil.rmtree(starter.out)
    bfcl.restore(old)
    assert bfcl.verify(starter.out).id == old
    starter.edit("task_templates.yaml", "still on", "yet on")
    assert starter.build().oracle_episodes == 0


def test_a_forgotten_run_is_collected(starter):
    run_id = starter.build().run_id
    assert bfcl.cache_gc(forget=[run_id]).remaining_bytes < bfcl.cache_stats().bytes + 1000 < 50_000
    assert bfcl.log() == []


def test_a_run_is_forgotten_by_a_store_that_has_no_index_yet(starter):
    run_id = starter.build().run_id
    shutil.rmtree(starter.store / "index")
    bfcl.cache_gc(forget=[run_id])
    assert bfcl.log() == [] and not (starter.store / "index").is_file()


def test_replies_are_collected_only_on_request():
    with open_store() as store:
        Replies(store).put("request", b"paid for")
        os.utime(path := Replies(store).location("request"), (0, 0))
    bfcl.cache_gc()
    assert path.exists()
    bfcl.cache_gc(replies=True)
    assert not path.exists()


def test_collection_by_age_and_by_size_takes_the_least_recently_used():
    old, middling, new = (litter(bytes([n]) * 1000, age) for n, age in enumerate((9000, 5000, 10)))
    bfcl.cache_gc(max_age=timedelta(hours=2))
    assert [path.exists() for path in (old, middling, new)] == [False, True, True]
    bfcl.cache_gc(max_size=1500)
    assert [path.exists() for path in (middling, new)] == [False, True]


def test_fsck_removes_damage_and_names_the_run_that_it_hurt(starter):
    run_id = starter.build().run_id
    assert starter.run("cache", "fsck").returncode == 0
    with open_store() as store:
        table = store.objects.get(store.runs.get(run_id).files).files["benchmark.parquet"].content.digest
        store.objects.location(table).write_bytes(b"rot")
    found = bfcl.cache_fsck()
    assert (found.damaged_objects, found.incomplete_runs, bool(found.removed_actions)) == (
        [table],
        [run_id],
        True,
    )
    starter.build()
    assert bfcl.cache_fsck().incomplete_runs == []


def test_fsck_reports_a_run_that_cannot_be_read_and_passes_over_a_file_browsers_litter(starter):
    starter.build()
    for part in ("actions", "objects", "runs"):
        (starter.store / part / ".DS_Store").write_text("litter")
    for path in (*(starter.store / "runs").glob("[!.]*"), *(starter.store / "views").iterdir()):
        path.write_bytes(path.read_bytes().replace(b"library", b"\xffibrary"))
    found = bfcl.cache_fsck()
    assert (found.unreadable_runs, found.removed_actions) == (1, [])
    assert [starter.build().run_id] == [run.run_id for run in bfcl.log()]


def test_fsck_removes_replies_that_are_damaged_or_answer_another_request(starter):
    with open_store() as store:
        replies = Replies(store)
        for request in ("sound", "rotten", "misfiled"):
            replies.put(request, b"paid for")
    replies.location("rotten").write_bytes(replies.location("rotten").read_bytes()[:-1])
    shutil.copyfile(replies.location("sound"), replies.location("misfiled"))
    ended = starter.run("cache", "fsck")
    assert ended.returncode == 1 and "Removed 2 damaged model replies" in ended.stderr
    assert (replies.get("sound"), bfcl.cache_fsck().is_sound) == (b"paid for", True)


def test_an_action_whose_evidence_is_lost_runs_again(starter):
    with ChatServer(obliging) as server, open_store() as store:
        overrides = with_roles(starter, server.url, "paraphrase")
        steps = store.objects.get(store.runs.get(starter.build(overrides=overrides).run_id).trace)
        (evidence,) = {step.record.evidence for step in steps if step.record.replies}
        store.objects.location(evidence.digest).unlink()
        result = starter.build(overrides=overrides)
    assert result.actions.executed > 0 == result.model_requests


def test_the_commands_read_sizes_and_ages(starter):
    assert "objects" in starter.run("cache", "stats").stdout
    assert starter.run("cache", "gc", "--max-size", "1.5 GiB", "--max-age", "30d").returncode == 0
    assert "a number and a unit" in starter.run("cache", "gc", "--max-age", "30").stderr


def test_a_directory_of_other_things_or_a_newer_store_is_refused(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(bfcl.Error, match="neither a store nor empty"):
        bfcl.cache_gc(store=tmp_path)
    (tmp_path / "FORMAT").write_text("99\n")
    with pytest.raises(bfcl.Error, match="format '99'"):
        bfcl.cache_stats(store=tmp_path)
