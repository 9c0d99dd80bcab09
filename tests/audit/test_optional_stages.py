"""Runs in which models wrote, judged or compared the tasks."""

import shutil
from collections import Counter

import pytest

import bfcl
from tests.rules.models.test_roles import ALL, CHECKS, PASS, obliging, question, says, with_roles
from tests.support.chat_server import ChatServer


def strict(request):
    """A judge that lets only one paraphrase of each `look_up` through, and not the original."""
    role, asked = question(request)
    if role == "surface_judge" and "on the shelf?" in str(asked) and "Hello." not in str(asked):
        failed = {"passed": False, "reason_code": "unnatural_wording"}
        return says(dict.fromkeys(CHECKS, PASS) | {"fluency_naturalness": failed})
    return obliging(request)


@pytest.fixture(scope="module")
def reworded(built_starter, tmp_path_factory):
    """Paraphrased, judged, then cut down to a size. The models' server is gone afterwards."""
    project = built_starter.copy(tmp_path_factory.mktemp("reworded"))
    more = {"surface_quality_validation.drop_authority": True, "task_generation.target_published_tasks": 16}
    with ChatServer(strict) as server:
        project.result = project.build(overrides=with_roles(project, server.url, *ALL, **more))
    return project


def test_every_task_is_published_or_dropped_as_the_build_counted(reworded):
    tasks = [row["task_id"] for row in reworded.rows("stage_cache/task_instances.parquet")]
    journeys = [bfcl.why(task_id, store=reworded.store) for task_id in tasks]
    drops = [each.drop for each in journeys if each.drop]

    assert {each.task_id for each in journeys if not each.drop} == {row["task_id"] for row in reworded.rows()}
    assert {drop.stage for drop in drops} == {"surface_quality", "dedup_balancing"}
    assert Counter(drop.reason for drop in drops) == reworded.result.funnel.drops
    assert bfcl.report(reworded.out).shown == len(tasks)


def test_the_models_are_named_behind_what_they_touched(reworded):
    def roles(name):
        return {each.role for each in bfcl.why(reworded.out / name, store=reworded.store).models}

    worded = [row["task_id"] for row in reworded.rows() if row["paraphrase_model"]]

    assert roles("benchmark.parquet") == set(ALL)
    assert roles("benchmark_raw.parquet") == {"profile", "paraphrase"}
    assert worded
    assert bfcl.uses("paraphrase-7b", store=reworded.store).tasks == worded


def test_a_rebuild_takes_the_replies_from_the_directory_and_leaves_it_alone(reworded, tmp_path):
    project = reworded.copy(tmp_path)
    shutil.rmtree(project.store / "replies")

    assert bfcl.verify(project.out, rebuild=True, jobs=1, store=project.store).rebuilt.model_requests == 0
    assert project.payloads() == reworded.payloads()
