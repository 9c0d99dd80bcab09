"""One planted defect at a time: the gate names it, once, where it is."""

import pytest

TEMPLATES, CASES, BACKEND, TOOLS = "task_templates.yaml", "validation_cases.yaml", "backend.py", "tools.json"
ASSERTIONS, MANIFEST = "assertions.py", "manifest.yaml"
WEEKS = '"minimum": 1, "maximum": 6'
LOAN = "tool: lend_book, arguments: {book_id: %s, member_id: M-21, weeks: %d, confirm: true}"

# The check's id, the reason, and the edit.
DEFECTS = [
    (1, "missing_tool", TEMPLATES, "tool: lend_book", "tool: lend_bok"),
    (1, "invalid_conversation_plan", TEMPLATES, "after: ask_confirm", "after: ask_confim"),
    (1, "invalid_conversation_plan", TEMPLATES, "turn_policy: single_turn", "turn_policy: confirmation"),
    (2, "unknown_collection", TEMPLATES, "fixture:members.", "fixture:member."),
    (2, "bad_fixture_path", TEMPLATES, "fixture:members.member_id", "fixture:members"),
    (2, "filter_matches_zero", TEMPLATES, "on_shelf == false", "on_shelf == null"),
    (2, "unevaluable_filter", TEMPLATES, "on_shelf == false", "on_shelf == 7 and (a or b)"),
    (2, "unknown_source_kind:absnt", TEMPLATES, "absent:books", "absnt:books"),
    (2, "invalid_source", TEMPLATES, "min: 2, max: 6", "min: 6, max: 2"),
    (2, "enum_missing", TEMPLATES, "absent:books", "enum:get_book.book_id"),
    (3, "missing_backend_symbol", BACKEND, "def get_state", "def read_state"),
    (3, "list_tools_failed", BACKEND, "import copy", "import copie"),
    (3, "schema_without_implementation", BACKEND, '"get_book": get_book, ', ""),
    (3, "implementation_without_schema", BACKEND, "TOOLS = {", 'TOOLS = {"burn": 0, '),
    (3, "invalid_schema", TOOLS, WEEKS, '"minimum": 7, "maximum": 6'),
    (3, "invalid_schema", TOOLS, WEEKS, '"pattern": "("'),
    (3, "invalid_schema", TOOLS, WEEKS, '"default": "two"'),
    (3, "unsupported_schema_keyword", TOOLS, WEEKS, '"maximun": 6'),
    (3, "invalid_schema_reference", TOOLS, WEEKS, '"$ref": "other.json#/weeks"'),
    (3, "invalid_schema_reference", TOOLS, WEEKS, '"$ref": "#/properties/weeks"'),
    (3, "invalid_tool_definition", TOOLS, '"x-mutates": true', '"x-mutates": "yes"'),
    (4, "missing_assertion", TEMPLATES, "[assert_book_lent]", "[assert_book_lend]"),
    (4, "invalid_signature", ASSERTIONS, "def assert_no_calls(*, trace, **_)", "def assert_no_calls(trace)"),
    (4, "assertions_import_failed", ASSERTIONS, "from datetime import timedelta", "from datetime import"),
    (4, "template_without_success_assertion", TEMPLATES, "[assert_no_calls]", "[]"),
    (4, "invalid_assertion_capability", ASSERTIONS, "\ndef ", "\nASSERTION_CAPABILITIES = dict()\ndef "),
    (5, "result_field_mismatch", CASES, "title: Persuasion", "title: Emma"),
    (5, "error_code_mismatch", CASES, "error_code: book_not_found", "error_code: gone"),
    (5, "state_changed", CASES, "status: lent}", "state_unchanged: true}"),
    (5, "unknown_tool", CASES, "- id: book_known", "- {id: x, tool: fly}\n- id: book_known"),
    (5, "raised", BACKEND, 'return error("already_lent")', 'raise LookupError("lent")'),
    (
        5,
        "successful_validation_case_schema_mismatch",
        CASES,
        "- id: loan_made",
        f"- {{id: long, {LOAN % ('BK-101', 9)}}}\n- id: loan_made",
    ),
    (6, "missing_confirm_false_case", CASES, ", confirm: false}", "}"),
    (7, "run_contract_failed", MANIFEST, "decline: {en:", "decline: {fr:"),
    (7, "run_contract_failed", "../bfcl.yaml", "tasks_per_category: 10", "tasks_per_category: 2"),
    (7, "representative_generation_failed", TEMPLATES, "Is {book_id} on", "Is {book} on"),
    (
        7,
        "representative_surface_guard_violation",
        TEMPLATES,
        "Do you have {book_id}?",
        "Run get_book on {book_id}.",
    ),
    (7, "representative_surface_guard_violation", TEMPLATES, "It is {member_id}.", "It is on my card."),
    (7, "representative_trace_schema_mismatch", TEMPLATES, "min: 2, max: 6", "min: 7, max: 9"),
    (7, "representative_replay_failed", BACKEND, 'state["loans"].append(loan)', "pass"),
    ("M1", "undeclared_mutation", TOOLS, '"x-mutates": true', '"x-mutates": false'),
    (
        "D1",
        "nondeterministic",
        BACKEND,
        '{"status": "lent",',
        '{"at": __import__("time").time_ns(), "status": "lent",',
    ),
    (
        "I1",
        "process_worker_required_for_gold",
        "../bfcl.yaml",
        "oracle_runtime:",
        "oracle_runtime:\n  worker: thread",
    ),
]


