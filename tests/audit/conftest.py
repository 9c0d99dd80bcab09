from dataclasses import dataclass
from pathlib import Path

import pytest

import bfcl
from tests.support.chat_server import ChatServer
from tests.support.players import Player, saying, with_arguments
from tests.support.project import Project
from tests.support.tiny import replays, tiny

MARKUP = "<img src=x onerror=\"document.title='run'\"></p></details><script>document.title='run'</script>"
ESCAPES = "\x1b[2J\x9b[31m\r"


@dataclass
class History:
    """The starter, scored in several ways. Then one template is reworded, and one book gets another title."""

    project: Project
    first: str
    reworded: str
    retitled: str
    rows: dict[str, dict[str, dict]]  # By run, then task.
    scores: dict[str, bfcl.EvalResult]

    def folder(self, model):
        return Path(self.scores[model].output_dir)

    def ask(self, question, *arguments, **options):
        return question(*arguments, store=self.project.store, **options)

    def tasks(self, template_id):
        return [name for name, row in self.rows[self.first].items() if row["template_id"] == template_id]


def _sloppy(row, turns):
    """Lends every book a week too long, and answers one template in markup without looking."""
    if row["template_id"] == "look_up_unknown":
        return [saying(MARKUP + ESCAPES)]
    longer = with_arguments(lambda _, sent: sent | {"weeks": sent["weeks"] + 1} if "weeks" in sent else sent)
    return longer(row, turns)


@pytest.fixture(scope="session")
def history(built_starter, tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    project, rows = built_starter.copy(folder), {}

    def build():
        run_id = project.build().run_id
        rows[run_id] = {row["task_id"]: row for row in project.rows()}
        return run_id

    project.edit("fixtures.json", "Jane Austen", (MARKUP + "\\u001b[2J").replace('"', '\\"'))
    first, scores = build(), {}
    perfect, sloppy = Player(project.rows()), Player(project.rows(), _sloppy)
    with ChatServer(lambda request: (sloppy if request["model"] == "sloppy" else perfect)(request)) as server:
        for name, options in {
            "perfect": {"model": "perfect", "mode": "trace"},
            "sloppy": {"model": "sloppy", "mode": "trace"},
            "both": {"model": ["sloppy", "other"]},
            "terse": {
                "model": "perfect",
                "mode": "trace",
                "overrides": {"outputs.write_task_results": False},
            },
            "loans": {"model": "perfect", "mode": "trace", "where": {"category": "loans"}},
        }.items():
            options |= {"base_url": server.url, "out": folder / name, "store": project.store}
            scores[name] = bfcl.evaluate(project.out, **options)
    project.edit("task_templates.yaml", "Is {book_id} on the shelf?", "Is {book_id} in?")
    reworded = build()
    project.edit("fixtures.json", "Kidnapped", "Catriona")
    return History(project, first, reworded, build(), rows, scores)


@pytest.fixture(scope="session")
def troubled(tmp_path_factory):
    """A project with a task for each way of failing, and the tasks' ids by word."""
    project = tiny(
        tmp_path_factory.mktemp("troubled"),
        words=("calm", "dice", "drift", "crash", "unmet", "act"),
        body="""
            if word == "dice":
                return {"roll": random.random()}
            if word == "drift":
                state["things"][1]["at"] = random.random()
            if word == "crash":
                raise KeyError("<b>no such shelf</b>")
        """,
        files={
            "assertions.py": """
                def assert_acted(*, trace, **_):
                    assert trace and trace[0]["result"].get("word") != "unmet", "it was unmet"
            """
        },
    )
    project.result = project.build()
    project.ids = {word: row["task_id"] for word, row in replays(project).items()}
    return project
