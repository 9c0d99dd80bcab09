import pytest

import bfcl
from tests.support.chat_server import ChatServer
from tests.support.players import Player
from tests.support.translators import Job, translating


@pytest.fixture(scope="module")
def job(built_starter, tmp_path_factory):
    """The starter is translated, a model is scored on the translation, and then a template is reworded."""
    job = Job(built_starter.copy(folder := tmp_path_factory.mktemp("translated")))
    project, job.store = job.project, job.project.store
    with ChatServer(translating()) as server:
        job.id = job.translate(server).translation_id
    with ChatServer(Player(job.rows())) as server:
        options = {"base_url": server.url, "out": folder / "scores", "translation": job.out, "mode": "trace"}
        job.score = bfcl.evaluate(project.out, model="m", store=job.store, **options).eval_run_id
    job.source = project.json()["run_id"]
    project.edit("task_templates.yaml", "on the shelf?", "in?")
    project.build()
    return job


def ids(dependents):
    return [each.run_id for each in dependents]


def test_a_score_is_traced_through_the_translation_and_its_model(job):
    translation = bfcl.why(job.score, store=job.store).source

    assert (translation.run_id, translation.source.run_id) == (job.id, job.source)
    assert [each.role for each in translation.models] == ["translator"]
    assert (
        bfcl.why(job.out, store=job.store).run_id == bfcl.why(job.id[7:19], store=job.store).run_id == job.id
    )


def test_a_translation_and_its_scores_depend_on_the_translator_and_on_each_template(job):
    for subject in ("rot13", "look_up"):
        uses = bfcl.uses(subject, store=job.store)
        assert (ids(uses.translations), ids(uses.scores)) == ([job.id], [job.score])


def test_an_edit_outdates_the_translation_and_its_scores(job):
    diff = bfcl.diff(job.source, job.project.out, store=job.store)

    assert (ids(diff.outdated_translations), ids(diff.outdated_scores)) == ([job.id], [job.score])


def test_a_translation_is_shown_compared_and_reported_in_its_own_words(job, tmp_path):
    row = job.rows()[0]
    diff = bfcl.diff(job.source, job.out, store=job.store)
    bfcl.report(job.out, tmp_path / "page.html")

    assert bfcl.show(row["task_id"], run=job.out).lines[1].text == row["messages"][1]["content"]
    assert diff.columns.keys() == {"messages", "metadata", "intent"}
    assert {each.kind for each in diff.inputs} == {"model", "source"}
    assert row["messages"][1]["content"] in (tmp_path / "page.html").read_text()
