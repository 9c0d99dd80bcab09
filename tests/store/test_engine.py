"""The engine on rules that know nothing of benchmarks."""

import os
import signal
import threading
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest

from store.actions import unseal
from store.digests import Ref, decode, digest_of
from store.disk import locked
from store.engine import Engine
from store.errors import Error
from store.floor import Floor
from store.local import open_store
from store.objects import Damaged, Tree
from store.rule import Rule, Work
from store.staleness import Rebuilder
from tests.support.processes import eventually


class Words(Rule[Ref[list[str]]], frozen=True):
    text: str

    def run(self, work: Work) -> Ref[list[str]]:
        if not self.text:
            raise Error.at("text", "is empty")
        work.discovered["weather"] = "fair"
        return work.put(self.text.split())


class Count(Rule[int], frozen=True):
    words: Ref[list[str]]

    def run(self, work: Work) -> int:
        return len(work.get(self.words))


class Fragile(Rule[int], frozen=True):
    """Kills the worker that first takes it, while the scheduler's own thread waits for that."""

    marker: str
    scheduler_pid: int
    number: int

    def run(self, work: Work) -> int:
        if os.getpid() == self.scheduler_pid:
            eventually(Path(self.marker).exists)
        elif not Path(self.marker).exists():
            Path(self.marker).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return self.number


@pytest.fixture
def store():
    with open_store() as opened:
        yield opened


def engine(store, *, weather="fair", code=b"v1", jobs=1):
    return Engine(store, Rebuilder(store, lambda _: weather), digest_of(code), jobs)


def count(text, engine):
    def attempt():
        with engine.scheduler() as scheduler:
            return scheduler.run("count", Count(scheduler.run("split", Words(text))))

    return engine.repairing(attempt), engine.effort.executed


def test_equal_outputs_stop_a_rebuild(store):
    assert [count(text, engine(store)) for text in ("a b", "a b", "a   b", "a")] == [
        (2, 2),
        (2, 0),
        (2, 1),
        (1, 2),
    ]


def test_a_hit_needs_the_same_code_and_the_same_discovered_inputs(store):
    count("a b", engine(store))
    assert count("a b", engine(store, weather="foul")) == (2, 1)
    assert count("a b", engine(store, code=b"v2")) == (2, 2)


def test_a_refusal_is_not_cached_and_spares_its_neighbours(store):
    with engine(store).scheduler() as scheduler, pytest.raises(Error, match="is empty"):
        scheduler.map("split", {"first": Words(""), "second": Words("a")})
    assert len(list(store.actions)) == 1


def test_a_record_is_a_miss_if_it_is_damaged_or_filed_under_another_key(store):
    count("a b", engine(store))
    first, second = store.actions
    data = store.actions.location(first).read_bytes()
    assert unseal(data, first).key == first
    assert [unseal(data, second), unseal(data[:-1], first), unseal(b"", first)] == [None] * 3


def test_a_damaged_object_is_never_returned_and_putting_it_again_mends_it(store):
    ref = store.objects.put(b"sound")
    store.objects.location(ref.digest).write_bytes(b"wound")
    assert store.objects.get(store.objects.put(b"sound")) == b"sound"
    store.objects.location(ref.digest).write_bytes(b"wound")
    with pytest.raises(Damaged):
        store.objects.get(ref)


@pytest.mark.parametrize("name", ["../x", "/etc/x", "a//b", "a/./b", ""])
def test_a_trees_names_cannot_leave_it(store, name):
    file = {"content": repr(store.objects.put(b"")), "sha256": "", "size": 0}
    with pytest.raises(msgspec.ValidationError):
        decode(msgspec.json.encode({"type": "tree", "files": {name: file}}), Tree)


def test_an_action_whose_worker_is_killed_runs_again(store, tmp_path):
    rules = {str(number): Fragile(str(tmp_path / "died"), os.getpid(), number) for number in range(4)}
    with engine(store, jobs=2).scheduler() as scheduler:
        assert list(scheduler.map("fragile", rules).values()) == [0, 1, 2, 3]


def test_the_floor_is_held_alone_only_once_the_others_have_left_it(store):
    events = []

    def retry():
        floor = Floor(store.scratch)
        with floor.held("shared"):
            events.append("beside")
            with floor.held("alone"):
                events.append("alone")

    def is_waiting():
        with suppress(BlockingIOError), locked(store.scratch / "door"):
            return False
        return bool(events)

    with Floor(store.scratch).held("shared"):
        (thread := threading.Thread(target=retry)).start()
        eventually(is_waiting)
        events.append("left")
    thread.join()
    assert events == ["beside", "left", "alone"]