def failures(project):
    report = project.json("failed_build/oracle_validation_report.json")
    assert (report["tier"], report["gold_eligible"]) == ("silver", False)
    checks = [check for check in report["checks"] + report["extra_checks"] if check["status"] == "fail"]
    return [(check["id"], failure["reason"]) for check in checks for failure in check["failures"]]


@pytest.mark.parametrize("defect", DEFECTS, ids=lambda defect: defect[1])
def test_a_defect_is_named_once_and_placed(starter, defect):
    check, reason, *edit = defect
    starter.edit(*edit)
    error = starter.refusal("prepare")
    # A result that varies also varies in the template that makes that call.
    knock_on = [(7, "representative_replay_failed")] if check == "D1" else []
    assert failures(starter) == [*knock_on, (check, reason)]
    assert error.status == 2
    assert str(starter.root) in error.problems[-1].where
    assert error.problems[-1].mend


def test_a_tool_that_cannot_be_confirmed_fails_two_checks_with_one_message(starter):
    starter.edit(TOOLS, '"confirm": {', '"sure": {')
    error = starter.refusal("prepare")
    assert (6, "missing_confirm_param") in failures(starter)
    assert [problem.code for problem in error.problems].count("missing_confirm_param") == 1


def test_the_examples_are_gold(built_starter, built_parcels):
    for project in (built_starter, built_parcels):
        report = project.json("stage_cache/oracle_validation_report.json")
        assert [check["status"] for check in report["checks"] + report["extra_checks"]] == ["pass"] * 12
        assert f"sha256:{report['pack_fingerprint']}" == project.json()["pack"]["content_hash"]


def test_a_problem_gives_the_line_and_a_suggestion(starter):
    starter.edit(TEMPLATES, "fixture:members.", "fixture:member.")
    (problem,) = starter.refusal().problems
    path, line = problem.where.rsplit(":", 1)
    assert path.endswith(TEMPLATES)
    assert "member_id:" in "".join((starter.pack / TEMPLATES).read_text().split("\n")[int(line) - 1])
    assert problem.mend == "Did you mean `members`?"


def test_faults_in_several_templates_come_in_one_pass(starter):
    starter.edit(TEMPLATES, "Is {book_id} on", "Is {book} on")
    starter.edit(TEMPLATES, 'book_id: "{second}"', 'book_id: "{third}"')
    starter.edit(TEMPLATES, "Do you have {book_id}?", "Do you have it?")
    causes = sorted(problem.cause.partition(":")[0] for problem in starter.refusal().problems)
    assert causes == ["template look_up", "template look_up_two", "template look_up_unknown"]


def test_a_preview_that_changes_the_state_or_hides_its_status_fails(starter):
    starter.edit(
        BACKEND, 'return {"status": "awaiting_confirmation",', 'state["held"] = 1; return {"status": "held",'
    )
    starter.refusal()
    assert {(6, "confirm_false_mutated_state"), (6, "confirm_false_bad_status")} <= set(failures(starter))


def test_a_preview_in_mid_chain_is_rerun_with_its_chain(starter):
    starter.edit(
        BACKEND,
        "    if not confirm:\n",
        '    if not (confirm or state["loans"]):\n        return error("new")\n    if not confirm:\n',
    )
    first = f"- {{id: first, {LOAN % ('BK-102', 1)}}}"
    starter.edit(CASES, "- id: loan_preview\n", f"{first}\n- id: loan_preview\n  reset_before: false\n")
    assert starter.build("prepare").status == "built"


def test_an_error_needs_a_code(starter):
    starter.edit(BACKEND, '{"code": code}', '{"kind": code}')
    starter.refusal()
    assert ("D2", "error_without_code") in failures(starter)


def test_a_guard_violation_names_the_tool_that_the_user_gave_away(starter):
    starter.edit(TEMPLATES, "Is {book_id} on the shelf?", "Run get_book on {book_id}.")
    starter.refusal()
    (found,) = starter.json("failed_build/oracle_validation_report.json")["checks"][6]["failures"]
    assert (found["guard"], found["tool"], "slot" in found) == ("must_not_mention", "get_book", False)
