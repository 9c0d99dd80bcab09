"""What sharing does whatever the remote: what moves and when, outages, secrets and partial stores."""

import json
import shutil
import sys
import time
from contextlib import closing

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import bfcl
from rules.generate.prepare import Prepared
from store.actions import seal
from store.connection import Connection
from store.digests import decode, digest_of, digest_of_file, encode
from store.local import open_store
from store.remote import Remote
from store.transfers import action_name, object_name
from store.uploads import Uploads
from tests.rules.models.test_roles import ALL, obliging, with_roles
from tests.support.chat_server import ChatServer
from tests.support.embedding import embedded, served_embedder, three_wordings
from tests.support.players import Player
from tests.support.remotes import free_ports, scripted_web
from tests.support.tiny import results, tiny
from tests.support.translators import Job, translating

SECRET = "hunter2"


@pytest.fixture
def web(tmp_path, monkeypatch):
    (tmp_path / "www").mkdir()
    with scripted_web(tmp_path / "www") as server:
        monkeypatch.setenv("BFCL_REMOTE", server.url)
        yield server


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BFCL_REMOTE", str(tmp_path / "shared cache 100%"))
    return tmp_path / "shared cache 100%"


@pytest.fixture(scope="module")
def built_tiny(tmp_path_factory):
    project = tiny(tmp_path_factory.mktemp("tiny"))
    project.build(remote="")
    return project


@pytest.fixture
def first(built_tiny, tmp_path):
    return built_tiny.copy(tmp_path / "first")


@pytest.fixture
def second(tmp_path):
    return tiny(tmp_path / "second")


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_a_build_fetches_one_record_and_what_its_directory_shows(web, first, second):
    first.build(push=True)
    web.requests.clear()
    stages = set()
    second.build(progress=lambda stage, *_: stages.add(stage))
    assert {method for method, _ in web.requests} == {"GET"} and stages == {"download"}
    shown = {"v1/" + object_name(digest_of_file(path)) for path in files_in(second.out)}
    others = [name.split("/")[1] for _, name in web.requests if name not in shown]
    assert sorted(others) == ["actions", "objects", "objects", "objects"]  # The tree, manifest and trace.


def test_a_partial_target_fetches_nothing_of_later_stages(web, first, second):
    first.build(push=True)
    web.requests.clear()
    assert second.build("expand").actions.executed == 1  # Its shorter chain of checkpoints.
    later = first.out / "stage_cache/replay_validated_tasks.parquet", first.out / "benchmark.parquet"
    assert not {("GET", "v1/" + object_name(digest_of_file(path))) for path in later} & set(web.requests)


def test_a_remote_costs_a_no_op_build_no_request_and_no_import(web, first):
    first.build()
    done = first.run("build", command=[sys.executable, "-X", "importtime", "-m", "bfcl"])
    assert "Up to date" in done.stderr and web.requests == []
    assert "obstore" not in done.stderr and "concurrent.futures" not in done.stderr


