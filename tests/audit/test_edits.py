"""`diff` and `uses`, held to real edits."""

import json
import shutil

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bfcl
from bfcl.audit.flips import mcnemar
from bfcl.audit.rows import differing
from tests.support.tiny import replays, template, tiny


def ids(changes):
    return [each.task_id for each in changes]


def runs(dependents):
    return {each.run_id: each.tasks for each in dependents}


def truly_changed(history, before, after):
    return [name for name, row in history.rows[after].items() if row != history.rows[before][name]]


def test_a_reworded_template_changes_exactly_its_rows(history):
    diff = history.ask(bfcl.diff, history.first, history.reworded)
    changed = truly_changed(history, history.first, history.reworded)

    assert changed
    assert ids(diff.changed) == changed == history.ask(bfcl.uses, "look_up").tasks
    assert {(*each.columns, *each.causes) for each in diff.changed} == {("messages", "template look_up")}
    assert list(map(str, diff.inputs)) == ["file task_templates.yaml", "template look_up"]
    assert diff.inputs[1].after == {"user_turn_templates.en": "Is {book_id} in?"}
    assert (diff.added, diff.removed, diff.unchanged) == (
        [],
        [],
        len(history.rows[history.first]) - len(changed),
    )


def test_a_template_fixed_after_scoring_outdates_the_scores_that_include_it(history):
    count = len(history.tasks("look_up"))
    outdated = {history.scores[name].eval_run_id: count for name in ("perfect", "sloppy", "both", "terse")}

    assert runs(history.ask(bfcl.diff, history.first, history.reworded).outdated_scores) == outdated
    assert runs(history.ask(bfcl.uses, "look_up").scores) == outdated
    assert history.scores["loans"].eval_run_id in runs(history.ask(bfcl.uses, "borrow").scores)


def test_an_edited_fixture_row_changes_exactly_the_rows_that_use_it(history):
    diff = history.ask(bfcl.diff, history.reworded, history.project.out)
    changed = truly_changed(history, history.reworded, history.retitled)

    assert changed
    assert ids(diff.changed) == changed == history.ask(bfcl.uses, "books/BK-103").tasks
    assert {tuple(each.causes) for each in diff.changed} == {("row books/BK-103",)}
    assert (diff.inputs[1].before, diff.inputs[1].after) == ({"title": "Kidnapped"}, {"title": "Catriona"})
    assert history.ask(bfcl.uses, "BK-103").tasks == changed


def test_a_row_that_a_task_only_reaches_through_a_result_is_used_by_it(built_parcels):
    row = next(row for row in built_parcels.rows() if row["template_id"] == "redirect_nearest")
    locker = json.loads(dict(row["expected_tool_calls"][-1]["arguments"])["locker_id"])

    assert not any(locker in ref for ref in row["fixture_refs"])
    assert row["task_id"] in bfcl.uses(f"lockers/{locker}", store=built_parcels.store).tasks


def rated(folder):
    """Two templates, over a backend that reads its answers from a data file."""
    return tiny(
        folder,
        top="from pathlib import Path",
        body='return {"rate": json.loads(Path(__file__).with_name("rates.json").read_text())[word]}',
        files={
            "rates.json": '{"calm": 1, "odd": 2, "even": 3, "flat": 4}',
            "task_templates.yaml": template("one", ("calm", "odd")) + template("two", ("even", "flat")),
        },
    )


def test_an_edited_data_file_is_named_with_exactly_the_rows_that_it_moved(tmp_path):
    project = rated(tmp_path)
    before = project.build().run_id
    project.edit("rates.json", "2", "20")
    assert bfcl.uses(project.pack / "rates.json", store=project.store).run_id == before  # Not yet built.
    after = project.build().run_id

    diff = bfcl.diff(before, after, store=project.store)
    uses = bfcl.uses(project.pack / "rates.json", store=project.store)
    odd = replays(project)["odd"]["task_id"]
    assert [(each.task_id, each.causes) for each in diff.changed] == [(odd, ["file rates.json"])]
    assert (uses.edit.since, uses.edit.tasks, runs(uses.runs)) == (before, [odd], {after: 4})
    assert odd in project.run("uses", "pack/rates.json").stdout.partition("changed with this version")[2]


