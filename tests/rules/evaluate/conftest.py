import json
from itertools import count

import msgspec
import pyarrow.parquet as pq
import pytest

import bfcl
from rules.evaluate.transcripts import Transcript
from tests.support.chat_server import ChatServer
from tests.support.players import Player


def read_transcripts(folder):
    return msgspec.json.Decoder(Transcript).decode_lines((folder / "eval_transcripts.jsonl").read_bytes())


class Exam:
    """A project's publication, a scripted server that plays gold until told otherwise, and their results."""

    def __init__(self, project, server, folder):
        self.project = project
        self.server = server
        self.store = project.store
        self._folders = (folder / f"eval{number}" for number in count())
        self.play()

    def play(self, *rewrite):
        self.server.script = Player(self.project.rows(), *rewrite)
        return self

    def run(self, **options):
        """Evaluate into a new directory."""
        self.out = next(self._folders)
        return self.again(**options)

    def again(self, overrides=None, **options):
        """Evaluate into the last directory."""
        self.server.requests.clear()
        given = {"model": "m", "base_url": self.server.url, "out": self.out, "store": self.store} | options
        return bfcl.evaluate(
            self.project.out, overrides={"limits.max_retries": 0} | (overrides or {}), **given
        )

    def refusal(self, *, again=False, **options):
        with pytest.raises(bfcl.Error) as caught:
            (self.again if again else self.run)(**options)
        return caught.value.status, caught.value.problems[0].code

    def words(self, *more):
        """The command line that evaluates into a new directory."""
        self.out = next(self._folders)
        return (
            "eval",
            self.project.out,
            "--model",
            "m",
            "--base-url",
            self.server.url,
            "--out",
            self.out,
            *more,
        )

    def outcomes(self):
        """By template: what its tasks came to, as `passed` or the reason why not."""
        found = {}
        for row in self.results():
            found.setdefault(row["template_id"], set()).add(row["failure_reason"] or "passed")
        return {template: "/".join(sorted(reasons)) for template, reasons in found.items()}

    def failures(self):
        return {template: reason for template, reason in self.outcomes().items() if reason != "passed"}

    def results(self):
        return pq.read_table(self.out / "eval_task_results.parquet").to_pylist()

    def transcripts(self):
        return read_transcripts(self.out)

    def json(self, name="eval_report.json"):
        return json.loads((self.out / name).read_bytes())

    def files(self):
        return {path.name for path in self.out.iterdir()} - {".bfcl.lock"}


@pytest.fixture
def server():
    with ChatServer(None) as running:
        yield running


@pytest.fixture(scope="session")
def small_parcels(built_parcels, tmp_path_factory):
    """Each of the 18 templates of the parcels pack, once."""
    project = built_parcels.copy(tmp_path_factory.mktemp("small"))
    project.build(overrides={"task_generation.tasks_per_category": 3})
    return project


@pytest.fixture
def exam(small_parcels, server, tmp_path):
    """On a shared publication and store. Read them, and pin no weights."""
    return Exam(small_parcels, server, tmp_path)


@pytest.fixture
def own_exam(starter, server, tmp_path):
    """On a copy of the starter, to edit."""
    return Exam(starter, server, tmp_path)