@pytest.mark.parametrize("url", ["gs://bucket/cache", "az://bucket/cache"])
def test_google_and_azure_buckets_are_reached_with_their_own_variables(web, first, second, monkeypatch, url):
    account = dict.fromkeys(("client_email", "private_key", "private_key_id"), "")
    environment = {
        "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account | {"gcs_base_url": web.url, "disable_oauth": True}),
        "GOOGLE_BASE_URL": web.url,
        "AZURE_STORAGE_ACCOUNT_NAME": "team",
        "AZURE_STORAGE_ACCOUNT_KEY": "c2VjcmV0",
        "AZURE_STORAGE_ENDPOINT": web.url,
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    first.build(remote=url, push=True)
    assert second.build(remote=url).actions.executed == 0
    assert all(name.startswith("bucket/cache/v1/") for _, name in web.requests)


def test_objects_go_up_before_records_and_the_run_last(web, first):
    first.build(push=True)
    parts = [name.split("/")[1] for method, name in web.requests if method == "PUT"]
    assert parts == sorted(parts, key=["objects", "actions", "runs"].index) and parts[-1] == "runs"


def test_a_store_with_part_of_a_run_is_sound_and_survives_collection(folder, first, second, tmp_path):
    first.build(push=True)
    run_id = second.build().run_id
    assert bfcl.cache_gc(store=second.store).removed.files == 0
    checked = bfcl.cache_fsck(store=second.store)
    assert (checked.actions, checked.removed_actions, checked.incomplete_runs) == (1, [], [])
    assert second.build(remote="").status == "up_to_date"
    assert second.build(push=True).pushed.runs == [run_id]
    assert "only part of the run" in str(second.refusal(push=True, remote=tmp_path / "another"))

    bfcl.cache_pull(config=second.config, store=second.store)
    with open_store(second.store) as store:
        run = store.runs.get(run_id)
        steps = store.objects.get(run.trace)
        assert all(map(store.objects.has, store.objects.closure(run.objects(steps))))
        assert all(map(store.actions.get, run.keys(steps)))
    assert second.build(push=True, remote=tmp_path / "another").pushed.runs == [run_id]


def test_a_dry_run_foresees_what_a_build_with_the_remote_would_run(folder, first, second):
    first.build(push=True)
    second.build()
    assert bfcl.dry_run(second.config, store=second.store, remote="").status == "up_to_date"
    for project in (first, second):
        project.edit("task_templates.yaml", "Please do", "Do")
    here = bfcl.dry_run(first.config, store=first.store, remote="")
    there = bfcl.dry_run(second.config, store=second.store)
    assert str(here).replace(str(first.root), str(second.root)) == str(there)
    assert {"fresh", "stale"} <= {stage.state for stage in there.stages}


def test_objects_that_the_store_lost_come_back_from_the_remote(folder, first):
    first.build(push=True)
    payloads = first.payloads()
    for path in files_in(first.store / "objects"):
        path.write_bytes(b"rot")
    shutil.rmtree(first.out)
    assert first.build().actions.executed == 0
    assert first.payloads() == payloads


def test_a_second_checkout_of_a_build_with_every_role_sends_no_request(folder, starter, tmp_path):
    with ChatServer(obliging) as server:
        overrides = with_roles(starter, server.url, *ALL)
        assert starter.build(overrides=overrides, push=True).model_requests > 0
        second = starter.copy(tmp_path / "second", warm=False)
        server.requests.clear()
        result = second.build(overrides=overrides)
    assert (server.requests, result.oracle_episodes, result.warnings) == ([], 0, [])
    assert second.payloads() == starter.payloads()


def test_model_replies_travel(folder, tmp_path):
    first, second, third = (three_wordings(tmp_path / name) for name in ("first", "second", "third"))
    with served_embedder() as (server, overrides):
        run_id = first.build(overrides=overrides, push=True).run_id
        assert second.build(overrides=overrides).model_requests == 0
        assert second.payloads() == first.payloads() and len(embedded(server)) == 3
        bfcl.cache_pull(run_id, store=third.store)
        for project, remote in ((second, folder), (third, "")):
            server.requests.clear()
            project.edit("task_templates.yaml", "Please finish", "Please complete")
            project.build(overrides=overrides, remote=remote, jobs=2)
            assert embedded(server) == ["[user] Please complete <word>."]


def test_a_reply_from_the_remote_shows_in_the_manifest(folder, tmp_path):
    first, second = three_wordings(tmp_path / "first"), three_wordings(tmp_path / "second")
    with served_embedder() as (_, overrides):
        first.build(overrides=overrides, push=True)
        shutil.rmtree(folder / "v1/actions")  # As after an upgrade, which changes every action's key.
        result = second.build(overrides=overrides)
    assert (result.actions.remote_hits, result.model_requests) == (0, 0)
    assert second.payloads() == first.payloads()
    assert second.json()["runtime"]["results_from"] == "unsigned_remote"


def test_what_a_pack_reads_outside_is_checked_where_a_record_is_used(folder, tmp_path):
    (rate := tmp_path / "rate").write_text("low")
    body = f"word += open({str(rate)!r}).read()"
    first, same, other = (tiny(tmp_path / name, body=body) for name in ("first", "same", "other"))
    first.build(push=True)
    assert same.build().oracle_episodes == 0
    rate.write_text("high")
    assert other.build().warnings == []
    assert results(other)["odd"] == [{"word": "oddhigh"}]


def test_a_run_with_a_mishap_cannot_be_pushed(folder, tmp_path):
    project = tiny(tmp_path, body="if word == 'odd':\n    os.kill(os.getpid(), 9)")
    with pytest.raises(bfcl.Error, match="never shared"):
        bfcl.cache_push(project.build().run_id, store=project.store)
    assert files_in(folder) == []


def cut_short(handler, data):
    handler.wfile.write(data[: len(data) // 2])
    handler.close_connection = True


def trickle(handler, data):
    for byte in data:
        handler.wfile.write(bytes([byte]))
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"status": 503}, "503"),
        ({"status": 403}, "403"),
        ({"delay_s": 5}, "timed out"),
        ({"send": cut_short}, "broke off"),
        ({"send": trickle}, "too slow"),
    ],
)
def test_a_failing_remote_costs_one_warning_and_a_local_build(web, first, second, monkeypatch, fault, cause):
    first.build(push=True)
    web.requests.clear()
    vars(web).update(fault)
    monkeypatch.setenv("BFCL_REMOTE_TIMEOUT", "0.5")
    result = second.build()
    (warning,) = result.warnings
    assert cause in warning and result.notes == [] and len(web.requests) <= 3
    assert second.payloads() == first.payloads()


