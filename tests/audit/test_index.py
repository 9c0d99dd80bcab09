"""The index holds nothing of its own, so no answer depends on it."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import bfcl
from store.digests import encode
from store.local import open_store


def answers(history, store):
    task_id, score = history.tasks("look_up")[0], history.scores["sloppy"].eval_run_id
    given = [
        bfcl.why(task_id, run=history.first, store=store).stages,
        bfcl.why(score, store=store),
        bfcl.show(task_id, store=store),
        bfcl.show(task_id, run=score, store=store),
        bfcl.uses("books/BK-103", store=store),
        bfcl.uses(history.project.pack / "fixtures.json", store=store),
        bfcl.diff(history.first, history.retitled, store=store),
    ]
    # Where a run was shown is a fact about one machine, and does not travel with it.
    return re.sub(rb'"directory":"[^"]*"', b"", encode(given))


@pytest.fixture
def copy(history, tmp_path):
    return shutil.copytree(history.project.store, tmp_path / "copy")


def test_answers_are_the_same_after_the_index_is_deleted_or_overwritten(history, copy):
    expected = answers(history, history.project.store)

    shutil.rmtree(copy / "index")
    assert answers(history, copy) == expected
    (index,) = (copy / "index").iterdir()
    index.write_bytes(b"not a database" * 1000)
    assert answers(history, copy) == expected


def test_answers_are_the_same_on_a_machine_that_only_pulled_the_runs(history, tmp_path):
    runs = [each.run_id for each in history.ask(bfcl.log)]
    for run in runs:
        history.ask(bfcl.cache_push, run, remote=tmp_path / "remote")
    for run in runs:
        bfcl.cache_pull(run, remote=tmp_path / "remote", store=tmp_path / "other")

    assert answers(history, tmp_path / "other") == answers(history, history.project.store)
    assert bfcl.verify(history.project.out, rebuild=True, jobs=1, store=tmp_path / "other").rebuilt.files


def test_the_evidence_of_a_drop_is_pulled_with_its_run(troubled, tmp_path):
    bfcl.cache_push(troubled.result.run_id, remote=tmp_path / "remote", store=troubled.store)
    elsewhere = troubled.copy(tmp_path, warm=False)
    run_id = elsewhere.build(remote=tmp_path / "remote").run_id
    assert bfcl.why(troubled.ids["dice"], run=run_id, store=elsewhere.store).drop.stage == "executable_replay"

    bfcl.cache_pull(troubled.result.run_id, remote=tmp_path / "remote", store=tmp_path / "other")
    there, here = (
        bfcl.why(troubled.ids["dice"], store=each) for each in (tmp_path / "other", troubled.store)
    )

    assert there.evidence
    assert there == here


def test_a_run_that_leaves_the_store_leaves_the_answers(history, copy):
    assert history.reworded in [each.run_id for each in bfcl.uses("look_up", store=copy).runs]
    with open_store(copy) as store:
        store.runs.location(history.reworded).unlink()

    uses = bfcl.uses("look_up", store=copy)
    assert history.reworded not in [each.run_id for each in uses.runs]
    assert uses.tasks == history.tasks("look_up")


def test_a_run_that_lost_an_object_hides_no_other_and_returns_with_it(history, copy):
    shutil.rmtree(copy / "index")
    with open_store(copy) as store:
        lost = store.objects.location(store.runs.get(history.retitled).trace.digest)
    lost.rename(copy / "aside")
    assert bfcl.uses("look_up", store=copy).run_id == history.reworded

    (copy / "aside").rename(lost)
    assert bfcl.uses("look_up", store=copy).run_id == history.retitled


def test_several_processes_may_fill_the_index_at_once(history, copy):
    shutil.rmtree(copy / "index")
    with ThreadPoolExecutor() as pool:
        done = list(
            pool.map(lambda _: history.project.run("uses", "borrow", "--json", "--store", copy), range(3))
        )

    assert [json.loads(each.stdout)["tasks"] for each in done] == [history.tasks("borrow")] * 3


def test_a_build_indexes_its_run_and_one_with_nothing_to_do_leaves_the_index_alone(starter):
    starter.build()
    shutil.rmtree(starter.store / "index")
    starter.build()
    assert not (starter.store / "index").exists()

    starter.edit("task_templates.yaml", "on the shelf?", "in?")
    run_id = starter.build().run_id
    assert run_id.encode() in next((starter.store / "index").iterdir()).read_bytes()
