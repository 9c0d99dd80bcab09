import json

import bfcl


def preview(project):
    return bfcl.preview(project.config, store=project.store, jobs=1)


def test_each_template_gives_one_conversation_with_its_calls_and_results(starter):
    shown = preview(starter)
    assert shown.problems == []
    by_id = {each.template_id: each.messages for each in shown.conversations}
    assert list(by_id) == ["look_up", "look_up_two", "look_up_unknown", "borrow", "order_food"]
    assert [each.role for each in by_id["borrow"]] == ["user", "assistant"] * 2 + [
        "user",
        "tool",
        "assistant",
    ]
    assert [each.result["book_id"] for each in by_id["look_up_two"][1:3]] == [
        each.arguments["book_id"] for each in by_id["look_up_two"][1:3]
    ]


def test_nothing_is_published(built_starter, tmp_path):
    project = built_starter.copy(tmp_path, warm=False)
    done = project.run("build", "--preview", "--json")
    assert done.returncode == 0
    assert len(json.loads(done.stdout)["conversations"]) == 5
    assert not (project.root / "out").exists()


def test_a_broken_template_is_placed_and_the_others_are_still_shown(starter):
    starter.edit("task_templates.yaml", "Do you have {book_id}?", "Do you have {bok_id}?")
    shown = preview(starter)
    assert len(shown.conversations) == 4
    (problem,) = shown.problems
    assert problem.where.endswith("task_templates.yaml:38")
    assert problem.mend == "Did you mean `book_id`?"


def test_wording_is_shown_though_the_backend_is_broken(starter):
    starter.append("backend.py", "import no_such_module")
    done = starter.run("build", "--preview")
    assert done.returncode == 2
    assert "on the shelf?" in done.stdout
    assert "no_such_module" in done.stderr


def test_pack_text_cannot_steer_the_terminal(starter):
    starter.edit("task_templates.yaml", "on the shelf?", r"in?\e]0;title\a")
    assert r"in?\x1b]0;title\x07" in starter.run("build", "--preview").stdout


def test_watching_prints_only_what_an_edit_changed_and_outlives_a_mistake(starter):
    with starter.start("build", "--preview", "--watch") as process:

        def told():
            return "".join(iter(lambda: (process.stderr.readline() or "Watching").split("Watching")[0], ""))

        try:
            assert "Gold: 5 templates." in told()
            starter.edit("task_templates.yaml", '"Is {book_id} on the shelf?"', "{book_id} there?")
            assert "is not YAML" in told()
            starter.edit("task_templates.yaml", "{book_id} there?", '"{book_id} there?"')
            assert "4 as before" in told()
        finally:
            process.terminate()
        printed = process.stdout.read()
    assert (printed.count("look_up ("), printed.count("borrow (")) == (2, 1)
    assert " there?" in printed