def test_answers_that_each_beat_the_timeout_do_not_add_up_without_end(web, second, monkeypatch):
    web.delay_s = 0.3
    monkeypatch.setenv("BFCL_REMOTE_TIMEOUT", "1")
    (warning,) = second.build().warnings
    assert "too slow" in warning


def test_the_command_warns_of_a_remote_that_is_down_and_fails_a_push(second, monkeypatch):
    url = f"http://me:{SECRET}@127.0.0.1:{free_ports(1)[0]}/cache?token={SECRET}"
    monkeypatch.setenv("BFCL_REMOTE_KEY", SECRET)
    monkeypatch.setenv("BFCL_REMOTE_TIMEOUT", "0.2")
    built, pushed = (
        second.run("build", "--remote", url, "--json"),
        second.run("cache", "push", "--remote", url),
    )
    assert built.returncode == 0 and built.stderr.count("warning:") == 1
    assert "Connection refused" in json.loads(built.stdout)["warnings"][0]
    assert pushed.returncode == 1 and pushed.stderr.startswith("error: http://127.0.0.1:")
    assert SECRET not in built.stdout + built.stderr + pushed.stdout + pushed.stderr


def test_the_commands_push_and_pull_and_leave_no_secret_anywhere(web, first, second, tmp_path, monkeypatch):
    monkeypatch.setenv("BFCL_REMOTE", web.url.replace("//", f"//me:{SECRET}@") + f"/cache?token={SECRET}")
    monkeypatch.setenv("BFCL_REMOTE_KEY", SECRET)
    pushed = first.run("cache", "push", "--json")
    (run_id,) = json.loads(pushed.stdout)["runs"]
    done = [pushed, second.run("cache", "pull", run_id), second.run("restore", run_id), second.run("build")]
    assert [each.returncode for each in done] == [0] * 4
    assert (second.root / run_id / "run_manifest.json").exists()
    assert not any(SECRET in each.stdout + each.stderr for each in done)
    assert not [path for path in files_in(tmp_path) if SECRET.encode() in path.read_bytes()]


@given(st.text(), st.sampled_from(["https://me:{}@host/cache", "https://host/cache?sig={}", "ftp://{}@host"]))
def test_no_password_however_it_is_typed_is_shown(text, form):
    try:
        shown = Remote(form.format(SECRET + text + SECRET)).name
    except bfcl.Error as error:
        shown = str(error)
    assert SECRET not in shown


def test_signed_records_serve_readers_without_the_key_but_not_under_another_name(
    folder, first, second, monkeypatch
):
    monkeypatch.setenv("BFCL_REMOTE_KEY", "key\n")
    first.build(push=True)
    monkeypatch.delenv("BFCL_REMOTE_KEY")
    assert second.build().actions.executed == 0
    assert second.json()["runtime"]["results_from"] == "unsigned_remote"
    monkeypatch.setenv("BFCL_REMOTE_KEY", "key")
    one, other = (str(path.relative_to(folder / "v1")) for path in files_in(folder / "v1/actions")[:2])
    shutil.copy(folder / "v1" / one, folder / "v1" / other)
    connection = Connection(Remote.required(None), "pull")
    assert connection.read(one) and connection.read(other) is None


def test_what_was_taken_without_the_key_is_neither_used_nor_signed_with_it(
    folder, first, second, monkeypatch
):
    first.build(push=True)
    run_id = second.build().run_id
    monkeypatch.setenv("BFCL_REMOTE_KEY", "key")
    with pytest.raises(bfcl.Error, match="would sign"):
        bfcl.cache_push(run_id, store=second.store)
    result = second.build(push=True)
    assert result.oracle_episodes > 0 == result.actions.local_hits + result.actions.remote_hits


