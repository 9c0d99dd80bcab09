"""Each kind of finding, planted in the starter example."""

import json

import pytest

import bfcl

TEMPLATES = "task_templates.yaml"


def lint(project, **options):
    return bfcl.lint(project.config, store=project.store, jobs=1, **options)


def found(project, **options):
    return {(each.code, each.template_id, each.subject) for each in lint(project, **options).findings}


def add_parameter(project, schema, argument, slot=""):
    """Lend books at a `desk`, which the backend and the assertion both check."""
    project.edit("tools.json", '"weeks": {', f'"desk": {json.dumps(schema)}, "weeks": {{')
    project.edit("backend.py", "confirm=False", "confirm=False, desk=None")
    project.edit(TEMPLATES, "args: {confirm: true}", f"args: {{confirm: true, desk: {argument}}}")
    project.edit(TEMPLATES, "    weeks:", f"    {slot}\n    weeks:")


def unknowable(project):
    return {subject for code, _, subject in found(project) if code == "unknowable_argument"}


def test_the_starter_is_clean(starter):
    result = lint(starter)
    assert result.findings == []
    assert [(each.category, each.capacity, each.budget) for each in result.categories] == [
        ("catalogue", 6 + 4 * 2 + 3, 10),
        ("loans", 4 * 5 * 3 + 2, 10),
    ]
    assert result.unused_policies == ["confirmation", "correction", "dependent_call", "clarify_only"]


def test_the_parcels_pack_is_clean_and_uses_every_policy(parcels):
    result = lint(parcels)
    assert (result.findings, result.unused_policies) == ([], [])


def test_a_constant_that_nothing_supplies_is_unknowable(starter):
    add_parameter(starter, {"type": "string"}, "D-7")
    (finding,) = [each for each in lint(starter).findings if each.code == "unknowable_argument"]
    assert (finding.template_id, finding.subject, finding.tasks) == ("borrow", "lend_book.desk", 8)
    assert finding.where.endswith("task_templates.yaml:53")


@pytest.mark.parametrize(
    "schema", [{"enum": ["D-7", "D-8"]}, {"default": "D-7"}, {"description": "Always D-7."}]
)
def test_the_schema_can_supply_a_constant(starter, schema):
    add_parameter(starter, schema, "D-7")
    assert unknowable(starter) == set()


def test_the_prompt_can_supply_a_constant_but_the_assistants_own_words_cannot(starter):
    add_parameter(starter, {"type": "string"}, "D-7")
    starter.edit("manifest.yaml", "Shall I go ahead?", "Shall I go ahead at D-7?")
    assert unknowable(starter) == {"lend_book.desk"}
    starter.edit("manifest.yaml", "the desk of", "desk d-7 of")
    assert unknowable(starter) == set()


@pytest.mark.parametrize("values", [["north", "south"], [True, False]])
def test_an_enum_does_not_say_which_value_a_silent_slot_drew(starter, values):
    slot = 'desk: {source: "enum:lend_book.desk", visible_in_first_turn: false}'
    add_parameter(starter, {"enum": values}, '"{desk}"', slot)
    starter.edit(TEMPLATES, "turn_policy: missing_slot", "turn_policy: confirmation")
    starter.edit(TEMPLATES, "{type: ask_for_slot}", "{type: ask_for_slot, slot: member_id}")
    assert unknowable(starter) == {"lend_book.desk"}


def test_a_title_does_not_tell_the_model_its_rows_id(starter):
    title = 'title: {source: "fixture:books.title", row: book_id, visible_in_first_turn: true}'
    starter.edit(TEMPLATES, "visible_in_first_turn: true}", f"visible_in_first_turn: false}}\n    {title}")
    starter.edit(TEMPLATES, "Is {book_id} on", "Is {title} on")
    starter.edit(
        "assertions.py",
        'set(task["slots"].values())',
        '{*task["slots"].values()} - {task["slots"].get("title")}',
    )
    assert found(starter) == {("unknowable_argument", "look_up", "get_book.book_id")}


def test_a_value_said_only_after_the_call_is_unknowable(starter):
    starter.edit(TEMPLATES, "turn_policy: missing_slot", "turn_policy: confirmation")
    starter.edit(TEMPLATES, "    - {type: ask_for_slot}\n", "")
    starter.edit(
        TEMPLATES, "args: {confirm: true}}\n", "args: {confirm: true}}\n    - {type: ask_for_slot}\n"
    )
    assert unknowable(starter) == {"lend_book.member_id"}


def test_a_rejected_gold_call_is_named_though_the_assertions_pass(starter):
    starter.edit(TEMPLATES, "turn_policy: negative_path", "turn_policy: single_turn")
    assert found(starter) == {("rejected_gold_call", "look_up_unknown", "get_book")}


def test_a_rejection_beyond_the_gates_one_binding_is_named_with_its_drops(starter):
    starter.edit("backend.py", "if not book or not", 'if member_id == "M-22" or not book or not')
    starter.edit("validation_cases.yaml", "M-22", "M-23")
    assert found(starter) == {
        ("rejected_gold_call", "borrow", "lend_book"),
        ("dropped_tasks", "borrow", "assertion_failed"),
    }


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('state["loans"] == [loan]', "True", [("borrow", "no calls")]),
        ('reported >= set(task["slots"].values())', 'reported & set(task["slots"].values())',
         [("look_up_two", each) for n in "12" for each in (f"call {n}", f"get_book.book_id of call {n}")]),
        ('state["loans"] == [loan]', '[each | {"due": due} for each in state["loans"]] == [loan]',
         [("borrow", "lend_book.weeks of call 1")]),
    ],
    ids=["no calls", "a call dropped", "an argument changed"],
)  # fmt: skip
def test_assertions_that_pass_a_wrong_trace_are_weak(starter, old, new, expected):
    starter.edit("assertions.py", old, new)
    assert found(starter) == {("weak_assertions", *each) for each in expected}


