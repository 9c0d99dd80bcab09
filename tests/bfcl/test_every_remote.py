"""One suite for every kind of remote."""

import json
import random
from contextlib import closing

import msgspec
import pytest

import bfcl
from store.actions import seal
from store.connection import Connection
from store.digests import digest_of, digest_of_file, encode
from store.local import open_store
from store.remote import Remote
from store.transfers import action_name, object_name
from tests.support.remotes import PASSWORD, Folder, Nginx, SeaweedFS
from tests.support.tiny import tiny

REAL = [pytest.param(kind, marks=pytest.mark.real) for kind in (SeaweedFS, Nginx)]
WORDING = "task_templates.yaml", "Who wrote", "Who is the author of"


@pytest.fixture(scope="module", params=[Folder, *REAL], ids=lambda kind: kind.__name__)
def server(request, tmp_path_factory):
    with closing(request.param(tmp_path_factory.mktemp("server"))) as made:
        yield made


@pytest.fixture
def remote(server, monkeypatch):
    server.start()
    place = server.place()
    for name, value in {**server.environment, "BFCL_REMOTE": place.url}.items():
        monkeypatch.setenv(name, value)
    return place


@pytest.fixture
def first(built_starter, tmp_path):
    """The machine that built the benchmark."""
    return built_starter.copy(tmp_path / "first")


@pytest.fixture
def second(built_starter, tmp_path):
    """Another checkout, with an empty store."""
    return built_starter.copy(tmp_path / "second" / "elsewhere", warm=False)


def table_name(project):
    return "v1/" + object_name(digest_of_file(project.out / "benchmark.parquet"))


def forge(project, marker=b"forged"):
    """Upload a well-formed record of the whole build, whose benchmark is other bytes."""
    connection = Connection(Remote.required(None), "push")
    with open_store(project.store) as store:
        (run,) = store.runs.all()
        record, objects = store.actions.get(run.whole), store.objects
        file = objects.put_file(marker)
        tree = objects.put_tree(objects.get(run.files).files | {"benchmark.parquet": file})
        for digest in objects.closure([tree.digest]):
            connection.upload(object_name(digest), objects.location(digest))
    result = json.loads(bytes(record.result))
    result["value"]["files"] = repr(tree)
    forged = msgspec.structs.replace(record, result=msgspec.Raw(encode(result)), outputs=[tree.digest])
    connection.write(action_name(run.whole), seal(forged))


def stop_on(label, server):
    def progress(stage, finished, total):
        if stage == label:
            server.stop()

    return progress


def test_a_second_checkout_runs_nothing_and_gets_the_same_bytes(remote, first, second):
    first.build(push=True)
    result = second.build()
    assert (result.actions.executed, result.oracle_episodes, result.warnings) == (0, 0, [])
    assert result.actions.remote_hits == first.build().actions.local_hits > 0
    assert second.payloads() == first.payloads()
    assert first.json()["runtime"]["results_from"] == "local"
    assert second.json()["runtime"]["results_from"] == "unsigned_remote"
    bfcl.verify(second.out)


def test_a_wording_edit_on_the_second_checkout_runs_no_episode(remote, first, second):
    first.build(push=True)
    second.build()
    names = remote.names()
    for project in (first, second):
        project.edit(*WORDING)
    there, here = second.build(), first.build()
    assert there.oracle_episodes == 0 < there.actions.executed == here.actions.executed
    assert second.payloads() == first.payloads()
    assert second.json()["runtime"]["results_from"] == "unsigned_remote"
    assert remote.names() == names, "a build without --push wrote to the remote"


def test_a_pulled_run_is_restored_and_edited_with_no_remote(remote, first, second, tmp_path):
    (run_id,) = bfcl.cache_push(config=first.config, store=first.store).runs
    assert bfcl.cache_push(run_id, store=first.store).files == 0
    assert bfcl.cache_pull(run_id, store=second.store).files > 0
    bfcl.restore(run_id, tmp_path / "copy", store=second.store)
    assert bfcl.verify(tmp_path / "copy")
    assert (tmp_path / "copy/run_manifest.json").read_bytes() == (
        first.out / "run_manifest.json"
    ).read_bytes()
    second.edit(*WORDING)
    assert second.build(remote="").oracle_episodes == 0


def test_a_file_too_large_for_one_request_goes_there_and_back(remote, tmp_path):
    (project := tiny(tmp_path)).pack.joinpath("data.bin").write_bytes(
        data := random.Random(0).randbytes(11 << 20)
    )
    bfcl.cache_pull(project.build(push=True).run_id, store=tmp_path / "other")
    with open_store(tmp_path / "other") as store:
        assert store.objects.has(digest_of(data))