def test_a_run_pulled_without_the_key_is_neither_restored_nor_signed_until_it_is_pulled_with_it(
    folder, first, second, tmp_path, monkeypatch
):
    monkeypatch.setenv("BFCL_REMOTE_KEY", "key")
    run_id = first.build(push=True).run_id
    monkeypatch.delenv("BFCL_REMOTE_KEY")
    bfcl.cache_pull(run_id)
    monkeypatch.setenv("BFCL_REMOTE_KEY", "key")
    for use in (bfcl.cache_push, lambda name: bfcl.restore(name, tmp_path / "back")):
        with pytest.raises(bfcl.Error, match="taken from a remote without"):
            use(run_id)
    with pytest.raises(bfcl.Error, match="lacks this run's inputs"):
        bfcl.verify(first.out, rebuild=True)
    bfcl.cache_pull(run_id)
    assert bfcl.restore(run_id, tmp_path / "back").is_current
    assert second.build(remote="", store=tmp_path / "store").actions.executed == 0


def test_a_reply_taken_without_the_key_is_asked_for_again_with_it(folder, tmp_path, monkeypatch):
    first, second = three_wordings(tmp_path / "first"), three_wordings(tmp_path / "second")
    with served_embedder() as (server, overrides):
        first.build(overrides=overrides, push=True)
        shutil.rmtree(folder / "v1/actions")
        second.build(overrides=overrides)
        monkeypatch.setenv("BFCL_REMOTE_KEY", "key")
        server.requests.clear()
        second.build(overrides=overrides, remote="")
    assert len(embedded(server)) == 3


@pytest.mark.parametrize("is_true", [True, False])
def test_an_answer_taken_without_the_key_does_not_come_back_through_the_model_cache(
    folder, starter, tmp_path, monkeypatch, is_true
):
    def other_words(request):
        return json.loads(json.dumps(obliging(request)).replace("Hello.", "Howdy."))

    scripts = [obliging if is_true else other_words]
    with ChatServer(lambda request: scripts[-1](request)) as server:
        overrides = with_roles(starter, server.url, "paraphrase")
        starter.build("render", overrides, push=True)
        second = starter.copy(tmp_path / "second", warm=False)
        assert second.build("render", overrides).model_requests == 0
        scripts.append(obliging)
        monkeypatch.setenv("BFCL_REMOTE_KEY", "key")
        if not is_true:
            assert "paraphrase_io_cache.jsonl: holds answers" in str(second.refusal("render", overrides))
            (second.out / "stage_cache/paraphrase_io_cache.jsonl").unlink()
        assert bool(second.build("render", overrides).model_requests) == is_true
    rendered = str(second.rows("stage_cache/rendered_conversations.parquet"))
    assert "Hello." in rendered and "Howdy." not in rendered


def test_a_translation_made_of_unsigned_replies_is_not_kept_or_signed_with_the_key(
    folder, starter, tmp_path, monkeypatch
):
    job = Job(starter.copy(tmp_path / "second"))
    with ChatServer(translating()) as server:
        Job(starter).translate(server, push=True)
        assert job.translate(server).model_requests == 0
        assert job.translate(server).status == "up_to_date"
        monkeypatch.setenv("BFCL_REMOTE_KEY", "key")
        assert "translation_io_cache.jsonl: holds answers" in str(job.refusal(server))
        (job.out / "stage_cache/translation_io_cache.jsonl").unlink()
        assert job.translate(server, push=True).model_requests > 0


def test_a_forged_record_cannot_make_a_build_run_other_code(folder, first, second, tmp_path):
    first.build("prepare", push=True)
    connection = Connection(Remote.required(None), "push")
    with open_store(first.store) as store:
        steps = store.objects.get(store.runs.all()[0].trace)
        (record,) = [step.record for step in steps if step.record.action.rule.endswith(":Prepare")]
        prepared = decode(record.result, Prepared)
        backend = store.objects.put_file(f"open({str(tmp_path / 'ran')!r}, 'w')".encode())
        files = store.objects.get(prepared.code.files).files | {prepared.code.backend: backend}
        tree = store.objects.put_tree(files)
        with closing(Uploads(store, Connection(connection.remote, "push"))) as uploads:
            uploads.objects([tree.digest])
    forged = replace(prepared, code=replace(prepared.code, files=tree))
    connection.write(action_name(record.key), seal(replace(record, result=msgspec.Raw(encode(forged)))))
    assert "code that is not in the pack" in str(second.refusal())
    assert not (tmp_path / "ran").exists()
    assert second.build(check=True, push=True).evicted