def test_of_two_edits_in_one_build_each_row_names_those_that_can_have_changed_it(tmp_path):
    project = rated(tmp_path)
    before = project.build().run_id
    project.edit("task_templates.yaml", "Please do", "Kindly do")
    project.edit("rates.json", '2, "even": 3', '20, "even": 30')
    diff = bfcl.diff(before, project.build().run_id, store=project.store)

    word = {row["task_id"]: word for word, row in replays(project).items()}
    assert {word[each.task_id]: each.causes for each in diff.changed} == {
        "calm": ["template one"],
        "odd": ["template one", "file rates.json"],
        "even": ["file rates.json"],
    }
    assert bfcl.uses("rates.json", store=project.store).edit.beside == ["task_templates.yaml"]


def test_a_file_is_not_blamed_for_a_later_edit_or_for_another_experiment(tmp_path):
    project = rated(tmp_path)
    before = project.build().run_id
    project.build(overrides={"expt_name": "small", "task_generation.tasks_per_category": 2})
    project.edit("rates.json", "2", "20")
    edited = project.build().run_id
    project.edit("backend.py", "[word]}", '[word], "new": True}')
    project.build()

    edit = bfcl.uses(project.pack / "rates.json", store=project.store).edit
    assert (edit.since, edit.until, len(edit.tasks), edit.beside) == (before, edited, 1, [])


def test_the_templates_file_names_the_edited_template_and_its_rows(history):
    edit = history.ask(bfcl.uses, history.project.pack / "task_templates.yaml").edit

    assert (edit.since, edit.until, edit.parts) == (history.first, history.reworded, ["template look_up"])
    assert edit.tasks == truly_changed(history, history.first, history.reworded)


@pytest.mark.parametrize(("old", "count"), [("Shall I go ahead", 8), ("lending library", 20)])
def test_the_manifest_names_the_rows_that_it_reworded(starter, old, count):
    before = starter.json()["run_id"]
    starter.edit("manifest.yaml", old, f"{old} today")
    diff = bfcl.diff(before, starter.build().run_id, store=starter.store)

    assert len(diff.changed) == count
    assert bfcl.uses(starter.pack / "manifest.yaml", store=starter.store).edit.tasks == ids(diff.changed)


def test_a_file_outside_the_pack_is_named_as_a_cause(tmp_path):
    (shelf := tmp_path / "shelf.txt").write_text("old")
    project = tiny(tmp_path, body=f"if word == 'odd': return {{'text': open({str(shelf)!r}).read()}}")
    before = project.build().run_id
    shelf.write_text("new")
    (changed,) = bfcl.diff(before, project.build().run_id, store=project.store).changed

    assert changed.causes == [f"outside file:{shelf}"]


def test_a_file_that_was_never_built_is_not_taken_for_its_namesake_in_another_pack(history, tmp_path):
    (tmp_path / "fixtures.json").write_text('{"other": []}')

    with pytest.raises(bfcl.Error, match="has these bytes"):
        history.ask(bfcl.uses, tmp_path / "fixtures.json")


def test_a_config_is_used_by_its_runs(history):
    by_hash = history.ask(bfcl.uses, history.project.json()["resolved_config_hash"])

    assert history.ask(bfcl.uses, history.project.config) == by_hash
    assert history.first in runs(by_hash.runs)


def test_a_smaller_budget_removes_rows_and_is_named_as_the_cause(starter):
    before, rows = starter.json()["run_id"], starter.rows()
    after = starter.build(overrides={"task_generation.tasks_per_category": 7}).run_id
    gone = [row["task_id"] for row in rows if row not in starter.rows()]

    diff = bfcl.diff(before, after, store=starter.store)
    assert gone
    assert ids(diff.removed) == gone == ids(bfcl.diff(after, before, store=starter.store).added)
    assert diff.changed == []
    assert {tuple(each.causes) for each in diff.removed} == {("config task_generation.tasks_per_category",)}


def test_an_edited_tool_changes_the_rows_that_offer_it(starter):
    before = starter.json()["run_id"]
    starter.edit("tools.json", '"description": "', '"description": "Please. ')
    diff = bfcl.diff(before, starter.build().run_id, store=starter.store)

    assert ids(diff.changed) == bfcl.uses("get_book", store=starter.store).tasks
    assert {(*each.columns, *each.causes) for each in diff.changed} == {("tools", "tool get_book")}