def test_clashing_ids_are_named(starter):
    starter.edit("fixtures.json", '"members": [', '"shelves": [{"id": 1}, {"id": "1"}], "members": [')
    starter.edit("manifest.yaml", "absent_ids:\n", "absent_ids:\n  members: [M-22]\n")
    assert found(starter) == {
        ("repeated_primary_key", None, "shelves"),
        ("absent_id_exists", None, "members"),
    }


def test_a_repeated_key_is_named_when_it_stops_the_build(starter):
    starter.edit("fixtures.json", "BK-102", "BK-101")
    with pytest.raises(
        bfcl.Error, match=r"fixtures.json: several rows of books have the same book_id: BK-101"
    ):
        lint(starter, overrides={"task_generation.tasks_per_category": 50})


def test_references_to_another_collection_may_repeat(starter):
    starter.edit("fixtures.json", '"members": [', '"reviews": [{"book_id": 1}, {"book_id": 1}], "members": [')
    assert found(starter) == set()


def test_an_unused_tool_and_a_short_category_are_named_and_can_be_accepted(starter):
    text = (starter.pack / TEMPLATES).read_text()
    (starter.pack / TEMPLATES).write_text(text[: text.index("- template_id: borrow")])
    more = {"task_generation.tasks_per_category": 18}
    unused, short = ("unused_tool", None, "lend_book"), ("short_category", None, "catalogue")
    assert found(starter, overrides=more) == {unused, short}
    assert found(starter, overrides=more, ignore=["unused_tool", "short_category:loans"]) == {short}
    assert found(starter, overrides=more, ignore=["short_category:catalogue"]) == {unused}
    with pytest.raises(bfcl.Error, match="Did you mean `unused_tool`"):
        lint(starter, ignore=["unused_tools"])


def test_lint_is_cached_and_a_wording_edit_runs_no_episode(starter):
    assert lint(starter).oracle_episodes > 0
    assert lint(starter).actions.executed == 0
    starter.edit(TEMPLATES, "on the shelf?", "in?")
    assert lint(starter).oracle_episodes == 0


def test_the_command_exits_with_1_for_a_finding(starter):
    assert starter.run("lint").returncode == 0
    starter.edit("assertions.py", 'state["loans"] == [loan]', "True")
    plain, as_json = starter.run("lint"), starter.run("lint", "--json")
    assert (plain.returncode, as_json.returncode) == (1, 1)
    assert "pack/task_templates.yaml:53: template borrow: its assertions pass when no call" in plain.stdout
    assert json.loads(as_json.stdout)["findings"][0]["code"] == "weak_assertions"


def test_a_null_that_the_user_would_say_is_found_until_it_is_filtered_out(starter):
    starter.edit("fixtures.json", '"Jane Austen"', "null")
    slot = 'author: {source: "fixture:books.author", row: book_id, visible_in_first_turn: true}'
    starter.edit(TEMPLATES, "    weeks:", f"    {slot}\n    weeks:")
    starter.edit(TEMPLATES, "borrow {book_id}", "borrow {book_id} by {author}")
    assert found(starter) == {("null_slot", "borrow", "author")}
    starter.edit(TEMPLATES, "row: book_id,", "row: book_id, filter: author != null,")
    assert found(starter) == set()


def test_a_placeholder_of_another_syntax_is_found_but_other_braces_are_text(starter):
    starter.edit(TEMPLATES, "Is {book_id}", "Is {{book_id}}")
    starter.edit(TEMPLATES, "yours for {weeks}", "yours for {weeks:d}")
    starter.edit(TEMPLATES, "some {dish}", "some {'dish': {dish}} {to go} ${dish}")
    assert found(starter) == {("stray_braces", "look_up", "book_id"), ("stray_braces", "borrow", "weeks")}


def test_a_filter_on_a_slot_that_draws_no_fixture_is_found(starter):
    starter.edit(TEMPLATES, 'max: 6}",', 'max: 6}", filter: weeks > 3,')
    assert found(starter) == {("idle_filter", "borrow", "weeks")}


def test_a_sentence_that_a_number_sign_cuts_short_is_found_but_a_comment_is_not(starter):
    starter.edit(TEMPLATES, "difficulty: easy", "difficulty: easy #1 priority")
    starter.edit(TEMPLATES, '"Is {book_id} on the shelf?"', "Is {book_id} on shelf #12?")
    starter.edit(TEMPLATES, '"Do you have {book_id}?"', "Do you have {book_id}? #2 of the list")
    (finding,) = lint(starter).findings
    assert (finding.code, finding.subject) == ("cut_text", "Is {book_id} on shelf")
    assert finding.where.endswith("pack/task_templates.yaml:11")


def test_a_user_who_speaks_straight_after_a_call_is_found(starter):
    thanks = "    - {after: %s, content_template: {en: Thanks.}}\n  required_tools: [lend_book]"
    starter.edit(TEMPLATES, "  required_tools: [lend_book]", thanks % "tool_call")
    assert found(starter) == {("interrupted_call", "borrow", "lend_book")}
    starter.edit(TEMPLATES, "after: tool_call", "after: final_answer")
    assert found(starter) == set()
