"""One suite for worker processes on this machine and for Dask workers."""

import shutil
import signal
from pathlib import Path

import dask
import pytest

import rules
from tests.support.cluster import Cluster
from tests.support.embedding import embedded, served_embedder, three_wordings
from tests.support.processes import eventually, mentioning
from tests.support.remotes import free_ports
from tests.support.tiny import results, template, tiny

real = pytest.mark.real


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        for name in ("a", "b"):
            started.add_worker(name)
        started.wait_for_workers()
        yield started


@pytest.fixture
def own_cluster(tmp_path):
    """With no worker yet."""
    with Cluster(tmp_path) as started:
        yield started


def on(cluster, tmp_path):
    return {"cluster": cluster.address, "remote": tmp_path / "remote", "push": True}


@pytest.fixture(params=["processes", pytest.param("dask", marks=real)])
def where(request, tmp_path):
    """The options of a build."""
    if request.param == "dask":
        return on(request.getfixturevalue("cluster"), tmp_path)
    return {"jobs": 3, "remote": tmp_path / "remote", "push": True}


def test_a_build_equals_that_of_one_thread(where, built_starter, tmp_path):
    project = built_starter.copy(tmp_path, warm=False)
    result = project.build(**where)
    assert project.payloads() == built_starter.payloads()
    assert result.oracle_episodes > 0 == result.actions.remote_hits
    assert project.json()["runtime"]["results_from"] == "local"
    eventually(lambda: not mentioning(f"{tmp_path.parent}/cluster0/a/store") | mentioning(project.store), 5)
    project.edit("task_templates.yaml", "Who wrote", "Who is the author of")
    assert project.build().oracle_episodes == 0


def test_a_remote_that_has_rotted_does_not_stop_a_build(where, tmp_path):
    first, second = (tiny(tmp_path / name, words=("calm", "rot")) for name in ("first", "second"))
    first.build(remote=where["remote"], push=True)
    for path in filter(Path.is_file, (where["remote"] / "v1/objects").rglob("*")):
        path.write_bytes(bytes(path.stat().st_size))
    assert len(second.build(**where).warnings) == 1
    assert second.payloads() == first.payloads()


def test_a_refusal_keeps_its_place_and_status(where, tmp_path):
    project = tiny(tmp_path, files={"tools.json": "[\n{"})
    error = project.refusal(**where)
    assert error.status == 2 and error.problems[0].where.startswith(f"{project.pack}/tools.json:2")


def test_a_mishap_serves_one_build_and_is_not_shared(where, tmp_path):
    body = f"if word == 'odd' and os.path.exists({str(tmp_path / 'ailing')!r}):\n    os.kill(os.getpid(), 9)"
    (tmp_path / "ailing").touch()
    result = (project := tiny(tmp_path / "first", body=body)).build(**where)
    assert set(results(project)) == {"calm"}
    assert result.pushed.runs == [] and result.pushed.files
    (tmp_path / "ailing").unlink()
    result = (other := tiny(tmp_path / "second", body=body)).build(remote=where["remote"])
    assert set(results(other)) == {"calm", "odd"} and result.actions.remote_hits


def test_a_reply_that_only_this_machine_has_is_not_asked_for_again(where, tmp_path):
    project = three_wordings(tmp_path)
    with served_embedder() as (server, overrides):
        project.build(overrides=overrides)
        server.requests.clear()
        project.edit("task_templates.yaml", "Please finish", "Please complete")
        assert project.build(overrides=overrides, **where).model_requests == 1
        assert len(embedded(server)) == 1
    assert sum(path.is_file() for path in (where["remote"] / "v1/replies").rglob("*")) == 3


@real
def test_both_workers_work_and_one_may_be_killed(own_cluster, tmp_path):
    """The first episode of a task beyond the gate kills the worker that runs it."""
    for name in ("a", "b"):
        own_cluster.add_worker(name)
    own_cluster.wait_for_workers()
    pids = {name: worker.process.pid for name, worker in own_cluster.workers.items()}
    body = f"""
        if word == "odd":
            try:
                os.rename({str(tmp_path / "armed")!r}, {str(tmp_path / "fired")!r})
            except FileNotFoundError:
                return {{"word": word}}
            os.kill({pids!r}[os.getcwd().partition("/store/")[0][-1]], {int(signal.SIGKILL)})
            time.sleep(60)
    """
    files = {"task_templates.yaml": "".join(template(f"act{n}", ["calm", "odd", f"w{n}"]) for n in range(4))}
    here, there = (tiny(tmp_path / name, body=body, files=files) for name in ("here", "there"))
    here.build()
    (tmp_path / "armed").touch()
    result = there.build(**on(own_cluster, tmp_path))
    assert [worker.process.poll() for worker in own_cluster.workers.values()].count(-signal.SIGKILL) == 1
    assert all(any((tmp_path / name / "store/objects").iterdir()) for name in pids)
    assert there.payloads() == here.payloads() and result.notes == []
    eventually(lambda: not mentioning(tmp_path / "a/store") | mentioning(tmp_path / "b/store"), 5)


@real
def test_a_worker_that_differs_is_refused(own_cluster, tmp_path):
    shutil.copytree(Path(rules.__file__).parent, tmp_path / "code/rules")
    (tmp_path / "code/rules/later.py").touch()
    (tmp_path / "library/pyarrow-1.0.0.dist-info").mkdir(parents=True)
    (tmp_path / "module").mkdir()
    (tmp_path / "module/helper_of_the_pack.py").touch()
    top = "try:\n    import helper_of_the_pack\nexcept ImportError:\n    pass"
    differences = {
        "code": "other code",
        "library": "pyarrow 1.0.0 instead of",
        "module": "helper_of_the_pack",
    }
    for name, words in differences.items():
        own_cluster.add_worker(f"{name}-worker", PYTHONPATH=str(tmp_path / name))
        project = tiny(tmp_path / f"{name}-project", top=top)
        error = project.refusal(**on(own_cluster, project.root.parent))
        assert words in str(error) and "tcp://127.0.0.1:" in error.problems[0].where
        assert not list(project.root.rglob("run_manifest.json"))
        own_cluster.workers[f"{name}-worker"].kill()


@real
def test_a_scheduler_that_dies_is_an_error_and_finished_work_is_kept(own_cluster, tmp_path):
    own_cluster.add_worker("a")
    project = tiny(tmp_path / "project")

    def progress(stage, finished, total):
        if stage == "render":
            own_cluster.scheduler.kill()

    with dask.config.set({"distributed.comm.timeouts.connect": "3s"}):
        assert "scheduler went away" in str(project.refusal(progress=progress, **on(own_cluster, tmp_path)))
    assert project.build().actions.local_hits > 0


@real
def test_no_scheduler_is_one_clear_error_and_no_matter_to_a_finished_build(starter, tmp_path):
    words = "build", "--cluster", f"tcp://127.0.0.1:{free_ports(1)[0]}", "--remote", tmp_path / "r", "--push"
    assert starter.run(*words).returncode == 0
    done = starter.run(*words, "random_seed=2", env={"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "0.5s"})
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 2, done.stderr
    assert "no Dask scheduler answers" in done.stderr


def test_a_cluster_writes_to_the_remote_only_if_told_to(starter, tmp_path):
    assert "--push" in str(starter.refusal(cluster="tcp://127.0.0.1:1", remote=tmp_path / "remote"))
    assert "BFCL_REMOTE" in str(starter.refusal(cluster="tcp://127.0.0.1:1", push=True))
    assert not (tmp_path / "remote").exists()
