import json
import shutil
import threading

import bfcl
from store.digests import digest_of
from store.local import open_store
from tests.support.chat_server import ChatServer, Response
from tests.support.processes import eventually
from tests.support.translators import PARAMS, Asked, translating

IN_FLIGHT = f"{PARAMS}.inference_parameters.max_parallel_requests"


def test_a_rerun_asks_nothing_and_touches_nothing(job, server):
    job.translate(server)
    written = (job.out / "translation_manifest.json").stat().st_mtime_ns
    again = job.translate(server)
    assert (again.status, again.model_requests) == ("up_to_date", 0)
    assert (job.out / "translation_manifest.json").stat().st_mtime_ns == written


def test_the_store_alone_or_the_journal_alone_gives_the_same_bytes(job, server, tmp_path):
    job.translate(server)
    payloads = job.payloads()
    shutil.rmtree(job.out)
    assert job.translate(server).model_requests == 0 and job.payloads() == payloads
    (job.out / "benchmark.de.parquet").unlink()
    assert job.translate(server, store=tmp_path / "empty").model_requests == 0 and job.payloads() == payloads


def test_a_journal_from_elsewhere_wins_over_an_up_to_date_translation(job, server, tmp_path):
    journal = job.out / "stage_cache/translation_io_cache.jsonl"
    with ChatServer(translating(lambda asked, text: text + "!" * asked.is_forward)) as other:
        theirs = job.translate(other, store=tmp_path / "theirs"), journal.read_bytes()
    shutil.rmtree(job.out)
    assert job.translate(server).translation_id != theirs[0].translation_id
    journal.write_bytes(theirs[1])
    assert job.translate(server).translation_id == theirs[0].translation_id


def test_a_damaged_object_in_the_store_is_made_again(job, server):
    job.translate(server)
    payloads = job.payloads()
    with open_store(job.project.store) as store:
        damaged = store.objects.location(digest_of(payloads["benchmark.de.parquet"]))
    damaged.unlink()
    damaged.write_bytes(b"rot")
    (job.out / "benchmark.de.parquet").unlink()
    assert job.translate(server).model_requests == 0 and job.payloads() == payloads


def test_replies_that_were_pushed_spare_another_machine_every_request(job, server, tmp_path):
    first, remote = job.translate(server), tmp_path / "remote"
    pushing = job.project.run("translate", f"{PARAMS}.base_url={server.url}", "--remote", remote, "--push")
    assert f"Pushed {first.translation_id}" in " ".join(pushing.stderr.split())
    shutil.rmtree(job.out)
    assert job.translate(server, store=tmp_path / "dry", remote=remote, dry_run=True).model_requests == 0
    again = job.translate(server, store=tmp_path / "other", remote=remote)
    assert (again.model_requests, again.translation_id, again.warnings) == (0, first.translation_id, [])
    shutil.rmtree(job.out)
    alone = job.translate(server, store=tmp_path / "alone", remote=tmp_path / "missing")
    assert alone.model_requests == first.model_requests and "cannot be used" in alone.warnings[0]


def test_the_cache_commands_move_a_translation_with_its_replies(job, server, tmp_path):
    run_id, remote = job.translate(server).translation_id, tmp_path / "remote"
    assert job.translate(server).status == "up_to_date"
    bfcl.cache_push(run_id, remote=remote, store=job.project.store)
    bfcl.cache_pull(run_id, remote=remote, store=tmp_path / "other")
    shutil.rmtree(job.out)
    again = job.translate(server, store=tmp_path / "other")
    assert (again.model_requests, again.translation_id) == (0, run_id)


def test_a_run_that_was_killed_sends_no_answered_request_again(job, server, tmp_path):
    released = threading.Event()

    def stalling(_, text):
        if len(first.requests) > 3:
            released.wait(60)
        return text

    with ChatServer(translating(stalling)) as first:
        with job.project.start("translate", f"{PARAMS}.base_url={first.url}", f"{IN_FLIGHT}=1") as process:
            eventually(lambda: len(first.requests) == 4)
            process.kill()
        released.set()
    assert not job.payloads()
    job.translate(server)
    assert [each in server.requests for each in first.requests] == [False, False, False, True]
    resumed = job.payloads()
    shutil.rmtree(job.out)
    job.translate(server, store=tmp_path / "empty")
    assert job.payloads() == resumed


def test_an_outage_fails_the_run_and_keeps_every_reply(job, server):
    due = job.translate(server, dry_run=True).model_requests
    answered = []

    def failing(asked, text):
        if "\n" in asked.text or len(answered) >= 3:
            return Response(503, b"overloaded")
        answered.append(asked)
        return text

    with ChatServer(translating(failing)) as first:
        error = job.refusal(first, {f"{PARAMS}.inference_parameters.max_retries": 1})
    assert error.status == 5 and "overloaded" in str(error)
    assert 0 < job.translate(server).model_requests == due - len(answered) < due


def test_editing_one_template_asks_only_about_it(job, server):
    job.translate(server)
    job.project.edit("task_templates.yaml", 'en: "', 'en: "Good morning. ')
    job.project.build()
    server.requests.clear()
    assert job.translate(server).status == "translated"
    there, _back = map(Asked.of, server.requests)
    assert "Good morning." in there.text
    assert job.manifest()["source_run_id"] == job.project.json()["run_id"]


def test_other_weights_are_asked_afresh(job, server):
    first = job.translate(server)
    assert job.translate(server, {f"{PARAMS}.revision": "b" * 40}).model_requests == first.model_requests


def test_a_refusal_leaves_the_standing_translation_whole(job, server):
    first = job.translate(server)
    with ChatServer(translating(lambda *_: "")) as mute:
        job.refusal(mute, {f"{PARAMS}.revision": "b" * 40})
    assert bfcl.verify(job.out).id == first.translation_id


def test_a_dry_run_says_how_many_requests_a_run_sends(job, server):
    outcome = job.project.run("translate", "--dry-run", "--json", f"{PARAMS}.base_url={server.url}")
    due = json.loads(outcome.stdout)["model_requests"]
    assert f"Would send {due} model requests" in outcome.stderr
    assert not server.requests and not job.out.exists()
    assert job.translate(server).model_requests == due > 0
    assert job.translate(server, dry_run=True).model_requests == 0


def test_as_many_requests_are_in_flight_as_the_config_allows(job):
    together = threading.Barrier(3, timeout=60)

    def waiting(_, text):
        if len(server.requests) <= 3:
            together.wait()
        return text

    with ChatServer(translating(waiting)) as server:
        job.translate(server, {IN_FLIGHT: 3})
    assert not together.broken