@pytest.mark.parametrize("harm", ["flipped", "missing"])
def test_a_damaged_object_costs_one_warning_and_a_push_mends_it(remote, first, second, harm):
    first.build(push=True)
    name = table_name(first)
    remote.flip(name) if harm == "flipped" else remote.files.delete(name)
    result = second.build(push=True)
    assert len(result.warnings) == 1 and "damaged" in result.warnings[0]
    assert result.oracle_episodes == 0 < result.actions.executed
    assert second.payloads() == first.payloads()
    assert remote.read(name) == (first.out / "benchmark.parquet").read_bytes()


def test_a_pull_of_a_damaged_run_fails_until_it_is_overwritten(remote, first, second):
    run_id = first.build(push=True).run_id
    remote.flip(table_name(first))
    with pytest.raises(bfcl.Error, match="--overwrite"):
        bfcl.cache_pull(run_id, store=second.store)
    assert bfcl.log(store=second.store) == []
    bfcl.cache_push(run_id, overwrite=True, store=first.store)
    assert bfcl.cache_pull(run_id, store=second.store).runs == [run_id]


def test_flipped_records_are_misses(remote, first, second):
    first.build(push=True)
    for name in remote.names("actions"):
        remote.flip(name)
    result = second.build()
    assert (result.actions.remote_hits, len(result.warnings)) == (0, 1)
    assert second.payloads() == first.payloads()
    assert second.json()["runtime"]["results_from"] == "local"


@pytest.mark.parametrize("forgers_key", [None, "a guess"])
def test_with_a_key_a_forged_record_is_a_miss(remote, first, second, monkeypatch, forgers_key):
    monkeypatch.setenv("BFCL_REMOTE_KEY", "the team's key")
    first.build(push=True)
    with monkeypatch.context() as forger:
        forger.setenv("BFCL_REMOTE_KEY", forgers_key) if forgers_key else forger.delenv("BFCL_REMOTE_KEY")
        forge(first)
    result = second.build()
    assert len(result.warnings) == 1 and "not signed" in result.warnings[0]
    assert result.actions.executed == 0
    assert second.payloads() == first.payloads()
    assert second.json()["runtime"]["results_from"] == "signed_remote"


def test_without_a_key_a_forged_record_is_believed_until_a_check(remote, first, second):
    first.build(push=True)
    forge(first)
    second.build()
    assert (second.out / "benchmark.parquet").read_bytes() == b"forged"
    assert second.build(check=True).evicted
    assert second.payloads() == first.payloads()


def test_two_pushers_at_once_leave_a_whole_cache(remote, first, second, built_starter, tmp_path):
    other = built_starter.copy(tmp_path / "other")
    pushers = [project.start("build", "--push") for project in (first, other)]
    said = [pusher.communicate(timeout=120)[1] for pusher in pushers]
    assert [pusher.returncode for pusher in pushers] == [0, 0], said
    assert not any(secret in text for text in said for secret in (PASSWORD, "s3cr3t"))
    result = second.build()
    assert (result.actions.executed, result.warnings) == (0, [])
    assert bfcl.cache_pull(other.json()["run_id"], store=second.store).files > 0


def test_a_server_that_dies_in_a_download_costs_one_warning(remote, first, second):
    first.build(push=True)
    result = second.build(progress=stop_on("download", remote.server))
    assert len(result.warnings) == 1 and "done without it" in result.warnings[0]
    assert "s3cr3t" not in result.warnings[0]
    assert result.oracle_episodes > 0
    assert second.payloads() == first.payloads()
    checked = bfcl.cache_fsck(store=second.store)
    assert checked.damaged_objects == checked.removed_actions == checked.incomplete_runs == []


def test_a_server_that_dies_in_a_push_is_an_error_and_holds_no_record(remote, first, second, monkeypatch):
    monkeypatch.setenv("BFCL_REMOTE_TIMEOUT", "1")
    error = first.refusal(push=True, progress=stop_on("upload", remote.server))
    assert error.status == 1 and "s3cr3t" not in str(error)
    monkeypatch.delenv("BFCL_REMOTE_TIMEOUT")
    remote.server.start()
    assert remote.names("objects") and not remote.names("actions") and not remote.names("runs")
    first.build(push=True)
    assert second.build().actions.executed == 0
