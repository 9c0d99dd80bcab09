"""`row: <slot>`."""

import json

import pytest

TEMPLATE = """
- template_id: by_title
  turn_policy: {policy}
  slots:
    book_id: {{source: "fixture:books.book_id", visible_in_first_turn: true}}
    title: {{{title}, visible_in_first_turn: true}}
  user_turn_templates: {{en: "Is {{title}} ({{book_id}}) in?"}}
  assistant_milestones: [{ask}{{type: tool_call, tool: get_book}}, {{type: final_answer}}]
  user_simulator_turns: [{reply}]
  success_assertions: [assert_title_reported]
"""
ASSERTION = """
def assert_title_reported(*, trace, task, **_):
    assert trace[0]["result"]["title"] == task["slots"]["title"]
"""
SHARED = 'source: "fixture:books.title", row: book_id'


def add_template(project, title=SHARED, update=None):
    said = "content_template: {en: 'No, {title}, {book_id}.'}"
    reply = f"{{after: ask_confirm, slot_updates: {{{update}}}, {said}}}"
    parts = ("correction", "{type: ask_confirm}, ", reply) if update else ("single_turn", "", "")
    project.append(
        "task_templates.yaml", TEMPLATE.format(title=title, policy=parts[0], ask=parts[1], reply=parts[2])
    )
    project.append("assertions.py", ASSERTION)


def tasks(project, **overrides):
    result = project.build(overrides=overrides)
    assert not result.funnel.drops
    found = project.rows("stage_cache/task_instances.parquet")
    return [row for row in found if row["template_id"] == "by_title"]


@pytest.mark.parametrize("sampling", ["spread", "stable"])
def test_two_slots_come_from_one_row(starter, sampling):
    add_template(starter)
    books = json.loads((starter.pack / "fixtures.json").read_text())["books"]
    made = tasks(starter, **{"task_generation.sampling": sampling})
    assert sorted(tuple(json.loads(row["slots"]).values()) for row in made) == [
        (book["book_id"], book["title"]) for book in books
    ]
    assert all(len(row["fixture_refs"]) == 1 for row in made)


def test_a_followers_filter_and_the_held_out_policy_narrow_the_shared_rows(starter):
    add_template(starter, f'{SHARED}, filter: "on_shelf == false"')
    starter.append("manifest.yaml", "held_out: held_out.yaml")
    (starter.pack / "held_out.yaml").write_text("version: 1\nfixtures: {books: [BK-103]}")
    starter.edit("task_templates.yaml", "template_id: by_title", "template_id: by_title\n  category: loans")
    assert [json.loads(row["slots"]) for row in tasks(starter)] == [
        {"book_id": "BK-106", "title": "Villette"}
    ]


def test_a_follower_changes_with_a_correction_of_its_leader(starter):
    add_template(starter, update="book_id: {source: 'fixture:books.book_id'}")
    made = tasks(starter)
    assert len(made) == 10
    assert all(json.loads(row["slots"])["title"] != json.loads(row["slots_initial"])["title"] for row in made)


@pytest.mark.parametrize(
    ("title", "update", "told"),
    [
        ('source: "fixture:books.title", row: bookid', None, "Did you mean `book_id`?"),
        ('source: "fixture:books.title", row: title', None, "names no slot that chooses its own row"),
        ('source: "fixture:members.member_id", row: book_id', None, "not from one collection"),
        ('source: "literal:Emma", row: book_id', None, "not from one collection"),
        (SHARED, "title: {source: 'fixture:books.title'}", "Correct book_id"),
        (SHARED, "book_id: {source: 'fixture:members.member_id'}", "from another collection"),
    ],
)
def test_a_row_that_cannot_be_shared_is_refused_with_its_line(starter, title, update, told):
    add_template(starter, title, update)
    (problem,) = starter.refusal().problems
    assert problem.code == "invalid_row"
    assert "task_templates.yaml:9" in problem.where
    assert told in str(problem)