def test_no_task_uses_the_validation_cases_and_a_model_is_used_by_its_scores(history):
    scored = {history.scores[name].eval_run_id for name in ("sloppy", "both")}

    assert history.ask(bfcl.uses, history.project.pack / "validation_cases.yaml").tasks == []
    assert runs(history.ask(bfcl.uses, "sloppy").scores).keys() == scored


def test_a_name_of_two_kinds_needs_its_kind(troubled):
    with pytest.raises(bfcl.Error, match="template:act or tool:act"):
        bfcl.uses("act", store=troubled.store)
    assert bfcl.uses("template:act", store=troubled.store).tasks == [troubled.ids["calm"]]


def test_two_directories_are_compared_without_their_store(history, tmp_path):
    history.ask(bfcl.restore, history.first, tmp_path / "old")
    alone = bfcl.diff(tmp_path / "old", history.project.out, store=tmp_path / "empty")
    informed = history.ask(bfcl.diff, history.first, history.retitled)

    assert (alone.inputs, alone.changed) == (informed.inputs, informed.changed)
    tables = (folder / "benchmark.parquet" for folder in (tmp_path / "old", history.project.out))
    assert bfcl.diff(*tables, store=tmp_path / "empty") == alone


def test_a_damaged_directory_is_refused_by_name(history, tmp_path):
    shutil.copytree(history.project.out, tmp_path / "copy")
    (tmp_path / "copy/benchmark.parquet").write_bytes(b"PAR1 not really")

    with pytest.raises(bfcl.Error, match=r"copy/benchmark\.parquet: cannot be read"):
        history.ask(bfcl.diff, history.first, tmp_path / "copy")
    with pytest.raises(bfcl.Error, match="two of a kind"):
        history.ask(bfcl.diff, history.first, history.folder("sloppy"))


def test_two_evaluations_differ_in_the_tasks_that_flipped(history):
    (pair,) = history.ask(
        bfcl.diff, history.folder("perfect"), history.scores["sloppy"].eval_run_id
    ).candidates
    (back,) = history.ask(bfcl.diff, history.folder("sloppy"), history.folder("loans")).candidates
    spoiled = history.tasks("borrow") + history.tasks("look_up_unknown")

    assert (sorted(ids(pair.broken)), pair.fixed) == (sorted(spoiled), [])
    assert pair.p_value == pytest.approx(2 * 0.5 ** len(spoiled))
    assert pair.difference == pytest.approx(-len(spoiled) / pair.task_count)
    assert not pair.is_significant  # Two templates of five could be luck, however many tasks they have.
    assert (ids(back.fixed), back.unpaired) == (history.tasks("borrow"), pair.task_count - back.task_count)


def test_candidates_are_compared_by_alias_and_not_by_place(history):
    inputs = history.ask(bfcl.diff, history.folder("sloppy"), history.folder("both")).inputs

    assert [each.name for each in inputs if each.name.startswith("candidates")] == []
    assert [each.change for each in inputs if each.kind == "model"] == ["added"]


@pytest.mark.parametrize(
    ("fixed", "broken", "chance"), [(0, 0, 1), (5, 5, 1), (1, 9, 22 / 1024), (5100, 4900, 0.0466)]
)
def test_mcnemars_test_gives_the_binomial_tail(fixed, broken, chance):
    assert mcnemar(fixed, broken) == pytest.approx(chance, abs=1e-4)


def _maybe(values):
    return st.none() | values


_TEXT = _maybe(st.sampled_from("ab"))
_PAIRS = _maybe(st.lists(st.tuples(st.sampled_from("kl"), _TEXT), max_size=2))
_CELLS = _maybe(st.lists(_maybe(st.fixed_dictionaries({"text": _TEXT, "pairs": _PAIRS})), max_size=2))
_TYPE = pa.list_(pa.struct({"text": pa.string(), "pairs": pa.map_(pa.string(), pa.string())}))


@given(st.lists(st.tuples(_CELLS, _CELLS) | _CELLS.map(lambda cell: (cell, cell)), min_size=2))
def test_nested_columns_differ_where_their_values_do(pairs):
    old, new = (pa.array(side, _TYPE).slice(1) for side in zip(*pairs, strict=True))

    assert sorted(differing(old, new).to_pylist()) == [n for n, (a, b) in enumerate(pairs[1:]) if a != b]
