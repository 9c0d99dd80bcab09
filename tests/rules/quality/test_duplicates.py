import numpy as np
import pytest
from msgspec.structs import replace

from rules.generate.render import Said, Surface
from rules.generate.tasks import Task, Update
from rules.quality import similarity
from rules.quality.candidates import Candidate, Candidates, Kind, masked_text
from rules.quality.duplicates import Deduplication
from rules.quality.embeddings import LENGTH
from rules.quality.goals import Goals
from rules.quality.selection import Selection
from rules.quality.similarity import Link, LinkRows, TextsToEmbed
from store.local import open_store
from store.rule import Resources, Work

KIND = Kind("ask", "desk", "[]", "[]", "easy", "single_turn", "1", "single_turn", "en", (), 1, 1, "")


@pytest.mark.parametrize(
    ("slots", "text", "masked"),
    [
        ({"id": "PX-1"}, "  Where is\n PX-1,  or px-1? ", "Where is <id>, or px-1?"),
        (
            {"city": "York", "to": "New York"},
            "York to New York, not Yorkshire",
            "<city> to <to>, not Yorkshire",
        ),
        ({"n": 5}, "5kg, not 15, 50 or 5.5", "<n>kg, not 15, 50 or 5.5"),
        ({"sum": 1500000, "n": 500}, "1,500,000 in 500 days", "<sum> in <n> days"),
        ({"b": 2, "a": 2}, "2 by 2", "<a> by <a>"),
        ({"day": "Monday", "x": "day"}, "a day like Monday", "a <x> like <day>"),
        ({"city": "北京", "note": ""}, "我要去北京旅游", "我要去<city>旅游"),
    ],
)
def test_values_are_masked_as_whole_tokens_longest_first(slots, text, masked):
    assert (
        masked_text(Task("t", 0, 0, slots, [], []), Surface([Said("user", text)]), "en") == f"[user] {masked}"
    )


def test_a_corrected_value_is_masked_and_the_assistant_is_left_out():
    task = Task("t", 0, 0, {"day": "Monday"}, [Update(0, {"day": "Friday"}, {"new_day": "Friday"})], [])
    turns = [Said("user", "On Monday."), Said("assistant_text", "Sure?"), Said("user", "No, Friday.")]
    assert masked_text(task, Surface(turns), "en") == "[user] On <day>.\n[user] No, <day>."


def test_each_row_links_to_the_closest_earlier_row_that_tests_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(similarity, "_CELLS", 200)  # Several bands.
    draw = np.random.default_rng(7)
    vectors = draw.normal(size=(60, 4))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True) * LENGTH).round()
    kinds = {"a": KIND, "b": replace(KIND, intent="other"), "c": replace(KIND, capability_signature="other")}
    rows = [Candidate(str(n), str(draw.choice(list(kinds))), str(draw.integers(60)), "") for n in range(150)]
    with open_store(tmp_path) as store:
        work = Work(store.objects, Resources())
        parts = [work.put(Candidates(kinds, rows))]
        texts = work.get(TextsToEmbed(parts).run(work))
        matrix = work.put(vectors[list(map(int, texts))].astype("<i2").tobytes())
        links = work.get(LinkRows(parts, matrix, 0.03).run(work))

    def cosine(one, other):
        a, b = vectors[int(one.text)], vectors[int(other.text)]
        return a @ b / np.linalg.norm(a) / np.linalg.norm(b)

    for index, (row, link) in enumerate(zip(rows, links, strict=True)):
        peers = [at for at in range(index) if (rows[at].template_id == "c") == (row.template_id == "c")]
        closest = max(peers, key=lambda at: cosine(row, rows[at]), default=None)
        if closest is None or cosine(row, rows[closest]) < 0.97:
            assert link is None
        else:
            assert link == [closest, pytest.approx(cosine(row, rows[closest]), abs=1e-4)]
    assert sum(link is not None and link[1] < 1 for link in links) > 10


def cluster_of(rows, goals=None, **settings):
    kinds = {"short": KIND, "long": replace(KIND, num_turns=3)}
    defaults = Deduplication(None, "", "model", 0.1, True, ["template", "model"], 0)
    links = [None, *(Link(index, 1.0) for index in range(len(rows) - 1))]
    return Selection(Candidates(kinds, rows), goals or Goals(), replace(defaults, **settings), links)


def test_the_representative_is_within_limits_then_flawless_then_from_the_preferred_source():
    rows = [
        Candidate("over", "long", "a", "a", "template"),
        Candidate("flawed", "short", "b", "b", "template", flaws=1),
        Candidate("reworded", "short", "c", "c", "model"),
        Candidate("plain", "short", "d", "d", "template"),
    ]
    goals = Goals(max_turns=2)
    assert list(cluster_of(rows, goals).selected) == [3]
    assert list(cluster_of(rows, goals, representative_source_preference=["model"]).selected) == [2]
    assert list(cluster_of(rows[:3], goals).selected) == [2]
    assert list(cluster_of(rows[:2], goals).selected) == [1]


def test_the_seed_breaks_ties_and_kept_duplicates_follow_their_representative():
    rows = [Candidate(str(number), "short", "a", str(number)) for number in range(6)]
    orders = [list(cluster_of(rows, seed=seed, remove_duplicates=False).selected) for seed in range(8)]
    assert len({order[0] for order in orders}) > 2
    assert all(order[1:] == sorted(set(range(6)) - {order[0]}) for order in orders)