def test_translations_and_evaluations_travel_and_are_restored(folder, starter, tmp_path):
    with ChatServer(translating()) as translator, ChatServer(Player(starter.rows())) as model:
        runs = [
            Job(starter).translate(translator).translation_id,
            bfcl.evaluate(starter.out, model="m", base_url=model.url, out=tmp_path / "scores").eval_run_id,
        ]
    bfcl.cache_push(*runs)
    bfcl.cache_pull(*runs, store=(other := tmp_path / "other"))
    for name, run_id in zip(("de", "scored"), runs, strict=True):
        assert bfcl.restore(run_id, tmp_path / name, store=other).is_current
        assert bfcl.verify(tmp_path / name).id == run_id
    with pytest.raises(bfcl.Error, match="is not empty"):
        bfcl.restore(runs[1], tmp_path / "de")


@pytest.mark.parametrize("name", ["../../escaped", "ABSOLUTE", "stage_cache/../../../escaped"])
def test_a_trees_names_cannot_leave_the_view(folder, first, second, tmp_path, name):
    first.build(push=True)
    connection = Connection(Remote.required(None), "push")
    with open_store(first.store) as store:
        record = store.actions.get(store.runs.all()[0].whole)
        file = store.objects.get(store.runs.all()[0].files).files["benchmark.parquet"]
    tree = encode({"files": {name.replace("ABSOLUTE", str(tmp_path / "escaped")): file}, "type": "tree"})
    connection.upload(object_name(digest_of(tree)), tree)
    result = json.loads(bytes(record.result))
    result["value"]["files"] = f"blake3:{digest_of(tree)}"
    connection.write(action_name(record.key), seal(replace(record, result=result)))
    assert len(second.build().warnings) == 1
    assert second.payloads() == first.payloads() and not list(tmp_path.rglob("escaped"))


def test_the_names_in_an_actions_result_cannot_leave_the_view(folder, first, second, tmp_path):
    first.build("expand", push=True)
    with open_store(first.store) as store:
        steps = store.objects.get(store.runs.all()[0].trace)
    (record,) = [step.record for step in steps if step.record.action.rule.endswith(":Prepare")]
    result = bytes(record.result).replace(b"pack_manifest.json", b"../../../escaped")
    forged = seal(replace(record, result=msgspec.Raw(result)))
    Connection(Remote.required(None), "push").write(action_name(record.key), forged)
    assert "cannot hold the name" in str(second.refusal("prepare"))
    assert not list(tmp_path.rglob("escaped"))


def test_a_record_cannot_name_a_path_as_a_digest(folder, first, second):
    first.build(push=True)
    with open_store(first.store) as store:
        record = store.actions.get(store.runs.all()[0].whole)
    body = encode(msgspec.structs.asdict(record) | {"outputs": [f"..{'/..' * 20}{first.config}"]})
    Connection(Remote.required(None), "push").write(
        action_name(record.key), digest_of(body).encode() + b"\n" + body
    )
    assert len(second.build().warnings) == 1 and first.config.exists()


@pytest.mark.parametrize(
    ("environment", "words"),
    [
        ({"BFCL_REMOTE": "ftp://host/cache"}, "s3://"),
        ({"BFCL_REMOTE": "file://relative/cache"}, "s3://"),
        ({"BFCL_REMOTE": "http://[broken"}, "s3://"),
        ({"BFCL_REMOTE": "s3:/bucket/cache"}, "s3://"),
        ({"BFCL_REMOTE": "localhost:8080/cache"}, "s3://"),
        ({"BFCL_REMOTE_KEY": ""}, "set but empty"),
        ({"BFCL_REMOTE_TIMEOUT": "10s"}, "number of seconds"),
    ],
)
def test_a_bad_setting_is_refused(folder, second, monkeypatch, environment, words):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    error = second.refusal()
    assert error.status == 2 and words in str(error)


@pytest.mark.parametrize("what", ["store", "remote"])
@pytest.mark.parametrize(
    ("place", "cause"), [("pack/cache", "inside the pack"), ("out/e/exports/c", "clears")]
)
def test_a_cache_is_kept_out_of_the_pack_and_of_what_a_build_clears(second, what, place, cause):
    assert cause in str(second.refusal(overrides={"expt_name": "e"}, **{what: second.root / place}))


def test_push_and_pull_say_what_they_lack(first, second, tmp_path):
    def refusal(function, *runs, **options):
        with pytest.raises(bfcl.Error) as caught:
            function(*runs, config=second.config, store=second.store, **options)
        return str(caught.value)

    assert "BFCL_REMOTE" in refusal(bfcl.cache_push)
    assert "No such file" in refusal(bfcl.cache_pull, "run", remote=tmp_path / "remote")
    assert "Build first" in refusal(bfcl.cache_push, remote=tmp_path / "remote")
    assert "full id" in refusal(bfcl.cache_pull, "run", remote=tmp_path / "remote")
