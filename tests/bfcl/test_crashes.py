"""`kill -9`, Ctrl-C and a full disk."""

import itertools
import json
import resource
import signal
import subprocess
import sys

import pytest

import bfcl
from tests.support import saboteur
from tests.support.processes import eventually, mentioning
from tests.support.tiny import template, tiny

FAULTS = ["kill", "interrupt", "full"]


@pytest.fixture(scope="module")
def sabotage():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-P", saboteur.__file__], **pipes) as process:

        def stopped(project, below, fault, step):
            print(
                json.dumps([str(project.config), str(project.store), str(below), fault, step]),
                file=process.stdin,
                flush=True,
            )
            ending = process.stdout.readline().strip()
            assert ending != "crashed"
            return ending == "stopped"

        yield stopped


@pytest.mark.parametrize("fault", FAULTS)
def test_at_each_step_of_publishing_a_manifest_on_disk_verifies(starter, sabotage, fault):
    old = starter.build().run_id
    starter.edit("task_templates.yaml", "Is {book_id} on", "Is {book_id} still on")
    starter.build()
    wanted, outcomes = starter.payloads(), set()
    for step in itertools.count(1):
        bfcl.restore(old)
        if not sabotage(starter, starter.out, fault, step):
            break
        outcomes.add((starter.out / "run_manifest.json").exists() and bfcl.verify(starter.out).id == old)
        assert starter.build().actions.executed == 0
        assert starter.payloads() == wanted
    assert outcomes == {True, False}  # Some steps came before the old manifest went, and some after.


@pytest.mark.parametrize("fault", FAULTS)
def test_at_each_step_of_storing_the_store_stays_sound(starter, tmp_path, sabotage, fault):
    starter.build()
    for step in itertools.count(1):
        starter.append("task_templates.yaml", f"# {step}")  # New objects, records and a new run each time.
        if not sabotage(starter, starter.store, fault, step):
            break
    checked = bfcl.cache_fsck()
    assert (checked.damaged_objects, checked.removed_actions, checked.incomplete_runs) == ([], [], [])
    clean = starter.copy(tmp_path / "clean", warm=False)
    clean.build()
    assert starter.payloads() == clean.payloads()
    assert step > 30


def test_a_write_that_the_system_cuts_short_is_a_clear_error(starter):
    old = starter.build().run_id
    starter.edit("task_templates.yaml", "Is {book_id} on", "Is {book_id} still on")
    done = starter.run(
        "build", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (12_000, 12_000))
    )
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "free space" in done.stderr
    assert bfcl.verify(starter.out).id == old
    assert starter.build().run_id != old


def stalling(tmp_path):
    """A project of two templates whose second stalls in replay until the gate file goes."""
    gate, reached = tmp_path / "gate", tmp_path / "reached"
    gate.touch()
    body = f"""
    while word == "odd" and "__late__" in ctx.task_id and os.path.exists({str(gate)!r}):
        open({str(reached)!r}, "w").close()
        time.sleep(0.05)
    """
    project = tiny(tmp_path, body=body, words=["calm", "odd", "third"])
    project.append("task_templates.yaml", template("late", ["calm", "odd"]))
    project.append("../bfcl.yaml", "oracle_runtime: {tool_timeout_s: 120, episode_timeout_s: 120}")
    return project, gate, reached


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("jobs", [1, 3])
def test_a_stopped_build_leaves_no_process_and_keeps_finished_shards(tmp_path, stop, jobs):
    project, gate, reached = stalling(tmp_path)
    with project.start("build", "--jobs", jobs) as build:
        eventually(reached.exists)
        assert mentioning(project.store)
        build.send_signal(stop)
        assert "Traceback" not in build.communicate(timeout=60)[1]
    eventually(lambda: not mentioning(project.store))
    gate.unlink()
    actions = project.executed()
    assert "prepare" not in {stage for stage, _, _ in actions}
    if jobs == 1:
        assert {subject for _, rule, subject in actions if rule == "ReplayTasks"} == {"late#0"}
    assert not list((project.store / "sessions").iterdir())


def test_collection_beside_a_running_build_harms_nothing(tmp_path):
    project, gate, reached = stalling(tmp_path)
    with project.start("build", "--json") as build:
        eventually(reached.exists)
        assert bfcl.cache_gc(max_size=0).removed.files == 0
        gate.unlink()
        result = json.loads(build.communicate(timeout=60)[0])
    assert (result["published_rows"], result["notes"]) == (5, [])


def test_a_build_survives_its_workers_and_servers_being_killed(tmp_path):
    project, gate, reached = stalling(tmp_path)
    with project.start("build", "--json", "--jobs", 3) as build:
        eventually(reached.exists)
        victims = mentioning(project.store)
        gate.unlink()
        for pid in victims:
            subprocess.run(["kill", "-9", str(pid)], capture_output=True)
        result = json.loads(build.communicate(timeout=60)[0])
    assert result["published_rows"] == 5
