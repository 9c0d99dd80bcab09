import json
import os
import pty
import re
from pathlib import Path

import pytest

import bfcl
from bfcl.targets.table import TARGETS
from store.local import open_store
from tests.support.project import Project
from tests.support.tiny import tiny

ROOT = Path(__file__).parents[2]


def test_init_writes_a_project_that_builds_and_verifies(tmp_path):
    project = Project(tmp_path, tmp_path / "store")
    assert project.run("init", "my büro").returncode == 0
    done = project.run("build", "-c", "my büro/bfcl.yaml", "task_generation.tasks_per_category=4", "--json")
    result = json.loads(done.stdout)
    assert (result["status"], result["published_rows"], result["model_requests"]) == ("built", 8, 0)
    assert result["actions"]["executed"] > 0 == result["actions"]["remote_hits"]
    assert "8 expanded → " in done.stderr
    assert project.run("verify", result["experiment_dir"]).returncode == 0


def test_init_overwrites_nothing(starter):
    starter.append("backend.py", "# mine")
    with pytest.raises(bfcl.Error, match="exists already"):
        bfcl.init(starter.root)
    assert "# mine" in (starter.pack / "backend.py").read_text()


def test_the_funnel_shows_drops_and_shortfalls(tmp_path):
    stderr = tiny(tmp_path, body="if word == 'odd': raise KeyError").run("build").stderr
    assert "1 dropped: executable_replay_failed" in stderr
    assert "acts has only 2 of 50 tasks" in stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-c", "absent.yaml"], "absent.yaml: cannot be read"),
        (["expnd"], "Did you mean `expand`?"),
        (["random_seed=[1"], "is not YAML"),
        (["stage=eval"], "Use `bfcl eval`."),
        (["surface_generation.language=fr"], "no template opens in `fr`"),
    ],
)
def test_a_mistake_gets_a_message_and_status_2_and_still_one_json_object(starter, words, message):
    done = starter.run("build", "--json", *words)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (2, "failed")
    assert done.stderr.count(message) == 1
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("flag", ["--dry-run", "--preview"])
def test_an_option_that_would_be_ignored_is_refused(starter, flag):
    done = starter.run("build", flag, "--check")
    assert (done.returncode, f"{flag} does not go with --check" in done.stderr) == (2, True)


def test_a_packs_text_cannot_steer_the_terminal(tmp_path):
    stderr = tiny(tmp_path, top="raise ValueError('\\x1b]0;owned\\x07')").run("build").stderr
    assert "\\x1b]0;owned\\x07" in stderr


def test_a_terminal_gets_progress_bars(starter):
    starter.edit("task_templates.yaml", "Is {book_id} on", "Is {book_id} still on")
    ours, theirs = pty.openpty()
    with (
        starter.start("build", stderr=theirs, env={"TERM": "xterm", "COLUMNS": "100"}),
        os.fdopen(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        shown = b""
        while b"Built" not in shown:
            shown += screen.read(4096)
    assert "━" in shown.decode()


def test_a_no_op_build_imports_nothing_heavy(starter):
    starter.build()
    imported = starter.run("build", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    heavy = re.findall(
        r"\| +(pyarrow|rich|jsonschema|httpx|obstore|sqlite3|asyncio|store\.scheduler)\n", imported
    )
    assert (heavy, "store.engine" in imported) == ([], True)


def test_the_graph_is_the_one_that_real_actions_follow(built_parcels):
    with open_store(built_parcels.store) as store:
        steps = store.objects.get(store.runs.all()[0].trace)
    makers = {}
    for step in steps:
        for digest in step.record.outputs:
            makers.setdefault(digest, set()).add(step.stage)
    # Where equal bytes have several makers, they show nothing. The read-back reads every table.
    real = {
        (maker, step.stage)
        for step in steps
        for digest in step.record.inputs
        for maker in makers.get(digest, ())
        if len(makers[digest]) == 1
        and maker != step.stage in TARGETS
        and "ReadBack" not in step.record.action.rule
    }
    graph = bfcl.graph(built_parcels.config)
    assert real == {(source, name) for name, reads in graph.targets.items() for source in reads}
    assert all(f"{source} -> {name};" in graph.dot() for source, name in real)


def test_build_md_lists_each_target_with_what_it_reads_and_writes(built_parcels):
    rows = re.findall(r"^\| `(\w+)` \|(.*?)\|.*\|(.*?)\|$", (ROOT / "BUILD.md").read_text(), re.MULTILINE)
    assert {name: re.findall(r"`(\w+)`", reads) for name, reads, _ in rows} == bfcl.graph().targets
    for name, _, writes in rows:
        for path in (built_parcels.out / "stage_cache/checkpoints" / name / "artifacts").glob("*"):
            assert f"`{path.name}`" in writes
